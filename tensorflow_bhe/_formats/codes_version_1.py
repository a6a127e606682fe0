"""Version 1 of learned codes, which is read as it was saved.

    vector = offset + (row of level 0 + ... + row of the last level + own slices) @ basis

Every key reads a row at each level. Some keys, or all, also own a cell, with a byte for each slice
of the coordinates. With enough memory there are no codes, and each key's cell holds its values.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._learned import decoding, lookup
from tensorflow_bhe._learned.layout import AnyLayout, Shapes
from tensorflow_bhe._learned.lookup import Gatherer, Whole
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe._ops.variable_rows import row_count

_LEVEL_FACTORS = 0x9E3779B97F4A7C15, 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B, 0xA54FF53A5F1D36F1


@dataclass(frozen=True)
class LayoutVersion1(AnyLayout):
    kind, matrices = "learned", ("codebooks", "slice_codebooks", "values")

    width: int
    keys: int
    # The keys are the numbers from 0 up, and no others are looked up.
    numbered: bool = False
    # The coordinates of a codebook's row. Without a basis, they are the vector's columns.
    rank: int = 0
    has_basis: bool = False
    # One of each for each level, whose codebook has `rows` rows.
    words: tuple[int, ...] = ()
    code_bits: tuple[int, ...] = ()
    rows: int = 0
    # The keys that own a cell.
    owners: int = 0
    slices: int = 0
    slice_rows: int = 0
    # 8 or 32 if the cells hold values, and not codes.
    value_bits: int = 0

    def config(self) -> dict[str, Any]:
        fields = {name: list(x) if isinstance(x, tuple) else x for name, x in vars(self).items()}
        return {"version": 1, **fields}

    def numbers(self) -> list[int]:
        """The `sizes` of the native op."""
        cells = int(self.numbered), self.keys, self.owners, self.value_bits
        levels = (x for level in zip(self.words, self.code_bits, strict=True) for x in level)
        return [*cells, self.rank, self.slices, self.slice_rows, self.rows, *levels]

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.value_bits == 32

    @property
    def direct(self) -> bool:
        """Whether a key is the number of its own cell."""
        return self.numbered and self.owners == self.keys

    @property
    def tagged(self) -> bool:
        return self.owners > 0 and not self.direct

    @property
    def gated(self) -> bool:
        """Whether a key whose tag does not match is known to be a stranger."""
        return self.tagged and self.owners == self.keys

    @property
    def tag_bits(self) -> int:
        return 16 if self.value_bits else 8

    @property
    def cells(self) -> int:
        """Where there are tags, one more cell follows these, for keys that match none."""
        return core.cells_for(self.owners) if self.tagged else self.owners

    def shapes(self) -> Shapes:
        """The shape and the type of each weight, in the order of saved files."""
        cells, levels = self.cells + self.tagged, len(self.words)
        shapes: Shapes = {}
        if levels or self.tagged:
            shapes["seed"] = (), "int64"
        if levels:
            shapes["words"] = (sum(self.words),), "int64"
            shapes["codebooks"] = (levels * self.rows, self.rank), "float32"
        if self.tagged:
            shapes["pilots"] = (core.pilots_for(self.owners),), "uint16"
            shapes["tags"] = (self.cells,), f"uint{self.tag_bits}"
        if self.slices:
            shapes["codes"] = (cells, self.slices), "uint8"
            shape = self.slices * self.slice_rows, self.rank // self.slices
            shapes["slice_codebooks"] = shape, "float32"
        if self.value_bits:
            shapes["values"] = (cells, self.width), "uint8" if self.value_bits == 8 else "float32"
        if self.value_bits == 8:
            shapes["steps"] = (self.width,), "float32"
        if self.has_basis:
            shapes["basis"] = (self.rank, self.width), "float32"
        if self.has_basis or self.value_bits == 8 or not shapes:
            shapes["offset"] = (self.width,), "float32"
        return shapes


AnyLayout.older[1] = LayoutVersion1


def _windows(
    hashes: tf.Tensor, factor: Any, num_words: Any
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """At one level: each hash's word in int64, its place and salt."""
    w = dialect()
    mixed = hashes * w.of(factor)
    spot = stock.high(mixed) * w.of(num_words)
    return w.signed(stock.high(spot)), stock.scale(w.bits(spot, 0, 32), core.PLACES_PER_WORD), mixed


