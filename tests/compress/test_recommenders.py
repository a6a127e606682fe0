"""Each kind of recommender, from `compress` to an export."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe

pytest.importorskip("keras_rs")
import recommenders

pytestmark = pytest.mark.cpu_only("the layers have their own tests")
QUICK = [recommenders.Retrieval]
KINDS = [
    pytest.param(kind, id=kind.__name__, marks=[] if kind in QUICK else pytest.mark.slow)
    for kind in recommenders.TASKS
]


def assert_same(got, wanted):
    for first, second in zip(*map(tf.nest.flatten, (got, wanted)), strict=True):
        if first.dtype.is_floating:
            np.testing.assert_allclose(first, second, atol=2e-4)
        else:  # Scores that are nearly equal may change places.
            assert np.mean(first == second) > 0.97


def size_of(model):
    return sum(weight.numpy().nbytes for weight in model.weights)


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_compressed_saved_frozen_and_exported(kind, tmp_path):
    model, x, y = recommenders.trained(kind)
    small = bhe.compress(model, "1/4", (x, y), verbose=0)
    tables = 4 * recommenders.WIDTH * recommenders.ITEMS
    assert size_of(small) < size_of(model) - 0.74 * tables
    before, after = (each.evaluate(x, y, 256, verbose=0) for each in (model, small))
    assert after < 1.15 * before + 0.005

    batch = tf.nest.map_structure(lambda each: tf.constant(each[:64]), x)
    wanted = small(batch)
    if isinstance(wanted, dict):
        pairs = zip(wanted["best"].numpy(), model(batch)["best"].numpy(), strict=True)
        assert np.mean([len(set(ours) & set(theirs)) for ours, theirs in pairs]) > 6
    small.save(tmp_path / "small.keras")
    loaded = keras.saving.load_model(tmp_path / "small.keras")
    assert size_of(loaded) == size_of(small)
    assert_same(loaded(batch), wanted)

    frozen = bhe.freeze(loaded)
    frozen.save(tmp_path / "frozen.keras")
    assert_same(keras.saving.load_model(tmp_path / "frozen.keras")(batch), wanted)
    if kind is recommenders.DLRM:  # Keras cannot export a DistributedEmbedding of a dict.
        return
    spec = tf.nest.map_structure(lambda each: tf.TensorSpec([None, *each.shape[1:]], "int32"), x)
    frozen.export(tmp_path / "export", verbose=False, input_signature=[spec])
    served = tf.saved_model.load(str(tmp_path / "export"))
    assert_same(served.serve(batch), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("kind", recommenders.TASKS)
def test_with_exact_values_it_trains_on_as_the_original_does(kind):
    model, x, y = recommenders.trained(kind)
    small = bhe.compress(model, "1/1", (x, y), verbose=0)
    losses = [each.fit(x, y, 256, shuffle=False, verbose=0).history for each in (model, small)]
    np.testing.assert_allclose(losses[1]["loss"], losses[0]["loss"], rtol=1e-4)
    batch = tf.nest.map_structure(lambda each: tf.constant(each[:64]), x)
    assert_same(small(batch), model(batch))
