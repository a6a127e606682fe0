"""Compiles a frozen model as its original was, without making it harder to load."""

import contextlib
from typing import Any

import keras

from tensorflow_bhe._compat.keras_internals import compile_arguments, new_optimizer_like
from tensorflow_bhe._frozen.copier import Copier

# What Keras raises for an object that has no config.
_NO_CONFIG = NotImplementedError, TypeError, ValueError


def compile_frozen(copy: Copier, model: keras.Layer) -> None:
    if not getattr(model, "compiled", False):
        return
    changes: dict[str, Any] = {"optimizer": None}
    with contextlib.suppress(*_NO_CONFIG):  # `evaluate` needs none.
        changes["optimizer"] = new_optimizer_like(model, lambda _: [])
    if not all(layer.supports_jit for layer in copy.replaced.values()):
        changes["jit_compile"] = False
    copy.compile_copy(model, **changes)

    frozen = copy(model)
    inherited = compile_arguments(frozen)["optimizer"]

    def get_compile_config() -> Any:
        """A server has no use for a custom loss, so a saved file must not ask for one."""
        if frozen.optimizer is not inherited:
            return type(frozen).get_compile_config(frozen)
        with contextlib.suppress(*_NO_CONFIG):
            config = type(frozen).get_compile_config(frozen)
            return config if inherited is not None and _is_stock(config) else None
        return None

    vars(frozen)["get_compile_config"] = get_compile_config


def _is_stock(config: Any) -> bool:
    if isinstance(config, list | tuple):
        return all(map(_is_stock, config))
    if not isinstance(config, dict):
        return True
    if config.get("class_name") == "__lambda__":
        return False
    return str(config.get("module", "keras")).startswith("keras") and _is_stock([*config.values()])
