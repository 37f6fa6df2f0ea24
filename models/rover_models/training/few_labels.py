"""GAS and PAS (Pandey, Kumar, Chowdary and Lall, arXiv 2605.20538), and labels for unlabelled pixels."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor

from rover_models.classifier import Classifier
from rover_models.frames import UNLABELLED
from rover_models.training.model import DeepLab, read_out, upsample
from rover_models.training.rows import Rows

CONFIDENT = 0.7
ALIKE = 0.7  # the least cosine between a pixel's feature and its class's prototype
TEACHER_DECAY = 0.99
MIXED = 0.8  # of the unlabelled frames
PROTOTYPE_REPLAY = 0.02  # of PAS's weight


def gas_noise(gradient: Tensor, sigma: float) -> Tensor:
    """Most where the last gradient was least."""
    calm = 1 / (gradient.square() + 1e-8)
    return sigma * (1 + calm - calm.min()) / (1 + calm.max() - calm.min()) * torch.randn_like(gradient)


class MeanTeacher:
    """PAS's teacher: a slow average of the student, which labels the pixels that it is sure of."""

    def __init__(self, model: DeepLab, rows: Rows, classifier: Classifier) -> None:
        self._limit, self._projection, self._centres = (
            rows.start.new_tensor(each)
            for each in (classifier.limit, classifier.projection, classifier.centres)
        )
        self._student = [*model.parameters(), *rows.parameters()]
        self._model, self._rows = deepcopy(model).requires_grad_(False), deepcopy(rows).requires_grad_(False)

    @torch.no_grad()
    def labels(self, pixels: Tensor) -> Tensor:
        """[B, 64, 64]. Each call moves the teacher towards the student."""
        for own, new in zip(
            [*self._model.parameters(), *self._rows.parameters()], self._student, strict=True
        ):
            own.lerp_(new, 1 - TEACHER_DECAY)
        coarse, fine = self._model.features(self._model(pixels))
        confidence, said = read_out(coarse, fine, *self._rows()).softmax(1).max(1, keepdim=True)
        along = read_out(coarse, fine, F.normalize(self._rows.prototypes), 0 * self._rows.shares)
        squares = upsample(coarse.square().sum(1, True), fine.shape[-1]) + fine.square().sum(1, True)
        alike = along.gather(1, said) > ALIKE * squares.sqrt()
        # Unknown ground must stay unknown, however sure the choice among the known classes is.
        apart = torch.cdist(coarse.movedim(1, 3) @ self._projection, self._centres).amin(3)[:, None]
        known = upsample(apart.square(), fine.shape[-1]) < self._limit * self._centres.shape[1]
        return torch.where((confidence > CONFIDENT) & alike & known, said, UNLABELLED)[:, 0]


def prototype_loss(prototypes: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return -F.linear(prototypes, weight, bias).log_softmax(1).diagonal().mean()


@torch.no_grad()
def pseudo_labels(logits: Tensor, labels: Tensor) -> Tensor:
    """Unlabelled pixels that surely show a class which nobody painted in their frame; 255 elsewhere.

    Frames labelled for one class alone teach that all of such a frame is that class. These undo it.
    """
    ids = torch.arange(logits.shape[1], device=logits.device)[:, None, None]
    painted = (labels[:, None] == ids).any((2, 3), keepdim=True)
    confidence, said = (logits.softmax(1) * ~painted).max(1)
    return torch.where((confidence > CONFIDENT) & (labels == UNLABELLED), said, UNLABELLED)
