"""The one mechanism of the hashed layers: a row scheme, a matrix and a fusion."""

from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import as_bool, one_of
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._ops.hashed_lookup import lookup, read_matrix
from tensorflow_bhe._ops.placement import beside
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe.layers._id_embedding import IdEmbedding, Shape
from tensorflow_bhe.layers._matrix import DefaultInitializer, check_matrix_fits
from tensorflow_bhe.layers._row_settings import RowSettings
from tensorflow_bhe.layers._sparse_updates import SparseUpdates, check_sparse_updates
from tensorflow_bhe.layers._stock_lookup import finish_lookup
from tensorflow_bhe.layers._xla_choice import XlaChoice


class HashedEmbedding(RowSettings, XlaChoice, IdEmbedding):
    """A subclass turns its arguments into a `Scheme`, and says in `_SMALLER` how to shrink it."""

    _SMALLER: str

    def __init__(
        self,
        output_dim: int,
        scheme: Scheme,
        *,
        fusion: str,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        sparse_updates: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dim, **kwargs)
        self._scheme = scheme
        self.fusion = one_of("fusion", fusion, ("sum", "mean", "product", "concat", "lstm"))
        self.embeddings_initializer = (
            None
            if embeddings_initializer is None
            else keras.initializers.get(embeddings_initializer)
        )
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)

        layout = scheme.layout()
        self._blocks = layout.num_blocks
        self._width, spare = divmod(self.output_dim, self._blocks if fusion == "concat" else 1)
        if spare:
            raise ValueError(
                f'fusion = "concat" shares output_dim = {self.output_dim} among {self._blocks} '
                f"blocks; use a multiple of {self._blocks}"
            )
        if not scheme.hashing and isinstance(self.mask_value, str):
            raise TypeError(f"mask_value = {self.mask_value!r}, but the IDs are integers; use one")
        if not scheme.hashing and self.features is not None:
            raise ValueError(
                f"features act through the hash, and this {type(self).__name__} has none; use a "
                "layer that hashes, or one layer for each feature"
            )
        self._check_size(layout.approximate_rows)
        self.sparse_updates = as_bool("sparse_updates", sparse_updates)
        if self.sparse_updates:
            check_sparse_updates(self._width, self.variable_dtype, self.embeddings_regularizer)
            self.supports_jit = False

    def _check_size(self, rows: float) -> None:
        # Keras's initializers hold three arrays of the matrix's size at once.
        check_matrix_fits(rows, self._width, self.variable_dtype, 3, self._SMALLER)

    def _row_settings(self) -> dict[str, Any]:
        settings = vars(self._scheme) | {"num_features": self.num_features or 1}
        settings["seed"] %= 2**64
        # A layer that does not hash can be given the codes that another one computed.
        spared = ["hashing"] if self._scheme.hashing else ["hashing", "seed", "num_features"]
        return {name: value for name, value in settings.items() if name not in spared}

    def _has_range(self) -> bool:
        return self._scheme.layout().max_key < 2**64 - 1

    def build(self, input_shape: Shape | None = None) -> None:
        if self.built:
            return
        layout = self._scheme.layout()
        # A product of several values near 0 would start at nothing and learn nothing.
        default = DefaultInitializer(
            layout.second_codebook_start if self.fusion == "product" else None
        )
        with tf.device("CPU") if self.sparse_updates else nullcontext():
            embeddings = self.add_weight(
                name="embeddings",
                shape=(layout.num_rows, self._width),
                initializer=self.embeddings_initializer or default,
                regularizer=self.embeddings_regularizer,
                constraint=self.embeddings_constraint,
                trainable=not self.sparse_updates,
                autocast=False,
            )
        self.embeddings = self._labelled(embeddings)
        if self.sparse_updates:
            self._updates = SparseUpdates(self.embeddings, self.name, self.embeddings_constraint)
            self._updates.trainable = self.trainable
        self._build_fusion()

    def _build_fusion(self) -> None:
        if self.fusion == "lstm":
            # Its orthogonal initializer cannot make bfloat16 weights.
            policy = "mixed_bfloat16" if self.variable_dtype == "bfloat16" else self.dtype_policy
            # With cuDNN it would turn XLA off on a GPU, and LiteRT's builtin ops lack its loop.
            options = {"use_cudnn": False, "unroll": self._target == "portable"}
            self._lstm = keras.layers.LSTM(self.output_dim, dtype=policy, name="lstm", **options)
            self._lstm.build((None, self._blocks, self.output_dim))

    def _check_id_dtype(self, dtype: tf.DType) -> None:
        if dtype == tf.string and not self._scheme.hashing:
            raise TypeError(
                f"{self.name} does not hash its IDs, so they must be integers, but these are "
                "strings; use a layer that hashes"
            )
        super()._check_id_dtype(dtype)

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        self._see(ids)
        return self._look_up(ids, weights, None, self.mask_value)

    def compute_output_spec(
        self, ids: keras.KerasTensor, weights: keras.KerasTensor | None = None
    ) -> keras.KerasTensor:
        self._see(ids)
        return self._output_spec(ids, weights)

    def _fuse(
        self, keys: tf.Tensor, fusion: str, combiner: str | None, **inputs: tf.Tensor | None
    ) -> tf.Tensor:
        if self.sparse_updates and in_xla():
            raise ValueError(
                f'XLA cannot compile "{self.name}", which has sparse_updates=True; pass '
                "jit_compile=False"
            )
        read = self._updates.lookup if self.sparse_updates else lookup
        with tf.device("CPU") if self.sparse_updates else beside(self.embeddings.value):
            matrix = read_matrix(self.embeddings.value)
            return read(matrix, keys, self._scheme, fusion, combiner, **inputs)

    def _embed(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        dtype = tf.float64 if self.variable_dtype == "float64" else tf.float32
        weights = None if batch.weights is None else tf.cast(batch.weights, dtype)
        inputs = {"features": batch.features, "mask_key": mask_key}
        if self.fusion != "lstm":
            inputs |= {"weights": weights, "row_splits": batch.row_splits}
            return self._fuse(keys, self.fusion, combiner, **inputs)

        blocks = self._fuse(keys, "concat", None, **inputs)
        sequences = tf.reshape(blocks, [-1, self._blocks, self.output_dim])
        if sequences.shape[0] == 0:  # Keras 3.12's LSTM fails on an empty batch.
            states = self._lstm(tf.pad(sequences, [[0, 1], [0, 0], [0, 0]]))[:0]
        else:
            states = self._lstm(sequences)
        return finish_lookup(tf.cast(states, dtype), keys, mask_key, batch, combiner)

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            **super().get_config(),
            "output_dim": self.output_dim,
            "fusion": self.fusion,
            "embeddings_initializer": serialize(self.embeddings_initializer),
            "embeddings_regularizer": serialize(self.embeddings_regularizer),
            "embeddings_constraint": serialize(self.embeddings_constraint),
            **({"sparse_updates": True} if self.sparse_updates else {}),
        }
