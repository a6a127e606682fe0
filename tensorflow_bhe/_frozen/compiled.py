"""Compiles a frozen model as its original was, without making it harder to load."""

import contextlib
import warnings
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import new_optimizer_like
from tensorflow_bhe._compat.tf_internals import leave_out_of_checkpoints
from tensorflow_bhe._frozen.copier import Copier


class _NoOptimizer(keras.optimizers.SGD):
    """Keras saves no compile arguments in .h5 with a false optimizer, and fails on None."""

    def __bool__(self) -> bool:
        return False


def compile_frozen(copy: Copier, model: keras.Layer) -> None:
    """A server has no use for a custom loss or metric, so a saved file must not ask for one.

    A model that has any gets no optimizer, which `evaluate` does not need, and is saved uncompiled.
    """
    if not getattr(model, "compiled", False):
        return
    changes: dict[str, Any] = {"optimizer": _NoOptimizer()}
    # Keras raises these for an object that has no config.
    with contextlib.suppress(NotImplementedError, TypeError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Of lambdas, which will not be saved.
        if model.optimizer and _is_stock(model.get_compile_config()):
            changes["optimizer"] = new_optimizer_like(model, lambda _: [])
    if not all(layer.supports_jit for layer in copy.replaced.values()):
        changes["jit_compile"] = False
    copy.compile_copy(model, **changes)

    frozen = copy(model)
    leave_out_of_checkpoints(frozen, "optimizer")

    def get_compile_config() -> Any:
        return type(frozen).get_compile_config(frozen) if frozen.optimizer else None

    vars(frozen)["get_compile_config"] = get_compile_config


def _is_stock(config: Any) -> bool:
    if isinstance(config, list | tuple):
        return all(map(_is_stock, config))
    if not isinstance(config, dict):
        return True
    if config.get("class_name") == "__lambda__":
        return False
    return str(config.get("module", "keras")).startswith("keras") and _is_stock([*config.values()])
