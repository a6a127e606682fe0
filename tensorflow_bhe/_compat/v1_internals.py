"""Every use of what TensorFlow 1's optimizers, savers and meta graphs do not promise."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.python.framework import ops
from tensorflow.python.ops import variable_scope
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

from tensorflow_bhe._compat.v1_variable_tools import (
    refuse_conversion_to_constants,
    refuse_moving_averages,
    reset_when_initialized_again,
)

v1 = tf.compat.v1
_CALLS = "bhe_calls"


def in_v1_graph() -> bool:
    return not v1.executing_eagerly_outside_functions()


def set_constraint(variable: tf.Variable, constraint: Callable[[Any], Any]) -> None:
    """Also on each copy of a distributed variable."""
    for each in getattr(variable, "values", [variable]):
        each._constraint = constraint


# For each optimizer: the rule, and the attribute that holds each of the rule's settings.
_RATE = {"learning_rate": "_learning_rate"}
_START = {"initial_accumulator_value": "_initial_accumulator_value"}
_FTRL = "learning_rate_power", "beta", "l1_regularization_strength", "l2_regularization_strength"
_FTRL_SETTINGS = {name: f"_{name}" for name in (*_FTRL, "l2_shrinkage_regularization_strength")}
RULES: dict[type, tuple[str, dict[str, str]]] = {
    v1.train.GradientDescentOptimizer: ("sgd", _RATE),
    v1.train.MomentumOptimizer: (
        "momentum",
        _RATE | {"momentum": "_momentum", "nesterov": "_use_nesterov"},
    ),
    v1.train.AdagradOptimizer: ("adagrad", _RATE | _START),
    v1.train.AdamOptimizer: (
        "adam",
        {"learning_rate": "_lr", "beta_1": "_beta1", "beta_2": "_beta2", "epsilon": "_epsilon"},
    ),
    v1.train.RMSPropOptimizer: (
        "rmsprop",
        _RATE
        | {
            "rho": "_decay",
            "momentum": "_momentum",
            "epsilon": "_epsilon",
            "centered": "_centered",
        },
    ),
    v1.train.FtrlOptimizer: ("ftrl", _RATE | _START | _FTRL_SETTINGS),
}
STEP_METHODS = "_create_slots", "_prepare", "_resource_apply_dense", "_finish"


def beta_powers(adam: Any) -> tuple[Any, Any]:
    first, second = adam._get_beta_accumulators()
    return first, second


class DivertingOptimizer(tf.compat.v1.train.Optimizer):
    """Goes before an optimizer's own class, and has `apply_to_table` update some variables."""

    def is_table(self, variable: tf.Variable) -> bool:
        raise NotImplementedError

    def apply_to_table(self, gradient: tf.Tensor, variable: tf.Variable, calls: tf.Variable) -> Any:
        """`calls` counts this optimizer's earlier steps, and is saved with it."""
        raise NotImplementedError

    def _calls(self) -> tf.Variable | None:
        graph = None if tf.executing_eagerly() else v1.get_default_graph()
        return self._get_non_slot_variable(_CALLS, graph)

    def _create_slots(self, variables: list[tf.Variable]) -> None:
        super()._create_slots(variables)
        for variable in filter(self.is_table, variables):
            self._create_non_slot_variable(np.int64(0), _CALLS, variable)

    def _resource_apply_dense(self, gradient: tf.Tensor, variable: tf.Variable) -> Any:
        if not self.is_table(variable):
            return super()._resource_apply_dense(gradient, variable)
        with tf.init_scope():
            calls = self._calls()
        return self.apply_to_table(gradient, variable, calls)

    def _finish(self, updates: list[Any], name_scope: str) -> Any:
        with tf.init_scope():
            calls = self._calls()
        if calls is not None:
            with tf.control_dependencies(updates), v1.colocate_with(calls):
                updates = [*updates, calls.assign_add(1, read_value=False)]
        return super()._finish(updates, name_scope)


def name_an_op(name: str) -> None:
    """A meta graph keeps an object of a collection as its name, which must then be an op's."""
    graph = v1.get_default_graph()
    try:
        graph.get_operation_by_name(name)
    except KeyError:
        with graph.name_scope(None):
            graph.unique_name(name)
            tf.no_op(f"{name}/")  # The slash keeps the name as it is.


@dataclass(frozen=True)
class GraphTable:
    """What a `Saver` needs of a table. It saves `snapshot` under `key`."""

    anchor: tf.Variable
    key: str
    handle: tf.Tensor
    snapshot: tf.Tensor
    # What the graph keeps alive, since a script may drop all its objects once it has the ops.
    owner: Any = None


