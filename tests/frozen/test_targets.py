"""The three targets, in TensorFlow with and without XLA, against the live layer and each other."""

import re

import coded
import keras
import numpy as np
import pytest
import shipping
import tables
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe.layers import _target

TARGETS = ["tensorflow", "portable", "native"]
SHAPED_BY_VALUES = {"Where", "Unique", "UniqueV2", "DynamicPartition", "LowerBound"}
BAGS = tf.TensorSpec([None, None], tf.int64)
pytestmark = [pytest.mark.filterwarnings("ignore:with dtype"), pytest.mark.not_simulated]


def ops_of(concrete):
    return re.findall(r'op: "(\w+)"', str(concrete.graph.as_graph_def()))


def close(actual, expected, atol=2e-5):
    np.testing.assert_allclose(actual, expected, 1e-5, atol)


@pytest.mark.parametrize("name", shipping.MAKERS)
def test_targets_give_the_same_answers_from_as_many_bytes(name):
    layer, ids = shipping.MAKERS[name](mask_value=shipping.MASK), shipping.ids(90, 8)
    exact = bhe.freeze(layer, "float32", target="native")
    close(exact(ids), layer(ids))
    for dtype in None, "float16", "int8":
        first, *others = (bhe.freeze(layer, dtype, target=target) for target in TARGETS)
        expected = first(ids)
        assert np.abs(expected - layer(ids)).mean() < 0.05
        for other in others:
            assert other.stats() == first.stats()
            close(other(ids), expected)
        # The native op takes another way for a small batch.
        close(others[1](ids[:3]), expected[:3])
        assert others[1](ids[:0]).shape == first(ids[:0]).shape == (0, 8, layer.output_dim)


@pytest.mark.parametrize("name", [x for x in shipping.MAKERS if "cells" in x or "," not in x])
def test_weighed_bags_in_a_graph_and_under_xla(name):
    layer = shipping.MAKERS[name](combiner="sqrtn", mask_value=shipping.MASK)
    ids, weights = shipping.ids(40, 7), np.random.default_rng(0).random((40, 7), "f")
    stock, native = (bhe.freeze(layer, "float32", target=x) for x in ("tensorflow", "native"))
    expected, specs = layer(ids, weights=weights), [BAGS, tf.TensorSpec([None, None])]
    graph, fused = (
        tf.function(lambda ids, weights, x=x: x(ids, weights=weights)).get_concrete_function(*specs)
        for x in (stock, native)
    )
    # Learned codes decode each distinct ID once, and XLA can bound the number of those.
    barred = SHAPED_BY_VALUES - ({"Unique"} if "learned" in name else set())
    assert not [op for op in ops_of(graph) if op.startswith("Bhe") or op in barred]
    assert (
        len(set(ops_of(fused)) - {"Placeholder", "Const", "ReadVariableOp", "Identity", "NoOp"})
        == 1
    )
    # A server may also compile a graph that was traced without XLA.
    compiled = [lambda *x: graph(*x), lambda ids, weights: native(ids, weights=weights)]
    for call in graph, fused, *(tf.function(each, jit_compile=True) for each in compiled):
        close(call(tf.constant(ids), tf.constant(weights)), expected)


def test_the_adaptive_layers_of_these_tests_have_every_kind_of_part():
    layouts = [
        bhe.freeze(make()).get_config()["layout"]
        for name, make in shipping.MAKERS.items()
        if "adaptive" in name
    ]
    assert {each["value_bits"] for each in layouts} == {4}
    assert {own["width"] for each in layouts for own in each["own"]} == {1, 2, 4, 5, 8, 16}
    assert [each["narrow_rows"] > 0 for each in layouts] == [False, False, False, True, True]
    assert "narrow_places" in layouts[-1]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("blocks", [None, 3], ids=["mixed widths", "all blocks"])
