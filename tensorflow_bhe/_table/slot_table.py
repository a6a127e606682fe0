"""A table that keeps only an optimizer's slots, for rows that live in an ordinary variable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import critical_section
from tensorflow_bhe._ops.hashed_lookup import read_matrix
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._table.table import Table
from tensorflow_bhe._table.update import Gradient, SparseGradient, Update


@dataclass(frozen=True)
class _SlotOptions:
    embedding_block_dimension: int
    embedding_block_num = 1

    def op_arguments(self) -> dict[str, Any]:
        return {"value_dtype": "none"}


class SlotTable(Table):
    """Its keys are row numbers of the variable that `matrix` gives."""

    def __init__(self, label: str, width: int, matrix: Callable[[], tf.Variable]) -> None:
        initial = np.zeros((core.INITIAL_ROWS, width), np.float32)
        super().__init__(label, _SlotOptions(width), 0, initial)
        self._matrix = matrix
        # Held from reading the rows to writing them, so that threads lose no update.
        self._turn = critical_section()

    def commit(self, gradient: Gradient, update: Update) -> None:
        if isinstance(gradient, SparseGradient) or update.regularizer is not None:
            raise ValueError("the rows of a matrix are committed by receipts, with no regularizer")
        arguments = self._update_arguments(update)

        def step() -> list[Any]:
            matrix = self._matrix()
            rows, values = ops.bhe_table_commit_rows(
                **arguments, receipts=gradient, matrix=read_matrix(matrix)
            )
            if update.constraint is not None:
                values = update.constraint(values)
            # A mirrored variable's copies each get the same rows.
            return [
                tf.raw_ops.ResourceScatterUpdate(resource=copy.handle, indices=rows, updates=values)
                for copy in tf.distribute.get_strategy().experimental_local_results(matrix)
            ]

        with tf.device("CPU"):
            self._turn.execute(step, exclusive_resource_access=False)
