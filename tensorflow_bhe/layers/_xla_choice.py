"""Tells Keras whether XLA will do for a layer, from the IDs that it has been given."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_internals import model_choosing_jit


class XlaChoice(keras.layers.Layer):
    """A subclass calls `_see` with each input, symbolic or not."""

    _kinds_seen: frozenset[str] = frozenset()

    def _has_range(self) -> bool:
        """Whether some integers are an error, which XLA could not raise."""
        raise NotImplementedError

    @property
    def supports_jit(self) -> bool:
        """Tells Keras whether XLA can compile the layer, for the IDs that it has seen."""
        if not self._jit_allowed or self._kinds_seen & {"string", "sparse"}:
            return False
        if (model := model_choosing_jit()) is None:
            return True
        # Unasked, XLA is for dense integers alone: a layer not yet called may get strings, and
        # ragged IDs are compiled anew for each total number.
        return (
            self._kinds_seen == {"dense"}
            and not self._has_range()
            and all(x.dtype != "string" for x in getattr(model, "inputs", None) or ())
        )

    @supports_jit.setter
    def supports_jit(self, allowed: bool) -> None:
        self._jit_allowed = allowed

    def _see(self, ids: Any) -> None:
        if isinstance(ids, Mapping):
            for each in ids.values():
                XlaChoice._see(self, each)
        if not hasattr(ids, "dtype"):
            return
        dtype = tf.as_dtype(ids.dtype)
        # Keras also traces models on floats that they will never be fed.
        if dtype.is_floating:
            return
        sparse = isinstance(ids, tf.SparseTensor) or getattr(ids, "sparse", False)
        ragged = isinstance(ids, tf.RaggedTensor) or getattr(ids, "ragged", False)
        layout = "sparse" if sparse else "ragged" if ragged else "dense"
        self._kinds_seen |= {"string" if dtype == tf.string else layout}
