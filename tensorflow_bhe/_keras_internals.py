"""Every use of what Keras does not promise. tests/test_keras_internals.py has the canaries.

The anchor also rests on how an optimizer treats `overwrite_with_gradient`: it hands the gradient
to `assign`, and accumulates it by its maximum.
"""

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import keras
import tensorflow as tf

TESTED_VERSIONS = "3.12 to 3.16"


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise RuntimeError(
            f"Keras {keras.__version__} has no {type(owner).__name__}.{name}, which dynamic "
            f"tables need in order to train; use Keras {TESTED_VERSIONS}"
        )
    return getattr(owner, name)


def calling_optimizer() -> keras.Optimizer | None:
    """The optimizer whose method is nearest on the stack.

    Keras's stack of name scopes would do for most, but a LossScaleOptimizer opens no scope, and
    nothing else that a variable can see tells that one is at work.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, keras.Optimizer):
                return owner
        frame = frame.f_back
    return None


def choosing_jit_by_itself() -> bool:
    """Whether Keras is settling `jit_compile="auto"`; it asks a layer the same as for True."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name == "_resolve_auto_jit_compile" for frame, _ in frames)


def decays(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Whether the optimizer's weight decay covers `variable`."""
    # Where Keras has this, _use_weight_decay knows only the variables that it was built with.
    if hasattr(optimizer, "_is_excluded_from_weight_decay"):
        return not optimizer._is_excluded_from_weight_decay(variable)
    return bool(_private(optimizer, "_use_weight_decay")(variable))


def learning_rate_at(optimizer: keras.Optimizer, step: Callable[[], tf.Tensor]) -> Any:
    """The learning rate, with a schedule taken at `step()` and not at the optimizer's own."""
    rate = _private(optimizer, "_learning_rate")
    if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule):
        return rate(step())
    return optimizer.learning_rate
