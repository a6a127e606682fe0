"""TensorFlow Recommenders Addons, on its default cuckoo table."""

import itertools
from typing import Any

import tensorflow as tf
import tf_keras
from tensorflow_recommenders_addons import dynamic_embedding as de
from workload import RATE, WIDTH, Integers

from peers.graphs import Fitting, Graphs

_numbers = itertools.count()


def embedding(key_dtype: tf.DType = tf.int64) -> Any:
    return de.keras.layers.Embedding(
        WIDTH,
        key_dtype=key_dtype,
        initializer=tf_keras.initializers.RandomUniform(-0.05, 0.05),
        name=f"table_{next(_numbers)}",
    )


class Table(Graphs):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        layer = embedding(self.spec.dtype)
        optimizer = de.DynamicEmbeddingOptimizer(tf_keras.optimizers.legacy.Adagrad(RATE))

        def step(ids: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                output = self.pooled(layer(ids))
            gradients = tape.gradient(output, layer.trainable_variables, output)
            optimizer.apply_gradients(zip(gradients, layer.trainable_variables, strict=True))

        values = tf.ones([*self.spec.shape, WIDTH])

        def upsert(ids: tf.Tensor) -> None:
            layer.params.upsert(ids, values)

        self.step = self.traced(step)
        # The bare table, which is quicker than the layer.
        self.lookup = self.traced(lambda ids: self.pooled(layer.params.lookup(ids)))
        self.upsert, self._table = self.traced(upsert), layer.params

    def load(self, ids: Integers, vectors: Any) -> None:
        self._table.upsert(tf.reshape(self.prepare(ids), [-1]), tf.constant(vectors))


class Model(Fitting):
    def __init__(self, tables: int) -> None:
        optimizer = de.DynamicEmbeddingOptimizer(tf_keras.optimizers.legacy.Adam())
        super().__init__(tf_keras, embedding, tables, optimizer)
