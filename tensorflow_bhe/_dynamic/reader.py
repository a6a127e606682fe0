"""What the variable and the layer over it share: calls that take `blocknums`."""

from typing import TYPE_CHECKING, Any

import keras
import tensorflow as tf

from tensorflow_bhe._batch import Batch
from tensorflow_bhe._id_embedding import IdEmbedding
from tensorflow_bhe._keys import AnyTensor, as_tensor, cast_or_fail
from tensorflow_bhe._placement import in_xla

if TYPE_CHECKING:
    from tensorflow_bhe._dynamic.variable import DynamicDimensionVariable


def as_blocknums(blocknums: Any) -> AnyTensor:
    blocknums = as_tensor(blocknums)
    if blocknums.dtype.is_integer:
        with tf.device("CPU"):
            return tf.cast(blocknums, tf.int64)
    message = f"blocknums must be integers, but these are {blocknums.dtype.name}; cast them"
    if tf.executing_eagerly() or not blocknums.dtype.is_floating:
        raise TypeError(message)
    return cast_or_fail(blocknums, message)


class TableReader(IdEmbedding):
    def __init__(self, output_dim: int, **kwargs: Any) -> None:
        super().__init__(output_dim, **kwargs)
        self.supports_jit = False

    def _variable(self) -> "DynamicDimensionVariable":
        raise NotImplementedError

    def _check_blocknums(self, blocknums: Any) -> None:
        variable = self._variable()
        if variable.policy is None and blocknums is None:
            raise ValueError(
                f'"{variable.name}" has no policy, so pass blocknums to say how many blocks each '
                "ID reads, or make it with policy=bhe.FrequencyPolicy()"
            )
        if variable.policy is not None and blocknums is not None:
            raise ValueError(
                f'"{variable.name}" has a policy that chooses the widths, so pass no blocknums, '
                "or make it with policy=None"
            )

    def _check_id_dtype(self, dtype: tf.DType) -> None:
        super()._check_id_dtype(dtype)
        self._variable()._check_key_dtype(dtype)

    def _to_keys(self, ids: tf.Tensor) -> tf.Tensor:
        if in_xla():
            raise ValueError(
                f'XLA cannot compile the dynamic table "{self._variable().name}"; pass '
                "jit_compile=False, or look it up outside the compiled function"
            )
        # The table is on the host, so keys made on a GPU would only have to come back.
        with tf.device("CPU"):
            return self._variable()._in_key_range(super()._to_keys(ids))

    def call(
        self, ids: AnyTensor, blocknums: Any = None, weights: AnyTensor | None = None
    ) -> AnyTensor:
        return self._call_with_mask(ids, blocknums, weights, self.mask_value)

    def _call_with_mask(
        self,
        ids: AnyTensor,
        blocknums: Any,
        weights: AnyTensor | None,
        mask_value: int | str | None,
    ) -> AnyTensor:
        self._check_blocknums(blocknums)
        blocknums = None if blocknums is None else as_blocknums(blocknums)
        return self._look_up(ids, weights, blocknums, mask_value)

    def _embed(self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch) -> tf.Tensor:
        return self._variable()._read(keys, mask_key, batch, self.combiner)

    def compute_output_spec(
        self,
        ids: keras.KerasTensor,
        blocknums: Any = None,
        weights: keras.KerasTensor | None = None,
    ) -> keras.KerasTensor:
        self._check_blocknums(blocknums)
        if isinstance(blocknums, keras.KerasTensor) and not tf.as_dtype(blocknums.dtype).is_integer:
            raise TypeError(
                f'blocknums are {blocknums.dtype}; give their keras.Input dtype="int32"'
            )
        return self._output_spec(ids, weights)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # The policy and the optimizer, which the constructor takes only as objects.
        objects = {name: config[name] for name in ("policy", "optimizer")}
        return cls(**config | keras.saving.deserialize_keras_object(objects))
