"""Adagrad with one accumulator for each row. This is its form for ordinary weights."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_training import variable_index


@keras.saving.register_keras_serializable("tensorflow_bhe")
class RowwiseAdagrad(keras.optimizers.Optimizer):
    """Adagrad that keeps one number for each row of a weight, and not one for each value.

    It trains an embedding table in about half the memory that Adagrad needs. For each row:

        accumulator += mean(gradient ** 2)
        row -= learning_rate * gradient / sqrt(accumulator + epsilon)

    It trains this package's tables, and any other weight. A row is a weight's last axis. A vector
    or a scalar, such as a bias, has an accumulator for each value, as under Adagrad.

    Args:
        learning_rate: A number or a `LearningRateSchedule`.
        initial_accumulator_value: What each accumulator starts at, from 0 up.
        epsilon: Added to the accumulator under the root, from 0 up.
        **kwargs: The arguments of every Keras optimizer, such as `clipnorm`, `weight_decay` and
            `name`.

    Example:
        >>> layer = bhe.layers.DynamicDimensionEmbedding(32, 1)
        >>> model = keras.Sequential([keras.Input((), dtype="int64"), layer])
        >>> model.compile(bhe.optimizers.RowwiseAdagrad(0.05), "mse")
        >>> _ = model.fit(tf.range(10), tf.ones([10, 32]), verbose=0)
        >>> int(layer.variable.stats()["slot_bytes"])  # One float for each ID.
        40
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        initial_accumulator_value: float = 0.1,
        epsilon: float = 1e-7,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        settings = {"initial_accumulator_value": initial_accumulator_value, "epsilon": epsilon}
        for name, value in settings.items():
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} = {value} is impossible; use a finite number from 0 up")
        if max(settings.values()) < np.finfo(np.float32).tiny:
            raise ValueError(
                "initial_accumulator_value and epsilon are both 0 in float32, so a gradient of "
                "zeros would divide 0 by 0; make one of them 1e-7 or more"
            )
        self.initial_accumulator_value = initial_accumulator_value
        self.epsilon = epsilon

    def build(self, variables: Sequence[Any]) -> None:
        if self.built:
            return
        super().build(variables)
        self._accumulators = [self._add_accumulator(x, i) for i, x in enumerate(variables)]

    def _add_accumulator(self, variable: Any, index: int) -> keras.Variable:
        shape = tuple(variable.shape)
        value = variable.value if isinstance(variable, keras.Variable) else variable
        with tf.distribute.get_strategy().extended.colocate_vars_with(value):
            return self.add_variable(
                (*shape[:-1], 1) if len(shape) > 1 else shape,
                keras.initializers.Constant(self.initial_accumulator_value),
                variable.dtype,
                name=f"accumulator_{index}",
            )

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        """Updates one weight. Keras calls this."""
        accumulator = self._accumulators[variable_index(self, variable)]
        rows = None
        if isinstance(gradient, tf.IndexedSlices):
            rows, places = tf.unique(gradient.indices)
            gradient = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))

        def on_rows(values: tf.Tensor) -> Any:
            return values if rows is None else tf.IndexedSlices(values, rows)

        gradient = tf.cast(gradient, variable.dtype)
        squares = tf.square(gradient)
        if len(variable.shape) > 1:
            squares = tf.reduce_mean(squares, axis=-1, keepdims=True)
        self.assign_add(accumulator, on_rows(squares))
        sums = accumulator.value if rows is None else tf.gather(accumulator.value, rows)
        rates = tf.cast(learning_rate, variable.dtype) / tf.sqrt(sums + self.epsilon)
        self.assign_sub(variable, on_rows(rates * gradient))

    def get_config(self) -> dict[str, Any]:
        """The arguments, with which Keras saves the optimizer."""
        return {
            **super().get_config(),
            "initial_accumulator_value": self.initial_accumulator_value,
            "epsilon": self.epsilon,
        }
