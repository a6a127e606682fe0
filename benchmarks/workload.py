"""The IDs that the benchmarks share. It needs only NumPy, so that peers' environments import it."""

import gc
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

NUM_KEYS, SKEW = 2_000_000, 1.05
BATCH, DIMENSION, BLOCKS = 65_536, 8, 4
WIDTH = DIMENSION * BLOCKS
RATE = 0.05
# Of the binary code.
LENGTH, T = 48, 12
# Of the model that is fitted.
FEATURES, HIDDEN = 26, (64, 32)

Integers = NDArray[np.int64]


def all_keys(count: int = NUM_KEYS) -> Integers:
    """Random 64-bit keys, from the hottest to the coldest."""
    return np.random.default_rng(0).integers(0, 2**63, count)


def draw_ranks(shape: tuple[int, ...], keys: int = NUM_KEYS, skew: float = SKEW) -> Integers:
    """Zipf-distributed positions in `all_keys`; uniform ones if `skew` is 0."""
    odds = np.arange(1.0, keys + 1) ** -skew
    return np.random.default_rng(1).choice(keys, shape, p=odds / odds.sum())


def draw_stream(size: int, count: int) -> Integers:
    """`count` batches of keys, of which none comes twice."""
    return all_keys()[draw_ranks((count, size))]


def known_vectors(numbers: Integers) -> NDArray[np.float32]:
    """A vector for each number, which contestants load before their values are compared."""
    return np.asarray(np.sin(numbers[..., None] * np.arange(1, WIDTH + 1)), np.float32)


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
