"""The small pool of values from which every key's blocks start."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._native import core


def draw_pool(initializer: Any, width: int, seed: int) -> NDArray[np.float32]:
    """The same `seed` gives the same pool, unless the initializer has a seed of its own."""
    shape = (core.INITIAL_ROWS, width)
    # Also under a graph, which would otherwise draw again in each session.
    with tf.init_scope(), tf.__internal__.eager_context.eager_mode():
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
            pool = (
                draw()
                if stateless
                else tf.function(draw, autograph=False).get_concrete_function()()
            )
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                f"the initializer could not fill {shape}, the pool that initial values come from; "
                "use one that suits any shape. A dynamic table takes keys' own values by upsert()"
            ) from error
    return np.broadcast_to(np.asarray(pool, np.float32), shape)


def as_saveable(initializer: Any, pool: NDArray[np.float32]) -> Any:
    """An initializer that Keras can put in a config, and that gives the same pool."""
    if isinstance(initializer, keras.initializers.Initializer | str | dict | None):
        return initializer
    return keras.initializers.Constant(pool[0] if np.all(pool == pool[0]) else pool)
