"""From a matrix of floats to what a frozen layer stores: floats, or integers with a scale.

| storage | an integer `k` stands for |
|---|---|
| int8 | `k * step`, with a bfloat16 for each group of rows, which maps its largest value to 127 |
| uint8, uint4 | `offset + k * step`, with one pair of float32, chosen for the least squared error |

In uint4, a stored row has an even row in its low halves and the next row in its high ones.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

# The lowest and the highest integer of each storage that has them.
_LEVELS = {"int8": (-127, 127), "uint8": (0, 255), "uint4": (0, 15)}
_LARGEST_VALUE = {"float16": 65504, "int8": 3e38, "uint8": 1e37, "uint4": 1e37}
_SMALLEST_STEP = 1e-37  # Clear of the denormal numbers.
# The shares of the values that a scale may clip at each end, and how many values choose among them.
_CLIPS = (0.0003, 0.001, 0.003, 0.006, 0.01, 0.02, 0.04)
_SAMPLE = 2**16
# The values that are converted at a time, as they may take eight times the stored bytes.
_SLICE = 2**16


class Stored(NamedTuple):
    values: NDArray[Any]
    scales: NDArray[Any] | None = None
    max_error: float = 0.0

    def named(self, prefix: str) -> dict[str, NDArray[Any]]:
        """By the names of `matrix_shapes`."""
        scales = {} if self.scales is None else {f"{prefix}scales": self.scales}
        return {f"{prefix}values": self.values, **scales}


def matrix_shapes(prefix: str, shape: tuple[int, ...], storage: str, groups: int) -> dict[str, Any]:
    """The shape and the type of the values and, in int8, of the scales."""
    scales = {f"{prefix}scales": ((groups,), "bfloat16")} if storage == "int8" else {}
    return {f"{prefix}values": (shape, storage), **scales}


def stored_dtype(storage: str) -> str:
    return "uint8" if storage == "uint4" else storage


def quantize(
    values: NDArray[np.floating],
    storage: str,
    layer_name: str,
    *,
    order: NDArray[np.int64] | None = None,
    group_sizes: NDArray[np.integer] | None = None,
) -> Stored:
    """Of `values[order]`. By default each row is a group."""
    limit = _LARGEST_VALUE.get(storage)
    if limit and not (peak := max(values.max(initial=0), -values.min(initial=0))) <= limit:
        raise ValueError(
            f'"{layer_name}" has a value of {peak}, which {storage} cannot hold; '
            'lower the learning rate if training has diverged, or else use dtype="float32"'
        )
    if order is None and values.dtype.name == storage:
        return Stored(values)
    levels, scales = _LEVELS.get(storage), None
    if storage == "int8":
        offset, (scales, steps) = np.float32(0), _steps_by_group(values, group_sizes)
    elif levels:
        offset, steps = scales = np.array(_least_squares_scale(values.ravel(), levels))
    rows_in_one = 2 if storage == "uint4" else 1
    shape = len(values if order is None else order) // rows_in_one, values.shape[1]
    stored = np.empty(shape, tf.as_dtype(stored_dtype(storage)).as_numpy_dtype)
    size, errors = max(_SLICE // stored.shape[1], 1), []
    for first in range(0, len(stored), size):
        rows: Any = slice(first * rows_in_one, (first + size) * rows_in_one)
        rows = rows if order is None else order[rows]
        exact = values[rows]
        if levels:
            step = steps[rows] if steps.ndim else steps
            codes = nearest_levels(exact, offset, step, levels).astype(stored.dtype)
            read = offset + codes * step
        else:
            read = codes = exact.astype(stored.dtype)
        stored[first : first + size] = codes[::2] | codes[1::2] << 4 if rows_in_one == 2 else codes
        if exact.dtype != stored.dtype:
            errors.append(np.abs(read - exact).max())
    return Stored(stored, scales, float(np.max(errors, initial=0)))


def _steps_by_group(values: NDArray[np.floating], group_sizes: Any) -> tuple[Any, Any]:
    """Each group's step in bfloat16, and a column with each row's in float32."""
    count = len(values if group_sizes is None else group_sizes)
    groups = np.repeat(np.arange(count), 1 if group_sizes is None else group_sizes)
    with tf.device("CPU"):
        largest = tf.math.unsorted_segment_max(np.abs(values).max(axis=1), groups, count)
        # Raised by what rounding to bfloat16 may take off.
        steps = tf.maximum(largest * (1 + 2**-8) / _LEVELS["int8"][1], _SMALLEST_STEP)
        steps = tf.cast(steps, tf.bfloat16).numpy()
    return steps, steps.astype(np.float32)[groups, np.newaxis]


def nearest_levels(values: Any, offset: Any, step: Any, levels: tuple[int, int]) -> Any:
    """The nearest `k` of `offset + k * step`, as floats. Values are clipped, so none overflows."""
    lowest, highest = (offset + level * step for level in levels)
    return np.rint((np.clip(values, lowest, highest) - offset) / step).clip(*levels)


def _least_squares_scale(values: NDArray[np.floating], levels: tuple[int, int]) -> tuple[Any, Any]:
    sample = values
    if len(values) > _SAMPLE:
        sample = np.random.default_rng(0).choice(values, _SAMPLE)
    ranges = [(values.min(), values.max())]
    ranges += map(tuple, np.quantile(sample, [[clip, 1 - clip] for clip in _CLIPS]))
    scales = [
        (np.float32(low), np.float32(max((high - low) / levels[1], _SMALLEST_STEP)))
        for low, high in ranges
    ]

    def error(scale: tuple[Any, Any]) -> float:
        read = scale[0] + nearest_levels(sample, *scale, levels) * scale[1]
        return float(np.square(read - sample, dtype=np.float64).sum())

    return min(scales, key=error)
