"""The numbers of blocks that a caller asks for."""

from typing import Any

import tensorflow as tf

from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor, cast_or_fail


def as_blocknums(blocknums: Any) -> AnyTensor:
    blocknums = as_tensor(blocknums)
    if blocknums.dtype.is_integer:
        with tf.device("CPU"):
            return tf.cast(blocknums, tf.int64)
    message = f"blocknums must be integers, but these are {blocknums.dtype.name}; cast them"
    if tf.executing_eagerly() or not blocknums.dtype.is_floating:
        raise TypeError(message)
    return cast_or_fail(blocknums, message)


def per_key(name: str, values: tf.Tensor, keys: tf.Tensor, *later_axes: int) -> tf.Tensor:
    """`values` with one axis for all the keys, once their shapes are seen to agree."""
    wanted = tf.concat([tf.shape(keys), tf.constant(later_axes, tf.int32)], 0)
    given = tf.shape(values)
    # Each is led by its rank and followed by the other, so that the two are equally long.
    same = tf.equal(
        tf.concat([[tf.size(given)], given, wanted], 0),
        tf.concat([[tf.size(wanted)], wanted, given], 0),
    )
    message = [f"{name} has shape", given, "but must have shape", wanted]
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(same), message, 8)]):
        return tf.reshape(values, [-1, *later_axes])


def checked_blocknums(
    blocknums: tf.Tensor, keys: tf.Tensor, num_blocks: int, table: str
) -> tf.Tensor:
    """An int32 vector with one for each key, for lookups in which no op of ours would check."""
    wrong = tf.reshape(blocknums, [-1])
    wrong = tf.boolean_mask(wrong, (wrong < 0) | (wrong > num_blocks))
    limit = f'but "{table}" has {num_blocks} blocks; use values from 0 to {num_blocks}'
    check = tf.debugging.Assert(tf.equal(tf.size(wrong), 0), ["blocknums has", wrong, limit])
    with tf.control_dependencies([check]):
        blocknums = tf.cast(blocknums, tf.int32)
    shape = tf.concat(
        [tf.shape(keys)[: tf.rank(keys) * _is_scalar(blocknums)], tf.shape(blocknums)], 0
    )
    return per_key("blocknums", tf.broadcast_to(blocknums, shape), keys)


def _is_scalar(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.equal(tf.rank(tensor), 0), tf.int32)
