"""Makes vectors of learned codes with TensorFlow's own ops, or their products with a few queries.

Each op is a pass over the batch, and a broadcast costs several passes in ONNX Runtime. So whatever
differs between keys, such as whether one has a stage, chooses a row of a small table if it can.
"""

import functools
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._learned.layout import AnyLayout, Layout, Stage
from tensorflow_bhe._learned.lookup import Bytes, Gatherer, Whole, choose, gatherer_of, stage_bytes
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.shared_graph import shared

# What an int8 of a codebook or a basis is multiplied by.
UNIT = 2.0**-7
# What each byte of gain stands for.
GAINS = np.asarray(2.0 ** ((np.arange(256) - 160) / 8), np.float32)
# A small matrix turns bytes into phases in one product. A large one would be mostly zeros.
_MOST_PHASE_MATRIX = 2**12
# Codebooks of so many values are scaled at each call, which spares scaling each key's rows.
_MOST_SCALED = 2**16


def _total(terms: Iterable[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(operator.add, terms)


def _or_zeros(table: Any, rows: Any, kept: tf.Tensor | None) -> tf.Tensor:
    """`kept` is in int32, and None if all keys are."""
    if kept is None:
        return tf.gather(table, rows)
    return tf.gather(tf.pad(table, [[1, 0], [0, 0]]), (rows + 1) * kept)


def _keep(vectors: tf.Tensor, kept: tf.Tensor | None) -> tf.Tensor:
    return vectors if kept is None else vectors * tf.cast(kept, tf.float32)[:, tf.newaxis]


def _phases(stage: Stage, pairs: tf.Tensor) -> tf.Tensor:
    """Without their half steps. All sums here are exact in float32."""
    bits = np.array(stage.digits)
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
    return tf.floor(phases * 2.0**bits) * 2.0**-bits if stage.plain else phases


def values_of(parts: Sequence[Bytes], scales: Sequence[Any]) -> tf.Tensor:
    """As cc/core/learned/trellis.h, for stages of one curve of which no key has two."""
    curve, kept = parts[0].stage.curve, parts[0].kept
    halves = np.array([2.0 ** -(np.array(x.stage.digits) + 1) for x in parts], np.float32)
    pairs = [tf.cast(x.codes, tf.float32) for x in parts]
    table = tf.stack(scales) / (curve or 1)
    if len(parts) == 1:
        phases = tf.nn.bias_add(_phases(parts[0].stage, pairs[0]), halves[0])
        factors = table if kept is None else _or_zeros(table, 0, kept)
    else:
        pairs = [_keep(each, x.kept) for each, x in zip(pairs, parts, strict=True)]
        numbers = _total(x.kept * (number + 1) for number, x in enumerate(parts))
        phases = _total(_phases(x.stage, each) for each, x in zip(pairs, parts, strict=True))
        phases += tf.gather(np.pad(halves, [[1, 0], [0, 0]]), numbers)
        factors = tf.gather(tf.pad(table, [[1, 0], [0, 0]]), numbers)
    values = phases - tf.floor(phases) - 0.5
    if curve:
        values /= 1 / curve - tf.square(values)
    if parts[0].stage.gains:
        values *= tf.gather(GAINS, tf.cast(_total(each[:, -1:] for each in pairs), tf.int32))
    return values * factors


@dataclass(frozen=True)
class _Decoder:
    layout: Layout
    whole: Whole
    gatherer: Gatherer
    # Queries as columns. With them each term is its product with those.
    queries: tf.Tensor | None = None

    def onto_queries(self, matrix: tf.Tensor) -> tf.Tensor:
        return matrix if self.queries is None else matrix @ self.queries

    def _floats(self, name: str) -> tf.Tensor:
        stored = self.whole(name)
        return stored if self.layout.floats else tf.cast(stored, tf.float32) * UNIT

    def _scales(self, suffix: str) -> tf.Tensor:
        return self.whole(f"scales{suffix}") * UNIT

    def _basis(self, suffix: str) -> tf.Tensor:
        """With the scales in it."""
        basis = self._floats(f"basis{suffix}")
        return basis if self.layout.floats else basis * tf.reshape(self._scales(suffix), [-1, 1])

    def _table(self, suffix: str, bases: int) -> tf.Tensor:
        """What each row of the codebooks adds. They have so many scales and bases."""
        (rows, span), _ = self.layout.shapes()[f"codebooks{suffix}"]
        table = tf.cast(self.whole(f"codebooks{suffix}"), tf.float32)
        table, width = tf.reshape(table, [bases, -1, span]), self.layout.width
        if span < width:
            table @= tf.reshape(self.onto_queries(self._basis(suffix)), [bases, span, -1])
            return tf.reshape(table, [rows, -1])
        if not self.layout.floats:
            table *= self._scales(suffix)[:, tf.newaxis]
        return self.onto_queries(tf.reshape(table, [rows, span]))

    def _suits_table(self, suffix: str) -> bool:
        (rows, span), _ = self.layout.shapes()[f"codebooks{suffix}"]
        # A converter would store the scaled codebooks, at four times the size.
        is_free = self.layout.floats or not dialect().portable
        is_cheap = is_free and span == self.layout.width and rows * span <= _MOST_SCALED
        return is_cheap or self.queries is not None

    def _stored_rows(self, suffix: str, rows: tf.Tensor) -> tf.Tensor:
        return tf.cast(self.gatherer(f"codebooks{suffix}")(rows), tf.float32)

    def of_levels(self, rows: tf.Tensor, known: tf.Tensor | None) -> tf.Tensor:
        layout, count = self.layout, len(self.layout.words)
        levels = tf.unstack(rows + np.int32(np.c_[:count] * layout.rows), count)
        if self._suits_table(""):
            table = self._table("", 1)
            return _total(_or_zeros(table, each, known) for each in levels)
        vectors = _total(self._stored_rows("", each) for each in levels)
        if layout.rank < layout.width:
            return _keep(vectors, known) @ self._basis("")
        if layout.floats:
            return _keep(vectors, known)
        return vectors * (
            self._scales("") if known is None else _or_zeros(self._scales(""), 0, known)
        )

    def of_sums(self, found: Bytes) -> tf.Tensor:
        (_, stage, codes, kept), suffix = found, f"_{found.number}"
        rows, books = tf.cast(codes, tf.int32), np.arange(stage.size, dtype=np.int32)
        if stage.span < self.layout.width and not self._suits_table(suffix):
            read = self._stored_rows(suffix, rows + books * stage.rows if stage.size > 1 else rows)
            return _keep(tf.reshape(read, [-1, stage.size * stage.span]), kept) @ self._basis(
                suffix
            )
        # The books are now the first axis, if there are several.
        if stage.size == 1:
            rows, books = tf.reshape(rows, [-1]), books[0]
        else:
            rows = tf.transpose(rows) + (books := books[:, np.newaxis]) * stage.rows
        if self._suits_table(suffix):
            read = _or_zeros(self._table(suffix, stage.size), rows, kept)
        elif self.layout.floats:
            read = _keep(self._stored_rows(suffix, rows), kept)
        else:
            each = tf.ones_like(rows) if kept is None else kept
            read = self._stored_rows(suffix, rows) * _or_zeros(self._scales(suffix), books, each)
        return read if stage.size == 1 else tf.add_n(tf.unstack(read, stage.size))

    def of_values(self, found: Sequence[Bytes]) -> tf.Tensor:
        values = _total(
            values_of(parts, [self.whole(f"scales_{x.number}") for x in parts])
            for parts in _decoded_together(found)
        )
        if self.layout.axes:
            return values @ self.onto_queries(self._floats("axes"))
        return self.onto_queries(values)

    def terms(self, rows: Any, cells: Any, known: tf.Tensor | None) -> list[tf.Tensor]:
        found = list(stage_bytes(self.layout, self.gatherer, cells))
        terms = [] if rows is None else [self.of_levels(rows, known)]
        terms += [self.of_sums(each) for each in found if each.stage.rows]
        values = [each for each in found if not each.stage.rows]
        return [*terms, self.of_values(values)] if values else terms


def _decoded_together(found: Sequence[Bytes]) -> Iterator[list[Bytes]]:
    """Neighbours that are for different cells, and of one kind."""
    parts: list[Bytes] = []
    for each in found:
        stage, last = each.stage, parts[-1].stage if parts else each.stage
        follows = not stage.marked and stage.first == last.first + last.count
        if parts and not (
            follows
            and each.number == parts[-1].number + 1
            and (stage.curve, stage.gains) == (last.curve, last.gains)
        ):
            yield parts
            parts = []
        parts.append(each)
    yield parts


@functools.singledispatch
def read(
    layout: AnyLayout, whole: Whole, gatherer: Gatherer, keys: tf.Tensor, member: Any = 0
) -> tf.Tensor:
    """A float32 row for each of a vector of keys, to which its member's shift has been added."""
    assert isinstance(layout, Layout)
    rows, cells, known = choose(layout, whole, gatherer, keys)
    if layout.exact:
        return gatherer("values")(cells)
    known = None if layout.numbered or known is None else tf.cast(known, tf.int32)
    terms = _Decoder(layout, whole, gatherer).terms(rows, cells, known)
    if layout.numbered and terms and not dialect().portable:
        return tf.nn.bias_add(_total(terms), whole("offset"))
    # What the terms are added to: the offset, or else the member's default vector.
    bases = [whole("offset")[tf.newaxis]] if "offset" in layout.shapes() else []
    places = tf.zeros_like(keys, tf.int32)
    if not layout.numbered:
        default = member + len(bases)
        places = places + default if known is None else (1 - known) * default
        bases.append(whole("defaults"))
    return _total([*terms, tf.gather(tf.concat(bases, 0), places)])


def dots(
    layout: Layout, whole: Whole, gatherer: Gatherer, rows: tf.Tensor, queries: tf.Tensor
) -> tf.Tensor:
    """`queries` times the vectors of numbered `rows`. A byte costs a float for each query."""
    decoder = _Decoder(layout, whole, gatherer, tf.transpose(queries))
    levels, cells, _ = choose(layout, whole, gatherer, rows)
    terms = decoder.terms(levels, cells, None)
    return tf.transpose(_total([*terms, decoder.onto_queries(whole("offset")[tf.newaxis])]))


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
    member = tf.convert_to_tensor(member)
    vectors = _read_from(layout, tuple(weights), keys, member, *weights.values())
    vectors.set_shape([*keys.shape, layout.width])
    return vectors
