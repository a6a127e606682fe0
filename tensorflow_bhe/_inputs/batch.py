"""Dense, ragged and sparse IDs in the one form that the ops take, and the way back."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._ops.dialects import dialect
from tensorflow_bhe._ops.pooling import row_of_each


@dataclass(frozen=True)
class Batch:
    ids: tf.Tensor
    # The bags of a vector of IDs. Without it, a combiner pools the last axis.
    row_splits: tf.Tensor | None
    # Each ID's feature, in the shape of the last axes of `ids`.
    features: tf.Tensor | None
    # From one vector for each ID, or for each bag, to the layout of the input.
    restore: Callable[[tf.Tensor], tf.Tensor | tf.RaggedTensor]
    # In the shape of `ids`; blocknums may be a scalar.
    weights: tf.Tensor | None = None
    blocknums: tf.Tensor | None = None


def make_batch(
    ids: AnyTensor,
    weights: AnyTensor | None,
    pooled: bool,
    num_features: int | None,
    blocknums: AnyTensor | None = None,
) -> Batch:
    """The static shape of `ids` must have the axes that pooling and the features need."""
    if blocknums is not None and blocknums.shape.rank == 0:
        return replace(make_batch(ids, weights, pooled, num_features), blocknums=blocknums)
    if (
        blocknums is not None
        and _layout(blocknums) == "dense"
        and blocknums.shape.rank in (1, None)
    ):
        if isinstance(ids, tf.RaggedTensor):
            blocknums = ids.with_flat_values(blocknums)
        elif isinstance(ids, tf.SparseTensor):
            blocknums = ids.with_values(blocknums)

    # What there is one of for each ID.
    extras = {"weights": weights, "blocknums": blocknums}
    extras = {name: extra for name, extra in extras.items() if extra is not None}
    for name, extra in extras.items():
        if _layout(extra) != _layout(ids):
            raise TypeError(
                f"the IDs are {_layout(ids)} but the {name} are {_layout(extra)}; "
                f"give the {name} the layout of the IDs"
            )
    if isinstance(ids, tf.RaggedTensor):
        return _ragged_batch(ids, extras, pooled, num_features)
    if isinstance(ids, tf.SparseTensor):
        if in_xla():
            raise TypeError(
                "XLA takes no sparse IDs; pass jit_compile=False, or dense or ragged IDs"
            )
        return _sparse_batch(ids, extras, pooled, num_features)
    features = None
    if num_features is not None:
        if in_xla():
            ids = tf.ensure_shape(ids, [None, num_features, *ids.shape[2:]], name="num_features")
        elif ids.shape[1] is None and dialect().portable:  # This fails for any other number.
            sizes = tf.unstack(tf.shape(ids), ids.shape.rank)
            ids = tf.reshape(ids, [sizes[0], num_features, *sizes[2:]], name="num_features")
        elif ids.shape[1] is None:
            ids = _after(_check_features(tf.shape(ids)[1], num_features), ids)
        features = _spread(tf.range(num_features), ids, first_axis=1)
    return Batch(ids, None, features, lambda vectors: vectors, **extras)


def _layout(tensor: AnyTensor) -> str:
    if isinstance(tensor, tf.RaggedTensor):
        return f"ragged in {tensor.ragged_rank} of their axes"
    return "sparse" if isinstance(tensor, tf.SparseTensor) else "dense"


def _after(check: tf.Operation | None, tensor: tf.Tensor) -> tf.Tensor:
    with tf.control_dependencies([check]):
        return tf.identity(tensor)


def _check_features(sizes: tf.Tensor, num_features: int) -> tf.Operation | None:
    return tf.debugging.assert_equal(
        sizes,
        tf.cast(num_features, sizes.dtype),
        f"num_features = {num_features}, so axis 1 of the IDs must have that size in each example.",
    )


def _check_same(name: str, ours: tf.Tensor, theirs: tf.Tensor) -> tf.Operation | None:
    message = f"The {name} must have one value for each ID, at the same position."
    shapes = tf.debugging.assert_equal(tf.shape(ours), tf.shape(theirs), message)
    return tf.debugging.assert_equal(_after(shapes, ours), tf.cast(theirs, ours.dtype), message)


def _spread(features: tf.Tensor, ids: tf.Tensor, first_axis: int) -> tf.Tensor:
    """Repeats a vector that runs along `first_axis` of `ids` over all later axes."""
    later_axes = ids.shape.rank - first_axis - 1
    if later_axes == 0:
        return features
    column = tf.reshape(features, [-1] + [1] * later_axes)
    return tf.broadcast_to(column, tf.shape(ids)[first_axis:])


def _ragged_batch(
    ids: tf.RaggedTensor, extras: dict[str, tf.RaggedTensor], pooled: bool, num_features: int | None
) -> Batch:
    values = ids.flat_values
    pairs = [
        (name, ours, theirs)
        for name, extra in extras.items()
        for ours, theirs in zip(ids.nested_row_splits, extra.nested_row_splits, strict=True)
    ]
    # XLA cannot raise an error about values, so it spoils the output instead.
    agreements = []
    if in_xla():
        agreements = [tf.equal(ours, tf.cast(theirs, ours.dtype)) for _, ours, theirs in pairs]
        agreements += [] if num_features is None else [tf.equal(ids.row_lengths(), num_features)]
    else:
        for pair in pairs:
            values = _after(_check_same(*pair), values)
        if num_features is not None:
            values = _after(_check_features(ids.row_lengths(), num_features), values)
    flat = {name: extra.flat_values for name, extra in extras.items()}

    features = None
    if num_features is not None:
        inner_splits = ids.nested_row_splits[1:]
        counts = [*(tf.size(splits) - 1 for splits in inner_splits), tf.shape(values)[0]]
        features = tf.range(counts[0]) % num_features
        for splits, count in zip(inner_splits, counts[1:], strict=True):
            features = tf.gather(features, row_of_each(splits, count))
        features = _spread(features, values, first_axis=0)
        ids = tf.RaggedTensor.from_uniform_row_length(
            ids.values, num_features, ids.nrows(), validate=False
        )

    by_splits = pooled and values.shape.rank == 1

    def restore(vectors: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
        for agreement in agreements:
            vectors = tf.where(tf.reduce_all(agreement), vectors, tf.cast(math.nan, vectors.dtype))
        return _with_bags(ids, vectors) if by_splits else ids.with_flat_values(vectors)

    row_splits = tf.cast(ids.nested_row_splits[-1], tf.int64) if by_splits else None
    return Batch(values, row_splits, features, restore, **flat)


def _with_bags(ids: tf.RaggedTensor, bags: tf.Tensor) -> tf.Tensor | tf.RaggedTensor:
    """Puts `bags` in place of the last axis of `ids`; dense if no other axis is ragged."""
    if ids.ragged_rank == 1:
        return bags
    inner = _with_bags(ids.values, bags)
    if ids.uniform_row_length is None or isinstance(inner, tf.RaggedTensor):
        return ids.with_values(inner)
    outer_shape = [ids.nrows(tf.int64), tf.cast(ids.uniform_row_length, tf.int64)]
    dense = tf.reshape(inner, tf.concat([outer_shape, tf.shape(inner, tf.int64)[1:]], 0))
    return tf.ensure_shape(dense, ids.shape[:2] + inner.shape[1:])


def _sparse_batch(
    ids: tf.SparseTensor, extras: dict[str, tf.SparseTensor], pooled: bool, num_features: int | None
) -> Batch:
    static_shape, shape = ids.shape, ids.dense_shape
    inside = tf.debugging.assert_equal(
        tf.reduce_all((ids.indices >= 0) & (ids.indices < shape)),
        True,
        "The sparse IDs have an index outside their dense_shape.",
    )
    ids = tf.SparseTensor(_after(inside, ids.indices), ids.values, shape)
    ids = tf.sparse.reorder(ids)
    once = tf.debugging.assert_equal(
        tf.reduce_all(tf.reduce_any(tf.not_equal(ids.indices[1:], ids.indices[:-1]), axis=1)),
        True,
        "The sparse IDs have an index twice; give each ID a position of its own.",
    )
    values = _after(once, ids.values)
    flat = {}
    for name, extra in extras.items():
        ordered = tf.sparse.reorder(extra)
        values = _after(_check_same(name, ids.indices, ordered.indices), values)
        values = _after(_check_same(name, shape, ordered.dense_shape), values)
        flat[name] = ordered.values

    features = None
    if num_features is not None:
        values = _after(_check_features(shape[1], num_features), values)
        features = tf.cast(ids.indices[:, 1], tf.int32)

    def restore(vectors: tf.Tensor) -> tf.Tensor:
        kept = slice(-1 if pooled else None)
        full_shape = tf.concat([shape[kept], tf.shape(vectors, tf.int64)[1:]], 0)
        if pooled:
            output = tf.reshape(vectors, full_shape)
        else:
            output = tf.scatter_nd(ids.indices, vectors, full_shape)
        return tf.ensure_shape(output, static_shape[kept].concatenate(vectors.shape[1:]))

    row_splits = None
    if pooled:
        strides = tf.math.cumprod(shape[:-1], exclusive=True, reverse=True)
        bags = tf.reduce_sum(ids.indices[:, :-1] * strides, axis=1)
        row_splits = tf.ragged.segment_ids_to_row_splits(bags, tf.reduce_prod(shape[:-1]))
    return Batch(values, row_splits, features, restore, **flat)
