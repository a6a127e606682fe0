"""The hash, the codes and the lookup in TensorFlow's own ops, for XLA and frozen layers.

Those cannot call the core, so this is the one file that restates rules of it. Each function names
its original, and the tests hold the two equal.
"""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.pooling import pool, unmasked
from tensorflow_bhe._ops.scheme import Scheme

# The fractions of the golden ratio and of the roots of 2, 3 and 7, whose multiples spread evenly.
_LEVEL_FACTORS = 0x9E3779B97F4A7C15, 0x6A09E667F3BCC909, 0xBB67AE8584CAA73B, 0xA54FF53A5F1D36F1


def _unsigned(value: int) -> tf.Tensor:
    return tf.constant(value % 2**64, tf.uint64)


def _bits(x: tf.Tensor, lowest: int, count: int) -> tf.Tensor:
    shifted = tf.bitwise.right_shift(x, _unsigned(lowest))
    return shifted if lowest + count == 64 else shifted & _unsigned(2**count - 1)


def _high(x: tf.Tensor) -> tf.Tensor:
    return tf.bitwise.right_shift(x, _unsigned(32))


def _fmix64(x: tf.Tensor) -> tf.Tensor:
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = (x ^ _bits(x, 33, 31)) * _unsigned(factor)
    return x ^ _bits(x, 33, 31)


def _hash(
    keys: tf.Tensor, seed: int | tf.Tensor, features: tf.Tensor | None, function: int
) -> tf.Tensor:
    """As cc/core/base/hash.h, in uint64."""
    start = tf.bitcast(seed, tf.uint64) if tf.is_tensor(seed) else _unsigned(seed)
    salt = _fmix64(start + _unsigned(0x9E3779B97F4A7C15))
    salt = _fmix64(salt if features is None else salt + tf.cast(features, tf.uint64))
    return _fmix64(keys + _fmix64(salt + _unsigned(function)))


def _indices(hashes: tf.Tensor, code: core.BinaryCode) -> list[tf.Tensor]:
    def index(positions: list[int]) -> tf.Tensor:
        if positions[-1] - positions[0] < len(positions):
            return _bits(hashes, positions[0], len(positions))
        bits = (_bits(hashes, at, 1) * _unsigned(2**k) for k, at in enumerate(positions))
        return functools.reduce(operator.or_, bits)

    return [index(positions) for positions in code.bit_positions()]


def _rows(keys: tf.Tensor, scheme: Scheme, features: tf.Tensor | None) -> list[tf.Tensor]:
    """Each block's row for each of the uint64 keys."""
    if scheme.scheme == "modulo":
        hashes = (_hash(keys, scheme.seed, features, j) for j in range(scheme.num_hashes))
        indices = [x % _unsigned(scheme.num_bins) for x in hashes]
    elif scheme.scheme == "quotient_remainder":
        indices = [
            keys // _unsigned(scheme.num_remainders),
            keys % _unsigned(scheme.num_remainders),
        ]
    else:
        code = core.BinaryCode(scheme.length, scheme.t, scheme.scheme)
        indices = _indices(_hash(keys, scheme.seed, features, 0) if scheme.hashing else keys, code)
    layout = scheme.layout()
    dtype = tf.int32 if layout.num_rows < 2**31 else tf.int64
    return [tf.cast(x, dtype) + first for x, first in zip(indices, layout.first_rows, strict=True)]


def hash_keys(keys: tf.Tensor, seed: int | tf.Tensor) -> tf.Tensor:
    return tf.bitcast(_hash(tf.bitcast(keys, tf.uint64), seed, None, 0), tf.int64)


def code_indices(hashes: tf.Tensor, code: core.BinaryCode) -> tf.Tensor:
    return tf.bitcast(tf.stack(_indices(tf.bitcast(hashes, tf.uint64), code), -1), tf.int64)


