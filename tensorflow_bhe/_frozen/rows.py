"""A frozen layer's matrix of values: storing it at some precision, and reading it."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe.layers._stock_lookup import constant_weight, gather

# The lowest and the highest integer of each storage that has them.
_LEVELS = {"int8": (-127, 127), "uint8": (0, 255), "uint4": (0, 15)}
_LARGEST_VALUE = {"float16": 65504, "int8": 3e38, "uint8": 1e37, "uint4": 1e37}
_SMALLEST_STEP = 1e-37  # Clear of the denormal numbers.
# The shares of the values that a scale may clip at each end, and how many values choose among them.
_CLIPS = (0.0003, 0.001, 0.003, 0.006, 0.01, 0.02, 0.04)
_SAMPLE = 2**16
# The values that are converted at a time, as they may take eight times the stored bytes.
_SLICE = 2**16


class Rows:
    """Holds floats of any type, or integers `k` that stand for `offset + k * step`.

    | storage | offset and step |
    |---|---|
    | int8 | 0, and a bfloat16 for each group of rows, which maps its largest value to 127 |
    | uint8, uint4 | one pair of float32 for all rows, chosen for the least squared error |

    In uint4, a stored row has an even row in its low halves and the next row in its high ones.
    The weights' names start with `prefix`, and `read` gives values in `dtype`.
    """

    def __init__(
        self,
        layer: keras.Layer,
        shape: tuple[int, int],
        storage: str,
        *,
        num_groups: int = 0,
        prefix: str = "",
        dtype: tf.DType | None = None,
    ) -> None:
        self.storage, self._layer_name = storage, layer.name
        self._dtype = dtype or (tf.float64 if layer.variable_dtype == "float64" else tf.float32)
        self._rows_in_one = 2 if storage == "uint4" else 1
        shape = (shape[0] // self._rows_in_one, shape[1])
        stored_as = "uint8" if storage == "uint4" else storage
        self.values = constant_weight(layer, f"{prefix}values", shape, stored_as)
        if storage == "int8":
            self._scale = constant_weight(layer, f"{prefix}scales", (num_groups,), "bfloat16")
        elif storage in _LEVELS:
            self._scale = constant_weight(layer, f"{prefix}scale", (2,), "float32")

    def fill(
        self,
        values: NDArray[np.floating],
        *,
        order: NDArray[np.int64] | None = None,
        group_sizes: NDArray[np.integer] | None = None,
    ) -> float:
        """Stores `values[order]`, and returns the largest error. By default a row is a group."""
        limit = _LARGEST_VALUE.get(self.storage)
        if limit and not (peak := max(values.max(), -values.min())) <= limit:
            raise ValueError(
                f'"{self._layer_name}" has a value of {peak}, which {self.storage} cannot hold; '
                'lower the learning rate if training has diverged, or else use dtype="float32"'
            )
        if order is None and values.dtype.name == self.storage:
            self.values.assign(values)
            return 0.0
        levels = _LEVELS.get(self.storage)
        if levels:
            offset, steps = self._choose_scale(values, group_sizes)
        stored = np.empty(self.values.shape, tf.as_dtype(self.values.dtype).as_numpy_dtype)
        size, errors = max(_SLICE // stored.shape[1], 1), []
        for first in range(0, len(stored), size):
            rows: Any = slice(first * self._rows_in_one, (first + size) * self._rows_in_one)
            rows = rows if order is None else order[rows]
            exact = values[rows]
            if levels:
                step = steps[rows] if steps.ndim else steps
                codes = _encode(exact, offset, step, levels).astype(stored.dtype)
                read = offset + codes * step
            else:
                read = codes = exact.astype(stored.dtype)
            packed = codes[::2] | codes[1::2] << 4 if self._rows_in_one == 2 else codes
            stored[first : first + size] = packed
            if exact.dtype != stored.dtype:
                errors.append(np.abs(read - exact).max())
        self.values.assign(stored)
        return float(np.max(errors, initial=0))

    def _choose_scale(self, values: NDArray[np.floating], group_sizes: Any) -> tuple[Any, Any]:
        """Stores it, and returns the offset and the step: one, or a column with each row's."""
        if self.storage != "int8":
            scale = _least_squares_scale(values.ravel(), _LEVELS[self.storage])
            self._scale.assign(np.array(scale))
            return scale
        count = self._scale.shape[0]
        groups = np.repeat(np.arange(count), 1 if group_sizes is None else group_sizes)
        largest = tf.math.unsorted_segment_max(np.abs(values).max(axis=1), groups, count)
        # Raised by what rounding to bfloat16 may take off.
        steps = tf.maximum(largest * (1 + 2**-8) / _LEVELS["int8"][1], _SMALLEST_STEP)
        self._scale.assign(steps := tf.cast(steps, tf.bfloat16))
        return np.float32(0), tf.cast(steps, tf.float32).numpy()[groups, np.newaxis]

    def read(self, rows: tf.Tensor, groups: tf.Tensor | None = None) -> tf.Tensor:
        """`groups` broadcasts against `rows`."""
        if self._rows_in_one == 2:
            shifts = tf.cast(rows & 1, tf.uint8)[..., tf.newaxis] * 4
            pairs = gather(self.values, tf.bitwise.right_shift(rows, 1))
            values = tf.bitwise.right_shift(pairs, shifts) & 15
        else:
            values = gather(self.values, rows)
        values = tf.cast(values, self._dtype)
        if self.storage not in _LEVELS:
            return values
        if self.storage == "int8":
            steps = gather(self._scale, rows if groups is None else groups)
            return values * tf.cast(steps, self._dtype)[..., tf.newaxis]
        offset, step = tf.unstack(tf.cast(tf.convert_to_tensor(self._scale), self._dtype))
        return offset + values * step


def _encode(values: Any, offset: Any, step: Any, levels: tuple[int, int]) -> Any:
    """The nearest integers, as floats. Values are clipped first, so that none overflows."""
    lowest, highest = (offset + level * step for level in levels)
    return np.rint((np.clip(values, lowest, highest) - offset) / step).clip(*levels)


def _least_squares_scale(values: NDArray[np.floating], levels: tuple[int, int]) -> tuple[Any, Any]:
    sample = values
    if len(values) > _SAMPLE:
        sample = np.random.default_rng(0).choice(values, _SAMPLE)
    ranges = [(values.min(), values.max())]
    ranges += [tuple(np.quantile(sample, [clip, 1 - clip])) for clip in _CLIPS]
    scales = [
        (np.float32(low), np.float32(max((high - low) / levels[1], _SMALLEST_STEP)))
        for low, high in ranges
    ]

    def error(scale: tuple[Any, Any]) -> float:
        read = scale[0] + _encode(sample, *scale, levels) * scale[1]
        return float(np.square(read - sample, dtype=np.float64).sum())

    return min(scales, key=error)
