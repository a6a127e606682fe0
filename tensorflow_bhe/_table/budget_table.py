"""A table with a byte budget."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._inputs.arguments import as_bytes
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._table.table import Table
from tensorflow_bhe._table.update import Gradient, SparseGradient, Update


@dataclass(frozen=True)
class BudgetOptions:
    """To a `Table`, this is one block that every key reads."""

    embedding_block_dimension: int
    memory: int
    num_features: int
    spaces: Mapping[str, str] = field(default_factory=dict)
    embedding_block_num = 1

    @classmethod
    def checked(
        cls, width: int, memory: Any, num_features: int | None, spaces: Mapping[str, str]
    ) -> "BudgetOptions":
        size, least = as_bytes(memory), core.min_memory(width)
        if size < least:
            raise ValueError(
                f"memory = {memory!r} is too small; with output_dim = {width} use at least "
                f"{least} bytes"
            )
        if size > core.MAX_MEMORY:
            raise ValueError(
                f"memory = {memory!r} is too large; use at most {core.MAX_MEMORY >> 30}GiB, or a "
                "layer for each group of features"
            )
        return cls(width, size, num_features or 1, spaces)

    def op_arguments(self) -> dict[str, Any]:
        return {"memory": self.memory, "num_features": self.num_features, "spaces": self.spaces}


class BudgetTable(Table):
    def commit(self, gradient: Gradient, update: Update) -> None:
        """Only the commit decides which rows a step changes, so the constraint comes after it."""
        if update.constraint is None:
            return super().commit(gradient, update)
        if not isinstance(gradient, SparseGradient):
            gradient = self.take(gradient)
        super().commit(gradient, replace(update, constraint=None))
        keys = tf.concat([gradient.keys, ops.bhe_budget_taught_keys(self.resource_handle)], 0)
        rows = ops.bhe_budget_get_rows(self.resource_handle, keys)
        # While an optimizer only accumulates, there is no step to constrain.
        after = tf.where(gradient.is_step, update.constraint(rows), rows)
        ops.bhe_budget_set_rows(self.resource_handle, keys, rows, after)

    def resize(self, options: BudgetOptions, retrain: bool) -> None:
        ops.bhe_budget_resize(self.resource_handle, options.memory, retrain=retrain)
        self._options = options  # An export makes its table from these.

    def warm_start(
        self, keys: tf.Tensor, vectors: tf.Tensor, *counts: tf.Tensor
    ) -> tf.Operation | None:
        return ops.bhe_budget_upsert(self.resource_handle, keys, vectors, counts)

    def stored_values(self) -> NDArray[np.float32]:
        _, _, own, wide, narrow, *_ = ops.bhe_budget_pack(self.resource_handle)
        return np.concatenate([np.ravel(values) for values in (own, wide, narrow)])

    def budget_stats(self) -> dict[str, tf.Tensor]:
        table, budget = self.stats(), ops.bhe_budget_stats(self.resource_handle)
        own = sum(table[f"{kind}_bytes"] for kind in ("value", "slot", "index", "gradient"))
        return {
            "keys": tf.reduce_sum(table["keys_by_width"]),
            "keys_by_width": table["keys_by_width"][1:],
            "step": table["step"],
            "evictions": table["evictions"],
            **budget._asdict(),
            "gradient_bytes": table["gradient_bytes"],
            "training_bytes": budget.training_bytes + own,
        }
