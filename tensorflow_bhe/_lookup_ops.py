"""The fused lookup and its gradient. cc/ops/lookup_ops.cc describes the inputs."""

from contextlib import nullcontext
from dataclasses import dataclass, fields
from typing import Any

import tensorflow as tf

from tensorflow_bhe import _stock_ops
from tensorflow_bhe._native import core, ops
from tensorflow_bhe._op_inputs import as_lists, optional_inputs, text_attr, wants_gradient
from tensorflow_bhe._placement import in_xla
from tensorflow_bhe._pooling import weights_gradient

_OPTIONAL_INPUTS = ("weights", "row_splits", "features", "mask_key")


@dataclass(frozen=True)
class Scheme:
    """Which rows an ID reads: the op's attributes of the same names."""

    scheme: str
    seed: int = 0
    length: int = 0
    t: int = 0
    hashing: bool = True
    shared_table: bool = False
    num_bins: int = 0
    num_hashes: int = 0
    input_dim: int = 0
    num_remainders: int = 0

    def layout(self) -> core.RowScheme:
        """The counts of blocks and rows. Raises ValueError if the scheme is impossible."""
        return core.RowScheme(**vars(self))


def lookup(
    table: tf.Tensor,
    keys: tf.Tensor,
    scheme: Scheme,
    fusion: str,
    combiner: str | None = None,
    **optional: tf.Tensor | None,
) -> tf.Tensor:
    if in_xla():
        return _stock_ops.lookup(table, keys, scheme, fusion, combiner, **optional)
    attrs = {"fusion": fusion, "combiner": combiner or "none", **vars(scheme)}
    return ops.bhe_lookup(table, keys, **as_lists(_OPTIONAL_INPUTS, optional), **attrs)


def anchored_lookup(
    slots: tf.Tensor,
    anchor: tf.Tensor,
    table: tf.Tensor,
    keys: tf.Tensor,
    scheme: Scheme,
    fusion: str,
    combiner: str | None,
    **optional: tf.Tensor | None,
) -> tf.Tensor:
    """The table's gradient is parked in `slots`, and `anchor` gets the receipt."""
    attrs = {"fusion": fusion, "combiner": combiner or "none", **vars(scheme)}
    inputs = as_lists(_OPTIONAL_INPUTS, optional)
    return ops.bhe_anchored_lookup(table, keys, **inputs, slots=slots, anchor=anchor, **attrs)


@tf.RegisterGradient("BheAnchoredLookup")
def _anchored_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    sparse, *gradients = _gradients(op, upstream)
    if wants_gradient(op, len(op.inputs) - 1):
        rows = sparse.indices
        gradients[-1] = ops.bhe_table_park_packed(
            op.inputs[-2], rows, tf.ones_like(rows), tf.ones_like(rows, tf.float32), sparse.values
        )
    return [None, *gradients]


@tf.RegisterGradient("BheLookup")
def _lookup_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    gradients = _gradients(op, upstream)
    if tf.distribute.get_strategy().num_replicas_in_sync > 1:
        # The replicas' slices would be joined, and Keras's optimizers do not sum duplicate rows.
        gradients[0] = tf.convert_to_tensor(gradients[0])
    return gradients


def _gradients(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    table, keys, *_ = op.inputs
    optional = optional_inputs(op, _OPTIONAL_INPUTS)
    scheme = Scheme(**{field.name: text_attr(op, field.name) for field in fields(Scheme)})
    fusion, combiner = text_attr(op, "fusion"), text_attr(op, "combiner")
    upstream = tf.convert_to_tensor(upstream)

    attrs = {"fusion": fusion, "combiner": combiner, **vars(scheme)}
    # A tape would put it on the default device, and copy the table there.
    with tf.device(device) if (device := op.outputs[0].device) else nullcontext():
        rows, values = ops.bhe_lookup_grad(
            table, keys, **as_lists(_OPTIONAL_INPUTS, optional), upstream=upstream, **attrs
        )
    gradients: list[Any] = [None] * len(op.inputs)
    # tf.cond pairs this with zeros whose shape is int32.
    shape_type = tf.int32 if scheme.layout().num_rows < 2**31 else tf.int64
    gradients[0] = tf.IndexedSlices(values, rows, tf.shape(table, shape_type))

    if "weights" in optional and wants_gradient(op, 2):
        vectors = lookup(
            table,
            keys,
            scheme,
            fusion,
            features=optional.get("features"),
            mask_key=optional.get("mask_key"),
        )
        gradients[2] = weights_gradient(vectors, keys, combiner, optional, upstream)
    return gradients
