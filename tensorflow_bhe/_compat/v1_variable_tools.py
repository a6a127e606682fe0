"""Makes TensorFlow 1's tools for variables reach an anchor's table, or stops them."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

v1 = tf.compat.v1


def reset_when_initialized_again(anchor: tf.Variable, reset: Callable[[], Any]) -> None:
    """The first run leaves the table alone, as a script may have filled it by then."""
    again = tf.raw_ops.VarIsInitializedOp(resource=anchor.handle)

    def run() -> tf.Tensor:
        with tf.control_dependencies([reset()]):
            return tf.constant(True)

    done = tf.cond(again, run, lambda: tf.constant(False))
    anchor.initializer._add_control_input(tf.identity(done).op)


def refuse_conversion_to_constants(handle: tf.Tensor, name: str) -> None:
    """`convert_variables_to_constants` would keep the op that makes the table, and so an empty one.

    It fetches "<op>/Read/ReadVariableOp" for each variable op that the outputs depend on. So the
    table depends on a variable op that nothing else uses, and the tensor of that name fails.
    """
    graph = handle.graph
    with graph.name_scope(None), graph.colocate_with(handle.op):
        label = graph.unique_name(f"{handle.op.name}/not_a_constant")
        bait = tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=[], shared_name=label, name=f"{label}/")
        message = (
            f"convert_variables_to_constants cannot hold the table of {name}, and would serve an "
            "empty one; export a SavedModel"
        )
        with tf.control_dependencies([tf.raw_ops.Assert(condition=False, data=[message])]):
            tf.identity(False, name=f"{label}/Read/ReadVariableOp/")
    handle.op._add_control_input(bait.op)


class _Averaged(list[Any]):
    """The collection to which an ExponentialMovingAverage adds each variable that it averages."""

    def append(self, variable: Any) -> None:
        if getattr(variable, "stands_for_rows", False):
            raise ValueError(
                f'"{variable.op.name}" stands for a table, whose rows a moving average cannot '
                "reach; leave it out of the var_list, and lookups read its latest rows"
            )
        super().append(variable)


def refuse_moving_averages(graph: tf.Graph) -> None:
    key = v1.GraphKeys.MOVING_AVERAGE_VARIABLES
    graph._collections[key] = _Averaged(graph.get_collection(key))
