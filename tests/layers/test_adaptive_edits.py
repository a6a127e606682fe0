"""Changing an adaptive layer by hand: its budget, and its vectors."""

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from adaptive import Twin, flat, make, moving, once, skewed, stepper, targets, trained

import tensorflow_bhe as bhe

STREAMS = pytest.mark.parametrize("stream", [skewed, flat])


def error(layer, ids, columns=slice(None)):
    return np.mean(np.square(layer(ids) - targets(ids, layer.output_dim))[..., columns])


def frozen_bytes(layer):
    return bhe.freeze(layer).stats()["bytes"]


@STREAMS
def test_growing_changes_no_output_and_training_then_uses_the_room(stream):
    batches = stream(60, 256)
    layer, ids = make(8, 1000), np.append(batches, once(100))
    step = stepper(layer)
    for batch in batches:
        step(batch)
    before, loss = layer(ids), error(layer, batches)
    for memory in (1001, 6400, "40KB"):
        layer.resize(memory)
        np.testing.assert_array_equal(layer(ids), before)
    assert len(Twin(layer).wide) > 4
    for batch in np.tile(batches, (8, 1)):
        step(batch)
    assert error(layer, batches) < loss / 3
    assert 10_000 < frozen_bytes(layer) <= layer.memory == layer.get_config()["memory"] == 40_000


def test_narrow_rows_grow_past_their_first_budget():
    layer = trained(make(1, 300), flat(40, 256))
    places = Twin(layer).places
    layer.resize(1100)
    trained(layer, flat(60, 256))
    twin, ids = Twin(layer), once(50)
    assert twin.places > len(twin.narrow) // 3 > 3 * places
    np.testing.assert_allclose(layer(ids), [twin.read(id_) for id_ in ids], atol=1e-6)


def test_shrinking_keeps_the_hottest_ids():
    layer, hot = trained(make(8, "40KB"), skewed(100, 256)), np.arange(1, 4)
    before = layer(hot)
    layer.resize(1500)
    assert 1300 < frozen_bytes(layer) <= 1500
    np.testing.assert_array_equal(layer(hot)[:, :4], before[:, :4])


def test_shared_rows_learn_what_evicted_rows_knew():
    ids = np.unique(flat(20_000))
    layer = trained(make(1, "40KB"), [ids] * 9, keras.optimizers.SGD(0.5))
    layer.resize(3000)
    assert layer.stats()["keys"] < 150
    assert error(layer, ids) < error(make(1), ids) / 10
    assert frozen_bytes(layer) <= 3000


@pytest.mark.parametrize("memory", [800, 9000])
def test_loading_under_another_budget_is_resizing(memory, tmp_path):
    def model_of(layer):
        return keras.Sequential([keras.Input((), dtype="int64"), layer])

    saved, other, ids = model_of(moving()), model_of(make(4, memory)), flat(200)
    saved.save_weights(tmp_path / "m.weights.h5")
    other.load_weights(tmp_path / "m.weights.h5")
    saved.layers[0].resize(memory)
    np.testing.assert_array_equal(other(ids), saved(ids))
    assert other.layers[0].memory == memory >= frozen_bytes(other.layers[0])

    saved.save(tmp_path / "m.keras")
    saved.export(str(tmp_path / "export"), verbose=False)
    server, loaded = (
        tf.saved_model.load(tmp_path / "export"),
        keras.saving.load_model(tmp_path / "m.keras"),
    )
    assert loaded.layers[0].memory == memory
    for each in server.serve, loaded:
        np.testing.assert_array_equal(each(ids), saved(ids))


def test_a_resized_layer_keeps_its_budget_when_older_weights_come_back():
    layer = trained(make(4, "20KB"), skewed(30, 256))
    weights = layer.get_weights()
    layer.resize(500)
    layer.set_weights(weights)
    assert frozen_bytes(layer) <= 500


def test_with_room_an_upsert_is_exact_and_trains_on():
    layer, ids = make(3, "50KB", num_features=2), np.array([[5, 5], [9, 9]])
    other = layer(ids)[:, 0]
    layer.upsert([[5, 9, 5]], [[[1, 1, 1], [4, 5, 6], [1, 2, 3]]], [[1, 0, 1]], feature=1)
    assert layer(ids)[:, 1].numpy().tolist() == [[1, 2, 3], [4, 5, 6]]
    np.testing.assert_array_equal(layer(ids)[:, 0], other)
    trained(layer, [ids], keras.optimizers.SGD(0.5))
    halfway = (np.array([[1, 2, 3], [4, 5, 6]]) + targets(ids[:, 1], 3)) / 2
    np.testing.assert_allclose(layer(ids)[:, 1], halfway, atol=1e-6)


