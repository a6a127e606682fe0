"""Tells Keras whether XLA will do for a layer, from the IDs that it has been given."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.keras_internals import model_choosing_jit
from tensorflow_bhe._inputs.absorbed_ids import AbsorbedIds
from tensorflow_bhe._ops import placement
from tensorflow_bhe._readers.reader import Reader


def note_kinds(reader: Reader, ids: Any) -> None:
    """Each input of a layer comes here, symbolic or not."""
    for each in ids.values() if isinstance(ids, Mapping) else [ids]:
        each = each.ids if isinstance(each, AbsorbedIds) else each
        # Keras also traces models on floats that they will never be fed.
        if hasattr(each, "dtype") and not (dtype := tf.as_dtype(each.dtype)).is_floating:
            sparse = isinstance(each, tf.SparseTensor) or getattr(each, "sparse", False)
            ragged = isinstance(each, tf.RaggedTensor) or getattr(each, "ragged", False)
            layout = "sparse" if sparse else "ragged" if ragged else "dense"
            reader.kinds_seen |= {"string" if dtype == tf.string else layout}


def _is_on_host(weight: Any) -> bool:
    """XLA on a GPU cannot read such a weight. TensorFlow keeps every int32 variable there."""
    return bool(weight.dtype == "int32" or placement.is_kept_on_host(weight.value))


def suits_xla(reader: Reader) -> bool:
    if not reader.supports_xla or reader.kinds_seen & {"string", "sparse"}:
        return False
    if (model := model_choosing_jit()) is None:
        return True
    # Unasked, XLA is for dense integers alone: a layer not yet called may get strings, and
    # ragged IDs are compiled anew for each total number.
    return (
        reader.kinds_seen == {"dense"}
        and not reader.has_range
        and not any(map(_is_on_host, reader.layer.weights))
        and all(x.dtype != "string" for x in getattr(model, "inputs", None) or ())
    )
