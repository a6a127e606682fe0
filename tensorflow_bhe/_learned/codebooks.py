"""The steps of weighted k-means, for codebooks that groups with different metrics share."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_bhe._learned.vectors import Floats, Integers, times
from tensorflow_bhe._ops.native import core

# Keeps a row that nothing reads where it is, as a share of the mean weight of a row.
_INERTIA = 1e-9


class Book(NamedTuple):
    """A codebook whose rows are `values @ basis`."""

    values: Floats
    basis: Floats

    def rows(self) -> Floats:
        return times(self.values, self.basis)


def threads() -> int:
    return tf.config.threading.get_intra_op_parallelism_threads() or os.cpu_count() or 1


def nearest_sums(
    points: Floats, groups: Integers, metrics: Floats, books: Sequence[Book], beam: int = 1
) -> tuple[Integers, Floats]:
    """For each point, a row of each book, and the squared distance to their sum."""
    if len(metrics) == 1:
        return core.encode_sums(points, groups, metrics, books, beam, threads())
    order = np.argsort(groups, kind="stable")
    codes, losses = core.encode_sums(points[order], groups[order], metrics, books, beam, threads())
    back = np.empty_like(order)
    back[order] = np.arange(len(order))
    return codes[back], losses[back]


def costs_of(codebook: Floats, metrics: Floats) -> Floats:
    """For each group, the matrix of cc/core/learned/row_costs.h."""
    pulls = metrics @ codebook.T.astype(float)
    norms = (pulls * codebook.T).sum(axis=-2, keepdims=True)
    return np.concatenate([-2 * pulls, norms], axis=-2).astype(np.float32)


def drawn_rows(points: Floats, losses: Floats, count: int, random: np.random.Generator) -> Floats:
    """Points drawn by their loss, to start a codebook with."""
    draws = random.exponential(size=losses.shape) / np.maximum(losses, 1e-30)
    return points[np.argsort(draws, kind="stable")[np.arange(count) % len(points)]]


class Means:
    """Finds the best rows for the points that read them."""

    def __init__(self, metrics: Floats, rows: int) -> None:
        self._metrics = metrics
        self.weights = np.zeros((rows, len(metrics)))
        # For each row, the weighted sum of its points, each times its metric.
        self.pulls = np.zeros((rows, metrics.shape[1]))

    def add(self, pulls: Floats, weights: Floats, groups: Integers, rows: Integers) -> None:
        places = rows.astype(np.int64) * len(self._metrics) + groups
        self.weights += np.bincount(places, weights, self.weights.size).reshape(self.weights.shape)
        order = np.argsort(rows, kind="stable")
        counts = np.bincount(rows, minlength=len(self.pulls))
        if (read := np.flatnonzero(counts)).size:
            weighted = pulls[order] * weights[order, np.newaxis]
            self.pulls[read] += np.add.reduceat(weighted, (counts.cumsum() - counts)[read])

    def rows(self, old: Floats) -> Floats:
        """A row can serve each group in the directions that it sees."""
        metrics, inertia = self._metrics, _INERTIA * self.weights.mean() + 1e-300
        if len(metrics) == 1:
            sums = np.linalg.solve(metrics[0], self.pulls.T).T
            return np.asarray((sums + inertia * old) / (self.weights + inertia), np.float32)
        mean = metrics.mean(axis=0)
        matrices = np.tensordot(self.weights, metrics, 1) + inertia * mean
        pulls = self.pulls + inertia * old.astype(float) @ mean
        return np.linalg.solve(matrices, pulls[..., np.newaxis])[..., 0].astype(np.float32)
