"""Trains a hashed layer's table as a dynamic one is trained: only the rows that were read."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._dynamic.lookup_ops import Taken
from tensorflow_bhe._dynamic.strategies import current_strategy
from tensorflow_bhe._dynamic.table import Table
from tensorflow_bhe._dynamic.updater import Updater
from tensorflow_bhe._dynamic.weights import Anchor, SnapshotWeight
from tensorflow_bhe._lookup_ops import anchored_lookup, lookup
from tensorflow_bhe._native import core, ops
from tensorflow_bhe.layers._table import read_table


@dataclass(frozen=True)
class _SlotOptions:
    """A table whose keys are row numbers, and which keeps only the optimizer's slots."""

    embedding_block_dimension: int
    embedding_block_num = 1

    def op_arguments(self, part: int, num_parts: int) -> dict[str, Any]:
        return {
            "rates": tf.constant([0, 2, 0, 0], tf.float64),  # Those of no policy.
            "block_dim": self.embedding_block_dimension,
            "num_blocks": 1,
            "value_dtype": "none",
        }


@dataclass(frozen=True)
class _RowUpdater(Updater):
    embeddings: keras.Variable
    # Held from reading the rows to writing them, so that threads lose no update.
    turn: tf.CriticalSection

    def checkpointed(self) -> dict[str, Any]:
        return {**super().checkpointed(), "embeddings": self.embeddings}

    def _decays(self, optimizer: keras.Optimizer, anchor: keras.Variable) -> bool:
        return super()._decays(optimizer, anchor) and super()._decays(optimizer, self.embeddings)

    def _update(
        self,
        optimizer: keras.Optimizer,
        anchor: keras.Variable,
        table: Table,
        gradient: tf.Tensor | Taken,
        clipped: bool = False,
    ) -> None:
        rule = self._rule(optimizer, anchor, table, clipped)

        def step() -> list[Any]:
            rows, values = ops.bhe_table_commit_rows(
                **rule, receipts=gradient, matrix=read_table(self.embeddings)
            )
            if self.constraint is not None:
                values = self.constraint(values)
            # A mirrored variable's copies each get the same rows.
            copies = tf.distribute.get_strategy().experimental_local_results(self.embeddings.value)
            return [
                tf.raw_ops.ResourceScatterUpdate(resource=copy.handle, indices=rows, updates=values)
                for copy in copies
            ]

        with tf.device("CPU"):
            self.turn.execute(step, exclusive_resource_access=False)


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


class SparseUpdates(keras.layers.Layer):
    """Owns the anchor and the slots. `embeddings` stays the hashed layer's, and not trainable."""

    def __init__(self, embeddings: keras.Variable, label: str, constraint: Any) -> None:
        super().__init__(name="sparse_updates")
        self.supports_jit = False
        width = embeddings.shape[1]
        with tf.init_scope(), tf.device("CPU"), keras.name_scope(self.name):
            pool = np.zeros((core.INITIAL_ROWS, width), np.float32)
            table = self._table = Table(label, _SlotOptions(width), 0, pool)
            updater = _RowUpdater(
                table, None, None, None, constraint, embeddings, tf.CriticalSection()
            )
            self._anchor = Anchor(f"{label}_embeddings", updater)
            self._snapshot = SnapshotWeight(lambda _device: table)
        self.built = True

    def lookup(self, *arguments: Any, **optional: Any) -> tf.Tensor:
        if not self._anchor.trainable:
            return lookup(*arguments, **optional)
        anchor = tf.convert_to_tensor(self._anchor.value)
        return anchored_lookup(self._table.resource_handle, anchor, *arguments, **optional)

    def save_own_variables(self, store: Any) -> None:
        self._snapshot.save_to(store)

    def load_own_variables(self, store: Any) -> None:
        self._snapshot.load_from(store)
