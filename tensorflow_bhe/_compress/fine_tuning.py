"""The `epochs` of `compress`."""

import warnings

import keras

from tensorflow_bhe._compress.data import Data
from tensorflow_bhe._compress.skill import mean_loss


def fine_tune(
    small: keras.Model, data: Data, has_loss: bool, epochs: int, seed: int, verbose: int
) -> float | None:
    """Returns the loss on `data`, which is no higher than before, if the model has one."""
    before = mean_loss(small, data, data.spec) if has_loss else None
    state = [(each, each.numpy()) for each in (*small.weights, *small.optimizer.variables)]
    small.fit(data.to_train_on(seed), epochs=epochs, shuffle=False, verbose=verbose)
    small.reset_metrics()
    if before is None:
        return None
    if (after := mean_loss(small, data, data.spec)) <= before:
        return after
    warnings.warn(
        f"fine-tuning raised the loss on data from {before:.6g} to {after:.6g}, so it is undone",
        stacklevel=2,
    )
    for variable, value in state:
        variable.assign(value)
    return before
