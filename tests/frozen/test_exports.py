"""What an export or a saved file of a frozen model holds, and what a loaded one can do."""

import gc
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import shipping
import tensorflow as tf
import workload

import tensorflow_bhe as bhe

SAVED = Path(__file__).parents[1] / "saved"
IDS = shipping.ids(12, 6)


def six_lookups(layers):
    ids = keras.Input((6,), dtype="int64")
    vectors = [layers[k % len(layers)](ids[:, k]) for k in range(6)]
    return keras.Model(ids, keras.layers.Dense(1)(keras.layers.Concatenate()(vectors)))


@pytest.mark.parametrize("target", ["tensorflow", "native"])
@pytest.mark.parametrize(
    "name",
    ["binary code", "table by policy", "adaptive with narrow rows", "learned, values"],
)
def test_six_lookups_make_a_small_graph(name, target, tmp_path):
    frozen = bhe.freeze(six_lookups([shipping.MAKERS[name]()]), target=target)
    frozen.export(tmp_path, verbose=False)
    # Keras 3.12 saves each weight twice.
    most = 130_000 if keras.__version__.startswith("3.12.") else 100_000
    assert (tmp_path / "saved_model.pb").stat().st_size < most
    server = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(server.serve(IDS), frozen(IDS), 1e-5, 1e-5)


def test_layers_of_other_sizes_and_seeds_share_their_ops():
    layers = [shipping.budgeted(16, 800 + 20 * k, seed=k) for k in range(6)]
    call = tf.function(bhe.freeze(six_lookups(layers)))
    graph = call.get_concrete_function(tf.TensorSpec([None, 6], tf.int64)).graph
    assert len(graph.as_graph_def().library.function) == 1


def test_an_export_with_xla_on_serves_any_batch_size(tmp_path):
    names = "binary code", "table by policy", "adaptive", "learned, grades"
    inner, ids = (
        six_lookups([shipping.MAKERS[x]() for x in names]),
        keras.Input((6,), dtype="int64"),
    )
    frozen = bhe.freeze(
        keras.Model(ids, inner(ids) + shipping.MAKERS["hash"](combiner="mean")(ids))
    )
    archive = keras.export.ExportArchive()
    archive.track(frozen)
    compiled = tf.function(lambda ids: frozen(ids), jit_compile=True)
    archive.add_endpoint("serve", compiled, [tf.TensorSpec([None, 6], tf.int64)])
    archive.write_out(tmp_path, verbose=False)
    assert b"_XlaMustCompile" in (tmp_path / "saved_model.pb").read_bytes()
    server = tf.saved_model.load(tmp_path)
    for ids in IDS, IDS[:1]:
        np.testing.assert_allclose(server.serve(ids), frozen(ids), atol=1e-5)
    frozen.compile(loss="mse", jit_compile=True)
    assert frozen.jit_compile
    np.testing.assert_allclose(frozen.predict(IDS, verbose=0), frozen(IDS), atol=1e-5)


def own_loss(labels, outputs):
    return keras.ops.abs(labels - outputs)


@pytest.mark.parametrize(
    ("loss", "compiled"), [("mae", True), (own_loss, False), (lambda a, b: abs(a - b), False)]
)
def test_a_saved_frozen_model_never_asks_for_a_custom_loss(loss, compiled, tmp_path):
    layers = [shipping.MAKERS["hash"](combiner="sum"), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((6,), dtype="int64"), *layers])
    metric = keras.metrics.MeanSquaredError()
    model.compile(keras.optimizers.Adam(0.5), loss, metrics=[metric])
    expected = model.evaluate(IDS, np.ones(12), verbose=0)
    frozen = bhe.freeze(model)
    assert frozen.evaluate(IDS, np.zeros(12), verbose=0) != pytest.approx(expected)
    assert float(metric.result()) == pytest.approx(expected[1])
    assert frozen.optimizer is not model.optimizer
    assert frozen.optimizer.learning_rate == 0.5 if compiled else not frozen.optimizer
    frozen.save(tmp_path / "frozen.keras")
    loaded = keras.saving.load_model(tmp_path / "frozen.keras")
    assert loaded.compiled == compiled
    if not compiled:
        frozen.save(tmp_path / "frozen.h5")
        assert not keras.saving.load_model(tmp_path / "frozen.h5").compiled
    for each in (frozen, loaded) if compiled else (frozen,):
        assert each.evaluate(IDS, np.ones(12), verbose=0) == pytest.approx(expected)


