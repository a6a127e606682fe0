"""The versions of Keras that are tested, and access to what it does not promise."""

import contextvars
import functools
from collections.abc import Callable
from typing import Any

import keras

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


def _model_running(method: str) -> Callable[[], keras.Model | None]:
    """Wraps a method of all models, and gives a function that tells which model is in it now."""
    stock = _private(keras.Model, method)
    running = contextvars.ContextVar[Any](method, default=None)

    @functools.wraps(stock)
    def noted(model: keras.Model, *args: Any, **kwargs: Any) -> Any:
        token = running.set(model)
        try:
            return stock(model, *args, **kwargs)
        finally:
            running.reset(token)

    setattr(keras.Model, method, noted)
    return running.get


# The model that is settling `jit_compile="auto"`; it asks a layer the same as for True.
model_choosing_jit = _model_running("_resolve_auto_jit_compile")
# The model that is reading its weights for Orbax.
model_building_state_tree = _model_running("get_state_tree")
