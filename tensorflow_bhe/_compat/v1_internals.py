"""Every use of what TensorFlow 1's optimizers, savers and meta graphs do not promise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.variable_pb2 import VariableDef
from tensorflow.python.framework import ops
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


class Saveable(SaveableObject):
    """Makes a `tf.compat.v1.train.Saver` save a table's `snapshot` under `name`."""

    def __init__(
        self, name: str, handle: tf.Tensor, snapshot: tf.Tensor, restore: Callable[..., Any]
    ) -> None:
        super().__init__(handle, [SaveSpec(snapshot, "", name)], name)
        self.handle, self.snapshot, self._restore = handle, snapshot, restore
        name_an_op(name)
        v1.add_to_collection(v1.GraphKeys.SAVEABLE_OBJECTS, self)

    def restore(self, restored_tensors: list[tf.Tensor], restored_shapes: Any) -> Any:
        return self._restore(self.handle, restored_tensors[0])


@dataclass(frozen=True)
class GraphTable:
    saveable: Saveable
    anchor: tf.Variable
    # What the graph keeps alive, since a script may drop all its objects once it has the ops.
    owner: Any


# An import restores collections in the order of their names, and this one needs the saveables.
TABLES = "tensorflow_bhe_tables"


def carry_tables_in_meta_graphs(
    restore: Callable[..., Any], constraint: Callable[..., Any]
) -> None:
    """An imported table is saved by a new Saver too, and its anchor gets `constraint`."""

    def to_proto(table: GraphTable, export_scope: str | None = None) -> Any:
        saveable = table.saveable
        names = saveable.name, saveable.handle.name, saveable.snapshot.name, table.anchor.name
        fields = "variable_name", "initializer_name", "snapshot_name", "initial_value_name"
        stripped = (ops.strip_name_scope(name, export_scope) for name in names)
        return VariableDef(**dict(zip(fields, stripped, strict=True)))

    def from_proto(proto: Any, import_scope: str | None = None) -> GraphTable:
        graph = v1.get_default_graph()
        names = proto.initializer_name, proto.snapshot_name, proto.initial_value_name
        name, handle, snapshot, anchor = (
            ops.prepend_name_scope(each, import_scope) for each in (proto.variable_name, *names)
        )
        graph.get_collection_ref(v1.GraphKeys.SAVEABLE_OBJECTS).remove(graph.as_graph_element(name))
        [variable] = (each for each in v1.trainable_variables() if each.name == anchor)
        set_constraint(variable, constraint)
        tensors = map(graph.as_graph_element, (handle, snapshot))
        return GraphTable(Saveable(name, next(tensors), next(tensors), restore), variable, None)

    ops.register_proto_function(TABLES, VariableDef, to_proto, from_proto)
