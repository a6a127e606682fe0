from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._frozen.rows import Rows
from tensorflow_bhe.layers import LearnedCodeEmbedding


class _Matrices:
    """Keeps Keras and TensorFlow from wrapping this dict in their trackers."""

    def __init__(self) -> None:
        self.by_name: dict[str, Rows] = {}


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenLearnedCodeEmbedding(LearnedCodeEmbedding):
    """What `bhe.freeze` makes of learned codes. The floats that are gathered take `storage`."""

    def __init__(
        self, output_dim: int, *, storage: str, max_error: float = 0.0, **kwargs: Any
    ) -> None:
        # The base's constructor makes the weights, and needs these for it.
        self.__dict__.update(_storage=storage, _max_error=max_error, _matrices=_Matrices())
        super().__init__(output_dim, **kwargs)

    @classmethod
    def of(cls, layer: LearnedCodeEmbedding, dtype: str | None) -> "FrozenLearnedCodeEmbedding":
        config = LearnedCodeEmbedding.get_config(layer)
        frozen = cls(**config, storage=dtype or "float32")
        for weight in layer.weights:
            if rows := frozen._matrices.by_name.get(weight.name):
                frozen._max_error = max(frozen._max_error, rows.fill(weight.numpy()))
            else:
                getattr(frozen, f"_{weight.name}").assign(weight.value)
        return frozen

    def _add(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        if dtype != "float32" or name not in ("codebooks", "slice_codebooks", "values"):
            return super()._add(name, shape, dtype)
        count, width = shape
        self._matrices.by_name[name] = Rows(
            self,
            (count, width),
            self._storage,
            num_groups=count,
            prefix=f"{name}_",
            dtype=tf.float32,
        )

    def _gather(self, name: str, rows: tf.Tensor) -> tf.Tensor:
        matrix = self._matrices.by_name.get(name)
        return matrix.read(rows) if matrix else super()._gather(name, rows)

    def stats(self) -> dict[str, Any]:
        """Also the most that freezing changed a stored value."""
        return {**super().stats(), "max_error": self._max_error}

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "storage": self._storage, "max_error": self._max_error}
