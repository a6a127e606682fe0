from typing import Any

import keras
import tensorflow as tf
from harness import training_step
from workload import BLOCKS, DIMENSION, LENGTH, WIDTH, T

import tensorflow_bhe as bhe
from peers.graphs import Fitting, Graphs


class BinaryCode(Graphs):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.lookup = self.traced(bhe.layers.BinaryCodeHashEmbedding(WIDTH, length=LENGTH, t=T))


class Table(Graphs):
    """`narrow` is the percentage of keys that read one block; the others read all."""

    def __init__(self, policy: bool = False, narrow: int = 0, **options: Any) -> None:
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

        self.lookup, self.step = self.traced(lookup), self.traced(training_step(layer, lookup))
        self.upsert = self.traced(upsert)


class Model(Fitting):
    def __init__(self, layer: str, arguments: list[int], tables: int = 1, **options: Any) -> None:
        cls = getattr(bhe.layers, layer)
        super().__init__(keras, lambda: cls(*arguments, **options), tables, "adam")
