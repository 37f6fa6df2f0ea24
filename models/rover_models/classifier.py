"""The float classifier on top of the network, its model of unknown ground, and the closed form of both."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rover_models.architecture import SURROUNDINGS, Architecture
from rover_models.moments import Moments
from rover_models.network import Network
from rover_models.packing import Arrays

DIRECTIONS = 16  # in which unknown ground is looked for
COUNT_POWER = 0.6  # a class weighs its count to this power, so that rare ones are not drowned
RIDGE = 0.01  # of each feature's variance
FEW_FRAMES_RIDGE = 30.0  # more of it, divided by the number of frames
# A deep feature is much the same all over a frame, so few frames say less about it than about a shallow one.
DOUBT_BY_GROUP = {"shallow": 0.3, "deep": 1.0, "head": 4.0}
PRIOR_FRAMES = 4.0  # the label-free covariance counts as this many labelled frames
SHARPNESS = 8.0  # the closed form's scores lie near 0 to 1; times this they are logits
WIDE_LIMITS = (4.5, 14.0)  # for unknown, from few frames and from many, until held-out frames give one


@dataclass(frozen=True, eq=False)
class Classifier:
    keys: tuple[str, ...]
    weight: np.ndarray  # float32[K, D]: features to logits
    bias: np.ndarray  # float32[K]
    projection: np.ndarray  # float16[C, DIRECTIONS]: coarse features to units of the classes' own spread
    centres: np.ndarray  # float32[K, DIRECTIONS]: the class means there
    limit: float  # a cell is unknown beyond this mean square distance from every centre

    def only(self, keys: Iterable[str]) -> Classifier:
        rows = [self.keys.index(key) for key in dict.fromkeys(keys) if key in self.keys]
        kept = tuple(self.keys[row] for row in rows)
        return replace(
            self, keys=kept, weight=self.weight[rows], bias=self.bias[rows], centres=self.centres[rows]
        )

    def renamed(self, keys: Mapping[str, str]) -> Classifier:
        return replace(self, keys=tuple(keys.get(key, key) for key in self.keys))

    def with_rows(self, weight: np.ndarray, bias: np.ndarray) -> Classifier:
        return replace(self, weight=np.asarray(weight, np.float32), bias=np.asarray(bias, np.float32))

    def keeping(self, other: Classifier, keys: Iterable[str]) -> Classifier:
        """This classifier, but with `other`'s rows for `keys`."""
        kept = other.only(key for key in keys if key in self.keys)
        if not kept.keys:
            return self
        at = [self.keys.index(key) for key in kept.keys]
        rows, theirs = np.column_stack([self.weight, self.bias]), np.column_stack([kept.weight, kept.bias])
        # Logits mean the same after any row is added to them all, so bring both to one origin first.
        rows[at] = theirs - theirs.mean(0) + rows[at].mean(0)
        return self.with_rows(rows[:, :-1], rows[:, -1])

    def blended(self, other: Classifier) -> Classifier:
        """The mean of two classifiers of the same classes."""
        other = other.only(self.keys)
        return self.with_rows((self.weight + other.weight) / 2, (self.bias + other.bias) / 2)

    def arrays(self) -> Arrays:
        return {
            "weight": self.weight,
            "bias": self.bias,
            "projection": self.projection,
            "centres": self.centres,
        }


def classifier_layout(
    architecture: Architecture, classes: int, directions: int
) -> dict[str, tuple[Any, tuple[int, ...]]]:
    return {
        "weight": (np.float32, (classes, architecture.width)),
        "bias": (np.float32, (classes,)),
        "projection": (np.float16, (architecture.coarse_width, directions)),
        "centres": (np.float32, (classes, directions)),
    }


def class_shares(counts: np.ndarray) -> np.ndarray:
    weights = counts**COUNT_POWER
    return weights / weights.sum()


def solve(network: Network, moments: Moments) -> Classifier:
    """Weighted ridge regression from the features to one-hot classes."""
    if not moments.keys:
        raise ValueError("there is no labelled pixel to learn from")
    prior, shares = network.prior_covariance, class_shares(moments.counts)
    mean = shares @ moments.means
    offsets = moments.means - mean
    # Their sum if the classes are even, and far less if one class has few.
    frames = len(moments.frames) ** 2 / (1 / moments.frames).sum()
    # A few frames show little of how their ground varies; pictures at large fill in the rest.
    doubt = PRIOR_FRAMES / (PRIOR_FRAMES + frames)
    within = (1 - doubt) * moments.covariance + doubt * prior
    between = (offsets.T * shares) @ offsets
    floor = 0.1 * prior.diagonal() + 1e-3 * prior.diagonal().mean()  # ReLU channels die
    variance = np.maximum((within + between).diagonal(), floor)
    within += np.diag(RIDGE * variance)
    ridge = FEW_FRAMES_RIDGE / frames * _doubts(network.architecture) * variance
    weight = np.linalg.solve(within + between + np.diag(ridge), offsets.T * shares).T

    split, away = network.architecture.coarse_width, network.prior["mean"] - mean
    local = np.flatnonzero(_local(network.architecture))
    among = np.ix_(local, local)
    projection = np.zeros((split, DIRECTIONS), np.float16)
    projection[local] = _telling_directions(within[among], (prior + np.outer(away, away))[among])
    return Classifier(
        moments.keys,
        (SHARPNESS * weight).astype(np.float32),
        (SHARPNESS * (shares - weight @ mean)).astype(np.float32),
        projection,
        (moments.means[:, :split] @ projection).astype(np.float32),
        float(np.clip(2.1 / doubt, *WIDE_LIMITS)),  # the prior widens the classes, and so shortens distances
    )


def _doubts(architecture: Architecture) -> np.ndarray:
    layers = {layer.name: layer for layer in architecture.layers}
    coarse = [
        np.full(layers[name].channels, DOUBT_BY_GROUP[layers[name].group]) for name in architecture.coarse
    ]
    # The decoder's vary from cell to cell, and thin things show in them alone.
    return np.concatenate([*coarse, np.zeros(layers[architecture.fine].channels)])


def _local(architecture: Architecture) -> np.ndarray:
    """bool[C]: the coarse features but the surroundings. Known ground in a new setting is still known."""
    return np.concatenate(
        [np.full(architecture.shapes[name][0], name != SURROUNDINGS) for name in architecture.coarse]
    )


def _telling_directions(within: np.ndarray, world: np.ndarray) -> np.ndarray:
    """Whitened directions in which pictures at large vary most and the taught classes least."""
    whiten = np.linalg.inv(np.linalg.cholesky(within))
    vectors = np.linalg.eigh(whiten @ world @ whiten.T)[1]
    return (whiten.T @ vectors[:, -DIRECTIONS:]).clip(-6e4, 6e4).astype(np.float16)