class _SavingAnchor(ResourceVariable, SaveableObject):
    """A Saver that gets this variable, from whichever collection, saves its table with it."""

    table: GraphTable
    # Keras 2 sets the table by a weight of its own, so it may assign anything to the anchor.
    in_keras_2 = False

    @property
    def stands_for_rows(self) -> bool:
        """Otherwise the table has only the slots of an ordinary variable."""
        return bool(self.table.handle.op.get_attr("value_dtype") != b"none")

    def assign(self, value: Any, *args: Any, **kwargs: Any) -> Any:
        """Another table's anchor stands for a copy of that table."""
        own_zeros = value is getattr(self.constraint, "zeros", None)
        if own_zeros or not self.stands_for_rows:
            return super().assign(value, *args, **kwargs)
        if source := _table_read_by(value):
            with tf.device(self.table.handle.device):
                copied = self.restore_table(self.table.handle, source.snapshot)
            with tf.control_dependencies([copied]):
                return super().assign(value, *args, **kwargs)
        if self.in_keras_2 and tf.is_symbolic_tensor(value) and value.op.type == "Placeholder":
            return super().assign(value, *args, **kwargs)
        raise ValueError(
            f'"{self.op.name}" stands for a table, and only the variable of another table can be '
            "assigned to it; set rows with upsert(), or leave this variable out"
        )

    @property
    def specs(self) -> list[SaveSpec]:
        zeros = SaveSpec(self._graph_element, "", self.op.name)
        return [zeros, SaveSpec(self.table.snapshot, "", self.table.key)]

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> Any:
        zeros, *given = restored_tensors
        snapshot = given[0] if given else _snapshot_beside(zeros)
        restore = tf.raw_ops.AssignVariableOp(resource=self.handle, value=zeros)
        return tf.group(restore, self.restore_table(self.table.handle, snapshot))


def _table_read_by(value: Any) -> GraphTable | None:
    if isinstance(value, _SavingAnchor):
        return value.table
    while tf.is_symbolic_tensor(value) and value.op.type in ("Identity", "ReadVariableOp"):
        value = value.op.inputs[0]
    return next((x for x in v1.get_collection(_TABLES) if x.anchor.handle is value), None)


def _snapshot_beside(zeros: tf.Tensor) -> tf.Tensor:
    """`init_from_checkpoint` reads only the anchor, perhaps from another scope."""
    path, [name] = zeros.op.inputs[0], tf.get_static_value(zeros.op.inputs[1])
    key = re.sub(rb"_embeddings(_\d+)?$", rb"_snapshot\1", name)
    return tf.raw_ops.RestoreV2(
        prefix=path, tensor_names=[key], shape_and_slices=[""], dtypes=[tf.string]
    )[0]


def saving_anchors(variables: Iterable[tf.Variable]) -> list[tf.Variable]:
    return [each for each in variables if isinstance(each, _SavingAnchor)]


_TABLES = "tensorflow_bhe_tables"
_FIELDS = "variable_name", "initializer_name", "snapshot_name", "initial_value_name"


def add_table_to_graph(
    table: GraphTable, restore: Callable[..., Any], empty_snapshot: Callable[[], tf.Tensor]
) -> None:
    _make_saving(table, restore)
    with tf.device(table.handle.device):
        reset_when_initialized_again(table.anchor, lambda: restore(table.handle, empty_snapshot()))
    if table.anchor.stands_for_rows:
        refuse_conversion_to_constants(table.handle, table.anchor.op.name)
    v1.add_to_collection(_TABLES, table)
    # Where `init_from_checkpoint` looks for the variables of a scope.
    variable_scope._get_default_variable_store()._vars[table.anchor.op.name] = table.anchor


def _make_saving(table: GraphTable, restore: Callable[..., Any]) -> None:
    table.anchor.__class__ = _SavingAnchor
    table.anchor.table, table.anchor.restore_table = table, restore
    refuse_moving_averages(table.handle.graph)


def carry_tables_in_meta_graphs(
    restore: Callable[..., Any], constraint: Callable[..., Any]
) -> None:
    """An imported table is saved by a new Saver too, and its anchor gets `constraint`."""

    def to_proto(table: GraphTable, export_scope: str | None = None) -> Any:
        """Any message with four strings would do."""
        names = table.anchor.name, table.key, table.handle.name, table.snapshot.name
        stripped = (ops.strip_name_scope(name, export_scope) for name in names)
        return VariableDef(**dict(zip(_FIELDS, stripped, strict=True)))

    def from_proto(proto: Any, import_scope: str | None = None) -> GraphTable:
        names = (ops.prepend_name_scope(getattr(proto, each), import_scope) for each in _FIELDS)
        anchor, key, handle, snapshot = names
        [variable] = (each for each in v1.trainable_variables() if each.name == anchor)
        set_constraint(variable, constraint)
        find = v1.get_default_graph().get_tensor_by_name
        table = GraphTable(variable, key, find(handle), find(snapshot))
        _make_saving(table, restore)
        return table

    ops.register_proto_function(_TABLES, VariableDef, to_proto, from_proto)
