"""Checks the arrays that a user gives `from_vectors`."""

from collections.abc import ValuesView
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._inputs.keys import to_keys
from tensorflow_bhe._learned.vectors import Floats, Vectors, chunks


def vectors_of(name: str, ids: tf.Tensor | None, vectors: Any) -> Vectors:
    """Without `ids`, the rows are numbered."""
    with tf.device("CPU"):
        matrix = np.asarray(list(vectors) if isinstance(vectors, ValuesView) else vectors)
        if matrix.ndim != 2 or not matrix.size or not (ids is None or ids.shape == [len(matrix)]):
            shapes = (
                "vectors has shape"
                if ids is None
                else f"keys has shape {ids.shape} and vectors has"
            )
            wanted = "" if ids is None else "[count] and "
            raise ValueError(
                f"{shapes} {matrix.shape}; use {wanted}[count, width], with at least one row and "
                "one column"
            )
        if not np.can_cast(matrix.dtype, np.float64):
            raise TypeError(f"vectors are {matrix.dtype}; use numbers")
        keys = np.arange(len(matrix)) if ids is None else np.asarray(to_keys(ids))

    def describe(place: int) -> str:
        return (
            f"row {place}" if ids is None else f"keys[{place}] = {np.asarray(ids[place]).item()!r}"
        )

    def read(places: Any) -> Floats:
        return np.asarray(matrix[places], np.float32)

    numbered = Vectors(name, width := matrix.shape[1], keys, read, None)
    numbered.check_values(describe)
    if ids is None:
        return numbered
    ordered = np.sort(keys)
    for key in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
        first, second = np.flatnonzero(keys == key)[:2]
        raise ValueError(f"{describe(second)} repeats keys[{first}]; give each key once")
    total = sum(matrix[places].sum(axis=0, dtype=float) for places in chunks(len(keys), width))
    return Vectors(name, width, keys, read, np.asarray(total / len(keys), np.float32))


def counts_of(counts: Any, size: int) -> Floats | None:
    if counts is None:
        return None
    array = np.asarray(counts, np.float64)
    if array.shape != (size,):
        raise ValueError(f"counts has shape {array.shape}; give one for each of the {size:,} keys")
    for place in np.flatnonzero(~((array >= 0) & (array < 1e300)))[:1]:
        raise ValueError(f"counts[{place}] = {array[place]}; use finite numbers from 0 up")
    return array
