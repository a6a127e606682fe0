"""The steps of weighted k-means, for codebooks that groups with different metrics share."""

import numpy as np
import tensorflow as tf

from tensorflow_bhe._learned.vectors import Floats, Integers
from tensorflow_bhe._ops.native import ops

# Keeps a row that nothing reads where it is. Real weights sum to 1.
_INERTIA = 1e-15


def costs_of(codebook: Floats, metrics: Floats) -> Floats:
    """What the ops take to know squared distances. Either argument may be one for each group."""
    pulls = metrics @ np.swapaxes(codebook, -1, -2).astype(float)
    norms = (pulls * np.swapaxes(codebook, -1, -2)).sum(axis=-2, keepdims=True)
    return np.concatenate([-2 * pulls, norms], axis=-2).astype(np.float32)


def cheapest_rows(points: Floats, groups: Integers, costs: Floats) -> Integers:
    return np.asarray(ops.bhe_cheapest_rows(points, groups.astype(np.int32), costs))


def starting_rows(
    points: Floats, weights: Floats, count: int, random: np.random.Generator
) -> Floats:
    """Zeros, and then points drawn by their loss. `points` may have axes between its two."""
    losses = np.square(points).sum(axis=-1).T * weights
    draws = random.exponential(size=losses.shape) / np.maximum(losses, 1e-30)
    chosen = np.argsort(draws, kind="stable")[..., np.arange(count) % len(points)]
    rows = np.take_along_axis(np.moveaxis(points, 0, -2), chosen[..., np.newaxis], -2)
    rows[..., 0, :] = 0
    return rows


class Sums:
    """The weight and the weighted sum of the points of each group that read each row."""

    def __init__(self, num_groups: int, rows: int, rank: int) -> None:
        self.weights = np.zeros((num_groups, rows))
        self.points = np.zeros((num_groups, rows, rank))

    def add(self, points: Floats, weights: Floats, groups: Integers, rows: Integers) -> None:
        places, size = groups.astype(np.int32) * self.weights.shape[1] + rows, self.weights.size
        self.weights += np.bincount(places, weights, size).reshape(self.weights.shape)
        sums = tf.raw_ops.UnsortedSegmentSum(
            data=points * weights[:, np.newaxis], segment_ids=places, num_segments=size
        )
        self.points += np.asarray(sums).reshape(self.points.shape)

    def means(self, old: Floats) -> Floats:
        """The best codebook for each group by itself."""
        means = (self.points + _INERTIA * old) / (self.weights[..., np.newaxis] + _INERTIA)
        return means.astype(np.float32)

    def shared_means(self, old: Floats, metrics: Floats) -> Floats:
        """The best codebook for all groups. A row can serve each in the directions that it sees."""
        if len(metrics) == 1:
            return np.asarray(self.means(old)[0])
        matrices = np.tensordot(self.weights.T, metrics, 1) + _INERTIA * np.eye(old.shape[1])
        pulls = (self.points @ metrics).sum(axis=0) + _INERTIA * old
        return np.linalg.solve(matrices, pulls[..., np.newaxis])[..., 0].astype(np.float32)
