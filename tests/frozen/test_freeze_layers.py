"""Each frozen embedding against the live one."""

from functools import partial

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from hashed_layers import FUSIONS, INTEGERS, STRINGS, layers_and_ids, with_unknown_sizes
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorflow_bhe as bhe


def stock(function, *inputs):
    """Calls it in a graph of unknown sizes, which must have no op of ours."""
    concrete = tf.function(function).get_concrete_function(*map(with_unknown_sizes, inputs))
    assert 'op: "Bhe' not in str(concrete.graph.as_graph_def())
    return concrete(*inputs)


def draw_inputs(rng, pool, layout, features=2):
    shape = (3, features, 4)
    kept = rng.random(shape) < 0.5
    ids = tf.constant(rng.choice(np.array(pool), shape))
    inputs = [
        ids,
        tf.constant(0.1 + rng.random(shape, "f")),
        tf.constant(rng.integers(0, 4, shape)),
    ]
    if layout == "ragged":
        return [tf.ragged.boolean_mask(x, kept) for x in inputs]
    if layout == "sparse":
        return [tf.SparseTensor(np.argwhere(kept), x[kept], shape) for x in inputs]
    return inputs


def assert_same(actual, expected, atol=1e-6):
    assert actual.dtype == expected.dtype
    for ours, theirs in zip(*(tf.nest.flatten(x, True) for x in (actual, expected)), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, atol, strict=True)


LAYOUTS = st.sampled_from(["dense", "ragged", "sparse"])


@pytest.mark.not_simulated
@pytest.mark.parametrize("fusion", FUSIONS)
@settings(max_examples=12)
@given(data=st.data(), layout=LAYOUTS, seed=st.integers(0, 1000))
def test_hashed_layers(fusion, data, layout, seed):
    layer, pool = data.draw(layers_and_ids(fusion))
    ids, weights, _ = draw_inputs(
        np.random.default_rng(seed), pool, layout, layer.num_features or 2
    )
    inputs = [ids, weights] if layer.combiner else [ids]
    assert_same(stock(bhe.freeze(layer), *inputs), layer(*inputs), 1e-5)


POLICIES = [
    None,
    bhe.FrequencyPolicy(update_every=2, p=1.5),
    bhe.FrequencyPolicy(update_every=2, p=1.5, min_blocks=0),
    bhe.FrequencyPolicy(update_every=2, p=1.5, min_blocks=2, rule="deeprec"),
]


@pytest.mark.not_simulated
@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=15)
@given(
    dimension=st.sampled_from([1, 3, 8]),
    storage=st.sampled_from(["float32", "float16", "bfloat16"]),
    combiner=st.sampled_from([None, "sum", "mean", "sqrtn"]),
    pool=st.sampled_from([INTEGERS + list(range(9, 30)), STRINGS + list("bcdefghijklmn")]),
    masked=st.booleans(),
    layout=LAYOUTS,
    steps=st.integers(0, 5),
    seed=st.integers(-(2**63), 2**63 - 1),
)
def test_dynamic_layers(policy, dimension, storage, combiner, pool, masked, layout, steps, seed):
    options = {"value_dtype": storage, "combiner": combiner, "seed": seed, "policy": policy}
    layer = bhe.layers.DynamicDimensionEmbedding(
        dimension, 3, mask_value=pool[0] if masked else None, **options
    )
    rng, optimizer = np.random.default_rng(steps), keras.optimizers.SGD(0.1)
    layer.variable.upsert(pool[1:3], np.ones((2, 3 * dimension)), blocknums=[1, 3])
    for _ in range(steps):
        ids = np.array(pool)[rng.zipf(1.5, 12) % len(pool)]
        tables.train(layer.variable, optimizer, ids, None if policy else rng.integers(0, 4, 12))

    def call(layer):
        return lambda ids, weights, blocknums: layer(
            ids, None if policy else blocknums, weights if combiner else None
        )

    inputs = draw_inputs(rng, pool, layout)
    assert_same(stock(call(bhe.freeze(layer)), *inputs), call(layer)(*inputs))


def test_a_bare_variable_in_both_lookups():
    variable = tables.make(key_dtype=tf.int32)
    variable.upsert([7, -3], np.arange(12).reshape(2, 6), blocknums=[2, 3])
    frozen, bags = bhe.freeze(variable), tf.ragged.constant([[7, 8, -3], [], [7]])
    for lookup in (
        lambda params, ids: bhe.embedding_lookup(params, ids, blocknums=3, max_norm=2.0),
        lambda params, ids: bhe.embedding_lookup(params, ids[0, 0], blocknums=1),
        lambda params, ids: bhe.embedding_lookup(params, ids[1], blocknums=1),
        lambda params, ids: bhe.embedding_lookup_sparse(params, ids, blocknums=[3, 1, 0, 2]),
        lambda params, ids: bhe.embedding_lookup_sparse(params, ids, max_norm=1.0, blocknums=2),
    ):
        assert_same(stock(partial(lookup, frozen), bags), lookup(variable, bags))


