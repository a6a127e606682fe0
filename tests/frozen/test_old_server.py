"""Default exports load in an old TensorFlow. `make test-release` installs one, and names it."""

import os
import subprocess

import keras
import numpy as np
import pytest
import shipping

import tensorflow_bhe as bhe

OLD_PYTHON = os.getenv("BHE_OLD_PYTHON")
SERVE = """
import numpy as np, tensorflow as tf
assert tf.__version__.startswith("2.16")
server = tf.saved_model.load("export")
np.save("answer.npy", server.serve(np.load("ids.npy")))
"""


@pytest.mark.skipif(not OLD_PYTHON, reason="BHE_OLD_PYTHON names no Python with TensorFlow 2.16")
@pytest.mark.filterwarnings("ignore:with dtype")
@pytest.mark.parametrize("dtype", [None, "float16", "int8"])
def test_tensorflow_2_16_answers_as_the_frozen_model_does(dtype, tmp_path):
    inputs, ids = keras.Input((4,), dtype="int64"), shipping.ids(50, 4)
    vectors = [make(combiner="mean")(inputs) for make in shipping.MAKERS.values()]
    items = shipping.learned("grades", numbered=True, input_dim=300)
    vectors.append(items.top_k(vectors[-1], 3)[0])
    frozen = bhe.freeze(keras.Model(inputs, keras.layers.Concatenate()(vectors)), dtype)
    wanted = frozen(ids)
    frozen.export(tmp_path / "export", verbose=False)
    np.save(tmp_path / "ids.npy", ids)
    subprocess.run([OLD_PYTHON, "-I", "-c", SERVE], cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "answer.npy"), wanted, 1e-4, 1e-4)
