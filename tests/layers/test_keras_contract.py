"""What Keras and TensorFlow expect of any layer."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf
import twins
from keras.src import testing

import tensorflow_bhe as bhe

LAYERS = {
    "binary_code": (bhe.layers.BinaryCodeHashEmbedding, {"output_dim": 4}),
    "hash": (bhe.layers.HashEmbedding, {"output_dim": 4, "num_bins": 9}),
    "sparse": (bhe.layers.HashEmbedding, {"output_dim": 4, "num_bins": 9, "sparse_updates": True}),
    "qr": (bhe.layers.QREmbedding, {"output_dim": 4, "input_dim": 99, "num_remainders": 10}),
    "adaptive": (bhe.layers.AdaptiveEmbedding, {"output_dim": 4, "memory": "8KB"}),
    "dynamic": (
        bhe.layers.DynamicDimensionEmbedding,
        {"embedding_block_dimension": 2, "embedding_block_num": 2},
    ),
}
each_kind = pytest.mark.parametrize("kind", LAYERS)
pytestmark = pytest.mark.not_simulated


def make(kind, **options):
    cls, arguments = LAYERS[kind]
    return cls(**arguments | options)


class Tower(keras.Layer):
    def __init__(self, layer):
        super().__init__(name="tower")
        self.layer = layer

    def call(self, ids):
        return self.layer(ids)


@each_kind
def test_kerass_own_layer_test(kind):
    cls, arguments = LAYERS[kind]
    testing.TestCase().run_layer_test(
        cls,
        arguments,
        input_data=np.array([[1, 2, 3], [4, 5, 6]]),
        expected_output_shape=(2, 3, 4),
        expected_output_dtype="float32",
        supports_masking=False,
    )


@each_kind
def test_paths_have_the_parents_and_the_layers_name(kind):
    layer = make(kind, name="wide")
    Tower(layer)(np.arange(3))
    assert layer.path == "tower/wide"
    assert {weight.path[:11] for weight in layer.weights} == {"tower/wide/"}


@each_kind
def test_a_map_of_dtype_policies_finds_the_layer(kind):
    policies = keras.dtype_policies.DTypePolicyMap()
    policies["tower/wide"] = keras.DTypePolicy("mixed_bfloat16")
    assert Tower(make(kind, name="wide", dtype=policies))(np.arange(3)).dtype == "bfloat16"


@pytest.mark.skipif(not hasattr(keras.optimizers, "OptimizerMap"), reason="Keras is too old")
@pytest.mark.parametrize("kind", twins.LAYERS)
def test_a_map_of_optimizers_finds_the_table(kind):
    layer, ids = twins.LAYERS[kind]("wide"), np.array([3])
    model = keras.Sequential([keras.Input((), dtype="int64"), Tower(layer)])
    before = layer(ids).numpy()
    routes = keras.optimizers.OptimizerMap(
        keras.optimizers.SGD(0.0), {".*tower/wide/.*": keras.optimizers.SGD(0.5)}
    )
    model.compile(keras.optimizers.MultiOptimizer(routes), "mse")
    model.train_on_batch(ids, np.ones((1, 2)))
    np.testing.assert_allclose(layer(ids), (before + 1) / 2, atol=1e-6)


@each_kind
def test_masks(kind):
    layer = make(kind, mask_value=0)
    assert layer.supports_masking
    assert layer.compute_mask(np.array([2, 1, 0])).numpy().tolist() == [True, True, False]
    assert not make(kind, mask_value=0, combiner="sum").supports_masking


@pytest.mark.parametrize("kind", ["binary_code", "hash", "qr"])
def test_gradients_for_each_example(kind):
    layer, ids = make(kind), tf.constant([[1, 2, 3], [4, 4, 4]], tf.int64)
    layer.build()

    def gradient(example):
        with tf.GradientTape() as tape:
            loss = layer(example) ** 2
        return tf.convert_to_tensor(tape.gradient(loss, layer.embeddings))

    together = tf.vectorized_map(gradient, ids)
    np.testing.assert_allclose(together, [gradient(example) for example in ids], atol=1e-7)


@each_kind
def test_another_backend_is_named(kind, monkeypatch):
    monkeypatch.setattr(keras.config, "backend", lambda: "jax")
    with pytest.raises(RuntimeError, match='backend is "jax"; set KERAS_BACKEND=tensorflow'):
        make(kind)


@pytest.mark.parametrize("kind", ["adaptive", "dynamic"])
def test_histograms_are_of_the_stored_values(kind, tmp_path):
    layer = make(kind, name="items", embeddings_initializer=keras.initializers.Constant(7))
    model = twins.model_of([layer])
    model.compile(keras.optimizers.SGD(1e-6), "mse")
    stats = bhe.callbacks.EmbeddingStats(tmp_path)
    model.fit(twins.IDS, np.ones(6), verbose=0, callbacks=[stats])
    (file,) = tmp_path.glob("**/events*")
    values = [x for e in tf.compat.v1.train.summary_iterator(str(file)) for x in e.summary.value]
    (histogram,) = (value.histo for value in values if value.tag == "items/values")
    assert histogram.num >= 12
    assert histogram.max == pytest.approx(7, abs=0.1)


def test_a_partitioner_that_goes_by_size():
    def shards(partitioner, **options):
        variable = bhe.get_dynamic_dimension_embedding_variable(
            "items", 2, 2, partitioner=partitioner, **options
        )
        return len(variable.stats()["keys_by_shard"])

    by_size = tf.compat.v1.variable_axis_size_partitioner(1600)
    assert shards(by_size, max_keys=300) == 3
    assert shards(tf.compat.v1.min_max_variable_partitioner(4)) == 4
    with pytest.raises(ValueError, match=r"goes by the table's size.*pass max_keys"):
        shards(by_size)


def test_a_variable_refuses_num_features():
    with pytest.raises(ValueError, match=r"num_features = 2.*a table for each feature"):
        bhe.DynamicDimensionVariable(2, 2, num_features=2)


def test_a_frozen_layer_needs_memory_for_its_own_storage(monkeypatch):
    config = bhe.freeze(make("hash", num_bins=4096), dtype="int8").get_config()
    cls, sysconf = type(bhe.freeze(make("hash"))), os.sysconf

    def with_memory(size):
        answers = {"SC_PHYS_PAGES": size, "SC_PAGE_SIZE": 1}
        monkeypatch.setattr(os, "sysconf", lambda name: answers.get(name) or sysconf(name))
        return cls.from_config(config)

    assert with_memory(3 * 4096 * 4).output_dim == 4
    with pytest.raises(ValueError, match=r"int8 values takes 16\.0 KiB"):
        with_memory(4096 * 4)
