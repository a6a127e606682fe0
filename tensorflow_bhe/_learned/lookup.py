"""Finds each key's learned codes with TensorFlow's own ops, in which no shape depends on a value.

No integer here is negative when it is divided, so every runtime gives the same bits.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_bhe._learned.layout import (
    CELLS_PER_MARK,
    CELLS_PER_START,
    TAG_MODULI,
    AnyLayout,
    Layout,
    Stage,
)
from tensorflow_bhe._ops.native import core

# From a weight's name to its value, and to a function that gathers its rows.
Whole = Callable[[str], Any]
Gatherer = Callable[[str], Callable[[tf.Tensor], tf.Tensor]]

_SALT_MODULI = 65519, 65497, 65479, 65449
# How many made-up keys show what strangers read.
_STRANGERS = 2**16


def _int64(value: int) -> tf.Tensor:
    return tf.constant((value + 2**63) % 2**64 - 2**63, tf.int64)


def _fold(x: tf.Tensor) -> tf.Tensor:
    return tf.maximum(x, -1 - x)


def hashes_of(keys: tf.Tensor, seed: Any) -> tf.Tensor:
    """As CodeHash in cc/core/learned/perfect_hash.h."""
    x = _fold((keys + seed) * _int64(core.KEY_FACTOR))
    return _fold(x * (x % core.KEY_MODULUS * 2 + 1))


def cells_of(layout: Layout, hashes: tf.Tensor, pilots: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The cell that each hash may own, and the tag that the cell then has, in int32."""
    (buckets,), _ = layout.shapes()["pilots"]
    factors = tf.cast(pilots(hashes % buckets), tf.int64) * _int64(core.PILOT_STEP)
    cells = _fold(hashes * (factors + _int64(core.PILOT_START))) % layout.cells
    tags = tf.cast(hashes % TAG_MODULI[layout.tag_bits], tf.int32) - 2 ** (layout.tag_bits - 1)
    return tf.cast(cells, tf.int32), tags


def spots_of(layout: Layout, hashes: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Each hash's spot and salt at each level, as int32 of [levels, keys]."""
    hashes = tf.reshape(hashes, [1, -1])
    if layout.numbered:
        hashes *= np.c_[layout.strides]
    moduli = np.c_[layout.spots], np.c_[list(_SALT_MODULI[: len(layout.words)])]
    spots, salts = (tf.cast(hashes % each, tf.int32) for each in moduli)
    return spots, salts


def _column(values: Any) -> Any:
    return np.array(values, np.int32)[:, np.newaxis]


def _level_rows(layout: Layout, hashes: tf.Tensor, words: Callable[[Any], Any]) -> tf.Tensor:
    """As RowOfWindow in cc/core/learned/words.h, at each level."""
    spots, salts = spots_of(layout, hashes)
    bytes_in, odd = _divided(spots + spots // core.PLACES_PER_WORD * 2, 2)
    places = bytes_in + _column(8 * np.cumsum([0, *layout.words[:-1]]))
    low, high = (tf.cast(words(each), tf.int32) for each in (places, places + 1))
    # The window, in bits 4 to 15, and then its upper 8 bits and its lower 4.
    upper, lower = _divided(_divided((low + high * 256) * (16 - 15 * odd), 16)[0], 16)
    mixed = _divided(salts * _divided(upper, 256)[1] + lower * 4096, 2**16)[1]
    bits = _column(layout.code_bits)
    return tf.maximum(tf.bitwise.right_shift(mixed, 16 - bits) - (2**bits - layout.rows), 0)


def _ranks_in_marks() -> Any:
    """For each byte of marks and each of its bits, the marks below it, or -1 if it is not set."""
    bits = np.arange(256)[:, np.newaxis] >> np.arange(CELLS_PER_MARK) & 1
    return (bits.cumsum(axis=1) * bits - 1).astype(np.int8).ravel()


def _divided(x: tf.Tensor, power: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The quotient and the remainder by a power of two. LiteRT is slow at dividing."""
    quotient = tf.bitwise.right_shift(x, power.bit_length() - 1)
    return quotient, x - quotient * power


def _rank_among(marks: Any, starts: Any, cells: tf.Tensor, none: int) -> tf.Tensor:
    groups, bit = _divided(cells, CELLS_PER_MARK)
    bits, earlier = tf.unstack(tf.cast(marks(groups), tf.int32), 2, 1)
    ranks = tf.gather(tf.cast(_ranks_in_marks(), tf.int32), bits * CELLS_PER_MARK + bit)
    first = tf.cast(starts(_divided(cells, CELLS_PER_START)[0]), tf.int32)
    return tf.maximum(first + earlier + ranks, ranks * -none)


class Bytes(NamedTuple):
    """What each key has in a stage."""

    number: int
    stage: Stage
    codes: Any
    # In int32, whether it has the stage at all; or None if every key has.
    kept: Any = None


def stage_bytes(layout: Layout, gatherer: Gatherer, cells: tf.Tensor) -> Iterator[Bytes]:
    """A key with no cell has the number after the last."""
    count, all_have_one = layout.cells, not layout.owners
    for number, stage in enumerate(layout.stages):
        if stage.marked:
            count, all_have_one = layout.marks_of(number), False
            marks, starts = (gatherer(f"{name}_{number}") for name in ("marks", "starts"))
            cells = _rank_among(marks, starts, cells, count)
        places, kept = cells, None
        if not (all_have_one and stage.count == count):
            wanted = cells - stage.first if stage.first else cells
            places = tf.minimum(tf.maximum(wanted, 0) if stage.first else wanted, stage.count - 1)
            kept = tf.cast(tf.equal(places, wanted), tf.int32)
        yield Bytes(number, stage, gatherer(f"codes_{number}")(places), kept)


def choose(layout: Layout, whole: Whole, gatherer: Gatherer, keys: tf.Tensor) -> tuple[Any, ...]:
    """Each key's rows at the levels, its cell, and whether it reads any code. Each may be None."""
    rows = cells = known = None
    hashes = hashes_of(keys, whole("seed")) if "seed" in layout.shapes() else None
    if layout.owners:
        cells, tags = cells_of(layout, hashes, gatherer("pilots"))
        known = tf.equal(tf.cast(gatherer("tags")(cells), tf.int32), tags)
        cells = layout.cells + (cells - layout.cells) * tf.cast(known, tf.int32)
    elif layout.numbered:
        cells = tf.cast(keys, tf.int32)
    if layout.words:
        rows = _level_rows(layout, keys if layout.numbered else hashes, gatherer("words"))
        known = rows[0] > 0 if known is None else known | (rows[0] > 0)
    return rows, cells, known


def gatherer_of(whole: Whole) -> Gatherer:
    return lambda name: functools.partial(tf.gather, whole(name))


def strangers() -> tf.Tensor:
    return tf.constant(np.random.default_rng(0).integers(-(2**63), 2**63, _STRANGERS))


@functools.singledispatch
def stray_share(layout: AnyLayout, whole: Whole) -> float:
    assert isinstance(layout, Layout)
    if layout.numbered or not (layout.words or layout.owners):
        return 0.0
    if not layout.words:
        return layout.owners / layout.cells / TAG_MODULI[layout.tag_bits]
    sampled = np.mean(choose(layout, whole, gatherer_of(whole), strangers())[2])
    return min(float(sampled), layout.stray_bound)
