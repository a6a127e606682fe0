"""What a table of learned codes is, whether its floats train or are frozen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._learned import decoding
from tensorflow_bhe._learned.layout import AnyLayout, Layout, Shapes
from tensorflow_bhe._learned.lookup import Whole, gatherer_of, stray_share
from tensorflow_bhe._ops.dialects import cannot_raise, spoiled
from tensorflow_bhe._readers.lookup import Lookup, flat
from tensorflow_bhe._readers.reader import weight_bytes


def finish_rows(ids: IdRule, lookup: Lookup, vectors: tf.Tensor) -> tf.Tensor:
    """As `lookup.finish`, for a reader that may stand for a stock `Embedding`."""
    if ids.takes_rows and cannot_raise():
        vectors = spoiled(vectors, flat((lookup.keys >= 0) & (lookup.keys < ids.input_dim)))
    return (lookup if ids.zero_masked else replace(lookup, mask_key=None)).finish(vectors)


@dataclass(frozen=True)
class CodeTable:
    layout: AnyLayout
    ids: IdRule
    # As `stats()` reports them.
    kept: int = 0
    error: float = 0.0
    # Its number among the tables that share the codes.
    member: int | None = None

    @classmethod
    def from_config(
        cls,
        output_dim: int,
        layout: dict[str, Any],
        kept: int = 0,
        error: float = 0.0,
        input_dim: int | None = None,
        zero_masked: bool = True,
        takes_strings: bool | None = None,
        lookup: tuple[str, int] | None = None,
        member: int | None = None,
    ) -> "CodeTable":
        key_dtype = "string" if takes_strings else "int64"
        ids = IdRule(
            None if takes_strings is None and not input_dim else key_dtype,
            input_dim=input_dim,
            zero_masked=zero_masked,
            lookup=lookup and (lookup[0], lookup[1]),
        )
        return cls(AnyLayout.from_config(layout | {"width": output_dim}), ids, kept, error, member)

    def config(self, layer: keras.Layer) -> dict[str, Any]:
        ids = self.ids
        return {
            "output_dim": self.layout.width,
            "num_features": layer.num_features,
            "input_dim": ids.input_dim,
            "zero_masked": ids.zero_masked,
            "takes_strings": ids.key_dtype and ids.key_dtype == "string",
            "lookup": ids.lookup,
            "layout": self.layout.config(),
            "kept": self.kept,
            "error": self.error,
        } | ({} if self.member is None else {"member": self.member})

    def row_settings(self, layer: keras.Layer, gain: float) -> dict[str, Any]:
        return {**self.layout.config(), "num_features": layer.num_features or 1, "gain": gain}

    def arrays(self, layer: keras.Layer) -> Shapes:
        """A masked ID that is not zeroed keeps its exact vector, as it may fill most of a batch."""
        has_exact_row = self.layout.exact and self.ids.input_dim is not None
        padded = layer.mask_value is not None and not (self.ids.zero_masked or has_exact_row)
        padding: Shapes = {"padding": ((self.layout.width,), "float32")} if padded else {}
        return self.layout.shapes() | padding

    def answer(self, lookup: Lookup, decode: Callable[[Any], Any], padding: Any) -> tf.Tensor:
        """`decode` gives what the codes say for a vector of keys, with this member's shift."""
        read = keys = flat(lookup.keys)
        if self.ids.takes_rows and cannot_raise():  # A gather out of range would fail the batch.
            read = keys * tf.cast((keys >= 0) & (keys < self.ids.input_dim), tf.int64)
        vectors = decode(read + shift if (shift := self.layout.shift(self.member or 0)) else read)
        if lookup.mask_key is not None and padding is not None:
            vectors = tf.where(tf.equal(keys, lookup.mask_key)[:, tf.newaxis], padding, vectors)
        return finish_rows(self.ids, lookup, vectors)

    def dots(self, weights: Callable[[], dict[str, Any]], member: int) -> Any:
        """As `Reader.dots`, for codes that have no row of padding."""
        layout = self.layout
        if not isinstance(layout, Layout) or layout.exact or not (layout.words or layout.stages):
            return None

        def score(rows: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
            keys, whole = tf.cast(rows, tf.int64) + layout.shift(member), weights().__getitem__
            return decoding.dots(layout, whole, gatherer_of(whole), keys, queries)

        return score

    def own_stats(self, size: int) -> dict[str, Any]:
        """Of this member, which has `size` bytes."""
        keys = self.layout.keys if self.member is None else self.layout.members[self.member]
        bits = 8 * size / max(keys, 1)
        return {
            "bytes": size,
            "keys": keys,
            "kept": self.kept,
            "bits_per_key": bits,
            "error": self.error,
        }

    def stats(self, layer: keras.Layer, whole: Whole) -> dict[str, Any]:
        return self.own_stats(weight_bytes(layer)) | {
            "stray_share": stray_share(self.layout, whole)
        }
