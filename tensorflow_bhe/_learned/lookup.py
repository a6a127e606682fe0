"""Reads learned codes with TensorFlow's own ops, in which no shape depends on a value."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._ops import stock

# From a weight's name to its value, and to some of its rows.
Whole = Callable[[str], Any]
Gather = Callable[[str, tf.Tensor], tf.Tensor]


@dataclass(frozen=True)
class Choices:
    """What a vector of keys reads."""

    # A row of the stacked codebooks, for each level.
    rows: list[tf.Tensor]
    cells: tf.Tensor | None


def level_hashes(layout: Layout, keys: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Numbered keys are not mixed, so the levels spread them more evenly than chance would."""
    if layout.numbered:
        return tf.bitcast(keys, tf.uint64) + tf.bitcast(seed, tf.uint64)
    return tf.bitcast(stock.hash_keys(keys, seed), tf.uint64)


def choose(layout: Layout, whole: Whole, gather: Gather, keys: tf.Tensor) -> Choices:
    cells, matches, rows = keys if layout.direct else None, None, []
    if layout.words or layout.tagged:
        seed = tf.convert_to_tensor(whole("seed"))
        hashes = level_hashes(layout, keys, seed)
    if layout.tagged:
        mixed = tf.bitcast(stock.hash_keys(keys, seed), tf.uint64) if layout.numbered else hashes
        cells = stock.own_cells(mixed, functools.partial(gather, "pilots"), layout.owners)
        matches = tf.equal(
            tf.cast(gather("tags", cells), tf.int32), stock.own_tags(mixed, layout.tag_bits)
        )
        cells = tf.where(matches, cells, tf.constant(layout.cells, tf.int64))
    for level, code_bits in enumerate(layout.code_bits):
        word, shift, salt = stock.windows(hashes, level, layout.words[level])
        words = gather("words", word + sum(layout.words[:level]) if level else word)
        first = level * layout.rows
        row = stock.rows_of_windows(words, shift, salt, code_bits, layout.rows, first)
        rows.append(tf.where(matches, row, first) if layout.gated else row)
    return Choices(rows, cells)


def read(layout: Layout, whole: Whole, gather: Gather, keys: tf.Tensor) -> tf.Tensor:
    """A float32 row for each of a vector of keys."""
    choices = choose(layout, whole, gather, keys)
    terms = [gather("codebooks", rows) for rows in choices.rows]
    if layout.slices:
        firsts = tf.range(layout.slices) * layout.slice_rows
        rows = tf.cast(gather("codes", choices.cells), tf.int32) + firsts
        terms.append(tf.reshape(gather("slice_codebooks", rows), [-1, layout.rank]))
    if layout.value_bits:
        values = tf.cast(gather("values", choices.cells), tf.float32)
        terms.append(values * whole("steps") if layout.value_bits == 8 else values)
    vectors = tf.add_n(terms) if terms else tf.zeros([tf.size(keys), layout.width])
    if layout.has_basis:
        vectors = tf.matmul(vectors, whole("basis"))
    return tf.nn.bias_add(vectors, whole("offset")) if "offset" in layout.shapes() else vectors
