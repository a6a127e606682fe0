"""The dynamic layer and the column inside Keras models."""

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from models import HARD_IDS, Subclassed, functional, sequential

import tensorflow_bhe as bhe
from tensorflow_bhe.layers import DynamicDimensionEmbedding


@pytest.mark.parametrize("policy", ["float32", "mixed_float16", "mixed_bfloat16"])
@pytest.mark.parametrize("make_model", [functional, sequential, Subclassed])
def test_fit_tells_all_ids_apart(make_model, policy):
    keras.config.set_dtype_policy(policy)
    layer = DynamicDimensionEmbedding(2, 2, policy=bhe.FrequencyPolicy(min_blocks=2))
    model, targets = make_model(layer), np.linspace(-0.1, 0.1, 32).reshape(8, 4)
    model.compile("adam", "mse", steps_per_execution=50)
    model.fit(np.tile(HARD_IDS, 500), np.tile(targets, (500, 1)), 8, shuffle=False, verbose=0)
    assert model(HARD_IDS).dtype.name == policy.removeprefix("mixed_")
    np.testing.assert_allclose(model.predict(HARD_IDS, verbose=0).astype(float), targets, atol=0.01)
    model.predict(np.arange(100), verbose=0)
    assert (layer.variable.size(), layer.variable.stats()["value_bytes"]) == (8, 8 * 4 * 4)


@pytest.mark.parametrize("rule", ["stable", "deeprec"])
def test_frequent_ids_earn_wider_vectors(rule):
    layer = DynamicDimensionEmbedding(2, 4, policy=bhe.FrequencyPolicy(update_every=10, rule=rule))
    model, ids = sequential(layer), np.random.default_rng(0).zipf(1.2, 50_000)
    model.compile("adagrad", "mse")
    model.fit(ids, np.ones((len(ids), 8)), 500, verbose=0)
    assert layer.variable.blocknums([1, 2, 10**9]).numpy().tolist() == [4, 4, 1]
    by_width = layer.variable.stats()["keys_by_width"].numpy()
    assert by_width[1] > 0.8 * by_width.sum()


def test_equal_names_share_nothing():
    layers = []
    for _ in range(2):
        keras.backend.clear_session()
        layers.append(DynamicDimensionEmbedding(2, 2))
    assert layers[0].name == layers[1].name
    layers[0].variable.upsert([1], np.ones((1, 4)))
    clone = keras.models.clone_model(sequential(layers[0]))
    assert [layer.variable.size() for layer in (*layers, clone.layers[0])] == [1, 0, 0]


def test_padding_is_masked_and_never_stored():
    layer = DynamicDimensionEmbedding(1, 2, mask_value="", embeddings_initializer="ones")
    model = functional(lambda x: keras.layers.GlobalAveragePooling1D()(layer(x)), (3,), "string")
    ids = tf.constant([["a", "", ""]])
    assert model(ids).numpy().tolist() == [[1, 0]]
    model.compile("sgd", "mse")
    model.fit(ids, np.zeros((1, 2)), verbose=0)
    assert layer.variable.frequencies(["a", ""]).numpy().tolist() == [1, 0]


def test_a_frozen_layer_stays_as_it_is():
    for layer in DynamicDimensionEmbedding(2, 2, trainable=False), DynamicDimensionEmbedding(2, 2):
        layer.trainable = False
        model = functional(lambda x, layer=layer: keras.layers.Dense(1)(layer(x)))
        model.compile("adam", "mse")
        before = tables.snapshot(layer)
        model.fit(np.arange(4), np.ones(4), verbose=0)
        assert tables.snapshot(layer) == before
        layer.trainable = True
        model.compile("adam", "mse")
        model.fit(np.arange(4), np.ones(4), verbose=0)
        assert layer.variable.size() == 4


