"""Which layers can be replaced. A subclass with a call of its own would then answer otherwise."""

from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import all_layers
from tensorflow_bhe.layers._id_embedding import IdEmbedding

_METHODS = "__call__", "call", "compute_mask"
_LIBRARIES = "keras", "tensorflow_bhe", "tensorflow", "builtins"


def behaves_as(layer: Any, cls: type[keras.Layer]) -> bool:
    return isinstance(layer, cls) and all(
        getattr(type(layer), x) is getattr(cls, x) for x in _METHODS
    )


def is_plain_embedding(layer: Any) -> bool:
    """Whether it behaves as one of this package's layers."""
    ours = (cls for cls in type(layer).__mro__ if cls.__module__.startswith("tensorflow_bhe."))
    return isinstance(layer, IdEmbedding) and behaves_as(layer, next(ours))


def is_library(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _LIBRARIES


def users_classes(layer: keras.Layer) -> list[type]:
    """Those of its ancestors that belong neither to Keras nor to this package."""
    return [x for x in type(layer).__mro__ if not is_library(x.__module__)]


def has_own_build(model: keras.Layer) -> bool:
    return any("build" in vars(cls) for layer in all_layers(model) for cls in users_classes(layer))


def is_bare_embedding(layer: keras.Layer) -> bool:
    """Whether it is Keras's `Embedding`, or a subclass that only chooses the arguments."""
    members = (name for cls in users_classes(layer) for name in vars(cls))
    return behaves_as(layer, keras.layers.Embedding) and all(
        name.startswith("__") or name in ("get_config", "from_config") for name in members
    )
