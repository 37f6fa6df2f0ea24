"""PLOP (Douillard et al., CVPR 2021) and FBL (Dong et al., CVPR 2023), as losses for the one training loop.

Both learn from the model of the task before: its pooled features, and its labels for unlabelled pixels.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fleet_link.protocol import Exchange
from rover_lab.experiment.fleet import Rover, SimulatedFleet
from rover_lab.experiment.run import Run
from rover_models.bundle import Bundle
from rover_models.examples import Example
from rover_models.frames import UNLABELLED
from rover_models.training.local import Objective
from rover_models.training.model import Activations, DeepLab, as_pixels, read_out

GRIDS = (1, 2, 4)
THRESHOLD_FRAMES = 48  # of a rover's, on which the entropy of each class is measured


class Distiller:
    def __init__(self, teacher: Bundle, fleet: SimulatedFleet, run: Run, device: str) -> None:
        assert teacher.classifier
        self._fleet, self._device, self._weights, self._fbl = (
            fleet,
            device,
            run.distillation,
            run.method == "fbl",
        )
        self._keys, self._module = teacher.classifier.keys, DeepLab.of(teacher.network, device)
        self._rows = [
            torch.tensor(each, device=device) for each in (teacher.classifier.weight, teacher.classifier.bias)
        ]
        architecture = teacher.network.architecture
        self._layers = (*architecture.coarse, architecture.fine)
        self._entropies: dict[str, list[Tensor]] = {}

    def objective(self, rover: Rover, exchange: Exchange) -> Objective:
        """PLOP trusts the surer half of each class's pixels. FBL trusts more with each round."""
        if rover.name not in self._entropies:
            self._entropies[rover.name] = self._entropies_by_class(
                rover.learner.new({}) or rover.learner.exemplars()
            )
        share = min(0.2 + 0.1 * self._fleet.edge.progress.round, 0.8) if self._fbl else 0.5
        limits = [
            each.quantile(share) if len(each) else each.new_zeros(()) for each in self._entropies[rover.name]
        ]
        classifier = self._fleet.live.classifier
        assert classifier
        old = torch.tensor([classifier.keys.index(key) for key in self._keys], device=self._device)
        return partial(self._loss, torch.stack(limits), old)

    @torch.no_grad()
    def _teacher(self, pixels: Tensor) -> tuple[Activations, Tensor]:
        seen = self._module(pixels)
        return seen, read_out(*self._module.features(seen), *self._rows)

    def _entropies_by_class(self, frames: Sequence[Example]) -> list[Tensor]:
        parts = []
        for example in frames[:: -(-len(frames) // THRESHOLD_FRAMES)]:
            logits = self._teacher(as_pixels([example.image], self._device))[1]
            free = torch.from_numpy(example.ids(example.keys)[None, 2::4, 2::4] == UNLABELLED).to(
                self._device
            )
            parts.append((_entropy(logits)[free], logits.argmax(1)[free]))
        entropy, said = (torch.cat(each) for each in zip(*parts, strict=True))
        return [entropy[said == row] for row in range(len(self._keys))]

    def _loss(
        self, limits: Tensor, old: Tensor, pixels: Tensor, seen: Activations, logits: Tensor, labels: Tensor
    ) -> Tensor:
        """`old` gives each of the teacher's rows as a row of `logits`."""
        before, taught = self._teacher(pixels)
        said, free = taught.argmax(1), labels == UNLABELLED
        trusted = free & (_entropy(taught) <= limits[said])
        labels = torch.where(trusted, old[said], labels)
        loss = functional.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none")
        # A frame with few trusted pixels counts for less, so that its new class does not dominate.
        loss = loss * ((trusted.sum((1, 2)) + 1) / (free.sum((1, 2)) + 1))[:, None, None]
        labelled = (labels != UNLABELLED).sum().clamp(min=1)
        if self._fbl:
            weights = balanced_weights(logits, labels, old)
            relation = _relation(logits, taught, labels, old)
            loss = weights * (loss + self._weights.relation * relation)
        pairs = [(seen[name], before[name]) for name in self._layers] + [(logits[:, old], taught)]
        pod = torch.stack([pod_distance(*pair) for pair in pairs]).mean()
        classes = logits.shape[1]
        return loss.sum() / labelled + self._weights.pod * (classes / max(1, classes - len(old))) ** 0.5 * pod


def untaught(bundle: Bundle, old: int) -> Bundle:
    """Published methods have no closed form, so each row after the first `old` starts as their mean."""
    assert bundle.classifier
    rows = np.column_stack([bundle.classifier.weight, bundle.classifier.bias])
    rows[old:] = rows[: max(old, 1)].mean(0)  # rows that are all alike say nothing
    return replace(bundle, classifier=bundle.classifier.with_rows(rows[:, :-1], rows[:, -1]))


def pod_distance(student: Tensor, teacher: Tensor) -> Tensor:
    """Between the squared activations, averaged along the rows and the columns of each cell of each grid."""

    def pooled(activations: Tensor) -> Tensor:
        squares, side = activations.float().square(), activations.shape[-1]
        finest = max(GRIDS)
        strips = torch.cat(
            [each.unflatten(-1, (finest, side // finest)).mean(-1) for each in (squares, squares.mT)], 2
        )
        cells = [strips.unflatten(-1, (grid, -1)).mean(-1).flatten(1) for grid in GRIDS]
        return functional.normalize(torch.cat(cells, 1))

    return (pooled(student) - pooled(teacher)).norm(dim=1).mean()


@torch.no_grad()
def balanced_weights(logits: Tensor, labels: Tensor, old: Tensor) -> Tensor:
    """FBL's weights: an old pixel's gradient over the mean of its class's, 1 if new and 0 if unlabelled."""
    classes, labelled = logits.shape[1], labels != UNLABELLED
    rows = labels * labelled
    gradient = (1 - logits.softmax(1).gather(1, rows[:, None])[:, 0]).clamp(min=1e-8) ** (len(old) / classes)
    member = functional.one_hot(rows, classes) * labelled[..., None]
    means = (member * gradient[..., None]).sum((0, 1, 2)) / member.sum((0, 1, 2)).clamp(min=1)
    return torch.where(torch.isin(rows, old), gradient / means[rows].clamp(min=1e-8), 1) * labelled


def _relation(logits: Tensor, taught: Tensor, labels: Tensor, old: Tensor) -> Tensor:
    """On old ground, the divergence from how the teacher related the old classes."""
    target = taught.log_softmax(1)
    return (target.exp() * (target - logits.log_softmax(1)[:, old])).sum(1) * torch.isin(labels, old)


def _entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)
