"""`tensorflow-bhe compress` on a matrix from elsewhere."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
from safetensors.numpy import save_file

import tensorflow_bhe as bhe
from tensorflow_bhe._tools.command import main

pytestmark = pytest.mark.cpu_only("the layers have their own tests")
MATRIX = np.random.default_rng(0).normal(size=(200, 4)).astype("float32")
KEYS = np.arange(200) * 2**40 - 7
NAMES = np.array([f"São {number}" for number in range(200)])


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, array in {
        "table": np.asfortranarray(MATRIX, ">f8"),
        "keys": KEYS.astype(">i8"),
        "names": NAMES,
        "objects": NAMES.astype(object),
        "repeats": np.arange(200) % 199,
        "short": KEYS[:9],
        "floats": KEYS * 1.0,
        "bytes": MATRIX.astype("int8"),
    }.items():
        np.save(name, array)
    narrow = MATRIX.astype(tf.bfloat16.as_numpy_dtype)
    save_file({"item": narrow, "user": MATRIX[:5], "ids": KEYS}, "two.safetensors")
    with open("text.npy", "w") as text, open("text.safetensors", "w") as other:
        text.write("1,2\n"), other.write("1,2\n")


def compress(options, memory="2/1"):
    main(["compress", *options.split(), "--memory", memory])


def test_numbered_rows_replace_an_earlier_saved_model():
    for memory in "1/8", "1/1":
        compress("table.npy -o served", memory)
    served = tf.saved_model.load("served")
    np.testing.assert_array_equal(served.serve(np.arange(200)), MATRIX)


def test_keys_and_counts_are_used():
    np.save("counts", 1e6 / np.arange(1, 201) ** 3)
    compress("table.npy --keys names.npy --counts counts.npy -o small.keras", "1/4")
    errors = np.abs(keras.saving.load_model("small.keras")(tf.constant(NAMES)) - MATRIX).mean(1)
    assert errors[:3].mean() < 0.2 * errors[100:].mean()


def test_onnx_reads_a_tensor_of_bfloat16_by_its_keys():
    compress("two.safetensors --tensor item --keys ids -o small.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession("small.onnx")
    np.testing.assert_allclose(session.run(None, {"ids": KEYS})[0], MATRIX, atol=0.02)


def test_litert_takes_the_keys_of_strings(capsys):
    compress("table.npy --keys names.npy -o small.tflite")
    assert "FarmHash" in capsys.readouterr().out
    interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter("small.tflite")
    (vectors,) = interpreter.get_signature_runner()(ids=bhe.numpy.string_keys(NAMES)).values()
    np.testing.assert_array_equal(vectors, MATRIX)


def test_bad_input_is_explained_and_nothing_is_written(capsys):
    os.makedirs("folder/notes")
    before = sorted(os.listdir())
    for options, message in {
        "keys.npy": "has shape (200,); use a matrix",
        "bytes.npy": "holds int8; use floats",
        "text.npy": "cannot read text.npy",
        "text.safetensors": "cannot read text.safetensors",
        "two.safetensors": "name one with --tensor; it holds ids [200], item [200, 4]",
        "two.safetensors --tensor item --keys id": "has no 'id'",
        "table.npy --keys objects.npy": "array.astype(str)",
        "table.npy --keys repeats.npy": "keys[199] = 0 repeats keys[0]",
        "table.npy --keys short.npy": "one for each of the 200 rows",
        "table.npy --keys floats.npy": "holds float64; use integers or strings",
        "table.npy --keys keys.csv": "use a .npy file",
        "table.npy --counts keys.npy": "counts[0] = -7",
        "table.npy --tensor item": "no names",
        "table.npy --layers item": "--layers is for a .keras file",
        "model.keras --keys keys.npy": "--keys is for a .npy or .safetensors file",
        "table.npy -o folder": "holds files that would be lost",
    }.items():
        with pytest.raises(SystemExit):
            compress(options if " -o " in options else f"{options} -o small.keras")
        assert message in capsys.readouterr().err
        assert sorted(os.listdir()) == before
