"""Every use of what Keras does not promise. canaries.py checks those that training rests on."""

import copy
import re
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional

from tensorflow_bhe._compat.tf_internals import Trackable

NEWEST_TESTED = (3, 16)
TESTED_VERSIONS = "3.12 to {}.{}".format(*NEWEST_TESTED)


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        kind = owner if isinstance(owner, type) else type(owner)
        raise RuntimeError(
            f"Keras {keras.__version__} has no {kind.__name__}.{name}, which "
            f"tensorflow_bhe needs; use Keras {TESTED_VERSIONS}"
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


class GradientReceiver(keras.Variable):
    """A weight that an optimizer does not change, but hands its gradient to.

    This rests on how Keras treats `overwrite_with_gradient`: it passes the gradient to `assign`,
    unclipped, and accumulates it by its maximum.
    """

    def receive(self, gradient: tf.Tensor, optimizer: keras.Optimizer) -> None:
        raise NotImplementedError

    def checkpoint_children(self) -> dict[str, Any]:
        """What a checkpoint that reaches this weight saves with it."""
        return {}

    @property
    def overwrite_with_gradient(self) -> bool:
        # A LossScaleOptimizer asks only to learn whether to leave the gradient scaled.
        return not isinstance(calling_optimizer(), keras.optimizers.LossScaleOptimizer)

    def assign(self, value: Any) -> Any:
        optimizer = calling_optimizer()
        if optimizer is None:
            return super().assign(value)
        self.receive(tf.convert_to_tensor(value, tf.float32), optimizer)
        return value

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        # A SavedModel saves a variable's children, but never restores them.
        return self.checkpoint_children() if save_type == "checkpoint" else {}


class Placeholder(keras.Variable):
    """A weight that a checkpoint restores without calling its `assign`."""

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        return self.value.assign(tensors["VARIABLE_VALUE"])


def model_choosing_jit() -> keras.Model | None:
    """The model that is settling `jit_compile="auto"`; it asks a layer the same as for True."""
    method = _private(keras.Model, "_resolve_auto_jit_compile")
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == method.__name__:
            return frame.f_locals["self"]
    return None


def decays(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Whether the optimizer's weight decay covers `variable`."""
    # Where Keras has this, _use_weight_decay knows only the variables that it was built with.
    if hasattr(optimizer, "_is_excluded_from_weight_decay"):
        return not optimizer._is_excluded_from_weight_decay(variable)
    return bool(_private(optimizer, "_use_weight_decay")(variable))


def schedule_of(optimizer: keras.Optimizer) -> Callable[[Any], Any] | None:
    """The optimizer's learning-rate schedule, if it has one."""
    rate = _private(optimizer, "_learning_rate")
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None


# The lists in which a layer keeps what it owns, in order.
_OWNED = ("_layers", "_trainable_variables", "_non_trainable_variables", "_seed_generators")
# What ties a layer to its tracker, its graphs, its last call and its training.
_NOT_COPIED = re.compile(
    r"build|_tracker|_tracked|_self_.*|_(in|out)bound_nodes|_metrics|_losses.*|_loss_(ids|tracker)"
)
_NOT_COPIED_OF_MODELS = re.compile(
    r"optimizer|loss|history|_?compiled?(_.*)?|_jit_compile|(train|test|predict)_function"
    r"|steps_per_execution|_distribute_strategy|_eval_epoch_iterator"
)


def copy_variable(variable: keras.Variable) -> keras.Variable:
    made = keras.Variable(
        tf.convert_to_tensor(variable.value),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=_private(variable, "_autocast"),
        name=variable.name,
    )
    made._path = variable.path
    return made


def empty_like(container: Any) -> Any:
    """Of the plain type, if Keras has wrapped it."""
    kind: Any = type(container)
    made = kind.__base__() if hasattr(container, "tracker") else copy.copy(container)
    made.clear()
    return made


def fill_copy(made: keras.Layer, layer: keras.Layer, copy_of: Callable[[Any], Any]) -> None:
    """Gives `made`, which is uninitialized, the `copy_of` all that `layer` has, but uncompiled."""
    is_model = isinstance(layer, keras.Model)
    if is_graph := isinstance(layer, Functional):
        inputs = keras.tree.map_structure(
            lambda x: copy_of(x._keras_history.operation).output, layer.input
        )
        outputs = _private(layer, "_run_through_graph")(inputs, operation_fn=copy_of)
        Functional.__init__(made, inputs, outputs, name=layer.name)
    else:
        (keras.Model if is_model else keras.Layer).__init__(made, name=layer.name)
    for name in _OWNED:
        for item in _private(layer, name):
            _private(made, "_tracker").track(copy_of(item))

    for name, value in list(vars(layer).items()):
        if (
            (is_graph and name in vars(made))
            # A Sequential model has a list of layers of its own.
            or (name in _OWNED and not hasattr(value, "tracker"))
            or _NOT_COPIED.fullmatch(name)
            or (is_model and _NOT_COPIED_OF_MODELS.fullmatch(name))
        ):
            continue
        if hasattr(value, "tracker") or isinstance(value, Trackable):
            setattr(made, name, copy_of(value))
        else:
            vars(made)[name] = copy_of(value)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and all that it holds, at any depth, each once."""
    return list(layer._flatten_layers())