def initial_rows(keys: tf.Tensor, seed: tf.Tensor, columns: int) -> tf.Tensor:
    """As InitialValues::Read: the row of initial values for each column of each key of a vector."""
    words = -(-columns // 8)
    salts = _hash(tf.bitcast(keys, tf.uint64), seed, None, 0)[:, tf.newaxis]
    rows = tf.bitcast(_fmix64(salts + tf.constant(list(range(words)), tf.uint64)), tf.uint8)
    return tf.cast(tf.reshape(rows, [-1, words * 8])[:, :columns], tf.int32)


def _scale(bits: tf.Tensor, count: int) -> tf.Tensor:
    """As Scale in cc/core/base/hash.h, from uint64 to int64."""
    return tf.bitcast(_bits(bits * _unsigned(count), 32, 32), tf.int64)


def wide_rows(hashes: tf.Tensor, num_rows: int) -> list[tf.Tensor]:
    """As SharedRows::WideRow, for each codebook of a matrix of `num_rows`."""
    size = num_rows // core.WIDE_CODEBOOKS
    return [
        tf.bitcast(_bits(hashes, 8 * codebook, size.bit_length() - 1), tf.int64) + codebook * size
        for codebook in range(core.WIDE_CODEBOOKS)
    ]


def narrow_rows(hashes: tf.Tensor, num_rows: int) -> tf.Tensor:
    """As SharedRows::NarrowRow, with the codebooks on a new last axis."""
    count = core.NARROW_CODEBOOKS
    size = num_rows // count
    mixed = _fmix64(hashes[:, tf.newaxis] + tf.constant(list(range(1, count + 1)), tf.uint64))
    return _scale(_bits(mixed, 32, 32), size) + tf.range(count, dtype=tf.int64) * size


def filter_places(
    hashes: tf.Tensor, salt: tf.Tensor, tag_bits: int, buckets: int
) -> tuple[tf.Tensor, tf.Tensor]:
    """As cc/core/budget/key_filter.h: each hash's tag, and its two buckets on a new last axis."""
    mixed = _fmix64(hashes + tf.cast(salt, tf.uint64))
    tags = tf.maximum(tf.bitcast(_bits(mixed, 0, tag_bits), tf.int64), 1)
    first = _scale(_bits(mixed, 32, 32), buckets)
    sums = _scale(_bits(tf.bitcast(tags, tf.uint64) * _unsigned(core.TAG_FACTOR), 0, 32), buckets)
    return tags, tf.stack([first, (sums - first) % buckets], -1)


def windows(
    hashes: tf.Tensor, level: int, num_words: int
) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
    """At a level of learned codes: each hash's word, its window's lowest bit, and its salt."""
    mixed = hashes * _unsigned(_LEVEL_FACTORS[level])
    spot = _high(mixed) * _unsigned(num_words)
    shift = _high((spot & _unsigned(2**32 - 1)) * _unsigned(4 * core.PLACES_PER_WORD))
    return tf.bitcast(_high(spot), tf.int64), shift & _unsigned(60), tf.cast(mixed, tf.uint32)


def rows_of_windows(
    words: tf.Tensor, shifts: tf.Tensor, salts: tf.Tensor, code_bits: int, rows: int, first: int
) -> tf.Tensor:
    """As RowOfWindow in cc/core/learned/words.h, for a codebook that starts at row `first`."""
    window = tf.cast(tf.bitwise.right_shift(tf.bitcast(words, tf.uint64), shifts), tf.uint32)
    mixed = salts * (window & 0xFF0) + tf.bitwise.left_shift(window, 28)
    row = tf.bitcast(tf.bitwise.right_shift(mixed, 32 - code_bits), tf.int32)
    spare = 2**code_bits - rows
    row = row + (first - spare) if first != spare else row
    return tf.maximum(row, first) if spare else row


def own_cells(
    hashes: tf.Tensor, read_pilots: Callable[[tf.Tensor], tf.Tensor], num_keys: int
) -> tf.Tensor:
    """As cc/core/learned/perfect_hash.h."""
    pilots = tf.cast(read_pilots(_scale(_high(hashes), core.pilots_for(num_keys))), tf.uint64)
    factors = pilots * _unsigned(core.PILOT_STEP) + _unsigned(core.PILOT_START)
    return _scale(_high(hashes * factors), core.cells_for(num_keys))


def own_tags(hashes: tf.Tensor, bits: int) -> tf.Tensor:
    return tf.cast(hashes & _unsigned(2**bits - 1), tf.int32)


def lookup(matrix: tf.Tensor, *arguments: Any, **optional: Any) -> tf.Tensor:
    """As the op BheLookup, except that the gradient is dense."""
    # The gradient of a reshape sums duplicate rows, which Keras's optimizers would not.
    matrix = tf.reshape(matrix, tf.shape(matrix, tf.int64))
    return fuse(functools.partial(tf.gather, matrix), *arguments, **optional)


def fuse(
    read_rows: Callable[[tf.Tensor], tf.Tensor],
    keys: tf.Tensor,
    scheme: Scheme,
    fusion: str,
    combiner: str | None = None,
    *,
    weights: tf.Tensor | None = None,
    row_splits: tf.Tensor | None = None,
    features: tf.Tensor | None = None,
    mask_key: tf.Tensor | None = None,
) -> tf.Tensor:
    """A key out of range is an error or, under XLA, reads NaN."""
    counted, unsigned = unmasked(keys, mask_key), tf.bitcast(keys, tf.uint64)
    max_key = scheme.layout().max_key
    in_range = None if max_key == 2**64 - 1 else unsigned <= _unsigned(max_key)
    if in_range is not None:
        checks = []
        if not in_xla():
            wrong = tf.boolean_mask(tf.reshape(keys, [-1]), tf.reshape(counted & ~in_range, [-1]))
            message = ["IDs", wrong, f"are out of range; use 0 to {max_key}"]
            checks.append(tf.debugging.Assert(tf.equal(tf.size(wrong), 0), message))
        with tf.control_dependencies(checks):
            unsigned = tf.where(in_range, unsigned, _unsigned(0))

    blocks = [read_rows(rows) for rows in _rows(unsigned, scheme, features)]
    if fusion == "concat":
        vectors = tf.concat(blocks, -1)
    else:
        vectors = functools.reduce(operator.mul if fusion == "product" else operator.add, blocks)
    if fusion == "mean":
        vectors *= 1 / len(blocks)

    if in_range is not None and in_xla():
        vectors = tf.where(in_range[..., tf.newaxis], vectors, tf.constant(math.nan, vectors.dtype))
    if mask_key is not None:
        vectors = tf.where(counted[..., tf.newaxis], vectors, tf.zeros([], vectors.dtype))
    return vectors if combiner is None else pool(vectors, combiner, counted, weights, row_splits)