@pytest.mark.saved_by_later_keras
@pytest.mark.parametrize("target", ["tensorflow", "portable", "native"])
def test_files_of_version_2_answer_as_they_did(target):
    model = keras.saving.load_model(SAVED / f"frozen_{target}_version_2.keras")
    record = np.load(SAVED / "frozen_version_2.npz")
    assert {layer.get_config().get("target") for layer in model.layers} == {None, target}
    np.testing.assert_allclose(model(record["ids"]), record["output"], atol=1e-5)


@pytest.mark.saved_by_later_keras
@pytest.mark.parametrize("name", ["frozen_version_1", "frozen_adaptive_version_1"])
def test_weights_of_version_1_load_for_any_target_and_save_again(name, tmp_path):
    model = keras.saving.load_model(SAVED / f"{name}.keras")
    with zipfile.ZipFile(SAVED / f"{name}.keras") as archive:
        weights = archive.extract("model.weights.h5", tmp_path)
    ids = np.arange(-6, 6 * 7).reshape(-1, *model.input_shape[1:])
    config = model.to_json().replace('"target": "tensorflow"', '"target": "native"')
    native = keras.models.model_from_json(config)
    native.load_weights(weights)
    native.save(tmp_path / "again.keras")
    again = keras.saving.load_model(tmp_path / "again.keras")
    assert '"native"' in again.to_json()
    np.testing.assert_allclose(again(ids), model(ids), atol=1e-6)


@pytest.mark.saved_by_later_keras
def test_a_legacy_h5_file_of_version_1_answers_as_it_did():
    model = keras.saving.load_model(SAVED / "frozen_version_1.h5")
    record = np.load(SAVED / "frozen_version_1_h5.npz")
    np.testing.assert_allclose(model(record["ids"]), record["output"], atol=1e-6)


def test_weights_of_another_table_or_a_later_version_are_refused():
    frozen = bhe.freeze(shipping.dynamic().variable)
    store, before = {}, frozen.get_weights()
    frozen.save_own_variables(store)
    with pytest.raises(ValueError, match=r"format version 3.*upgrade"):
        frozen.load_own_variables(store | {"format_version": 3})
    version_1 = [np.arange(8), np.ones((1, 8), np.uint8), [0], np.ones((9, 3), "f"), [], 0]
    with pytest.raises(ValueError, match=r"do not fit .* unchanged"):
        frozen.load_own_variables({str(k): x for k, x in enumerate(version_1)})
    np.testing.assert_equal(frozen.get_weights(), before)


@pytest.mark.parametrize("name", ["table by policy", "adaptive"])
def test_a_loaded_live_export_is_saved_again_alone_or_inside_a_model(name, tmp_path):
    model = six_lookups([shipping.MAKERS[name]()])
    model.export(tmp_path / "first", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "first")
    for folder in "second", "third":
        tf.saved_model.save(loaded, tmp_path / folder, signatures=loaded.signatures)
        earlier, loaded = loaded, tf.saved_model.load(tmp_path / folder)
        for each in earlier, loaded:
            np.testing.assert_allclose(each.serve(IDS), model(IDS), 1e-5, 1e-5)
    ids = keras.Input((6,), dtype="int64")
    outer = keras.Model(ids, keras.layers.TFSMLayer(str(tmp_path / "first"))(ids) * 2)
    outer.export(tmp_path / "outer", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "outer")
    for call in outer, loaded.serve:
        np.testing.assert_allclose(call(IDS), 2 * model(IDS), 1e-5, 1e-5)


def test_a_dropped_live_export_frees_its_table(tmp_path):
    layer = bhe.layers.DynamicDimensionEmbedding(128, 1)
    layer.variable.upsert(np.arange(100_000), np.ones((100_000, 128), "f"))
    six_lookups([layer]).export(tmp_path / "first", verbose=False)
    loaded = tf.saved_model.load(tmp_path / "first")
    tf.saved_model.save(loaded, tmp_path / "second")
    before = workload.resident_bytes()
    del loaded
    gc.collect()
    assert workload.resident_bytes() < before - 40e6
