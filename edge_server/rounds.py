"""A round (Train, Measure, Score), recovery, and the end of a task."""

import statistics
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from edge_server import contest, recovery
from edge_server.contest import Candidate, Contest
from edge_server.fleet import Fleet, Steps, frames_of
from edge_server.records import Source
from edge_server.tasks import trainers
from fleet_link.protocol import Holdings, Reply, Weights
from rover_models.bundle import Bundle
from rover_models.changes import Average, Update
from rover_models.classifier import Classifier, solve
from rover_models.drift import Drift
from rover_models.moments import Moments
from rover_models.network import Network
from rover_models.segmenter import Segmenter

OUTLIER = 5.0  # times the median update's norm

T = TypeVar("T")


class Interrupted(Exception):
    """A teach has come between, so the moments and scores gathered so far are out of date."""


class Lost(ValueError):
    """The round came to nothing, through no fault of its candidates."""


def one_round(fleet: Fleet) -> Steps[None]:
    progress, started = fleet.progress, fleet.now
    weights, averaged, rovers = yield from _train(fleet, fleet.registry.live, fleet.weights)

    def attempt() -> Steps[Contest]:
        moments = yield from _measure(fleet, weights)
        return (yield from _score(fleet, _rivals(fleet, weights, moments, "averaged", averaged)))

    result = yield from _after_teaching(attempt)
    winner = result.winner()
    gain = result.gain(winner) if winner else 0.0
    progress.round, progress.rounds, progress.training = progress.round + 1, progress.rounds + 1, None
    progress.without_gain = 0 if gain > fleet.policy.min_gain else progress.without_gain + 1
    text = f"Round {progress.round}" + ("" if winner else f" refused: {result.refusal()}")
    _conclude(result, "round", winner, text, rovers=rovers, seconds=fleet.now - started)
    if not winner and fleet.policy.recovery and not progress.recovery_failed:
        failed = result.candidates[0]
        yield from recover(fleet, f"round {progress.round} failed the gate", failed.bundle, failed.weights)


def recover(fleet: Fleet, cause: str, degraded: Bundle, weights: Weights) -> Steps[None]:
    """RKR at the edge, then a few steps on the rovers' exemplars. The result must beat the live model."""
    progress, started, registry = fleet.progress, fleet.now, fleet.registry
    # Whatever happens from here on, this recovery is not tried again.
    progress.recover, progress.recovery_failed = "", True
    moments = fleet.total(degraded.network, registry.sources(weights.network).values())
    if not moments or not degraded.classifier:
        return
    measured = fleet.sources  # a teach would put the degraded weights' out of date
    psi = registry.blobs.get(progress.psi) if progress.psi and progress.psi in registry.blobs else None
    classifier = degraded.classifier.only(key for key in fleet.taught if key in moments.keys)
    future = fleet.background(recovery.restore, psi, classifier, moments)
    yield future
    psi, restored = future.result()
    progress.psi = registry.blobs.put(psi)

    trained = None
    if fleet.policy.recovery_steps and trainers(fleet, exemplars_only=True):
        start = Bundle(degraded.network, registry.classes, restored, moments)
        with suppress(Lost):
            trained = yield from _train(fleet, start, weights, exemplars_only=True)

    def attempt() -> Steps[Contest]:
        if fleet.sources != measured and weights.network != fleet.weights.network:
            yield from _measure(fleet, weights)
        current = fleet.total(degraded.network, registry.sources(weights.network).values())
        candidates = _rivals(fleet, weights, current or moments, "RKR", restored)
        if trained:
            tuned = yield from _measure(fleet, trained[0])
            candidates += _rivals(fleet, trained[0], tuned, "RKR, fine-tuned", trained[1])[:1]
        return (yield from _score(fleet, candidates))

    result = yield from _after_teaching(attempt)
    winner = result.winner()
    if winner and result.verdicts[winner].miou <= result.verdicts[result.earlier[0]].miou:
        winner = None
    text = f"Recovery, since {cause}"
    if not winner:
        text += f", failed: {result.refusal() or 'no candidate is better than the live model'}"
    elif result.gain(winner) > fleet.policy.min_gain:
        progress.without_gain = 0
    _conclude(
        result, "recovery", winner, text, rovers=trained[2] if trained else [], seconds=fleet.now - started
    )
    progress.recovery_failed = not winner
    if winner and not progress.open:
        registry.amend(registry.live_version, ends_task=True)


