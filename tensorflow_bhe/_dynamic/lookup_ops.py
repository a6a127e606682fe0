"""The table's lookup and its gradient. cc/ops/table_ops.cc describes the inputs."""

from typing import Any

import tensorflow as tf

from tensorflow_bhe._native import ops
from tensorflow_bhe._op_inputs import as_lists, optional_inputs, text_attr, wants_gradient
from tensorflow_bhe._pooling import weights_gradient

_OPTIONAL_INPUTS = ("weights", "row_splits", "mask_key", "blocknums")


def lookup(
    table: tf.Tensor,
    anchor: tf.Tensor | None,
    keys: tf.Tensor,
    width: int,
    combiner: str | None = None,
    **optional: tf.Tensor | None,
) -> tf.Tensor:
    """Without an anchor the table gets no gradient."""
    return ops.bhe_table_lookup(
        table,
        keys,
        **as_lists(_OPTIONAL_INPUTS, optional),
        anchor=tf.zeros([0]) if anchor is None else anchor,
        width=width,
        combiner=combiner or "none",
    ).output


@tf.RegisterGradient("BheTableLookup")
def _lookup_gradient(op: tf.Operation, upstream: tf.Tensor, _blocks_read: Any) -> list[Any]:
    table, keys, *_, anchor = op.inputs
    # What the forward pass read, whatever the policy has decided since.
    optional = optional_inputs(op, _OPTIONAL_INPUTS) | {"blocknums": op.outputs[1]}
    combiner = text_attr(op, "combiner")
    upstream = tf.convert_to_tensor(upstream)

    gradients: list[Any] = [None] * len(op.inputs)
    if anchor.shape != [0] and wants_gradient(op, len(gradients) - 1):
        inputs = as_lists(_OPTIONAL_INPUTS, optional)
        gradients[-1] = ops.bhe_table_park(
            table, keys, **inputs, upstream=upstream, combiner=combiner
        )
    if "weights" in optional and wants_gradient(op, 2):
        vectors = lookup(table, None, keys, op.get_attr("width"), blocknums=optional["blocknums"])
        gradients[2] = weights_gradient(vectors, keys, combiner, optional, upstream)
    return gradients
