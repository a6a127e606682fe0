"""The table's lookup and its gradient. cc/ops describes the inputs.

On a CPU it is one op. For a GPU the host gathers packed blocks, and the GPU expands them.
"""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import wants_gradient
from tensorflow_bhe._ops import placement
from tensorflow_bhe._ops.native import core, ops
from tensorflow_bhe._ops.op_inputs import as_lists, optional_inputs, text_attr
from tensorflow_bhe._ops.pooling import weights_gradient

_OPTIONAL_INPUTS = ("weights", "row_splits", "mask_key", "blocknums")
_GATHER_INPUTS = ("mask_key", "blocknums")
_EXPAND_INPUTS = ("weights", "row_splits", "mask_key")


def lookup(
    table: tf.Tensor,
    anchor: tf.Tensor | None,
    keys: tf.Tensor,
    block_dim: int,
    num_blocks: int,
    combiner: str | None = None,
    **optional: tf.Tensor | None,
) -> tf.Tensor:
    """Without an anchor the table gets no gradient."""
    if anchor is None:
        with tf.device("CPU"):
            anchor = tf.zeros([0])
    if not placement.on_gpu():
        return _fused(table, anchor, keys, block_dim * num_blocks, combiner or "none", optional)
    packed, spans, *_ = ops.bhe_table_gather(
        table, keys, **as_lists(_GATHER_INPUTS, optional), anchor=anchor, block_dim=block_dim
    )
    return expand(packed, spans, num_blocks, combiner, optional)


def _fused(
    table: tf.Tensor,
    anchor: tf.Tensor,
    keys: tf.Tensor,
    width: int,
    combiner: str,
    optional: Mapping[str, tf.Tensor | None],
) -> tf.Tensor:
    inputs = as_lists(_OPTIONAL_INPUTS, optional)
    return ops.bhe_table_lookup(
        table, keys, **inputs, anchor=anchor, width=width, combiner=combiner
    ).output


def expand(
    packed: tf.Tensor,
    spans: tf.Tensor,
    num_blocks: int,
    combiner: str | None,
    optional: Mapping[str, tf.Tensor | None],
) -> tf.Tensor:
    """`optional` has the inputs of the lookup that gave `spans`."""
    if optional.get("mask_key") is not None:
        optional = {**optional, "mask_key": tf.constant(core.MASKED_SPAN, tf.int64)}
    inputs = as_lists(_EXPAND_INPUTS, optional)
    return ops.bhe_expand(
        packed, spans, **inputs, num_blocks=num_blocks, combiner=combiner or "none"
    )


def _trains(op: tf.Operation) -> bool:
    """Whether the anchor, which is the last input, is to get a gradient."""
    return op.inputs[-1].shape != [0] and wants_gradient(op, len(op.inputs) - 1)


@tf.RegisterGradient("BheTableLookup")
def _lookup_gradient(op: tf.Operation, upstream: tf.Tensor, _blocks_read: Any) -> list[Any]:
    table, keys, *_ = op.inputs
    # What the forward pass read, whatever the policy has decided since.
    optional = optional_inputs(op, _OPTIONAL_INPUTS) | {"blocknums": op.outputs[1]}
    combiner = text_attr(op, "combiner")
    upstream = tf.convert_to_tensor(upstream)

    gradients: list[Any] = [None] * len(op.inputs)
    if _trains(op):
        inputs = as_lists(_OPTIONAL_INPUTS, optional)
        gradients[-1] = ops.bhe_table_park(
            table, keys, **inputs, upstream=upstream, combiner=combiner
        )
    if "weights" in optional and wants_gradient(op, 2):
        # With the anchor, so that a penalty on this gradient trains the table.
        unpooled = {name: optional.get(name) for name in _GATHER_INPUTS}
        vectors = _fused(table, op.inputs[-1], keys, op.get_attr("width"), "none", unpooled)
        gradients[2] = weights_gradient(vectors, keys, combiner, optional, upstream)
    return gradients


@tf.RegisterGradient("BheTableGather")
def _gather_gradient(op: tf.Operation, upstream: tf.Tensor, *_: Any) -> list[Any]:
    gradients: list[Any] = [None] * len(op.inputs)
    if _trains(op):
        _packed, _spans, distinct, blocks, counts = op.outputs
        gradients[-1] = ops.bhe_table_park_packed(op.inputs[0], distinct, blocks, counts, upstream)
    return gradients


@tf.RegisterGradient("BheTableAdopt")
def _passed_on_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    *inputs, _packed, _anchor = op.inputs
    return [None] * 5 + [ops.bhe_table_park_packed(*inputs, upstream) if _trains(op) else None]


@tf.RegisterGradient("BheExpand")
def _expand_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    packed, spans, *_ = op.inputs
    optional = optional_inputs(op, _EXPAND_INPUTS)
    num_blocks, combiner = op.get_attr("num_blocks"), text_attr(op, "combiner")
    upstream = tf.convert_to_tensor(upstream)

    gradients: list[Any] = [None] * len(op.inputs)
    if wants_gradient(op, 0):
        inputs = as_lists(_EXPAND_INPUTS, optional)
        gradients[0] = ops.bhe_expand_grad(
            packed, spans, **inputs, upstream=upstream, num_blocks=num_blocks, combiner=combiner
        )
    if "weights" in optional and wants_gradient(op, 2):
        vectors = expand(packed, spans, num_blocks, None, {})
        gradients[2] = weights_gradient(vectors, spans, combiner, optional, upstream)
    return gradients
