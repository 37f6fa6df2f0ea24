"""The one training loop: a rover's round, pooled training and every baseline run it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import count, islice
from typing import TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rover_models.bundle import Bundle
from rover_models.changes import Update
from rover_models.examples import Example
from rover_models.frames import SIZE, UNLABELLED
from rover_models.head import active_keys
from rover_models.network import Extractor
from rover_models.recipe import Recipe
from rover_models.training import few_labels, views
from rover_models.training.lsr import Generators, Lsr
from rover_models.training.model import Activations, DeepLab, as_pixels, read_out
from rover_models.training.rows import Rows

# In place of cross-entropy: of the pixels, the activations, the logits and the labels [B, 64, 64].
Objective = Callable[[Tensor, Activations, Tensor, Tensor], Tensor]

_WARM_UP = 4  # steps; Adam's first ones follow the gradient's sign alone
_LEAST_SHARE = 1e-3  # that logit adjustment gives a class which the rover lacks
_MOST_WEIGHT = 50  # that balance gives a pixel of such a class

T = TypeVar("T")


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def train_round(
    bundle: Bundle,
    new: Sequence[Example],
    exemplars: Sequence[Example],
    unlabelled: Sequence[np.ndarray],
    recipe: Recipe,
    generators: bytes | None,
    seed: int,
    between_steps: Callable[[], None] = lambda: None,
    device: str = "cpu",
    objective: Objective | None = None,
) -> tuple[bytes, bytes]:
    """The update for the edge, and the generators to keep for the next round."""
    training = Training(bundle, recipe, generators, seed, device, objective)
    update = training.run(new, exemplars, unlabelled, between_steps)
    return update.encode(bundle), training.generators.encode()


class Training:
    def __init__(
        self,
        bundle: Bundle,
        recipe: Recipe,
        generators: bytes | None = None,
        seed: int = 0,
        device: str = "cpu",
        objective: Objective | None = None,
    ) -> None:
        torch.manual_seed(seed)
        self._bundle, self._recipe, self._device, self._objective = bundle, recipe, device, objective
        self._keys, self._rng = active_keys(bundle), np.random.default_rng(seed)
        self._model, self._rows = DeepLab.of(bundle.network, device), Rows(bundle, self._keys).to(device)
        self.generators = Generators(generators).to(device)
        self._lsr = Lsr(self._model, self._rows, recipe, self.generators)
        self._shares = torch.zeros(len(self._keys), device=device)  # of the loss so far, by class
        self._noise: Tensor | float = 0.0

    def run(
        self,
        new: Sequence[Example],
        exemplars: Sequence[Example],
        unlabelled: Sequence[np.ndarray],
        between_steps: Callable[[], None],
    ) -> Update:
        recipe = self._recipe
        new = () if recipe.exemplars_only else new
        exemplars = exemplars if recipe.rehearsal or recipe.exemplars_only else ()
        if not new and not exemplars:
            raise ValueError("there is no labelled frame to train on")
        teacher = None
        if recipe.pas and len(unlabelled) > len(new) + len(exemplars):
            assert self._bundle.classifier
            teacher = few_labels.MeanTeacher(
                self._model, self._rows, self._bundle.classifier.only(self._keys)
            )
        fresh, old, bare = (self._batches(new), self._batches(exemplars), self._batches(unlabelled))
        pixels_held, mixture = np.zeros((2, len(self._keys)))
        for step in range(recipe.steps):
            between_steps()
            parts = next(fresh), next(old)
            masks = [[example.ids(self._keys) for example in part] for part in parts]
            for part, frames in zip(masks, (new, exemplars), strict=True):
                counts = np.bincount(np.array(part, np.uint8)[..., ::4].ravel(), minlength=256)
                counts = counts[: len(self._keys)]
                pixels_held += 4 * counts * len(frames) / (recipe.steps * recipe.batch)
                mixture += counts / (counts.sum() + 1)
            pixels, labels = views.crop(
                as_pixels([example.image for part in parts for example in part], self._device),
                torch.from_numpy(np.stack(masks[0] + masks[1])).to(self._device)[:, None].float(),
            )
            seen = self._backward(pixels, labels, len(parts[0]), teacher, next(bare) if teacher else [])
            pace = min((step + 1) / _WARM_UP, 1, 2 * (1 - step / recipe.steps))
            self._lsr.step(pace * _contrast(mixture) ** recipe.caution, seen)
        return self._update(pixels_held)

    def _batches(self, items: Sequence[T]) -> Iterator[list[T]]:
        """Whole passes in random order, without end, so that no batch is short."""
        order = (at for _ in count() for at in self._rng.permutation(len(items)))
        while True:
            yield [items[int(at)] for at in islice(order, self._recipe.batch)] if items else []

    def _backward(
        self,
        pixels: Tensor,
        labels: Tensor,
        fresh: int,
        teacher: few_labels.MeanTeacher | None,
        unlabelled: list[np.ndarray],
    ) -> Activations:
        """The first `fresh` frames are new and the rest exemplars, whose activations are returned."""
        recipe, labelled = self._recipe, len(pixels)
        known = (labels != UNLABELLED).float()
        # CE(new) + λ CE(exemplars), as a weight on each pixel.
        weights = torch.cat(
            [
                factor * part * 16 / (part.sum() + 16)
                for factor, part in ((1, known[:fresh]), (recipe.rehearsal if fresh else 1, known[fresh:]))
            ]
        )
        if teacher:
            bare = as_pixels(unlabelled, self._device)
            bare = views.crop(bare, bare[:, :1])[0]
            guessed = F.interpolate(teacher.labels(bare)[:, None].float(), SIZE)
            sure = (guessed != UNLABELLED) * recipe.pas * 16 / guessed.numel()
            pixels, labels = torch.cat([pixels, views.relight(bare)]), torch.cat([labels, guessed])
            weights = torch.cat([weights, sure])
            # Another frame shows through each unlabelled one, or the student would have nothing to learn.
            seam = F.pad(views.seams(bare, few_labels.MIXED), (0, 0, 0, 0, 0, 0, labelled, 0))
            pixels, labels, weights = (views.joined(each, seam, 1) for each in (pixels, labels, weights))
        pixels = pixels.contiguous(memory_format=torch.channels_last)
        labels, weights = labels[:, 0, 2::4, 2::4].long(), weights[:, 0, 2::4, 2::4]

        seen, rows = self._model(pixels), self._rows(self._noise)
        logits = read_out(*self._model.features(seen), *rows)
        if self._objective:
            loss = self._objective(pixels, seen, logits, labels)
        else:
            loss = self._cross_entropy(pixels, logits, labels, weights)
        if recipe.replay:
            loss = loss + recipe.replay * self._rows.replay(*rows)
        if teacher:
            prototypes = few_labels.prototype_loss(self._rows.prototypes, *rows)
            loss = loss + recipe.pas * few_labels.PROTOTYPE_REPLAY * prototypes
        if loss.requires_grad:
            loss.backward()
        if recipe.gas and self._rows.weight.grad is not None:
            self._noise = few_labels.gas_noise(self._rows.weight.grad, recipe.gas)
        return {name: value.detach()[fresh:labelled] for name, value in seen.items()}

    def _cross_entropy(self, pixels: Tensor, logits: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
        recipe, fleet = self._recipe, self._rows.shares
        if recipe.pseudo_labels:
            guessed = few_labels.pseudo_labels(self._logits_at_start(pixels), labels)
            weights = weights + (guessed != UNLABELLED) * recipe.pseudo_labels / labels.numel()
            labels = torch.minimum(labels, guessed)
        self._shares += labels.flatten().bincount(weights.flatten(), 256)[: len(self._keys)]
        own = self._shares / (self._shares.sum() + 1e-9)
        factors = (own / fleet + 1 / _MOST_WEIGHT) ** -recipe.balance
        weights = weights * F.pad(factors, (0, 256 - len(factors)))[labels]
        if recipe.logit_adjustment:
            own = own * factors / (own @ factors + 1e-9) + _LEAST_SHARE
            logits = logits + recipe.logit_adjustment * (own / fleet).log()[:, None, None]
        return (F.cross_entropy(logits, labels, ignore_index=UNLABELLED, reduction="none") * weights).sum()

    def _logits_at_start(self, pixels: Tensor) -> Tensor:
        """From INT8, for speed. A model that labelled as it trained would feed on its own errors."""
        images = pixels.movedim(1, 3).round().byte().contiguous().cpu().numpy()
        coarse, fine = (
            torch.from_numpy(np.stack(each)).to(self._device).movedim(3, 1)
            for each in zip(*map(self._extract_at_start, images), strict=True)
        )
        return read_out(coarse, fine, self._rows.start[:, :-1], self._rows.start[:, -1])

    @cached_property
    def _extract_at_start(self) -> Extractor:
        return Extractor(self._bundle.network)

    @torch.no_grad()
    def _update(self, pixels: np.ndarray) -> Update:
        start, classifier = self._bundle.network.weights, self._bundle.classifier
        assert classifier
        rows = np.zeros((len(classifier.keys), classifier.weight.shape[1] + 1), np.float32)
        moved = torch.column_stack(self._rows()) - self._rows.start
        rows[[classifier.keys.index(key) for key in self._keys]] = moved.cpu().numpy()
        change = {name: weights - start[name] for name, weights in self._model.weights().items()}
        return Update(change, rows, dict(zip(self._keys, pixels.tolist(), strict=True)))


def _contrast(mixture: np.ndarray) -> float:
    """From 0 for one class alone to 1 for two in equal parts.

    One class says nothing about what tells classes apart, yet Adam would take full steps on it.
    """
    return float(np.clip(2 * (1 - np.square(mixture / (mixture.sum() + 1e-9)).sum()), 0, 1))
