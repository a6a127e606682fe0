"""The fused lookup of a frozen layer. cc/ops/frozen_ops.cc describes the inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import tensorflow as tf

from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._ops.op_inputs import as_lists, optional_inputs
from tensorflow_bhe._ops.pooling import weights_gradient
from tensorflow_bhe._ops.scheme import Scheme

_OPTIONAL_INPUTS = ("weights", "row_splits", "features", "blocknums", "mask_key")
_ATTRS = ("names", "kind", "storage", "width", "label", "fusion", *(x.name for x in fields(Scheme)))


def frozen_lookup(
    parts: Mapping[str, tf.Tensor],
    sizes: Sequence[int],
    keys: tf.Tensor,
    combiner: str | None,
    optional: Mapping[str, tf.Tensor | None],
    **attrs: Any,
) -> tf.Tensor:
    inputs = as_lists(_OPTIONAL_INPUTS, optional)
    inputs["weights"] = [tf.cast(each, tf.float32) for each in inputs["weights"]]
    return ops.bhe_frozen_lookup(
        tf.constant(sizes, tf.int64),
        keys,
        **inputs,
        parts=list(parts.values()),
        names=list(parts),
        combiner=combiner or "none",
        **attrs,
    )


def score_codes(
    parts: Mapping[str, tf.Tensor], sizes: Sequence[int], queries: tf.Tensor, member: int, k: int
) -> tuple[tf.Tensor, tf.Tensor]:
    sizes = tf.constant(sizes, tf.int64)
    return tuple(ops.bhe_score_codes(sizes, queries, list(parts.values()), list(parts), member, k))


tf.no_gradient("BheScoreCodes")


@tf.RegisterGradient("BheFrozenLookup")
def _gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    """Only the weights of the IDs have one, for a frozen layer in a model that trains."""
    gradients: list[Any] = [None] * len(op.inputs)
    optional = optional_inputs(op, _OPTIONAL_INPUTS)
    if "weights" in optional:
        sizes, keys, *rest = op.inputs
        unpooled = optional | {"weights": None, "row_splits": None}
        vectors = ops.bhe_frozen_lookup(
            sizes,
            keys,
            **as_lists(_OPTIONAL_INPUTS, unpooled),
            parts=rest[len(optional) :],
            **{name: op.get_attr(name) for name in _ATTRS},
        )
        combiner = op.get_attr("combiner").decode()
        upstream = tf.convert_to_tensor(upstream)
        gradients[2] = weights_gradient(vectors, keys, combiner, optional, upstream)
    return gradients
