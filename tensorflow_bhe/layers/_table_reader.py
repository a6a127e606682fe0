"""What a variable and the layer over it share, live or frozen: calls that take `blocknums`."""

from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.blocknums import as_blocknums, checked_blocknums
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._ops.words import cannot_raise
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._keras_2 import also_symbolic
from tensorflow_bhe.layers._named_lookup import given_names
from tensorflow_bhe.layers._xla_choice import XlaChoice


class TableReader(XlaChoice, IdEmbedding):
    def __init__(self, output_dim: int, **kwargs: Any) -> None:
        super().__init__(output_dim, **kwargs)
        if self.num_features not in (None, 1):
            raise ValueError(
                f"num_features = {self.num_features} acts through the hash, and "
                f"{type(self).__name__} has none; use features=, or a table for each feature"
            )
        self.supports_jit = False

    def _variable(self) -> "TableVariable":
        raise NotImplementedError

    def _has_range(self) -> bool:
        return self._variable().policy is None or self._variable().key_dtype == tf.int32

    def _see(self, ids: Any) -> None:
        for layer in self, self._variable():
            XlaChoice._see(layer, ids)

    def _place(self, path: str) -> None:
        super()._place(path)
        # The variable is read and never called, so it would not learn its own path.
        if (variable := self._variable()).path is None:
            variable._place(f"{path}/{variable.name}")

    def _string_keys(self, ids: tf.Tensor) -> tf.Tensor:
        return IdEmbedding._string_keys(self._variable(), ids)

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

    def _blocknums_by_feature(self, ids: Any, blocknums: Any) -> Mapping[str, Any]:
        """One number serves all features."""
        if not isinstance(blocknums, Mapping) and not getattr(blocknums, "shape", ()):
            return dict.fromkeys(given_names(self.name, self.features, ids), blocknums)
        for name in given_names(self.name, self.features, ids, blocknums=blocknums):
            if blocknums.get(name) is None:
                raise ValueError(
                    f"blocknums lacks {name!r}; give them for each feature of the call"
                )
        return dict(blocknums)

    def _flat_blocknums(self, blocknums: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
        variable = self._variable()
        checked = checked_blocknums(blocknums, keys, variable._num_blocks, variable.name)
        return tf.cast(checked, tf.int64)

    @property
    def _keys_on_host(self) -> bool:  # type: ignore[override]
        return self._target is None

    def _check_id_dtype(self, dtype: tf.DType) -> None:
        super()._check_id_dtype(dtype)
        self._variable()._check_key_dtype(dtype)

    def _to_keys(self, ids: tf.Tensor) -> tf.Tensor:
        if self._target is not None:
            return self._variable()._in_key_range(super()._to_keys(ids))
        if in_xla():
            raise ValueError(
                f'XLA cannot compile the dynamic table "{self._variable().name}"; pass '
                "jit_compile=False, look it up outside the compiled function, or freeze it"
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
        self._see(ids)
        self._check_blocknums(blocknums)
        if blocknums is not None and self._is_named(ids):
            by_feature = self._blocknums_by_feature(ids, blocknums).items()
            blocknums = {name: as_blocknums(each) for name, each in by_feature}
        elif blocknums is not None:
            blocknums = as_blocknums(blocknums)
        return self._look_up(ids, weights, blocknums, mask_value)

    def _embed(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        return self._variable()._read(keys, mask_key, batch, combiner)

    def compute_output_spec(
        self,
        ids: keras.KerasTensor,
        blocknums: Any = None,
        weights: keras.KerasTensor | None = None,
    ) -> keras.KerasTensor:
        self._see(ids)
        self._check_blocknums(blocknums)
        if blocknums is not None and self._is_named(ids):
            blocknums = self._blocknums_by_feature(ids, blocknums)
        for each in blocknums.values() if isinstance(blocknums, Mapping) else [blocknums]:
            if isinstance(each, keras.KerasTensor) and not tf.as_dtype(each.dtype).is_integer:
                raise TypeError(f'blocknums are {each.dtype}; give their keras.Input dtype="int32"')
        return self._output_spec(ids, weights)

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        # The constructors take these only as objects.
        names = config.keys() & {"policy", "optimizer", "variable", "codes"}
        objects = {name: config[name] for name in names}
        return cls(**config | keras.saving.deserialize_keras_object(objects))


class TableVariable(TableReader):
    """What `embedding_lookup` takes. A subclass holds the vectors, and supplies `_read`."""

    _num_blocks: int

    def __init__(self, output_dim: int, *, key_dtype: Any, **kwargs: Any) -> None:
        super().__init__(output_dim, **kwargs)
        # None, which a layer passes, takes integers and strings alike.
        self.key_dtype = None if key_dtype is None else tf.as_dtype(key_dtype)
        if self.key_dtype is not None:
            one_of("key_dtype", self.key_dtype.name, ("int64", "int32", "string"))

    @also_symbolic
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*args, **kwargs)

    @property
    def policy(self) -> FrequencyPolicy | None:
        raise NotImplementedError

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        raise NotImplementedError

    def _variable(self) -> "TableVariable":
        return self

    def _check_key_dtype(self, dtype: tf.DType) -> None:
        if self.key_dtype is not None and self._other_kind(dtype, self.key_dtype == tf.string):
            raise TypeError(
                f'the IDs are {dtype.name}, but "{self.name}" has key_dtype {self.key_dtype.name}; '
                "change one of them"
            )

    def _in_key_range(self, keys: tf.Tensor) -> tf.Tensor:
        if self.key_dtype != tf.int32 or cannot_raise():
            return keys
        message = f'An ID does not fit the key_dtype of "{self.name}", int32; use int64.'
        fits = tf.debugging.assert_equal(keys, tf.cast(tf.cast(keys, tf.int32), tf.int64), message)
        with tf.control_dependencies([fits]):
            return tf.identity(keys)

    def get_config(self) -> dict[str, Any]:
        key_dtype = None if self.key_dtype is None else self.key_dtype.name
        return {**super().get_config(), "key_dtype": key_dtype}


class VariableReader(TableReader):
    """A dynamic layer over a variable that has been frozen or compressed."""

    def __init__(self, variable: TableVariable, **kwargs: Any) -> None:
        super().__init__(variable.output_dim, **kwargs)
        self.variable, self._target = variable, variable._target
        self._joins_features = variable._joins_features
        self.supports_jit = self._target != "native"
        self.built = True

    @classmethod
    def like(cls, layer: TableReader, variable: TableVariable) -> "VariableReader":
        options = layer._input_options() | {"name": layer.name}
        return cls(variable, **options, trainable=layer.trainable, dtype=layer.dtype_policy)

    def _variable(self) -> TableVariable:
        return self.variable

    def stats(self) -> dict[str, Any]:
        return dict(self.variable.stats())

    def get_config(self) -> dict[str, Any]:
        variable = keras.saving.serialize_keras_object(self.variable)
        return {**super().get_config(), "variable": variable}
