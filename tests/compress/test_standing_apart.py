"""A copy shares no state with its original, and trains on from where that stands."""

import dataclasses
import types
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tensorflow_bhe as bhe

IDS, LABELS = np.arange(40), np.linspace(0, 1, 40, dtype="float32")


class Module(tf.Module):
    def __init__(self, inner):
        self.parts = {"inner": [inner]}

    @property
    def inner(self):
        return self.parts["inner"][0]


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    inner: tf.Variable


class Shifted(keras.Model):
    def __init__(self, hold):
        super().__init__()
        self.table, self.holder = bhe.layers.HashEmbedding(1, num_bins=9), hold(tf.Variable(0.0))
        self.own_optimizer = keras.optimizers.Adam(0.1)

    def call(self, ids):
        return self.table(ids)[:, 0] + self.holder.inner

    def learn(self):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.square(self(IDS) - LABELS))
        self.own_optimizer.apply([tape.gradient(loss, self.holder.inner)], [self.holder.inner])


@pytest.mark.parametrize("hold", [Module, Record, lambda x: types.SimpleNamespace(inner=x)])
def test_variables_in_other_objects_and_their_optimizers_are_copied(hold):
    (model := Shifted(hold)).learn()
    before = model(IDS)
    small, frozen = bhe.compress(model, "1MB", verbose=0), bhe.freeze(model)
    small.learn()
    np.testing.assert_array_equal(model(IDS), before)
    model.learn()
    np.testing.assert_allclose(small(IDS), model(IDS), atol=1e-6)
    np.testing.assert_allclose(frozen(IDS), before, atol=1e-6)


def test_a_variable_in_a_graph_and_one_in_a_loss_are_the_copys_own():
    ids, dense = keras.Input((), dtype="int64"), layers.Dense(1)
    hidden = dense(layers.Embedding(40, 1)(ids))
    model = keras.Model(ids, keras.ops.multiply(hidden, dense.kernel))
    model.compile("sgd", lambda y, answers: (y - answers[:, 0]) ** 2 + dense.bias[0] ** 2)
    small = bhe.compress(model, "1MB", (IDS, LABELS), verbose=0)
    for each in small, model:
        each.fit(IDS, LABELS, epochs=3, shuffle=False, verbose=0)
    np.testing.assert_allclose(small(IDS), model(IDS), atol=1e-6)


GLOBALS = {}


def test_a_layer_that_is_called_by_a_global_name_is_refused():
    class Scripted(keras.Model):
        def __init__(self):
            super().__init__()
            self.table, self.head = bhe.layers.HashEmbedding(2, num_bins=9), GLOBALS["head"]

        def call(self, ids):
            return GLOBALS["head"](self.table(ids))

    GLOBALS["head"] = layers.Dense(1, name="head")
    (model := Scripted())(IDS)
    for make in bhe.freeze, lambda model: bhe.compress(model, "1MB", IDS, verbose=0):
        with pytest.raises(ValueError, match=r'^the model reaches .*head/kernel" by a global name'):
            make(model)


class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
    """It has no config."""

    def __call__(self, step):
        return 0.01 * tf.cast(step + 1, tf.float32)


@pytest.mark.parametrize(
    "make",
    [
        lambda: keras.optimizers.Nadam(WarmUp()),
        lambda: keras.optimizers.Adafactor(0.1),
        lambda: keras.optimizers.Adam(0.1, use_ema=True, gradient_accumulation_steps=2),
        lambda: keras.optimizers.LossScaleOptimizer(keras.optimizers.RMSprop(0.1, momentum=0.5)),
    ],
)
def test_the_optimizer_carries_on(make):
    model = keras.Sequential(
        [keras.Input((), dtype="int64"), layers.Embedding(40, 2), layers.Dense(1)]
    )
    model.compile(make(), "mse", run_eagerly=True)
    model.fit(IDS, LABELS, 15, verbose=0)
    small = bhe.compress(model, "1/1", verbose=0)
    for each in small, model:
        each.fit(IDS, LABELS, 15, shuffle=False, verbose=0)
    np.testing.assert_allclose(small(IDS), model(IDS), atol=1e-6)


@pytest.mark.parametrize(("asked", "has_gpu", "gets"), [("auto", True, False), (True, False, True)])
def test_a_copy_gets_xla_only_if_that_was_asked_for(asked, has_gpu, gets):
    """Under XLA an ID out of range would read NaN, and raise no error."""
    devices = [tf.config.PhysicalDevice(f"/{x}:0", x) for x in ["CPU", "GPU"][: 1 + has_gpu]]
    with mock.patch.object(tf.config, "list_physical_devices", return_value=devices):
        model = keras.Sequential([keras.Input((), dtype="int64"), layers.Embedding(40, 2)])
        model.compile("adam", "mse", jit_compile=asked)
        small = bhe.compress(model, "1/1", verbose=0)
        assert (model.jit_compile, small.jit_compile, bhe.freeze(small).jit_compile) == (
            True,
            gets,
            gets,
        )
