"""Every use of what TensorFlow 1's optimizers, savers and meta graphs do not promise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.python.framework import ops
from tensorflow.python.ops.resource_variable_ops import ResourceVariable
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

v1 = tf.compat.v1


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
        """`calls` is a slot of int64 that starts at 0."""
        raise NotImplementedError

    def _create_slots(self, variables: list[tf.Variable]) -> None:
        super()._create_slots(variables)
        for variable in filter(self.is_table, variables):
            start = v1.zeros_initializer(tf.int64)
            self._get_or_make_slot_with_initializer(
                variable, start, tf.TensorShape([]), tf.int64, "calls", f"{self._name}_calls"
            )

    def _resource_apply_dense(self, gradient: tf.Tensor, variable: tf.Variable) -> Any:
        if not self.is_table(variable):
            return super()._resource_apply_dense(gradient, variable)
        return self.apply_to_table(gradient, variable, self.get_slot(variable, "calls"))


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

    @property
    def specs(self) -> list[SaveSpec]:
        zeros = SaveSpec(self._graph_element, "", self.op.name)
        return [zeros, SaveSpec(self.table.snapshot, "", self.table.key)]

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> Any:
        zeros, snapshot = restored_tensors
        restore = tf.raw_ops.AssignVariableOp(resource=self.handle, value=zeros)
        return tf.group(restore, self.restore_table(self.table.handle, snapshot))


_TABLES = "tensorflow_bhe_tables"
_FIELDS = "variable_name", "initializer_name", "snapshot_name", "initial_value_name"


def add_table_to_graph(table: GraphTable, restore: Callable[..., Any]) -> None:
    _make_saving(table, restore)
    v1.add_to_collection(_TABLES, table)


def _make_saving(table: GraphTable, restore: Callable[..., Any]) -> None:
    table.anchor.__class__ = _SavingAnchor
    table.anchor.table, table.anchor.restore_table = table, restore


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
