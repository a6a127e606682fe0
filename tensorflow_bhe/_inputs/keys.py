"""From IDs of any type to the int64 keys that the ops take."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import eager_mode, in_xla
from tensorflow_bhe._ops.native import core, ops

AnyTensor: TypeAlias = tf.Tensor | tf.RaggedTensor | tf.SparseTensor


def as_tensor(ids: Any) -> AnyTensor:
    if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
        return ids
    if hasattr(ids, "dtype") or any(map(tf.is_tensor, tf.nest.flatten(ids))):
        return tf.convert_to_tensor(ids)
    # TensorFlow alone would make int32 of Python's integers, and refuse those from 2**63 on.
    array = np.asarray(ids)
    if array.size == 0:
        return tf.zeros(array.shape, tf.int64)
    return tf.convert_to_tensor(array if array.dtype.kind in "iub" else ids)


def is_id_dtype(dtype: tf.DType) -> bool:
    return bool(dtype.is_integer or dtype == tf.string)


def wrong_dtype_message(dtype: tf.DType) -> str:
    message = f"IDs must be integers or strings, but these are {dtype.name}."
    if dtype.is_floating:
        message += (
            " Floats cannot hold large IDs. The usual cause is that keras.Input defaults to "
            'float32: pass it dtype="int64" or "string", start a Sequential model with such an '
            "Input, and give the export() of a subclassed model an input_signature."
        )
    return message


def cast_or_fail(floats: AnyTensor, message: str) -> AnyTensor:
    """Stands for integers in a graph, which then fails if it is run.

    To load or export a subclassed model, Keras traces it on float32 whatever it is really fed, and
    that trace has to succeed.
    """
    with tf.control_dependencies([tf.debugging.Assert(False, [message])]):
        return tf.cast(floats, tf.int64)


def stock_string_keys(ids: tf.Tensor) -> tf.Tensor:
    """As the op BheStringKeys."""
    keys = tf.bitcast(tf.fingerprint(tf.reshape(ids, [-1])), tf.int64)
    return tf.ensure_shape(tf.reshape(keys, tf.shape(ids)), ids.shape)


def known_string_keys(texts: Any) -> Any:
    """As an array, even while a graph is being made."""
    with tf.init_scope(), eager_mode(), tf.device("CPU"):
        return ops.bhe_string_keys(tf.constant(texts, tf.string)).numpy()


def to_keys(
    ids: tf.Tensor, string_keys: Callable[[tf.Tensor], tf.Tensor] = ops.bhe_string_keys
) -> tf.Tensor:
    if not is_id_dtype(ids.dtype):
        raise TypeError(wrong_dtype_message(ids.dtype))
    if ids.dtype == tf.string:
        if in_xla():
            raise TypeError(
                "XLA takes no strings; pass jit_compile=False, or make integers of the IDs "
                "beforehand, as with bhe.hash_ids in tf.data"
            )
        return string_keys(ids)
    if ids.dtype == tf.uint64:
        return tf.bitcast(ids, tf.int64)
    return ids if ids.dtype == tf.int64 else tf.cast(ids, tf.int64)


def feature_keys(
    keys: tf.Tensor, features: tf.Tensor, num_features: int, mask_key: tf.Tensor | None
) -> tf.Tensor:
    """Saved layers depend on this: each feature's keys are its IDs plus its own offset."""
    hashes = core.hash_keys(np.arange(num_features), 0)
    moved = keys + tf.gather(hashes - hashes[0], features)
    return moved if mask_key is None else tf.where(tf.equal(keys, mask_key), keys, moved)
