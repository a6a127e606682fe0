"""The directions in which a table's vectors vary and an error matters, the strongest first."""

import functools
from dataclasses import dataclass

import numpy as np

from tensorflow_bhe._learned.vectors import Floats, Importance, Integers, Vectors, by_group, thin

# The share of each metric that is spread over all directions. A metric holds only for small
# errors, and without this a vector could stray far in a direction that seemed not to matter.
DAMPING = 0.05
_SAMPLE_VALUES = 2**21


@dataclass(frozen=True)
class Subspace:
    """Coordinates in which the mean metric is the identity."""

    mean: Floats
    basis: Floats  # [rank, width]
    # The rest has one for each group.
    projections: Floats  # [width, rank]: from a centred vector to its best coordinates.
    metrics: Floats  # [rank, rank]
    unknown: Floats  # The weight of unknown keys.
    default: Floats  # [rank]: where they should be.
    # The loss that is left if all coordinates are exact.
    lost: float

    def coordinates(self, vectors: Floats, groups: Integers) -> Floats:
        return by_group(vectors - self.mean, self.projections, groups)


class Space:
    """Here the weights sum to 1, and giving every key the mean vector has a loss of 1."""

    def __init__(
        self, vectors: Vectors, importance: Importance, seed: int, damping: float = DAMPING
    ) -> None:
        self.vectors, self.groups = vectors, importance.groups
        width = vectors.width
        total = importance.weights.sum(dtype=np.float64) + importance.unknown.sum()
        self.weights = importance.weights / np.float32(total or 1)
        self.unknown = importance.unknown / (total or 1)
        self._default = np.zeros(width) if vectors.default is None else vectors.default
        metrics = (1 - damping) * importance.metrics + damping * np.eye(width) / width

        size = max(_SAMPLE_VALUES // max(width, 32), 4 * width)
        self.sample, chances = thin(self.weights, size, np.random.default_rng(seed))
        self._sample_weights = self.weights[self.sample] / chances
        # Each group's rows and their weights, with its unknown keys as one more row.
        rows, parts = vectors.read(self.sample).astype(float), []
        for group, unknown in enumerate(self.unknown):
            members = self.groups[self.sample] == group
            weights = np.append(self._sample_weights[members], unknown)
            parts.append((np.vstack([rows[members], self._default]), weights))
        shares = np.array([weights.sum() for _, weights in parts])
        pooled = np.tensordot(shares, metrics, 1) if shares.any() else metrics[0]
        pulls = (metric @ (w @ x) for metric, (x, w) in zip(metrics, parts, strict=True))
        self.mean = np.linalg.solve(pooled, sum(pulls)) if shares.any() else self._default
        self._covariances = np.stack([(x - self.mean).T * w @ (x - self.mean) for x, w in parts])

        variance = float((metrics * self._covariances).sum())
        # Any less is only the rounding of the mean.
        self.varies = variance > 1e-24 * (self.mean @ pooled @ self.mean)
        # What a loss of 1 is, in units that all tables of a model share.
        self.unit = variance * total
        self._metrics = metrics / (variance if self.varies else 1)
        scales, axes = np.linalg.eigh(pooled / (variance if self.varies else 1))
        whiten = axes / np.sqrt(scales)
        spread = (self._metrics @ self._covariances @ self._metrics).sum(axis=0)
        strengths, directions = np.linalg.eigh(whiten.T @ spread @ whiten)
        self._basis = (whiten @ directions[:, ::-1]).T
        # Each direction's share of the loss, roughly.
        self.strengths = np.maximum(strengths[::-1], 0) / max(strengths.sum(), 1e-300)
        self.subspace = functools.lru_cache(2)(self._subspace)

    def _subspace(self, rank: int) -> Subspace:
        """A rank beyond the width adds coordinates that stay 0."""
        basis = np.zeros((rank, self.vectors.width))
        basis[: self.vectors.width] = self._basis[:rank]
        pulls = self._metrics @ basis.T
        metrics = basis @ pulls + np.diag(np.arange(rank) >= self.vectors.width)
        projections = pulls @ np.linalg.inv(metrics)
        kept = (self._covariances @ projections * pulls).sum()
        default = (self._default - self.mean) @ projections
        return Subspace(
            self.mean, basis, projections, metrics, self.unknown, default, max(1 - kept, 0)
        )

    def loss(self, approximations: Floats) -> float:
        """Of these vectors for the keys of `sample`."""
        errors = approximations - self.vectors.read(self.sample)
        pulls = by_group(errors, self._metrics, self.groups[self.sample])
        return float(self._sample_weights @ (errors * pulls).sum(axis=1, dtype=np.float64))

    def rounding_loss(self, levels: int) -> float:
        """Of rounding each column to one of `levels` values."""
        steps = np.ptp(self.vectors.read(self.sample), axis=0) / (levels - 1)
        shares = np.bincount(self.groups[self.sample], self._sample_weights, len(self._metrics))
        return float(shares @ np.diagonal(self._metrics, 0, 1, 2) @ steps.astype(float) ** 2 / 12)
