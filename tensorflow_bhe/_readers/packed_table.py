"""A frozen dynamic table: an index of its keys, and their packed blocks.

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

from tensorflow_bhe._inputs.blocknums import blocks_to_read, spoiled_by_blocknums
from tensorflow_bhe._inputs.id_rule import table_rule
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.quantize import Stored, matrix_shapes, quantize
from tensorflow_bhe._readers.frozen import Arrays, FrozenReader, Shapes
from tensorflow_bhe._readers.lookup import Lookup, flat
from tensorflow_bhe._readers.packed_table_ops import Form, read_table
from tensorflow_bhe._readers.reader import Freezing
from tensorflow_bhe._table.options import TableOptions
from tensorflow_bhe._table.policy import FrequencyPolicy

# The cells of the index, and the rows, are numbered in int32.
_MAX_BLOCKS = 2_000_000_000


class PackedTable(FrozenReader):
    saved_as = "FrozenVariable"

    def __init__(
        self,
        block_dim: int,
        num_blocks: int,
        policy: FrequencyPolicy | None,
        key_dtype: str | None,
        num_keys: int,
        num_rows: int,
        storage: str,
        unknown: str,
        target: str | None = None,
        max_error: float = 0.0,
    ) -> None:
        super().__init__(block_dim * num_blocks, target, max_error)
        self.num_blocks, self.policy, self.ids = num_blocks, policy, table_rule(key_dtype)
        self.num_keys, self.num_rows, self._unknown = num_keys, num_rows, unknown
        # Under a policy only these blocks can be asked for and not be stored.
        initial_blocks = 0 if unknown == "zeros" else policy.min_blocks if policy else num_blocks
        whole = num_rows == num_keys * num_blocks
        self.form = Form(block_dim, num_blocks, initial_blocks, storage, whole)
        self._stored_rows = num_rows + (num_blocks if whole else 1)

    @classmethod
    def of(
        cls, table: Any, options: TableOptions, key_dtype: str | None, name: str, how: Freezing
    ) -> "PackedTable":
        keys, blocks, values, seed, initial = table.pack(earned=how.unknown == "initial")
        if len(values) > _MAX_BLOCKS:
            raise ValueError(
                f'"{name}" has {len(values):,} blocks, but a frozen table holds at most '
                f"{_MAX_BLOCKS:,}; evict some, or serve the live table"
            )
        storage = how.dtype or options.value_dtype
        stored = quantize(values, storage, name, group_sizes=blocks)
        shape = options.embedding_block_dimension, options.embedding_block_num
        sizes = len(keys), len(values)
        made = cls(*shape, options.policy, key_dtype, *sizes, storage, how.unknown, how.target)
        made.contents = made.pack(keys, blocks, stored, int(seed), initial)
        made.max_error = stored.max_error
        return made

    def arrays(self) -> Shapes:
        form, count = self.form, self.num_keys
        initial = (core.INITIAL_ROWS, form.initial_blocks * form.block_dim), "float32"
        return {
            # The salt of the index, that of the initial values, and `having`.
            "header": ((2 + form.num_blocks,), "int64"),
            "pilots": ((core.pilots_for(count),), "int16"),
            "entries": ((core.cells_for(count),), "int64"),
            **matrix_shapes("block_", (self._stored_rows, form.block_dim), form.storage, count + 1),
            **({"initial": initial} if form.initial_blocks else {}),
        }

    def pack(
        self, keys: NDArray[np.int64], blocks: NDArray[Any], stored: Stored, seed: int, initial: Any
    ) -> Arrays:
        """`stored` has the blocks of `keys`, in their order."""
        form, blocks = self.form, blocks.astype(np.int32)
        order = np.argsort(-blocks, kind="stable")
        salt, pilots, entries = core.exact_index(keys[order])
        having = np.cumsum(np.bincount(blocks, minlength=form.num_blocks + 1)[:0:-1])[::-1]

        values = np.zeros((self._stored_rows, form.block_dim), stored.values.dtype)
        if form.whole:
            values[: self.num_rows] = stored.values
        else:
            rows = np.argsort(-np.repeat(blocks.astype(np.int16), blocks), kind="stable")
            np.take(stored.values, rows, 0, values[: self.num_rows], "clip")
        scales = None if stored.scales is None else np.pad(stored.scales[order], (0, 1))
        header = np.array([salt, core.salt(seed), *having], np.int64)
        arrays: Arrays = {"header": header, "pilots": pilots, "entries": entries}
        if form.initial_blocks:
            arrays["initial"] = np.asarray(initial)[:, : form.initial_blocks * form.block_dim]
        return arrays | Stored(values, scales).named("block_")

    def keys_by_blocks(self) -> list[int]:
        """How many keys have one block, two, and so on."""
        return list(map(int, -np.diff(self.weights["header"].numpy()[2:], append=0)))

    def read(self, lookup: Lookup) -> tf.Tensor:
        form, keys = self.form, lookup.keys
        if self.runs_native:
            sizes = [self.num_keys, form.num_blocks, self._stored_rows, form.initial_blocks]
            return self.native(lookup, sizes, kind="table", storage=form.storage)
        with self.beside_weights():
            wanted = blocks_to_read(lookup.blocknums, keys, form.num_blocks, self.layer.name)
            names = "header", "pilots", "entries", "block_values", "block_scales", "initial"
            weights: list[Any] = list(map(self.tensors().get, names))
            count = tf.constant(self.num_keys, tf.int64)
            vectors = read_table(form, flat(keys), wanted, lookup.mask_key, count, *weights)
            vectors = spoiled_by_blocknums(vectors, wanted)
        return lookup.finish(vectors, zeroed=True)

    def stats(self) -> dict[str, Any]:
        return {"keys": self.num_keys, **super().stats()}

    def config(self) -> dict[str, Any]:
        return super().config() | {
            "block_dim": self.form.block_dim,
            "num_blocks": self.num_blocks,
            "policy": keras.saving.serialize_keras_object(self.policy),
            "key_dtype": self.ids.key_dtype,
            "num_keys": self.num_keys,
            "num_rows": self.num_rows,
            "storage": self.form.storage,
            "unknown": self._unknown,
        }
