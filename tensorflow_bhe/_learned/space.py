"""The directions in which a table's vectors vary and an error matters, the strongest first."""

import functools
import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.codebooks import Book
from tensorflow_bhe._learned.packing import rounded
from tensorflow_bhe._learned.vectors import Floats, Importance, Integers, Vectors, by_group, thin

# The share of each metric that is spread over all directions. A metric holds only for small
# errors, and without this a vector could stray far in a direction that seemed not to matter.
DAMPING = 0.05
_SAMPLE_VALUES, _MOST_RANK = 2**21, 128


@dataclass(frozen=True)
class Subspace:
    """Coordinates in which the mean metric is the identity."""

    basis: Floats  # [rank, width]
    # The rest has one for each group.
    projections: Floats  # [width, rank]: from a difference to its best coordinates.
    metrics: Floats  # [rank, rank]
    unknown: Floats  # The weight of unknown keys.
    default: Floats  # [rank]: where they should be.

    def of_differences(self, differences: Floats, groups: Integers) -> Floats:
        return by_group(differences, self.projections, groups)

    @functools.cached_property
    def _inward(self) -> Floats:
        return np.asarray(self.projections.mean(axis=0))

    def book_within(self, book: Book) -> Book:
        """From the vectors' columns to these coordinates."""
        return Book(book.values, np.asarray(book.basis @ self._inward, np.float32))


