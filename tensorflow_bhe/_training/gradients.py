"""A table's real gradient, out of a receipt and back into one."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.blocknums import as_blocknums, checked_blocknums, per_key
from tensorflow_bhe._table.update import SparseGradient
from tensorflow_bhe._training.weights import anchor_of


class TableGradient(NamedTuple):
    """The gradient of the rows that were read.

    Attributes:
        keys: A vector of int64. For a layer with `sparse_updates` they are row numbers.
        values: A row for each key, padded with zeros to the table's full width.
        blocknums: How many of its first blocks each key trains; by default all.
        counts: How often each key occurred, which widths and eviction go by; by default once.

    Example:
        >>> bhe.TableGradient(keys=[7], values=[[0.5, 0.5]]).counts is None
        True
    """

    keys: Any
    values: Any
    blocknums: Any = None
    counts: Any = None


def read_gradient(gradient: Any, weight: Any) -> Any:
    """The `TableGradient` that a table's receipt stands for, with each key once.

    It changes nothing, so the receipt can still be applied. The gradient of any other weight, and
    None, come back as they are.

    Args:
        gradient: What a tape gave for `weight`, or a sum of multiples of such gradients.
        weight: One of a model's `trainable_variables`.

    Example:
        >>> layer = bhe.layers.DynamicDimensionEmbedding(2, 1)
        >>> with tf.GradientTape() as tape:
        ...     loss = tf.reduce_sum(layer(tf.constant([7, 7])))
        >>> (weight,) = layer.trainable_variables
        >>> bhe.read_gradient(tape.gradient(loss, weight), weight).values.numpy().tolist()
        [[2.0, 2.0]]
    """
    if not isinstance(weight, keras.Variable | tf.Variable):
        raise TypeError(
            f"weight is a {type(weight).__name__}; pass one gradient, and then the one of "
            "trainable_variables that it is for"
        )
    if gradient is None or (weight := anchor_of(weight)) is None:
        return gradient
    if isinstance(gradient, TableGradient):
        raise TypeError(f"the gradient of {weight.path} has been read already; use it as it is")
    block_dim, num_blocks = weight.table.block_shape
    with tf.device("CPU"):
        packed = weight.table.take(gradient, keep=True)
        places = tf.where(tf.sequence_mask(packed.blocks, num_blocks))
        count = tf.size(packed.keys, tf.int64)
        values = tf.scatter_nd(places, packed.values, [count, num_blocks, block_dim])
        values = tf.reshape(values, [-1, num_blocks * block_dim])
    return TableGradient(packed.keys, values, packed.blocks, packed.counts)


def write_gradient(gradient: Any, weight: Any) -> Any:
    """A receipt for a `TableGradient`, which any optimizer of the table can apply to `weight`.

    Keys may repeat, and their rows and counts are then summed. Any other gradient comes back as it
    is.

    Example:
        >>> layer = bhe.layers.DynamicDimensionEmbedding(2, 1, embeddings_initializer="zeros")
        >>> (weight,) = layer.trainable_variables
        >>> receipt = bhe.write_gradient(bhe.TableGradient([7], [[1.0, 2.0]]), weight)
        >>> keras.optimizers.SGD(0.5).apply([receipt], [weight])
        >>> layer(tf.constant([7])).numpy().tolist()
        [[-0.5, -1.0]]
    """
    if not isinstance(gradient, TableGradient):
        return gradient
    if (anchor := anchor_of(weight)) is None:
        raise TypeError(
            f"{getattr(weight, 'path', weight)} is not a table's trainable weight, so it takes no "
            "TableGradient; pass the weight that read_gradient got"
        )
    block_dim, num_blocks = anchor.table.block_shape
    with tf.device("CPU"):
        keys = tf.convert_to_tensor(gradient.keys, dtype_hint=tf.int64)
        if not keys.dtype.is_integer:
            raise TypeError(f"the keys are {keys.dtype.name}; use integers, as read_gradient gives")
        keys = tf.cast(keys, tf.int64)
        blocks = num_blocks if gradient.blocknums is None else gradient.blocknums
        blocks = checked_blocknums(as_blocknums(blocks), keys, num_blocks, anchor.path)
        counts = tf.ones_like(keys) if gradient.counts is None else gradient.counts
        counts = per_key("counts", tf.cast(counts, tf.float32), keys)
        values = per_key(
            "values", tf.cast(gradient.values, tf.float32), keys, num_blocks * block_dim
        )
        values = tf.reshape(values, [-1, num_blocks, block_dim])
        values = tf.boolean_mask(values, tf.sequence_mask(blocks, num_blocks))
        keys, blocks = tf.reshape(keys, [-1]), tf.cast(blocks, tf.int64)
        return anchor.table.park(SparseGradient(keys, blocks, counts, values, tf.constant(True)))