def test_unstored_blocks_can_read_as_zeros():
    variable = tables.make(1, 3, initializer="ones")
    variable.upsert([7], [[5, 5, 5]], blocknums=2)
    vectors = bhe.embedding_lookup(bhe.freeze(variable, unknown="zeros"), [7, 8], blocknums=3)
    assert vectors.numpy().tolist() == [[5, 5, 0], [0, 0, 0]]

    layer = bhe.layers.DynamicDimensionEmbedding(
        1, 2, policy=bhe.FrequencyPolicy(update_every=1), embeddings_initializer="ones"
    )
    tables.train(layer.variable, keras.optimizers.SGD(1.0), [7, 7, 7, *range(10, 30)])
    assert layer(np.array([7, 8])).numpy().tolist() == [[-2, 1], [1, 0]]  # Earned, not stored.
    assert bhe.freeze(layer, unknown="zeros")(np.array([7, 8])).numpy().tolist() == [
        [-2, 0],
        [0, 0],
    ]


def large_table(count):
    rng = np.random.default_rng(0)
    keys, blocknums = rng.integers(-(2**63), 2**63, count), rng.integers(1, 5, count)
    variable = tables.make(8, 4)
    # Rows of very different sizes, so that one scale for all would show.
    variable.upsert(keys, rng.normal(size=(count, 32)) * rng.lognormal(size=(count, 1)), blocknums)
    return variable, keys, blocknums


@pytest.mark.parametrize(
    ("dtype", "value_bytes", "key_bytes", "error"),
    [(None, 4, 10, 0), ("float16", 2, 10, 2**-11), (np.int8, 1, 12, 1 / 252)],
)
def test_size_and_error_of_a_table(dtype, value_bytes, key_bytes, error):
    variable, keys, blocknums = large_table(100_000)
    frozen = bhe.freeze(variable, dtype)
    size = sum(np.asarray(weight).nbytes for weight in frozen.get_weights())
    assert size <= blocknums.sum() * 8 * value_bytes + key_bytes * len(keys)
    live, read = (bhe.embedding_lookup(v, keys, blocknums=blocknums) for v in (variable, frozen))
    errors = np.abs(read - live).max(axis=1)
    assert np.all(errors <= error * np.abs(live).max(axis=1))
    assert frozen.stats() == {"keys": len(keys), "bytes": size, "max_error": errors.max()}


@pytest.mark.parametrize(("dtype", "size"), [("float32", 6400), ("float16", 3200), ("int8", 1800)])
def test_size_and_error_of_a_hashed_layer(dtype, size):
    layer, ids = bhe.layers.HashEmbedding(16, num_bins=100), np.arange(5000)
    frozen = bhe.freeze(layer, dtype)
    error = np.abs(frozen(ids) - layer(ids)).max()
    assert frozen.stats() == {"bytes": size, "max_error": error}
    assert (error == 0) if dtype == "float32" else (0 < error < 0.05 / 252)


@pytest.mark.parametrize("policy", ["mixed_bfloat16", "float64", "bfloat16"])
def test_dtype_policies(policy):
    for layer in (
        bhe.layers.HashEmbedding(4, num_bins=9, num_hashes=2, dtype=policy),
        bhe.layers.DynamicDimensionEmbedding(2, 2, dtype=policy),
    ):
        live, frozen = layer(np.arange(5)), bhe.freeze(layer)(np.arange(5))
        assert frozen.dtype == live.dtype
        np.testing.assert_array_equal(frozen, live)


def test_the_weights_are_all_that_a_frozen_table_needs():
    first, second = (tables.make(seed=seed) for seed in (1, 2))
    first.upsert([1, 2], np.ones((2, 6)), blocknums=[1, 2])
    second.upsert([5, 6], np.zeros((2, 6)), blocknums=[2, 1])
    frozen = bhe.freeze(second)
    frozen.set_weights(bhe.freeze(first).get_weights())
    assert_same(frozen(np.arange(8), blocknums=3), first(np.arange(8), blocknums=3))


def test_bad_input_fails_as_it_does_live():
    frozen = bhe.freeze(tables.make())
    for blocknums, message in [
        ([1, 4], r"(?s)4.*0 to 3"),
        (-1, "0 to 3"),
        ([1], "must have shape"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            bhe.embedding_lookup(frozen, [1, 2], blocknums=blocknums)
    with pytest.raises(ValueError, match="pass blocknums"):
        bhe.embedding_lookup(frozen, [1])
    with pytest.raises(TypeError, match="key_dtype int64"):
        bhe.embedding_lookup(frozen, ["a"], blocknums=1)
    limited = bhe.freeze(bhe.layers.QREmbedding(2, input_dim=10, num_remainders=3, mask_value=-1))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)\[10\].*0 to 9"):
        stock(limited, tf.constant([9, 10, -1, -2]))


def test_bad_arguments():
    variable = tables.make()
    variable.upsert([1], np.full((1, 6), 1e6))
    for arguments, message in [
        ((variable, "int4"), "dtype = 'int4' is unknown"),
        ((variable, None, "mean"), "unknown = 'mean' is unknown"),
        ((variable, "float16"), "1000000.0, which float16 cannot hold"),
        ((bhe.freeze(variable), "int8"), "frozen already"),
        ((keras.Sequential([keras.layers.Dense(1)]),), "not built"),
    ]:
        with pytest.raises(ValueError, match=message):
            bhe.freeze(*arguments)
    with pytest.raises(TypeError, match="not str"):
        bhe.freeze("model.keras")
    variable.upsert([1], np.full((1, 6), np.nan))
    with pytest.raises(ValueError, match="nan, which int8 cannot hold"):
        bhe.freeze(variable, "int8")
