"""What a reader is asked, and the last steps of an answer in stock ops."""

from dataclasses import dataclass, replace

import tensorflow as tf

from tensorflow_bhe._ops.pooling import keep, pool, unmasked


@dataclass(frozen=True)
class Lookup:
    """The answer has a vector for each key or, with a combiner, for each bag."""

    keys: tf.Tensor
    # The key of the padding, which reads zeros and is not pooled.
    mask_key: tf.Tensor | None = None
    # "sum", "mean" or "sqrtn". The layer pools for "max" itself.
    combiner: str | None = None
    # As in a `Batch`.
    weights: tf.Tensor | None = None
    row_splits: tf.Tensor | None = None
    features: tf.Tensor | None = None
    blocknums: tf.Tensor | None = None

    def unpooled(self) -> "Lookup":
        return replace(self, combiner=None, weights=None, row_splits=None)

    def op_inputs(self, dtype: tf.DType = tf.float32) -> dict[str, tf.Tensor]:
        """Those of an op's optional inputs that there are, with the weights in `dtype`."""
        weights = None if self.weights is None else tf.cast(self.weights, dtype)
        inputs = vars(self) | {"weights": weights, "keys": None, "combiner": None}
        return {name: each for name, each in inputs.items() if each is not None}

    def finish(self, vectors: tf.Tensor, zeroed: bool = False) -> tf.Tensor:
        """Shapes, masks and pools a row for each key. Masked keys' rows may be `zeroed` already."""
        vectors = like_keys(vectors, self.keys)
        if self.mask_key is not None and not zeroed:
            vectors = keep(vectors, unmasked(self.keys, self.mask_key))
        return self.pooled(vectors)

    def pooled(self, vectors: tf.Tensor) -> tf.Tensor:
        """From the answer to `unpooled()`."""
        if self.combiner is None:
            return vectors
        weights = None if self.weights is None else tf.cast(self.weights, vectors.dtype)
        counted = unmasked(self.keys, self.mask_key)
        return pool(vectors, self.combiner, counted, weights, self.row_splits)


def flat(keys: tf.Tensor) -> tf.Tensor:
    return keys if keys.shape.rank == 1 else tf.reshape(keys, [-1])


def like_keys(vectors: tf.Tensor, keys: tf.Tensor) -> tf.Tensor:
    """Gives a matrix with a row for each key the shape of the keys."""
    shape = keys.shape.concatenate(vectors.shape[1:])
    if shape.rank is None or shape[1:].num_elements() in (None, 0):
        vectors = tf.reshape(vectors, tf.concat([tf.shape(keys), vectors.shape[1:]], 0))
    elif shape.rank != 2:
        vectors = tf.reshape(vectors, [-1, *shape[1:]] if keys.shape.rank else shape)
    vectors.set_shape(shape)  # LiteRT has no builtin op for tf.ensure_shape.
    return vectors
