"""Looks tables that share their codes up together, where a functional model reads them in a row.

The time of a small batch and the size of an export both go by the number of ops.
"""

from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.keras_graphs import side_by_side
from tensorflow_bhe._inputs.absorbed_ids import AbsorbedIds
from tensorflow_bhe._readers.member import Member, read_together


def _plain_ids(layer: Any, given: Any) -> tf.Tensor | None:
    """None unless the layer would do nothing but look them up."""
    reader = layer._reader
    if not isinstance(reader, Member) or layer.mask_value is not None or layer.combiner:
        return None
    lookup = reader.ids.lookup
    if isinstance(given, AbsorbedIds) != bool(lookup) or (lookup and given.vocabulary != lookup[1]):
        return None
    ids = given.ids if lookup else given
    is_dense = isinstance(ids, tf.Tensor) and ids.shape.rank and ids.shape[1:].is_fully_defined()
    return ids if is_dense and (ids.dtype in (tf.int32, tf.int64, tf.string)) else None


def joint_vectors(layer: Any, ids: Any, string_keys: Any) -> tf.Tensor | None:
    """The vectors of `ids`, or None if the layer must look them up by itself."""
    if not isinstance(layer._reader, Member):
        return None
    calls, found = side_by_side(layer)
    if (id(layer), id(ids)) not in found:
        row = [(each, _plain_ids(each, given)) for each, given in calls]
        if not any(each is layer and own is ids for each, own in row):
            return None
        reader = layer._reader
        row = [
            (each, own)
            for each, own in row
            if own is not None
            and (id(each), id(own)) not in found
            and (each._reader.codes, each._reader.ids.key_dtype)
            == (reader.codes, reader.ids.key_dtype)
            and (own.dtype, own.shape[1:]) == (ids.dtype, ids.shape[1:])
        ]
        if len(row) < 2 or (ids.dtype == tf.string and reader.ids.takes_rows):
            return None
        stacked = tf.stack([own for _, own in row], -1)
        if reader.ids.takes_rows:
            keys = tf.cast(stacked, tf.int64)
        else:
            keys = reader.ids.keys(stacked, layer.name, string_keys)
        vectors = tf.unstack(read_together([each._reader for each, _ in row], keys), len(row), -2)
        # Each holds its IDs, so that their id is not used again.
        found |= {
            (id(each), id(own)): (own, x) for (each, own), x in zip(row, vectors, strict=True)
        }
    return found[id(layer), id(ids)][1]
