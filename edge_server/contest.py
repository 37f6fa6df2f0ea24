"""The Score exchange: rovers score the candidates beside the live model, and the gate picks."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from edge_server.fleet import Fleet, Steps
from edge_server.gate import TOLERANCE, Verdict, drawn_confusion, judge
from edge_server.records import Entry
from fleet_link.protocol import MAX_SCORED_FRAMES, Reply, Weights
from rover_models.bundle import Bundle
from rover_models.classifier import Classifier
from rover_models.frames import SIZE
from rover_models.moments import Moments
from rover_models.network import Network
from rover_models.scoring import Score, calibrated

CLOSED_FORM, BLEND = "closed form", "blend"
ENOUGH_HELD_OUT = 4  # frames of a class, in the whole fleet
SLIPPED = 0.8  # of the old classes' mIoU when they were learned


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    bundle: Bundle
    weights: Weights

    @classmethod
    def of(
        cls, name: str, fleet: Fleet, weights: Weights, classifier: Classifier | None, moments: Moments | None
    ) -> "Candidate":
        network: Network = fleet.registry.network(weights.network)
        return cls(name, Bundle(network, fleet.registry.classes, classifier, moments), weights)


@dataclass
class Contest:
    """`earlier` are the live model and, if it is another, the best since labels last changed."""

    fleet: Fleet
    names: dict[str, str]
    earlier: list[Candidate]
    scores: dict[str, dict[Candidate, Score]]  # by rover
    verdicts: dict[Candidate, Verdict] = field(default_factory=dict)

    def judge(
        self, candidates: Sequence[Candidate], without: Collection[str] = (), tolerance: float = TOLERANCE
    ) -> None:
        """Reach verdicts on `candidates`, leaving out some rovers' word."""
        self._heard = [scores for rover, scores in self.scores.items() if rover not in without]
        models = [*self.earlier, *candidates]
        # The newest moments under each network, since the live model's lack what has just been labelled.
        moments = {model.weights.network: model.bundle.moments for model in models}
        drawn = [
            drawn_confusion(model.bundle.classifier, moments[model.weights.network], list(self.names))
            for model in models
        ]
        scores = [[each[model] for model in models] for each in self._heard]
        verdicts = judge(scores, np.array(drawn), self.names, len(self.earlier), tolerance)
        self.verdicts = dict(zip(models, verdicts, strict=True))

    def pooled(self, model: Candidate) -> Score | None:
        scores = [each[model] for each in self._heard]
        return sum(scores[1:], scores[0]) if scores else None

    @property
    def candidates(self) -> list[Candidate]:
        return list(self.verdicts)[len(self.earlier) :]

    def winner(self) -> Candidate | None:
        passed = [
            each for each in self.candidates if not (self.verdicts[each].reason and self.fleet.policy.gate)
        ]

        def merit(model: Candidate) -> float:
            # Held-out frames are few and share training's sites. Elsewhere these two hold up best.
            verdict = self.verdicts[model]
            return verdict.miou + TOLERANCE * (
                model.name in (CLOSED_FORM, BLEND) and len(verdict.iou) == len(self.names)
            )

        return max(passed, key=merit, default=None)

    def gain(self, model: Candidate) -> float:
        """Over the best earlier model. There is none unless most of the rovers see none lost."""
        verdict = self.verdicts[model]
        gain = verdict.miou - max(self.verdicts[each].miou for each in self.earlier)
        return gain if verdict.agreed_gain >= 0 else min(gain, verdict.agreed_gain)

    def refusal(self) -> str:
        return self.verdicts[max(self.candidates, key=lambda each: self.verdicts[each].miou)].reason

    def conclude(self, kind: str, winner: Candidate | None, text: str, **event: Any) -> None:
        """Make the winner live, write down why, and see whether old classes have slipped."""
        registry, standing = self.fleet.registry, self.verdicts[winner or self.earlier[0]]
        known = registry.model(registry.live_version).iou or {}
        classifier = (winner or self.earlier[0]).bundle.classifier
        iou = {
            key: value
            for key, value in (known | standing.iou).items()
            if classifier and key in classifier.keys
        }
        if winner:
            score, bundle = self.pooled(winner), winner.bundle
            if score and classifier:
                bundle = replace(bundle, classifier=calibrated(classifier, score))
            version = registry.add_model(bundle, f"{text} ({winner.name})"[:500], winner.weights, iou).version
            text += f": model {version} is live ({winner.name}"
            text += f", {_mean(standing.iou):.1f} mIoU)" if standing.iou else ")"
        else:
            registry.amend(registry.live_version, iou=iou)
        self._watch_for_slip({key: value for key, value in standing.iou.items() if key in iou})
        registry.note(kind, text + ".", winner=winner and winner.name, **self._facts(), **event)

    def _watch_for_slip(self, iou: dict[str, float]) -> None:
        progress = self.fleet.progress
        then = {key: value for key, value in progress.learned.items() if key in iou}
        now = _mean({key: iou[key] for key in then})
        if self.fleet.policy.recovery and not progress.recovery_failed and now < SLIPPED * _mean(then):
            progress.recover = f"old classes slipped from {_mean(then):.1f} to {now:.1f} mIoU"

    def _facts(self) -> dict[str, Any]:
        score = self.pooled(self.earlier[0])
        counts = zip(score.keys, score.frames, score.held_out, strict=True) if score else ()
        return {
            "on_training_frames": [key for key, frames, held_out in counts if frames > held_out],
            "on_moments": [key for key in self.fleet.taught if key not in self.verdicts[self.earlier[0]].iou],
            "candidates": [
                Entry(
                    name=model.name,
                    miou=_mean(each.iou),
                    iou=each.iou,
                    passed=not each.reason,
                    reason=each.reason,
                )
                for model, each in self.verdicts.items()
            ],
        }


