"""Compiles the copy of a model as the original was."""

import contextlib
import warnings
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import (
    all_layers,
    compile_arguments,
    compile_stock,
    extend_method,
    may_have_chosen_xla,
)
from tensorflow_bhe._compat.tf_internals import leave_out_of_checkpoints
from tensorflow_bhe._models.copier import Copier


def compile_copy(copy: Copier, model: keras.Layer, **changes: Any) -> None:
    """If `model` is compiled, so is its copy, with copies of its optimizer, loss and metrics."""
    if not getattr(model, "compiled", False):
        return
    arguments = compile_arguments(model) | changes
    if not all(layer.supports_jit for layer in all_layers(copy(model))):
        arguments["jit_compile"] = False
    elif may_have_chosen_xla(model):  # The new layers must have their say.
        arguments["jit_compile"] = "auto"
    compile_stock(copy(model), **{name: copy(each) for name, each in arguments.items()})


class _NoOptimizer(keras.optimizers.SGD):
    """Keras saves no compile arguments in .h5 with a false optimizer, and fails on None."""

    def __bool__(self) -> bool:
        return False


def compile_for_serving(copy: Copier, model: keras.Layer) -> None:
    """A server has no use for a custom loss or metric, so a saved file must not ask for one.

    A model that has any gets no optimizer, which `evaluate` does not need, and is saved uncompiled.
    """
    if not getattr(model, "compiled", False):
        return
    optimizer = _NoOptimizer()
    # Keras raises these for an object that has no config.
    with contextlib.suppress(NotImplementedError, TypeError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of lambdas, which will not be saved.
        if model.optimizer and _is_stock(model.get_compile_config()):
            optimizer = model.optimizer
    compile_copy(copy, model, optimizer=optimizer)

    frozen = copy(model)
    if frozen.optimizer:  # As loading will, which otherwise warns that the two differ.
        frozen.optimizer.build(frozen.trainable_variables)
    leave_out_of_checkpoints(frozen, "optimizer")
    extend_method(frozen, "get_compile_config", lambda own: own() if frozen.optimizer else None)

    def refuse_training(make: Any, *args: Any, **kwargs: Any) -> Any:
        if not frozen.trainable_weights:
            raise ValueError(
                f'"{frozen.name}" is frozen, so it has nothing to train; train the model that it '
                "was made from, and freeze that again"
            )
        return make(*args, **kwargs)

    extend_method(frozen, "make_train_function", refuse_training)


def _is_stock(config: Any) -> bool:
    if isinstance(config, list | tuple):
        return all(map(_is_stock, config))
    if not isinstance(config, dict):
        return True
    if config.get("class_name") == "__lambda__":
        return False
    return str(config.get("module", "keras")).startswith("keras") and _is_stock([*config.values()])
