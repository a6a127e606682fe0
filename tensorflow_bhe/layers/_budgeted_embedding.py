"""What an adaptive layer does with its input, live or frozen."""

from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import as_in_range
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.keys import AnyTensor, feature_keys
from tensorflow_bhe._ops.native import core
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._xla_choice import XlaChoice

_MAX_FEATURES = 2**20


class BudgetedEmbedding(XlaChoice, IdEmbedding):
    """A subclass holds the vectors, and supplies `_read`."""

    def __init__(self, output_dim: int, **kwargs: Any) -> None:
        super().__init__(as_in_range("output_dim", output_dim, 1, core.MAX_TABLE_WIDTH), **kwargs)
        if self.num_features is not None:
            as_in_range("num_features", self.num_features, 1, _MAX_FEATURES)
        self.supports_jit = False
        self._keys_on_host = self._target is None

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths that an ID's own row can have."""
        return tuple(core.own_widths(self.output_dim))

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        raise NotImplementedError

    def _has_range(self) -> bool:
        return False

    def _embed(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        if batch.features is not None and self.num_features is not None:
            with tf.device("CPU") if self._keys_on_host else nullcontext():
                keys = feature_keys(keys, batch.features, self.num_features, mask_key)
        return self._read(keys, mask_key, batch, combiner)

    def _to_keys(self, ids: tf.Tensor) -> tf.Tensor:
        if self._target is not None:
            return super()._to_keys(ids)
        if in_xla():
            raise ValueError(
                f'XLA cannot compile the adaptive layer "{self.name}"; pass jit_compile=False, '
                "call it outside the compiled function, or freeze it"
            )
        with tf.device("CPU"):
            return super()._to_keys(ids)

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        self._see(ids)
        return self._look_up(ids, weights, None, self.mask_value)

    def compute_output_spec(
        self, ids: keras.KerasTensor, weights: keras.KerasTensor | None = None
    ) -> keras.KerasTensor:
        self._see(ids)
        return self._output_spec(ids, weights)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "output_dim": self.output_dim,
            "num_features": self.num_features,
        }
