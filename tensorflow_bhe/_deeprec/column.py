from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.base_layer import BaseLayer
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._inputs.id_rule import is_other_kind
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._dynamic_dimension_embedding import DynamicDimensionEmbedding
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._keras_2 import also_symbolic


@keras.saving.register_keras_serializable("tensorflow_bhe")
class DynamicDimensionColumn(BaseLayer):
    """Pools one entry of a dict of features through `embedding`, which has a combiner."""

    def __init__(
        self, column_name: str, key_dtype: str, embedding: DynamicDimensionEmbedding, **kwargs: Any
    ) -> None:
        super().__init__(**{"autocast": False, **kwargs})
        self.column_name = column_name
        self.key_dtype = key_dtype
        self.embedding = embedding
        self.built = True

    @also_symbolic
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs)

    @property
    def variable(self) -> DynamicDimensionVariable:
        return self.embedding.variable

    def _place(self, path: str) -> None:
        super()._place(path)
        if self.embedding.path is None:
            self.embedding._place(f"{path}/{self.embedding.name}")

    def _select(self, features: Mapping[str, Any]) -> Any:
        if not isinstance(features, Mapping) or self.column_name not in features:
            found = list(features) if isinstance(features, Mapping) else type(features).__name__
            raise ValueError(f'pass a dict of features that has "{self.column_name}", not {found}')
        ids = features[self.column_name]
        dtype = tf.as_dtype(ids.dtype)
        portable = self.embedding._reader.target == "portable"
        if not dtype.is_floating and is_other_kind(dtype, self.key_dtype == "string", portable):
            raise TypeError(
                f'"{self.column_name}" is {dtype.name}, but the column has dtype {self.key_dtype}; '
                "change one of them"
            )
        return ids

    def call(self, features: Mapping[str, AnyTensor], blocknums: Any = None) -> tf.Tensor:
        ids = self._select(features)
        if ids.shape.rank == 1:
            ids, blocknums = (_as_bags_of_one(value) for value in (ids, blocknums))
        # Only dense IDs have padding.
        dense = not isinstance(ids, tf.RaggedTensor | tf.SparseTensor)
        padding = ("" if self.key_dtype == "string" else -1) if dense else None
        return self.embedding._call_with_mask(ids, blocknums, None, padding)

    def compute_output_spec(
        self, features: Mapping[str, Any], blocknums: Any = None
    ) -> keras.KerasTensor:
        ids = self._select(features)
        if len(ids.shape) == 1:
            ids = keras.KerasTensor((*ids.shape, 1), ids.dtype)
        return self.embedding.compute_output_spec(ids, blocknums)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "column_name": self.column_name,
            "key_dtype": self.key_dtype,
            "embedding": keras.saving.serialize_keras_object(self.embedding),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "DynamicDimensionColumn":
        return cls(
            **config | {"embedding": keras.saving.deserialize_keras_object(config["embedding"])}
        )


def _as_bags_of_one(values: Any) -> Any:
    if isinstance(values, tf.SparseTensor):
        return tf.sparse.expand_dims(values, -1)
    return (
        values
        if values is None or as_tensor(values).shape.rank == 0
        else tf.expand_dims(values, -1)
    )


def sparse_column_with_dynamic_dimension_embedding(
    column_name: str,
    dtype: Any = tf.string,
    partition_num: int | None = None,
    steps_to_live: int | None = None,
    embedding_block_dimension: int | None = None,
    embedding_block_num: int | None = None,
    *,
    combiner: str = "sum",
    policy: FrequencyPolicy | None = FrequencyPolicy(),  # noqa: B008  It is immutable.
) -> DynamicDimensionColumn:
    """Makes a Keras layer that takes a dict of features, and pools the IDs of `column_name`.

    IDs of shape `[batch]` are bags of one. In dense IDs, `""` and `-1` are padding. The table is
    `column.variable`.

    Args:
        column_name: The feature to read.
        dtype: Of the IDs: string, int64 or int32.
        partition_num: The number of shards.
        steps_to_live: Evict an ID that has been idle for more steps than this.
        embedding_block_dimension: The values in a block. Required.
        embedding_block_num: The most blocks that an ID can own. Required.
        combiner: `"sum"`, `"mean"` or `"sqrtn"`.
        policy: Chooses each ID's width. With None, call `column(features, blocknums=...)`.

    Example:
        >>> column = bhe.sparse_column_with_dynamic_dimension_embedding(
        ...     "tags", embedding_block_dimension=8, embedding_block_num=4
        ... )
        >>> column({"tags": tf.constant([["jazz", ""], ["folk", "live"]])}).shape
        TensorShape([2, 32])
    """
    if embedding_block_dimension is None or embedding_block_num is None:
        raise ValueError("pass both embedding_block_dimension and embedding_block_num")
    embedding = DynamicDimensionEmbedding(
        embedding_block_dimension,
        embedding_block_num,
        policy=policy,
        steps_to_live=steps_to_live,
        partition_num=1 if partition_num is None else partition_num,
        combiner=one_of("combiner", combiner, ("sum", "mean", "sqrtn")),
    )
    key_dtype = one_of("dtype", tf.as_dtype(dtype).name, ("string", "int64", "int32"))
    return DynamicDimensionColumn(column_name, key_dtype, embedding)
