"""What becomes of Keras's own layers in a portable model, which gets keys in place of strings."""

from typing import Any

import keras

from tensorflow_bhe._frozen.guards import NotFreezableError
from tensorflow_bhe.layers._absorbed_lookup import RawIds

# LiteRT's builtin ops cannot run these, and some would take a string's key for a plain number.
_NOT_PORTABLE = (
    keras.layers.StringLookup
    | keras.layers.IntegerLookup
    | keras.layers.TextVectorization
    | keras.layers.Hashing
    | keras.layers.HashedCrossing
)


def portable_form(layer: Any) -> keras.Layer | None:
    """None if it can stay as it is."""
    if isinstance(layer, _NOT_PORTABLE):
        raise NotFreezableError(
            f'target="portable" cannot run "{layer.name}", a {type(layer).__name__} layer; move it '
            "out of the model. bhe.compress absorbs a vocabulary that feeds only embeddings"
        )
    if isinstance(layer, keras.layers.InputLayer) and layer.dtype == "string":
        return type(layer).from_config(layer.get_config() | {"dtype": "int64"})
    if isinstance(layer, RawIds) and layer.key_dtype == "string":
        return RawIds.from_config(layer.get_config() | {"key_dtype": "int64"})
    return None
