"""The shell of every layer. It turns IDs into a `Lookup`, which its reader answers."""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tensorflow_bhe._compat.base_layer import BaseLayer
from tensorflow_bhe._compat.keras_checkpoints import checkpoint_containers
from tensorflow_bhe._compat.keras_inputs import note_model_inputs
from tensorflow_bhe._compat.keras_models import add_constant_loss
from tensorflow_bhe._compat.keras_weights import keeps_refusal
from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import as_combiner, as_count, as_mask_value
from tensorflow_bhe._inputs.batch import Batch, make_batch
from tensorflow_bhe._inputs.features import Features
from tensorflow_bhe._inputs.id_rule import is_other_kind
from tensorflow_bhe._inputs.keys import (
    AnyTensor,
    as_tensor,
    feature_keys,
    is_id_dtype,
    stock_string_keys,
)
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._ops.placement import warn_if_a_gpu_goes_unused
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.reader import Reader
from tensorflow_bhe.layers._changed_ids import refusing_changed_ids
from tensorflow_bhe.layers._id_mask import IdMask, feature_mask, mask_key
from tensorflow_bhe.layers._joint_lookup import joint_vectors
from tensorflow_bhe.layers._keras_2 import join_calling_model, refuse_symbolic
from tensorflow_bhe.layers._named_lookup import Column, given_features, look_up_columns, naming
from tensorflow_bhe.layers._target import check_portable_ids, dialect_of
from tensorflow_bhe.layers._xla_choice import note_kinds, suits_xla

Shape = tuple[int | None, ...]
# The entries of a config that are the shell's. The rest are the reader's.
_INPUT_OPTIONS = "combiner", "mask_value", "num_features", "features"
_OPTIONS = {*_INPUT_OPTIONS, "penalty", "name", "trainable", "dtype", "activity_regularizer"}


