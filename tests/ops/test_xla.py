"""Under XLA the hashed layers do what their kernels do, and what cannot be compiled says so."""

import warnings

import gpu
import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from hashed_layers import FUSIONS, INTEGERS, STRINGS, layers_and_ids, with_unknown_sizes
from hypothesis import given, settings
from hypothesis import strategies as st
from models import HARD_IDS, Subclassed, functional, sequential

import tensorflow_bhe as bhe
from tensorflow_bhe.layers import (
    BinaryCodeHashEmbedding,
    DynamicDimensionEmbedding,
    HashEmbedding,
    QREmbedding,
)

ragged = tf.ragged.constant


def compiled(function, *inputs):
    """Calls it under XLA, with the sizes of the inputs unknown while it is traced."""
    signature = [with_unknown_sizes(x) for x in inputs]
    return tf.function(function, signature, jit_compile=True, autograph=False)(*inputs)


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["dense", "ragged"])
@pytest.mark.parametrize("fusion", FUSIONS)
@settings(max_examples=10)
@given(data=st.data(), seed=st.integers(0, 1000))
def test_values_and_gradients_equal_the_kernels(fusion, layout, data, seed):
    layer, pool = data.draw(layers_and_ids(fusion).filter(lambda pair: pair[1] is not STRINGS))
    layer.build()
    rng = np.random.default_rng(seed)
    shape = (3, layer.num_features or 2, 4)
    inputs = [tf.constant(rng.choice(pool, shape)), tf.constant(0.1 + rng.random(shape, "f"))]
    if layout == "ragged":
        kept = rng.random(shape) < 0.4
        inputs = [tf.ragged.boolean_mask(x, kept) for x in inputs]

    def step(ids, weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = layer(ids, weights if layer.combiner else None)
            loss = tf.reduce_sum(tf.sin(getattr(output, "flat_values", output) + 1))
        sources = [*layer.trainable_variables]
        sources += [getattr(weights, "flat_values", weights)] if layer.combiner else []
        return [output, *map(tf.convert_to_tensor, tape.gradient(loss, sources))]

    both = [tf.nest.flatten(x, True) for x in (compiled(step, *inputs), step(*inputs))]
    for actual, expected in zip(*both, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-5)


@pytest.mark.parametrize("code", [(64, 64, "succession"), (61, 7, "succession"), (64, 2, "skip")])
@pytest.mark.parametrize("dtype", ["int64", "uint64", "int8"])
def test_hashes_and_codes(dtype, code):
    def both(ids):
        hashes = bhe.hash_ids(ids, seed=2**64 - 3)
        return hashes, bhe.binary_code_hash(hashes, *code)

    ids = tf.constant(np.array(INTEGERS).astype(dtype))
    for actual, expected in zip(compiled(both, ids), both(ids), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize(
    ("make_model", "make_layer", "optimizer"),
    [
        (functional, lambda: BinaryCodeHashEmbedding(4, length=6, t=2), "adam"),
        (Subclassed, lambda: BinaryCodeHashEmbedding(4, length=6, t=2, fusion="lstm"), "sgd"),
        (sequential, lambda: HashEmbedding(4, num_bins=3, num_hashes=2), "adagrad"),
        (Subclassed, lambda: QREmbedding(4, input_dim=9, num_remainders=2), "rmsprop"),
    ],
)
def test_fit_is_compiled_and_trains_the_same(make_model, make_layer, optimizer):
    ids, targets = np.arange(30) ** 2 % 9, np.linspace(-1, 1, 120).reshape(30, 4)
    results = []
    for jit in (True, False):
        keras.utils.set_random_seed(0)
        model = make_model(make_layer())
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*jit_compile")
            model.compile(optimizer, "mse", jit_compile=jit)
            model.fit(ids, targets, 8, epochs=2, shuffle=False, verbose=0)
        assert model.jit_compile == jit
        results.append([*model.get_weights(), model.predict(ids, verbose=0)])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-4, 1e-6)


@pytest.mark.parametrize(
    ("options", "unasked", "asked"),
    [
        ({}, True, True),
        ({"ragged": True}, False, True),
        ({"sparse": True}, False, False),
        ({"dtype": "string"}, False, False),
    ],
)
def test_where_keras_turns_it_on(options, unasked, asked, tmp_path):
    model = functional(BinaryCodeHashEmbedding(4, combiner="sum"), (None,), **options)
    model.save(tmp_path / "model.keras")
    for each in model, keras.models.load_model(tmp_path / "model.keras"):
        with gpu.seen_by_keras(1), warnings.catch_warnings(action="ignore"):
            each.compile("sgd", "mse")
            assert each.jit_compile == unasked
            each.compile("sgd", "mse", jit_compile=True)
            assert each.jit_compile == asked


def test_it_stays_off_where_it_would_hide_an_error_or_meet_strings():
    limited = functional(QREmbedding(4, input_dim=10, num_remainders=3))
    text = keras.Input((), dtype="string")
    hashes = keras.layers.Lambda(bhe.hash_ids, output_shape=(), dtype="int64")(text)
    for model in limited, keras.Model(text, BinaryCodeHashEmbedding(4)(hashes)):
        with gpu.seen_by_keras(1):
            model.compile("sgd", "mse")
        assert not model.jit_compile


def test_a_model_not_yet_called_may_get_strings():
    model = Subclassed(BinaryCodeHashEmbedding(4))
    with gpu.seen_by_keras(1):
        model.compile("sgd", "mse")
    assert not model.jit_compile
    assert model.fit(tf.constant(["a", "b"]), np.ones((2, 4)), verbose=0).history["loss"][0] > 0


def test_a_compiled_model_is_saved_and_exported(tmp_path):
    model = sequential(BinaryCodeHashEmbedding(4))
    model.compile("adam", "mse", jit_compile=True)
    model.fit(HARD_IDS, np.ones((8, 4)), verbose=0)
    model.save(tmp_path / "model.keras")
    model.export(str(tmp_path / "export"), verbose=False)
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.jit_compile
    exported = tf.saved_model.load(tmp_path / "export")
    for output in loaded.predict(HARD_IDS, verbose=0), exported.serve(HARD_IDS):
        np.testing.assert_allclose(output, model(HARD_IDS), atol=1e-7)


@pytest.mark.parametrize("make_model", [functional, sequential, Subclassed])
def test_a_dynamic_table_falls_back(make_model):
    layer = DynamicDimensionEmbedding(2, 2, policy=bhe.FrequencyPolicy())
    model = make_model(layer)
    with gpu.seen_by_keras(1):
        model.compile("sgd", "mse")
    assert not model.jit_compile
    with pytest.warns(UserWarning, match="jit_compile"):
        model.compile("sgd", "mse", jit_compile=True)
    model.fit(HARD_IDS, np.ones((8, 4)), verbose=0)
    assert layer.variable.size() == 8


@pytest.mark.parametrize(
    ("lookup", "ids"),
    [(bhe.embedding_lookup, tf.constant([1])), (bhe.embedding_lookup_sparse, ragged([[1]]))],
)
def test_a_dynamic_table_is_refused_by_name(lookup, ids):
    variable = tables.make()
    with pytest.raises(ValueError, match=r'dynamic table "items".*jit_compile=False'):
        compiled(lambda x: lookup(variable, x, blocknums=1), ids)


@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({}, [tf.constant(["a"])], "XLA takes no strings"),
        ({}, [tf.constant([1.0])], "defaults to float32"),
        ({}, [tf.SparseTensor([[0]], [1], [1])], "XLA takes no sparse IDs"),
        ({"num_features": 1}, [tf.constant([[1, 2]])], "num_features"),
        ({"combiner": "sum"}, [tf.constant([[1, 2]]), tf.ones((1, 1))], "weights_like_ids"),
    ],
)
def test_bad_input_is_refused(options, inputs, message):
    layer = BinaryCodeHashEmbedding(4, **options)
    layer.build()
    with pytest.raises((TypeError, tf.errors.InvalidArgumentError), match=message):
        compiled(layer, *inputs)


def test_bad_values_give_nan():
    layer = QREmbedding(2, input_dim=10, num_remainders=3, mask_value=-1)
    output = compiled(layer, tf.constant([9, 10, -1, -2]))
    assert np.isnan(output).all(axis=1).tolist() == [False, True, False, True]
    layer = BinaryCodeHashEmbedding(2, combiner="sum")
    assert np.isnan(compiled(layer, ragged([[1], []]), ragged([[], [1.0]]))).all()
    layer = BinaryCodeHashEmbedding(2, num_features=2)
    assert np.isnan(compiled(layer, ragged([[1, 2, 3], [4]])).flat_values).all()
