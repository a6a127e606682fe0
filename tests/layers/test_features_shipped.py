"""Named features through saving, freezing and compression."""

from pathlib import Path

import keras
import named
import numpy as np
import pytest
import tensorflow as tf
from named import FEATURES, KINDS

import tensorflow_bhe as bhe

EACH_KIND = pytest.mark.parametrize("kind", KINDS)
IDS = named.batch(seed=99)


@EACH_KIND
def test_a_loaded_model_answers_and_trains_on_as_the_saved_one(kind, tmp_path):
    model = named.trained(kind, 2)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for each in model, loaded:
        each.train_on_batch(IDS, named.labels(IDS))
    np.testing.assert_allclose(loaded(IDS), model(IDS), atol=1e-6)


@pytest.mark.parametrize("kind", ["adaptive", "dynamic", "code"])
@pytest.mark.parametrize("way", ["file", "checkpoint"])
def test_weights_load_unless_a_feature_would_read_other_rows(kind, way, tmp_path):
    def model_with(features):
        model = keras.Model()
        model.layer = KINDS[kind](features=features)
        model.layer.build(None)
        model.built = True
        return model

    def load(saved, features):
        model = model_with(features)
        if way == "file":
            saved.save_weights(tmp_path / "m.weights.h5")
            model.load_weights(tmp_path / "m.weights.h5")
        else:
            path = tf.train.Checkpoint(saved.layer).write(str(tmp_path / "m"))
            tf.train.Checkpoint(model.layer).read(path).expect_partial()
        return model.layer

    saved, ids = model_with(["user", "item"]), {"user": tf.range(3)}
    with tf.GradientTape() as tape:
        loss = saved.layer(ids)["user"]
    weights = saved.layer.trainable_variables
    keras.optimizers.SGD(1.0).apply(tape.gradient(loss, weights), weights)
    for features in (["user"], ["hour", "item", "user"], {"user": bhe.Feature(mask_value=-1)}):
        np.testing.assert_array_equal(load(saved, features)(ids)["user"], saved.layer(ids)["user"])
    for source, features, message in [
        (saved, ["user_id", "item"], 'give it space="user"'),
        (saved, {"user": bhe.Feature("item")}, '"user" in the space "user", not in "item"'),
        (saved, None, "trained with named features"),
        (model_with(None), ["user"], "trained without named features"),
    ]:
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
            load(source, features)


@pytest.mark.parametrize("kind", ["adaptive", "dynamic", "code"])
def test_each_target_answers_as_the_live_model(kind, tmp_path):
    model = named.trained(kind, 2)
    expected, keys = model(IDS), named.batch(seed=99, strings=False)
    for target in ("native", "tensorflow", "portable"):
        bhe.freeze(model, target=target).save(tmp_path / "frozen.keras")
        frozen = keras.saving.load_model(tmp_path / "frozen.keras")
        ids = keys if target == "portable" else IDS
        np.testing.assert_allclose(frozen(ids), expected, atol=1e-5)
    np.testing.assert_allclose(tf.function(frozen, jit_compile=True)(keys), expected, atol=1e-5)


def test_xla_trains_a_hashed_layer_as_the_ops_do():
    ids = {name: each for name, each in IDS.items() if name != "city"}
    models = [named.model_of(KINDS["code"](features=FEATURES), ids) for _ in range(2)]
    for model, jit in zip(models, (False, True), strict=True):
        model.compile(keras.optimizers.Adagrad(0.3), "mse", jit_compile=jit)
        model.train_on_batch(ids, named.labels(ids))
    assert models[1].jit_compile
    np.testing.assert_allclose(models[0](ids), models[1](ids), atol=1e-5)


@pytest.mark.parametrize("kind", ["adaptive", "dynamic", "code"])
def test_a_compressed_model_keeps_its_features(kind, tmp_path):
    model, ids = named.trained(kind), named.batch(256)
    small = bhe.compress(model, "20KB", (ids, named.labels(ids)), verbose=0)
    np.testing.assert_allclose(small(ids), model(ids), atol=1e-5)
    small.optimizer.build(small.trainable_variables)
    small.save(tmp_path / "small.keras")
    loaded = keras.saving.load_model(tmp_path / "small.keras")
    bhe.freeze(loaded).export(str(tmp_path / "export"), verbose=False)
    server = tf.saved_model.load(str(tmp_path / "export"))
    np.testing.assert_allclose(server.serve(ids), model(ids), atol=1e-5)
    first, second = (loaded.train_on_batch(ids, named.labels(ids)) for _ in range(2))
    assert second != first


def test_compression_spends_its_bytes_on_the_feature_that_matters():
    layer = bhe.layers.DynamicDimensionEmbedding(8, 1, features=["used", "ignored"])
    random, ids = np.random.default_rng(0), dict.fromkeys(layer.features, np.arange(2000))
    for name in ids:
        layer.variable.upsert(ids[name], random.normal(size=(2000, 8)), feature=name)
    inputs = {name: keras.Input((), dtype="int64", name=name) for name in ids}
    vectors = layer(inputs)
    model = keras.Model(inputs, vectors["used"][:, :2] + 0.001 * vectors["ignored"][:, 2:4])
    small = bhe.compress(model, "5KB", ids, verbose=0)
    assert np.mean(np.square(small(ids) - model(ids))) < 0.05


@pytest.mark.saved_by_later_keras
@pytest.mark.parametrize(
    ("file", "answer"), [("features_version_4", "live"), ("frozen_features_version_2", "frozen")]
)
def test_saved_models_still_give_their_answers(file, answer):
    """Each has three kinds of layer. The adaptive one's budget is on its way to narrow rows."""
    saved = Path(__file__).parents[1] / "saved"
    model, record = (
        keras.saving.load_model(saved / f"{file}.keras"),
        np.load(saved / "features_version_4.npz"),
    )
    ids = {name: record[name] for name in model.input}
    np.testing.assert_allclose(model(ids), record[answer], atol=1e-6)
