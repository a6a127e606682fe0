"""The keys of a table by feature, for the methods that list, count and edit them."""

import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_in_range
from tensorflow_bhe._inputs.features import Features
from tensorflow_bhe._inputs.keys import as_tensor, feature_keys
from tensorflow_bhe._ops.native import ops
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


def stats_by_feature(features: Features | None, table: Any, first_width: int) -> dict[str, Any]:
    """The entry `"features"` of `stats()`, if any. It takes one pass over the table."""
    if features is None:
        return {}
    ranges = features.key_ranges()
    borders = np.unique([[keys.start, keys.stop] for keys in ranges.values()])
    counts = table.keys_by_range(tf.constant(borders, tf.int64))
    by_width = {name: counts[borders.searchsorted(x.start) + 1] for name, x in ranges.items()}
    return {
        "features": {
            name: {"keys": tf.reduce_sum(each[1:]), "keys_by_width": each[first_width:]}
            for name, each in by_width.items()
        }
    }


def warn_of_overlaps(features: Features | None) -> None:
    if features is not None and (names := features.overlapping()):
        warnings.warn(
            f"the spaces of the features {names} happen to overlap. Lookups keep them apart, but "
            "stats() and export() can mistake their strings and very large integers for each "
            "other's; to avoid that, give one of them another space=",
            stacklevel=3,
        )
