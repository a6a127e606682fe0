"""Saving, resuming and freezing the adaptive layer."""

import json
import pickle
import struct
from pathlib import Path

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from adaptive import Twin, flat, make, moving, once, skewed, stepper, trained

import tensorflow_bhe as bhe

SAVED = Path(__file__).parents[1] / "saved"
STREAMS = pytest.mark.parametrize("stream", [skewed, flat])


def make_model(**options):
    model = keras.Sequential([keras.Input((), dtype="int64"), make(**options)])
    model.compile(keras.optimizers.Adam(0.1, gradient_accumulation_steps=2, name="adam"), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def train(model, batches):
    for batch in batches:
        model.train_on_batch(batch, np.float32(batch % 3)[:, None].repeat(4, 1))
    return tables.snapshot(model)


@STREAMS
@pytest.mark.cpu_only("a GPU adds in any order")
def test_a_resumed_run_equals_an_unbroken_one(stream, tmp_path):
    batches, model = stream(70, 512), make_model(seed=3, embeddings_constraint="max_norm")
    train(model, batches[:21])  # An odd number, so that a gradient is waiting.
    model.save(tmp_path / "m.keras")
    model.save_weights(tmp_path / "m.weights.h5")
    checkpoint = tf.train.Checkpoint(model).write(str(tmp_path / "checkpoint"))
    copies = [make_model(embeddings_constraint="max_norm") for _ in range(2)]
    copies[0].load_weights(tmp_path / "m.weights.h5")
    tf.train.Checkpoint(copies[1]).read(checkpoint)
    copies += [keras.saving.load_model(tmp_path / "m.keras"), pickle.loads(pickle.dumps(model))]
    expected = train(model, batches[21:])
    assert [train(copy, batches[21:]) == expected for copy in copies] == [True] * 4


def test_a_run_resumes_at_any_step_of_a_move_to_narrow_rows():
    layers = [make(), make()]
    steps = [stepper(each, keras.optimizers.SGD(0.01)) for each in layers]
    for batch in flat(60, 64):
        layers[1].set_weights(layers[0].get_weights())
        for step in steps:
            step(batch)
        assert np.array_equal(*(each._table.stored_values() for each in layers))
    assert layers[0].stats()["shared_bytes"] > 900


def test_another_width_or_kind_of_table_is_refused():
    weights = trained(make(4, 1000), skewed(5, 256)).get_weights()
    dynamic = bhe.layers.DynamicDimensionEmbedding(4, 1)
    for layer, given, message in [
        (make(8, 1000), weights, "output_dim"),
        (dynamic, weights, "(?i)adaptive"),
        (make(4, 1000), dynamic.get_weights(), "not an AdaptiveEmbedding"),
    ]:
        before = tables.snapshot(layer)
        with pytest.raises((ValueError, tf.errors.InvalidArgumentError), match=message):
            layer.set_weights(given)
        assert tables.snapshot(layer) == before


def test_the_format_is_as_documented():
    layer = moving(4, 1000)
    data, twin, chunks = tables.snapshot(layer), Twin(layer), []
    while data:
        magic, version, size = struct.unpack_from("<4sIQ", data)
        chunks.append((magic, version, data[16 : 16 + size]))
        data = data[24 + size :]
    magics, versions, payloads = zip(*chunks, strict=True)
    assert (magics[0], set(magics[1:]), versions[:2]) == (b"BHEA", {b"BHET"}, (3, 4))
    head = struct.unpack_from("<4q4d2q5dQ", payloads[0])
    assert head[:4] == (1000, len(twin.wide) // 2, len(twin.narrow) // 3, 1000)
    assert (head[7], head[8], head[10]) == (1, twin.places, 64 * int(layer.stats()["step"]))
    assert len(payloads[0]) == 144 + 2 * 8 * head[-1]
    assert twin.places > len(twin.narrow) // 3
    ids = once(50)
    np.testing.assert_allclose(layer(ids), [twin.read(id_) for id_ in ids], atol=1e-6)
    # Rows are saved in the order of their births, and the codebooks take turns.
    rows, places = len(twin.narrow) // 3, twin.places
    k = max(k for k in range(32) if -(-places >> k) >= rows)
    split = rows + (-places >> k + 1)
    starts = [max(row, 2 * (row - split)) << k for row in range(rows)]
    order = sorted(range(rows), key=lambda row: (-(starts[row] & -starts[row] or 2**40), row))
    wide, narrow = twin.wide.tobytes(), twin.narrow.reshape(3, rows).T[order].tobytes()
    assert (payloads[2], payloads[4]) == (wide, narrow)
    assert [len(payloads[k]) for k in (3, 5, 6)] == [len(wide), len(narrow), 2000]
    key, size_class = struct.unpack_from("<qB", payloads[7])
    assert np.array_equal(
        np.frombuffer(payloads[7], "<f4", 2 ** (size_class - 1), 23), twin.own_row(key)
    )


@STREAMS
def test_in_float32_a_frozen_layer_answers_as_the_live_one(stream):
    batches = stream(30, 256)
    layer, ids = trained(make(5), batches), np.append(batches, [0, -1, -(2**63)])
    with pytest.warns(UserWarning, match="its memory is 1,000; use dtype=None"):
        frozen = bhe.freeze(layer, dtype="float32")
    np.testing.assert_allclose(frozen(ids), layer(ids), atol=1e-6)
    assert frozen(ids[:0]).shape == (0, 5)


@pytest.mark.parametrize(
    ("memory", "bits", "error"), [(20000, 32, 0), (5000, 8, 0.01), (2800, 4, 0.1)]
)
def test_spare_room_buys_precision(memory, bits, error):
    ids = np.arange(400)
    layer = trained(make(8, memory), [ids] * 30)
    frozen = bhe.freeze(layer)
    stats, errors = frozen.stats(), np.abs(frozen(ids) - layer(ids))
    assert stats["value_bits"] == layer.stats()["value_bits"] == bits
    assert errors.max() <= stats["max_error"] + 1e-6 <= error + 1e-6
    assert stats["keys"] == 400


@pytest.mark.filterwarnings("ignore:with dtype")
@pytest.mark.parametrize(("dtype", "bits"), [(None, 4), ("int8", 8), ("float16", 16)])
def test_many_wide_rows_are_stored_within_the_stated_error(dtype, bits):
    ids = np.arange(300)
    layer = trained(make(1000, "200KB"), [ids] * 3)
    frozen = bhe.freeze(layer, dtype=dtype)
    stats = frozen.stats()
    assert stats["value_bits"] == bits
    assert np.abs(frozen(ids) - layer(ids)).max() <= stats["max_error"] + 1e-6 < 2 ** (1 - bits / 2)


def test_few_ids_are_mistaken_for_another():
    ids = once(5000)
    layer = trained(make(1, 9000), [ids] * 4)
    frozen, twin = bhe.freeze(layer), Twin(layer)
    assert len(twin.own) == 5000
    for asked, most in (ids, 0.02), (once(5000, seed=1), 0.035):
        wrong = np.abs(frozen(asked) - layer(asked)) > 2 * frozen.stats()["max_error"]
        assert 0 < wrong.mean() < most


def test_the_weights_of_another_freeze_bring_its_answers():
    first, second = (
        bhe.freeze(trained(make(1, seed=count), [np.arange(count)])) for count in (100, 101)
    )
    first.set_weights(second.get_weights())
    np.testing.assert_array_equal(first(np.arange(200)), second(np.arange(200)))


def test_diverged_values_are_refused():
    layer = trained(make(), [np.arange(200)] * 3, keras.optimizers.SGD(1e30))
    with pytest.raises(ValueError, match="lower the learning rate"):
        bhe.freeze(layer)


@STREAMS
def test_a_frozen_model_is_saved_and_served_without_this_package(stream, python, tmp_path):
    model, batches = make_model(), stream(20, 512)
    train(model, batches)
    frozen = bhe.freeze(model)
    frozen.save(tmp_path / "frozen.keras")
    loaded = keras.saving.load_model(tmp_path / "frozen.keras")
    assert loaded.layers[0].stats() == frozen.layers[0].stats()
    loaded.export(str(tmp_path / "export"), verbose=False)
    served = python(
        "import tensorflow as tf; server = tf.saved_model.load('export')\n"
        f"print(server.serve(tf.constant({batches[0].tolist()}, tf.int64)).numpy().tolist())"
    )
    np.testing.assert_allclose(json.loads(served), frozen(batches[0]), atol=1e-6)


def test_a_live_export(tmp_path):
    model, batches = make_model(), flat(20, 512)
    train(model, batches)
    model.export(str(tmp_path), verbose=False)
    assert np.array_equal(tf.saved_model.load(str(tmp_path)).serve(batches[0]), model(batches[0]))


@pytest.mark.parametrize("name", ["adaptive", "frozen_adaptive"])
def test_released_models_still_give_their_answers(name):
    model = keras.saving.load_model(SAVED / f"{name}_version_1.keras")
    record = json.loads((SAVED / "adaptive_version_1.json").read_text())
    np.testing.assert_allclose(model(np.array(record["ids"])), record[name], atol=1e-6)
