"""The numbers of blocks that a caller asks for."""

from typing import Any

import tensorflow as tf

from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor, cast_or_fail
from tensorflow_bhe._ops.dialects import cannot_raise, spoiled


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
    """An int32 vector with one for each key, for lookups in which no op of ours would check.

    Where no error can be raised, a wrong number becomes -1.
    """
    valid = (blocknums >= 0) & (blocknums <= num_blocks)
    checks = []
    if not cannot_raise():
        limit = f'but "{table}" has {num_blocks} blocks; use values from 0 to {num_blocks}'
        wrong = tf.reduce_max(tf.where(valid, tf.constant(tf.int64.min, tf.int64), blocknums))
        checks.append(tf.debugging.Assert(tf.reduce_all(valid), ["blocknums has", wrong, limit]))
    with tf.control_dependencies(checks):
        blocknums = tf.where(valid, tf.cast(blocknums, tf.int32), -1)
    if blocknums.shape.rank == 0:
        return tf.fill([tf.size(keys)], blocknums)
    if cannot_raise():  # Unlike broadcasting, this takes no other shape.
        pair = tf.stack([blocknums, tf.cast(keys, tf.int32)], name="blocknums_like_ids")
        return tf.reshape(tf.unstack(pair, 2)[0], [-1])
    if blocknums.shape.rank is None:
        leading = tf.shape(keys)[: tf.rank(keys) * _is_scalar(blocknums)]
        blocknums = tf.broadcast_to(blocknums, tf.concat([leading, tf.shape(blocknums)], 0))
    return per_key("blocknums", blocknums, keys)


def blocks_to_read(
    blocknums: tf.Tensor | None, keys: tf.Tensor, num_blocks: int, table: str
) -> tf.Tensor | None:
    """As `checked_blocknums`, but None if every key is known to read every block."""
    if blocknums is None:
        return None
    if blocknums.shape.rank == 0 and tf.get_static_value(blocknums) == num_blocks:
        return None
    return checked_blocknums(blocknums, keys, num_blocks, table)


def spoiled_by_blocknums(vectors: tf.Tensor, checked: tf.Tensor | None) -> tf.Tensor:
    """An export that has the assertion may yet be compiled by XLA, so this is always done."""
    if checked is None:
        return vectors
    valid = checked >= 0
    return tf.cond(tf.reduce_all(valid), lambda: vectors, lambda: spoiled(vectors, valid))


def _is_scalar(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.equal(tf.rank(tensor), 0), tf.int32)
