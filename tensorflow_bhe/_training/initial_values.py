"""The few rows from which every key's values start."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.tf_internals import eager_mode
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._training.strategies import agree


class InitialValues:
    """Every worker of a strategy gets the same `seed` and `rows`."""

    def __init__(self, initializer: Any, width: int, seed: int) -> None:
        self.seed, self.rows = agree(seed, _draw(initializer, width, seed))
        # One that Keras can put in a config, and that gives the same rows.
        self.initializer = initializer
        if not isinstance(initializer, keras.initializers.Initializer | str | dict | None):
            alike = np.all(self.rows == self.rows[0])
            self.initializer = keras.initializers.Constant(self.rows[0] if alike else self.rows)


def _draw(initializer: Any, width: int, seed: int) -> NDArray[np.float32]:
    """The same `seed` gives the same rows, unless the initializer has a seed of its own."""
    shape = (core.INITIAL_ROWS, width)
    # Also under a graph, which would otherwise draw again in each session.
    with tf.init_scope(), eager_mode():
        initializer = keras.initializers.get(
            "random_uniform" if initializer is None else initializer
        )
        config = initializer.get_config() if hasattr(initializer, "get_config") else {}
        if config.get("seed", 0) is None:
            initializer = initializer.from_config({**config, "seed": seed % (2**31 - 1) + 1})

        def draw() -> tf.Tensor:
            return initializer(shape, dtype="float32")

        # Stateful generators start afresh in a function of their own. Keras's are stateless, and
        # TensorFlow keeps some kilobytes of each function for good.
        stateless = type(initializer).__module__.startswith("keras.")
        try:
            rows = (
                draw()
                if stateless
                else tf.function(draw, autograph=False).get_concrete_function()()
            )
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"the initializer could not fill {shape}, the rows that initial values come from; "
                "use one that suits any shape. A dynamic table takes keys' own values by upsert()"
            ) from error
    return np.broadcast_to(np.asarray(rows, np.float32), shape)
