"""The keys of a table by feature, for the methods that list, count and edit them."""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_in_range
from tensorflow_bhe._inputs.features import Features
from tensorflow_bhe._inputs.keys import as_tensor, feature_keys
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._table.checkpoint import refusal_as_value_error
from tensorflow_bhe.layers._id_embedding import IdEmbedding


def dense_ids(ids: Any) -> tf.Tensor:
    ids = as_tensor(ids)
    if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
        raise TypeError(f"this method takes dense IDs, not a {type(ids).__name__}; pass its values")
    return ids


def check_feature(layer: IdEmbedding, feature: Any) -> Features:
    if layer.features is None:
        raise ValueError(f'feature = {feature!r}, but "{layer.name}" has no features; drop it')
    if feature is None:
        raise ValueError(
            f'"{layer.name}" has named features, so pass feature=, one of {list(layer.features)}'
        )
    layer.features.check_known(feature, f'"{layer.name}"')
    return layer.features


def keys_in_feature(layer: IdEmbedding, keys: tf.Tensor, feature: Any) -> tf.Tensor:
    """The keys that a lookup would make of these. With `num_features`, `feature` is a position."""
    if layer.num_features is not None and (feature is not None or layer.num_features > 1):
        if feature is None:
            raise ValueError(
                f'"{layer.name}" has num_features = {layer.num_features}, so pass feature=, from '
                f"0 to {layer.num_features - 1}"
            )
        position = as_in_range("feature", feature, 0, layer.num_features - 1)
        return feature_keys(keys, tf.constant(position), layer.num_features, None)
    if layer.features is None and feature is None:
        return keys
    origin = check_feature(layer, feature).origins[feature]
    return tf.reshape(ops.bhe_join_keys([keys], [origin], [False], [0]), tf.shape(keys))


def _overlap_message(feature: str) -> str:
    return (
        f"the space of the feature {feature} overlaps that of another, and the table has strings "
        "or large integers that could belong to either. export() without a feature gives all "
        "keys. To list or count this one's, train with another space= for it"
    )


class _StatsByFeature(dict[str, Any]):
    """Leaves out the features whose keys cannot be counted, and says why if one is asked for."""

    doubtful: frozenset[str] = frozenset()

    def __missing__(self, feature: str) -> Any:
        raise (
            ValueError(_overlap_message(feature)) if feature in self.doubtful else KeyError(feature)
        )


def _counts(table: Any, ranges: list[range]) -> Callable[[range], tf.Tensor]:
    """Gives the keys of each width in any of `ranges`, after one pass over the table."""
    borders = np.unique([[keys.start, keys.stop] for keys in ranges])
    counts = table.keys_by_range(tf.constant(borders, tf.int64))

    def count(keys: range) -> tf.Tensor:
        start, stop = borders.searchsorted([keys.start, keys.stop]) + 1
        return counts[start] if stop == start + 1 else tf.reduce_sum(counts[start:stop], 0)

    return count


def _unless_doubtful(doubts: tf.Tensor, feature: str, value: tf.Tensor) -> tf.Tensor:
    with refusal_as_value_error():
        check = tf.raw_ops.Assert(condition=tf.equal(doubts, 0), data=[_overlap_message(feature)])
    with tf.control_dependencies([check]):
        return tf.identity(value)


def stats_by_feature(features: Features | None, table: Any, first_width: int) -> dict[str, Any]:
    """The entry `"features"` of `stats()`, if any. It takes one pass over the table."""
    if features is None:
        return {}
    ranges, doubtful = features.key_ranges(), features.doubtful_ranges()
    count = _counts(table, [*ranges.values(), *itertools.chain(*doubtful.values())])
    stats = _StatsByFeature()
    for name, keys in ranges.items():
        by_width = count(keys)
        if name in doubtful:
            doubts = tf.reduce_sum([count(each)[first_width:] for each in doubtful[name]])
            if tf.executing_eagerly() and doubts:
                stats.doubtful |= {name}
                continue
            by_width = _unless_doubtful(doubts, name, by_width)
        stats[name] = {"keys": tf.reduce_sum(by_width[1:]), "keys_by_width": by_width[first_width:]}
    return {"features": stats if stats.doubtful else dict(stats)}


def in_space(features: Features, feature: str, keys: tf.Tensor) -> tf.Tensor:
    """Which of a table's keys are in the feature's space."""

    def within(each: range) -> tf.Tensor:
        return (keys >= each.start) & (keys < each.stop)

    chosen = within(features.key_ranges()[feature])
    if doubtful := features.doubtful_ranges().get(feature):
        doubts = tf.math.count_nonzero([within(each) for each in doubtful])
        return _unless_doubtful(doubts, feature, chosen)
    return chosen


def warn_of_overlaps(features: Features | None) -> None:
    if features is not None and (names := list(features.doubtful_ranges())):
        warnings.warn(
            f"the spaces of the features {names} happen to overlap. Once they have strings or very "
            "large integers, stats() and export() refuse to count or list their keys by feature; "
            "to avoid that, give one of them another space=",
            stacklevel=3,
        )
