"""What every layer of the package does with its input, whatever holds the vectors."""

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_checkpoints import checkpoint_containers
from tensorflow_bhe._compat.keras_inputs import note_model_inputs
from tensorflow_bhe._compat.keras_models import add_constant_loss
from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import as_combiner, as_count, as_mask_value
from tensorflow_bhe._inputs.batch import Batch, make_batch
from tensorflow_bhe._inputs.features import Feature, Features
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
from tensorflow_bhe._ops.placement import on_gpu, warn_if_a_gpu_goes_unused
from tensorflow_bhe._ops.pooling import pool, unmasked
from tensorflow_bhe._ops.words import cannot_raise
from tensorflow_bhe.layers._changed_ids import refusing_changed_ids
from tensorflow_bhe.layers._id_mask import IdMask, feature_mask, mask_key
from tensorflow_bhe.layers._keras_2 import SeenByKeras2, join_calling_model, refuse_symbolic
from tensorflow_bhe.layers._named_lookup import (
    Column,
    given_names,
    joined_keys,
    look_up_columns,
    naming,
)
from tensorflow_bhe.layers._target import check_portable_ids, dialect_of

Shape = tuple[int | None, ...]


class IdEmbedding(SeenByKeras2):
    """Handles layouts, ID types, masks and shapes. A subclass supplies `call` and `_embed`."""

    # What the layer is frozen for, or None if it needs the ops of training.
    _target: Any = None
    # Whether all named features go in one lookup.
    _joins_features = True
    # Whether its keys go to a table on the host, so that they are best made there.
    _keys_on_host = False

    def __init__(
        self,
        output_dim: int,
        *,
        combiner: str | None = None,
        mask_value: int | str | None = None,
        num_features: int | None = None,
        features: Any = None,
        penalty: float = 0.0,
        **kwargs: Any,
    ) -> None:
        if keras.config.backend() != "tensorflow":
            raise RuntimeError(
                f"tensorflow_bhe's layers need Keras's TensorFlow backend, but the backend is "
                f'"{keras.config.backend()}"; set KERAS_BACKEND=tensorflow before importing Keras'
            )
        warn_if_a_gpu_goes_unused()
        note_model_inputs()
        checkpoint_containers()
        # Under mixed precision Keras would round the weights of the IDs to 16 bits.
        super().__init__(**{"autocast": False, **kwargs})
        if not tf.as_dtype(self.variable_dtype).is_floating:
            raise ValueError(
                f"dtype = {self.variable_dtype!r}, but a layer's dtype is that of its vectors; "
                "give the type of the IDs to keras.Input"
            )
        self._penalty = 0.0
        self._add_penalty(penalty)
        self.output_dim = as_count("output_dim", output_dim)
        self.combiner, self.mask_value = as_combiner(combiner), as_mask_value(mask_value)
        self.num_features = None if num_features is None else as_count("num_features", num_features)
        self.features: Features | None = None
        masks = mask_value is not None and self.combiner is None
        if features is not None:
            if num_features is not None:
                raise ValueError(
                    f"num_features = {num_features} is for one stacked tensor, and features for a "
                    "dict; drop one of them"
                )
            self.features = Features(features, self.combiner, self.mask_value)
            self.combiner = self.mask_value = None  # Each feature now has its own.
            masks = any(x.combiner or x.mask_value is not None for x in self.features.values())
        self._masks = masks
        if type(self).compute_mask is IdEmbedding.compute_mask:
            # Otherwise Keras warns that an incoming mask is dropped, as it does for its Embedding.
            self.supports_masking = masks

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_symbolic(self, (args, kwargs))
        if args and isinstance(args[0], dict) and list in map(type, args[0].values()):
            ids = {name: as_tensor(x) if type(x) is list else x for name, x in args[0].items()}
            args = (ids, *args[1:])  # Keras would take each number for an input of its own.
        return super().__call__(*args, **kwargs)

    def _add_penalty(self, penalty: float) -> None:
        """In a frozen or compressed layer, what regularizers that are gone added to the loss."""
        if penalty:
            self._penalty += penalty
            add_constant_loss(self, penalty)

    def _embed(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        """Returns a vector for each key or, with a combiner, for each bag. It is not "max"."""
        raise NotImplementedError

    def _spaces(self) -> dict[str, str]:
        """Of its named features, if any, as saved weights record them."""
        return {} if self.features is None else self.features.spaces

    def _input_options(self) -> dict[str, Any]:
        """The arguments with which a layer that stands in for this one takes the same input."""
        names = "combiner", "mask_value", "num_features", "features"
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def _other_kind(self, dtype: tf.DType, strings: bool) -> bool:
        """Whether IDs of `dtype` are not what it takes. A portable layer gets strings' keys."""
        return bool(dtype == tf.string) != strings and self._target != "portable"

    def _check_id_dtype(self, dtype: tf.DType) -> None:
        if not is_id_dtype(dtype):
            raise TypeError(wrong_dtype_message(dtype))
        self._check_mask_type(dtype, self.mask_value)

    def _check_mask_type(self, dtype: tf.DType, mask_value: int | str | None) -> None:
        if mask_value is not None and self._other_kind(dtype, isinstance(mask_value, str)):
            raise TypeError(
                f"mask_value = {mask_value!r} can never match {dtype.name} IDs; "
                f"use {'a string' if dtype == tf.string else 'an integer'}"
            )

    def _check_input(self, shape: Shape, weighted: bool, combiner: str | None) -> None:
        if weighted and combiner is None:
            owner = "layer" if self.features is None else "feature"
            raise ValueError(
                f'weights need a combiner; give the {owner} "sum", "mean", "sqrtn" or "max"'
            )
        axes = ["batch"] if combiner or self.num_features else []
        axes += [f"num_features={self.num_features}"] if self.num_features else []
        axes += ["IDs to pool"] if combiner else []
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

    def _is_named(self, ids: Any) -> bool:
        return self.features is not None or isinstance(ids, Mapping)

    def _batch(self, ids: AnyTensor, weights: Any, blocknums: Any, combiner: str | None) -> Batch:
        if ids.shape.rank is not None:
            self._check_input(tuple(ids.shape), weights is not None, combiner)
        elif combiner or self.num_features or weights is not None:
            raise ValueError("the rank of the IDs is unknown; set it with tf.ensure_shape")
        return make_batch(ids, weights, combiner is not None, self.num_features, blocknums)

    @refusing_changed_ids
    def _look_up(self, ids: Any, weights: Any, blocknums: Any, mask_value: int | str | None) -> Any:
        join_calling_model(self)
        with dialect_of(self, ids):
            if self._is_named(ids):
                return self._look_up_named(ids, weights, blocknums)
            batch = self._batch(ids, weights, blocknums, self.combiner)
            keys, masked = self._to_keys(batch.ids), mask_key(mask_value)
            if self.combiner != "max":
                vectors = self._embed(keys, masked, batch, self.combiner)
            else:
                each = self._embed(
                    keys, masked, replace(batch, weights=None, row_splits=None), None
                )
                weights = None if weights is None else tf.cast(batch.weights, each.dtype)
                vectors = pool(each, "max", unmasked(keys, masked), weights, batch.row_splits)
        return batch.restore(tf.cast(vectors, self.compute_dtype))

    def _flat_blocknums(self, blocknums: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        """One for each key. Only a layer that takes `blocknums` needs this."""
        raise NotImplementedError

    def _column(self, name: str, ids: Any, weights: Any, blocknums: Any) -> Column:
        assert self.features is not None
        feature, ids = self.features[name], as_tensor(ids)
        batch = self._batch(ids, weights, blocknums, feature.combiner)
        keys = self._to_keys(batch.ids)
        if is_id_dtype(ids.dtype):
            self._check_mask_type(ids.dtype, feature.mask_value)
        blocknums = None if blocknums is None else self._flat_blocknums(batch.blocknums, keys)
        origin = self.features.origins[name]
        return Column(
            batch, keys, mask_key(feature.mask_value), origin, feature.combiner, blocknums
        )

    def _look_up_named(self, ids: Any, weights: Any, blocknums: Any) -> dict[str, AnyTensor]:
        columns = {}
        for name in given_names(self.name, self.features, ids, weights=weights):
            with naming(name):
                extras = ((each or {}).get(name) for each in (weights, blocknums))
                columns[name] = self._column(name, ids[name], *extras)
        # Stock ops pool after the lookup anyway, and are best at it one feature at a time.
        fused = self._target in (None, "native") and not in_xla()
        dtype = tf.float64 if self.variable_dtype == "float64" else tf.float32
        vectors, every = [], list(columns.values())
        for group in [every] if self._joins_features else [[each] for each in every]:
            with tf.device("CPU") if self._keys_on_host else nullcontext():
                keys = joined_keys(group, native=fused and (self._keys_on_host or not on_gpu()))
            vectors += look_up_columns(group, keys, self._embed, fused, dtype)
        by_name = dict(zip(columns, vectors, strict=True))
        return {
            name: columns[name].batch.restore(tf.cast(by_name[name], self.compute_dtype))
            for name in ids
        }

    def _shape_of(self, shape: Shape, combiner: str | None) -> Shape:
        return (*(shape[:-1] if combiner else shape), self.output_dim)

    def _given_features(self, ids: Any, weights: Any = None) -> dict[str, Feature]:
        given_names(self.name, self.features, ids, weights=weights)
        assert self.features is not None
        return {name: self.features[name] for name in ids}

    def compute_output_shape(self, input_shape: Any) -> Any:
        if not self._is_named(input_shape):
            return self._shape_of(input_shape, self.combiner)
        features = self._given_features(input_shape).items()
        return {name: self._shape_of(input_shape[name], x.combiner) for name, x in features}

    def _spec_of(
        self, ids: keras.KerasTensor, weighted: bool, combiner: str | None
    ) -> keras.KerasTensor:
        if self._target == "portable":
            check_portable_ids(self.name, ids)
        self._check_id_dtype(tf.as_dtype(ids.dtype))
        self._check_input(ids.shape, weighted, combiner)
        shape = self._shape_of(ids.shape, combiner)
        if self.num_features:
            shape = (shape[0], self.num_features, *shape[2:])
        ragged = getattr(ids, "ragged", False) and (not combiner or None in shape[1:])
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def _output_spec(self, ids: Any, weights: Any) -> Any:
        if not self._is_named(ids):
            return self._spec_of(ids, weights is not None, self.combiner)
        specs = {}
        for name, feature in self._given_features(ids, weights).items():
            with naming(name):
                weighted = (weights or {}).get(name) is not None
                specs[name] = self._spec_of(ids[name], weighted, feature.combiner)
                self._check_mask_type(tf.as_dtype(ids[name].dtype), feature.mask_value)
        return specs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if self.features is not None:
            features = self._given_features(inputs).items()
            return {name: feature_mask(x, inputs[name]) for name, x in features}
        if self.mask_value is None or self.combiner is not None:
            return None
        symbolic = isinstance(inputs, keras.KerasTensor)
        return IdMask(self.mask_value)(inputs if symbolic else as_tensor(inputs))

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "combiner": self.combiner,
            "mask_value": self.mask_value,
            **({} if self.features is None else {"features": self.features.config()}),
            **({"penalty": self._penalty} if self._penalty else {}),
        }
