"""`compress` neither ruins a model in silence, nor takes the process down."""

import os
import signal
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tensorflow_bhe as bhe
from tensorflow_bhe._compress import probe

RANDOM = np.random.default_rng(0)


def clicks(count, effects):
    x = RANDOM.integers(len(effects), size=(count, 2))
    return x, (RANDOM.random(count) < 1 / (1 + np.exp(-effects[x].sum(1)))).astype("float32")


@pytest.mark.parametrize(
    ("optimizer", "rate"), [("Adagrad", 0.05), pytest.param("Adam", 0.02, marks=pytest.mark.slow)]
)
def test_a_plain_fit_harms_the_copy_no_more_than_the_original(optimizer, rate, tmp_path):
    effects = RANDOM.normal(size=1000)
    old, fresh, test = (clicks(count, effects) for count in (60_000, 10_000, 20_000))
    stack = [layers.Embedding(1000, 16), layers.Flatten(), layers.Dense(1)]
    model = keras.Sequential([keras.Input((2,), dtype="int64"), *stack])
    loss = keras.losses.BinaryCrossentropy(from_logits=True, reduction="sum")
    model.compile(getattr(keras.optimizers, optimizer)(rate), loss)
    model.fit(*old, 1000, 2, verbose=0)
    bhe.compress(model, "1/20", old, verbose=0).save(tmp_path / "small.keras")
    rises = []
    for each in keras.saving.load_model(tmp_path / "small.keras"), model:
        before = each.evaluate(*test, 5000, verbose=0)
        each.fit(*fresh, 1000, verbose=0)
        rises.append(each.evaluate(*test, 5000, verbose=0) / before - 1)
    assert rises[0] < max(rises[1], 0) + 0.003


@pytest.mark.parametrize(
    ("given", "measure"),
    [(2, "its loss on data has risen"), (1, "its outputs"), (0, "its vectors")],
)
def test_a_budget_that_ruins_the_model_gets_a_warning(given, measure):
    x = np.arange(1000)
    table = layers.Embedding(1000, 1, weights=[RANDOM.choice([-3.0, 3.0], (1000, 1))])
    model = keras.Sequential([keras.Input((), dtype="int64"), table], name="signs")
    model.compile("adam", keras.losses.BinaryCrossentropy(from_logits=True))
    data = (x, np.float32(model(x) > 0))[:given] or None
    with pytest.warns(UserWarning, match=f'= 24, "signs" has lost much of its skill: {measure}'):
        bhe.compress(model, 24, data, verbose=0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        bhe.compress(model, 400, data, verbose=0)


WIDE_OUTPUTS = """
import resource, keras, numpy as np, tensorflow_bhe as bhe
x = np.random.default_rng(0).integers(300, size=%d)
stack = [keras.layers.Embedding(300, 4), keras.layers.Dense(30_000)]
model = keras.Sequential([keras.Input((), dtype="int64"), *stack])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(x[:64], x[:64], verbose=0)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
bhe.compress(model, "1/2", (x, x), verbose=0)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


@pytest.mark.slow
def test_wide_outputs_are_not_held(python):
    assert int(python(WIDE_OUTPUTS % 10_000)) < 256


def test_what_is_held_of_the_data_is_bounded_in_bytes():
    from tensorflow_bhe._compress.data import Data

    wide = np.broadcast_to(np.float32(0), (4000, 10_000))  # 160 MB, if it were copied.
    data = Data.of((np.arange(4000), wide))
    data.fit_to(40_000)
    data.examples, data.bytes = 4000, wide.nbytes
    held = data.sample()
    assert 2**24 < sum(y.numpy().nbytes for _, y in held) <= 2**25
    assert int(held[-1][0][0]) > 3000


def _model_with_a_table():
    table = bhe.layers.DynamicDimensionEmbedding(2, 2)
    model = keras.Sequential([keras.Input((), dtype="int64"), table, layers.Dense(1)])
    model.compile("adam", "mse")
    data = np.arange(3000), np.arange(3000) % 2
    model.fit(*data, 1000, verbose=0)
    return model, data


def test_numpy_never_asks_a_tensor_to_wrap_a_result(monkeypatch):
    """It frees a pointer that it has not set if Ctrl-C comes just then."""
    model, data = _model_with_a_table()
    asked, original = [], tf.Tensor.__getattr__
    monkeypatch.setattr(
        tf.Tensor, "__getattr__", lambda x, name: asked.append(name) or original(x, name)
    )
    bhe.compress(model, "1/10", data, verbose=2)
    assert "__array_wrap__" not in asked
    np.isfinite(tf.ones(1))
    assert "__array_wrap__" in asked


def test_ctrl_c_in_the_middle_of_a_batch_is_a_keyboard_interrupt(monkeypatch):
    model, data = _model_with_a_table()
    monkeypatch.setattr(
        probe.Site, "note_keys", lambda *_: os.kill(os.getpid(), signal.SIGINT) or np.float32(0)
    )
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's job ignores it.
    with pytest.raises(KeyboardInterrupt):
        bhe.compress(model, "1/10", data, verbose=0)
    signal.signal(signal.SIGINT, usual)
