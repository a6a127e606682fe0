"""A frozen layer's matrix of floats or of int8, and how stock ops read it."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._frozen.quantize import Stored
from tensorflow_bhe._ops.words import words

# The bits of the fraction of each 16-bit float.
_FRACTION_BITS = {"float16": 10, "bfloat16": 7}


def constant_weight(
    layer: keras.Layer, name: str, shape: tuple[int, ...], dtype: str
) -> keras.Variable:
    """Also makes it the layer's attribute `_name`, by which checkpoints find it.

    For a portable layer, a type that LiteRT lacks is kept as its bits. Floats then get a last axis
    of 1, so that the weights of another target are refused, and not cast.
    """
    if layer._target == "portable":
        if dtype in _FRACTION_BITS:
            shape, dtype = (*shape, 1), "int16"
        dtype = {"uint16": "int16", "uint32": "int32"}.get(dtype, dtype)
    weight = layer.add_weight(
        name=name, shape=shape, dtype=dtype, initializer="zeros", trainable=False, autocast=False
    )
    setattr(layer, f"_{name}", weight)
    return weight


def assign_bits(weight: keras.Variable, values: np.ndarray) -> None:
    """`values` have the type that `constant_weight` was asked for, in any shape."""
    dtype = tf.as_dtype(weight.dtype).as_numpy_dtype
    weight.assign(np.ascontiguousarray(values).view(dtype).reshape(weight.shape))


def value_of(weight: keras.Variable) -> tf.Tensor:
    """Gathering from a variable itself would make every later read of it a copy."""
    # An export repeats the name of each read many times, so that is kept short.
    with tf.compat.v1.get_default_graph().name_scope(None):
        return tf.convert_to_tensor(weight.value)


def gather_floats(values: tf.Tensor, rows: tf.Tensor, storage: str) -> tf.Tensor:
    """Rows of a weight, in float32 unless they are float64."""
    if storage not in _FRACTION_BITS:
        read = tf.gather(values, rows)
        return read if read.dtype.is_floating else tf.cast(read, tf.float32)
    if words().portable:
        return _from_bits(tf.gather(tf.squeeze(values, -1), rows), _FRACTION_BITS[storage])
    # XLA would widen all of a matrix of 16-bit floats before it gathered any.
    read = tf.gather(tf.bitcast(values, tf.int16), rows)
    return tf.cast(tf.bitcast(read, storage), tf.float32)


def float32_of(halves: tf.Tensor) -> tf.Tensor:
    """From the low and the high int16 of each, on the last axis."""
    if not words().portable:
        return tf.bitcast(halves, tf.float32)
    # The high half is a bfloat16, and the low one says how far it is to the next.
    low, high = tf.unstack(tf.cast(halves, tf.int32), 2, -1)
    below, above = (_from_bits(each, _FRACTION_BITS["bfloat16"]) for each in (high, high + 1))
    return below + (above - below) * (tf.cast((low + 2**16) % 2**16, tf.float32) / 2**16)


def _from_bits(bits: tf.Tensor, fraction: int) -> tf.Tensor:
    """Exact for finite values. A float's sign and exponent choose what to add and multiply by."""
    unsigned = tf.cast(bits, tf.int32) + 2**15
    exponents = np.tile(np.arange(2 ** (15 - fraction)), 2)
    starts = np.arange(len(exponents)) - np.minimum(exponents, 1)
    bias, signs = exponents.max() // 2, np.repeat([-1.0, 1.0], len(exponents) // 2)
    powers = signs * 2.0 ** (np.maximum(exponents, 1) - bias)
    powers = np.where(exponents == exponents.max(), signs * np.inf, powers)
    head = tf.bitwise.right_shift(unsigned, fraction)
    mantissa = tf.cast(unsigned, tf.float32) * 2.0**-fraction - tf.gather(np.float32(starts), head)
    return mantissa * tf.gather(np.float32(powers), head)


def read_rows(
    values: tf.Tensor, scales: tf.Tensor | None, rows: tf.Tensor, groups: tf.Tensor, storage: str
) -> tf.Tensor:
    """`groups`, which choose the scales, broadcast against `rows`."""
    read = gather_floats(values, rows, storage)
    if scales is None:
        return read
    return read * tf.expand_dims(gather_floats(scales, groups, "bfloat16"), -1)


class Rows:
    """The weights `values` and, in int8, `scales`, with `prefix` before their names."""

    def __init__(
        self,
        layer: keras.Layer,
        shape: tuple[int, int],
        storage: str,
        *,
        groups: int | None = None,
        prefix: str = "",
    ) -> None:
        self.storage, self.scales = storage, None
        self.values = constant_weight(layer, f"{prefix}values", shape, storage)
        if storage == "int8":
            count = shape[0] if groups is None else groups
            self.scales = constant_weight(layer, f"{prefix}scales", (count,), "bfloat16")

    def fill(self, stored: Stored) -> float:
        """Returns the largest error."""
        assign_bits(self.values, stored.values)
        if self.scales is not None and stored.scales is not None:
            assign_bits(self.scales, stored.scales)
        return stored.max_error

    def tensors(self) -> tuple[tf.Tensor, tf.Tensor | None]:
        return value_of(self.values), None if self.scales is None else value_of(self.scales)

    def reader(self) -> Callable[[tf.Tensor], tf.Tensor]:
        """From row numbers to rows, for a matrix in which each row is a group."""
        values, scales = self.tensors()
        return lambda rows: read_rows(values, scales, rows, rows, self.storage)
