"""The Keras mask that `mask_value` makes."""

from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_64_bits
from tensorflow_bhe._inputs.keys import AnyTensor, known_string_keys, to_keys


def mask_key(mask_value: int | str | None) -> tf.Tensor | None:
    if mask_value is None:
        return None
    if isinstance(mask_value, str):
        return tf.constant(known_string_keys(mask_value))
    return tf.constant(as_64_bits("mask_value", mask_value), tf.int64)


@keras.saving.register_keras_serializable("tensorflow_bhe")
class IdMask(keras.Operation):
    """True where an ID is not `mask_value`, and False in the gaps of sparse IDs.

    `keras.ops.not_equal` takes neither strings nor every 64-bit integer. Functional models save
    this operation by name.
    """

    def __init__(self, mask_value: int | str, name: str | None = None) -> None:
        super().__init__(name=name)
        self.mask_value = mask_value

    def call(self, ids: AnyTensor) -> tf.Tensor | tf.RaggedTensor:
        if isinstance(ids, tf.RaggedTensor):
            return ids.with_values(self.call(ids.values))
        if isinstance(ids, tf.SparseTensor):
            mask = tf.sparse.to_dense(
                ids.with_values(self.call(ids.values)), validate_indices=False
            )
            return tf.ensure_shape(mask, ids.shape)
        if ids.dtype == tf.string:
            return tf.not_equal(ids, self.mask_value)
        # Floats get here only in a graph that the layer has made sure will fail.
        keys = tf.cast(ids, tf.int64) if ids.dtype.is_floating else to_keys(ids)
        return tf.not_equal(keys, mask_key(self.mask_value))

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(ids.shape, "bool", ragged=ids.ragged)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "mask_value": self.mask_value}
