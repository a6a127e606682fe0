"""The matrix of a frozen hashed layer, in floats or in int8."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf

from tensorflow_bhe._ops import hashed_lookup, stock
from tensorflow_bhe._ops.quantize import matrix_shapes
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe._readers.frozen import FrozenReader, Shapes
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.matrix import check_matrix_fits
from tensorflow_bhe._readers.quantized_ops import read_rows


class PackedMatrix(FrozenReader):
    def __init__(
        self,
        scheme: Scheme,
        width: int,
        storage: str,
        target: str | None = None,
        max_error: float = 0.0,
    ) -> None:
        super().__init__(width, target, max_error)
        # The weight, and the values on their way into it.
        fix = "a machine with more memory"
        check_matrix_fits(scheme.layout().approximate_rows, width, storage, 2, fix)
        self._rows, self._storage = scheme.layout().num_rows, storage
        # The op of live layers reads these.
        self.is_plain = storage in ("float32", "float64")

    def arrays(self) -> Shapes:
        return matrix_shapes("", (self._rows, self.width), self._storage, self._rows)

    def _scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def fused(self, lookup: Lookup, scheme: Scheme, fusion: str, dtype: tf.DType) -> tf.Tensor:
        storage, arguments = self._storage, (lookup.keys, scheme, fusion, lookup.combiner)
        if not self.runs_native:
            with self.beside_weights():
                values, scales = map(self.tensors().get, ("values", "scales"))

                def read(rows: tf.Tensor) -> tf.Tensor:
                    return tf.cast(read_rows(values, scales, rows, rows, storage), dtype)

                return stock.fuse(read, *arguments, **lookup.op_inputs(dtype))
        if self.is_plain:
            with tf.device("CPU"):
                inputs = lookup.op_inputs(tf.as_dtype(storage))
                return hashed_lookup.lookup(self.tensors()["values"], *arguments, **inputs)
        width = self.width * (scheme.layout().num_blocks if fusion == "concat" else 1)
        attrs = {"storage": storage, "width": width, "fusion": fusion, **vars(scheme)}
        return self.native(lookup, [], kind="hashed", **attrs)

    def config(self) -> dict[str, Any]:
        return super().config() | {"storage": self._storage}
