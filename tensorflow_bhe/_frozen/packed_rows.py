"""A matrix of a frozen adaptive layer, as floats or as integers of 8 or 4 bits."""

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._frozen.rows import constant_weight, gather

# The shares of the values that a scale may clip at each end, and how many values choose among them.
_CLIPS = (0.0003, 0.001, 0.003, 0.006, 0.01, 0.02, 0.04)
_SAMPLE = 2**16
_SLICE = 2**16


class PackedRows:
    """An integer k stands for `offset + k * step`.

    With 4 bits, a stored row has an even row in its low halves and the next row in its high ones.
    """

    def __init__(self, layer: keras.Layer, name: str, shape: tuple[int, int], bits: int) -> None:
        self._layer_name, self._bits = layer.name, bits
        shape = (shape[0] // 2, shape[1]) if bits == 4 else shape
        dtype = f"float{bits}" if bits > 8 else "uint8"
        self._values = constant_weight(layer, f"{name}_values", shape, dtype)
        # TensorFlow's checkpoints find a weight only through the layer's attributes.
        setattr(layer, f"_{name}_values", self._values)
        if bits <= 8:
            self._scale = constant_weight(layer, f"{name}_scale", (2,), "float32")
            setattr(layer, f"_{name}_scale", self._scale)

    def fill(self, values: NDArray[np.float32], order: NDArray[np.int64] | None = None) -> float:
        """Stores `values[order]`, and returns the largest error."""
        limit = 65504 if self._bits == 16 else 1e37
        if self._bits < 32 and not (peak := max(values.max(), -values.min())) <= limit:
            raise ValueError(
                f'"{self._layer_name}" has a value of {peak}, which {self._bits} bits cannot '
                "hold; lower the learning rate if training has diverged, or else use "
                'dtype="float32"'
            )
        if self._bits <= 8:
            top = 2**self._bits - 1
            offset, step = _best_scale(values.ravel(), top)
            self._scale.assign(np.array([offset, step]))
        stored, error = np.empty(self._values.shape, self._values.dtype), 0.0
        rows_in_one = 2 if self._bits == 4 else 1
        # A slice at a time, as the values may be eight times the budget.
        size = _SLICE // stored.shape[1]
        for first in range(0, len(stored), size):
            rows = slice(first * rows_in_one, (first + size) * rows_in_one)
            exact = values[rows] if order is None else values[order[rows]]
            if self._bits > 8:
                stored[first : first + size] = read = exact.astype(stored.dtype)
            else:
                codes = _encode(exact, offset, step, top)
                packed = codes[::2] | codes[1::2] << 4 if self._bits == 4 else codes
                stored[first : first + size], read = packed, offset + codes * step
            if self._bits < 32:
                error = max(error, float(np.abs(read - exact).max()))
        self._values.assign(stored)
        return error

    def read(self, rows: tf.Tensor) -> tf.Tensor:
        if self._bits == 4:
            shifts = tf.cast(rows & 1, tf.uint8)[..., tf.newaxis] * 4
            pairs = gather(self._values, tf.bitwise.right_shift(rows, 1))
            values = tf.bitwise.right_shift(pairs, shifts) & 15
        else:
            values = gather(self._values, rows)
        values = tf.cast(values, tf.float32)
        if self._bits > 8:
            return values
        offset, step = tf.unstack(tf.convert_to_tensor(self._scale))
        return offset + values * step


def _encode(
    values: NDArray[np.float32], offset: np.float32, step: np.float32, top: int
) -> NDArray[np.uint8]:
    codes: NDArray[np.uint8] = (
        np.rint((np.clip(values, offset, offset + top * step) - offset) / step)
        .clip(0, top)
        .astype(np.uint8)
    )
    return codes


def _best_scale(values: NDArray[np.float32], top: int) -> tuple[np.float32, np.float32]:
    """The offset and the step with the least squared error."""
    sample = values
    if len(values) > _SAMPLE:
        sample = np.random.default_rng(0).choice(values, _SAMPLE)
    ranges = [(values.min(), values.max())]
    ranges += [tuple(np.quantile(sample, [clip, 1 - clip])) for clip in _CLIPS]
    scales = [(np.float32(low), np.float32(max((high - low) / top, 1e-37))) for low, high in ranges]

    def error(scale: tuple[np.float32, np.float32]) -> float:
        read = scale[0] + _encode(sample, *scale, top) * scale[1]
        return float(np.square(read - sample, dtype=np.float64).sum())

    return min(scales, key=error)
