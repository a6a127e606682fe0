import itertools
import random
from typing import Any, NamedTuple

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._arguments import as_64_bits, one_of
from tensorflow_bhe._batch import Batch
from tensorflow_bhe._dynamic.initial_values import as_saveable, draw_pool
from tensorflow_bhe._dynamic.lookup_ops import lookup
from tensorflow_bhe._dynamic.options import TableOptions
from tensorflow_bhe._dynamic.policy import FrequencyPolicy
from tensorflow_bhe._dynamic.reader import TableReader, as_blocknums
from tensorflow_bhe._dynamic.table import Table
from tensorflow_bhe._dynamic.updater import Updater
from tensorflow_bhe._dynamic.weights import Anchor, SnapshotWeight
from tensorflow_bhe._keys import as_tensor, to_keys
from tensorflow_bhe._native import ops

# The arguments that Keras saves as objects.
_OBJECTS = ("policy", "optimizer", "initializer", "regularizer", "constraint")


class TableExport(NamedTuple):
    keys: tf.Tensor
    blocknums: tf.Tensor
    values: tf.Tensor


@keras.saving.register_keras_serializable("tensorflow_bhe")
class DynamicDimensionVariable(TableReader):
    """An unbounded map from key to vector, in which only a key's own blocks take memory.

    Make one with `bhe.get_dynamic_dimension_embedding_variable`, which explains the arguments, and
    read it with `bhe.embedding_lookup`. It is a Keras layer, so a model that holds it trains and
    saves it.

    Example:
        >>> items = bhe.get_dynamic_dimension_embedding_variable("items", 2, 2)
        >>> items.upsert([7], [[1.0, 2.0, 3.0, 4.0]], blocknums=[1])
        >>> items.export().values.numpy().tolist()
        [[1.0, 2.0, 0.0, 0.0]]
    """

    def __init__(
        self,
        embedding_block_dimension: int,
        embedding_block_num: int,
        *,
        key_dtype: Any = "int64",
        value_dtype: Any = None,
        initializer: Any = None,
        regularizer: Any = None,
        constraint: Any = None,
        partition_num: int = 1,
        steps_to_live: int | None = None,
        steps_to_live_l2reg: int | None = None,
        l2reg_theta: float | None = None,
        policy: FrequencyPolicy | None = None,
        optimizer: keras.Optimizer | None = None,
        max_keys: int | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        options = TableOptions(
            embedding_block_dimension,
            embedding_block_num,
            value_dtype,
            partition_num,
            policy,
            steps_to_live,
            steps_to_live_l2reg,
            l2reg_theta,
            max_keys,
        )
        super().__init__(options.width, **kwargs)
        self._options = options
        # None, which a layer passes, takes integers and strings alike.
        self.key_dtype = None if key_dtype is None else tf.as_dtype(key_dtype)
        if self.key_dtype is not None:
            one_of("key_dtype", self.key_dtype.name, ("int64", "int32", "string"))
        # keras.utils.set_random_seed seeds this generator.
        self._seed = random.getrandbits(31) if seed is None else as_64_bits("seed", seed)
        pool = draw_pool(initializer, options.width, self._seed)
        self._initializer = as_saveable(initializer, pool)

        self._table = Table(self.name, options, self._seed, pool)
        self._optimizer = optimizer  # An attribute, so that Keras saves its learning rate.
        self._updater = Updater(
            self._table,
            optimizer,
            keras.regularizers.get(regularizer),
            keras.constraints.get(constraint),
        )
        with tf.init_scope(), tf.device("CPU"), keras.name_scope(self.name):
            self._anchor = Anchor(f"{self.name}_embeddings", self._updater)
            self._snapshot = SnapshotWeight(self._table)
        self._anchor.trainable = self.trainable
        self.built = True

    @property
    def policy(self) -> FrequencyPolicy | None:
        return self._options.policy

    @property
    def optimizer(self) -> keras.Optimizer | None:
        return self._optimizer

    def _variable(self) -> "DynamicDimensionVariable":
        return self

    def _check_key_dtype(self, dtype: tf.DType) -> None:
        if self.key_dtype is not None and (dtype == tf.string) != (self.key_dtype == tf.string):
            raise TypeError(
                f'the IDs are {dtype.name}, but "{self.name}" has key_dtype {self.key_dtype.name}; '
                "change one of them"
            )

    def _in_key_range(self, keys: tf.Tensor) -> tf.Tensor:
        if self.key_dtype != tf.int32:
            return keys
        message = f'An ID does not fit the key_dtype of "{self.name}", int32; use int64.'
        fits = tf.debugging.assert_equal(keys, tf.cast(tf.cast(keys, tf.int32), tf.int64), message)
        with tf.control_dependencies([fits]):
            return tf.identity(keys)

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        return lookup(
            self._table.resource_handle,
            tf.convert_to_tensor(self._anchor.value) if self._anchor.trainable else None,
            keys,
            self._options.embedding_block_dimension,
            self._options.embedding_block_num,
            combiner,
            weights=None if batch.weights is None else tf.cast(batch.weights, tf.float32),
            row_splits=batch.row_splits,
            mask_key=mask_key,
            blocknums=batch.blocknums,
        )

    def _keys(self, ids: Any) -> tf.Tensor:
        """Takes int64 under any key_dtype, since that is how `export` gives the keys of strings."""
        ids = as_tensor(ids)
        if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
            raise TypeError(
                f"this method takes dense IDs, not a {type(ids).__name__}; pass its values"
            )
        if ids.dtype != tf.int64:
            self._check_id_dtype(ids.dtype)
        return self._in_key_range(to_keys(ids))

    def size(self) -> tf.Tensor:
        """The number of keys that store a block."""
        return tf.reduce_sum(self.stats()["keys_by_width"][1:])

    def blocknums(self, ids: Any) -> tf.Tensor:
        """The width that the policy gives each ID or, without one, its stored blocks."""
        return ops.bhe_table_describe(self._table.resource_handle, self._keys(ids)).blocknums

    def frequencies(self, ids: Any) -> tf.Tensor:
        """The policy's frequency of each ID or, without one, how often it has been trained."""
        return ops.bhe_table_describe(self._table.resource_handle, self._keys(ids)).frequencies

    def export(self) -> TableExport:
        """The keys that store a block, ascending, with their zero-padded values in float32."""
        keys, blocknums, values = ops.bhe_table_export(self._table.resource_handle)
        return TableExport(
            tf.cast(keys, tf.int32) if self.key_dtype == tf.int32 else keys, blocknums, values
        )

    def upsert(
        self, keys: Any, values: Any, blocknums: Any = None, frequencies: Any = None
    ) -> tf.Operation | None:
        """Stores the first `blocknums` blocks, by default all, of each key's full-width values."""
        blocknums = self._options.embedding_block_num if blocknums is None else blocknums
        return ops.bhe_table_upsert(
            self._table.resource_handle,
            self._keys(keys),
            tf.cast(values, tf.float32),
            as_blocknums(blocknums),
            [] if frequencies is None else [tf.cast(frequencies, tf.float32)],
        )

    def remove(self, keys: Any) -> tf.Operation | None:
        """Forgets the keys, with their slots and counters."""
        return ops.bhe_table_remove(self._table.resource_handle, self._keys(keys))

    def evict(self) -> tf.Operation | None:
        """Evicts now the keys that have expired, and those beyond `max_keys`."""
        return ops.bhe_table_evict(self._table.resource_handle)

    def stats(self) -> dict[str, tf.Tensor]:
        """Counts of keys, steps, evictions and bytes."""
        return dict(ops.bhe_table_stats(self._table.resource_handle)._asdict())

    def save_own_variables(self, store: Any) -> None:
        def keep(chunk: bytes) -> None:
            store[f"chunk_{next(numbers)}"] = np.frombuffer(chunk, np.uint8)

        numbers = itertools.count()
        self._table.save_chunks(keep)

    def load_own_variables(self, store: Any) -> None:
        names = (f"chunk_{number}" for number in itertools.count())
        present = itertools.takewhile(lambda name: name in store, names)
        self._table.load_chunks(np.asarray(store[name]).tobytes() for name in present)

    def _table_config(self) -> dict[str, Any]:
        config = {
            **vars(self._options),
            "optimizer": self.optimizer,
            "initializer": self._initializer,
            "regularizer": self._updater.regularizer,
            "constraint": self._updater.constraint,
            "seed": self._seed,
        }
        return config | {
            name: keras.saving.serialize_keras_object(config[name]) for name in _OBJECTS
        }

    def get_config(self) -> dict[str, Any]:
        key_dtype = None if self.key_dtype is None else self.key_dtype.name
        return {**super().get_config(), **self._table_config(), "key_dtype": key_dtype}
