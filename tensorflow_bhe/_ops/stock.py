"""The hash, the codes and the lookup in TensorFlow's own ops, for XLA and frozen layers.

Those cannot call the core, so this is the one file that restates its hashes. Each function names
its original, and the tests hold the two equal. Hashes are numbers of the current dialect.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorflow_bhe._ops.dialects import cannot_raise, dialect, spoiled
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.pooling import keep, pool, unmasked
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe._ops.variable_rows import row_count


def mix(x: tf.Tensor) -> tf.Tensor:
    """As Fmix64 in cc/core/base/hash.h."""
    w = dialect()
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = w.fold(x) * w.of(factor)
    return w.fold(x)


def high(x: tf.Tensor) -> tf.Tensor:
    return dialect().bits(x, 32, 32)


def scale(bits: tf.Tensor, count: Any) -> tf.Tensor:
    """As Scale in cc/core/base/hash.h."""
    return high(bits * dialect().of(count))


def _hash(keys: tf.Tensor, seed: Any, features: tf.Tensor | None, function: int) -> tf.Tensor:
    """As Hash with Salt, from numbers of the dialect."""
    w = dialect()
    salt = mix(w.of(seed) + w.of(0x9E3779B97F4A7C15))
    salt = mix(salt if features is None else salt + w.of(tf.cast(features, tf.int64)))
    return mix(keys + mix(salt + w.of(function)))


def _indices(hashes: tf.Tensor, code: core.BinaryCode) -> list[tf.Tensor]:
    w = dialect()

    def index(positions: list[int]) -> tf.Tensor:
        if positions[-1] - positions[0] < len(positions):
            return w.bits(hashes, positions[0], len(positions))
        bits = (w.bits(hashes, at, 1) * w.of(2**k) for k, at in enumerate(positions))
        return functools.reduce(operator.add, bits)

    return [index(positions) for positions in code.bit_positions()]


@shared
def _rows(
    keys: tf.Tensor, seed: tf.Tensor, features: tf.Tensor | None, scheme: Scheme
) -> list[tf.Tensor]:
    """Each block's row for each key."""
    w = dialect()
    keys = w.of(keys)
    if scheme.scheme == "modulo":
        hashes = (_hash(keys, seed, features, j) for j in range(scheme.num_hashes))
        indices = [w.remainder(x, w.of(scheme.num_bins)) for x in hashes]
    elif scheme.scheme == "quotient_remainder":
        divisor = scheme.num_remainders
        indices = [w.quotient(keys, divisor), w.remainder(keys, w.of(divisor))]
    else:
        code = core.BinaryCode(scheme.length, scheme.t, scheme.scheme)
        indices = _indices(_hash(keys, seed, features, 0) if scheme.hashing else keys, code)
    pairs = zip(map(w.signed, indices), scheme.layout().first_rows, strict=True)
    return [index + first if first else index for index, first in pairs]


