"""A dynamic variable in training, for the benchmarks of serving and of servers."""

import functools

import tensorflow as tf
from harness import Step, traced, training_step
from workload import BATCH, BLOCKS, DIMENSION, all_keys

import tensorflow_bhe as bhe


class Trainer:
    def __init__(self, policy: bhe.FrequencyPolicy | None = None, shards: int = 1) -> None:
        partitioner = tf.compat.v1.fixed_size_partitioner(shards)
        self.variable = bhe.get_dynamic_dimension_embedding_variable(
            "ids", DIMENSION, BLOCKS, partitioner=partitioner, policy=policy
        )
        self.eager_step = training_step(self.variable, self._lookup)

    @functools.cached_property
    def lookup(self) -> Step:
        return traced(self._lookup)

    @functools.cached_property
    def step(self) -> Step:
        return traced(self.eager_step)

    def _lookup(self, ids: tf.Tensor) -> tf.Tensor:
        return bhe.embedding_lookup(
            self.variable, ids, blocknums=None if self.variable.policy else BLOCKS
        )

    def fill(self, count: int) -> "Trainer":
        keys = all_keys(count)
        for start in range(0, count, BATCH):
            self.step(tf.constant(keys[start : start + BATCH]))
        return self
