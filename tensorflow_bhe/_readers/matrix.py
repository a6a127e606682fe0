"""The matrix of a live hashed layer, which holds its stacked codebooks."""

import os
from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.base_layer import BaseLayer
from tensorflow_bhe._compat.keras_weights import keeps_refusal
from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._ops import hashed_lookup
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.placement import beside
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.reader import Reader
from tensorflow_bhe._readers.table import LiveTable, Training
from tensorflow_bhe._table.slot_table import SlotTable
from tensorflow_bhe._training.strategies import current_strategy


def _format_bytes(size: float) -> str:
    units = ["bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"]
    power = min(max(int(size).bit_length() - 1, 0) // 10, len(units) - 1)
    return f"{size / 1024**power:,.1f} {units[power]}"


def check_matrix_fits(rows: float, width: int, dtype: str, copies: int, fix: str) -> None:
    """Refuses a matrix whose allocation would get the process killed."""
    size = rows * width * tf.as_dtype(dtype).size
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size * copies > memory:
        raise ValueError(
            f"a table of {rows:,.0f} rows by {width} {dtype} values takes {_format_bytes(size)}, "
            f"and {copies} times that to initialize, but this machine has "
            f"{_format_bytes(memory)} of memory; use {fix}"
        )


def check_sparse_updates(width: int, dtype: str, regularizer: Any) -> None:
    if regularizer is not None:
        raise ValueError(
            "embeddings_regularizer moves every row at each step, so it cannot go with "
            "sparse_updates=True; use the optimizer's weight_decay"
        )
    if dtype != "float32":
        raise ValueError(
            f"sparse_updates=True needs float32 weights, not {dtype}; use float32 or a mixed policy"
        )
    if width > core.MAX_TABLE_WIDTH:
        raise ValueError(
            f"sparse_updates=True takes rows up to {core.MAX_TABLE_WIDTH} wide, not {width}; "
            "use a smaller output_dim"
        )
    if (strategy := current_strategy()) is not None:
        raise ValueError(
            f"sparse_updates=True works on one host, not under {type(strategy).__name__}; "
            "drop it, or use DynamicDimensionEmbedding"
        )


class _DefaultInitializer(keras.initializers.Initializer):
    """Uniform in +-0.05, around 1 from `first_factor_row` on and around 0 before it."""

    def __init__(self, first_factor_row: int | None) -> None:
        self.first_factor_row = first_factor_row

    def __call__(self, shape: tuple[int, int], dtype: Any = None) -> tf.Tensor:
        values = keras.initializers.RandomUniform(-0.05, 0.05)(shape, dtype)
        if self.first_factor_row is None:
            return values
        is_factor = tf.range(shape[0], dtype=tf.int64) >= self.first_factor_row
        return values + tf.cast(is_factor, values.dtype)[:, tf.newaxis]


class SparseUpdates(BaseLayer):
    """Trains a matrix as a table is trained: only the rows that were read. It has their slots."""

    def __init__(self, matrix: keras.Variable, label: str, constraint: Any) -> None:
        super().__init__(name="sparse_updates")
        training = Training(constraint=constraint, matrix=matrix)
        self.slots = LiveTable(
            lambda _device: SlotTable(label, matrix.shape[1], lambda: matrix.value), label, training
        )
        self.slots.attach(self)
        self.supports_jit, self.built = False, True

    def _place(self, path: str) -> None:
        super()._place(path)
        self.slots.place(path)

    def save_own_variables(self, store: Any) -> None:
        self.slots.save(store)

    @keeps_refusal
    def load_own_variables(self, store: Any) -> None:
        self.slots.load(store)


class TrainedMatrix(Reader):
    """It is the weight `layer.embeddings`, which the layer's `embeddings_*` arguments are for."""

    def build(self, scheme: Scheme, width: int, fusion: str) -> keras.Variable:
        layer, layout = self.layer, scheme.layout()
        # A product of several values near 0 would start at nothing and learn nothing.
        default = _DefaultInitializer(layout.second_codebook_start if fusion == "product" else None)
        with tf.device("CPU") if layer.sparse_updates else nullcontext():
            layer.embeddings = layer.add_weight(
                name="embeddings",
                shape=(layout.num_rows, width),
                initializer=layer.embeddings_initializer or default,
                regularizer=layer.embeddings_regularizer,
                constraint=layer.embeddings_constraint,
                trainable=not layer.sparse_updates,
                autocast=False,
            )
        if layer.sparse_updates:
            layer._updates = SparseUpdates(
                layer.embeddings, layer.name, layer.embeddings_constraint
            )
            layer._updates.trainable = layer.trainable
        return layer.embeddings

    @property
    def supports_xla(self) -> bool:
        return not self.layer.sparse_updates

    def fused(self, lookup: Lookup, scheme: Scheme, fusion: str, dtype: tf.DType) -> tf.Tensor:
        layer = self.layer
        if layer.sparse_updates and in_xla():
            raise ValueError(
                f'XLA cannot compile "{layer.name}", which has sparse_updates=True; pass '
                "jit_compile=False"
            )
        inputs = lookup.op_inputs(dtype)
        with tf.device("CPU") if layer.sparse_updates else beside(layer.embeddings.value):
            matrix = hashed_lookup.read_matrix(layer.embeddings.value)
            arguments = matrix, lookup.keys, scheme, fusion, lookup.combiner
            slots = layer._updates.slots if layer.sparse_updates else None
            if slots is None or (anchor := slots.anchor.as_input()) is None:
                return hashed_lookup.lookup(*arguments, **inputs)
            handle = slots.table.resource_handle
            return hashed_lookup.anchored_lookup(handle, anchor, *arguments, **inputs)