@shared
def _hash_keys(keys: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    return dialect().signed(_hash(dialect().of(keys), seed, None, 0))


def hash_keys(keys: tf.Tensor, seed: int | tf.Tensor) -> tf.Tensor:
    """From int64 to int64."""
    return _hash_keys(*(tf.convert_to_tensor(each, tf.int64) for each in (keys, seed)))


def space_keys(keys: tf.Tensor, origins: tf.Tensor) -> tf.Tensor:
    """As SpaceKey in cc/core/base/features.h, from int64 to int64."""
    w, bits = dialect(), core.SPACE_BITS
    raised = w.of(keys) + w.of(2 ** (bits - 1))
    mixed = raised + w.bits(raised, bits, 64 - bits) * w.of(core.SPACE_FACTOR)
    return w.signed(w.bits(mixed, 0, bits)) + (origins - 2 ** (bits - 1))


def code_indices(hashes: tf.Tensor, code: core.BinaryCode) -> tf.Tensor:
    return dialect().signed(tf.stack(_indices(dialect().of(hashes), code), -1))


def initial_rows(hashes: tf.Tensor, columns: int) -> tf.Tensor:
    """As ReadInitial: the row of initial values for each column of each hash of a vector."""
    w, count = dialect(), -(-columns // 8)
    rows = w.bytes(mix(tf.reshape(hashes, [-1, 1]) + w.of(list(range(count)))))
    rows = tf.reshape(rows, [-1, count * 8])
    return tf.slice(rows, [0, 0], [-1, columns]) if columns % 8 else rows


def key_numbers(
    keys: tf.Tensor, salt: tf.Tensor, pilots: tf.Tensor, entries: tf.Tensor, count: tf.Tensor
) -> tf.Tensor:
    """As cc/core/frozen/exact_index.h, in int64: `count` for a key that it lacks."""
    w = dialect()
    salt, cells = w.of(salt), row_count(entries)
    hashes = (w.of(keys) + salt) * salt
    rest = w.remainder(hashes, w.of(cells))
    base = hashes - rest
    buckets = scale(high(base * base), row_count(pilots))
    pilot = w.of(tf.cast(tf.gather(pilots, w.signed(buckets)), tf.int64))
    cell = scale(high(base * pilot), cells) + rest
    cell = w.minimum(cell - w.of(cells), cell)
    return w.signed(w.minimum(w.of(tf.gather(entries, w.signed(cell))) - base, w.of(count)))


def wide_rows(hashes: tf.Tensor, rows: tf.Tensor) -> list[tf.Tensor]:
    """As WideRowOf, for each codebook of `rows` rows, which are a power of two up to 256."""
    w = dialect()
    picks = (w.signed(w.bits(hashes, 8 * each, 8)) for each in range(core.WIDE_CODEBOOKS))
    masked = (pick % rows if w.portable else pick & (rows - 1) for pick in picks)
    return [pick + codebook * rows if codebook else pick for codebook, pick in enumerate(masked)]


def narrow_rows(
    hashes: tf.Tensor,
    rows: tf.Tensor,
    places: tf.Tensor | None = None,
    factor: tf.Tensor | None = None,
    split: tf.Tensor | None = None,
) -> tf.Tensor:
    """As NarrowMap, with the codebooks on a new first axis. `factor` is 2**(32 - shift)."""
    w, codebooks = dialect(), tf.constant([[k] for k in range(core.NARROW_CODEBOOKS)], tf.int64)
    row = scale(high(mix(hashes + w.of(codebooks + 1))), rows if places is None else places)
    if places is not None:
        row = scale(row, factor)
        row = w.minimum(row, w.bits(row, 1, 31) + w.of(split))
    return w.signed(row) + codebooks * rows


def filter_places(
    hashes: tf.Tensor, salts: tf.Tensor, tag_bits: int, buckets: tf.Tensor
) -> tuple[tf.Tensor, list[tf.Tensor]]:
    """As cc/core/budget/key_filter.h, in int64: each hash's tag and two buckets in some filters.

    `salts` and `buckets` are columns, with a row for each filter.
    """
    w = dialect()
    mixed = mix(hashes + w.of(salts))
    tags = tf.maximum(w.bits(mixed, 0, tag_bits), w.of(1))
    first = scale(high(mixed), buckets)
    second = scale(high(tags * w.of(core.TAG_FACTOR << 32)), buckets) - first
    second = w.minimum(second, second + w.of(buckets))
    return w.signed(tags), [w.signed(first), w.signed(second)]


def lookup(matrix: tf.Tensor, *arguments: Any, **optional: Any) -> tf.Tensor:
    """As the op BheLookup, except that the gradient is dense."""
    # The gradient of a reshape sums duplicate rows, which Keras's optimizers would not.
    matrix = tf.reshape(matrix, tf.shape(matrix, tf.int64))
    return fuse(functools.partial(tf.gather, matrix), *arguments, **optional)


def _in_range(keys: tf.Tensor, mask_key: tf.Tensor | None, max_key: int) -> tf.Tensor:
    in_range, checks = dialect().at_most(dialect().of(keys), max_key), []
    if not cannot_raise():
        wrong = unmasked(keys, mask_key) & ~in_range
        largest = tf.reduce_max(tf.where(wrong, keys, tf.constant(-(2**63), tf.int64)))
        message = ["ID", largest, f"is out of range; use 0 to {max_key}"]
        checks.append(tf.debugging.Assert(~tf.reduce_any(wrong), message))
    with tf.control_dependencies(checks):
        return tf.identity(in_range)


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
    """A key out of range is an error or, where none can be raised, reads NaN."""
    max_key = scheme.layout().max_key
    in_range = None if max_key == 2**64 - 1 else _in_range(keys, mask_key, max_key)
    read = keys if in_range is None else tf.where(in_range, keys, tf.zeros([], tf.int64))
    seed = tf.constant(scheme.seed, tf.int64)
    rows = _rows(read, seed, features, dataclasses.replace(scheme, seed=0))
    for each in rows:
        each.set_shape(keys.shape)

    blocks = [read_rows(each) for each in rows]
    if fusion == "concat":
        vectors = tf.concat(blocks, -1)
    else:
        vectors = (
            functools.reduce(operator.mul, blocks) if fusion == "product" else tf.add_n(blocks)
        )
    if fusion == "mean":
        vectors *= 1 / len(blocks)

    if in_range is not None:  # An export that has the assertion may yet be compiled by XLA.
        vectors = spoiled(vectors, in_range)
    if mask_key is not None:
        vectors = keep(vectors, unmasked(keys, mask_key))
    if combiner is None:
        return vectors
    return pool(vectors, combiner, unmasked(keys, mask_key), weights, row_splits)
