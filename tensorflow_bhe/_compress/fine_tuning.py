"""The `epochs` of `compress`."""

import warnings

import keras

from tensorflow_bhe._compat.keras_internals import schedule_of
from tensorflow_bhe._compat.keras_models import compile_like, new_optimizer_like
from tensorflow_bhe._compress.data import Data
from tensorflow_bhe._compress.survey import mean_loss

# A new optimizer takes its longest steps first, and a step of a codebook moves many IDs at once.
_SHARE_OF_RATE = 0.1


def fine_tune(
    small: keras.Model, data: Data, has_loss: bool, epochs: int, seed: int, verbose: int
) -> float | None:
    """Returns the loss on `data`, which is no higher than before, if the model has one."""
    weights, before = small.get_weights(), mean_loss(small, data) if has_loss else None
    unused = new_optimizer_like(small, lambda weight: [weight])
    optimizer = getattr(small.optimizer, "inner_optimizer", small.optimizer)
    if schedule_of(optimizer) is None:
        optimizer.learning_rate = _SHARE_OF_RATE * float(optimizer.learning_rate)
    small.fit(data.to_train_on(seed), epochs=epochs, shuffle=False, verbose=verbose)
    small.reset_metrics()
    compile_like(small, small, optimizer=unused)
    if before is None:
        return None
    if (after := mean_loss(small, data)) <= before:
        return after
    warnings.warn(
        f"fine-tuning raised the loss on data from {before:.6g} to {after:.6g}, so it is undone; "
        "compile the result with a lower learning rate, and fit it",
        stacklevel=3,
    )
    small.set_weights(weights)
    return before
