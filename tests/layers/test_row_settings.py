"""Weights do not load into a layer that would read other rows of them."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe

pytestmark = pytest.mark.not_simulated
IDS = np.arange(12).reshape(6, 2)
BINARY_CODE = bhe.layers.BinaryCodeHashEmbedding, {"length": 8, "t": 4}
HASH = bhe.layers.HashEmbedding, {"num_bins": 9}
SPARSE = bhe.layers.HashEmbedding, {"num_bins": 9, "sparse_updates": True}
ADAPTIVE = bhe.layers.AdaptiveEmbedding, {"memory": "8KB"}


def trained(kind, frozen=False, **change):
    cls, options = kind
    model = keras.Sequential([keras.Input((2,), dtype="int64"), cls(2, **options | change)])
    model.compile("sgd", "mse", run_eagerly=True)
    model.train_on_batch(IDS, np.ones((6, 2, 2)))
    return bhe.freeze(model) if frozen else model


def by_weights_file(source, target, folder):
    source.save_weights(folder / "model.weights.h5")
    target.load_weights(folder / "model.weights.h5")


def by_checkpoint(source, target, folder):
    path = tf.train.Checkpoint(source).write(folder / "checkpoint")
    tf.train.Checkpoint(target).read(path).expect_partial()


def by_list(source, target, folder):
    target.set_weights(source.get_weights())


@pytest.mark.parametrize("copy", [by_weights_file, by_checkpoint, by_list])
@pytest.mark.parametrize("frozen", [False, True], ids=["live", "frozen"])
@pytest.mark.parametrize(
    ("kind", "change"),
    [
        (BINARY_CODE, {"seed": 5}),
        (BINARY_CODE, {"strategy": "skip", "t": 1}),
        (HASH, {"num_features": 2}),
        (SPARSE, {"seed": 5}),
        (ADAPTIVE, {"num_features": 2}),
    ],
)
def test_other_settings_are_refused(kind, change, frozen, copy, tmp_path):
    source, target = trained(kind, frozen), trained(kind, frozen, **change)
    before = target(IDS)
    with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match="trained with"):
        copy(source, target, tmp_path)
    np.testing.assert_array_equal(target(IDS), before)


@pytest.mark.parametrize("copy", [by_weights_file, by_checkpoint])
@pytest.mark.parametrize("kind", [BINARY_CODE, SPARSE, ADAPTIVE])
def test_the_same_settings_load(kind, copy, tmp_path):
    source, target = (trained(kind, seed=5, num_features=2) for _ in range(2))
    source.train_on_batch(IDS, np.zeros((6, 2, 2)))
    copy(source, target, tmp_path)
    np.testing.assert_array_equal(target(IDS), source(IDS))


@pytest.mark.parametrize(
    "make",
    [
        lambda seed: bhe.layers.AdaptiveEmbedding(2, "8KB", seed=seed),
        lambda seed: bhe.layers.DynamicDimensionEmbedding(1, 2, seed=seed),
    ],
)
def test_a_table_brings_its_seed_along(make):
    source, target = make(1), make(2)
    target.set_weights(source.get_weights())
    np.testing.assert_array_equal(target(IDS), source(IDS))
