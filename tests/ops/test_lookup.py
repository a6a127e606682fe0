"""Every layer, fusion, combiner and layout of input against the reference."""

import math

import numpy as np
import pytest
import reference
import tensorflow as tf
from hashed_layers import FUSIONS, STRINGS, layers_and_ids, with_unknown_sizes
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorflow_bhe as bhe


def draw_nested(rng, shape, draw_one):
    """Nested lists, in which an axis of size None is ragged."""
    if not shape:
        return draw_one()
    size = rng.integers(4) if shape[0] is None else shape[0]
    return [draw_nested(rng, shape[1:], draw_one) for _ in range(size)]


def to_layout(nested, shape, layout, dtype, seed):
    flat = tf.nest.flatten(nested)
    if layout == "dense":
        return tf.constant(flat, dtype, shape)
    if layout == "ragged":
        ragged_rank = max(axis for axis, size in enumerate(shape) if size is None)
        return tf.ragged.constant(nested, dtype, ragged_rank, tuple(shape[ragged_rank + 1 :]))
    present = [k for k in np.random.default_rng(seed).permutation(len(flat)) if flat[k] is not None]
    indices = np.stack(np.unravel_index(np.array(present, int), shape), axis=1)
    return tf.SparseTensor(indices, tf.constant([flat[k] for k in present], dtype), shape)


@pytest.mark.parametrize("layout", ["dense", "ragged", "sparse"])
@pytest.mark.parametrize("fusion", FUSIONS)
@settings(max_examples=30)
@given(data=st.data(), seed=st.integers(0, 1000), graph=st.booleans(), weighted=st.booleans())
def test_output_equals_the_reference(fusion, layout, data, seed, graph, weighted):
    layer, pool = data.draw(layers_and_ids(fusion))
    rng = np.random.default_rng(seed)
    shape = [3, *([layer.num_features] if layer.num_features else [])]
    extra_axes = rng.integers(1 if layer.combiner or layout == "ragged" else 0, 4)
    free_axes = range(len(shape), len(shape) + extra_axes)
    shape += rng.integers(1, 4, extra_axes).tolist()
    if layout == "ragged":
        shape[rng.choice(free_axes)] = shape[rng.choice(free_axes)] = None
    choices = [*pool, None, None] if layout == "sparse" else pool
    ids = draw_nested(rng, shape, lambda: choices[rng.integers(len(choices))])
    inputs = [to_layout(ids, shape, layout, tf.string if pool is STRINGS else tf.int64, seed)]
    weights = None
    if weighted and layer.combiner:
        weights = tf.nest.map_structure(lambda i: None if i is None else rng.uniform(0.1, 2), ids)
        inputs.append(to_layout(weights, shape, layout, tf.float32, seed + 1))

    call = tf.function(layer, [with_unknown_sizes(x) for x in inputs]) if graph else layer
    output = call(*inputs)

    expected = reference.Embedding(layer)(ids, len(shape), weights)
    kept = shape[:-1] if layer.combiner else shape
    if isinstance(output, tf.RaggedTensor):
        assert layout == "ragged"
        actual = output.to_list()
    else:
        assert output.shape == [*kept, layer.output_dim]
        actual = output.numpy().tolist()
    expected = tf.nest.map_structure(np.ndarray.tolist, expected)
    tf.nest.assert_same_structure(actual, expected)
    np.testing.assert_allclose(tf.nest.flatten(actual), tf.nest.flatten(expected), 1e-4, 1e-5)


@pytest.mark.parametrize("fusion", ["sum", "lstm"])
@pytest.mark.parametrize(
    ("shape", "combiner", "expected"),
    [
        ((), None, (4,)),
        ((0, 3), None, (0, 3, 4)),
        ((0, 3), "sum", (0, 4)),
        ((2, 0), "mean", (2, 4)),
    ],
)
def test_scalars_and_empty_batches(fusion, shape, combiner, expected):
    layer = bhe.layers.BinaryCodeHashEmbedding(4, fusion=fusion, combiner=combiner)
    with tf.GradientTape() as tape:
        output = layer(tf.zeros(shape, tf.int64))
    gradient = tape.gradient(output, layer.embeddings)
    assert output.shape == expected
    assert np.any(output) == (math.prod(shape) > 0)
    assert np.any(gradient.values, axis=1).sum() == 4 * math.prod(shape)


@pytest.mark.parametrize("fusion", ["sum", "lstm"])
@pytest.mark.parametrize(("combiner", "weights"), [("mean", [1.0, -1.0]), ("sqrtn", [0.0, 0.0])])
def test_a_zero_divisor_gives_zeros(fusion, combiner, weights):
    layer = bhe.layers.HashEmbedding(4, num_bins=100, fusion=fusion, combiner=combiner)
    weights = tf.Variable([weights])
    with tf.GradientTape() as tape:
        output = layer(tf.constant([[1, 2]]), weights=weights.value())
    assert not np.any(output)
    assert not np.any(tape.gradient(output, weights))


def test_features_of_pooled_ragged_ids_are_dense():
    layer = bhe.layers.HashEmbedding(4, num_bins=1000, num_features=2, combiner="sum")
    output = layer(tf.ragged.constant([[[7], [7]], [[], [7, 7]]]))
    assert isinstance(output, tf.Tensor)
    assert not np.allclose(output[0, 0], output[0, 1])
    np.testing.assert_allclose(output[1, 1], 2 * output[0, 1])


def test_masked_ids_may_lie_out_of_range():
    layer = bhe.layers.QREmbedding(4, input_dim=10, num_remainders=3, mask_value=-1)
    assert np.any(layer(np.array([-1, 9])), axis=1).tolist() == [False, True]


def test_default_initial_values():
    def table(**options):
        layer = bhe.layers.BinaryCodeHashEmbedding(8, length=20, t=8, **options)
        layer.build()
        return layer.embeddings.numpy()

    assert table().shape == (256 + 256 + 16, 8)
    assert 0.045 < np.abs(table()).max() <= 0.05
    product = table(fusion="product")
    assert np.abs(product[:256]).max() <= 0.05
    assert np.abs(product[256:] - 1).max() <= 0.0501
    assert np.abs(table(fusion="product", shared_table=True) - 1).max() <= 0.0501
    assert not np.any(table(fusion="product", embeddings_initializer="zeros"))
