"""What the tests of the dynamic table share."""

import numpy as np
import tensorflow as tf

import tensorflow_bhe as bhe


def make(dimension=2, blocks=3, **options):
    options = {"seed": 1, **options}
    return bhe.get_dynamic_dimension_embedding_variable("items", dimension, blocks, **options)


def train(variable, optimizer, ids, blocknums=None, loss=tf.reduce_sum):
    with tf.GradientTape() as tape:
        value = loss(bhe.embedding_lookup(variable, ids, blocknums=blocknums))
    anchors = variable.trainable_variables
    optimizer.apply_gradients(zip(tape.gradient(value, anchors), anchors, strict=True))


def rows(variable):
    """Each stored key's own values."""
    keys, blocknums, values = (part.numpy() for part in variable.export())
    dimension = variable.get_config()["embedding_block_dimension"]
    own = zip(keys.tolist(), blocknums, values, strict=True)
    return {key: row[: blocks * dimension] for key, blocks, row in own}


def snapshot(layer):
    return next(w.item() for w in layer.get_weights() if np.asarray(w).dtype == object)
