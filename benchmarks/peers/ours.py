from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import training_step
from workload import BLOCKS, DIMENSION, LENGTH, WIDTH, Integers, T, known_vectors

import tensorflow_bhe as bhe
from peers.graphs import Fitting, Graphs


class BinaryCode(Graphs):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        layer = bhe.layers.BinaryCodeHashEmbedding(WIDTH, length=LENGTH, t=T)
        self.lookup = self.traced(layer)
        layer.embeddings.assign(known_vectors(np.arange(LENGTH // T << T)))


class Table(Graphs):
    """`narrow` is the percentage of keys that read one block; the others read all."""

    def __init__(
        self, policy: bool = False, narrow: int = 0, rowwise: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        layer = bhe.layers.DynamicDimensionEmbedding(
            DIMENSION,
            BLOCKS,
            policy=bhe.FrequencyPolicy() if policy else None,
            combiner="sum" if self.bag else None,
        )

        def lookup(ids: tf.Tensor) -> tf.Tensor:
            blocknums = tf.where(ids % 100 < narrow, 1, BLOCKS) if narrow else BLOCKS
            return layer(ids, blocknums=None if policy else blocknums)

        values = tf.ones([*self.spec.shape, WIDTH])

        def upsert(ids: tf.Tensor) -> None:
            layer.variable.upsert(ids, values)

        optimizer = bhe.optimizers.RowwiseAdagrad if rowwise else keras.optimizers.Adagrad
        self.lookup = self.traced(lookup)
        self.step = self.traced(training_step(layer, lookup, optimizer))
        self.upsert, self._variable = self.traced(upsert), layer.variable

    def load(self, ids: Integers, vectors: Any) -> None:
        self._variable.upsert(tf.reshape(self.prepare(ids), [-1]), vectors)


class Saved(Graphs):
    """The one layer of a saved model."""

    def __init__(self, path: str, **options: Any) -> None:
        super().__init__(**options)
        (layer,) = keras.saving.load_model(path).layers
        layer.combiner = "sum" if self.bag else None
        self.lookup = self.traced(layer)


class Model(Fitting):
    def __init__(self, layer: str, arguments: list[int], tables: int = 1, **options: Any) -> None:
        cls = getattr(bhe.layers, layer)
        super().__init__(keras, lambda: cls(*arguments, **options), tables, "adam")