class IdEmbedding(BaseLayer):
    """Handles layouts, named features, masks, weights and shapes. A subclass calls `_hold` once."""

    _reader: Reader
    # In a layer that `freeze` or `compress` makes, this makes the reader from its config.
    _reader_from: ClassVar[Any] = None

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
        if type(self).compute_mask is IdEmbedding.compute_mask:
            # Otherwise Keras warns that an incoming mask is dropped, as it does for its Embedding.
            self.supports_masking = masks

    def _hold(self, reader: Reader, built: bool = True) -> None:
        self._reader = reader
        reader.attach(self)
        self.built = built

    @classmethod
    def _holding(cls, reader: Reader, **options: Any) -> Any:
        layer = cls.__new__(cls)
        IdEmbedding.__init__(layer, reader.width, **options)
        layer._hold(reader)
        return layer

    def _options(self) -> dict[str, Any]:
        """The arguments with which a layer that stands in for this one takes the same input."""
        names = *_INPUT_OPTIONS, "name", "trainable", "activity_regularizer"
        options = {name: getattr(self, name) for name in names}
        return options | {"dtype": self.dtype_policy, "penalty": self._penalty}

    def _add_penalty(self, penalty: float) -> None:
        """In a frozen or compressed layer, what regularizers that are gone added to the loss."""
        if penalty:
            self._penalty += penalty
            add_constant_loss(self, penalty)

    # A call.

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        refuse_symbolic(self, (args, kwargs))
        if args and isinstance(args[0], dict) and list in map(type, args[0].values()):
            ids = {name: as_tensor(x) if type(x) is list else x for name, x in args[0].items()}
            args = (ids, *args[1:])  # Keras would take each number for an input of its own.
        return super().__call__(*args, **kwargs)

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        note_kinds(self._reader, ids)
        return self._look_up(
            self._reader.ids.opened(ids, self.name), weights, None, self.mask_value
        )

    @refusing_changed_ids
    def _look_up(self, ids: Any, weights: Any, blocknums: Any, mask_value: int | str | None) -> Any:
        join_calling_model(self)
        with dialect_of(self, ids):
            if self._is_named(ids):
                return self._look_up_named(ids, weights, blocknums)
            joint = None if weights is not None else joint_vectors(self, ids, self._string_keys)
            if joint is not None:
                return tf.cast(joint, self.compute_dtype)
            batch = self._batch(ids, weights, blocknums, self.combiner)
            lookup = self._lookup(batch, self.combiner, mask_value)
            if self.combiner == "max":
                vectors = lookup.pooled(self._reader.read(lookup.unpooled()))
            else:
                vectors = self._reader.read(lookup)
        return batch.restore(tf.cast(vectors, self.compute_dtype))

    def _look_up_named(self, ids: Any, weights: Any, blocknums: Any) -> dict[str, AnyTensor]:
        batches, columns, features = {}, [], given_features(self, ids, weights=weights)
        assert self.features is not None
        for name, feature in features.items():
            with naming(name):
                weight, blocks = ((each or {}).get(name) for each in (weights, blocknums))
                batches[name] = self._batch(as_tensor(ids[name]), weight, blocks, feature.combiner)
                lookup = self._lookup(batches[name], feature.combiner, feature.mask_value)
                columns.append(Column.of(lookup, self.features.origins[name], self._reader))
        dtype = tf.float64 if self.variable_dtype == "float64" else tf.float32
        vectors = dict(zip(batches, look_up_columns(columns, self._reader, dtype), strict=True))
        return {x: batches[x].restore(tf.cast(vectors[x], self.compute_dtype)) for x in ids}

    def _is_named(self, ids: Any) -> bool:
        return self.features is not None or isinstance(ids, Mapping)

    def _batch(self, ids: AnyTensor, weights: Any, blocknums: Any, combiner: str | None) -> Batch:
        if ids.shape.rank is not None:
            self._check_input(tuple(ids.shape), weights is not None, combiner)
        elif combiner or self.num_features or weights is not None:
            raise ValueError("the rank of the IDs is unknown; set it with tf.ensure_shape")
        return make_batch(ids, weights, combiner is not None, self.num_features, blocknums)

    def _lookup(self, batch: Batch, combiner: str | None, mask_value: int | str | None) -> Lookup:
        reader, features, masked = self._reader, batch.features, mask_key(mask_value)
        if reader.host_table and in_xla():
            raise ValueError(
                f'XLA cannot compile the {reader.host_table} "{reader.layer.name}"; pass '
                "jit_compile=False, look it up outside the compiled function, or freeze it"
            )
        # Keys that were made on a GPU would only have to come back to the table.
        with tf.device("CPU") if reader.host_table else nullcontext():
            unchecked = reader.checks_rows and masked is None
            keys = reader.ids.keys(batch.ids, reader.layer.name, self._string_keys, unchecked)
            if features is not None and not reader.hashes_features:
                keys, features = feature_keys(keys, features, self.num_features or 1, masked), None
        self._check_mask_type(batch.ids.dtype, mask_value)
        extras = batch.weights, batch.row_splits, features, batch.blocknums
        return Lookup(keys, masked, combiner, *extras)

    def _string_keys(self, ids: tf.Tensor) -> tf.Tensor:
        is_stock = self._reader.target == "tensorflow"
        return (stock_string_keys if is_stock else ops.bhe_string_keys)(ids)

    def _check_mask_type(self, dtype: tf.DType, mask_value: int | str | None) -> None:
        if mask_value is None or not is_id_dtype(dtype):
            return
        if is_other_kind(dtype, isinstance(mask_value, str), self._reader.target == "portable"):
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

    # What Keras asks of a symbolic call.

    def _shape_of(self, shape: Shape, combiner: str | None) -> Shape:
        return (*(shape[:-1] if combiner else shape), self.output_dim)

    def compute_output_shape(self, input_shape: Any) -> Any:
        if not self._is_named(input_shape):
            return self._shape_of(input_shape, self.combiner)
        features = given_features(self, input_shape).items()
        return {name: self._shape_of(input_shape[name], x.combiner) for name, x in features}

    def _spec_of(self, ids: keras.KerasTensor, weighted: bool, options: Any) -> keras.KerasTensor:
        """`options` is the feature or the layer."""
        reader, dtype, combiner = self._reader, tf.as_dtype(ids.dtype), options.combiner
        if reader.target == "portable":
            check_portable_ids(self.name, ids)
        if reader.ids.lookup is None:  # Otherwise the type is that of row numbers.
            reader.ids.check_type(dtype, reader.layer.name, reader.target == "portable")
            self._check_mask_type(dtype, options.mask_value)
        self._check_input(ids.shape, weighted, combiner)
        shape = self._shape_of(ids.shape, combiner)
        if self.num_features:
            shape = (shape[0], self.num_features, *shape[2:])
        ragged = getattr(ids, "ragged", False) and (not combiner or None in shape[1:])
        return keras.KerasTensor(shape, self.compute_dtype, ragged=ragged)

    def compute_output_spec(self, ids: Any, weights: Any = None) -> Any:
        note_kinds(self._reader, ids)
        if not self._is_named(ids):
            return self._spec_of(ids, weights is not None, self)
        specs, features = {}, given_features(self, ids, weights=weights)
        for name in ids:
            with naming(name):
                weighted = (weights or {}).get(name) is not None
                specs[name] = self._spec_of(ids[name], weighted, features[name])
        return specs

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if self.features is not None:
            features = given_features(self, inputs)
            return {name: feature_mask(features[name], inputs[name]) for name in inputs}
        if self.mask_value is None or self.combiner is not None:
            return None
        if not isinstance(inputs, keras.KerasTensor):
            inputs = as_tensor(self._reader.ids.opened(inputs, self.name))
        return IdMask(self.mask_value)(inputs)

    @property
    def supports_jit(self) -> bool:
        """Tells Keras whether XLA can compile the layer, for the IDs that it has seen."""
        return self._jit_allowed and suits_xla(self._reader)

    @supports_jit.setter
    def supports_jit(self, allowed: bool) -> None:
        self._jit_allowed = allowed

    # What the reader answers.

    def stats(self) -> dict[str, Any]:
        """What the layer holds. A frozen one adds the most that freezing changed a value."""
        return self._reader.stats()

    def _place(self, path: str) -> None:
        super()._place(path)
        if self._reader.layer is self:
            self._reader.place(path)
        elif (owner := self._reader.layer).path is None:  # It is read and never called.
            owner._place(f"{path}/{owner.name}")

    def _older_child(self, name: str) -> Any:
        return self._reader.older_child(name) if self._reader.layer is self else None

    def save_own_variables(self, store: Any) -> None:
        if self._reader.layer is self:
            self._reader.save(store)

    @keeps_refusal
    def load_own_variables(self, store: Any) -> None:
        (self._reader.load if self._reader.layer is self else super().load_own_variables)(store)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "combiner": self.combiner,
            "mask_value": self.mask_value,
            **({} if self.features is None else {"features": self.features.config()}),
            **({"penalty": self._penalty} if self._penalty else {}),
            **(self._reader.config() if self._reader.layer is self else {}),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # The constructors take these only as objects.
        objects = {
            x: config[x] for x in config.keys() & {"policy", "optimizer", "variable", "codes"}
        }
        config = config | keras.saving.deserialize_keras_object(objects)
        if cls._reader_from is None:
            return cls(**config)
        reader, options = cls._split(config)
        return cls._holding(reader, **options)

    @classmethod
    def _split(cls, config: dict[str, Any]) -> tuple[Reader, dict[str, Any]]:
        reader = cls._reader_from(**{x: each for x, each in config.items() if x not in _OPTIONS})
        return reader, {x: each for x, each in config.items() if x in _OPTIONS}


def layer_for(reader: Reader, **options: Any) -> IdEmbedding:
    """A layer of the class that files know `reader` by."""
    cls = keras.saving.get_registered_object(f"tensorflow_bhe>{reader.saved_as}")
    return cls._holding(reader, **options)  # type: ignore[no-any-return]
