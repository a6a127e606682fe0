import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._frozen.frozen_layer import FrozenLayer
from tensorflow_bhe._frozen.quantize import quantize
from tensorflow_bhe._frozen.rows import Rows, assign_bits, constant_weight, read_rows
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._learned import lookup
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe.layers import LearnedCodeEmbedding
from tensorflow_bhe.layers._stock_lookup import flat


@shared
def _read(
    layout: Layout, storage: str, names: tuple[str, ...], keys: tf.Tensor, *weights: tf.Tensor
) -> tf.Tensor:
    parts = dict(zip(names, weights, strict=True))

    def reader(name: str) -> Callable[[tf.Tensor], tf.Tensor]:
        if name in parts:
            return functools.partial(tf.gather, parts[name])
        values, scales = parts[f"{name}_values"], parts.get(f"{name}_scales")
        return lambda rows: read_rows(values, scales, rows, rows, storage)

    return lookup.read(layout, parts.__getitem__, reader, keys)


class _Matrices:
    """Keeps Keras and TensorFlow from wrapping this dict in their trackers."""

    def __init__(self) -> None:
        self.by_name: dict[str, Rows] = {}


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenLearnedCodeEmbedding(FrozenLayer, LearnedCodeEmbedding):
    """What `bhe.freeze` makes of learned codes. The floats that are gathered take `storage`."""

    def __init__(
        self, output_dim: int, *, storage: str, max_error: float = 0.0, **kwargs: Any
    ) -> None:
        # The base's constructor makes the weights, and needs these for it.
        self.__dict__.update(_storage=storage, _max_error=max_error, _matrices=_Matrices())
        super().__init__(output_dim, **kwargs)
        self._check_native_width(output_dim)

    @classmethod
    def of(
        cls, layer: LearnedCodeEmbedding, dtype: str | None, target: str
    ) -> "FrozenLearnedCodeEmbedding":
        config = LearnedCodeEmbedding.get_config(layer)
        config |= {"gain": 1.0, "embeddings_regularizer": None, "embeddings_constraint": None}
        frozen = cls(**config, storage=dtype or "float32", target=target)
        for weight in layer.weights:
            values = layer._whole(weight.name).numpy()
            if rows := frozen._matrices.by_name.get(weight.name):
                error = rows.fill(quantize(values, rows.storage, layer.name))
                frozen._max_error = max(frozen._max_error, error)
            else:
                assign_bits(getattr(frozen, f"_{weight.name}"), values)
        return frozen

    def _add(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        if dtype == "float32" and name in ("codebooks", "slice_codebooks", "values"):
            count, width = shape
            rows = Rows(self, (count, width), self._storage, prefix=f"{name}_")
            self._matrices.by_name[name] = rows
        elif dtype == "float32":
            super()._add(name, shape, dtype)
        else:
            constant_weight(self, name, shape, dtype)

    def _fused(self, keys: tf.Tensor, combiner: str | None, **optional: Any) -> tf.Tensor:
        sizes = self._sizes.numbers()
        return self._native(sizes, keys, combiner, optional, kind="learned", storage=self._storage)

    def _decoded(self, keys: tf.Tensor) -> tf.Tensor:
        parts = self._parts()
        return _read(self._sizes, self._storage, tuple(parts), keys, *parts.values())

    def _vectors(self, keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
        if self._runs_native():
            padded = mask_key if hasattr(self, "_padding") else None
            return self._fused(flat(keys), None, mask_key=padded)
        with self._beside_weights():
            return super()._vectors(keys, mask_key)

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        if not (self._runs_native() and self._zero_masked):
            return super()._read(keys, mask_key, batch, combiner)
        pooling = {"weights": batch.weights, "row_splits": batch.row_splits}
        return self._fused(keys, combiner, mask_key=mask_key, **pooling)

    def stats(self) -> dict[str, Any]:
        """Also the most that freezing changed a stored value."""
        return {**super().stats(), "max_error": self._max_error}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "storage": self._storage, "max_error": self._max_error}
