import json
import pickle
import struct
import threading
import zlib
from pathlib import Path

import h5py
import keras
import numpy as np
import pytest
import reference
import tables
import tensorflow as tf

import tensorflow_bhe as bhe

SAVED = Path(__file__).parents[1] / "saved"

MODELS = """
import pickle, keras, numpy as np, tensorflow as tf, tensorflow_bhe as bhe

BATCHES = np.random.default_rng(0).zipf(1.3, (20, 16)) + 2**53
IDS = np.concatenate(BATCHES[:12])

def make_layer():
    policy = bhe.FrequencyPolicy(update_every=2, min_blocks=0)
    options = {"policy": policy, "max_keys": 40, "value_dtype": "float16"}
    return bhe.layers.DynamicDimensionEmbedding(2, 3, **options)

@keras.saving.register_keras_serializable("tests")
class Nested(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = {"ids": make_layer()}

    def call(self, ids):
        return self.parts["ids"](ids)

def make_model(name):
    ids = keras.Input((), dtype="int64")
    model = Nested() if name == "nested" else keras.Sequential([ids, make_layer()])
    model(IDS)
    model.compile(keras.optimizers.Adam(0.1, gradient_accumulation_steps=2, name="adam"), "mse")
    model.optimizer.build(model.trainable_variables)
    return model

def train(model, batches):
    for batch in batches:
        model.train_on_batch(batch, np.ones((16, 6)))
    return model(IDS)

def table(model):
    return np.frombuffer(model.get_weights()[1].item(), np.uint8)
"""

# After an odd number of batches, so that a gradient is waiting.
SAVE = """
for name in ("sequential", "nested"):
    model = make_model(name)
    saved = train(model, BATCHES[:11])
    model.save(f"{name}.keras")
    model.save_weights(f"{name}.weights.h5")
    pickle.dump(model, open(f"{name}.pickle", "wb"))
    tf.train.Checkpoint(model).write(f"{name}-checkpoint")
    signature = [tf.TensorSpec([None], tf.int64)]
    model.export(f"{name}-export", input_signature=signature, verbose=False)
    tf.saved_model.save(model, f"{name}-plain", tf.function(lambda ids: model(ids), signature))
    np.savez(name, saved=saved, trained_on=train(model, BATCHES[11:]), table=table(model))
"""

LOAD = """
for name in ("sequential", "nested"):
    from_weights, from_checkpoint = make_model(name), make_model(name)
    from_weights.load_weights(f"{name}.weights.h5")
    tf.train.Checkpoint(from_checkpoint).read(f"{name}-checkpoint").expect_partial()
    models = [keras.saving.load_model(f"{name}.keras"), pickle.load(open(f"{name}.pickle", "rb"))]
    models += [from_weights, from_checkpoint]
    exported, plain = (tf.saved_model.load(f"{name}-{way}") for way in ("export", "plain"))
    served = [exported.serve(IDS), *plain.signatures["serving_default"](tf.constant(IDS)).values()]
    np.savez(
        f"{name}-loaded",
        saved=[model(IDS) for model in models] + served,
        trained_on=[train(model, BATCHES[11:]) for model in models],
        table=[table(model) for model in models],
    )
"""


def test_a_run_resumed_in_a_new_process_equals_an_unbroken_one(python, tmp_path):
    python(MODELS + SAVE)
    python(MODELS + LOAD)
    for name in ("sequential", "nested"):
        unbroken, loaded = (np.load(tmp_path / f"{name}{end}.npz") for end in ("", "-loaded"))
        assert np.any(unbroken["saved"])
        assert not np.allclose(unbroken["saved"], unbroken["trained_on"])
        for stage in ("saved", "trained_on", "table"):
            for way in loaded[stage]:
                np.testing.assert_array_equal(way, unbroken[stage])


BACKUP = """
import os
class Crash(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == int(os.environ["CRASH"]):
            os._exit(0)

keras.utils.set_random_seed(int(os.environ["SEED"]))
model = make_model("sequential")
callbacks = [keras.callbacks.BackupAndRestore("backup"), Crash()]
model.fit(IDS[:48], np.ones((48, 6)), 16, 6, verbose=0, shuffle=False, callbacks=callbacks)
print(table(model).tobytes().hex())
"""


