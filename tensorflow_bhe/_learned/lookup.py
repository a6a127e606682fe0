"""Reads learned codes with TensorFlow's own ops, in which no shape depends on a value.

No integer here is negative when it is divided, so every runtime gives the same bits.
"""

import functools
from collections.abc import Callable
from typing import Any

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
from tensorflow_bhe._ops.shared_graph import shared

# From a weight's name to its value, and to a function that gathers its rows.
Whole = Callable[[str], Any]
Gatherer = Callable[[str], Callable[[tf.Tensor], tf.Tensor]]

# What an int8 of a codebook or a basis is multiplied by.
UNIT = 2.0**-7
# What each byte of gain stands for.
GAINS = np.asarray(2.0 ** ((np.arange(256) - 160) / 8), np.float32)
_SALT_MODULI = 65519, 65497, 65479, 65449
# A small matrix turns bytes into phases in one product. A large one would be mostly zeros.
_MOST_PHASE_MATRIX = 2**12
# How many made-up keys show what strangers read.
_STRANGERS = 2**16


def _int64(value: int) -> tf.Tensor:
    return tf.constant((value + 2**63) % 2**64 - 2**63, tf.int64)


def _fold(x: tf.Tensor) -> tf.Tensor:
    return tf.where(x < 0, -1 - x, x)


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
    digits = spots + spots // core.PLACES_PER_WORD * 2
    places = digits // 2 + _column(8 * np.cumsum([0, *layout.words[:-1]]))
    low, high = (tf.cast(words(each), tf.int32) for each in (places, places + 1))
    windows = (low + high * 256) // (digits % 2 * 15 + 1) % 4096
    mixed = (salts * (windows // 16) + windows * 4096) % 2**16
    bits = _column(layout.code_bits)
    return tf.maximum(mixed // 2 ** (16 - bits) - (2**bits - layout.rows), 0)


def _ranks_in_marks() -> Any:
    """For each byte of marks and each of its bits, the marks below it, or -1 if it is not set."""
    bits = np.arange(256)[:, np.newaxis] >> np.arange(CELLS_PER_MARK) & 1
    return (bits.cumsum(axis=1) * bits - 1).astype(np.int8).ravel()


@shared
def _rank_among(marks: tf.Tensor, starts: tf.Tensor, cells: tf.Tensor, none: tf.Tensor) -> Any:
    bits, earlier = tf.unstack(tf.cast(marks, tf.int32), 2, 1)
    places = bits * CELLS_PER_MARK + cells % CELLS_PER_MARK
    ranks = tf.cast(tf.gather(_ranks_in_marks(), places), tf.int32)
    return tf.where(ranks < 0, none, tf.cast(starts, tf.int32) + earlier + ranks)


def _floats(layout: Layout, whole: Whole, name: str) -> tf.Tensor:
    return whole(name) if layout.floats else tf.cast(whole(name), tf.float32) * UNIT


def _keep(vectors: tf.Tensor, kept: tf.Tensor | None) -> tf.Tensor:
    return vectors if kept is None else vectors * tf.cast(kept, tf.float32)[:, tf.newaxis]


def _of_levels(layout: Layout, whole: Whole, gatherer: Gatherer, rows: tf.Tensor) -> tf.Tensor:
    gather, levels = gatherer("codebooks"), tf.unstack(rows, len(layout.words))
    read = (gather(row + level * layout.rows if level else row) for level, row in enumerate(levels))
    vectors = tf.add_n([tf.cast(each, tf.float32) for each in read])
    if not layout.floats:
        vectors *= whole("scales") * UNIT
    return vectors @ _floats(layout, whole, "basis") if layout.rank < layout.width else vectors


def _of_sums(
    layout: Layout, number: int, whole: Whole, gatherer: Gatherer, codes: tf.Tensor, kept: Any
) -> tf.Tensor:
    stage, rows = layout.stages[number], tf.cast(codes, tf.int32)
    if stage.size > 1:
        rows += np.arange(stage.size, dtype=np.int32) * stage.rows
    read = tf.cast(gatherer(f"codebooks_{number}")(rows), tf.float32)
    read = tf.reshape(read, [-1, stage.size * stage.span])
    if not layout.floats:
        read *= tf.reshape(whole(f"scales_{number}") * UNIT, [-1])
    if stage.span < layout.width:
        return _keep(read, kept) @ _floats(layout, whole, f"basis_{number}")
    return _keep(tf.add_n(tf.split(read, stage.size, 1)), kept)


def values_of(stage: Stage, codes: Any) -> tf.Tensor:
    """As cc/core/learned/trellis.h, times the gain. All sums here are exact in float32."""
    bits, pairs = np.array(stage.digits), tf.cast(codes, tf.float32)
    lasts, factors = np.array(core.trellis_columns(bits, stage.plain)).T
    # What the last byte and the one before it add to a phase, modulo 1.
    high, low = (np.int16(each % 2**16) / 2**16 for each in (factors * 256, factors * (lasts > 0)))
    earlier, columns = np.maximum(lasts - 1, 0), np.arange(len(bits))
    if stage.size * len(bits) <= _MOST_PHASE_MATRIX:
        matrix = np.zeros((stage.size, len(bits)), np.float32)
        matrix[earlier, columns] = low
        matrix[lasts, columns] = high
        phases = pairs @ matrix
    else:
        phases = tf.gather(pairs, lasts, axis=1) * high + tf.gather(pairs, earlier, axis=1) * low
    if stage.plain:
        phases = tf.floor(phases * 2.0**bits) * 2.0**-bits
    phases += 2.0 ** -(bits + 1)
    values = phases - tf.floor(phases) - 0.5
    if stage.curve:
        values /= 1 - stage.curve * tf.square(values)
    return values * tf.gather(GAINS, tf.cast(codes[:, -1:], tf.int32)) if stage.gains else values


def _of_stages(
    layout: Layout, whole: Whole, gatherer: Gatherer, cells: tf.Tensor, all_have_one: bool
) -> list[tf.Tensor]:
    """A key with no cell has the number after the last."""
    terms, values, count = [], [], layout.cells
    for number, stage in enumerate(layout.stages):
        if stage.marked:
            count, all_have_one = layout.marks_of(number), False
            marks = gatherer(f"marks_{number}")(cells // CELLS_PER_MARK)
            starts = gatherer(f"starts_{number}")(cells // CELLS_PER_START)
            cells = _rank_among(marks, starts, cells, tf.constant(count))
        places, kept = cells, None
        if not (all_have_one and stage.count == count):
            wanted = cells - stage.first if stage.first else cells
            places = tf.minimum(tf.maximum(wanted, 0) if stage.first else wanted, stage.count - 1)
            kept = tf.equal(places, wanted)
        codes = gatherer(f"codes_{number}")(places)
        if stage.rows:
            terms.append(_of_sums(layout, number, whole, gatherer, codes, kept))
        else:
            values.append(_keep(values_of(stage, codes) * whole(f"scales_{number}"), kept))
    if values and layout.axes:
        return [*terms, tf.add_n(values) @ _floats(layout, whole, "axes")]
    return terms + values


def choose(layout: Layout, whole: Whole, gatherer: Gatherer, keys: tf.Tensor) -> tuple[Any, ...]:
    """Each key's rows at the levels, its cell, and whether it reads any code. Each may be None."""
    rows = cells = known = None
    hashes = hashes_of(keys, whole("seed")) if "seed" in layout.shapes() else None
    if layout.owners:
        cells, tags = cells_of(layout, hashes, gatherer("pilots"))
        known = tf.equal(tf.cast(gatherer("tags")(cells), tf.int32), tags)
    elif layout.numbered:
        cells = tf.cast(keys, tf.int32)
    if layout.owners and (layout.words or layout.exact or layout.numbered):
        cells = tf.where(known, cells, layout.cells)
    if layout.words:
        rows = _level_rows(layout, keys if layout.numbered else hashes, gatherer("words"))
        known = rows[0] > 0 if known is None else known | (rows[0] > 0)
    return rows, cells, known


@functools.singledispatch
def read(
    layout: AnyLayout, whole: Whole, gatherer: Gatherer, keys: tf.Tensor, member: Any = 0
) -> tf.Tensor:
    """A float32 row for each of a vector of keys, to which its member's shift has been added."""
    assert isinstance(layout, Layout)
    rows, cells, known = choose(layout, whole, gatherer, keys)
    if layout.exact:
        return gatherer("values")(cells)
    all_have_one = not (layout.owners and (layout.words or layout.numbered))
    terms = [] if rows is None else [_of_levels(layout, whole, gatherer, rows)]
    terms += _of_stages(layout, whole, gatherer, cells, all_have_one)
    base = whole("offset") if "offset" in layout.shapes() else 0.0
    vectors = (tf.add_n(terms) if terms else tf.zeros([tf.size(keys), layout.width])) + base
    if layout.numbered:
        return vectors
    default = gatherer("defaults")(tf.reshape(member, [-1]))
    return vectors + default if known is None else tf.where(known[:, tf.newaxis], vectors, default)


@shared
def _read_from(
    layout: AnyLayout,
    names: tuple[str, ...],
    keys: tf.Tensor,
    member: tf.Tensor,
    *weights: tf.Tensor,
) -> tf.Tensor:
    def whole(name: str) -> tf.Tensor:
        weight, (shape, dtype) = weights[names.index(name)], layout.shapes()[name]
        # The gradient of a reshape sums duplicate rows, which Keras's optimizers would not.
        return tf.reshape(weight, shape) if dtype == "float32" else weight

    return read(layout, whole, gatherer_of(whole), keys, member)


def read_from(
    layout: AnyLayout, weights: dict[str, Any], keys: tf.Tensor, member: Any
) -> tf.Tensor:
    """As `read`. All its calls for one layout share one graph, and its gradients are dense."""
    tensors = map(tf.convert_to_tensor, weights.values())
    vectors = _read_from(layout, tuple(weights), keys, tf.convert_to_tensor(member), *tensors)
    vectors.set_shape([*keys.shape, layout.width])
    return vectors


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
