"""Which layers can be replaced. A subclass with a call of its own would then answer otherwise."""

from typing import Any

import keras

from tensorflow_bhe.layers._id_embedding import IdEmbedding

_METHODS = "__call__", "call", "compute_mask"


def behaves_as(layer: Any, cls: type[keras.Layer]) -> bool:
    return isinstance(layer, cls) and all(
        getattr(type(layer), x) is getattr(cls, x) for x in _METHODS
    )


def is_plain_embedding(layer: Any) -> bool:
    """Whether it behaves as one of this package's layers."""
    ours = (cls for cls in type(layer).__mro__ if cls.__module__.startswith("tensorflow_bhe."))
    return isinstance(layer, IdEmbedding) and behaves_as(layer, next(ours))
