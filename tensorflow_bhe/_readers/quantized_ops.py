"""How stock ops read a frozen matrix of floats or of int8."""

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._ops.dialects import dialect

# The bits of the fraction of each 16-bit float.
_FRACTION_BITS = {"float16": 10, "bfloat16": 7}


def gather_floats(values: tf.Tensor, rows: tf.Tensor, storage: str) -> tf.Tensor:
    """Rows of a weight, in float32 unless they are float64."""
    if storage not in _FRACTION_BITS:
        read = tf.gather(values, rows)
        return read if read.dtype.is_floating else tf.cast(read, tf.float32)
    if dialect().portable:
        return _from_bits(tf.squeeze(tf.gather(values, rows), -1), _FRACTION_BITS[storage])
    if not in_xla():
        return tf.cast(tf.gather(values, rows), tf.float32)
    # XLA would widen all of a matrix of 16-bit floats before it gathered any.
    read = tf.gather(tf.bitcast(values, tf.int16), rows)
    return tf.cast(tf.bitcast(read, storage), tf.float32)


def float32_of(halves: tf.Tensor) -> tf.Tensor:
    """From the low and the high int16 of each, on the last axis."""
    if not dialect().portable:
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
