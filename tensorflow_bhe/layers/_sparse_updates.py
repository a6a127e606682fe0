"""Trains a hashed layer's matrix as a table is trained: only the rows that were read."""

from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._ops.hashed_lookup import anchored_lookup, lookup
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.slot_table import SlotTable
from tensorflow_bhe._training.strategies import current_strategy
from tensorflow_bhe.layers._table_owner import TableOwner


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


class SparseUpdates(TableOwner):
    """Owns the anchor and the slots. `embeddings` stays the hashed layer's, and not trainable."""

    def __init__(self, embeddings: keras.Variable, label: str, constraint: Any) -> None:
        super().__init__(name="sparse_updates")
        self._hold(
            lambda _device: SlotTable(label, embeddings.shape[1], lambda: embeddings.value),
            label,
            constraint=constraint,
            matrix=embeddings,
        )

    def lookup(self, *arguments: Any, **optional: Any) -> tf.Tensor:
        if (anchor := self._anchor.as_input()) is None:
            return lookup(*arguments, **optional)
        return anchored_lookup(self._table.resource_handle, anchor, *arguments, **optional)
