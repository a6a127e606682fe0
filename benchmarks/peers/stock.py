"""TensorFlow and Keras by themselves."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from hashed_lookup import stock_lookup
from workload import LENGTH, RATE, WIDTH, Integers, T, known_vectors

from peers.graphs import Fitting, Graphs


class BinaryCode(Graphs):
    def __init__(self, form: str, xla: bool, **options: Any) -> None:
        super().__init__(**options)
        table = tf.Variable(known_vectors(np.arange(LENGTH // T << T)))
        lookup = stock_lookup(table, form)
        self.lookup = self.traced(tf.function(lookup, jit_compile=True) if xla else lookup)


def hashing_with_embedding(num_bins: int) -> keras.Layer:
    return keras.Sequential(
        [keras.layers.Hashing(num_bins), keras.layers.Embedding(num_bins, WIDTH)]
    )


class Hashing(Graphs):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.lookup = self.traced(hashing_with_embedding(LENGTH // T << T))


class Table(Graphs):
    takes = "rows"

    def __init__(self, rows: int, **options: Any) -> None:
        super().__init__(**options)
        table = tf.Variable(tf.random.uniform([rows, WIDTH], -0.05, 0.05))
        accumulator = tf.Variable(tf.fill([rows, WIDTH], 0.1))

        def lookup(rows: tf.Tensor) -> tf.Tensor:
            return self.pooled(tf.gather(table, rows))

        def step(rows: tf.Tensor) -> None:
            distinct, places = tf.unique(tf.reshape(rows, [-1]))
            upstream = tf.repeat(lookup(rows), self.bag, 0) if self.bag else lookup(rows)
            gradient = tf.math.unsorted_segment_sum(upstream, places, tf.size(distinct))
            tf.raw_ops.ResourceSparseApplyAdagrad(
                var=table.handle, accum=accumulator.handle, lr=RATE, grad=gradient, indices=distinct
            )

        self.lookup, self.step = self.traced(lookup), self.traced(step)
        self._table = table

    def load(self, ids: Integers, vectors: Any) -> None:
        self._table.scatter_nd_update(ids[:, None], vectors)


class Model(Fitting):
    def __init__(self, num_bins: int) -> None:
        def embed(ids: keras.KerasTensor) -> keras.KerasTensor:
            return keras.layers.Embedding(num_bins, WIDTH)(keras.layers.Hashing(num_bins)(ids))

        super().__init__(keras, lambda: embed, 1, "adam")
