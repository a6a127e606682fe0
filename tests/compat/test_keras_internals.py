"""What the package assumes of Keras. If one of these fails, Keras has changed."""

from unittest import mock

import gpu
import keras
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe._compat import canaries, keras_internals, keras_training


@pytest.fixture
def newer_keras(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.99.0.dev1")
    canaries.check_keras.cache_clear()
    yield
    canaries.check_keras.cache_clear()


@pytest.mark.parametrize("canary", canaries.CANARIES)
def test_canary(canary):
    assert canary()


def test_no_optimizer_is_found_outside_one():
    assert keras_training.calling_optimizer() is None


def test_a_missing_private_attribute_is_named():
    with pytest.raises(RuntimeError, match=r"has no object\._use_weight_decay.*use Keras 3"):
        keras_training.decays(object(), keras.Variable(0.0))


def test_only_a_newer_keras_runs_the_canaries_and_only_once(newer_keras, monkeypatch):
    canary = mock.Mock(return_value=True, __name__="canary")
    monkeypatch.setattr(canaries, "CANARIES", [canary])
    with mock.patch.object(keras, "__version__", "3.12.4"):
        bhe.layers.AdaptiveEmbedding(2, 1000)
    assert canary.call_count == 0
    canaries.check_keras.cache_clear()
    bhe.layers.AdaptiveEmbedding(2, 1000)
    bhe.layers.DynamicDimensionEmbedding(2, 2)
    assert canary.call_count == 1


@pytest.mark.parametrize("scope", [tf.Graph().as_default, keras.StatelessScope])
def test_the_canaries_pass_in_any_scope_and_draw_no_seed(monkeypatch, scope):
    monkeypatch.setattr(keras_internals, "NEWEST_TESTED", (3, 0))
    canaries.check_keras.cache_clear()
    with scope():
        canaries.check_keras()
    first = keras.initializers.RandomNormal()([1])
    keras.utils.set_random_seed(0)
    assert first == keras.initializers.RandomNormal()([1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: bhe.layers.AdaptiveEmbedding(2, 1000),
        lambda: bhe.layers.DynamicDimensionEmbedding(2, 2),
        lambda: bhe.layers.HashEmbedding(2, num_bins=4, sparse_updates=True).build(),
    ],
)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        # The weight is trained like any other.
        ((keras_training.GradientReceiver, "overwrite_with_gradient", False), "hands over the"),
        ((keras_training, "STEP_METHODS", ["renamed"]), "takes a step by the same"),
    ],
)
def test_a_changed_keras_is_an_error(newer_keras, monkeypatch, make, change, message):
    monkeypatch.setattr(*change)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=rf"Keras 3\.99.*{message}.*use Keras 3\.12 to"):
            make()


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
