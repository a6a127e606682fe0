"""The first and the last steps of a lookup in stock ops."""

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._ops.pooling import keep, pool, unmasked


def weight_bytes(layer: keras.Layer) -> int:
    return sum(w.shape.num_elements() * tf.as_dtype(w.dtype).size for w in layer.weights)


def flat(keys: tf.Tensor) -> tf.Tensor:
    return keys if keys.shape.rank == 1 else tf.reshape(keys, [-1])


def like_keys(vectors: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Gives a matrix with a row for each key the shape of the keys."""
    shape = keys.shape.concatenate(vectors.shape[1:])
    if shape.rank is None or shape[1:].num_elements() in (None, 0):
        vectors = tf.reshape(vectors, tf.concat([tf.shape(keys), vectors.shape[1:]], 0))
    elif shape.rank != 2:
        vectors = tf.reshape(vectors, [-1, *shape[1:]] if keys.shape.rank else shape)
    vectors.set_shape(shape)  # LiteRT has no builtin op for tf.ensure_shape.
    return vectors


def finish_lookup(
    vectors: tf.Tensor,
    keys: tf.Tensor,
    mask_key: tf.Tensor | None,
    batch: Batch,
    combiner: str | None,
    zeroed: bool = False,
) -> tf.Tensor:
    """Shapes, masks and pools a row for each key. Masked keys' rows may be `zeroed` already."""
    vectors = like_keys(vectors, keys)
    if mask_key is not None and not zeroed:
        vectors = keep(vectors, unmasked(keys, mask_key))
    if combiner is None:
        return vectors
    weights = None if batch.weights is None else tf.cast(batch.weights, vectors.dtype)
    return pool(vectors, combiner, unmasked(keys, mask_key), weights, batch.row_splits)
