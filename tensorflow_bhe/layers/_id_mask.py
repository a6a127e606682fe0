"""The Keras masks of padded IDs and of empty bags."""

from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.absorbed_ids import AbsorbedIds
from tensorflow_bhe._inputs.arguments import as_64_bits
from tensorflow_bhe._inputs.batch import make_batch
from tensorflow_bhe._inputs.features import Feature
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor, known_string_keys, to_keys
from tensorflow_bhe._ops.pooling import bag_sums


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
        ids = ids.ids if isinstance(ids, AbsorbedIds) else ids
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


@keras.saving.register_keras_serializable("tensorflow_bhe")
class BagMask(keras.Operation):
    """True where the last axis of the IDs has one that is not `mask_value`."""

    def __init__(self, mask_value: int | str | None, name: str | None = None) -> None:
        super().__init__(name=name)
        self.mask_value = mask_value

    def call(self, ids: AnyTensor) -> tf.Tensor | tf.RaggedTensor:
        batch = make_batch(ids, None, True, None)
        if self.mask_value is None:
            counted = tf.ones_like(batch.ids, tf.bool)
        else:
            counted = IdMask(self.mask_value).call(batch.ids)
        ones = tf.expand_dims(tf.cast(counted, tf.int32), -1)
        return tf.squeeze(batch.restore(bag_sums(ones, batch.row_splits)), [-1]) > 0

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        ragged = ids.ragged and None in ids.shape[1:-1]
        return keras.KerasTensor(ids.shape[:-1], "bool", ragged=ragged)

    def get_config(self) -> dict[str, Any]:
        return {"name": self.name, "mask_value": self.mask_value}


def feature_mask(feature: Feature, ids: Any) -> Any:
    """Only a sequence gets one. A mask of the batch axis would drop examples from the loss."""
    ids = ids if isinstance(ids, keras.KerasTensor) else as_tensor(ids)
    if (tf.TensorShape(ids.shape).rank or 0) < (3 if feature.combiner else 2):
        return None
    if feature.combiner is None:
        return None if feature.mask_value is None else IdMask(feature.mask_value)(ids)
    has_gaps = isinstance(ids, tf.RaggedTensor | tf.SparseTensor) or (
        isinstance(ids, keras.KerasTensor) and (ids.ragged or ids.sparse)
    )
    return BagMask(feature.mask_value)(ids) if has_gaps or feature.mask_value is not None else None