def _after_teaching(attempt: Callable[[], Steps[T]]) -> Steps[T]:
    while True:
        try:
            return (yield from attempt())
        except Interrupted:
            continue


def _conclude(result: Contest, kind: str, winner: Candidate | None, text: str, **event: Any) -> None:
    registry, progress = result.fleet.registry, result.fleet.progress
    if progress.best is None and progress.open:
        progress.best = registry.live_version
    result.conclude(kind, winner, text, **event)
    if winner and progress.open and result.gain(winner) > 0:
        progress.best = registry.live_version


# Train


def _train(
    fleet: Fleet, start: Bundle, weights: Weights, exemplars_only: bool = False
) -> Steps[tuple[Weights, Classifier, list[str]]]:
    """The averaged weights and classifier, and the rovers that they came from."""
    registry, progress = fleet.registry, fleet.progress
    asked = trainers(fleet, exemplars_only)
    work = {name: each.buffer + (0 if exemplars_only else each.new) for name, each in asked.items()}
    saved = None if exemplars_only else progress.training
    if saved and saved.weights.network == weights.network and set(saved.rovers) & set(asked):
        # The round that a restart cut short. The rovers' retained answers still count.
        start, fields = registry.open(saved.models[0]), saved.model_dump(exclude={"kind"})
        work = {name: work.get(name, 1) for name in saved.rovers}
    else:
        fields = _orders(fleet, work, exemplars_only) | {
            "weights": weights,
            "models": [registry.offer(start, weights)],
        }

    def read(blob: str | None) -> Update:
        if not blob:
            raise ValueError("its answer holds no update")
        return Update.decode(registry.blobs.get(blob), start)

    def accept(_: str, reply: Reply) -> tuple[str | None, float]:
        return reply.blob, read(reply.blob).norm

    exchange = fleet.ask("train", work, accept, fleet.holders(fleet.newly_labelled(asked), asked), **fields)
    if not exemplars_only:
        progress.training = exchange.exchange
        progress.asked |= {holdings.store: holdings.revision for holdings in asked.values()}
    yield exchange

    if len(exchange.answers) >= 3:
        median = statistics.median_high(norm for _, norm in exchange.answers.values())
        recipe = fleet.policy.recipe
        rate = max(recipe.shallow_rate, recipe.deep_rate, recipe.head_rate)
        for name, (_, norm) in list(exchange.answers.items()):
            # Rovers that hold one class hardly move, which must not make an ordinary update look wild.
            usual = max(median, rate * exchange.exchange.steps.get(name, recipe.steps) ** 0.5 / 2)
            if usual and norm > OUTLIER * usual:
                exchange.reject(name, f"its update is {norm / usual:.0f} times the size that is usual")
    if not exchange.answers:
        raise Lost(
            "; ".join(f"{name}: {cause}" for name, cause in list(exchange.failed.items())[:3])
            or "no rover has finished training"
        )
    mean = Average(start)
    for name in sorted(exchange.answers):
        mean.add(read(exchange.answers[name][0]))
    change, network, classifier = mean.result()
    Segmenter(Bundle(network, registry.classes, classifier), threads=1).self_test()
    moved = Weights(
        network=registry.blobs.put(network.encode()),
        parent=weights.network,
        change=registry.blobs.put(change),
    )
    return moved if moved.network != weights.network else weights, classifier, sorted(exchange.answers)


def _orders(fleet: Fleet, work: Mapping[str, int], exemplars_only: bool) -> dict[str, Any]:
    policy, progress = fleet.policy, fleet.progress
    recipe = policy.recipe.model_dump(mode="json")
    # Only a frozen trunk keeps an absent class's moments true.
    recipe["frozen_trunk"] |= exemplars_only or not all(fleet.holders(fleet.taught, fleet.present()))
    steps = {}
    if exemplars_only:
        recipe |= {"exemplars_only": True, "steps": policy.recovery_steps}
    elif policy.share_steps:
        even = sum(work.values()) / len(work)
        steps = {
            name: max(1, round(recipe["steps"] * max(frames / even, 0.25))) for name, frames in work.items()
        }
    return {"recipe": recipe, "steps": steps, "seed": 1000 * progress.task + progress.round}


