from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._frozen.frozen_layer import FrozenLayer
from tensorflow_bhe._frozen.quantize import quantize
from tensorflow_bhe._frozen.rows import Rows
from tensorflow_bhe._ops import hashed_lookup, stock
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding
from tensorflow_bhe.layers._id_embedding import Shape
from tensorflow_bhe.layers._matrix import check_matrix_fits
from tensorflow_bhe.layers._stock_lookup import weight_bytes


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenHashedEmbedding(FrozenLayer, HashedEmbedding):
    """What `bhe.freeze` makes of the three hashed layers."""

    _SMALLER = "a machine with more memory"

    def __init__(
        self,
        output_dim: int,
        scheme: dict[str, Any],
        storage: str,
        max_error: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dim, Scheme(**scheme), **kwargs)
        self._max_error = max_error
        # The op of live layers reads these.
        self._plain = storage in ("float32", "float64")
        if not self._plain:
            self._check_native_width(output_dim * (self._blocks if self.fusion == "lstm" else 1))
        layout = self._scheme.layout()
        # The weight, and the values on their way into it.
        check_matrix_fits(layout.approximate_rows, self._width, storage, 2, self._SMALLER)
        self._rows = Rows(self, (layout.num_rows, self._width), storage)
        self._labelled(self._rows.values)
        self.build()

    def _check_size(self, rows: float) -> None:
        """The size follows from the storage, so the constructor checks it."""

    @classmethod
    def of(cls, layer: HashedEmbedding, dtype: str | None, target: str) -> "FrozenHashedEmbedding":
        layer.build()
        frozen = cls(
            layer.output_dim,
            vars(layer._scheme),
            dtype or layer.variable_dtype,
            target=target,
            fusion=layer.fusion,
            **layer._input_options(),
            dtype=layer.dtype_policy,
            name=layer.name,
        )
        values = layer.embeddings.numpy()
        values = values.astype(np.float64 if values.itemsize == 8 else np.float32, copy=False)
        frozen._max_error = frozen._rows.fill(quantize(values, frozen._rows.storage, layer.name))
        if layer.fusion == "lstm":
            frozen._lstm.set_weights(layer._lstm.get_weights())
        return frozen

    def build(self, input_shape: Shape | None = None) -> None:
        if not self.built:
            self._build_fusion()

    def _fuse(
        self, keys: tf.Tensor, fusion: str, combiner: str | None, **inputs: tf.Tensor | None
    ) -> tf.Tensor:
        if not self._runs_native():
            dtype = tf.float64 if self.variable_dtype == "float64" else tf.float32
            with self._beside_weights():
                stored = self._rows.reader()

                def read(rows: tf.Tensor) -> tf.Tensor:
                    return tf.cast(stored(rows), dtype)

                return stock.fuse(read, keys, self._scheme, fusion, combiner, **inputs)
        storage = self._rows.storage
        if not self._plain:
            width = self._width * (self._blocks if fusion == "concat" else 1)
            attrs = {"storage": storage, "width": width, "fusion": fusion, **vars(self._scheme)}
            return self._native([], keys, combiner, inputs, kind="hashed", **attrs)
        if (weights := inputs.get("weights")) is not None:
            inputs["weights"] = tf.cast(weights, storage)
        with tf.device("CPU"):
            matrix = self._rows.tensors()[0]
            return hashed_lookup.lookup(matrix, keys, self._scheme, fusion, combiner, **inputs)

    def stats(self) -> dict[str, float]:
        """The bytes of the weights, and the most that freezing changed a value."""
        return {"bytes": weight_bytes(self), "max_error": self._max_error}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "scheme": dict(vars(self._scheme)),
            "storage": self._rows.storage,
            "max_error": self._max_error,
            "num_features": self.num_features,
        }
