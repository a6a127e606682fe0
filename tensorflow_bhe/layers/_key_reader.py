"""A layer that can stand in for any other with keys, whatever then gives each key's vector."""

from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.absorbed_ids import AbsorbedIds
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.keys import AnyTensor, feature_keys, is_id_dtype
from tensorflow_bhe._ops.words import cannot_raise, spoiled
from tensorflow_bhe.layers._absorbed_lookup import KEEP_IT
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._stock_lookup import finish_lookup, flat
from tensorflow_bhe.layers._xla_choice import XlaChoice


class KeyReader(XlaChoice, IdEmbedding):
    """A subclass supplies `_vectors`.

    With `input_dim`, IDs are taken as a stock `Embedding` takes them: floats are cut to integers,
    negative ones count from the end, and the gaps of sparse ones read row 0. With
    `zero_masked=False`, a masked ID is looked up like any other, as it is there. With `lookup`, the
    name and the checksum of an absorbed vocabulary, it takes only what that lookup gives.
    """

    _target = "tensorflow"

    def __init__(
        self,
        output_dim: int,
        *,
        input_dim: int | None = None,
        zero_masked: bool = True,
        takes_strings: bool | None = None,
        lookup: tuple[str, int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dim, **kwargs)
        self.input_dim, self._zero_masked = input_dim, zero_masked
        self.supports_masking = self._masks
        self._lookup = None if lookup is None else tuple(lookup)
        self._takes_strings = False if self._has_range() else takes_strings

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.input_dim is not None and "inputs" in kwargs:  # As a stock layer names them.
            args = (kwargs.pop("inputs"), *args)
        return super().__call__(*args, **kwargs)

    @property
    def mask_zero(self) -> bool:
        """As on the stock layer that this stands for."""
        return self.mask_value is not None and not self._zero_masked

    def _vectors(self, keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
        """A float32 row for each key, with one axis for all the keys."""
        raise NotImplementedError

    def _has_range(self) -> bool:
        return self.input_dim is not None and self._lookup is None

    def _opened(self, ids: Any) -> Any:
        """The IDs themselves, once they are seen to have come the right way."""
        if isinstance(ids, AbsorbedIds):
            if self._lookup is None or self._lookup[1] != ids.vocabulary:
                ids.refuse(f'it goes into "{self.name}"')
            return ids.ids
        if self._lookup is not None:
            raise TypeError(
                f'"{self.name}" has absorbed the vocabulary of "{self._lookup[0]}" and has no row '
                f'numbers, so it takes only what that layer gives; call "{self._lookup[0]}" on the '
                f"raw IDs first, or {KEEP_IT}"
            )
        if self._has_range() and isinstance(ids, tf.SparseTensor):
            dense = tf.sparse.to_dense(ids, validate_indices=False)
            return tf.ensure_shape(dense, ids.shape)
        return ids

    def _check_id_dtype(self, dtype: tf.DType) -> None:
        strings = self._takes_strings
        if is_id_dtype(dtype) and strings is not None and self._other_kind(dtype, strings):
            kind = "strings" if self._takes_strings else "integers"
            raise TypeError(f'the IDs of "{self.name}" are {kind}, but these are {dtype.name}')
        if not self._has_range() or dtype == tf.string:
            super()._check_id_dtype(dtype)

    def _to_keys(self, ids: tf.Tensor) -> tf.Tensor:
        if (size := self.input_dim) is None or self._lookup is not None:
            return super()._to_keys(ids)
        self._check_id_dtype(ids.dtype)
        keys, checks = tf.cast(ids, tf.int64), []
        if not cannot_raise():
            lowest, highest = tf.reduce_min(keys), tf.reduce_max(keys)
            limit = f'but "{self.name}" has input_dim = {size}; use 0 to {size - 1}'
            message = ["The IDs run from", lowest, "to", highest, limit]
            checks.append(tf.debugging.Assert((lowest >= -size) & (highest < size), message))
        with tf.control_dependencies(checks):
            return tf.where(keys < 0, keys + size, keys)

    def _embed(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        if batch.features is not None and self.num_features is not None:
            keys = feature_keys(keys, batch.features, self.num_features, mask_key)
        return self._read(keys, mask_key, batch, combiner)

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        vectors = self._vectors(keys, mask_key)
        if self._has_range() and cannot_raise():
            vectors = spoiled(vectors, flat((keys >= 0) & (keys < self.input_dim)))
        return finish_lookup(
            vectors, keys, mask_key if self._zero_masked else None, batch, combiner
        )

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        self._see(ids.ids if isinstance(ids, AbsorbedIds) else ids)
        return self._look_up(self._opened(ids), weights, None, self.mask_value)

    def compute_output_spec(
        self, ids: keras.KerasTensor, weights: keras.KerasTensor | None = None
    ) -> keras.KerasTensor:
        if self._lookup is not None:  # The type is that of row numbers, whatever the IDs are.
            shape = (*ids.shape, self.output_dim)
            return keras.KerasTensor(shape, self.compute_dtype, ragged=ids.ragged)
        self._see(ids)
        return self._output_spec(ids, weights)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        symbolic = isinstance(inputs, keras.KerasTensor)
        return super().compute_mask(inputs if symbolic else self._opened(inputs), mask)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "output_dim": self.output_dim,
            "num_features": self.num_features,
            "input_dim": self.input_dim,
            "zero_masked": self._zero_masked,
            "takes_strings": self._takes_strings,
            "lookup": self._lookup,
        }
