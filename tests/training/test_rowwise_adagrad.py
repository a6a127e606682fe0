"""Row-wise Adagrad on ordinary weights, and its one slot beside other optimizers' in a table."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from adaptive import Twin, flat, make, trained

import tensorflow_bhe as bhe
from tensorflow_bhe.optimizers import RowwiseAdagrad

SAVED = Path(__file__).parents[1] / "saved"


@pytest.mark.parametrize("shape", [(), (4,), (4, 3), (4, 2, 3)])
def test_a_dense_weight_follows_the_formula(shape):
    rng = np.random.default_rng(0)
    expected, sums = rng.random(shape), 0.2
    weight, optimizer = keras.Variable(expected.astype("f")), RowwiseAdagrad(0.5, 0.2, 0.1)
    for _ in range(3):
        gradient = rng.normal(size=shape)
        optimizer.apply([tf.constant(gradient, tf.float32)], [weight])
        sums += np.mean(gradient**2, -1, keepdims=True) if len(shape) > 1 else gradient**2
        expected = expected - 0.5 * gradient / np.sqrt(sums + 0.1)
    np.testing.assert_allclose(weight.numpy(), expected, atol=1e-6)
    assert optimizer.variables[-1].shape == np.shape(sums)


@pytest.mark.parametrize("xla", [False, True])
def test_a_stock_embedding_sums_repeated_ids_first(xla):
    layer = keras.layers.Embedding(4, 2, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input((3,), dtype="int64"), layer])
    model.compile(RowwiseAdagrad(1.0, 5.0, 0.0), lambda y, x: tf.reduce_sum(x), jit_compile=xla)
    model.fit(np.array([[2, 0, 2]]), np.zeros(1), verbose=0)
    expected = np.array([[-(6**-0.5)], [0], [-2 / 3], [0]]).repeat(2, 1)
    np.testing.assert_allclose(layer.embeddings.numpy(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"initial_accumulator_value": -1}, "initial_accumulator_value = -1 is impossible"),
        ({"epsilon": float("nan")}, "epsilon = nan is impossible"),
        ({"epsilon": 0, "initial_accumulator_value": 0}, "are both 0"),
        ({"epsilon": 1e-50, "initial_accumulator_value": 0}, "are both 0"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        RowwiseAdagrad(**options)


def test_its_slot_survives_beside_others_as_rows_widen_and_optimizers_go():
    def run(others):
        variable, own = tables.make(), RowwiseAdagrad(0.5)
        for blocks in (1, 2, 3):
            for optimizer in (*others[:1], own, *others[1:]):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_sum(bhe.embedding_lookup(variable, [1, 2], blocknums=blocks))
                weights = variable.trainable_variables
                optimizer.apply(tape.gradient(loss, weights), weights)
            # The first one goes, and a new one comes.
            others[:] = [*others[1:], keras.optimizers.Adam(0.0)] if others else []
        return tables.rows(variable), int(variable.stats()["slot_bytes"])

    alone, slot_bytes = run([])
    assert slot_bytes == 2 * 4
    np.testing.assert_equal(run([keras.optimizers.Adam(0.0), RowwiseAdagrad(0.0)])[0], alone)


def test_an_adaptive_layers_own_and_shared_rows_each_have_an_accumulator():
    layer = make(4, 1000)
    trained(layer, flat(60, 400), keras.optimizers.Adagrad(0.01))
    before = Twin(layer)
    key = next(k for k in range(10**9, 10**9 + 99) if len(before.own_row(k)) == 0)
    with tf.GradientTape() as tape:
        vector = layer(np.array([key]))
        loss = tf.reduce_sum(vector * [3.0, 1, 1, 1])
    weights = layer.trainable_variables
    RowwiseAdagrad(1.0, 0.0, 1e-12).apply(tape.gradient(loss, weights), weights)
    # Two wide rows move by the gradient over its root mean square, and three narrow ones by 1.
    expected = 2 * np.array([3, 1, 1, 1]) / 3**0.5 + [3, 0, 0, 0]
    np.testing.assert_allclose((vector - layer(np.array([key])))[0], expected, atol=1e-4)


def model_and_data():
    ids = keras.Input((), dtype="int64")
    layers = [
        bhe.layers.AdaptiveEmbedding(2, 1000, seed=1),
        bhe.layers.DynamicDimensionEmbedding(1, 2, seed=1, max_keys=50),
    ]
    joined = keras.layers.Concatenate()([layer(ids) for layer in layers])
    model = keras.Model(ids, keras.layers.Dense(1, kernel_initializer="ones")(joined))
    model.compile(RowwiseAdagrad(0.1), "mse")
    keys = np.arange(6000) * 7919 % 2003
    return model, {"x": keys, "y": keys % 2, "batch_size": 200, "shuffle": False, "verbose": 0}


def test_a_loaded_model_trains_on_as_the_unbroken_one(tmp_path):
    model, data = model_and_data()
    model.fit(**data)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.fit(**data)
    np.testing.assert_array_equal(loaded(data["x"]), model(data["x"]))


@pytest.mark.saved_by_later_keras
def test_a_saved_model_still_gives_its_answers():
    """Its adaptive layer has narrow rows, in version 3 of that format."""
    model = keras.saving.load_model(SAVED / "rowwise_adaptive_version_3.keras")
    expected = np.load(SAVED / "rowwise_adaptive_version_3.npy")
    np.testing.assert_allclose(model(np.arange(len(expected))), expected, atol=1e-6)
    assert int(model.layers[2].variable.stats()["slot_bytes"]) == 50 * 4
