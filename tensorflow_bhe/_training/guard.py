"""Stops an optimizer that would update an anchor like any variable, and so leave its table.

Every optimizer of TensorFlow 1 and Keras 2 applies a variable's constraint, so that is the place.
"""

import threading
import weakref
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.v1_internals import carry_tables_in_meta_graphs, in_v1_graph
from tensorflow_bhe._ops.native import ops


class Guard:
    """The constraint of an anchor's `tf.Variable`. It also leads back to the anchor."""

    def __init__(self, anchor: Any) -> None:
        self.anchor, self._name = weakref.ref(anchor), anchor.name
        self._allowed = threading.local()
        self.zeros: tf.Tensor | None = None  # What an anchor in a graph lets the optimizer assign.

    def allow_once(self) -> None:
        """For an optimizer that has trained the table, and will now apply the constraint."""
        self._allowed.once = True

    def refusal(self) -> ValueError:
        return ValueError(
            f'this optimizer cannot train "{self._name}", which stands for a table. Wrap one of '
            "TensorFlow 1 or Keras 2 in bhe.legacy_optimizer(), inside any other wrapper. Give one "
            "of Keras 3 the layer's trainable_variables, and not tape.watched_variables()"
        )

    def __call__(self, variable: Any) -> tf.Tensor:
        zeros = tf.zeros(variable.shape)
        if vars(self._allowed).pop("once", False):
            self.zeros = zeros if in_v1_graph() else None
            return zeros
        if tf.executing_eagerly():  # The update has been made.
            variable.assign(zeros)
        raise self.refusal()


def _refuse_imported(variable: tf.Variable) -> tf.Tensor:
    raise ValueError(
        f'"{variable.name}" stands for a table of an imported graph, which no new optimizer can '
        "train, even in bhe.legacy_optimizer(); run the graph's own train op, build the graph "
        "by its code, or leave the table out of var_list"
    )


carry_tables_in_meta_graphs(ops.bhe_table_restore, _refuse_imported)
