"""A call with named features, as one lookup of all their keys."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.blocknums import checked_blocknums
from tensorflow_bhe._inputs.features import Feature
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._ops.placement import on_gpu
from tensorflow_bhe._ops.pooling import bag_factors, divide_bags, unmasked
from tensorflow_bhe._ops.stock import space_keys
from tensorflow_bhe._readers.lookup import Lookup, flat, like_keys
from tensorflow_bhe._readers.reader import LIVE, Reader


@contextlib.contextmanager
def naming(feature: str) -> Iterator[None]:
    """Makes an error say which feature it is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        error.args = (f"feature {feature!r}: {error}",)
        raise


def given_features(owner: keras.Layer, ids: Any, **extras: Any) -> dict[str, Feature]:
    """The features that a call brings, in the layer's order. `extras` go with some of them."""
    layer, features = owner.name, owner.features
    if features is None:
        raise TypeError(
            f'"{layer}" got a dict, but has no named features; make it with features={list(ids)}'
        )
    if not isinstance(ids, Mapping):
        raise TypeError(
            f'"{layer}" has named features, but got a {type(ids).__name__}; pass a dict, such as '
            f"{{{next(iter(features))!r}: ids}}"
        )
    if not ids:
        raise ValueError(f'"{layer}" got an empty dict; pass some of {list(features)}')
    for name in ids:
        features.check_known(name, f'"{layer}"')
    for what, extra in extras.items():
        if not isinstance(extra, Mapping | None):
            raise TypeError(f"{what} is a {type(extra).__name__}; use a dict by feature")
        for name in (extra or {}).keys() - ids.keys():
            raise ValueError(f"{what} has {name!r}, but the IDs have only {list(ids)}; drop it")
    return {name: feature for name, feature in features.items() if name in ids}


@dataclass(frozen=True)
class Column(Lookup):
    """One feature's part of a call. Its keys are as if it were the only feature."""

    origin: int = 0

    @classmethod
    def of(cls, lookup: Lookup, origin: int, reader: Reader) -> "Column":
        """Its `blocknums` become a vector."""
        if (blocks := lookup.blocknums) is not None:
            blocks = checked_blocknums(blocks, lookup.keys, reader.num_blocks, reader.layer.name)
            lookup = replace(lookup, blocknums=tf.cast(blocks, tf.int64))
        return cls(**vars(lookup), origin=origin)

    @property
    def is_summed(self) -> bool:
        return self.combiner not in (None, "max")

    def factors(self, dtype: tf.DType) -> tf.Tensor:
        weights = None if self.weights is None else tf.cast(self.weights, dtype)
        return bag_factors(unmasked(self.keys, self.mask_key), weights, dtype)

    def bag_starts(self) -> tf.Tensor:
        """Each ID that is not summed is a bag of its own."""
        if not self.is_summed:
            return tf.range(tf.size(self.keys, tf.int64))
        if self.row_splits is not None:
            return self.row_splits[:-1]
        shape = tf.shape(self.keys, tf.int64)
        return tf.range(tf.reduce_prod(shape[:-1])) * shape[-1]

    def from_rows(self, rows: tf.Tensor, summed: bool) -> tf.Tensor:
        """From a row for each of its keys or, if they are `summed`, for each bag."""
        if not (summed and self.is_summed and self.combiner):
            return self.pooled(like_keys(rows, self.keys))
        if self.row_splits is None:
            rows = like_keys(rows, tf.reduce_any(unmasked(self.keys, self.mask_key), -1))
        return divide_bags(rows, self.combiner, self.factors(rows.dtype), self.row_splits)


def _joined(vectors: Sequence[tf.Tensor]) -> tf.Tensor:
    return vectors[0] if len(vectors) == 1 else tf.concat(vectors, 0)


def _joined_keys(columns: Sequence[Column], native: bool) -> tf.Tensor:
    """One vector of all their keys, each in its space. The `native` op runs on the host."""
    if native:
        origins = tf.constant([each.origin for each in columns], tf.int64)
        masks = [each.mask_key is not None for each in columns]
        mask_keys = [0 if x.mask_key is None else tf.get_static_value(x.mask_key) for x in columns]
        return ops.bhe_join_keys(
            [each.keys for each in columns], origins, masks, tf.constant(mask_keys, tf.int64)
        )
    keys = [flat(each.keys) for each in columns]
    fills = [
        tf.fill(tf.shape(ids), tf.constant(each.origin, tf.int64))
        for each, ids in zip(columns, keys, strict=True)
    ]
    joined = space_keys(_joined(keys), _joined(fills))
    if all(each.mask_key is None for each in columns):
        return joined
    kept = [unmasked(ids, each.mask_key) for each, ids in zip(columns, keys, strict=True)]
    return tf.where(_joined(kept), joined, tf.constant(core.MASKED_KEY, tf.int64))


def look_up_columns(columns: Sequence[Column], reader: Reader, dtype: tf.DType) -> list[tf.Tensor]:
    """Each one's vectors. Bags that the reader sums are summed in `dtype`."""
    if len(columns) > 1 and not reader.joins_features:
        return [look_up_columns([each], reader, dtype)[0] for each in columns]
    # Stock ops pool after the lookup anyway, and are best at it one feature at a time.
    fused = reader.target in (LIVE, "native") and not in_xla()
    with tf.device("CPU") if reader.host_table else contextlib.nullcontext():
        keys = _joined_keys(columns, native=fused and not on_gpu())
    sizes = [tf.size(each.keys, tf.int64) for each in columns]
    summed = fused and any(each.is_summed for each in columns)
    row_splits = weights = None
    if summed:
        starts = [each.bag_starts() for each in columns]
        firsts = tf.unstack(tf.cumsum([tf.zeros([], tf.int64), *sizes]))
        row_splits = _joined([*map(tf.add, starts, firsts), firsts[-1][tf.newaxis]])
        if any(each.is_summed and each.weights is not None for each in columns):
            weights = _joined(
                [
                    flat(each.factors(dtype)) if each.is_summed else tf.ones([size], dtype)
                    for each, size in zip(columns, sizes, strict=True)
                ]
            )
        sizes = [tf.size(each, tf.int64) for each in starts]
    blocknums = None if columns[0].blocknums is None else _joined([x.blocknums for x in columns])
    masks = any(each.mask_key is not None for each in columns)
    mask_key = tf.constant(core.MASKED_KEY, tf.int64) if masks else None
    combiner = "sum" if summed else None
    rows = reader.read(Lookup(keys, mask_key, combiner, weights, row_splits, None, blocknums))
    # LiteRT splits only by sizes in int32.
    parts = tf.split(rows, tf.cast(tf.stack(sizes), tf.int32)) if len(columns) > 1 else [rows]
    for part in parts:
        part.set_shape([None, rows.shape[-1]])
    return [each.from_rows(part, summed) for each, part in zip(columns, parts, strict=True)]