# Measure


def _measure(fleet: Fleet, weights: Weights) -> Steps[Moments]:
    """The fleet's moments under new weights: measured by the rovers that are here, carried for the rest."""
    registry, live = fleet.registry, fleet.registry.live.network
    network, known = registry.network(weights.network), registry.sources(live.digest)
    asked = {
        name: each for name, each in fleet.present().items() if each.store in known and known[each.store].blob
    }
    exchange = fleet.measure(weights, asked, fleet.taught)
    yield exchange
    fresh: dict[str, Source] = {source.store: source for _, source in sorted(exchange.answers.items())}
    if any(source.revision != known[store].revision for store, source in fresh.items()):
        # Labels have changed meanwhile. A teach must see them first, as it may doubt or refuse them.
        fresh = {store: source for store, source in fresh.items() if source.revision == known[store].revision}
    absent = [
        source
        for source, keys in fleet.counted(known.values())
        if source.store not in fresh and (keys or source.doubted)
    ]
    if absent and network.digest != live.digest:
        measured = {key for source in fresh.values() for key in source.trusted}
        lacking = [fleet.names[key] for key in fleet.taught if key not in measured]
        if lacking and _trunk_moved(live, network):
            raise Lost(f"the trunk has moved, and no holder of {', '.join(lacking)} has been measured")
        drift = yield from _drift(fleet, weights, live, {name: asked[name] for name in exchange.answers})
        for source in absent:
            if moments := fleet.moments(live, source):
                fresh[source.store] = source.model_copy(
                    update={"blob": registry.blobs.put(drift.carry(moments).encode())}
                )
    registry.put_sources(
        network.digest,
        (dict(known) | fresh if network.digest == live.digest else _empty(known) | fresh).values(),
    )
    summed = fleet.total(network, registry.sources(network.digest).values())
    if not summed or not set(fleet.taught) <= set(summed.keys):
        raise Lost("a class has no moments under the new weights")
    return summed


def _trunk_moved(old: Network, new: Network) -> bool:
    trunk = {layer.name for layer in old.architecture.convs if layer.group != "head"}
    return any(
        name.rpartition(".")[0] in trunk and (weights != new.weights[name]).any()
        for name, weights in old.weights.items()
    )


def _empty(sources: Mapping[str, Source]) -> dict[str, Source]:
    """Those with no moments, which hold under any weights."""
    return {store: source for store, source in sources.items() if not source.blob}


def _drift(fleet: Fleet, weights: Weights, live: Network, able: Mapping[str, Holdings]) -> Steps[Drift]:
    network = fleet.registry.network(weights.network)
    # The rover has just measured under these weights, so it needs no short way to them.
    between = Weights(network=weights.network, parent=live.digest)

    def accept(_: str, reply: Reply) -> Drift:
        return Drift.decode(fleet.registry.blobs.get(reply.blob) if reply.blob else b"", live, network)

    for name in sorted(able, key=lambda name: (bool(fleet.rovers[name].faults), -frames_of(able[name])))[:3]:
        exchange = fleet.ask("drift", {name: 1}, accept, weights=between)
        yield exchange
        if exchange.answers:
            return exchange.answers[name]
    raise Lost("no rover has measured the drift that absent rovers' moments need")


# Score


def _rivals(
    fleet: Fleet, weights: Weights, moments: Moments, name: str, trained: Classifier
) -> list[Candidate]:
    """The trained classifier, with the closed form's rows for classes taught since; then its rivals."""
    closed = solve(fleet.registry.network(weights.network), moments.only(fleet.taught))
    rivals = {name: closed.keeping(trained, trained.keys)}
    if fleet.policy.closed_form:
        rivals |= {contest.CLOSED_FORM: closed, contest.BLEND: closed.blended(rivals[name])}
    return [Candidate.of(name, fleet, weights, classifier, moments) for name, classifier in rivals.items()]


def _score(fleet: Fleet, candidates: list[Candidate]) -> Steps[Contest]:
    result = yield from contest.score(fleet, candidates)
    sources = fleet.sources.values()
    result.judge(candidates, without={source.rover for source in sources if source.doubted})
    return result
