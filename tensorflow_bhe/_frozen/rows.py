"""A frozen layer's matrix of values: storing it at some precision, and reading it."""

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._batch import Batch
from tensorflow_bhe._pooling import pool, unmasked

_INT8_PEAK = 127


def constant_weight(
    layer: keras.Layer, name: str, shape: tuple[int, ...], dtype: str
) -> keras.Variable:
    return layer.add_weight(
        name=name, shape=shape, dtype=dtype, initializer="zeros", trainable=False, autocast=False
    )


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


class Rows:
    """In int8, each group of rows shares a bfloat16 scale, which maps its largest value to 127."""

    def __init__(
        self, layer: keras.Layer, num_rows: int, width: int, num_groups: int, storage: str
    ) -> None:
        self._name = layer.name
        self._dtype = tf.float64 if layer.variable_dtype == "float64" else tf.float32
        self.values = constant_weight(layer, "values", (num_rows, width), storage)
        self.scales = (
            constant_weight(layer, "scales", (num_groups,), "bfloat16")
            if storage == "int8"
            else None
        )
        # TensorFlow's checkpoints find a weight only through the layer's attributes.
        layer._values, layer._scales = self.values, self.scales

    def fill(self, values: NDArray[np.floating], sizes: NDArray[np.integer]) -> float:
        """Stores groups of `sizes` rows, and returns the largest error."""
        peaks = np.abs(values).max(axis=1)
        limit = {"float16": 65504, "int8": 3e38}.get(self.values.dtype)
        if limit and not (peak := peaks.max()) <= limit:
            raise ValueError(
                f'"{self._name}" has a value of {peak}, which {self.values.dtype} cannot hold; '
                "use dtype=None"
            )
        if self.scales is None:
            stored = values.astype(tf.as_dtype(self.values.dtype).as_numpy_dtype, copy=False)
            read = stored
        else:
            groups = np.repeat(np.arange(len(sizes)), sizes)
            largest = tf.math.unsorted_segment_max(peaks, groups, len(sizes))
            # Raised by what rounding may take off, and kept clear of the denormal numbers.
            scales = tf.cast(tf.maximum(largest * (1 + 2**-8) / _INT8_PEAK, 1e-37), tf.bfloat16)
            self.scales.assign(scales)
            steps = tf.cast(scales, tf.float32).numpy()[groups, np.newaxis]
            stored = np.rint(values / steps).astype(np.int8)
            read = stored * steps
        self.values.assign(stored)
        return 0.0 if read is values else float(np.abs(read - values).max())

    def read(self, rows: tf.Tensor, groups: tf.Tensor) -> tf.Tensor:
        """`groups` broadcasts against `rows`."""
        values = tf.cast(gather(self.values, rows), self._dtype)
        if self.scales is None:
            return values
        return values * tf.cast(gather(self.scales, groups), self._dtype)[..., tf.newaxis]


def weight_bytes(layer: keras.Layer) -> int:
    return sum(w.shape.num_elements() * tf.as_dtype(w.dtype).size for w in layer.weights)
