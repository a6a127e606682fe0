"""Pooling in stock ops, for the LSTM fusion and for the gradient of the weights."""

import tensorflow as tf


def pool(
    vectors: tf.Tensor,
    combiner: str,
    unmasked: tf.Tensor,
    weights: tf.Tensor | None,
    row_splits: tf.Tensor | None,
) -> tf.Tensor:
    """Pools the axis before the last, or else the bags that `row_splits` cuts from the first."""

    def bag_sums(values: tf.Tensor) -> tf.Tensor:
        if row_splits is None:
            return tf.reduce_sum(values, axis=-2)
        bags = tf.ragged.row_splits_to_segment_ids(row_splits)
        return tf.math.unsorted_segment_sum(values, bags, tf.size(row_splits) - 1)

    zero, one = tf.zeros([], vectors.dtype), tf.ones([], vectors.dtype)
    if weights is not None:
        # Broadcasting would accept weights that the fused op refuses.
        message = "The weights must have the shape of the IDs."
        same = tf.debugging.assert_equal(tf.shape(weights), tf.shape(unmasked), message)
        with tf.control_dependencies([same]):
            weights = tf.identity(weights)
    factors = tf.where(unmasked, one if weights is None else weights, zero)[..., tf.newaxis]
    total = bag_sums(vectors * factors)
    if combiner == "sum":
        return total
    divisor = bag_sums(factors if combiner == "mean" else tf.square(factors))
    empty = tf.equal(divisor, zero)
    # Replaced before the root and the division, whose gradients at zero are not finite.
    divisor = tf.where(empty, one, divisor)
    return tf.where(empty, zero, total / (divisor if combiner == "mean" else tf.sqrt(divisor)))
