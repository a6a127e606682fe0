"""A dynamic table as an index of its keys, and their packed blocks.

The index (cc/core/frozen/exact_index.h) numbers the keys from the widest to the narrowest, and the
blocks follow in that order. So it is enough to know how many keys have each block:

    numbers   7 9 3      having   3 2      values   7.0 7.1 9.0 9.1 3.0 zeros

The first row of the key with number n is the sum of min(n, having). A block that is not stored
reads the zeros.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._frozen.frozen_layer import FrozenLayer
from tensorflow_bhe._frozen.migration import Arrays, Migrating, Shapes
from tensorflow_bhe._frozen.quantize import Stored, quantize
from tensorflow_bhe._frozen.rows import Rows, constant_weight
from tensorflow_bhe._frozen.table_lookup import Form, read_table
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._inputs.blocknums import blocks_to_read, spoiled_by_blocknums
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._stock_lookup import finish_lookup, flat, weight_bytes
from tensorflow_bhe.layers._table_reader import TableVariable, VariableReader

# The cells of the index, and the rows, are numbered in int32.
_MAX_BLOCKS = 2_000_000_000


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenVariable(FrozenLayer, Migrating, TableVariable):
    """What `bhe.freeze` makes of a dynamic-dimension variable."""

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
        self._num_keys, self._num_rows = num_keys, num_rows
        self._unknown, self._max_error = unknown, max_error
        # Under a policy only these blocks can be asked for and not be stored.
        initial_blocks = 0 if unknown == "zeros" else policy.min_blocks if policy else num_blocks
        whole = num_rows == num_keys * num_blocks
        self._form = Form(block_dim, num_blocks, initial_blocks, storage, whole)
        with keras.name_scope(self.name):
            # The salt of the index, that of the initial values, and `having`.
            self._header = constant_weight(self, "header", (2 + num_blocks,), "int64")
            self._pilots = constant_weight(self, "pilots", (core.pilots_for(num_keys),), "int16")
            self._entries = constant_weight(self, "entries", (core.cells_for(num_keys),), "int64")
            shape = num_rows + (num_blocks if whole else 1), block_dim
            self._rows = Rows(self, shape, storage, groups=num_keys + 1, prefix="block_")
            if initial_blocks:
                shape = core.INITIAL_ROWS, initial_blocks * block_dim
                self._initial = constant_weight(self, "initial", shape, "float32")
        self.built = True

    @classmethod
    def of(
        cls, variable: DynamicDimensionVariable, dtype: str | None, unknown: str, target: str
    ) -> "FrozenVariable":
        options = variable._options
        keys, blocks, values, seed, initial = variable._table.pack(earned=unknown == "initial")
        if len(values) > _MAX_BLOCKS:
            raise ValueError(
                f'"{variable.name}" has {len(values):,} blocks, but a frozen table holds at most '
                f"{_MAX_BLOCKS:,}; evict some, or serve the live table"
            )
        stored = quantize(values, dtype or options.value_dtype, variable.name, group_sizes=blocks)
        frozen = cls(
            options.embedding_block_dimension,
            options.embedding_block_num,
            policy=variable.policy,
            num_keys=len(keys),
            num_rows=len(values),
            storage=dtype or options.value_dtype,
            unknown=unknown,
            max_error=stored.max_error,
            target=target,
            key_dtype=variable.key_dtype,
            **variable._input_options(),
            dtype=variable.dtype_policy,
            name=variable.name,
        )
        frozen._fill(keys, blocks, stored, int(seed), initial)
        return frozen

    def _fill(
        self, keys: NDArray[np.int64], blocks: NDArray[Any], stored: Stored, seed: int, initial: Any
    ) -> None:
        """`stored` has the blocks of `keys`, in their order."""
        blocks = blocks.astype(np.int32)
        order = np.argsort(-blocks, kind="stable")
        salt, pilots, entries = core.exact_index(keys[order])
        having = np.cumsum(np.bincount(blocks, minlength=self._num_blocks + 1)[:0:-1])[::-1]

        values = np.zeros(self._rows.values.shape[:2], stored.values.dtype)
        if self._form.whole:
            values[: self._num_rows] = stored.values
        else:
            rows = np.argsort(-np.repeat(blocks.astype(np.int16), blocks), kind="stable")
            np.take(stored.values, rows, 0, values[: self._num_rows], "clip")
        scales = None if stored.scales is None else np.pad(stored.scales[order], (0, 1))
        self._rows.fill(Stored(values, scales))
        self._header.assign(np.array([salt, core.salt(seed), *having], np.int64))
        self._pilots.assign(pilots)
        self._entries.assign(entries)
        if self._form.initial_blocks:
            self._initial.assign(initial[:, : self._initial.shape[1]])

    def _version_1_shapes(self) -> Shapes:
        form, pages = self._form, self._num_keys // 8 + 1
        shapes: Shapes = {
            "_keys": ((8 * pages,), "int64"),
            "_blocks": ((pages, 8), "uint8"),
            "_starts": ((pages,), "int32"),
            "_values": ((self._num_rows + 1, form.block_dim), form.storage),
        }
        if form.storage == "int8":
            shapes["_scales"] = (8 * pages,), "bfloat16"
        if form.initial_blocks:
            shapes |= {"_pool": (tuple(self._initial.shape), "float32"), "_seed": ((), "int64")}
        return shapes

    def _take_version_1(self, arrays: Arrays) -> None:
        """It had sorted keys, padded with ones of no blocks, and a row of zeros at the end."""
        blocks, values = arrays["_blocks"].ravel(), arrays["_values"][:-1]
        count, scales = self._num_keys, arrays.get("_scales")
        sizes = int(np.count_nonzero(blocks[:count])), int(blocks.sum())
        if sizes != (count, self._num_rows) or blocks.max() > self._num_blocks:
            raise self._misfit()
        stored = Stored(values, None if scales is None else scales[:count])
        seed, initial = int(arrays.get("_seed", 0)), arrays.get("_pool")
        self._fill(arrays["_keys"][:count], blocks[:count], stored, seed, initial)

    @property
    def policy(self) -> FrequencyPolicy | None:
        return self._policy

    def _keys_by_blocks(self) -> list[int]:
        """How many keys have one block, two, and so on."""
        return list(map(int, -np.diff(self._header.numpy()[2:], append=0)))

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        form = self._form
        if self._runs_native():
            rows = self._rows.values.shape[0]
            sizes = [self._num_keys, form.num_blocks, rows, form.initial_blocks]
            optional = {"mask_key": mask_key, "blocknums": batch.blocknums}
            optional |= {"weights": batch.weights, "row_splits": batch.row_splits}
            return self._native(sizes, keys, combiner, optional, kind="table", storage=form.storage)
        with self._beside_weights():
            wanted = blocks_to_read(batch.blocknums, keys, form.num_blocks, self.name)
            names = "header", "pilots", "entries", "block_values", "block_scales", "initial"
            weights: list[Any] = list(map(self._parts().get, names))
            count = tf.constant(self._num_keys, tf.int64)
            vectors = read_table(form, flat(keys), wanted, mask_key, count, *weights)
            vectors = spoiled_by_blocknums(vectors, wanted)
        return finish_lookup(vectors, keys, mask_key, batch, combiner, zeroed=True)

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
            "num_rows": self._num_rows,
            "storage": self._form.storage,
            "unknown": self._unknown,
            "max_error": self._max_error,
        }


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenDynamicEmbedding(VariableReader):
    """What `bhe.freeze` makes of a `DynamicDimensionEmbedding`."""
