"""A table to compress, and how much an error in each of its vectors matters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._ops.native import core

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]

MAX_KEYS = 2**28
# Sums of squares must stay finite in float32.
_LARGEST_VALUE = 1e15
# The values that are held at a time, so that a large table is never copied whole.
_CHUNK = 2**20
# The share of lookups that are taken to be of unknown keys, even if no count suggests so many.
_LEAST_UNKNOWN = 0.01


@dataclass(frozen=True)
class Vectors:
    name: str
    width: int
    keys: NDArray[np.int64]
    # From places in `keys` to a float32 row for each.
    read: Callable[[Integers], Floats]
    # The vector of any other key. With None, the keys are the numbers from 0 up and no other comes.
    default: Floats | None
    # If it joins several tables, the keys of each. `default` then has a row for each.
    members: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if len(self.keys) > MAX_KEYS or self.width > core.MAX_TABLE_WIDTH:
            raise ValueError(
                f'"{self.name}" has {len(self.keys):,} keys, {self.width:,} wide, but compression '
                f"takes at most {MAX_KEYS:,}, {core.MAX_TABLE_WIDTH:,} wide; split the table"
            )

    @property
    def layout(self) -> Layout:
        return Layout(self.width, len(self.keys), self.default is None, self.members)

    def check_values(self, describe: Callable[[int], str]) -> None:
        """`describe` names the key at a place."""
        for places in chunks(len(self.keys), self.width):
            rows = self.read(places)
            if not np.abs(rows).max() <= _LARGEST_VALUE:
                row, column = np.argwhere(~(np.abs(rows) <= _LARGEST_VALUE))[0]
                raise ValueError(
                    f'"{self.name}" has {rows[row, column]} in the vector of '
                    f"{describe(int(places[row]))}, but compression needs finite values within "
                    f"{_LARGEST_VALUE:g}; if training has diverged, use an earlier checkpoint"
                )


@dataclass(frozen=True)
class Importance:
    """An error `e` in key `i` raises the loss by `weights[i] * e @ metrics[groups[i]] @ e`."""

    weights: NDArray[np.float32]
    groups: Integers
    # [groups, width, width], each of trace 1.
    metrics: Floats
    # For each group, the weight of all keys that are not in the table.
    unknown: Floats
    # For each group, the member of a joined table that it belongs to.
    members: Integers | int = 0

    @classmethod
    def of_counts(cls, vectors: Vectors, counts: Floats | None, weight: float = 1) -> "Importance":
        """All directions matter alike, and the table as a whole has about this `weight`."""
        size = len(vectors.keys)
        if counts is None or not counts.any():
            weights, seen_once = np.full(size, weight / max(size, 1), np.float32), 0.0
        else:
            total = counts.sum(dtype=np.float64) / weight
            weights = (counts / total).astype(np.float32)
            seen_once = np.count_nonzero(counts == 1) / total
        metrics = np.eye(vectors.width)[np.newaxis] / vectors.width
        groups = np.zeros(size, np.uint16)
        return cls.with_unseen(vectors, weights, groups, metrics, np.array([seen_once]))

    @classmethod
    def with_unseen(
        cls,
        vectors: Vectors,
        weights: NDArray[np.float32],
        groups: Integers,
        metrics: Floats,
        unseen: Floats,
    ) -> "Importance":
        """Adds the weight of keys that the counts missed, changing `weights` in place.

        `unseen` has it for each group. By Good and Turing's estimate, it is that of the keys that
        were seen once.
        """
        totals = np.bincount(groups, weights, len(metrics))
        unknown = np.maximum(unseen, _LEAST_UNKNOWN * totals)
        missed = weights == 0
        if count := np.count_nonzero(missed):
            share = 1 if vectors.default is None else 1 / 2
            each = share * unknown.sum() / count
            if vectors.default is not None and count < len(weights):
                each = min(each, weights[~missed].min())
            weights[missed] = each
            unknown *= 1 - each * count / max(unknown.sum(), np.finfo(float).tiny)
        return cls(weights, groups, metrics, unknown * (vectors.default is not None))


def chunk_size(width: int) -> int:
    return min(_CHUNK // width, 2**17)


def chunks(count: int, width: int) -> Iterator[NDArray[np.int64]]:
    size = chunk_size(width)
    return (np.arange(first, min(first + size, count)) for first in range(0, count, size))


def thin(
    weights: Floats, size: int, random: np.random.Generator, sure: Any = ()
) -> tuple[Integers, Floats]:
    """At most about `size` places, the heavy ones surely, and each one's chance of being drawn."""
    if len(weights) <= size:
        return np.arange(len(weights)), np.ones(len(weights))
    chances = np.divide(weights, weights.max() or 1, out=np.empty(len(weights), np.float32))
    chances *= np.float32(size / 2 / (chances.sum(dtype=float) or 1))
    chances += np.float32(size / 2 / len(weights))
    chances[list(sure)] = 1
    drawn = np.flatnonzero(random.random(len(weights), np.float32) < chances)
    return drawn, np.minimum(chances[drawn], 1).astype(float)


def times(rows: Floats, matrix: Floats) -> Floats:
    """In float64, whose last bits, which BLAS may vary with its threads, are then rounded off."""
    return np.asarray(rows.astype(float) @ matrix, np.float32)


def by_group(rows: Floats, matrices: Floats, groups: Integers) -> Floats:
    """Each row `times` its group's matrix."""
    if len(matrices) == 1:
        return times(rows, matrices[0])
    products = np.empty((len(rows), matrices.shape[2]), np.float32)
    order = np.argsort(groups, kind="stable")
    ends = np.cumsum(np.bincount(groups, minlength=len(matrices)))
    for matrix, members in zip(matrices, np.split(order, ends[:-1]), strict=True):
        products[members] = rows[members].astype(float) @ matrix
    return products
