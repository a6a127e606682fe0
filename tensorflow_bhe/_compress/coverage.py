"""Gives weight to the keys that training has seen and the data has missed.

The keys that were seen once tell how much a random sample has missed. But the first part of a
sorted log has seen its keys often, and the others never. Only the table shows that those matter.
"""

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._learned.vectors import Floats, Importance

_SAMPLE_VALUES = 2**18
# The bits for each value that the seen keys may take from missed ones that matter as much.
_BITS_SPARED = 0.025
# The data is partial if the missed keys gain this share of their table's weight.
_PARTIAL = 0.5


def cover_missed(source: Source, seen: NDArray[np.bool_], importance: Importance) -> bool:
    """Changes the weights in place, but not their sum. Returns whether the data is partial."""
    weights = importance.weights
    if seen.all() or not seen.any() or not (total := weights.sum(dtype=float)):
        return False
    counts = source.counts()
    if counts is not None and (known := counts[seen].sum(dtype=float)):
        guesses = counts[~seen] * (weights[seen].sum(dtype=float) / known)
    else:
        guesses = np.median(weights[seen]) * _trained_share(source, seen, importance.metrics[0])
    # A key gets half a bit for each doubling of its weight, so a few seen ones may stay far ahead.
    lead = 2 ** min(2 * _BITS_SPARED / seen.mean(), 64)
    weights[~seen] = np.maximum(weights[~seen], guesses / lead)
    growth = weights.sum(dtype=float) / total
    weights /= np.float32(growth)
    return bool(growth > 1 + _PARTIAL)


def _trained_share(source: Source, seen: NDArray[np.bool_], metric: Floats) -> float:
    """How far training has moved the missed rows where it matters, beside the seen ones."""

    def moved(places: NDArray[np.int64]) -> float:
        stride = max(len(places) * source.vectors.width // _SAMPLE_VALUES, 1)
        rows = source.vectors.read(places[::stride]).astype(float)
        rows -= rows.mean(axis=0)
        return float(np.mean(np.sum(rows @ metric * rows, axis=1))) - source.initial_variance()

    of_seen, of_missed = moved(np.flatnonzero(seen)), moved(np.flatnonzero(~seen))
    return min(max(of_missed, 0) / of_seen, 1) if of_seen > 0 else 0.0
