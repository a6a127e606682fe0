"""Reads a frozen adaptive layer with stock ops, in which no shape depends on a value.

Every key asks the filter of every width. The sizes go in as tensors, so that layers share the ops.
"""

import collections
import functools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import computed_once, in_xla
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe._ops.variable_rows import row_count
from tensorflow_bhe._readers.packed_adaptive_layout import AdaptiveLayout, tag_weight
from tensorflow_bhe._readers.quantized_ops import float32_of, gather_floats


@dataclass(frozen=True)
class _Form:
    width: int
    block: int
    storage: str
    has_narrow: bool
    has_narrow_map: bool
    has_own_singles: bool


def read_adaptive(
    layout: AdaptiveLayout, weights: Mapping[str, tf.Tensor], keys: tf.Tensor
) -> tf.Tensor:
    """A float32 row for each of a vector of keys."""
    # The cells of all filters are numbered from 4 on. A key's kind is 0 if it is in no filter, and
    # else its filter's number. Each kind has a width, and a place where cell 0 would have values.
    filters, kinds, cell, starts = [], [[0, 0]], core.CELLS_PER_BUCKET, collections.Counter[int]()
    for part in layout.own:
        filters.append([cell, part.buckets, starts[part.tag_bits]])
        before = (cell // 2 if layout.storage == "uint4" else cell) * layout.stride(part)
        kinds.append([part.width, part.start - before])
        starts[part.tag_bits] += part.buckets
        cell += part.rows
    form = _Form(
        layout.width,
        layout.block,
        layout.storage,
        layout.config["narrow_rows"] > 0,
        bool(layout.narrow_map()),
        any(part.weight == "singles" for part in layout.own),
    )
    names = "header", "blocks", "singles", tag_weight(8), tag_weight(16)
    codebook_rows = layout.numbers()[:2]
    if form.has_narrow_map:
        places, shift, split = layout.narrow_map()
        codebook_rows += [places, 2 ** (32 - shift), split]
    sizes = [tf.constant(each, tf.int64) for each in (codebook_rows, filters, kinds)]
    return _read(form, keys, *sizes, *map(weights.get, names))


@shared
def _read(
    form: _Form,
    keys: tf.Tensor,
    codebook_rows: tf.Tensor,
    filters: tf.Tensor,
    kinds_table: tf.Tensor,
    header: tf.Tensor,
    blocks: tf.Tensor,
    singles: tf.Tensor | None,
    short_tags: tf.Tensor | None,
    tags: tf.Tensor | None,
) -> tf.Tensor:
    w = dialect()
    sizes = [4, tf.gather(tf.shape(filters), 0), -1]
    digits, salts, halves = tf.split(tf.cast(header, tf.int64), sizes)
    scales = None
    if "uint" in form.storage:
        scales = float32_of(tf.reshape(tf.cast(halves, tf.int16), [-1, 2, 2]))
    digits = tf.unstack(w.of(digits), 4)
    salt = functools.reduce(lambda high, digit: high * w.of(2**16) + digit, reversed(digits))
    hashes = stock.mix(w.of(keys) + salt)
    vectors = _shared(form, hashes, codebook_rows, blocks, singles, scales)
    if short_tags is None and tags is None:
        return vectors

    widths, origins = tf.unstack(kinds_table, 2, axis=1)
    # For each filter: its salt, its first cell, its buckets, and its first bucket in its weight.
    columns = tf.concat([_column((salts + 2**16) % 2**16), filters], 1)
    if short_tags is not None and tags is not None:
        groups = list(zip((short_tags, tags), tf.split(columns, [1, -1]), strict=True))
    else:
        groups = [(tags if short_tags is None else short_tags, columns)]
    found = [_find(hashes, stored, *tf.split(each, 4, 1)) for stored, each in groups]
    # The widest wins, so that a false match among the narrow keys spoils none of its keys.
    cells = functools.reduce(tf.maximum, found)
    kinds = tf.reduce_sum(tf.cast(cells >= tf.slice(filters, [0, 0], [-1, 1]), tf.int32), 0)

    pairs, odd = _pairs(form, cells)
    width = tf.gather(widths, kinds)
    is_single = width < form.block
    in_blocks = w.signed(w.bits(w.of(width), form.block.bit_length() - 1, 16))
    first = tf.gather(origins, kinds) + pairs * tf.where(is_single, width, in_blocks)
    first = _column(first)
    own = tf.reshape(_run(form, blocks, first, form.width // form.block), [-1, form.width])
    if form.has_own_singles:
        few = _run(form, singles, first, form.block // 2)
        few = tf.pad(few, [[0, 0], [0, form.width - form.block // 2]])
        own = tf.where(_column(is_single), few, own)
    if scales is not None:
        own = _decode(own, odd, tf.gather(scales, kinds + int(form.has_narrow)))
    owned = tf.range(form.width, dtype=tf.int64) < _column(widths)
    return tf.where(tf.gather(computed_once(owned), kinds), own, vectors)


def _shared(
    form: _Form,
    hashes: tf.Tensor,
    codebook_rows: tf.Tensor,
    blocks: tf.Tensor,
    singles: tf.Tensor,
    scales: tf.Tensor | None,
) -> tf.Tensor:
    wide_rows, *narrow_map = tf.unstack(codebook_rows, 5 if form.has_narrow_map else 2)
    # The wide rows are few, so all are decoded.
    count = form.width // form.block
    pairs, odd = _pairs(form, tf.range(wide_rows * core.WIDE_CODEBOOKS))
    wide = tf.reshape(_run(form, blocks, _column(pairs) * count, count), [-1, form.width])
    wide = wide if scales is None else _decode(wide, odd, tf.gather(scales, [0]))
    wide = computed_once(wide)
    vectors = tf.add_n([tf.gather(wide, rows) for rows in stock.wide_rows(hashes, wide_rows)])
    if not form.has_narrow:
        return vectors
    pairs, odd = _pairs(form, tf.reshape(stock.narrow_rows(hashes, *narrow_map), [-1]))
    narrow = _run(form, singles, _column(pairs), 1)
    narrow = narrow if scales is None else _decode(narrow, odd, tf.gather(scales, [1]))
    narrow = tf.reduce_sum(tf.reshape(narrow, [core.NARROW_CODEBOOKS, -1, 1]), 0)
    return vectors + tf.pad(narrow, [[0, 0], [0, form.width - 1]])


def _find(
    hashes: tf.Tensor,
    stored: tf.Tensor,
    salts: tf.Tensor,
    firsts: tf.Tensor,
    buckets: tf.Tensor,
    starts: tf.Tensor,
) -> tf.Tensor:
    """Each key's last cell among the filters whose buckets are `stored`, or 0."""
    tags, choices = stock.filter_places(hashes, salts, 8 * stored.dtype.size, buckets)
    first, second = (_lanes(stored, choice + starts, tags) for choice in choices)
    lanes = tf.cast(tf.maximum(first, second), tf.int64)
    cells = tf.where(first > 0, *choices) * core.CELLS_PER_BUCKET + (firsts - 1) + lanes
    return _highest(cells * tf.minimum(lanes, 1))


def _highest(rows: tf.Tensor) -> tf.Tensor:
    # XLA is slow to reduce a first axis, and it knows how long this one is.
    return functools.reduce(tf.maximum, tf.unstack(rows)) if in_xla() else tf.reduce_max(rows, 0)


def _lanes(stored: tf.Tensor, buckets: tf.Tensor, tags: tf.Tensor) -> tf.Tensor:
    """Which cell of each bucket has the tag, from 1 to 4, or 0."""
    read = tf.gather(stored, buckets)
    if dialect().portable:
        tags = tf.expand_dims(tf.cast(tf.cast(tags, stored.dtype), tf.int32), -1)
        equal = tf.cast(tf.equal(tf.cast(read, tf.int32), tags), tf.int32)
        return tf.reduce_max(equal * np.arange(1, 5, dtype=np.int32), -1)
    # Ops that broadcast or reduce along a short last axis are slow, so products do both.
    if stored.dtype.size == 4:
        tags = tf.cast(tags, stored.dtype)[..., tf.newaxis]
    elif stored.dtype.size == 2:
        tags = tf.bitcast(tags * 0x0001000100010001, stored.dtype)
    else:
        tags = tf.bitcast(tf.cast(tags * 0x01010101, tf.int32), stored.dtype)
    flags = tf.bitcast(tf.cast(tf.equal(read, tags), tf.uint8), tf.int32)
    return tf.bitwise.right_shift(flags * 0x01020304, 24)


def _column(vector: tf.Tensor) -> tf.Tensor:
    # A slice with tf.newaxis would take three times the bytes in an export.
    return tf.expand_dims(vector, 1)


def _pairs(form: _Form, rows: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
    """The stored row of each row and, in 4 bits, whether it lies in the high halves."""
    if form.storage != "uint4":
        return rows, None
    pairs = dialect().signed(dialect().bits(dialect().of(rows), 1, 32))
    return pairs, rows - pairs * 2


def _run(form: _Form, values: tf.Tensor, first: tf.Tensor, count: int) -> tf.Tensor:
    """`count` rows from each of a column of rows on. Any past the end read the last."""
    rows = tf.minimum(first + np.arange(count), row_count(values) - 1)
    if form.storage in ("uint8", "uint4"):
        read = tf.gather(values, rows)
        return tf.cast(read, tf.int32) if dialect().portable else read
    return gather_floats(values, rows, form.storage)


def _decode(codes: tf.Tensor, odd: tf.Tensor | None, scales: tf.Tensor) -> tf.Tensor:
    if odd is not None:
        codes = tf.bitwise.right_shift(codes, _column(tf.cast(odd * 4, codes.dtype)))
        codes = codes % 16 if dialect().portable else codes & 15
    offsets, steps = tf.split(scales, 2, 1)
    return offsets + tf.cast(codes, tf.float32) * steps
