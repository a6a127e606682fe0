"""What training a table uses that Keras's optimizers do not promise. canaries.py checks it."""

import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_internals import _private
from tensorflow_bhe._compat.v1_internals import set_constraint


def _optimizers_locals() -> dict[str, Any]:
    """Those of the optimizer's method that is nearest on the stack, or none.

    Keras's stack of name scopes would tell of most optimizers, but a LossScaleOptimizer opens no
    scope, and nothing else that a variable can see tells that one is at work.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(frame.f_locals.get("self"), keras.Optimizer):
            return frame.f_locals
        frame = frame.f_back
    return {}


def calling_optimizer() -> keras.Optimizer | None:
    return _optimizers_locals().get("self")


def variable_index(optimizer: keras.Optimizer, variable: Any) -> int:
    """The place of `variable`, or of a replica's copy, among those that built the optimizer."""
    return int(_private(optimizer, "_get_variable_index")(variable))


class GradientReceiver(keras.Variable):
    """A weight that an optimizer does not change, but hands its gradient to.

    This rests on how Keras treats `overwrite_with_gradient`: it passes the gradient to `assign`,
    unclipped. An optimizer that accumulates passes only the maximum over its batches, so then each
    batch's own gradient is read from its frame.
    """

    def receive(self, gradient: tf.Tensor, optimizer: keras.Optimizer, accumulator: Any) -> None:
        """`accumulator` is the optimizer's variable for this weight, if it accumulates."""
        raise NotImplementedError

    def checkpoint_children(self) -> dict[str, Any]:
        """What a checkpoint that reaches this weight saves with it."""
        return {}

    def guard_with(self, guard: Any) -> None:
        """Keras 3 applies no constraint to this kind of weight, but any other optimizer would."""
        self._constraint = guard
        set_constraint(self.value, guard)

    def _refuse_older_optimizers(self) -> NoReturn:
        """They ask for one of these before they get to the constraint.

        A checkpoint asks too, and must get no such error, so only the stack tells the two apart.
        """
        for frame, _ in traceback.walk_stack(sys._getframe()):
            module = frame.f_globals.get("__name__", "")
            is_older = module.startswith(("tf_keras.", "tensorflow.python.training."))
            if is_older and frame.f_code.co_name in ("compute_gradients", "apply_gradients"):
                raise self._constraint.refusal()
        raise AttributeError

    _unique_id = _in_graph_mode = device = property(_refuse_older_optimizers)

    def ref(self) -> Any:
        return self.value.ref()

    @property
    def overwrite_with_gradient(self) -> bool:
        # A LossScaleOptimizer asks only to learn whether to leave the gradient scaled.
        return not isinstance(calling_optimizer(), keras.optimizers.LossScaleOptimizer)

    def assign(self, value: Any) -> Any:
        names = _optimizers_locals()
        if not names:
            return super().assign(value)
        optimizer, gradient, accumulator = names["self"], value, None
        if optimizer.gradient_accumulation_steps:
            gradient, accumulator = names["g"], names["acc_g"]
        self.receive(tf.convert_to_tensor(gradient, tf.float32), optimizer, accumulator)
        return value

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        # A SavedModel saves a variable's children, but never restores them.
        return self.checkpoint_children() if save_type == "checkpoint" else {}


def decays(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Whether the optimizer's weight decay covers `variable`."""
    # Where Keras has this, _use_weight_decay knows only the variables that it was built with.
    if hasattr(optimizer, "_is_excluded_from_weight_decay"):
        return not optimizer._is_excluded_from_weight_decay(variable)
    return bool(_private(optimizer, "_use_weight_decay")(variable))


def calls_of(optimizer: keras.Optimizer) -> keras.Variable:
    """Unlike `iterations`, this also counts the calls that only accumulated."""
    return _private(optimizer, "_iterations")


# What an optimizer does to ordinary weights after it has handed a receiver its gradient.
STEP_METHODS = (
    "update_step",
    "assign",
    "assign_add",
    "assign_sub",
    "_apply_weight_decay",
    "_backend_apply_gradients",
    "_backend_update_step",
    "_clip_by_norm",
    "_clip_gradients",
)


def schedule_of(optimizer: keras.Optimizer) -> Callable[[Any], Any] | None:
    """The optimizer's learning-rate schedule, if it has one."""
    rate = _private(optimizer, "_learning_rate")
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None
