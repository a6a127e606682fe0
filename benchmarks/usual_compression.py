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


# The tables below are of numbered rows, so a kept row costs one bit, and no key.


def _most_rows(table: Matrix, counts: NDArray[np.int64], room: float, row_bytes: float) -> Matrix:
    if room < len(table) * row_bytes:
        room -= len(table) / 8 + table[0].nbytes
    return table[_frequent(counts)[: max(int(room / row_bytes), 0)]]


def _keep_rows(table: Matrix, counts: NDArray[np.int64], rows: Matrix) -> Matrix:
    if len(rows) < len(table):
        return _keep(table, counts, rows)
    return rows[np.argsort(_frequent(counts))]


def rounded_tables(table: Matrix, counts: NDArray[np.int64], memory: int) -> Iterator[Matrix]:
    """Each column has the scale that is best for normal values."""
    for bits, step in (1, 1.596), (2, 0.996), (3, 0.586), (4, 0.335):
        rows = _most_rows(table, counts, memory - 2 * table[0].nbytes, table.shape[1] * bits / 8)
        mean, steps = rows.mean(axis=0), step * rows.std(axis=0)
        levels = np.floor((rows - mean) / steps).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
        yield _keep_rows(table, counts, mean + (levels + 0.5) * steps)


def faiss_codes(table: Matrix, counts: NDArray[np.int64], memory: int) -> Iterator[Matrix]:
    """The largest OPQ, residual and RaBitQ codes that fit. Their floats count as float16."""
    count, width = table.shape
    each = {bits: 8 * (memory - 2 * width * (2**bits + width)) / count for bits in (4, 5, 6, 8)}
    products = [
        (m * bits, bits, m)
        for bits in each
        for m in (1, 2, 4, 8, 16, 32, 64)
        if m * bits <= each[bits]
    ]
    kinds = [f"OPQ{m},PQ{m}x{bits}np" for _, bits, m in sorted(products)[-1:]]
    for bits in 5, 8:
        books = int(memory / (count * bits / 8 + 2 * width * 2**bits))
        kinds += [f"RQ{books}x{bits}"] if 0 < books <= 32 else []
    for kind in kinds:
        index: Any = faiss.index_factory(width, kind)
        if kind.startswith("OPQ"):
            rotation: Any = faiss.downcast_VectorTransform(index.chain.at(0))
            rotation.niter = 8
        index.train(table[np.random.default_rng(0).permutation(count)[:20_000]])
        yield index.sa_decode(index.sa_encode(table))
    for bits in 1, 2:
        index = faiss.index_factory(width, f"RR,RaBitQ{bits if bits > 1 else ''}")
        index.train(table)
        rows = _most_rows(table, counts, memory - 2 * width * (width + 1), index.sa_code_size())
        if len(rows):
            yield _keep_rows(table, counts, index.sa_decode(index.sa_encode(rows)))
