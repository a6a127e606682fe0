"""Whatever the stream of IDs does, the adaptive layer keeps what it knows of those that recur."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from adaptive import once

import tensorflow_bhe as bhe

pytestmark = pytest.mark.not_simulated
MEMORY, BATCH = 6000, 512


def labels(ids):
    """Guessing 0 has a loss of 1."""
    return np.float32(bhe.numpy.hash_ids(ids, seed=9) >> 8 & 1) * 2 - 1


class Run:
    def __init__(self):
        keras.utils.set_random_seed(0)
        self.random, self.layer = np.random.default_rng(0), bhe.layers.AdaptiveEmbedding(16, MEMORY)
        head = keras.layers.Dense(1, use_bias=False)
        model = self.model = keras.Sequential([keras.Input((), dtype="int64"), self.layer, head])
        optimizer = keras.optimizers.Adagrad(0.05)
        optimizer.build(model.trainable_variables)

        def squares(ids, wanted):
            return tf.square(model(ids)[:, 0] - wanted)

        @tf.function(input_signature=[tf.TensorSpec([None], x) for x in ("int64", "float32") * 2])
        def step(ids, wanted, *probe):
            before = tf.reduce_mean(squares(*probe))
            with tf.GradientTape() as tape:
                loss = squares(ids, wanted)
            weights = model.trainable_variables
            optimizer.apply(tape.gradient(loss, weights), weights)
            return before, tf.reduce_mean(squares(*probe))

        self._step, self._steps = step, 0

    def train(self, steps, usual, flood=0, drift=0):
        """On draws from `usual` or, with `flood`, on so many IDs that never recur."""
        for _ in range(steps):
            usual = usual + drift
            seed = self.random.integers(2**62)
            ids = once(flood, seed=seed) if flood else self.random.choice(usual, BATCH)
            before, after = map(float, self._step(ids, labels(ids), usual, labels(usual)))
            self._steps += 1
            # Early on, the optimizer's own steps are large.
            if before < 0.8 and self._steps > 30:
                assert after - before <= (1 - before) / 10
        return after

    def frozen_loss(self, ids):
        return np.mean((bhe.freeze(self.model)(ids)[:, 0] - labels(ids)) ** 2)

    def shared_share(self):
        return int(self.layer.stats()["shared_bytes"]) / MEMORY


@pytest.mark.parametrize(("count", "flood"), [(1500, BATCH), (30, BATCH), (300, 16 * BATCH)])
def test_a_flood_of_strangers_costs_little_and_not_for_long(count, flood):
    run, usual = Run(), np.arange(count)
    run.train(150, usual)
    before = run.frozen_loss(usual)
    assert run.train(40_000 // flood, usual, flood) < 0.2
    assert run.shared_share() < 0.1
    run.train(100, usual)
    assert run.frozen_loss(usual) < before + 0.01 < 0.03


def test_the_budget_moves_to_narrow_rows_and_back_in_small_steps():
    run, few, many = Run(), np.arange(600), np.arange(6000)
    run.train(100, few)
    assert run.train(350, many) < 0.15
    assert run.shared_share() > 0.9
    before = run.frozen_loss(many)
    run.train(60, many, flood=BATCH)
    assert run.shared_share() > 0.9
    run.train(200, many)
    assert run.frozen_loss(many) < before + 0.02
    run.train(500, few)
    assert run.shared_share() < 0.1
    assert run.frozen_loss(few) < 0.01


def test_narrow_rows_take_over_when_old_ids_hold_the_rows():
    run = Run()
    assert run.train(1100, np.arange(900), drift=5) < 0.3
    assert run.shared_share() > 0.9


def test_a_skewed_stream():
    run = Run()
    usual = np.random.default_rng(0).zipf(1.1, 20_000)
    assert run.train(300, usual) < 0.4
    assert run.train(60, usual, flood=BATCH) < 0.4
