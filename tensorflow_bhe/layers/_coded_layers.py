"""What `bhe.compress` leaves around learned codes, so that a model calls them as it did before."""

from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.blocknums import blocks_to_read, spoiled_by_blocknums
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding
from tensorflow_bhe.layers._id_embedding import Shape
from tensorflow_bhe.layers._key_reader import KeyReader
from tensorflow_bhe.layers._stock_lookup import finish_lookup, like_keys, weight_bytes
from tensorflow_bhe.layers._table_reader import TableVariable, VariableReader


@keras.saving.register_keras_serializable("tensorflow_bhe")
class CodedHashedEmbedding(HashedEmbedding):
    """A hashed layer that reads the rows of its matrix from `codes`."""

    def __init__(
        self, output_dim: int, scheme: dict[str, Any], codes: KeyReader, **kwargs: Any
    ) -> None:
        super().__init__(output_dim, Scheme(**scheme), **kwargs)
        self.codes, self._target = codes, codes._target
        self.supports_jit = self._target != "native"
        self.build()

    def _around(self, codes: KeyReader) -> "CodedHashedEmbedding":
        """The same layer with other codes."""
        made = type(self)(**self.get_config() | {"codes": codes})
        if self.fusion == "lstm":
            made._lstm.set_weights(self._lstm.get_weights())
        return made

    def _check_size(self, rows: float) -> None:
        """The matrix is never made."""

    def build(self, input_shape: Shape | None = None) -> None:
        if not self.built:
            self._build_fusion()

    def _fuse(
        self, keys: tf.Tensor, fusion: str, combiner: str | None, **inputs: tf.Tensor | None
    ) -> tf.Tensor:
        def read_rows(rows: tf.Tensor) -> tf.Tensor:
            values = like_keys(self.codes._vectors(rows, None), rows)
            return tf.cast(values, tf.float64) if self.variable_dtype == "float64" else values

        return stock.fuse(read_rows, keys, self._scheme, fusion, combiner, **inputs)

    def stats(self) -> dict[str, Any]:
        """As for `LearnedCodeEmbedding`. The keys are the rows of the matrix."""
        return {**self.codes.stats(), "bytes": weight_bytes(self)}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "scheme": dict(vars(self._scheme)),
            "num_features": self.num_features,
            "codes": keras.saving.serialize_keras_object(self.codes),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CodedHashedEmbedding":
        return cls(**config | {"codes": keras.saving.deserialize_keras_object(config["codes"])})


@keras.saving.register_keras_serializable("tensorflow_bhe")
class CodedVariable(TableVariable):
    """A dynamic-dimension variable whose vectors come from `codes`."""

    def __init__(
        self, codes: KeyReader, num_blocks: int, policy: FrequencyPolicy | None, **kwargs: Any
    ) -> None:
        super().__init__(codes.output_dim, **kwargs)
        self.codes, self._num_blocks, self._policy = codes, num_blocks, policy
        self._target, self._joins_features = codes._target, codes._joins_features
        self.supports_jit = self._target != "native"
        self.built = True

    def _around(self, codes: KeyReader) -> "CodedVariable":
        """The same layer with other codes."""
        config: dict[str, Any] = self.get_config() | {"codes": codes, "policy": self._policy}
        return type(self)(**config)

    @property
    def policy(self) -> FrequencyPolicy | None:
        return self._policy

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        width = self.output_dim
        blocks = blocks_to_read(batch.blocknums, keys, self._num_blocks, self.name)
        if blocks is None:
            return self.codes._read(keys, mask_key, batch, combiner)
        read = tf.range(width) < blocks[:, tf.newaxis] * (width // self._num_blocks)
        vectors = tf.where(read, self.codes._vectors(keys, mask_key), 0.0)
        return finish_lookup(spoiled_by_blocknums(vectors, blocks), keys, mask_key, batch, combiner)

    def stats(self) -> dict[str, Any]:
        """As for `LearnedCodeEmbedding`."""
        return dict(self.codes.stats())

    def get_config(self) -> dict[str, Any]:
        objects = keras.saving.serialize_keras_object({"codes": self.codes, "policy": self._policy})
        return {**super().get_config(), "num_blocks": self._num_blocks, **objects}


@keras.saving.register_keras_serializable("tensorflow_bhe")
class CodedDynamicEmbedding(VariableReader):
    """What `bhe.compress` makes of a `DynamicDimensionEmbedding`."""