def _hashed_cells(hashes: tf.Tensor, pilots: tf.Tensor, cells: Any) -> tf.Tensor:
    """In int64. The pilots are uint16, or its bits in int16."""
    w = dialect()
    buckets = w.signed(stock.scale(stock.high(hashes), row_count(pilots)))
    pilot = w.of(tf.cast(_unsigned(tf.gather(pilots, buckets)), tf.int64))
    factors = pilot * w.of(core.PILOT_STEP) + w.of(core.PILOT_START)
    return w.signed(stock.scale(stock.high(hashes * factors), cells))


def _own_tags(hashes: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.cast(dialect().bits(hashes, 0, bits), tf.int32)


def _unsigned(values: tf.Tensor) -> tf.Tensor:
    """Small unsigned integers as int32. LiteRT has no uint16, so int16 may stand for it."""
    wide = tf.cast(values, tf.int32)
    return (wide + 2**16) % 2**16 if values.dtype == tf.int16 else wide


def _window_code(x: tf.Tensor, place: tf.Tensor, salt: tf.Tensor, bits: int) -> tf.Tensor:
    """The `code` of cc/core/learned/words.h, in int32."""
    w = dialect()
    if w.portable:
        raised = x * tf.gather(w.of([2**shift for shift in range(52, -1, -4)]), place)
        window = w.bits(raised, 52, 12)
        mixed = salt * (window - window % 16) + window * 2**28
        return tf.cast(w.bits(mixed, 32 - bits, bits), tf.int32)
    window = tf.cast(tf.bitwise.right_shift(x, place * w.of(4)), tf.uint32)
    mixed = tf.cast(salt, tf.uint32) * (window & 0xFF0) + tf.bitwise.left_shift(window, 28)
    return tf.bitcast(tf.bitwise.right_shift(mixed, 32 - bits), tf.int32)


@dataclass(frozen=True)
class Choices:
    """What a vector of keys reads."""

    # A row of the stacked codebooks, for each level.
    rows: list[tf.Tensor]
    cells: tf.Tensor | None


def level_hashes(layout: LayoutVersion1, keys: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """In int64. Numbered keys are not mixed, so the levels spread them more evenly than chance."""
    return keys + seed if layout.numbered else stock.hash_keys(keys, seed)


@shared
def _own_cells(hashes: tf.Tensor, pilots: tf.Tensor, tags: tf.Tensor) -> tf.Tensor:
    """A key whose tag does not match gets the cell after the last."""
    hashes, count = dialect().of(hashes), row_count(tags)
    cells = _hashed_cells(hashes, pilots, count)
    wanted = _own_tags(hashes, 8 * tags.dtype.size)
    return tf.where(tf.equal(_unsigned(tf.gather(tags, cells)), wanted), cells, count)


@shared
def _level_rows(
    hashes: tf.Tensor, stored: tf.Tensor, sizes: tf.Tensor, code_bits: tuple[int, ...]
) -> list[tf.Tensor]:
    """As RowOfWindow in cc/core/learned/words.h, for each level, in the stacked codebooks."""
    w, rows = dialect(), []
    for level, own in enumerate(tf.unstack(sizes, len(code_bits))):
        first_word, num_words, first_row, spare = tf.unstack(own, 4)
        word, place, salt = _windows(w.of(hashes), _LEVEL_FACTORS[level], num_words)
        read = w.of(tf.gather(stored, word + first_word if level else word))
        code = _window_code(read, place, salt, code_bits[level])
        first, lowered = tf.cast(first_row, tf.int32), tf.cast(first_row - spare, tf.int32)
        rows.append(tf.maximum(code + lowered, first))
    return rows


def choose(layout: LayoutVersion1, whole: Whole, keys: tf.Tensor) -> Choices:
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


@decoding.read.register
def _read(
    layout: LayoutVersion1, whole: Whole, gatherer: Gatherer, keys: tf.Tensor, member: Any = 0
) -> tf.Tensor:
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


@lookup.stray_share.register
def _stray_share(layout: LayoutVersion1, whole: Whole) -> float:
    if layout.numbered or not (layout.words or layout.tagged):
        return 0.0
    if layout.gated:
        return float(2.0**-layout.tag_bits)
    choices = choose(layout, whole, lookup.strangers())
    strays = [rows != level * layout.rows for level, rows in enumerate(choices.rows)]
    strays += [choices.cells != layout.cells] if layout.tagged else []
    return float(np.any(strays, axis=0).mean())