class Space:
    """Here the weights sum to 1, and giving every key the mean vector has a loss of 1."""

    def __init__(
        self, vectors: Vectors, importance: Importance, seed: int, damping: float = DAMPING
    ) -> None:
        self.vectors, self.importance, self.damping = vectors, importance, damping
        self.groups, width = importance.groups, vectors.width
        total = importance.weights.sum(dtype=np.float64)
        self.weights = importance.weights / np.float32(total or 1)
        self.unknown = importance.unknown / (total or 1)
        self._members = np.broadcast_to(importance.members, self.unknown.shape)
        default = (
            np.zeros((self._members.max() + 1, width))
            if vectors.default is None
            else vectors.default
        )
        self._defaults = default.reshape(-1, width).astype(float)
        metrics = (1 - damping) * importance.metrics + damping * np.eye(width) / width

        size = max(_SAMPLE_VALUES // max(width, 32), 4 * width)
        # It judges the codes, so it is drawn apart from the samples that they are fitted to.
        self.sample, chances = thin(self.weights, size, np.random.default_rng([seed, 1]))
        self._sample_weights = weights = self.weights[self.sample] / chances
        rows, groups = vectors.read(self.sample), self.groups[self.sample]
        shares = np.bincount(groups, weights, len(metrics))
        pooled = np.tensordot(shares, metrics, 1) if shares.any() else metrics[0]
        sums = self._sums(rows, weights, groups)
        self.mean = np.linalg.solve(pooled, np.einsum("gij,gj->i", metrics, sums)).astype(
            np.float32
        )
        pulls = by_group(rows := rows - self.mean, metrics, groups).astype(float)

        variance = float(weights @ (rows * pulls).sum(axis=1))
        # Any less is only the rounding of the mean.
        self.varies = variance > 1e-13 * (self.mean @ pooled @ self.mean)
        # What a loss of 1 is, in units that all tables of a model share.
        self.unit = variance * total
        self._metrics = metrics / (variance if self.varies else 1)
        self._diagonals = np.diagonal(self._metrics, 0, 1, 2)
        self._is_diagonal = np.count_nonzero(self._metrics) == self._diagonals.size
        scales, axes = np.linalg.eigh(pooled)
        whiten = axes / np.sqrt(scales)
        strengths, directions = np.linalg.eigh(whiten.T @ (pulls.T * weights @ pulls) @ whiten)
        self._basis = (whiten @ directions[:, ::-1]).T * math.sqrt(variance if self.varies else 1)
        # Each direction's share of the loss, roughly.
        self.strengths = np.maximum(strengths[::-1], 0) / max(strengths.sum(), 1e-300)
        self.subspace = functools.lru_cache(2)(self._subspace)

    def _sums(self, rows: Floats, weights: Floats, groups: Integers) -> Floats:
        columns = (np.bincount(groups, weights * x, len(self.unknown)) for x in rows.T)
        return np.stack(list(columns), 1)

    def differences(self, places: Integers) -> Floats:
        """Of those keys' vectors from the mean."""
        return self.vectors.read(places) - self.mean

    def squares(self, differences: Floats, groups: Integers) -> Floats:
        """The loss of each, for a weight of 1."""
        if self._is_diagonal:
            squares = np.square(differences, dtype=float)
            return np.einsum("ij,ij->i", squares, self._diagonals[groups])  # type: ignore[no-any-return]
        pulls = by_group(differences, self._metrics, groups)
        return np.einsum("ij,ij->i", differences, pulls, dtype=float)  # type: ignore[no-any-return]

    @functools.cached_property
    def wide(self) -> Subspace:
        """That of the codebooks of stages."""
        return self._subspace(min(self.vectors.width, _MOST_RANK))

    def _subspace(self, rank: int) -> Subspace:
        basis = self._basis[:rank]
        pulls = self._metrics @ basis.T
        metrics = basis @ pulls
        projections = pulls @ np.linalg.inv(metrics)
        default = np.einsum("gi,gij->gj", self._defaults[self._members] - self.mean, projections)
        return Subspace(basis, projections, metrics, self.unknown, default)

    def pooled(self, weights: Floats, groups: Integers) -> Floats:
        """The mean metric of those keys."""
        shares = np.bincount(groups, weights, len(self._metrics)) + 1e-300
        return np.tensordot(shares / shares.sum(), self._metrics, 1)

    def axes(self, rank: int, pooled: Floats) -> tuple[Floats, Floats, Floats]:
        """The coordinates of values, which are the columns if `rank` is 0.

        It gives their basis, the matrix that finds them, and what an error in each costs.
        """
        if not rank:
            return np.eye(1), np.eye(1), np.diagonal(pooled)
        basis = self._basis[:rank]
        basis = rounded(basis / np.linalg.norm(basis, axis=1, keepdims=True), 1)
        pulls = pooled @ basis.T
        metric = basis @ pulls
        return basis, pulls @ np.linalg.inv(metric), np.diagonal(metric)

    def defaults(self, dropped: NDArray[np.bool_]) -> Floats:
        """Each member's best vector for its unknown keys and its `dropped` ones of `sample`."""
        chosen, weights = self.sample[dropped], self._sample_weights[dropped]
        groups, defaults = self.groups[chosen], self._defaults.copy()
        offs = self.vectors.read(chosen) - defaults[self._members[groups]]
        pulls = np.einsum("gij,gj->gi", self._metrics, self._sums(offs, weights, groups))
        shares = np.bincount(groups, weights, len(self.unknown)) + self.unknown
        for member in np.unique(self._members[groups[weights > 0]]):
            own = self._members == member
            metric = np.tensordot(shares[own], self._metrics[own], 1)
            defaults[member] += np.linalg.solve(metric, pulls[own].sum(axis=0))
        return defaults

    def losses(self, found: Floats, members: Integers, count: int) -> tuple[list[float], float]:
        """Of these vectors for `sample`: each member's share of its own variance, and the sum."""
        rows, groups, weights = (
            self.vectors.read(self.sample),
            self.groups[self.sample],
            self._sample_weights,
        )
        losses = np.bincount(members, weights * self.squares(found - rows, groups), count)
        means = np.stack([np.bincount(members, weights * x, count) for x in rows.T], 1)
        means = means / (np.bincount(members, weights, count)[:, np.newaxis] + 1e-300)
        spreads = np.bincount(members, weights * self.squares(rows - means[members], groups), count)
        # A member whose vectors are all the same goes by the spread of the whole.
        shares = losses / np.where(spreads > 1e-12, spreads, 1)
        return list(map(float, shares)), float(losses.sum())
