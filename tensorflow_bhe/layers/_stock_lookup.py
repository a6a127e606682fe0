"""The weights of a layer that stock ops read, and the last steps of its lookup."""

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._ops.pooling import pool, unmasked


def constant_weight(
    layer: keras.Layer, name: str, shape: tuple[int, ...], dtype: str, attribute: str = ""
) -> keras.Variable:
    """Also makes it the layer's `attribute`, by default `_name`: checkpoints find it by that."""
    weight = layer.add_weight(
        name=name, shape=shape, dtype=dtype, initializer="zeros", trainable=False, autocast=False
    )
    setattr(layer, attribute or f"_{name}", weight)
    return weight


def weight_bytes(layer: keras.Layer) -> int:
    return sum(w.shape.num_elements() * tf.as_dtype(w.dtype).size for w in layer.weights)


def gather(weight: keras.Variable, indices: tf.Tensor) -> tf.Tensor:
    # Gathering from the variable itself would make every later read of it a copy.
    return tf.gather(tf.convert_to_tensor(weight), indices)


def keep(vectors: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    return tf.where(kept[..., tf.newaxis], vectors, tf.zeros([], vectors.dtype))


def finish_lookup(
    vectors: tf.Tensor,
    width: int,
    keys: tf.Tensor,
    mask_key: tf.Tensor | None,
    batch: Batch,
    combiner: str | None,
) -> tf.Tensor:
    """Gives a vector for each key the shape of the keys, and then masks and pools."""
    vectors = tf.reshape(vectors, tf.concat([tf.shape(keys), [width]], 0))
    vectors = tf.ensure_shape(vectors, keys.shape.concatenate([width]))
    counted = unmasked(keys, mask_key)
    if mask_key is not None:
        vectors = keep(vectors, counted)
    if combiner is None:
        return vectors
    weights = None if batch.weights is None else tf.cast(batch.weights, vectors.dtype)
    return pool(vectors, combiner, counted, weights, batch.row_splits)
