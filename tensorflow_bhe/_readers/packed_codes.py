"""Frozen learned codes. The matrices of floats that are gathered from take the `storage`."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._learned import lookup as codes
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._ops.quantize import matrix_shapes, quantize
from tensorflow_bhe._ops.shared_graph import shared
from tensorflow_bhe._readers.code_table import CodeTable, finish_rows
from tensorflow_bhe._readers.frozen import Arrays, FrozenReader, Shapes
from tensorflow_bhe._readers.lookup import Lookup, flat
from tensorflow_bhe._readers.quantized_ops import read_rows
from tensorflow_bhe._readers.reader import Freezing


def _is_matrix(name: str, dtype: Any) -> bool:
    return dtype == "float32" and name in ("codebooks", "slice_codebooks", "values")


@shared
def _read(
    layout: Layout, storage: str, names: tuple[str, ...], keys: tf.Tensor, *weights: tf.Tensor
) -> tf.Tensor:
    parts = dict(zip(names, weights, strict=True))

    def gatherer(name: str) -> Callable[[tf.Tensor], tf.Tensor]:
        if name in parts:
            return functools.partial(tf.gather, parts[name])
        values, scales = parts[f"{name}_values"], parts.get(f"{name}_scales")
        return lambda rows: read_rows(values, scales, rows, rows, storage)

    return codes.read(layout, parts.__getitem__, gatherer, keys)


class PackedCodes(FrozenReader):
    saved_as = "FrozenLearnedCodeEmbedding"

    def __init__(self, table: CodeTable, storage: str, target: str, max_error: float = 0) -> None:
        super().__init__(table.layout.width, target, max_error)
        self.table, self.ids, self._storage = table, table.ids, storage

    @classmethod
    def from_config(
        cls, storage: str, target: str = "tensorflow", max_error: float = 0.0, **table: Any
    ) -> "PackedCodes":
        return cls(CodeTable.from_config(**table), storage, target, max_error)

    @classmethod
    def of(cls, table: CodeTable, arrays: Arrays, layer: str, how: Freezing) -> "PackedCodes":
        made = cls(table, how.dtype or "float32", how.target, 0.0)
        for name, values in arrays.items():
            if _is_matrix(name, values.dtype):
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
            if _is_matrix(name, dtype):
                others |= matrix_shapes(f"{name}_", shape, self._storage, shape[0])
            else:
                (floats if dtype == "float32" else others)[name] = shape, dtype
        return floats | others

    def attach(self, layer: keras.Layer) -> None:
        super().attach(layer)
        self.check_native_width(self.width)

    def read(self, lookup: Lookup) -> tf.Tensor:
        layout = self.table.layout
        if not self.runs_native:
            with self.beside_weights():
                parts = self.tensors()

                def decode(keys: tf.Tensor) -> tf.Tensor:
                    return _read(layout, self._storage, tuple(parts), keys, *parts.values())

                return self.table.answer(lookup, decode, parts.get("padding"))
        attrs = {"kind": "learned", "storage": self._storage}
        if self.ids.zero_masked:
            return self.native(lookup, layout.numbers(), **attrs)
        # The op gives the masked key the padding, or zeros if there is none.
        rows = Lookup(flat(lookup.keys), lookup.mask_key if "padding" in self.weights else None)
        return finish_rows(self.ids, lookup, self.native(rows, layout.numbers(), **attrs))

    def stats(self) -> dict[str, Any]:
        return self.table.stats(self.layer, self.tensors().__getitem__) | super().stats()

    def config(self) -> dict[str, Any]:
        return self.table.config(self.layer) | super().config() | {"storage": self._storage}

    def row_settings(self) -> dict[str, Any]:
        return self.table.row_settings(self.layer, 1.0)
