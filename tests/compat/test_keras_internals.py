"""Canaries: what the package assumes of Keras. If one fails, Keras has changed."""

import gpu
import keras
import numpy as np
import pytest
import tensorflow as tf

from tensorflow_bhe._compat import keras_internals


class Spy(keras.Variable):
    overwrite_with_gradient = property(lambda self: self.note("asked") or True)

    def __init__(self):
        super().__init__("zeros", (2,), name="spy")
        self.events = []

    def note(self, event):
        self.events.append((event, keras_internals.calling_optimizer()))

    def assign(self, value):
        self.note(tuple(value.numpy()))


def test_an_overwritten_variable_gets_the_raw_gradient_from_the_inner_optimizer():
    spy, inner = Spy(), keras.optimizers.Adam(clipnorm=0.1)
    outer = keras.optimizers.LossScaleOptimizer(inner)
    outer.apply([tf.constant([3.0, -4.0])], [spy])
    assert ("asked", outer) in spy.events
    assert spy.events[-1] == ((3, -4), inner)
    assert keras_internals.calling_optimizer() is None


def test_accumulation_passes_zeros_and_then_the_maximum():
    spy, optimizer = Spy(), keras.optimizers.SGD(gradient_accumulation_steps=2)
    for gradient in ([3.0, -4.0], [1.0, -1.0]):
        optimizer.apply([tf.constant(gradient)], [spy])
    assert [event for event, _ in spy.events if event != "asked"] == [(0, 0), (3, 0)]


def test_private_attributes():
    spy, schedule = Spy(), keras.optimizers.schedules.PolynomialDecay(1.0, 4, 0.0)
    optimizer = keras.optimizers.AdamW(schedule)
    optimizer.exclude_from_weight_decay([spy])
    optimizer.build([spy])
    assert not keras_internals.decays(optimizer, spy)
    np.testing.assert_allclose(keras_internals.learning_rate_at(optimizer, lambda: 3), 0.25)
    with pytest.raises(RuntimeError, match=r"has no object\._use_weight_decay.*use Keras 3"):
        keras_internals.decays(object(), spy)


def test_a_layer_can_tell_whether_xla_was_asked_for():
    answers = []

    class Listener(keras.layers.Identity):
        supports_jit = property(
            lambda _: answers.append(keras_internals.model_choosing_jit()) or True,
            lambda *_: None,
        )

    model = keras.Sequential([Listener()])
    with gpu.seen_by_keras(1):
        model.compile(jit_compile=True)
        assert answers[0] is None
        answers.clear()
        model.compile()
        assert answers[0] is model
