"""The layers inside Keras models and input pipelines."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import reference
import tensorflow as tf
from models import HARD_IDS, Subclassed, functional, sequential

from tensorflow_bhe.layers import BinaryCodeHashEmbedding, HashEmbedding, QREmbedding


@pytest.mark.parametrize("make_model", [functional, sequential, Subclassed])
@pytest.mark.parametrize("fusion", ["sum", "product", "concat", "lstm"])
def test_fit_tells_all_ids_apart(make_model, fusion):
    model = make_model(BinaryCodeHashEmbedding(4, length=32, t=8, fusion=fusion))
    targets = np.linspace(-0.5, 0.5, 32).reshape(8, 4)
    model.compile(keras.optimizers.Adam(0.02), "mse", steps_per_execution=50)
    model.fit(np.tile(HARD_IDS, 200), np.tile(targets, (200, 1)), 8, shuffle=False, verbose=0)
    np.testing.assert_allclose(model.predict(HARD_IDS, verbose=0), targets, atol=0.03)


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad", "adam", "rmsprop", "ftrl"])
def test_training_equals_a_dense_table(optimizer):
    options = {
        "embeddings_regularizer": "l2" if optimizer == "adam" else None,
        "embeddings_constraint": keras.constraints.MaxNorm(0.04, axis=1),
    }
    layer = HashEmbedding(3, num_bins=7, **options)
    model = functional(layer)
    ids, targets = np.array([5, 5, 5, 6, 7, 5]), np.arange(18.0).reshape(6, 3)
    one_hot = np.eye(7)[[reference.rows(layer.get_config(), i)[0] for i in ids]]
    kernel_options = {name.replace("embeddings", "kernel"): v for name, v in options.items()}
    dense = functional(keras.layers.Dense(3, use_bias=False, **kernel_options), (7,), "float32")
    dense.set_weights(model.get_weights())
    for each, inputs in ((model, ids), (dense, one_hot)):
        each.compile(optimizer, "mse")
        each.fit(inputs, targets, epochs=3, verbose=0)
    np.testing.assert_allclose(model.get_weights(), dense.get_weights(), 1e-4, 1e-7)


@pytest.mark.parametrize("fusion", ["sum", "lstm"])
@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16", "float64", "bfloat16"])
def test_dtype_policies(policy, fusion):
    keras.config.set_dtype_policy(policy)
    layer = BinaryCodeHashEmbedding(4, length=8, t=4, fusion=fusion, combiner="mean")
    model = functional(layer, (2,))
    ids, weights = [[1, 2], [3, 4]], [[1e6, 3e6], [1.0, 2.0]]
    output = layer(np.array(ids), weights=np.array(weights))
    assert output.dtype.name == model.output.dtype == policy.removeprefix("mixed_")
    assert layer.embeddings.dtype == ("float32" if "mixed" in policy else policy)
    expected = reference.Embedding(layer)(ids, 2, weights)
    np.testing.assert_allclose(tf.cast(output, tf.float64), expected, atol=1e-3)
    model.compile(keras.optimizers.SGD(0.5), "mse")
    losses = model.fit(np.array(ids), np.full((2, 4), 0.5), epochs=20, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


@pytest.mark.parametrize(("padding", "a", "b"), [(-1, 0, 2**40), ("", "a", "b")])
def test_the_mask_reaches_later_layers(padding, a, b):
    layer = BinaryCodeHashEmbedding(4, mask_value=padding)
    pooling = keras.layers.GlobalAveragePooling1D()
    ids = tf.constant([[a, b, padding], [b, padding, padding]])
    expected = [np.mean(layer(ids[0, :2]), axis=0), layer(ids[1, 0])]
    model = functional(lambda x: pooling(layer(x)), (3,), ids.dtype.name)
    np.testing.assert_allclose(pooling(layer(ids)), expected, atol=1e-7)
    np.testing.assert_allclose(model.predict(ids, verbose=0), expected, atol=1e-7)


def test_masks_of_ragged_and_sparse_ids():
    layer, ids = HashEmbedding(2, num_bins=9, mask_value=5), tf.ragged.constant([[5, 0], [1]])
    assert layer.compute_mask(ids).to_list() == [[False, True], [True]]
    assert layer.compute_mask(ids.to_sparse()).numpy().tolist() == [[False, True], [True, False]]
    assert HashEmbedding(2, num_bins=9, mask_value=5, combiner="sum").compute_mask(ids) is None


@pytest.mark.parametrize("layout", ["ragged", "sparse"])
def test_fit_on_weighted_bags_of_strings(layout):
    ids = tf.ragged.constant([["a", "b"], [], ["c"]])
    weights = tf.ragged.constant([[1.0, 2.0], [], [3.0]])
    if layout == "sparse":
        ids, weights = ids.to_sparse(), weights.to_sparse()
    inputs = [keras.Input((None,), dtype=d, **{layout: True}) for d in ("string", "float32")]
    pooled = BinaryCodeHashEmbedding(4, combiner="sqrtn")(inputs[0], weights=inputs[1])
    model = keras.Model(inputs, keras.layers.Dense(1)(pooled))
    model.compile(keras.optimizers.SGD(0.1), "mse")
    dataset = tf.data.Dataset.from_tensors(((ids, weights), [1.0, 0.0, -1.0]))
    model.fit(dataset.repeat(100), shuffle=False, verbose=0)
    np.testing.assert_allclose(model.predict(dataset, verbose=0)[:, 0], [1, 0, -1], atol=0.01)


@pytest.mark.parametrize(
    ("shape", "options", "expected", "ragged"),
    [
        ((None,), {}, (None, None, 4), True),
        ((None,), {"combiner": "sum"}, (None, 4), False),
        ((None, None), {"combiner": "sum"}, (None, None, 4), True),
        ((None, None), {"combiner": "sum", "num_features": 2}, (None, 2, 4), False),
    ],
)
def test_symbolic_output_of_ragged_ids(shape, options, expected, ragged):
    ids = keras.Input(shape, dtype="int64", ragged=True)
    output = BinaryCodeHashEmbedding(4, **options)(ids)
    assert (output.shape, output.ragged) == (expected, ragged)


def test_in_a_dataset():
    layer = QREmbedding(4, input_dim=100, num_remainders=10)
    expected = layer(np.arange(100))
    dataset = tf.data.Dataset.range(100).batch(7).map(layer, num_parallel_calls=4)
    np.testing.assert_array_equal(np.concatenate(list(dataset)), expected)


def test_concurrent_calls_equal_serial_ones():
    layer = BinaryCodeHashEmbedding(16, combiner="mean")
    batches = [np.arange(3 * size).reshape(-1, 3) for size in range(1, 40_000, 2_500)]
    expected = [layer(batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        for actual, wanted in zip(pool.map(layer, batches), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
