"""What the contestants on TensorFlow share, whichever its version."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from workload import FEATURES, HIDDEN, Integers

from peers.worker import Contestant


class Graphs(Contestant):
    """With `bag`, that many neighbouring IDs are summed."""

    def __init__(self, batch: int, strings: bool = False, bag: int = 0) -> None:
        shape = [batch // bag, bag] if bag else [batch]
        self.spec = tf.TensorSpec(shape, tf.string if strings else tf.int64)
        self.bag = bag

    def prepare(self, batch: Integers) -> tf.Tensor:
        ids = tf.constant(batch.reshape(self.spec.shape))
        return tf.as_string(ids) if self.spec.dtype == tf.string else ids

    def traced(self, work: Callable[[tf.Tensor], Any]) -> Any:
        return tf.function(work).get_concrete_function(self.spec)

    def pooled(self, vectors: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(vectors, 1) if self.bag else vectors


class Fitting(Contestant):
    """A small MLP on FEATURES columns of IDs. A batch is one call of `fit`, of several steps."""

    def __init__(self, keras: Any, make: Callable[[], Any], tables: int, optimizer: Any) -> None:
        if tables == 1:
            inputs = [keras.Input((FEATURES,), dtype="int64")]
            x = keras.layers.Flatten()(make()(inputs[0]))
        else:
            inputs = [keras.Input((), dtype="int64") for _ in range(FEATURES)]
            x = keras.layers.Concatenate()([make()(ids) for ids in inputs])
        for units in HIDDEN:
            x = keras.layers.Dense(units, activation="relu")(x)
        self.model = keras.Model(inputs, keras.layers.Dense(1, activation="sigmoid")(x))
        self.model.compile(optimizer, "binary_crossentropy")

    def prepare(self, batch: Integers) -> tf.data.Dataset:
        inputs = (batch,) if len(self.model.inputs) == 1 else tuple(np.moveaxis(batch, 2, 0))
        return tf.data.Dataset.from_tensor_slices((inputs, (batch[..., :1] % 2).astype("f")))

    def fit(self, steps: tf.data.Dataset) -> None:
        self.model.fit(steps, verbose=0, shuffle=False)