@pytest.mark.parametrize("unknown", ["initial", "zeros"])
def test_blocknums(target, blocks, unknown):
    layer, ids = shipping.dynamic(blocks=blocks), shipping.ids(50, 6)
    frozen = bhe.freeze(layer, unknown=unknown, target=target)
    stored = np.isin(ids, shipping.KNOWN) * (blocks or 1 + ids % 3)
    for blocknums in 3, 1, ids // 7 % 4:
        wanted = blocknums if unknown == "initial" else np.minimum(blocknums, stored)
        np.testing.assert_array_equal(
            frozen(ids, blocknums=blocknums), layer(ids, blocknums=wanted)
        )


@pytest.mark.parametrize("unseen", [1, 255, 256, 257, 9000, 20_000])
def test_any_number_of_unseen_ids_get_their_initial_values(unseen):
    layer, random = shipping.dynamic(blocks=3), np.random.default_rng(unseen)
    ids = random.choice(shipping.KNOWN, 20_000)
    ids[random.permutation(len(ids))[:unseen]] = 10**9 + np.arange(unseen)
    frozen = bhe.freeze(layer)
    np.testing.assert_array_equal(frozen(ids, blocknums=3), layer(ids, blocknums=3))


@pytest.mark.parametrize("step", [1, 1000, 2**20, 2**44, 2**63 // 50_000])
def test_regular_keys_and_their_neighbours_are_told_apart(step):
    keys, variable = np.arange(-25_000, 25_000) * 2 * step, tables.make(1, 1)
    variable.upsert(keys, np.arange(1.0, 50_001)[:, None])
    for target in "tensorflow", "native":
        frozen = bhe.freeze(variable, unknown="zeros", target=target)
        assert frozen.stats()["bytes"] < (4 + 8.7) * len(keys)
        np.testing.assert_array_equal(frozen(keys, blocknums=1)[:, 0], np.arange(1, 50_001))
        assert not frozen(np.r_[keys + step, keys - 1], blocknums=1).numpy().any()


@pytest.mark.parametrize("name", shipping.LAYOUTS)
def test_the_rows_of_a_stock_table_keep_their_padding_and_their_range(name):
    options = {"input_dim": 300, "mask_value": 0, "zero_masked": False}
    layer, ids = shipping.learned(name, numbered=True, **options), np.arange(-300, 300)
    for target in TARGETS:
        frozen = bhe.freeze(layer, target=target)
        close(frozen(ids), layer(ids))
        if target != "portable":
            with pytest.raises(tf.errors.InvalidArgumentError, match="use 0 to 299"):
                frozen(np.array([300]))
    close(layer(ids[301:]), coded.read(layer, ids[301:]), 1e-4)


def test_where_no_error_can_be_raised_a_wrong_input_reads_nan():
    limited = shipping.hashed("QREmbedding", 2, input_dim=10, num_remainders=3)
    rows = shipping.learned("levels", numbered=True, input_dim=300)
    calls = [
        (limited, lambda layer, x: layer(x), [9, 10, -1]),
        (rows, lambda layer, x: layer(x), [299, 300, -301]),
        (shipping.dynamic(), lambda layer, x: layer(x, blocknums=x), [3, 4, -1]),
    ]
    for layer, call, inputs in calls:
        stock, portable = (bhe.freeze(layer, target=x) for x in ("tensorflow", "portable"))
        inputs = tf.constant(inputs, tf.int64)
        compiled = tf.function(lambda x, call=call, stock=stock: call(stock, x), jit_compile=True)
        for output in call(portable, inputs), compiled(inputs):
            assert np.isnan(output).all(axis=1).tolist() == [False, True, True]


@pytest.mark.parametrize(
    "name", ["hash", "table by policy", "adaptive", "learned, levels and cells"]
)
@pytest.mark.parametrize("layout", ["ragged", "sparse"])
def test_native_bags_of_any_length_and_the_gradient_of_their_weights(name, layout):
    layer = shipping.MAKERS[name](combiner="mean", mask_value=shipping.MASK)
    ids = tf.RaggedTensor.from_row_lengths(shipping.ids(2000), [0, 1, 1500, 0, 499])
    ids = ids.to_sparse() if layout == "sparse" else ids
    weights, results = tf.random.uniform([2000]), []
    for each in (bhe.freeze(layer, "float16", target=x) for x in ("tensorflow", "native")):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = each(ids, weights=ids.with_values(weights))
        results.append((output, tape.gradient(output, weights)))
    assert np.abs(results[0][1]).max() > 1e-5
    for ours, theirs in zip(*results, strict=True):
        close(ours, theirs)


def test_threads_and_instructions_change_no_native_bit(python):
    code = """
import hashlib, numpy as np, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(%d)
import keras, shipping, tensorflow_bhe as bhe
keras.utils.set_random_seed(0)
for name in "binary code", "table by policy", "adaptive", "learned, levels and cells":
    layer = bhe.freeze(shipping.MAKERS[name](combiner="mean"), "float16", target="native")
    print(hashlib.sha1(layer(shipping.ids(999, 33)).numpy()).hexdigest())
"""
    assert python(code % 1, BHE_SIMD="portable") == python(code % 3)


def test_damaged_weights_are_refused_by_the_native_op():
    table = bhe.freeze(shipping.dynamic(), target="native")
    table.variable._header.assign(table.variable._header + np.array([0, 0, 0, 50, 0]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"blocks, but .* file is damaged"):
        table(shipping.KNOWN, blocknums=3)
    codes = bhe.freeze(shipping.learned("levels and cells"), target="native")
    codes._codes_0.assign(np.full(codes._codes_0.shape, 200))
    for ids in shipping.KNOWN[-3:], shipping.ids(3000):
        with pytest.raises(tf.errors.InvalidArgumentError, match="row that its codebook lacks"):
            codes(ids)


def test_what_a_target_cannot_take_is_refused_by_name():
    layer = bhe.layers.HashEmbedding(2, num_bins=5, combiner="sum", name="items")
    portable, bags = bhe.freeze(layer, target="portable"), tf.ragged.constant([[1], []])
    for ids, message in [
        (bags, "ragged IDs; pad"),
        (bags.to_sparse(), "sparse IDs; pad"),
        (tf.constant([["a"]]), "strings; pass their keys"),
        (tf.constant([[1]], tf.uint64), "uint64 IDs"),
    ]:
        with pytest.raises(TypeError, match=f'"items" is frozen for .*"portable".* no {message}'):
            portable(ids)
    with pytest.raises(TypeError, match="no ragged IDs"):
        bhe.embedding_lookup_sparse(bhe.freeze(tables.make(), target="portable"), bags, blocknums=1)
    ids = keras.Input((None,), dtype="int64", ragged=True)
    half = bhe.layers.HashEmbedding(2, num_bins=5, dtype="mixed_float16")
    for arguments, target, message in [
        ([keras.Model(ids, layer(ids))], "portable", "no ragged IDs"),
        ([half], "portable", "computes in mixed_float16"),
        ([bhe.layers.HashEmbedding(5000, num_bins=2), "int8"], "native", "at most 4,096"),
        ([layer], "onnx", "target = 'onnx' is unknown"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            bhe.freeze(*arguments, target=target)


def test_weights_do_not_pass_between_targets_that_store_them_differently():
    layer = shipping.MAKERS["hash"]()
    stock, portable = (bhe.freeze(layer, "float16", target=x) for x in ("tensorflow", "portable"))
    with pytest.raises(ValueError, match="shape"):
        portable.set_weights(stock.get_weights())


def test_a_layer_too_large_for_onnx_is_refused_by_name(monkeypatch, tmp_path):
    monkeypatch.setattr(_target, "MOST_ONNX_BYTES", 100)
    layers = [keras.Input((), dtype="int64"), shipping.learned("values")]
    (portable := bhe.freeze(keras.Sequential(layers), target="portable"))(np.arange(2))
    with pytest.raises(
        ValueError, match=r'"learned_code.*" has .* bytes, but an ONNX file holds at most'
    ):
        portable.export(tmp_path / "model.onnx", format="onnx", verbose=False)
