"""A table whose shards live on parameter servers. It has the methods of `Table`.

Key `k` is in shard `k mod n`, which is a whole table with a step and a policy of its own. A worker
sends each shard its distinct keys and gets their packed blocks. Gradients wait on the worker, in an
empty table, and go to every shard at a commit, so that all count the step.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._inputs.blocknums import checked_blocknums, per_key
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._ops.table_lookup import expand
from tensorflow_bhe._table.checkpoint import PARTS, Parts, Restorable, load_into
from tensorflow_bhe._table.options import TableOptions
from tensorflow_bhe._table.table import Table, table_op, unique_name
from tensorflow_bhe._table.update import Gradient, SparseGradient, Update

# One message holds less than 2 GB, so a snapshot goes to the servers in this many.
_MESSAGES = 64


def _messages(chunks: tf.Tensor) -> Iterable[tf.Tensor]:
    size = -(-tf.size(chunks) // _MESSAGES)
    return (chunks[i * size : (i + 1) * size] for i in range(_MESSAGES))


class ServerTable(Restorable):
    def __init__(
        self,
        label: str,
        options: TableOptions,
        seed: int,
        initial: NDArray[np.float32],
        servers: Sequence[str],
    ) -> None:
        count = options.partition_num
        if options.max_keys is not None and options.max_keys < count:
            raise ValueError(
                f"max_keys = {options.max_keys} cannot be shared among {count} shards; use more"
            )
        self._label, self._options, self._worker_name = label, options, unique_name()
        self.shards = [
            Table(label, options.of_shard(i), seed, initial, servers[i % len(servers)], (i, count))
            for i in range(count)
        ]
        self._own_parts = Parts(self.shards)

    def _on_worker(self) -> tf.Tensor:
        """The empty table, in which gradients wait, of whichever worker runs this."""
        initial = tf.zeros([core.INITIAL_ROWS, self._options.width])
        return table_op(self._options, 0, initial, label=self._label, shared_name=self._worker_name)

    def _shard_of(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.cast(keys % len(self.shards), tf.int32)

    def _split(self, owners: tf.Tensor, *columns: tf.Tensor) -> list[tuple[Any, ...]]:
        """Each shard, with its share of each column."""
        shares = (tf.dynamic_partition(column, owners, len(self.shards)) for column in columns)
        return list(zip(self.shards, *shares, strict=True))

    def lookup(
        self, anchor: tf.Tensor | None, keys: tf.Tensor, combiner: str | None, **optional: Any
    ) -> tf.Tensor:
        options = self._options
        with tf.device("CPU"):
            flat = tf.reshape(keys, [-1])
            asked = optional.get("blocknums")
            if asked is not None:
                asked = checked_blocknums(asked, keys, options.embedding_block_num, self._label)
            if (mask_key := optional.get("mask_key")) is not None:
                counted = tf.where(tf.not_equal(flat, mask_key))
                flat = tf.gather_nd(flat, counted)
                asked = None if asked is None else tf.gather_nd(asked, counted)
            distinct, places, counts = tf.unique_with_counts(flat)
            most = []
            if asked is not None:
                most = [tf.math.unsorted_segment_max(asked, places, tf.size(distinct))]
            order, blocks, packed = self._gather(distinct, most)

            places = tf.gather(tf.math.invert_permutation(order), places)
            starts = tf.cumsum(blocks, exclusive=True) * 2**core.SPAN_SIZE_BITS
            read = tf.gather(blocks, places) if asked is None else tf.cast(asked, tf.int64)
            spans = tf.gather(starts, places) + read
            if mask_key is not None:
                masked = tf.fill([tf.size(keys)], tf.constant(core.MASKED_SPAN, tf.int64))
                spans = tf.tensor_scatter_nd_update(masked, counted, spans)
            spans = tf.ensure_shape(tf.reshape(spans, tf.shape(keys)), keys.shape)
            if anchor is not None:
                distinct, counts = tf.gather(distinct, order), tf.gather(counts, order)
                packed = ops.bhe_table_adopt(
                    self._on_worker(), distinct, blocks, tf.cast(counts, tf.float32), packed, anchor
                )
        return expand(packed, spans, options.embedding_block_num, combiner, optional)

    def _gather(self, distinct: tf.Tensor, most: list[tf.Tensor]) -> list[tf.Tensor]:
        """Shard after shard: positions in `distinct`, their numbers of blocks, and those blocks."""
        columns = tf.range(tf.size(distinct)), distinct, *(tf.cast(x, tf.uint8) for x in most)
        answers = []
        for shard, order, keys, *asked in self._split(self._shard_of(distinct), *columns):
            with tf.device(shard.device):
                gathered = ops.bhe_table_gather(
                    shard.resource_handle,
                    keys,
                    mask_key=[],
                    blocknums=[tf.cast(blocks, tf.int64) for blocks in asked],
                    anchor=tf.zeros([0]),
                    block_dim=self._options.embedding_block_dimension,
                )
                blocks = asked[0] if asked else tf.cast(gathered.blocks, tf.uint8)
            answers.append((order, tf.cast(blocks, tf.int64), gathered.packed))
        return [tf.concat(column, 0) for column in zip(*answers, strict=True)]

    @property
    def block_shape(self) -> tuple[int, int]:
        return self.shards[0].block_shape

    def take(self, receipts: tf.Tensor, keep: bool = False) -> SparseGradient:
        return SparseGradient(*ops.bhe_table_take(self._on_worker(), receipts, keep=keep))

    def park(self, gradient: SparseGradient) -> tf.Tensor:
        return ops.bhe_table_park_packed(self._on_worker(), *gradient[:-1])

    def commit(self, gradient: Gradient, update: Update) -> None:
        if not isinstance(gradient, SparseGradient):
            gradient = self.take(gradient)
        settings = dict(update.settings)
        # No shard can know the norm of the whole.
        if clipnorm := settings.pop("clipnorm", None):
            gradient = gradient._replace(values=tf.clip_by_norm(gradient.values, clipnorm))
        for shard, share in self._scatter(gradient):
            with tf.device(shard.device):
                shard.commit(share, replace(update, settings=settings))

    def _scatter(self, gradient: SparseGradient) -> list[tuple[Table, SparseGradient]]:
        """Each shard, with its share of `gradient`."""
        owners = self._shard_of(gradient.keys)
        values = tf.dynamic_partition(
            gradient.values, tf.repeat(owners, gradient.blocks), len(self.shards)
        )
        columns = gradient.keys, tf.cast(gradient.blocks, tf.uint8), gradient.counts
        shares = []
        for (shard, keys, blocks, counts), own in zip(
            self._split(owners, *columns), values, strict=True
        ):
            with tf.device(shard.device):
                blocks = tf.cast(blocks, tf.int64)
            shares.append((shard, SparseGradient(keys, blocks, counts, own, gradient.is_step)))
        return shares

    def describe(self, keys: tf.Tensor) -> Sequence[tf.Tensor]:
        flat = tf.reshape(keys, [-1])
        shares = self._split(self._shard_of(flat), flat, tf.range(tf.size(flat)))
        answers = zip(*(shard.describe(own) for shard, own, _ in shares), strict=True)
        order = [positions for *_, positions in shares]
        return [tf.reshape(tf.dynamic_stitch(order, list(x)), tf.shape(keys)) for x in answers]

    def export(self) -> Sequence[tf.Tensor]:
        exports = zip(*(shard.export() for shard in self.shards), strict=True)
        columns = [tf.concat(column, 0) for column in exports]
        # The complement reverses the order of all 64-bit integers, where negating would overflow.
        order = tf.math.top_k(~columns[0], tf.size(columns[0])).indices
        return [tf.gather(column, order) for column in columns]

    def pack(self, earned: bool) -> Sequence[NDArray[Any]]:
        *columns, seeds, initials = zip(*(shard.pack(earned) for shard in self.shards), strict=True)
        keys, blocks, values = (np.concatenate(column) for column in columns)
        order = np.argsort(keys)
        rows = np.argsort(np.repeat(keys, blocks), kind="stable")
        return keys[order], blocks[order], values[rows], seeds[0], initials[0]

    def stored_values(self) -> NDArray[np.float32]:
        return np.concatenate([shard.stored_values() for shard in self.shards])

    def upsert(
        self, keys: tf.Tensor, values: tf.Tensor, blocknums: tf.Tensor, *frequencies: tf.Tensor
    ) -> None:
        # Checked here, so that no shard changes if another would refuse.
        options = self._options
        columns = [
            per_key("values", values, keys, options.width),
            checked_blocknums(blocknums, keys, options.embedding_block_num, self._label),
            *(per_key("frequencies", each, keys) for each in frequencies),
        ]
        message = "frequencies must be finite numbers from 0 up"
        checks = [
            tf.debugging.Assert(tf.reduce_all(tf.math.is_finite(each) & (each >= 0)), [message])
            for each in frequencies
        ]
        with tf.control_dependencies(checks):
            flat = tf.reshape(keys, [-1])
        for shard, own, rows, blocks, *rest in self._split(self._shard_of(flat), flat, *columns):
            shard.upsert(own, rows, tf.cast(blocks, tf.int64), *rest)

    def remove(self, keys: tf.Tensor) -> None:
        flat = tf.reshape(keys, [-1])
        for shard, own in self._split(self._shard_of(flat), flat):
            shard.remove(own)

    def evict(self) -> None:
        for shard in self.shards:
            shard.evict()

    def keys_by_range(self, borders: tf.Tensor) -> tf.Tensor:
        return tf.add_n([shard.keys_by_range(borders) for shard in self.shards])

    def stats(self) -> dict[str, tf.Tensor]:
        each = [shard.stats() for shard in self.shards]
        stacked = {name: tf.stack([stats[name] for stats in each]) for name in each[0]}
        return {name: tf.reduce_sum(values, 0) for name, values in stacked.items()} | {
            "keys_by_shard": stacked["keys_by_shard"][:, 0],
            "step": tf.reduce_max(stacked["step"]),
        }

    def save(self) -> tf.Tensor:
        return tf.concat([shard.save() for shard in self.shards], 0)

    def restore(self, chunks: tf.Tensor) -> None:
        self.load_chunks(chunks)

    def save_chunks(self, keep: Callable[[bytes], None]) -> None:
        # An open stream would hold off commits, which wait in the threads that it needs to go on.
        for shard in self.shards:
            with tf.device(shard.device):
                chunks = tf.unstack(shard.save())
            for chunk in chunks:
                keep(chunk.numpy())

    def load_chunks(self, chunks: Iterable[Any], weights_only: bool = False) -> None:
        """A vector of chunks may be too large for one message, and is sent in several."""
        messages = _messages(chunks) if tf.is_tensor(chunks) else chunks
        load_into(self.shards, messages, weights_only)

    def _parts(self) -> Parts:
        return self._own_parts

    def children_to_save(self, exporting: bool) -> dict[str, Parts]:
        if exporting:
            raise ValueError(
                f'"{self._label}" is on parameter servers, so it cannot be exported; export '
                "bhe.freeze(model), or restore a checkpoint into a model made with no strategy"
            )
        return {PARTS: self._own_parts}

    def tensors_to_save(self) -> dict[str, tf.Tensor]:
        return {"snapshot": tf.constant([], tf.string)}
