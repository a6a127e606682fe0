"""A user's `tf.function` runs this package's code as it is, with no warning from AutoGraph."""

import keras
import numpy as np
import tables
import tensorflow as tf

import tensorflow_bhe as bhe


def test_a_step_of_ones_own_gives_autograph_nothing_to_fail_on(monkeypatch):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")  # Raises what it would warn of.
    table, optimizer = tables.make(2, 2, initializer="ones"), keras.optimizers.SGD(0.5)
    (weight,) = table.trainable_variables

    @tf.function
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(bhe.embedding_lookup(table, ids, blocknums=2))
        gradient = bhe.read_gradient(tape.gradient(loss, weight), weight)
        if loss > 0:  # The user's own code is still converted.
            loss = -loss
        optimizer.apply([bhe.write_gradient(gradient, weight)], [weight])
        return loss

    assert step(tf.constant([7], tf.int64)) == -4
    np.testing.assert_array_equal(bhe.embedding_lookup(table, [7], blocknums=2), [[0.5] * 4])