@pytest.mark.slow
def test_backup_and_restore(python):
    unbroken = python(MODELS + BACKUP, CRASH="-1", SEED="0")
    assert python(MODELS + BACKUP, CRASH="3", SEED="0") == ""
    assert python(MODELS + BACKUP, CRASH="-1", SEED="1") == unbroken


def make_model(**options):
    layer = bhe.layers.DynamicDimensionEmbedding(2, 2, **options)
    model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    model.compile(keras.optimizers.SGD(1.0), "mse")
    return model


def test_early_stopping_brings_back_the_best_table():
    model, ids, snapshots = make_model(), np.arange(4), []
    callbacks = [
        keras.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: snapshots.append(model(ids).numpy().tolist())
        ),
        keras.callbacks.EarlyStopping(patience=2, restore_best_weights=True),
    ]
    worsening = ids, -np.ones((4, 4))
    model.fit(
        ids, np.ones((4, 4)), epochs=9, validation_data=worsening, callbacks=callbacks, verbose=0
    )
    assert model(ids).numpy().tolist() == snapshots[0] != snapshots[-1]


@pytest.mark.filterwarnings("ignore:You are saving a model that has not yet been built")
def test_an_empty_table_and_a_model_not_yet_built(tmp_path):
    layer = bhe.layers.DynamicDimensionEmbedding(2, 2)
    for rows in (0, 3):
        layer.variable.upsert(np.arange(rows), np.ones((rows, 4)))
        keras.Sequential([layer]).save(tmp_path / "model.keras")
        assert tables.snapshot(
            keras.saving.load_model(tmp_path / "model.keras")
        ) == tables.snapshot(layer)


def test_a_deeply_nested_table_is_exported_or_refused(tmp_path):
    class Deep(keras.Model):
        def __init__(self):
            super().__init__()
            self.parts = {"ids": [bhe.layers.DynamicDimensionEmbedding(1, 1)]}

        def call(self, ids):
            return self.parts["ids"][0](ids)

    model = Deep()
    model.compile("sgd", "mse")
    model.train_on_batch(np.arange(2), np.ones((2, 1)))
    try:
        model.export(tmp_path, input_signature=[tf.TensorSpec([None], tf.int64)], verbose=False)
    except AssertionError as error:
        refusal = str(error)
    else:
        exported = tf.saved_model.load(tmp_path)
        np.testing.assert_array_equal(exported.serve(np.arange(2)), model(np.arange(2)))
        return
    assert "untracked" in refusal


def test_copying_weight_by_weight_and_the_legacy_format(tmp_path):
    model, copy, other = make_model(), make_model(), make_model()
    model.fit(np.arange(9), np.ones((9, 4)), verbose=0)
    for ours, theirs in zip(copy.weights, model.weights, strict=True):
        ours.assign(theirs)
    other.set_weights([keras.ops.convert_to_numpy(weight) for weight in model.weights])
    model.save(tmp_path / "model.h5")
    loaded = keras.saving.load_model(tmp_path / "model.h5", compile=False)
    assert {tables.snapshot(each) for each in (copy, other, loaded)} == {tables.snapshot(model)}
    with pytest.raises(ValueError, match="stands for a table"):
        copy.weights[1].assign(model.weights[1].value)


def test_two_loads_of_one_saved_model_share_nothing(tmp_path):
    module = tf.Module()
    module.items = tables.make()
    module.add = tf.function(
        lambda key: module.items.upsert(key, tf.ones(6)) and None, [tf.TensorSpec([], tf.int64)]
    )
    module.size = tf.function(module.items.size, [])
    module.add(1)
    tf.saved_model.save(module, tmp_path, signatures={})
    first, second = tf.saved_model.load(tmp_path), tf.saved_model.load(tmp_path)
    first.add(2)
    assert [each.size() for each in (module, first, second)] == [1, 2, 1]
    del first
    assert second.size() == 1


