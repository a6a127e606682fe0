"""Frozen learned codes. The matrices of floats that are gathered from take the `storage`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._learned import decoding
from tensorflow_bhe._learned.layout import AnyLayout
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.frozen_lookup import score_codes
from tensorflow_bhe._ops.quantize import matrix_shapes, quantize
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe._readers.code_table import CodeTable
from tensorflow_bhe._readers.frozen import Arrays, FrozenReader, Shapes
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.quantized_ops import read_rows
from tensorflow_bhe._readers.reader import Freezing


def _is_matrix(table: CodeTable, name: str, dtype: Any) -> bool:
    return dtype == "float32" and name in table.layout.matrices


@shared
def _read(
    layout: AnyLayout,
    storage: str,
    names: tuple[str, ...],
    keys: tf.Tensor,
    member: tf.Tensor,
    *weights: tf.Tensor,
) -> tf.Tensor:
    parts = dict(zip(names, weights, strict=True))

    def gatherer(name: str) -> Callable[[tf.Tensor], tf.Tensor]:
        if name in parts:
            return functools.partial(tf.gather, parts[name])
        values, scales = parts[f"{name}_values"], parts.get(f"{name}_scales")
        return lambda rows: read_rows(values, scales, rows, rows, storage)

    if dialect().portable or in_xla() or layout.exact:
        return decoding.read(layout, parts.__getitem__, gatherer, keys, member)
    # Most IDs of a real batch are repeats. Only TensorFlow's own runtime finds them quickly.
    distinct, places = tf.unique(keys)
    if member.shape.rank:
        member = tf.math.unsorted_segment_max(member, places, tf.size(distinct))
    return tf.gather(decoding.read(layout, parts.__getitem__, gatherer, distinct, member), places)


class PackedCodes(FrozenReader):
    def __init__(self, table: CodeTable, storage: str, target: str, max_error: float = 0) -> None:
        super().__init__(table.layout.width, target, max_error)
        self.table, self.ids, self._storage = table, table.ids, storage
        self.saved_as = (
            "FrozenSharedCodes" if table.layout.members else "FrozenLearnedCodeEmbedding"
        )

    @classmethod
    def from_config(
        cls, storage: str, target: str = "tensorflow", max_error: float = 0.0, **table: Any
    ) -> "PackedCodes":
        return cls(CodeTable.from_config(**table), storage, target, max_error)

    @classmethod
    def of(cls, table: CodeTable, arrays: Arrays, layer: str, how: Freezing) -> "PackedCodes":
        made = cls(table, how.dtype or "float32", how.target, 0.0)
        for name, values in arrays.items():
            if _is_matrix(table, name, values.dtype):
                stored = quantize(values, made._storage, layer)
                made.contents |= stored.named(f"{name}_")
                made.max_error = max(made.max_error, stored.max_error)
            else:
                made.contents[name] = values
        return made

    def arrays(self) -> Shapes:
        """Files have the other floats first."""
        floats: Shapes = {}
        others: Shapes = {}
        for name, (shape, dtype) in self.table.arrays(self.layer).items():
            if _is_matrix(self.table, name, dtype):
                others |= matrix_shapes(f"{name}_", shape, self._storage, shape[0])
            else:
                (floats if dtype == "float32" else others)[name] = shape, dtype
        return floats | others

    def attach(self, layer: keras.Layer) -> None:
        super().attach(layer)
        self.check_native_width(self.width)

    def read(self, lookup: Lookup) -> tf.Tensor:
        with self.beside_weights():
            return self.answer(self.table, lookup, self.tensors().get("padding"), self.layer.name)

    @property
    def checks_rows(self) -> bool:
        return self.runs_native and self.table.layout.kind == "codes"

    def _parts(self) -> dict[str, tf.Tensor]:
        return {name: x for name, x in self.tensors().items() if name != "padding"}

    def decode(self, keys: tf.Tensor, member: tf.Tensor) -> tf.Tensor:
        with self.beside_weights():
            parts, layout = self._parts(), self.table.layout
            return _read(layout, self._storage, tuple(parts), keys, member, *parts.values())

    def answer_natively(self, lookup: Lookup, padding: tf.Tensor | None, label: str) -> tf.Tensor:
        layout = self.table.layout
        with self.beside_weights():
            parts = self._parts() | ({} if padding is None else {"padding": padding})
        attrs = {"kind": layout.kind, "storage": self._storage, "label": label}
        return self.native(lookup, layout.numbers(), parts, **attrs)

    def answer(
        self, table: CodeTable, lookup: Lookup, padding: tf.Tensor | None, label: str
    ) -> tf.Tensor:
        """For the `table` of its own layer, or of the member that is called `label`."""
        member = tf.constant(table.member or 0)
        if not self.runs_native:
            with self.beside_weights():
                return table.answer(lookup, functools.partial(self.decode, member=member), padding)
        lookup = replace(lookup, features=member) if table.member else lookup
        if table.ids.zero_masked:
            return self.answer_natively(lookup, padding, label)
        # The op gives the masked key the padding, or zeros if there is none.
        rows = replace(lookup.unpooled(), mask_key=None if padding is None else lookup.mask_key)
        vectors = self.answer_natively(rows, padding, label)
        return replace(lookup, mask_key=None).pooled(vectors)

    def score_all(self, queries: tf.Tensor, k: int | None, member: int = 0) -> Any:
        layout = self.table.layout
        if (
            not self.runs_native
            or layout.kind != "codes"
            or layout.exact
            or "padding" in self.weights
        ):
            return None
        with tf.device("CPU"):
            return score_codes(self.tensors(), layout.numbers(), queries, member, k or 0)

    def dots(self, member: int = 0) -> Any:
        if "padding" in self.weights or not (score := self.table.dots(self.tensors, member)):
            return None

        def score_beside_weights(rows: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
            with self.beside_weights():
                return score(rows, queries)

        return score_beside_weights

    def stats(self) -> dict[str, Any]:
        return self.table.stats(self.layer, self.tensors().__getitem__) | super().stats()

    def config(self) -> dict[str, Any]:
        return self.table.config(self.layer) | super().config() | {"storage": self._storage}

    def row_settings(self) -> dict[str, Any]:
        return self.table.row_settings(self.layer, 1.0)
