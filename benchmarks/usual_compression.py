"""What a user could do with a trained table otherwise: keep the frequent IDs, in fewer bits.

Each function gives whole tables as they would be read, with their bytes. A kept ID costs a key of
32 bits, and all others read their mean.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

KEY_BYTES = 4
Matrix = NDArray[np.float32]


def _keep(table: Matrix, counts: NDArray[np.int64], rows: Matrix) -> Matrix:
    """`rows` stands for the most frequent IDs."""
    kept, others = np.split(_frequent(counts), [len(rows)])
    read = np.empty_like(table)
    read[others] = np.average(table[others], 0, counts[others] + 1)
    read[kept] = rows
    return read


def _frequent(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.argsort(-counts, kind="stable")


def _room(table: Matrix, memory: int, fixed: int, row_bytes: float) -> tuple[int, int]:
    """How many IDs fit, and the bytes with them."""
    fixed += table[0].nbytes
    count = min(int((memory - fixed) / (KEY_BYTES + row_bytes)), len(table) - 1)
    return count, int(fixed + count * (KEY_BYTES + row_bytes))


def rounded_rows(
    table: Matrix, counts: NDArray[np.int64], memory: int, bits: int
) -> Iterator[tuple[Matrix, int]]:
    """Each column has a scale, which may clip the extremes."""
    count, size = _room(table, memory, 2 * table[0].nbytes, table.shape[1] * bits / 8)
    rows = table[_frequent(counts)[:count]]
    for clip in 0, 0.005:
        low, high = np.quantile(rows, [clip, 1 - clip], axis=0)
        step = (high - low) / (2**bits - 1)
        levels = np.rint((rows - low) / step).clip(0, 2**bits - 1)
        yield _keep(table, counts, low + step * levels), size


def product_codes(
    table: Matrix, counts: NDArray[np.int64], memory: int
) -> Iterator[tuple[Matrix, int]]:
    width = table.shape[1]
    for slices, bits in itertools.product((1, 2, 4, 8, 16), (2, 4, 8)):
        count, size = _room(table, memory, 2**bits * table[0].nbytes, -(-slices * bits // 8))
        if count >= 2**bits and width % slices == 0:
            rows = table[_frequent(counts)[:count]]
            quantizer: Any = faiss.ProductQuantizer(width, slices, bits)
            quantizer.cp.min_points_per_centroid, quantizer.cp.max_points_per_centroid = 1, 64
            quantizer.train(rows)
            yield _keep(table, counts, quantizer.decode(quantizer.compute_codes(rows))), size
