import random
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_64_bits, as_in_range, one_of
from tensorflow_bhe._inputs.blocknums import as_blocknums
from tensorflow_bhe._inputs.keys import to_keys
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._readers.reader import spaces_of
from tensorflow_bhe._readers.table import DynamicTable, Training
from tensorflow_bhe._table.checkpoint import refusal_as_value_error
from tensorflow_bhe._table.options import TableOptions
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe._table.server_table import ServerTable
from tensorflow_bhe._training.initial_values import InitialValues
from tensorflow_bhe.layers._block_embedding import BlockEmbedding
from tensorflow_bhe.layers._table_keys import (
    check_feature,
    dense_ids,
    in_space,
    keys_in_feature,
    stats_by_feature,
    warn_of_overlaps,
)

# The policy itself knows nothing of Keras.
keras.saving.register_keras_serializable("tensorflow_bhe")(FrequencyPolicy)


class TableExport(NamedTuple):
    keys: tf.Tensor
    blocknums: tf.Tensor
    values: tf.Tensor


class TableDelta(NamedTuple):
    data: tf.Tensor  # A scalar string.
    step: tf.Tensor  # The `since` of the next delta.


@keras.saving.register_keras_serializable("tensorflow_bhe")
class DynamicDimensionVariable(BlockEmbedding):
    """An unbounded map from key to vector, in which only a key's own blocks take memory.

    Make one with `bhe.get_dynamic_dimension_embedding_variable`, and read it with
    `bhe.embedding_lookup`. A `DynamicDimensionEmbedding` has one as `layer.variable`. It is a Keras
    layer, so a model that holds it trains and saves it.

    Args:
        embedding_block_dimension: The values in a block.
        embedding_block_num: The most blocks that a key can own.
        key_dtype: int64, int32 or string, or None for any of them.
        initializer: Gives a key's values until they are trained; by default uniform in +-0.05.
        regularizer: Acts at each step on the rows that the step touches.
        constraint: Acts after each step on those rows, as a matrix; use `axis=1`.
        partition_num: The number of shards, which matters on parameter servers.
        policy: Chooses each key's width. Without one, each lookup passes `blocknums`.
        steps_to_live: Evicts a key that no step has updated for more steps than this.
        max_keys: After each step, evicts the coldest keys beyond this many.
        steps_to_live_l2reg: Evicts a key that has been idle for more steps than this, if its
            vector `w` also has `0.5 * sum(w**2) < l2reg_theta`.
        l2reg_theta: See `steps_to_live_l2reg`.
        optimizer: A Keras optimizer that trains this table in place of the model's.
        value_dtype: How values are stored: float32, float16 or bfloat16. Arithmetic is in float32.
        seed: For initial values and rounding. By default it is drawn from Keras's global seed.
        **kwargs: Those of any Keras layer.

    Example:
        >>> items = bhe.get_dynamic_dimension_embedding_variable("items", 2, 2)
        >>> items.upsert([7], [[1.0, 2.0, 3.0, 4.0]], blocknums=[1])
        >>> items.export().values.numpy().tolist()
        [[1.0, 2.0, 0.0, 0.0]]
    """

    _reader: DynamicTable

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
        if key_dtype is not None:
            key_dtype = one_of(
                "key_dtype", tf.as_dtype(key_dtype).name, ("int64", "int32", "string")
            )
        warn_of_overlaps(self.features)
        options.spaces = spaces_of(self)
        # keras.utils.set_random_seed seeds this generator.
        seed = random.getrandbits(31) if seed is None else as_64_bits("seed", seed)
        initial = InitialValues(initializer, options.width, seed)
        training = Training(optimizer, regularizer, constraint)
        self._hold(DynamicTable(self.name, options, key_dtype, initial, training))

    @property
    def optimizer(self) -> keras.Optimizer | None:
        """The table's own optimizer, or None if it follows the one that is applied."""
        return self._optimizer

    def _keys(self, ids: Any, feature: str | None) -> tf.Tensor:
        """Takes int64 under any key_dtype, since that is how `export` gives the keys of strings."""
        ids, rule = dense_ids(ids), self._reader.ids
        if ids.dtype != tf.int64:
            rule.check_type(ids.dtype, self.name, portable=False)
        return keys_in_feature(self, rule.in_range(to_keys(ids), self.name), feature)

    def size(self, feature: str | None = None) -> tf.Tensor:
        """The number of keys that store a block: all, or those in the space of one feature."""
        if feature is None:
            return tf.reduce_sum(self._table.stats()["keys_by_width"][1:])
        check_feature(self, feature)
        return self.stats()["features"][feature]["keys"]

    def blocknums(self, ids: Any, feature: str | None = None) -> tf.Tensor:
        """The blocks that the policy gives each ID or, without a policy, its stored blocks.

        Args:
            ids: Dense integers or strings. The result has their shape.
            feature: With named features, the one that these IDs belong to.
        """
        return self._table.describe(self._keys(ids, feature))[0]

    def frequencies(self, ids: Any, feature: str | None = None) -> tf.Tensor:
        """The policy's frequency of each ID or, without a policy, how often it has been trained.

        Args:
            ids: Dense integers or strings. The result has their shape.
            feature: With named features, the one that these IDs belong to.
        """
        return self._table.describe(self._keys(ids, feature))[1]

    def export(self, feature: str | None = None) -> TableExport:
        """All keys that store a block, with their vectors.

        Args:
            feature: With named features, gives only the IDs of this one's space, in the form that
                `upsert` takes for it.

        Returns:
            A named tuple of the ascending `keys`, each one's `blocknums`, and its `values` in
            float32, padded with zeros. A string comes out as its int64 key.
        """
        if feature is None:
            keys, *rest = self._table.export()
        else:
            features = check_feature(self, feature)
            every = self._table.export()
            chosen = in_space(features, feature, every[0])
            keys, *rest = (tf.boolean_mask(each, chosen) for each in every)
            keys -= features.origins[feature]
        narrow = self.key_dtype == tf.int32 and (feature is not None or self.features is None)
        return TableExport(tf.cast(keys, tf.int32) if narrow else keys, *rest)

    def upsert(
        self,
        keys: Any,
        values: Any,
        blocknums: Any = None,
        frequencies: Any = None,
        feature: str | None = None,
    ) -> tf.Operation | None:
        """Sets the vectors of keys, and adds those that the table lacks.

        Args:
            keys: Dense integers or strings. One that comes twice takes its last vector.
            values: A full-width vector for each key.
            blocknums: How many of each vector's first blocks to store; by default all. Blocks that
                a key had before keep their optimizer's slots.
            frequencies: What the policy is to take as each key's frequency.
            feature: With named features, the one that these IDs belong to.
        """
        blocknums = self._reader.num_blocks if blocknums is None else blocknums
        return self._table.upsert(
            self._keys(keys, feature),
            tf.cast(values, tf.float32),
            as_blocknums(blocknums),
            *([] if frequencies is None else [tf.cast(frequencies, tf.float32)]),
        )

    def remove(self, keys: Any, feature: str | None = None) -> tf.Operation | None:
        """Forgets keys, with their slots and counters.

        Args:
            keys: Dense integers or strings. Those that the table lacks are passed over.
            feature: With named features, the one that these IDs belong to.
        """
        return self._table.remove(self._keys(keys, feature))

    def evict(self) -> tf.Operation | None:
        """Evicts now the keys that have expired, and those beyond `max_keys`."""
        return self._table.evict()

    def stats(self) -> dict[str, Any]:
        """What the table holds. It first finishes any fold, so it does not belong in every step.

        Returns:
            A dict of tensors:

            - `keys_by_width`: How many keys store 0 blocks, 1 block, and so on.
            - `keys_by_shard`: The keys in each shard.
            - `step`: The optimizer steps that the table has taken.
            - `evictions`: The keys that have expired, or were beyond `max_keys`.
            - `scans`: Passes over the whole table in this process, at once or over many steps.
            - `value_bytes`, `slot_bytes`: Of the stored vectors, and of their optimizers' state.
            - `gradient_bytes`: Of the gradients that have not been applied.
            - `index_bytes`: Of the keys, their counters and free rows.
            - `features`: With named features, a dict of each one's `keys` and `keys_by_width`.
        """
        return dict(self._table.stats()) | stats_by_feature(self.features, self._table, 0)

    def export_delta(self, since: Any) -> TableDelta:
        """What has changed since a step, removals included, for a copy that is at that step.

        Args:
            since: The copy's step. With None, the delta holds the whole table and suits any copy.

        Returns:
            A named tuple of the `data`, a scalar string, and the `step`, which is the next `since`.
        """
        if since is None:
            since = core.ANY_STEP
        elif not tf.is_tensor(since):
            since = as_in_range("since", since, 0, 2**63 - 1)
        elif not since.dtype.is_integer:
            raise TypeError(f"since is a tensor of {since.dtype.name}; use an integer")
        with refusal_as_value_error():
            handle = self._whole_table()
            return TableDelta(*ops.bhe_table_export_delta(handle, tf.cast(since, tf.int64)))

    def apply_delta(self, delta: Any) -> tf.Tensor:
        """Brings a copy up to date, and returns its new step.

        Args:
            delta: What `export_delta` returned, or its `data`. One that is out of order, damaged
                or from another table is refused, and the copy stays as it was.
        """
        data = delta.data if isinstance(delta, TableDelta) else delta
        with refusal_as_value_error():
            return ops.bhe_table_apply_delta(self._whole_table(), data)

    def _whole_table(self) -> tf.Tensor:
        if isinstance(self._table, ServerTable):
            raise ValueError(
                f'"{self.name}" is on parameter servers, whose shards share no step, so it has no '
                "deltas; use checkpoints"
            )
        return self._table.resource_handle

    def _table_config(self, prefix: str = "") -> dict[str, Any]:
        return {
            **{name: x for name, x in vars(self._reader.options).items() if name != "spaces"},
            "policy": keras.saving.serialize_keras_object(self.policy),
            **self._reader.training_config(prefix),
        }

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "key_dtype": self._reader.ids.key_dtype,
            **self._table_config(),
        }