def test_a_damaged_or_mismatched_snapshot_changes_nothing(tmp_path):
    model = make_model()
    model.fit(np.arange(9), np.ones((9, 4)), verbose=0)
    anchor, good = model.get_weights()[0], tables.snapshot(model)
    for bad, message in [
        (good[:-1], "cut short"),
        (b"", "cut short"),
        (good[:-20] + b"\xaa" + good[-19:], "checksum"),
        (good[:4] + b"\x05" + good[5:], "format version 5.*upgrade"),
        (pickle.dumps(good), "not a table's snapshot"),
        (tables.snapshot(tables.make()), "it has 3 blocks of 2 float32.*has 2 blocks of 2"),
        (tables.snapshot(make_model(policy=bhe.FrequencyPolicy(rule="deeprec"))), '"deeprec"'),
        (0.0, "get_weights"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.set_weights([anchor, np.array(bad, object)])
    path = tmp_path / "model.weights.h5"
    model.save_weights(path)
    with h5py.File(path, "a") as file:
        del file["layers/dynamic_dimension_embedding/variable/vars/chunk_1"]
    with pytest.raises(ValueError, match="cut short"):
        model.load_weights(path)
    assert tables.snapshot(model) == good


def test_saving_while_another_thread_trains_and_evicts():
    """After n steps on a key, its value tells n, and so does its slot."""
    variable, stop = tables.make(1, 1, initializer="zeros", max_keys=3000), threading.Event()

    def work():
        optimizer, rng = keras.optimizers.Adagrad(1.0, 1.0), np.random.default_rng(0)
        while not stop.is_set():
            tables.train(variable, optimizer, rng.choice(5000, 1000, replace=False), 1)

    worker = threading.Thread(target=work)
    worker.start()
    steps = set()
    try:
        while len(steps) < 20 and worker.is_alive():
            copy = tables.make(1, 1, optimizer=keras.optimizers.Adagrad(1.0, 1.0))
            copy.set_weights(variable.get_weights())
            steps.add(int(copy.stats()["step"]))
            keys = copy.export().keys
            tables.train(copy, keras.optimizers.SGD(), keys, 1)
            after_n = -np.cumsum(np.arange(2, 10**4) ** -0.5)
            expected = after_n[copy.frequencies(keys).numpy().astype(int) - 1]
            np.testing.assert_allclose(copy.export().values[:, 0], expected, 1e-4)
    finally:
        stop.set()
        worker.join()
    assert len(steps) == 20


def test_the_format_is_as_documented():
    variable = tables.make(2, 3, seed=5)
    tables.train(variable, keras.optimizers.Adagrad(name="a"), [9, -4, 9], [2, 1, 1])
    rest, checksum, payloads = tables.snapshot(variable), 0, []
    while rest:
        magic, version, length = struct.unpack_from("<4sIQ", rest)
        body, rest = rest[: 16 + length], rest[16 + length :]
        for (word,) in struct.iter_unpack("<Q", body + bytes(8 - len(body) % 8)):
            checksum = reference.fmix64(word + checksum)
        assert (magic, version, rest[:8]) == (b"BHET", 4, struct.pack("<Q", checksum))
        payloads.append(body[16:])
        rest = rest[8:]

    header = struct.unpack("<qqBBQ1536fqqq3dQQqBBBfI4qqBBQQ", payloads[0])
    assert header[:5] == (2, 3, 0, 0, 5)
    assert header[1541:1551] == (1, 0, 0, *[np.inf] * 3, 2, 0, 0, 1)
    assert header[1551:] == (2, 0, np.float32(0.1), zlib.crc32(b"a"), 1, 1, 0, 1, 0, 1, 0, 0, 0)
    entries = struct.unpack("<qBBBffI4fqBBBffI8f", payloads[1])
    assert entries[:9] == (-4, 1, 0, 0, 0, 1, 1, *tables.rows(variable)[-4])
    np.testing.assert_allclose(entries[-4:], [4.1, 4.1, 1.1, 1.1])
    rows = reference.fmix64(reference.hash_id(77, seed=5)).to_bytes(8, "little")
    initial = [header[5 + 6 * rows[column] + column] for column in range(6)]
    np.testing.assert_array_equal(bhe.embedding_lookup(variable, 77, blocknums=3), initial)


def test_a_released_table_still_answers_and_trains_as_it_did():
    record = json.loads((SAVED / "table_version_1.json").read_text())
    ids = np.array(record["ids"])
    exported = tf.saved_model.load(SAVED / "table_version_1_export")
    model = keras.saving.load_model(SAVED / "table_version_1.keras")
    for call in (model, exported.serve):
        np.testing.assert_allclose(call(ids), record["output"], atol=1e-6)
    for _ in range(3):
        model.train_on_batch(ids, np.ones((len(ids), 4)))
    np.testing.assert_allclose(model(ids), record["trained_on"], atol=1e-5)