def _mean(iou: dict[str, float]) -> float:
    return sum(iou.values()) / max(len(iou), 1)


def score(fleet: Fleet, candidates: Sequence[Candidate], in_doubt: Collection[str] = ()) -> Steps[Contest]:
    """Every holder of a class `in_doubt` gives its word, held out or not."""
    registry, best = fleet.registry, fleet.progress.best
    earlier = [Candidate("live", registry.live, fleet.weights)]
    if best is not None and best != registry.live_version:
        earlier.append(Candidate(f"best (model {best})", registry.bundle(best), registry.model(best).weights))
    models = [*earlier, *candidates]
    known = {key for model in models if model.bundle.classifier for key in model.bundle.classifier.keys}
    names = {key: name for key, name in fleet.names.items() if key in known}

    present = fleet.present()
    asked = {name: each for name, each in present.items() if any(held.key in names for held in each.classes)}
    held_out: Counter[str] = Counter()
    for holdings in asked.values():
        held_out.update({held.key: held.held_out for held in holdings.classes})
    scarce = [key for key in names if held_out[key] < ENOUGH_HELD_OUT or key in in_doubt]
    witnesses = [
        {
            name
            for name, each in asked.items()
            for held in each.classes
            if held.key == key and (key in scarce or held.held_out)
        }
        for key in names
    ]

    def accept(_: str, reply: Reply) -> dict[Candidate, Score]:
        return dict(zip(models, _checked(reply, len(models), tuple(names)), strict=False))

    exchange = fleet.ask(
        "score",
        dict.fromkeys(asked, 1),
        accept,
        witnesses,
        weights=earlier[0].weights,
        models=[registry.offer(model.bundle, model.weights) for model in models],
        keys=tuple(names),
        scarce=scarce,
    )
    yield exchange
    if asked and not exchange.answers:
        raise ValueError("no rover has scored the candidates")
    return Contest(
        fleet, names, earlier, {name: scores for name, scores in sorted(exchange.answers.items()) if scores}
    )


def _checked(reply: Reply, models: int, keys: tuple[str, ...]) -> list[Score]:
    try:
        scores = [Score.model_validate(each) for each in reply.scores]
    except ValueError:
        raise ValueError("its scores are malformed") from None
    if not scores:
        return scores
    if len(scores) != models or any(each.keys != keys for each in scores):
        raise ValueError("its scores are not of the models and classes that were asked for")
    truth, frames = np.array([each.confusion for each in scores]).sum(-1), np.array(scores[0].frames)
    if (truth != truth[0]).any() or (truth[0] > frames * SIZE**2).any() or frames.max() > MAX_SCORED_FRAMES:
        raise ValueError("its scores do not add up to its frames")
    return scores
