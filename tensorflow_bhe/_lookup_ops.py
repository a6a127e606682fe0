"""The fused lookup and its gradient. cc/ops/lookup_ops.cc describes the inputs."""

from dataclasses import dataclass, fields
from typing import Any

import tensorflow as tf

from tensorflow_bhe._native import core, ops
from tensorflow_bhe._pooling import pool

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
    attrs = {"fusion": fusion, "combiner": combiner or "none", **vars(scheme)}
    return ops.bhe_lookup(table, keys, **_as_lists(optional), **attrs)


def unmasked(keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
    return tf.ones_like(keys, tf.bool) if mask_key is None else tf.not_equal(keys, mask_key)


def _as_lists(optional: dict[str, tf.Tensor | None]) -> dict[str, list[tf.Tensor]]:
    return {
        name: [] if optional.get(name) is None else [optional[name]] for name in _OPTIONAL_INPUTS
    }


def _attr(op: tf.Operation, name: str) -> Any:
    value = op.get_attr(name)
    return value.decode() if isinstance(value, bytes) else value


@tf.RegisterGradient("BheLookup")
def _lookup_gradient(op: tf.Operation, upstream: tf.Tensor) -> list[Any]:
    table, keys, *rest = op.inputs
    present = [name for name in _OPTIONAL_INPUTS if op.get_attr(f"has_{name}")]
    optional = dict(zip(present, rest, strict=True))
    scheme = Scheme(**{field.name: _attr(op, field.name) for field in fields(Scheme)})
    fusion, combiner = _attr(op, "fusion"), _attr(op, "combiner")
    upstream = tf.convert_to_tensor(upstream)

    attrs = {"fusion": fusion, "combiner": combiner, **vars(scheme)}
    rows, values = ops.bhe_lookup_grad(
        table, keys, **_as_lists(optional), upstream=upstream, **attrs
    )
    gradients: list[Any] = [None] * len(op.inputs)
    # tf.cond pairs this with zeros whose shape is int32.
    shape_type = tf.int32 if scheme.layout().num_rows < 2**31 else tf.int64
    gradients[0] = tf.IndexedSlices(values, rows, tf.shape(table, shape_type))

    # An eager tape says which gradients nobody wants; a graph prunes them by itself.
    if "weights" in optional and 2 not in (getattr(op, "skip_input_indices", None) or ()):
        weights, row_splits = optional.pop("weights"), optional.pop("row_splits", None)
        vectors = lookup(table, keys, scheme, fusion, **optional)
        with tf.GradientTape() as tape:
            tape.watch(weights)
            counted = unmasked(keys, optional.get("mask_key"))
            output = pool(vectors, combiner, counted, weights, row_splits)
        gradients[2] = tape.gradient(output, weights, upstream)
    return gradients
