"""Checks the arrays that a user gives `from_vectors`."""

from collections.abc import ValuesView
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._inputs.keys import to_keys
from tensorflow_bhe._learned.vectors import Floats, Vectors, chunks


def vectors_of(name: str, ids: tf.Tensor, vectors: Any) -> Vectors:
    with tf.device("CPU"):
        matrix = np.asarray(list(vectors) if isinstance(vectors, ValuesView) else vectors)
        if (
            ids.shape.rank != 1
            or matrix.ndim != 2
            or len(matrix) != ids.shape[0]
            or not matrix.size
        ):
            raise ValueError(
                f"keys has shape {ids.shape} and vectors has {matrix.shape}; use [count] and "
                "[count, width], with at least one key and one column"
            )
        if not np.can_cast(matrix.dtype, np.float64):
            raise TypeError(f"vectors are {matrix.dtype}; use numbers")
        keys = np.asarray(to_keys(ids))

    def describe(place: int) -> str:
        return f"keys[{place}] = {np.asarray(ids[place]).item()!r}"

    def read(places: Any) -> Floats:
        return np.asarray(matrix[places], np.float32)

    ordered = np.sort(keys)
    for key in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
        first, second = np.flatnonzero(keys == key)[:2]
        raise ValueError(f"{describe(second)} repeats keys[{first}]; give each key once")
    width = matrix.shape[1]
    Vectors(name, width, keys, read, None).check_values(describe)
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
