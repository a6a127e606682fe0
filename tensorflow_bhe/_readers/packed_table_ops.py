"""Reads a frozen table with stock ops, in which no shape depends on a value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe._ops.variable_rows import VariableRows, row_count
from tensorflow_bhe._readers.quantized_ops import read_rows

# Initial values are made for this share of a batch at a time, or for so many keys if that is more.
_SHARE, _FEWEST = 32, 256
# With up to so many blocks, a few ops on vectors beat one op on a matrix.
_UNROLLED = 8


@dataclass(frozen=True)
class Form:
    block_dim: int
    num_blocks: int
    # A block from this one on reads zeros where it is not stored.
    initial_blocks: int
    storage: str
    # Whether every key has every block. The zeros are then a whole vector.
    whole: bool


def read_table(*arguments: Any) -> tf.Tensor:
    """Takes the arguments of `_read`."""
    # tf2onnx fails on two conditionals whose branches are the same functions.
    return (_read if dialect().portable else _shared_read)(*arguments)


def _read(
    form: Form,
    keys: tf.Tensor,
    wanted: tf.Tensor | None,
    mask_key: tf.Tensor | None,
    count: tf.Tensor,
    header: tf.Tensor,
    pilots: tf.Tensor,
    entries: tf.Tensor,
    values: tf.Tensor,
    scales: tf.Tensor | None,
    initial: tf.Tensor | None,
) -> tf.Tensor:
    """A float32 row for each of a vector of keys: its first `wanted` blocks, or all."""
    blocks, width = form.num_blocks, form.num_blocks * form.block_dim
    numbers = stock.key_numbers(keys, header[0], pilots, entries, count)
    # How many blocks must come from the initial values if they are not stored.
    needed = tf.constant(form.initial_blocks) if wanted is None else wanted
    if mask_key is not None:
        masked = tf.equal(keys, mask_key)
        numbers, needed = tf.where(masked, count, numbers), tf.where(masked, 0, needed)

    if form.whole and wanted is None:
        vectors = _whole_rows(form, values, scales, numbers)
        stored = tf.cast(numbers < count, tf.int32) * blocks
    else:
        numbers = tf.cast(numbers, tf.int32)
        first, stored = _span(numbers, tf.cast(header[2:], tf.int32), blocks)
        read = stored if wanted is None else tf.minimum(stored, tf.maximum(wanted, 0))
        # For each number of blocks: each block's distance from the first, or one past all rows.
        zeros = row_count(values, tf.int32) - 1
        steps = tf.where(np.tri(blocks + 1, blocks, -1, bool), tf.range(blocks), zeros)
        rows = tf.minimum(tf.gather(steps, read), zeros - tf.expand_dims(first, 1))
        rows += tf.expand_dims(first, 1)
        vectors = read_rows(values, scales, rows, tf.expand_dims(numbers, 1), form.storage)
        vectors = tf.reshape(vectors, [-1, width])
    if initial is None:
        return vectors

    # tf2onnx fails on some slices inside a branch, so there are none in this.
    salt = dialect().of(header[1])

    def with_initial(vectors: tf.Tensor, pick: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
        columns = initial.shape[1]
        rows = stock.initial_rows(stock.mix(dialect().of(pick(keys)) + salt), columns)
        fresh = tf.gather(tf.reshape(initial, [-1]), rows * columns + tf.range(columns))
        fresh = tf.pad(fresh, [[0, 0], [0, width - columns]]) if columns < width else fresh
        block = np.arange(width, dtype=np.int32) // form.block_dim
        begins = tf.reshape(pick(stored), [-1, 1])
        ends = tf.reshape(pick(needed), [-1, 1]) if needed.shape.rank else needed
        return tf.where((begins <= block) & (ends > block), fresh, vectors)

    short = stored < needed
    return tf.cond(
        tf.reduce_any(short), lambda: _mend(vectors, short, with_initial), lambda: vectors
    )


_shared_read = shared(_read)


def _whole_rows(form: Form, values: Any, scales: Any, numbers: tf.Tensor) -> tf.Tensor:
    width = form.num_blocks * form.block_dim
    if form.num_blocks == 1:
        return read_rows(values, scales, numbers, numbers, form.storage)
    if not isinstance(values, VariableRows):
        matrix = tf.reshape(values, [-1, width, *values.shape[2:]])
        return read_rows(matrix, scales, numbers, numbers, form.storage)
    numbers = tf.expand_dims(numbers, 1)
    rows = numbers * form.num_blocks + np.arange(form.num_blocks)
    return tf.reshape(read_rows(values, scales, rows, numbers, form.storage), [-1, width])


def _span(numbers: tf.Tensor, having: tf.Tensor, blocks: int) -> tuple[tf.Tensor, tf.Tensor]:
    """Each key's first row, and its number of blocks."""
    if blocks > _UNROLLED:
        first = tf.reduce_sum(tf.minimum(numbers, tf.expand_dims(having, 1)), 0)
        return first, tf.reduce_sum(tf.cast(numbers < tf.expand_dims(having, 1), tf.int32), 0)
    limits = tf.unstack(having, blocks)
    first, stored = tf.minimum(numbers, limits[0]), tf.cast(numbers < limits[0], tf.int32)
    for limit in limits[1:]:
        first += tf.minimum(numbers, limit)
        stored += tf.cast(numbers < limit, tf.int32)
    return first, stored


def _mend(vectors: tf.Tensor, short: tf.Tensor, change: Callable[..., tf.Tensor]) -> tf.Tensor:
    """Changes the rows that are `short`, at a cost that follows their number.

    `change` gets some rows, and a function that picks the same ones from any vector.
    """
    if dialect().portable:  # Converters make little of a loop that scatters.
        return change(vectors, lambda each: each)
    size, flags = tf.size(short), tf.cast(short, tf.int32)
    ranks = tf.cumsum(flags)
    positions = tf.math.unsorted_segment_sum(tf.range(size), ranks * flags - 1, size)
    chunk = tf.range(tf.minimum(size, tf.maximum(size // _SHARE, _FEWEST)))
    count = tf.reduce_sum(flags)

    def step(done: tf.Tensor, vectors: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # The last chunk repeats a position, with the same row.
        at = tf.gather(positions, tf.minimum(done + chunk, count - 1))
        rows = change(tf.gather(vectors, at), lambda each: tf.gather(each, at))
        return done + tf.size(chunk), tf.tensor_scatter_nd_update(
            vectors, tf.expand_dims(at, 1), rows
        )

    return tf.while_loop(lambda done, _: done < count, step, (0, vectors))[1]
