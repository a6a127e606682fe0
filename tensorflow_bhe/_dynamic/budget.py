"""A table with a byte budget: its options, and its way with constraints."""

import dataclasses
import re
from dataclasses import dataclass
from decimal import Decimal
from numbers import Integral
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._dynamic.lookup_ops import Taken
from tensorflow_bhe._dynamic.table import Table
from tensorflow_bhe._dynamic.updater import Updater
from tensorflow_bhe._native import core, ops

_UNITS = {"": 1, "B": 1}
_UNITS |= {f"{prefix}B": 1000**power for power, prefix in enumerate("KMGT", 1)}
_UNITS |= {f"{prefix}IB": 1024**power for power, prefix in enumerate("KMGT", 1)}


def as_bytes(memory: Any) -> int:
    """`"64MB"` is 64,000,000 bytes, and `"64MiB"` is 64 * 2**20."""
    fix = 'use a whole number of bytes, or text such as "500KB", "64MB" or "1.5GiB"'
    if isinstance(memory, Integral) and not isinstance(memory, bool):
        return int(memory)
    if isinstance(memory, float) and memory.is_integer():
        return int(memory)
    if not isinstance(memory, str):
        raise TypeError(f"memory = {memory!r} is a {type(memory).__name__}; {fix}")
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([A-Z]*)\s*", memory.upper())
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"memory = {memory!r} is not a size; {fix}")
    return int(Decimal(match[1]) * _UNITS[match[2]])


@dataclass(frozen=True)
class BudgetOptions:
    """To a `Table`, this is one block that every key reads."""

    embedding_block_dimension: int
    memory: int
    embedding_block_num = 1

    @classmethod
    def checked(cls, width: int, memory: Any) -> "BudgetOptions":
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
        return cls(width, size)

    def op_arguments(self, part: int = 0, num_parts: int = 1) -> dict[str, Any]:
        return {
            "rates": tf.constant([0, 2, 0, 0], tf.float64),  # Those of no policy.
            "block_dim": self.embedding_block_dimension,
            "num_blocks": 1,
            "min_blocks": 1,
            "memory": self.memory,
            "part": part,
            "num_parts": num_parts,
        }


class BudgetUpdater(Updater):
    """Only the commit decides which rows a step changes, so the constraint comes after it."""

    def _update(
        self,
        optimizer: keras.Optimizer,
        anchor: keras.Variable,
        table: Table,
        gradient: tf.Tensor | Taken,
        clipped: bool = False,
    ) -> None:
        if self.constraint is None:
            return super()._update(optimizer, anchor, table, gradient, clipped)
        handle = table.resource_handle
        if not isinstance(gradient, Taken):
            gradient = Taken(*ops.bhe_table_take(handle, gradient))
        unconstrained = dataclasses.replace(self, constraint=None)
        unconstrained._update(optimizer, anchor, table, gradient, clipped)
        rows = ops.bhe_budget_get_rows(handle, gradient.keys)
        # While an optimizer only accumulates, there is no step to constrain.
        after = tf.where(gradient.is_step, self.constraint(rows), rows)
        ops.bhe_budget_set_rows(handle, gradient.keys, rows, after)
