"""The hashed layers' fused lookup, and its gradient. cc/ops/lookup_ops.cc describes the inputs."""

from contextlib import nullcontext
from dataclasses import fields
from functools import partial
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import (
    in_xla,
    pad_when_vectorized,
    read_without_copy,
    wants_gradient,
)
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._ops.op_inputs import as_lists, optional_inputs, text_attr
from tensorflow_bhe._ops.pooling import weights_gradient
from tensorflow_bhe._ops.scheme import Scheme

_OPTIONAL_INPUTS = ("weights", "row_splits", "features", "mask_key")


def read_matrix(variable: Any) -> tf.Tensor:
    """A variable's values in float32 or float64, which are what the op computes in."""
    matrix = read_without_copy(variable)
    return matrix if matrix.dtype in (tf.float32, tf.float64) else tf.cast(matrix, tf.float32)


def lookup(
    matrix: tf.Tensor,
    keys: tf.Tensor,
    scheme: Scheme,
    fusion: str,
    combiner: str | None = None,
    **optional: tf.Tensor | None,
) -> tf.Tensor:
    if in_xla():
        return stock.lookup(matrix, keys, scheme, fusion, combiner, **optional)
    attrs = {"fusion": fusion, "combiner": combiner or "none", **vars(scheme)}
    return ops.bhe_lookup(matrix, keys, **as_lists(_OPTIONAL_INPUTS, optional), **attrs)


def anchored_lookup(
    slots: tf.Tensor,
    anchor: tf.Tensor,
    matrix: tf.Tensor,
    keys: tf.Tensor,
    scheme: Scheme,
    fusion: str,
    combiner: str | None,
    **optional: tf.Tensor | None,
) -> tf.Tensor:
    """The matrix's gradient is left pending in `slots`, and `anchor` gets the receipt."""
    attrs = {"fusion": fusion, "combiner": combiner or "none", **vars(scheme)}
    inputs = as_lists(_OPTIONAL_INPUTS, optional)
    return ops.bhe_anchored_lookup(matrix, keys, **inputs, slots=slots, anchor=anchor, **attrs)


# Examples read different numbers of distinct rows. Padding adds zeros to row 0.
pad_when_vectorized("BheLookupGrad")


@tf.RegisterGradient("BheAnchoredLookup")
def _anchored_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    sparse, *gradients = _gradients(op, upstream, anchored=True)
    if wants_gradient(op, len(op.inputs) - 1):
        rows = sparse.indices
        gradients[-1] = ops.bhe_table_park_packed(
            op.inputs[-2], rows, tf.ones_like(rows), tf.ones_like(rows, tf.float32), sparse.values
        )
    return [None, *gradients]


@tf.RegisterGradient("BheLookup")
def _lookup_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    gradients = _gradients(op, upstream, anchored=False)
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        # The replicas' slices would be joined, and Keras's optimizers do not sum duplicate rows.
        gradients[0] = tf.convert_to_tensor(gradients[0])
    return gradients


def _gradients(op: tf.Operation, upstream: tf.Tensor, anchored: bool) -> list[Any]:
    # A tape would put these ops on the default device, and copy the matrix there.
    with tf.device(device) if (device := op.outputs[0].device) else nullcontext():
        return _gradients_here(op, upstream, anchored)


def _gradients_here(op: tf.Operation, upstream: tf.Tensor, anchored: bool) -> list[Any]:
    matrix, keys, *_ = op.inputs
    optional = optional_inputs(op, _OPTIONAL_INPUTS)
    scheme = Scheme(**{field.name: text_attr(op, field.name) for field in fields(Scheme)})
    fusion, combiner = text_attr(op, "fusion"), text_attr(op, "combiner")
    upstream = tf.convert_to_tensor(upstream)

    attrs = {"fusion": fusion, "combiner": combiner, **vars(scheme)}
    rows, values = ops.bhe_lookup_grad(
        matrix, keys, **as_lists(_OPTIONAL_INPUTS, optional), upstream=upstream, **attrs
    )
    gradients: list[Any] = [None] * len(op.inputs)
    # tf.cond pairs this with zeros whose shape is int32.
    shape_type = tf.int32 if scheme.layout().num_rows < 2**31 else tf.int64
    gradients[0] = tf.IndexedSlices(values, rows, tf.shape(matrix, shape_type))

    if "weights" in optional and wants_gradient(op, 2):
        # Read as in the forward pass, so that a penalty on this gradient trains the matrix.
        read = partial(anchored_lookup, op.inputs[-2], op.inputs[-1]) if anchored else lookup
        unpooled = {name: optional.get(name) for name in ("features", "mask_key")}
        vectors = read(matrix, keys, scheme, fusion, None, **unpooled)
        gradients[2] = weights_gradient(vectors, keys, combiner, optional, upstream)
    return gradients
