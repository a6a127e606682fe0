"""A live table, in the C++ core, which Keras trains and saves through two weights."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_weights import set_path
from tensorflow_bhe._compat.v1_internals import GraphTable, add_table_to_graph, in_v1_graph
from tensorflow_bhe._inputs.id_rule import table_rule
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.packed_adaptive import PackedAdaptive
from tensorflow_bhe._readers.packed_table import PackedTable
from tensorflow_bhe._readers.reader import Freezing, Reader
from tensorflow_bhe._table.budget_table import BudgetOptions, BudgetTable
from tensorflow_bhe._table.options import TableOptions
from tensorflow_bhe._training.initial_values import InitialValues
from tensorflow_bhe._training.strategies import make_table, on_device_of
from tensorflow_bhe._training.weights import Anchor, SnapshotWeight


@dataclass(frozen=True)
class Training:
    """How a table's rows are trained."""

    optimizer: keras.Optimizer | None = None
    regularizer: Any = None
    constraint: Any = None
    # The weight that has the rows, if the table has only their slots.
    matrix: keras.Variable | None = None


class LiveTable(Reader):
    """`make` gets the device that the strategy chooses."""

    initial: InitialValues

    def __init__(self, make: Callable[[str], Any], label: str, training: Training) -> None:
        self._make, self._label, self._training = make, label, training

    def attach(self, layer: keras.Layer) -> None:
        self.layer, training = layer, self._training
        regularizer = keras.regularizers.get(training.regularizer)
        constraint = keras.constraints.get(training.constraint)
        with tf.init_scope(), tf.device("CPU"), keras.name_scope(layer.name):
            snapshot = SnapshotWeight(self._make)
            self.table = layer._table = snapshot.table
            layer._optimizer = training.optimizer  # So that Keras saves its learning rate.
            with on_device_of(snapshot.value):
                rules = training.optimizer, regularizer, constraint, training.matrix
                self.anchor = layer._anchor = Anchor(
                    f"{self._label}_embeddings", self.table, *rules
                )
            self.snapshot = layer._snapshot = snapshot  # Last, as that is its place in files.
            if in_v1_graph():
                self._join_graph()
        for weight in (self.anchor, snapshot):
            set_path(weight, weight.path)
        self.anchor.trainable = layer.trainable

    def _join_graph(self) -> None:
        table: Any = self.table
        with tf.device((handle := table.resource_handle).device):
            saved = GraphTable(
                self.anchor.value, table.key_in_savers, handle, table.save(), self.layer
            )
        add_table_to_graph(saved, ops.bhe_table_restore, table.empty_snapshot)

    def place(self, path: str) -> None:
        for weight in (self.anchor, self.snapshot):
            set_path(weight, f"{path}/{weight.name}")

    def read(self, lookup: Lookup) -> tf.Tensor:
        anchor = self.anchor.as_input()
        return self.table.lookup(anchor, lookup.keys, lookup.combiner, **lookup.op_inputs())

    def training_config(self, prefix: str) -> dict[str, Any]:
        """`prefix` starts the names of the initializer, the regularizer and the constraint."""
        objects = {
            "optimizer": self._training.optimizer,
            f"{prefix}initializer": self.initial.initializer,
            f"{prefix}regularizer": self.anchor.row_regularizer,
            f"{prefix}constraint": self.anchor.row_constraint,
        }
        return {**keras.saving.serialize_keras_object(objects), "seed": self.initial.seed}

    def save(self, store: Any) -> None:
        if self.snapshot.was_set:
            self.anchor.settle()
        self.snapshot.save_to(store)

    def load(self, store: Any) -> None:
        self.snapshot.load_from(store)


class DynamicTable(LiveTable):
    host_table = "dynamic table"

    def __init__(
        self,
        name: str,
        options: TableOptions,
        key_dtype: str | None,
        initial: InitialValues,
        training: Training,
    ) -> None:
        make = functools.partial(make_table, name, options, initial.seed, initial.rows)
        super().__init__(make, name, training)
        self.options, self.initial, self.ids = options, initial, table_rule(key_dtype)
        self.width, self.num_blocks = options.width, options.embedding_block_num
        self.policy = options.policy

    def frozen(self, how: Freezing) -> Reader:
        return PackedTable.of(self.table, self.options, self.ids.key_dtype, self.layer.name, how)


class AdaptiveTable(LiveTable):
    host_table = "adaptive layer"

    def __init__(
        self, name: str, options: BudgetOptions, initial: InitialValues, training: Training
    ) -> None:
        super().__init__(
            lambda _device: BudgetTable(name, options, initial.seed, initial.rows), name, training
        )
        self.initial, self.width = initial, options.embedding_block_dimension

    def frozen(self, how: Freezing) -> Reader:
        return PackedAdaptive.of(self.table, self.width, self.layer.memory, self.layer.name, how)
