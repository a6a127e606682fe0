"""The one way in which a layer holds a table, so that Keras trains and saves it."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_internals import EarlyLayer, keeps_refusal, set_path
from tensorflow_bhe._compat.v1_internals import GraphTable, add_table_to_graph, in_v1_graph
from tensorflow_bhe._inputs.batch import Batch
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._training.initial_values import InitialValues
from tensorflow_bhe._training.strategies import on_device_of
from tensorflow_bhe._training.weights import Anchor, SnapshotWeight


class TableOwner(EarlyLayer):
    """A subclass calls `_hold` once. Saved files depend on the names of the attributes it sets."""

    def _hold(
        self,
        make_table: Callable[[str], Any],
        label: str,
        *,
        optimizer: keras.Optimizer | None = None,
        regularizer: Any = None,
        constraint: Any = None,
        matrix: keras.Variable | None = None,
    ) -> None:
        """`make_table` gets the device that the strategy chooses."""
        regularizer = keras.regularizers.get(regularizer)
        constraint = keras.constraints.get(constraint)
        with tf.init_scope(), tf.device("CPU"), keras.name_scope(self.name):
            snapshot = SnapshotWeight(make_table)
            self._table: Any = snapshot.table
            self._optimizer = optimizer  # An attribute, so that Keras saves its learning rate.
            with on_device_of(snapshot.value):
                self._anchor = Anchor(
                    f"{label}_embeddings", self._table, optimizer, regularizer, constraint, matrix
                )
            self._snapshot = snapshot  # Last, as that is its place among the weights.
            if in_v1_graph():
                self._join_graph()
        for weight in (self._anchor, snapshot):
            set_path(weight, weight.path)
        self._anchor.trainable = self.trainable
        self.supports_jit = False
        self.built = True

    def _join_graph(self) -> None:
        table, handle = self._table, self._table.resource_handle
        with tf.device(handle.device):
            saved = GraphTable(self._anchor.value, table.key_in_savers, handle, table.save(), self)
        add_table_to_graph(saved, ops.bhe_table_restore, table.empty_snapshot)

    def _place(self, path: str) -> None:
        super()._place(path)
        for weight in (self._anchor, self._snapshot):
            set_path(weight, f"{path}/{weight.name}")

    def _read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        return self._table.lookup(
            self._anchor.as_input(),
            keys,
            combiner,
            weights=None if batch.weights is None else tf.cast(batch.weights, tf.float32),
            row_splits=batch.row_splits,
            mask_key=mask_key,
            blocknums=batch.blocknums,
        )

    def _training_config(self, initial: InitialValues, prefix: str) -> dict[str, Any]:
        """`prefix` starts the names of the initializer, the regularizer and the constraint."""
        objects = {
            "optimizer": self._optimizer,
            f"{prefix}initializer": initial.initializer,
            f"{prefix}regularizer": self._anchor.row_regularizer,
            f"{prefix}constraint": self._anchor.row_constraint,
        }
        serialize = keras.saving.serialize_keras_object
        return {name: serialize(each) for name, each in objects.items()} | {"seed": initial.seed}

    def save_own_variables(self, store: Any) -> None:
        if self._snapshot.was_set:
            self._anchor.settle()
        self._snapshot.save_to(store)

    @keeps_refusal
    def load_own_variables(self, store: Any) -> None:
        self._snapshot.load_from(store)