def test_a_bare_variable_in_a_functional_model(tmp_path):
    variable = tables.make(1, 2, initializer="ones")
    inputs = [keras.Input((), dtype="int64"), keras.Input((), dtype="int32")]
    model = keras.Model(
        inputs, bhe.embedding_lookup(variable, inputs[0], blocknums=inputs[1], max_norm=1.0)
    )
    batch = [np.array([7, 8]), np.array([1, 2])]
    np.testing.assert_allclose(model(batch), [[1, 0], [0.5**0.5] * 2], 1e-6)
    model.compile("sgd", "mse")
    model.fit(batch, np.array([[0, 0], [1, 0]]), verbose=0)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(batch), model(batch)
    )
    assert variable.blocknums([7, 8]).numpy().tolist() == [1, 2]


def test_the_config_holds_every_argument():
    arguments = {
        "embedding_block_dimension": 2,
        "embedding_block_num": 3,
        "policy": bhe.FrequencyPolicy(0.5, 2, 7, 0.1, 0, "deeprec"),
        "optimizer": keras.optimizers.Adagrad(0.25),
        "steps_to_live": 5,
        "steps_to_live_l2reg": 4,
        "l2reg_theta": 0.5,
        "max_keys": 9,
        "value_dtype": "float16",
        "partition_num": 2,
        "seed": 3,
        "combiner": "sqrtn",
        "mask_value": -1,
        "embeddings_initializer": keras.initializers.Constant(3.0),
        "embeddings_regularizer": keras.regularizers.L1(0.5),
        "embeddings_constraint": keras.constraints.MaxNorm(2),
    }
    config = DynamicDimensionEmbedding.from_config(
        DynamicDimensionEmbedding(**arguments).get_config()
    ).get_config()
    for name, value in arguments.items():
        assert config[name] == keras.saving.serialize_keras_object(value)


def column(**options):
    return bhe.sparse_column_with_dynamice_dimension_embedding(
        "tags", embedding_block_dimension=2, embedding_block_num=2, **options
    )


@pytest.mark.parametrize(
    ("dtype", "a", "b", "padding"), [(tf.string, "a", "b", ""), (tf.int64, 0, 5, -1)]
)
def test_the_column_pools_and_knows_padding(dtype, a, b, padding):
    layer = column(dtype=dtype, combiner="mean", partition_num=2)
    va, vb, vp = layer.variable(tf.constant([a, b, padding], dtype)).numpy()
    for ids, expected in [
        (tf.constant([a, padding], dtype), [va, 0 * va]),
        (tf.constant([[a, b], [b, padding]], dtype), [(va + vb) / 2, vb]),
        (tf.ragged.constant([[padding], []], dtype), [vp, 0 * va]),
        (tf.SparseTensor([[1, 0]], tf.constant([padding], dtype), [2, 1]), [0 * va, vp]),
        (tf.SparseTensor([[1]], tf.constant([a], dtype), [2]), [0 * va, va]),
    ]:
        np.testing.assert_allclose(layer({"tags": ids, "other": tf.ones(2)}), expected, 1e-6)


def test_the_column_trains_saves_and_exports(tmp_path):
    layer = column(steps_to_live=10)
    inputs = {"tags": keras.Input((), dtype="string", name="tags")}
    model, features = keras.Model(inputs, layer(inputs)), {"tags": tf.constant(["a", "", "b"])}
    model.compile("adam", "mse")
    model.fit(features, np.ones((3, 4)), verbose=0)
    assert layer.variable.size() == 2
    model.save(tmp_path / "model.keras")
    model.export(tmp_path / "export", verbose=False)
    exported = tf.saved_model.load(tmp_path / "export")
    for call in keras.saving.load_model(tmp_path / "model.keras"), exported.serve:
        np.testing.assert_array_equal(call(features), model(features))


def test_the_columns_errors():
    with pytest.raises(ValueError, match="pass both"):
        bhe.sparse_column_with_dynamic_dimension_embedding("tags", embedding_block_num=2)
    with pytest.raises(ValueError, match=r"has \"tags\", not \['tag'\]"):
        column()({"tag": tf.constant(["a"])})
    with pytest.raises(TypeError, match="the column has dtype string"):
        column()({"tags": tf.constant([1])})
