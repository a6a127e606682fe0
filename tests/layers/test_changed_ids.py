"""IDs that Keras or a cast changes on their way to a layer are refused, and no others."""

import keras
import numpy as np
import pytest
import shipping
import tensorflow as tf

import tensorflow_bhe as bhe

Refused = tf.errors.InvalidArgumentError
LAYERS = {
    "dynamic": lambda **options: bhe.layers.DynamicDimensionEmbedding(4, 1, **options),
    "adaptive": lambda **options: bhe.layers.AdaptiveEmbedding(4, "64KB", **options),
    "hashed": lambda **options: bhe.layers.HashEmbedding(4, num_bins=99, **options),
    "learned": lambda **options: shipping.learned(next(iter(shipping.LAYOUTS)), **options),
}
hashed = LAYERS["hashed"]


def model_of(*layers, shape=(), dtype="int64", **options):
    return keras.Sequential([keras.Input(shape, dtype=dtype, name="ids", **options), *layers])


def traced(model):
    return tf.function(lambda ids: model(ids), autograph=False)


def test_fit_refuses_large_floats_before_it_trains_and_keeps_small_ones():
    layer = LAYERS["dynamic"]()
    model = model_of(layer, keras.layers.Dense(1))
    model.compile("sgd", "mse")
    model.fit(np.arange(20.0), np.ones(20), 20, verbose=0)
    for run in model.fit, model.evaluate:
        with pytest.raises(Refused, match=r"1e\+09.*int64 Input `ids` got float32"):
            run(1e9 + np.arange(20.0), np.ones(20), 20, verbose=0)
    assert layer.variable.export().keys.numpy().tolist() == list(range(20))


@pytest.mark.parametrize("kind", LAYERS)
def test_each_layer_refuses_live_and_frozen(kind):
    model = model_of(LAYERS[kind](), dtype="int32")
    for each in model, bhe.freeze(model, target="native"):
        with pytest.raises(Refused, match=r"4294967303.*int32 Input"):
            each(np.array([1, 2**32 + 7]))


@pytest.mark.parametrize("call", [lambda model: model, traced], ids=["eager", "graph"])
@pytest.mark.parametrize(
    ("given", "declared", "kept", "lost"),
    [
        ("float32", "int64", [0, -5, 2**24 - 1], [2**24, -(2**24), 0.5, np.nan, np.inf]),
        ("float64", "int32", [2**31 - 1, -(2**31)], [2**31]),
        ("float16", "int64", [2047], [2048]),
        ("int64", "int32", [2**31 - 1, -(2**31)], [2**31, -(2**31) - 1]),
        ("int32", "uint8", [255], [-1, 256]),
        ("uint64", "int64", [2**64 - 1], []),
    ],
)
def test_exactly_the_values_that_a_cast_keeps_pass(call, given, declared, kept, lost):
    layer, ids = hashed(), keras.Input((), dtype=declared)
    model = call(keras.Model(ids, layer(ids)))
    np.testing.assert_array_equal(model(np.array(kept, given)), layer(np.array(kept)))
    for value in lost:
        with pytest.raises(Refused, match=f"got {given}"):
            model(np.array([[3], [value]], given))  # Keras also drops the spare axis.


@pytest.mark.parametrize("call", [lambda model: model, traced], ids=["eager", "graph"])
def test_a_sequential_model_refuses_fractions(call):
    with pytest.raises(Refused, match=r"0\.5.*Input `ids` got float64"):
        call(model_of(hashed()))(np.array([0.5]))


def test_a_cast_that_keeps_all_values_adds_no_op():
    function = traced(model_of(hashed()))
    wide, narrow = (
        [op.type for op in function.get_concrete_function(spec).graph.get_operations()]
        for spec in (tf.TensorSpec([None], tf.int64), tf.TensorSpec([None], tf.int32))
    )
    assert "Assert" not in wide
    assert sorted(narrow) == sorted([*wide, "Cast"])


def test_only_the_values_that_become_ids_count():
    columns = keras.Input((3,), dtype="int64")
    ids = keras.ops.concatenate([columns[:, :1], columns[:, 2:] + 10], axis=1)
    inner = model_of(keras.layers.Flatten(), hashed(), shape=(2,))
    model = traced(keras.Model(columns, inner(ids)))
    np.testing.assert_array_equal(model(np.array([[1, 0.5, 2]])), inner(np.array([[1, 12]])))
    with pytest.raises(Refused, match=r"2\.5"):
        model(np.array([[1, 0.5, 2.5]]))


