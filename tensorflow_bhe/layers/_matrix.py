"""The weight that holds a hashed layer's stacked codebooks: its size and its start."""

import os
from typing import Any

import keras
import tensorflow as tf


def _format_bytes(size: float) -> str:
    units = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{size / 1024**power:,.1f} {units[power]}"


def check_matrix_fits(rows: float, width: int, dtype: str, copies: int, fix: str) -> None:
    """Refuses a matrix whose allocation would get the process killed."""
    size = rows * width * tf.as_dtype(dtype).size
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size * copies > memory:
        raise ValueError(
            f"a table of {rows:,.0f} rows by {width} {dtype} values takes {_format_bytes(size)}, "
            f"and {copies} times that to initialize, but this machine has "
            f"{_format_bytes(memory)} of memory; use {fix}"
        )


class DefaultInitializer(keras.initializers.Initializer):
    """Uniform in +-0.05, around 1 from `first_factor_row` on and around 0 before it."""

    def __init__(self, first_factor_row: int | None) -> None:
        self.first_factor_row = first_factor_row

    def __call__(self, shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
        values = keras.initializers.RandomUniform(-0.05, 0.05)(shape, dtype)
        if self.first_factor_row is None:
            return values
        is_factor = tf.range(shape[0], dtype=tf.int64) >= self.first_factor_row
        return values + tf.cast(is_factor, values.dtype)[:, tf.newaxis]
