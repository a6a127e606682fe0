"""Reads learned codes with TensorFlow's own ops, in which no shape depends on a value."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.shared_graph import shared

# From a weight's name to its value, and to a function that gathers its rows.
Whole = Callable[[str], Any]
Gatherer = Callable[[str], Callable[[tf.Tensor], tf.Tensor]]


@dataclass(frozen=True)
class Choices:
    """What a vector of keys reads."""

    # A row of the stacked codebooks, for each level.
    rows: list[tf.Tensor]
    cells: tf.Tensor | None


def level_hashes(layout: Layout, keys: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """In int64. Numbered keys are not mixed, so the levels spread them more evenly than chance."""
    return keys + seed if layout.numbered else stock.hash_keys(keys, seed)


@shared
def _own_cells(hashes: tf.Tensor, pilots: tf.Tensor, tags: tf.Tensor) -> tf.Tensor:
    """A key whose tag does not match gets the cell after the last."""
    hashes, count = dialect().of(hashes), tf.size(tags, tf.int64)
    cells = stock.own_cells(hashes, pilots, count)
    wanted = stock.own_tags(hashes, 8 * tags.dtype.size)
    return tf.where(tf.equal(stock.unsigned(tf.gather(tags, cells)), wanted), cells, count)


@shared
def _level_rows(
    hashes: tf.Tensor, stored: tf.Tensor, sizes: tf.Tensor, code_bits: tuple[int, ...]
) -> list[tf.Tensor]:
    """As RowOfWindow in cc/core/learned/words.h, for each level, in the stacked codebooks."""
    w, rows = dialect(), []
    for level, own in enumerate(tf.unstack(sizes, len(code_bits))):
        first_word, num_words, first_row, spare = tf.unstack(own, 4)
        word, place, salt = stock.windows(w.of(hashes), core.LEVEL_FACTORS[level], num_words)
        read = w.of(tf.gather(stored, word + first_word if level else word))
        code = w.window_code(read, place, salt, code_bits[level])
        first, lowered = tf.cast(first_row, tf.int32), tf.cast(first_row - spare, tf.int32)
        rows.append(tf.maximum(code + lowered, first))
    return rows


def choose(layout: Layout, whole: Whole, keys: tf.Tensor) -> Choices:
    cells, rows = keys if layout.direct else None, []
    if layout.words or layout.tagged:
        seed = tf.convert_to_tensor(whole("seed"))
        hashes = level_hashes(layout, keys, seed)
    if layout.tagged:
        mixed = stock.hash_keys(keys, seed) if layout.numbered else hashes
        cells = _own_cells(mixed, whole("pilots"), whole("tags"))
    if layout.words:
        sizes = [
            [sum(layout.words[:k]), layout.words[k], k * layout.rows, 2**bits - layout.rows]
            for k, bits in enumerate(layout.code_bits)
        ]
        rows = _level_rows(hashes, whole("words"), tf.constant(sizes, tf.int64), layout.code_bits)
    if layout.gated:
        known = tf.less(cells, layout.cells)
        rows = [tf.where(known, row, level * layout.rows) for level, row in enumerate(rows)]
    return Choices(rows, cells)


def read(layout: Layout, whole: Whole, gatherer: Gatherer, keys: tf.Tensor) -> tf.Tensor:
    """A float32 row for each of a vector of keys."""
    choices = choose(layout, whole, keys)
    terms = list(map(gatherer("codebooks"), choices.rows)) if choices.rows else []
    if layout.slices:
        firsts = np.arange(layout.slices, dtype=np.int32) * layout.slice_rows
        rows = tf.cast(gatherer("codes")(choices.cells), tf.int32) + firsts
        terms.append(tf.reshape(gatherer("slice_codebooks")(rows), [-1, layout.rank]))
    if layout.value_bits:
        values = tf.cast(gatherer("values")(choices.cells), tf.float32)
        terms.append(values * whole("steps") if layout.value_bits == 8 else values)
    vectors = tf.add_n(terms) if terms else tf.zeros([tf.size(keys), layout.width])
    if layout.has_basis:
        vectors = tf.matmul(vectors, whole("basis"))
    return tf.nn.bias_add(vectors, whole("offset")) if "offset" in layout.shapes() else vectors
