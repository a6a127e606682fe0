"""Where a layer's ops can run, and the refusal of what could not."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.converters import converter_at_work
from tensorflow_bhe._ops.dialects import Dialect, PortableDialect, using
from tensorflow_bhe._readers.reader import weight_bytes

MOST_ONNX_BYTES = 2**31 - 1


def check_portable_ids(name: str, ids: Any) -> None:
    """`ids` may be symbolic."""
    dtype, problem = tf.as_dtype(ids.dtype), None
    if dtype == tf.string:
        problem = "strings; pass their keys, from bhe.numpy.string_keys or FarmHash's Fingerprint64"
    elif dtype in (tf.uint16, tf.uint32, tf.uint64):
        problem = f"{dtype.name} IDs; pass them as int64"
    elif isinstance(ids, tf.RaggedTensor) or getattr(ids, "ragged", False):
        problem = "ragged IDs; pad them with a mask_value"
    elif isinstance(ids, tf.SparseTensor) or getattr(ids, "sparse", False):
        problem = "sparse IDs; pad them with a mask_value"
    if problem:
        raise TypeError(
            f'"{name}" is frozen for target="portable", which takes no {problem}, or use '
            'target="tensorflow"'
        )


def dialect_of(layer: keras.Layer, ids: Any) -> AbstractContextManager[None]:
    """The scope in which `layer` makes its ops."""
    converter = None if tf.executing_eagerly() else converter_at_work()
    if layer._reader.target == "portable":
        for each in ids.values() if isinstance(ids, Mapping) else [ids]:
            check_portable_ids(layer.name, each)
        if (
            converter
            and converter.name == "ONNX"
            and (size := weight_bytes(layer)) > MOST_ONNX_BYTES
        ):
            raise ValueError(
                f'"{layer.name}" has {size:,} bytes, but an ONNX file holds at most '
                "2 GB; compress it further, or export a SavedModel"
            )
        return using(PortableDialect(has_xor=converter is not None and converter.has_xor))
    if converter:
        raise ValueError(
            f'{converter.name} could not run the ops of "{layer.name}"; export '
            'bhe.freeze(model, target="portable") in place of the model'
        )
    return using(Dialect())
