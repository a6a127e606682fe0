"""Every use of what Keras does not promise. tests/test_keras_internals.py has the canaries.

The anchor also rests on how an optimizer treats `overwrite_with_gradient`: it hands the gradient
to `assign`, and accumulates it by its maximum.
"""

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

TESTED_VERSIONS = "3.12 to 3.16"


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        raise RuntimeError(
            f"Keras {keras.__version__} has no {type(owner).__name__}.{name}, which "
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


def model_choosing_jit() -> keras.Model | None:
    """The model that is settling `jit_compile="auto"`; it asks a layer the same as for True."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_resolve_auto_jit_compile":
            return frame.f_locals["self"]
    return None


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
        if hasattr(value, "tracker") or isinstance(value, tf.__internal__.tracking.Trackable):
            setattr(made, name, copy_of(value))
        else:
            vars(made)[name] = copy_of(value)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and all that it holds, at any depth, each once."""
    return list(layer._flatten_layers())
