"""Pooling in stock ops, for XLA, frozen layers, the LSTM fusion and the gradient of the weights."""

from collections.abc import Mapping

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import computed_once
from tensorflow_bhe._ops.dialects import cannot_raise


def unmasked(keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
    return tf.ones_like(keys, tf.bool) if mask_key is None else tf.not_equal(keys, mask_key)


def keep(vectors: tf.Tensor, kept: tf.Tensor) -> tf.Tensor:
    # LiteRT's builtin ops take no tf.newaxis after axes of unknown sizes.
    return tf.where(tf.expand_dims(kept, -1), vectors, tf.zeros([], vectors.dtype))


def row_of_each(row_splits: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
    """The row of each of `count` values. No shape here depends on the splits, which suits XLA."""
    ends = tf.math.unsorted_segment_sum(tf.ones_like(row_splits[1:]), row_splits[1:], count + 1)
    return tf.cumsum(ends[:-1])


def bag_sums(values: tf.Tensor, row_splits: tf.Tensor | None) -> tf.Tensor:
    """Sums the axis before the last, or else the bags that `row_splits` cuts from the first."""
    if row_splits is None:
        return tf.reduce_sum(values, axis=-2)
    bags = row_of_each(row_splits, tf.shape(values)[0])
    return tf.math.unsorted_segment_sum(values, bags, tf.size(row_splits) - 1)


def bag_factors(counted: tf.Tensor, weights: tf.Tensor | None, dtype: tf.DType) -> tf.Tensor:
    """Each ID's weight, or 0 if it is not `counted`, on a new last axis."""
    # Broadcasting would accept weights that the fused op refuses.
    if weights is not None and cannot_raise():
        pair = tf.stack([weights, tf.cast(counted, weights.dtype)], name="weights_like_ids")
        weights = tf.unstack(pair, 2)[0]
    elif weights is not None:
        message = "The weights must have the shape of the IDs."
        same = tf.debugging.assert_equal(tf.shape(weights), tf.shape(counted), message)
        with tf.control_dependencies([same]):
            weights = tf.identity(weights)
    weights = tf.ones([], dtype) if weights is None else weights
    return tf.expand_dims(tf.where(counted, weights, tf.zeros([], dtype)), -1)


def divide_bags(
    sums: tf.Tensor, combiner: str, factors: tf.Tensor, row_splits: tf.Tensor | None
) -> tf.Tensor:
    """From the weighted sum of each bag to what `combiner` gives."""
    if combiner == "sum":
        return sums
    zero, one = tf.zeros([], sums.dtype), tf.ones([], sums.dtype)
    divisor = bag_sums(factors if combiner == "mean" else tf.square(factors), row_splits)
    empty = tf.equal(divisor, zero)
    # Replaced before the root and the division, whose gradients at zero are not finite.
    divisor = tf.where(empty, one, divisor)
    return tf.where(empty, zero, sums / (divisor if combiner == "mean" else tf.sqrt(divisor)))


def _bag_maxima(terms: tf.Tensor, counted: tf.Tensor, row_splits: tf.Tensor | None) -> tf.Tensor:
    """An empty bag gives zeros."""
    lowest = tf.constant(terms.dtype.min, terms.dtype)
    terms = tf.where(tf.expand_dims(counted, -1), terms, lowest)
    if row_splits is None:
        maxima = tf.reduce_max(terms, axis=-2)
    else:
        bags = row_of_each(row_splits, tf.shape(terms)[0])
        maxima = tf.math.unsorted_segment_max(terms, bags, tf.size(row_splits) - 1)
    return tf.where(maxima <= lowest, tf.zeros([], terms.dtype), maxima)


def pool(
    vectors: tf.Tensor,
    combiner: str,
    counted: tf.Tensor,
    weights: tf.Tensor | None,
    row_splits: tf.Tensor | None,
) -> tf.Tensor:
    """Pools the bags of `bag_sums`. The vectors that are not `counted` must be zeros."""
    factors = bag_factors(counted, weights, vectors.dtype)
    terms = vectors if weights is None else vectors * factors
    # On a CPU, XLA's loop for a sum with the gathers inside it is ten times slower.
    terms = terms if tf.config.get_visible_devices("GPU") else computed_once(terms)
    if combiner == "max":
        return _bag_maxima(terms, counted, row_splits)
    return divide_bags(bag_sums(terms, row_splits), combiner, factors, row_splits)


def weights_gradient(
    vectors: tf.Tensor,
    keys: tf.Tensor,
    combiner: str,
    inputs: Mapping[str, tf.Tensor],
    upstream: tf.Tensor,
) -> tf.Tensor:
    """From each key's vector, and the optional `inputs` of the op that pooled them."""
    with tf.GradientTape() as tape:
        tape.watch(inputs["weights"])
        counted = unmasked(keys, inputs.get("mask_key"))
        output = pool(vectors, combiner, counted, inputs["weights"], inputs.get("row_splits"))
    return tape.gradient(output, inputs["weights"], upstream)