def test_an_upsert_keeps_the_hottest_first_and_teaches_the_shared_rows_the_rest():
    keys, counts = once(2000), 1e9 / np.arange(1, 2001) ** 2
    vectors = np.float32(np.random.default_rng(0).normal(size=(2000, 8)) + 5)
    layer = make(8, 3000)
    for half in np.split(np.random.default_rng(0).permutation(2000), 2):
        layer.upsert(keys[half], vectors[half], counts[half])
    twin = Twin(layer)
    widths = np.array([len(twin.own_row(key)) for key in keys])
    assert (widths[0], widths[-1]) == (8, 0)
    assert 2500 < frozen_bytes(layer) <= 3000
    own = np.arange(8) < widths[:, np.newaxis]
    np.testing.assert_array_equal(layer(keys).numpy()[own], vectors[own])
    assert np.abs(np.mean(layer(keys[-500:]), 0) - 5).max() < 0.5


def test_large_counts_are_compared_across_calls_and_do_not_hold_rows_for_ever():
    layer, keys = make(4, 2000, features=["hot", "cold"]), np.arange(1, 1001)
    upsert = tf.function(layer.upsert)
    for name, top in ("hot", 1e12), ("cold", 1e10):
        upsert(keys, targets(keys, 4), top / keys**2, name)
    hot, cold = (int(each["keys"]) for each in layer.stats()["features"].values())
    assert hot > 5 * cold > 0

    layer = make(4, 2000)
    layer.upsert(keys, targets(keys, 4), 1e12 / keys)
    assert len(Twin(trained(layer, [np.full(2000, -7)] * 9)).own_row(-7)) == 4


@pytest.mark.parametrize("trains", [False, True])
def test_a_grown_budget_goes_to_own_rows_if_all_ids_then_fit(trains):
    layer, keys = moving(), np.unique(flat(20_000))
    layer.resize("100KB")
    if trains:
        trained(layer, [keys] * 20)
    else:
        layer.upsert(keys, targets(keys, 4))
    assert layer.stats()["keys_by_width"][-1] == len(keys)
    assert layer.stats()["value_bits"] == 32


def test_too_many_equal_ids_go_into_narrow_rows():
    keys, layer = once(3000), make(1, 3000)
    layer.upsert(keys, targets(keys, 1))
    assert layer.stats()["shared_bytes"] > 2700
    assert error(layer, keys) < 0.02


@STREAMS
@pytest.mark.parametrize("memory", [600, 6000])
def test_a_warm_start_beats_a_cold_one(stream, memory):
    batches = stream(20, 256)
    keys, counts = np.unique(batches, return_counts=True)
    warm, cold = make(4, memory), make(4, memory)
    warm.upsert(keys, targets(keys, 4), counts)
    for layer in warm, cold:
        trained(layer, batches)
    assert error(warm, batches) < error(cold, batches)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.resize(100), "100 is too small"),
        (lambda x: x.resize("1/10"), "not a size"),
        (lambda x: x.resize(500, retrain="no"), "retrain"),
        (lambda x: tf.function(lambda: x.resize(2000))(), "between steps"),
        (lambda x: x.upsert([1], [[1, 2, 3]]), r"vectors has shape \[1,3\].*\[1,4\]"),
        (lambda x: x.upsert([1, 2], [[0] * 4, [np.nan] * 4]), r"vectors\[1\] has nan"),
        (lambda x: x.upsert([1], [[0] * 4], [-1]), r"counts\[0\] = -1"),
        (lambda x: x.upsert([1], [[0] * 4], [1, 2]), "counts has shape"),
        (lambda x: x.upsert([1.5], [[0] * 4]), "integers or strings"),
        (lambda x: x.upsert([1], [[0] * 4], feature="a"), "has no features"),
        (lambda _: make(num_features=2).upsert([1], [[0] * 4]), "feature=, from 0 to 1"),
    ],
)
def test_a_wrong_change_is_explained_and_changes_nothing(change, message):
    layer = make()
    before = tables.snapshot(layer)
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        change(layer)
    assert (tables.snapshot(layer), layer.memory) == (before, 1000)


@pytest.mark.parametrize("count", [2, 100, 1000])
def test_a_few_more_ids_evict_few_of_many_with_equal_counts(count):
    layer, size = make(4, "100KB"), 1_000_000
    layer.upsert(np.arange(size), np.ones((size, 4), "float32"), np.full(size, count))
    before = int(layer.stats()["keys"])
    layer.upsert(-np.arange(1, 201), np.ones((200, 4), "float32"), np.full(200, 2 * count))
    assert layer.stats()["keys"] > int(0.9 * before) > 3000


def test_training_memory_is_within_20_times_the_budget_after_each_edit():
    def check(layer):
        assert layer.stats()["training_bytes"] > 15 * layer.memory
        assert layer.stats()["training_bytes"] <= 20 * layer.memory

    layer, size = make(4, "2MB"), 1_100_000
    layer.upsert(np.arange(size), np.ones((size, 4), "float32"))
    stepper(layer, keras.optimizers.Adagrad())(np.arange(100))
    check(layer)
    layer.resize("1MB")
    check(layer)
    loaded = make(4, "1MB")
    loaded.set_weights(layer.get_weights())
    check(loaded)