def test_the_walk_passes_a_vocabulary():
    model = traced(model_of(keras.layers.IntegerLookup(vocabulary=[7, 10**9]), hashed()))
    model(np.float32([7]))
    with pytest.raises(Refused, match="got float32"):
        model(np.float32([10**9 + 1]))


def test_the_walk_passes_an_op_that_it_does_not_know():
    ids = keras.Input((), dtype="int64")
    model = traced(keras.Model(ids, hashed()(keras.layers.HashedCrossing(99)((ids, ids)))))
    model(np.float32([7, 8]))
    with pytest.raises(Refused, match=r"1e\+09"):
        model(np.float32([7, 1e9]))


def test_a_models_own_cast_may_make_buckets_and_fill_gaps():
    layer = hashed()
    look_up = traced(
        lambda x: layer(tf.where(tf.math.is_nan(x), np.int64(-1), tf.cast(x, "int64")))
    )
    np.testing.assert_array_equal(look_up(np.float32([2.5, np.nan])), layer(np.array([2, -1])))
    with pytest.raises(Refused, match="The model casts float32 to int64"):
        look_up(np.float32([1e9]))
    traced(lambda x: layer(tf.cast(x * 1e9, "int64")))(np.float32([1]))


def test_the_feature_is_named():
    inputs = {name: keras.Input((None,), dtype="int32", ragged=True, name=name) for name in "ab"}
    model = keras.Model(inputs, hashed(features=["a", "b"], combiner="sum")(inputs))
    ids = {"a": tf.ragged.constant([[1]], tf.int64), "b": tf.ragged.constant([[2**40]], tf.int64)}
    for call in model, traced(model):
        with pytest.raises(Refused, match=r"feature `b`.*1099511627776"):
            call(ids)


def test_a_sparse_lookup_refuses_too():
    table = bhe.get_dynamic_dimension_embedding_variable("items", 2, 1)
    look_up = traced(lambda x: bhe.embedding_lookup_sparse(table, tf.cast(x, "int32"), blocknums=1))
    with pytest.raises(Refused, match="casts int64 to int32"):
        look_up(tf.sparse.from_dense(np.array([[2**40]])))


def test_xla_reads_nan():
    model = model_of(hashed())
    compiled = tf.function(lambda ids: model(ids), jit_compile=True, autograph=False)
    np.testing.assert_allclose(compiled(np.float32([7])), model(np.array([7])))
    assert np.isnan(compiled(np.float32([1e9]))).all()


@pytest.mark.parametrize("call", [lambda model: model, traced], ids=["eager", "graph"])
def test_the_gaps_of_a_sparse_tensor_do_not_become_ids(call):
    full, gappy = (tf.sparse.from_dense(np.array([[7, last]])) for last in (8, 0))
    for mask_value in None, -1, 0:
        layer = hashed(combiner="mean", mask_value=mask_value)
        model = call(model_of(layer, shape=(2,)))
        np.testing.assert_allclose(model(full), layer(full))
        if mask_value == 0:
            np.testing.assert_allclose(model(gappy), layer(gappy))
        else:
            with pytest.raises(Refused, match="dense Input `ids` got a SparseTensor"):
                model(gappy)


@pytest.mark.parametrize("layout", ["ragged", "sparse"])
def test_an_export_that_would_pool_padding_is_refused(layout, tmp_path):
    layer = hashed(combiner="mean")
    model = model_of(layer, shape=(None,), **{layout: True})
    with pytest.raises(ValueError, match=f'exports the {layout} Input "ids" as dense'):
        model.export(tmp_path, verbose=False)
    full = np.array([[7, 8]])
    np.testing.assert_allclose(model.predict(full, verbose=0), layer(full))


def test_exports_that_pool_no_padding_go_on(tmp_path):
    layer, full = hashed(combiner="mean"), np.array([[7, 8]])
    ragged = model_of(layer, shape=(None,), ragged=True)
    for model, signature in [
        (ragged, [tf.TensorSpec([None, 2], tf.int64)]),
        (model_of(ragged, shape=(2,)), None),
        (model_of(hashed(), shape=(None,), ragged=True), None),
    ]:
        model.export(tmp_path, input_signature=signature, verbose=False)
        served = tf.saved_model.load(tmp_path)
        np.testing.assert_allclose(served.serve(full), model(full))


def test_the_default_signature_of_a_ragged_model_refuses_requests():
    model = model_of(hashed(combiner="mean"), shape=(None,), ragged=True)
    with pytest.raises(Refused, match="as dense"):
        model._default_save_signature(np.array([[7, 0]]))
