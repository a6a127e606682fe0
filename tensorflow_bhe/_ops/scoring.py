"""Dot products of queries with rows that are made a chunk at a time, and never held together."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._ops.dialects import dialect

_CHUNK_VALUES, _CHUNK_ROWS = 2**20, 2**15
# With fewer queries than this share of the width, scoring codes is quicker than decoding them.
_FEW_QUERIES = 1 / 2


@dataclass(frozen=True)
class Rows:
    # An integer, or an int32 tensor if it is not known yet.
    count: Any
    # From a vector of places to a row for each.
    read: Callable[[tf.Tensor], tf.Tensor]
    # From places and a few queries to their scores, if those can be had without the rows.
    dots: Callable[[tf.Tensor, tf.Tensor], tf.Tensor] | None = None


class _Chunks:
    """All have one size, as XLA needs. The last is filled up with copies of the last row."""

    def __init__(self, queries: tf.Tensor, rows: Rows, least: int = 1) -> None:
        self._queries, self._rows = queries, rows
        width = 1 if rows.dots else queries.shape[1]
        size = max(min(_CHUNK_VALUES // width, _CHUNK_ROWS), least)
        if isinstance(rows.count, int):
            self.number = max(-(-rows.count // size), 1)
            self.size = min(max(-(-rows.count // self.number), least), rows.count)
        elif dialect().portable:
            self.size, self.number = rows.count, 1
        else:
            self.size = tf.minimum(size, rows.count)
            self.number = tf.maximum((rows.count + size - 1) // size, 1)
        self.is_one = isinstance(self.number, int) and self.number == 1

    def places(self, chunk: Any) -> tf.Tensor:
        return tf.range(self.size) + chunk * self.size

    def scores(self, chunk: Any) -> tf.Tensor:
        places = self.places(chunk)
        places = places if self.is_one else tf.minimum(places, self._rows.count - 1)
        queries, dtype = self._queries, self._queries.dtype
        if self._rows.dots:
            return tf.cast(self._rows.dots(places, tf.cast(queries, tf.float32)), dtype)
        return tf.matmul(queries, tf.cast(self._rows.read(places), dtype), transpose_b=True)


def _the_quicker_way(work: Callable[[Rows], Any], queries: tf.Tensor, rows: Rows) -> Any:
    (count, width), decoded = queries.shape, replace(rows, dots=None)
    # XLA has no gradient of a loop within a branch, and the converters make little of branches.
    if rows.dots is None or (count is None and (dialect().portable or in_xla())):
        return work(decoded)
    if count is not None:
        return work(rows if count < width * _FEW_QUERIES else decoded)
    are_few = tf.shape(queries)[0] < math.ceil(width * _FEW_QUERIES)
    return tf.cond(are_few, lambda: work(rows), lambda: work(decoded))


def scores(queries: tf.Tensor, rows: Rows) -> tf.Tensor:
    """`queries` is a matrix."""
    return _the_quicker_way(functools.partial(_scores, queries), queries, rows)


def top_k(queries: tf.Tensor, rows: Rows, k: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The best scores and their places. Of equal scores the earlier wins. It has no gradient."""
    best, places = _the_quicker_way(functools.partial(_top_k, queries, k), queries, rows)
    return tf.stop_gradient(best), places


def _scores(queries: tf.Tensor, rows: Rows) -> tf.Tensor:
    chunks = _Chunks(queries, rows)
    if chunks.is_one:
        return chunks.scores(0)
    # LiteRT has no builtin ops for the list that a loop would fill.
    if dialect().portable or tf.executing_eagerly():
        joined = tf.concat([chunks.scores(chunk) for chunk in range(chunks.number)], 1)
    else:
        stacked = tf.map_fn(
            chunks.scores,
            tf.range(chunks.number),
            fn_output_signature=queries.dtype,
            parallel_iterations=1,
        )
        shape = [tf.shape(queries)[0], chunks.number * chunks.size]
        joined = tf.reshape(tf.transpose(stacked, [1, 0, 2]), shape)
    return joined[:, : rows.count]


def with_gradient(found: tf.Tensor, queries: tf.Tensor, rows: Rows) -> tf.Tensor:
    """`found` is what `scores` would give, from a kernel that has no gradient."""

    @tf.custom_gradient
    def same(found: tf.Tensor, queries: tf.Tensor) -> tuple[tf.Tensor, Any]:
        def backward(upstream: tf.Tensor) -> tuple[None, tf.Tensor]:
            vectors = tf.cast(rows.read(tf.range(rows.count)), upstream.dtype)
            return None, tf.matmul(upstream, vectors)

        return tf.identity(found), backward

    return same(found, queries)


def _top_k(queries: tf.Tensor, k: int, rows: Rows) -> tuple[tf.Tensor, tf.Tensor]:
    chunks = _Chunks(tf.stop_gradient(queries), rows, k)

    def best_of(chunk: Any) -> tuple[tf.Tensor, tf.Tensor]:
        found = tf.stop_gradient(chunks.scores(chunk))
        if not chunks.is_one:
            found = tf.where(chunks.places(chunk) < rows.count, found, found.dtype.min)
        best, places = tf.math.top_k(found, k)
        return best, places + chunk * chunks.size

    def merge(chunk: tf.Tensor, *so_far: tf.Tensor) -> tuple[tf.Tensor, ...]:
        best, places = (tf.concat(each, 1) for each in zip(so_far, best_of(chunk), strict=True))
        best, chosen = tf.math.top_k(best, k)
        # As a gather with batch_dims, which not every converter has.
        chosen += tf.range(tf.shape(best)[0])[:, tf.newaxis] * (2 * k)
        return chunk + 1, best, tf.gather(tf.reshape(places, [-1]), chosen)

    if chunks.is_one:
        return best_of(0)
    _, best, places = tf.while_loop(
        lambda chunk, *_: chunk < chunks.number,
        merge,
        (tf.constant(1), *best_of(0)),
        (tf.TensorShape([]), *[tf.TensorShape([None, k])] * 2),
        parallel_iterations=1,
    )
    return best, places
