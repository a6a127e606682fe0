"""An adaptive layer as shared rows and a filter of keys for each width, read with stock ops.

In cc/core/budget, shared_rows.h has the shared rows, key_filter.h the filters, and frozen_size.h
counts the bytes of these weights.
"""

import warnings
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._frozen.rows import Rows
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe.layers._adaptive_embedding import AdaptiveEmbedding
from tensorflow_bhe.layers._budgeted_embedding import BudgetedEmbedding
from tensorflow_bhe.layers._row_settings import RowSettings
from tensorflow_bhe.layers._stock_lookup import constant_weight, finish_lookup, gather, weight_bytes

_BITS = {"float32": 32, "float16": 16, "int8": 8}
_STORAGE = {32: "float32", 16: "float16", 8: "uint8", 4: "uint4"}


def _rows(layer: keras.Layer, name: str, shape: tuple[int, int], bits: int) -> Rows:
    return Rows(layer, shape, _STORAGE[bits], prefix=f"{name}_", dtype=tf.float32)


class _OwnRows:
    """The keys of one width."""

    def __init__(
        self, layer: keras.Layer, value_bits: int, width: int, buckets: int, tag_bits: int
    ) -> None:
        self.width, self._buckets, self._tag_bits = width, buckets, tag_bits
        shape = (buckets, core.CELLS_PER_BUCKET)
        self.tags = constant_weight(layer, f"own_{width}_tags", shape, f"uint{tag_bits}")
        self.salt = constant_weight(layer, f"own_{width}_salt", (), "uint16")
        self.rows = _rows(layer, f"own_{width}", (shape[0] * shape[1], width), value_bits)

    def overwrite(self, vectors: tf.Tensor, hashes: tf.Tensor) -> tf.Tensor:
        """Puts the own columns of the keys that have them into their `vectors`."""
        salt = tf.convert_to_tensor(self.salt)
        tags, buckets = stock.filter_places(hashes, salt, self._tag_bits, self._buckets)
        stored = tf.cast(gather(self.tags, buckets), tf.int64)
        found = tf.where(tf.equal(stored, tags[:, tf.newaxis, tf.newaxis]))
        keys, choices, places = tf.unstack(found, 3, axis=1)
        cells = tf.gather_nd(buckets, tf.stack([keys, choices], 1)) * core.CELLS_PER_BUCKET + places
        # A key whose two buckets are the same is found twice, with the same row.
        rows = tf.concat([self.rows.read(cells), tf.gather(vectors, keys)[:, self.width :]], 1)
        return tf.tensor_scatter_nd_update(vectors, keys[:, tf.newaxis], rows)


@keras.saving.register_keras_serializable("tensorflow_bhe")
class FrozenAdaptiveEmbedding(RowSettings, BudgetedEmbedding):
    """What `bhe.freeze` makes of an `AdaptiveEmbedding`."""

    _stock_ops_only = True

    def __init__(
        self,
        output_dim: int,
        *,
        layout: dict[str, Any],
        keys_by_width: list[int],
        max_error: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(output_dim, **kwargs)
        self._config = _Config(layout, keys_by_width, max_error)
        bits = layout["value_bits"]
        with tf.device("CPU"), keras.name_scope(self.name):
            self._seed = self._labelled(constant_weight(self, "seed", (), "int64"))
            self._wide = _rows(self, "wide", (layout["wide_rows"], self.output_dim), bits)
            if layout["narrow_rows"]:
                self._narrow = _rows(self, "narrow", (layout["narrow_rows"], 1), bits)
            self._own = tuple(_OwnRows(self, bits, **each) for each in layout["own"])
        self.built = True

    @classmethod
    def of(cls, layer: AdaptiveEmbedding, dtype: str | None) -> "FrozenAdaptiveEmbedding":
        # Unlike .numpy(), this makes no copy.
        counts, hashes, values, wide, narrow, seed, finest = (
            np.asarray(each) for each in ops.bhe_budget_pack(layer._table.resource_handle)
        )
        bits = int(finest) if dtype is None else _BITS[dtype]
        own, contents = [], []
        for width, count in zip(layer.widths, counts, strict=True):
            if count == 0:
                continue
            tag_bits = core.tag_bits(bits, width)
            salt, tags, owners = core.place_keys(hashes[:count], tag_bits)
            tags = tags.reshape(-1, core.CELLS_PER_BUCKET)
            own.append({"width": width, "buckets": len(tags), "tag_bits": tag_bits})
            contents.append((salt, tags, owners, values[: count * width].reshape(count, width)))
            hashes, values = hashes[count:], values[count * width :]
        frozen = cls(
            layer.output_dim,
            layout={
                "value_bits": bits,
                "wide_rows": len(wide),
                "narrow_rows": len(narrow),
                "own": own,
            },
            keys_by_width=counts.tolist(),
            combiner=layer.combiner,
            mask_value=layer.mask_value,
            num_features=layer.num_features,
            dtype=layer.dtype_policy,
            name=layer.name,
        )
        frozen._seed.assign(seed)
        errors = [frozen._wide.fill(wide)]
        errors += [frozen._narrow.fill(narrow)] if len(narrow) else []
        for each, (salt, tags, owners, rows) in zip(frozen._own, contents, strict=True):
            each.salt.assign(salt)
            each.tags.assign(tags.astype(each.tags.dtype))
            errors.append(each.rows.fill(rows, order=owners))  # An empty cell copies the last row.
        frozen._config.max_error = max(errors)
        if (size := weight_bytes(frozen)) > layer.memory:
            warnings.warn(
                f'with dtype="{dtype}", "{layer.name}" takes {size:,} bytes, but its memory is '
                f"{layer.memory:,}; use dtype=None to keep within it",
                stacklevel=2,
            )
        return frozen

    def _row_settings(self) -> dict[str, Any]:
        return {"num_features": self.num_features or 1}

    def _shared(self, hashes: tf.Tensor) -> tf.Tensor:
        layout = self._config.layout
        rows = stock.wide_rows(hashes, layout["wide_rows"])
        vectors = tf.add_n([self._wide.read(each) for each in rows])
        if not layout["narrow_rows"]:
            return vectors
        narrow = self._narrow.read(stock.narrow_rows(hashes, layout["narrow_rows"]))
        return vectors + tf.pad(tf.reduce_sum(narrow, 1), [[0, 0], [0, self.output_dim - 1]])

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        with tf.device("CPU"):
            distinct, places = tf.unique(tf.reshape(keys, [-1]))
            hashes = stock.hash_keys(distinct, tf.convert_to_tensor(self._seed))
            hashes = tf.bitcast(hashes, tf.uint64)
            vectors = self._shared(hashes)
            # Wider rows come later, so that a false match among the narrow keys spoils none.
            for own in self._own:
                vectors = own.overwrite(vectors, hashes)
            vectors = tf.gather(vectors, places)
        return finish_lookup(vectors, self.output_dim, keys, mask_key, batch, combiner)

    def stats(self) -> dict[str, Any]:
        """The keys, the bytes of the weights, and the most that rounding changed a stored value."""
        return {
            "keys": sum(self._config.keys_by_width),
            "keys_by_width": list(self._config.keys_by_width),
            "bytes": weight_bytes(self),
            "value_bits": self._config.layout["value_bits"],
            "max_error": self._config.max_error,
        }

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **vars(self._config)}


class _Config:
    """Keeps Keras and TensorFlow from wrapping these lists and dicts in their trackers."""

    def __init__(self, layout: dict[str, Any], keys_by_width: list[int], max_error: float) -> None:
        self.layout, self.keys_by_width, self.max_error = layout, keys_by_width, max_error
