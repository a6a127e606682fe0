"""A dynamic table as sorted keys and packed blocks, read with stock ops.

A key costs 9.5 bytes beyond its blocks: itself, a byte for their number, and its share of the
number that says where the blocks of its page of keys start. With pages of 2:

    keys     3 7 | 9 pad        values   3.0 7.0 7.1 9.0 9.1 zeros
    blocks   1 2 | 2 0          starts   0 | 3

The padding gives every search a place to end, and the zeros are what a missing block reads.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._frozen.rows import Rows
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.blocknums import checked_blocknums
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._stock_lookup import (
    constant_weight,
    finish_lookup,
    gather,
    keep,
    weight_bytes,
)
from tensorflow_bhe.layers._table_reader import TableVariable, VariableReader

_PAGE = 8
_MAX_BLOCKS = 2**31 - 2 * _PAGE


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenVariable(TableVariable):
    """What `bhe.freeze` makes of a dynamic-dimension variable."""

    _stock_ops_only = True

    def __init__(
        self,
        block_dim: int,
        num_blocks: int,
        *,
        policy: FrequencyPolicy | None,
        num_keys: int,
        num_rows: int,
        storage: str,
        unknown: str,
        max_error: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(block_dim * num_blocks, **kwargs)
        self._block_dim, self._num_blocks, self._policy = block_dim, num_blocks, policy
        self._num_keys, self._unknown, self._max_error = num_keys, unknown, max_error
        # Under a policy only these blocks can be asked for and not be stored.
        self._initial_blocks = (
            0 if unknown == "zeros" else policy.min_blocks if policy else num_blocks
        )
        pages = num_keys // _PAGE + 1
        with tf.device("CPU"), keras.name_scope(self.name):
            self._keys = constant_weight(self, "keys", (pages * _PAGE,), "int64")
            self._blocks = constant_weight(self, "blocks", (pages, _PAGE), "uint8")
            self._starts = constant_weight(self, "starts", (pages,), "int32")
            self._rows = Rows(self, (num_rows + 1, block_dim), storage, num_groups=pages * _PAGE)
            if self._initial_blocks:
                shape = (core.INITIAL_ROWS, self._initial_blocks * block_dim)
                # Saved checkpoints have it as _pool.
                constant_weight(self, "initial", shape, "float32", attribute="_pool")
                self._seed = constant_weight(self, "seed", (), "int64")
        self.built = True

    @classmethod
    def of(
        cls, variable: DynamicDimensionVariable, dtype: str | None, unknown: str
    ) -> "FrozenVariable":
        options = variable._options
        keys, blocks, values, seed, initial = variable._table.pack(earned=unknown == "initial")
        if len(values) > _MAX_BLOCKS:
            raise ValueError(
                f'"{variable.name}" has {len(values):,} blocks, but a frozen table holds at most '
                f"{_MAX_BLOCKS:,}; evict some, or serve the native ops"
            )
        frozen = cls(
            options.embedding_block_dimension,
            options.embedding_block_num,
            policy=variable.policy,
            num_keys=len(keys),
            num_rows=len(values),
            storage=dtype or options.value_dtype,
            unknown=unknown,
            key_dtype=variable.key_dtype,
            combiner=variable.combiner,
            mask_value=variable.mask_value,
            dtype=variable.dtype_policy,
            name=variable.name,
        )
        padding = (0, frozen._keys.shape[0] - len(keys))
        frozen._keys.assign(np.pad(keys, padding, constant_values=2**63 - 1))
        sizes = np.pad(blocks, padding)
        frozen._blocks.assign(sizes.reshape(-1, _PAGE))
        frozen._starts.assign((np.cumsum(sizes, dtype=np.int32) - sizes)[::_PAGE])
        sizes[-1] = 1  # The zeros.
        frozen._max_error = frozen._rows.fill(np.pad(values, ((0, 1), (0, 0))), group_sizes=sizes)
        if frozen._initial_blocks:
            frozen._pool.assign(initial[:, : frozen._pool.shape[1]])
            frozen._seed.assign(seed)
        return frozen

    @property
    def policy(self) -> FrequencyPolicy | None:
        return self._policy

    def _stored(self, keys: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        """Each key's number of blocks, and those with zeros after them."""
        at = tf.searchsorted(tf.convert_to_tensor(self._keys), keys)
        page, place = at // _PAGE, at % _PAGE
        sizes = tf.cast(gather(self._blocks, page), tf.int32)
        before = tf.gather(np.tri(_PAGE, k=-1, dtype=np.int32), place)
        first = gather(self._starts, page) + tf.reduce_sum(sizes * before, axis=1)
        own = tf.cast(tf.gather(tf.reshape(self._blocks, [-1]), at), tf.int32)
        stored = tf.where(tf.equal(gather(self._keys, at), keys), own, 0)

        blocks = tf.range(self._num_blocks)
        zeros = self._rows.values.shape[0] - 1
        rows = tf.where(blocks < stored[:, tf.newaxis], first[:, tf.newaxis] + blocks, zeros)
        return stored, self._rows.read(rows, at[:, tf.newaxis])

    def _with_initial(
        self, vectors: tf.Tensor, keys: tf.Tensor, stored: tf.Tensor, wanted: Any
    ) -> tf.Tensor:
        """Fills the unstored blocks of the keys that have fewer than `wanted`."""
        short = tf.where(stored < wanted)
        keys, stored = (tf.gather(values, short[:, 0]) for values in (keys, stored))
        columns = self._pool.shape[1]
        rows = stock.initial_rows(keys, tf.convert_to_tensor(self._seed), columns)
        initial = tf.gather(tf.reshape(self._pool, [-1]), rows * columns + tf.range(columns))
        initial = tf.reshape(initial, [-1, self._initial_blocks, self._block_dim])
        initial = keep(initial, ~tf.sequence_mask(stored, self._initial_blocks))
        initial = tf.pad(initial, [[0, 0], [0, self._num_blocks - self._initial_blocks], [0, 0]])
        return tf.tensor_scatter_nd_add(vectors, short, tf.cast(initial, vectors.dtype))

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        with tf.device("CPU"):
            distinct, places = tf.unique(tf.reshape(keys, [-1]))
            stored, vectors = self._stored(distinct)
            wanted: Any = self._initial_blocks
            if batch.blocknums is not None:
                blocknums = checked_blocknums(batch.blocknums, keys, self._num_blocks, self.name)
                wanted = tf.math.unsorted_segment_max(blocknums, places, tf.size(distinct))
            if self._initial_blocks:
                vectors = self._with_initial(vectors, distinct, stored, wanted)
            if batch.blocknums is None:
                vectors = tf.gather(vectors, places)
            else:
                # Picking blocks, or zeros in their place, takes one pass where masking takes two.
                blocks = tf.range(self._num_blocks)
                rows = 1 + places[:, tf.newaxis] * self._num_blocks + blocks
                rows = tf.where(blocks < blocknums[:, tf.newaxis], rows, 0)
                vectors = tf.pad(tf.reshape(vectors, [-1, self._block_dim]), [[1, 0], [0, 0]])
                vectors = tf.gather(vectors, rows)
        return finish_lookup(vectors, self.output_dim, keys, mask_key, batch, combiner)

    def stats(self) -> dict[str, float]:
        """The keys, the bytes of the weights, and the most that freezing changed a value."""
        return {"keys": self._num_keys, "bytes": weight_bytes(self), "max_error": self._max_error}

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "block_dim": self._block_dim,
            "num_blocks": self._num_blocks,
            "policy": keras.saving.serialize_keras_object(self._policy),
            "num_keys": self._num_keys,
            "num_rows": self._rows.values.shape[0] - 1,
            "storage": self._rows.storage,
            "unknown": self._unknown,
            "max_error": self._max_error,
        }


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenDynamicEmbedding(VariableReader):
    """What `bhe.freeze` makes of a `DynamicDimensionEmbedding`."""
