"""What every layer of the package does with its input, whatever holds the vectors."""

from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_64_bits, as_count, one_of
from tensorflow_bhe._inputs.batch import Batch, make_batch
from tensorflow_bhe._inputs.keys import (
    AnyTensor,
    as_tensor,
    cast_or_fail,
    is_id_dtype,
    stock_string_keys,
    to_keys,
    wrong_dtype_message,
)
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._ops.placement import warn_if_a_gpu_goes_unused
from tensorflow_bhe._ops.words import cannot_raise
from tensorflow_bhe.layers._id_mask import IdMask, mask_key
from tensorflow_bhe.layers._keras_2 import SeenByKeras2, join_calling_model, refuse_symbolic
from tensorflow_bhe.layers._target import check_portable_ids, dialect_of

Shape = tuple[int | None, ...]


class IdEmbedding(SeenByKeras2):
    """Handles layouts, ID types, masks and shapes. A subclass supplies `call` and `_embed`."""

    # What the layer is frozen for, or None if it needs the ops of training.
    _target: Any = None

    def __init__(
        self,
        output_dim: int,
        *,
        combiner: str | None = None,
        mask_value: int | str | None = None,
        num_features: int | None = None,
        **kwargs: Any,
    ) -> None:
        if keras.config.backend() != "tensorflow":
            raise RuntimeError(
                f"tensorflow_bhe's layers need Keras's TensorFlow backend, but the backend is "
                f'"{keras.config.backend()}"; set KERAS_BACKEND=tensorflow before importing Keras'
            )
        warn_if_a_gpu_goes_unused()
        # Under mixed precision Keras would round the weights of the IDs to 16 bits.
        super().__init__(**{"autocast": False, **kwargs})
        if not tf.as_dtype(self.variable_dtype).is_floating:
            raise ValueError(
                f"dtype = {self.variable_dtype!r}, but a layer's dtype is that of its vectors; "
                "give the type of the IDs to keras.Input"
            )
        self.output_dim = as_count("output_dim", output_dim)
        self.combiner = one_of("combiner", combiner, (None, "sum", "mean", "sqrtn"))
        self.num_features = None if num_features is None else as_count("num_features", num_features)
        if isinstance(mask_value, str | bytes):
            try:
                mask_value = str(tf.compat.as_str(mask_value))
            except UnicodeDecodeError:
                raise ValueError(f"mask_value = {mask_value!r} cannot be saved; use text") from None
        elif mask_value is not None:
            as_64_bits("mask_value", mask_value)
            mask_value = int(mask_value)
        self.mask_value = mask_value
        if type(self).compute_mask is IdEmbedding.compute_mask:
            # Otherwise Keras warns that an incoming mask is dropped, as it does for its Embedding.
            self.supports_masking = mask_value is not None and self.combiner is None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_symbolic(self, (args, kwargs))
        return super().__call__(*args, **kwargs)

    def _embed(self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch) -> tf.Tensor:
        """Returns a vector for each key or, with a combiner, for each bag."""
        raise NotImplementedError

    def _other_kind(self, dtype: tf.DType, strings: bool) -> bool:
        """Whether IDs of `dtype` are not what it takes. A portable layer gets strings' keys."""
        return bool(dtype == tf.string) != strings and self._target != "portable"

    def _check_id_dtype(self, dtype: tf.DType) -> None:
        if not is_id_dtype(dtype):
            raise TypeError(wrong_dtype_message(dtype))
        strings = dtype == tf.string
        if self.mask_value is not None and self._other_kind(
            dtype, isinstance(self.mask_value, str)
        ):
            raise TypeError(
                f"mask_value = {self.mask_value!r} can never match {dtype.name} IDs; "
                f"use {'a string' if strings else 'an integer'}"
            )

    def _check_input(self, shape: Shape, weighted: bool) -> None:
        if weighted and self.combiner is None:
            raise ValueError('weights need a combiner; give the layer "sum", "mean" or "sqrtn"')
        axes = ["batch"] if self.combiner or self.num_features else []
        axes += [f"num_features={self.num_features}"] if self.num_features else []
        axes += ["IDs to pool"] if self.combiner else []
        if len(shape) < len(axes) or (
            self.num_features and shape[1] not in (None, self.num_features)
        ):
            raise ValueError(
                f"the IDs have shape {shape}, but this layer needs the axes [{', '.join(axes)}]; "
                "reshape them"
            )

    def _to_keys(self, ids: tf.Tensor) -> tf.Tensor:
        if ids.dtype.is_floating and not tf.executing_eagerly() and not cannot_raise():
            return cast_or_fail(ids, wrong_dtype_message(ids.dtype))
        self._check_id_dtype(ids.dtype)
        return to_keys(ids, self._string_keys)

    def _string_keys(self, ids: tf.Tensor) -> tf.Tensor:
        return stock_string_keys(ids) if self._target == "tensorflow" else ops.bhe_string_keys(ids)

    def _look_up(
        self,
        ids: AnyTensor,
        weights: AnyTensor | None,
        blocknums: AnyTensor | None,
        mask_value: int | str | None,
    ) -> AnyTensor:
        join_calling_model(self)
        if ids.shape.rank is not None:
            self._check_input(tuple(ids.shape), weights is not None)
        elif self.combiner or self.num_features or weights is not None:
            raise ValueError("the rank of the IDs is unknown; set it with tf.ensure_shape")
        with dialect_of(self, ids):
            pooled = self.combiner is not None
            batch = make_batch(ids, weights, pooled, self.num_features, blocknums)
            vectors = self._embed(self._to_keys(batch.ids), mask_key(mask_value), batch)
        return batch.restore(tf.cast(vectors, self.compute_dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*(input_shape[:-1] if self.combiner else input_shape), self.output_dim)

    def _output_spec(
        self, ids: keras.KerasTensor, weights: keras.KerasTensor | None
    ) -> keras.KerasTensor:
        if self._target == "portable":
            check_portable_ids(self.name, ids)
        self._check_id_dtype(tf.as_dtype(ids.dtype))
        self._check_input(ids.shape, weights is not None)
        shape = self.compute_output_shape(ids.shape)
        if self.num_features:
            shape = (shape[0], self.num_features, *shape[2:])
        ragged = getattr(ids, "ragged", False) and (not self.combiner or None in shape[1:])
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if self.mask_value is None or self.combiner is not None:
            return None
        symbolic = isinstance(inputs, keras.KerasTensor)
        return IdMask(self.mask_value)(inputs if symbolic else as_tensor(inputs))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "combiner": self.combiner,
            "mask_value": self.mask_value,
        }
