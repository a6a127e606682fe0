"""Freezing whole models, and serving them where this package is not."""

import functools
import gc
import json
import subprocess
import weakref
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tensorflow_bhe as bhe

POLICY = bhe.FrequencyPolicy(update_every=2)
TRAIN = np.random.default_rng(0).zipf(1.3, (64, 3)) // 2 % 990
ASKED = np.array([[0, 1, 2], [999, 998, 0], [5, 7, 997]])
SIGNATURE = [tf.TensorSpec([None, 3], tf.int64)]
TESTS = Path(__file__).parents[1]


def dynamic(**options):
    return bhe.layers.DynamicDimensionEmbedding(2, 3, policy=POLICY, **options)


def sequential():
    return keras.Sequential(
        [
            keras.Input((3,), dtype="int64"),
            dynamic(mask_value=0),
            layers.LSTM(3),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.Dense(1),
        ]
    )


def graph():
    """With every kind of embedding, a shared layer, a mask of strings and a nested model."""
    ids, shared = keras.Input((3,), dtype="int64"), dynamic(combiner="sum")
    text = AsText()(ids)
    column = bhe.sparse_column_with_dynamic_dimension_embedding("tags", tf.string, 2, None, 2, 2)
    bare = bhe.get_dynamic_dimension_embedding_variable("bare", 2, 2)
    code = bhe.layers.BinaryCodeHashEmbedding(4, length=12, t=4, fusion="lstm", mask_value="0")
    parts = [
        shared(ids),
        shared(ids[:, :1]),
        sequential()(ids),
        column({"tags": text}),
        bhe.embedding_lookup(bare, ids[:, 0], blocknums=2, max_norm=0.05),
        layers.SimpleRNN(2)(code(text)),
        bhe.layers.HashEmbedding(2, num_bins=9, num_hashes=2, combiner="mean")(ids),
        bhe.layers.QREmbedding(2, input_dim=1000, num_remainders=30, combiner="sqrtn")(ids),
    ]
    return ids, layers.Dense(1)(keras.ops.concatenate(parts, axis=1))


@keras.saving.register_keras_serializable("tests")
class AsText(keras.Layer):
    def call(self, ids):
        return tf.as_string(ids)


def functional():
    return keras.Model(*graph())


class GraphSubclass(keras.Model):
    def __init__(self):
        super().__init__(*graph())
        self.factor = 2.0

    def call(self, ids, training=None):
        return self.factor * super().call(ids, training=training)


class Subclassed(keras.Model):
    """With no config, and with embeddings behind every kind of reference."""

    def __init__(self, given):
        super().__init__()
        self.given, self.head = given, layers.Dense(1)
        self.by_name = {"a": dynamic(combiner="sum")}
        self.listed = [bhe.layers.HashEmbedding(6, num_bins=9, combiner="sum")]
        self.bare = bare = bhe.get_dynamic_dimension_embedding_variable("bare", 2, 3)
        self.bias = self.add_weight(shape=(6,), initializer="ones")
        self.ways = (
            self.by_name["a"].__call__,
            self.through_a_method,
            lambda ids: self.listed[0](ids),
            lambda ids, layer=given: layer(ids),
            lambda ids: bhe.embedding_lookup(bare, ids[:, 0], blocknums=2),
            functools.partial(lambda layer, ids: layer(ids), given),
        )

    def through_a_method(self, ids):
        return self.given(ids)

    def call(self, ids):
        return self.head(sum(way(ids) for way in self.ways) + self.bias)


def subclassed():
    return Subclassed(dynamic(combiner="mean"))


def trained(make):
    model = make()
    model(ASKED)
    model.compile(keras.optimizers.Adam(0.05), "mse", metrics=["mae"])
    model.fit(TRAIN, TRAIN[:, 0] % 2, 8, verbose=0)
    return model


MAKERS = [sequential, functional, GraphSubclass, subclassed]


@pytest.mark.parametrize("make", MAKERS)
def test_the_copy_answers_alike_and_stands_apart(make):
    model = trained(make)
    expected, frozen = model.predict(ASKED, verbose=0), bhe.freeze(model)
    assert isinstance(frozen, type(model))
    assert (frozen.trainable_weights, frozen.compiled) == ([], True)
    assert not {id(w) for w in frozen.weights} & {id(w) for w in model.weights}
    np.testing.assert_array_equal(model.predict(ASKED, verbose=0), expected)
    scores = [x.evaluate(ASKED, np.ones(3), verbose=0, return_dict=True) for x in (frozen, model)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-5)
    assert scores[0].keys() == {"loss", "mae"}
    model.fit(TRAIN, TRAIN[:, 1] % 2, 8, verbose=0)
    assert not np.allclose(model(ASKED), expected)
    np.testing.assert_allclose(frozen.predict(ASKED, verbose=0), expected, atol=1e-5)


def test_the_copy_does_not_keep_the_live_table():
    model = subclassed()
    model(ASKED)
    table, frozen = weakref.ref(model.bare._table), bhe.freeze(model)
    del model
    gc.collect()
    assert table() is None
    assert frozen(ASKED).shape == (3, 1)


WITHOUT_THE_PACKAGE = """
import json, pathlib, sys
sys.modules["tensorflow_bhe"] = None
import tensorflow as tf
ids = tf.constant(%s, tf.int64)
models = {path.name: tf.saved_model.load(path) for path in pathlib.Path().iterdir()}
print(json.dumps({name: model.serve(ids).numpy().tolist() for name, model in models.items()}))
"""


@pytest.mark.slow
def test_exports_serve_without_the_package(python, tmp_path):
    expected = {}
    for make, dtype in zip(MAKERS, ["int8", None, "float16", None], strict=True):
        model = trained(make)
        frozen = bhe.freeze(model, dtype)
        frozen.export(tmp_path / make.__name__, input_signature=SIGNATURE, verbose=False)
        expected[make.__name__] = model(ASKED), 0.01 if dtype else 1e-5
    served = json.loads(python(WITHOUT_THE_PACKAGE % ASKED.tolist()))
    for name, (answer, tolerance) in expected.items():
        np.testing.assert_allclose(served[name], answer, atol=tolerance)


@pytest.mark.cpu_only("it runs no kernel in this process")
@pytest.mark.slow
def test_a_c_program_serves_frozen_and_native_exports(tmp_path):
    program, folder = tmp_path / "serve", tf.sysconfig.get_lib()
    libraries = ["-l:libtensorflow_cc.so.2", "-l:libtensorflow_framework.so.2"]
    flags = [f"-I{tf.sysconfig.get_include()}", f"-L{folder}", f"-Wl,-rpath,{folder}", *libraries]
    source = TESTS.parent / "examples/serve.c"
    subprocess.run(["gcc", "-Wall", "-Werror", source, *flags, "-o", program], check=True)

    model = keras.Sequential([keras.Input((), dtype="int64", name="ids"), dynamic()])
    model.compile("adam", "mse")
    model.fit(TRAIN.ravel(), np.ones((TRAIN.size, 6)), verbose=0)
    model.export(tmp_path / "live", verbose=False)
    bhe.freeze(model, target="native").export(tmp_path / "native", verbose=False)
    bhe.freeze(model).export(tmp_path / "frozen", verbose=False)
    ids = np.array([0, 1, 2**63 - 1, -5])

    def serve(name, *options):
        tensors = ["serve_ids", "StatefulPartitionedCall"]
        command = [program, tmp_path / name, *tensors, *options, *map(str, ids)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert "Op type not registered 'Bhe" in serve("native").stderr
    ops = Path(bhe.__file__).with_name("libbhe_ops.so")
    for result in serve("frozen"), serve("native", "--ops", ops), serve("live", "--ops", ops):
        assert result.returncode == 0, result.stderr
        np.testing.assert_array_equal(np.float32(result.stdout.split()), model(ids).numpy().ravel())


@pytest.mark.parametrize(("make", "dtype"), [(sequential, None), (functional, "int8")])
def test_a_frozen_model_is_saved_like_any_other(make, dtype, tmp_path):
    frozen = bhe.freeze(trained(make), dtype)
    frozen.save(tmp_path / "frozen.keras")
    loaded = keras.saving.load_model(tmp_path / "frozen.keras")
    np.testing.assert_array_equal(loaded(ASKED), frozen(ASKED))


@pytest.mark.parametrize(
    "make", [dynamic, lambda: bhe.layers.HashEmbedding(6, num_bins=9)], ids=["dynamic", "hashed"]
)
def test_checkpoints_and_saved_models_hold_a_frozen_embedding(make, tmp_path):
    parts = [keras.Input((3,), dtype="int64"), make(), layers.Flatten(), layers.Dense(1)]
    frozen = bhe.freeze(trained(lambda: keras.Sequential(parts)), "int8")
    expected, checkpoint = frozen(ASKED), tf.train.Checkpoint(model=frozen)
    path = checkpoint.write(str(tmp_path / "checkpoint"))
    frozen.set_weights([np.zeros_like(weight) for weight in frozen.get_weights()])
    checkpoint.read(path)
    module = tf.Module()
    module.model, module.serve = frozen, tf.function(lambda ids: frozen(ids), SIGNATURE)
    tf.saved_model.save(module, tmp_path / "export")
    loaded = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(loaded.serve(ASKED), expected, atol=1e-6)


@pytest.mark.saved_by_later_keras
def test_a_released_frozen_model_still_gives_its_answers():
    model = keras.saving.load_model(TESTS / "saved/frozen_version_1.keras")
    record = json.loads((TESTS / "saved/frozen_version_1.json").read_text())
    np.testing.assert_allclose(model(np.array(record["ids"])), record["output"], atol=1e-6)


class Hiding(keras.Layer):
    def __init__(self, way):
        super().__init__(name="hiding")
        # Neither Keras nor freeze looks into a class.
        self.holder, self.way = type("Holder", (), {"embedding": dynamic()}), way

    def call(self, ids):
        return self.way(self.holder.embedding, ids)


class Doubled(bhe.layers.BinaryCodeHashEmbedding):
    def call(self, ids):
        return 2 * super().call(ids)


class Unmasked(bhe.layers.BinaryCodeHashEmbedding):
    def compute_mask(self, ids, previous_mask=None):
        return None


class Around(keras.Model):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, ids):
        return self.inner(ids)


def in_a_branch(layer, ids):
    return tf.cond(tf.size(ids) > 1, lambda: layer(ids), lambda: -layer(ids))


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: Hiding(lambda layer, ids: layer(ids)),
        lambda: Hiding(in_a_branch),
        lambda: Doubled(2, name="hiding"),
        lambda: Unmasked(2, name="hiding"),
        lambda: layers.Lambda(bhe.hash_ids, output_shape=(3,), name="hiding"),
    ],
)
@pytest.mark.parametrize("is_subclassed", [False, True])
def test_a_custom_op_that_would_remain_is_refused_by_name(make_layer, is_subclassed):
    ids = keras.Input((3,), dtype="int64")
    model = Around(make_layer()) if is_subclassed else keras.Model(ids, make_layer()(ids))
    model(ASKED)
    with pytest.raises(ValueError, match=r'layer "hiding" cannot be frozen.* op Bhe'):
        bhe.freeze(model)


def test_a_model_that_does_more_than_look_up_is_refused():
    class Tied(Around):
        def call(self, ids):
            return tf.matmul(self.inner(ids), self.inner.embeddings, transpose_b=True)

    model = Tied(bhe.layers.HashEmbedding(2, num_bins=5, name="items"))
    model(ASKED)
    with pytest.raises(ValueError, match=r'"tied\w*" cannot be frozen.* \.embeddings of "items"'):
        bhe.freeze(model)


def test_inputs_that_cannot_be_guessed_are_checked_at_export(tmp_path):
    model = Around(Hiding(lambda layer, ids: layer(ids + tf.zeros([], tf.int16))))
    model(np.int16([1]))
    frozen = bhe.freeze(model)
    with pytest.raises(ValueError, match='layer "hiding" cannot be frozen'):
        frozen.export(tmp_path, input_signature=[tf.TensorSpec([None], tf.int16)])


def test_a_frozen_model_inside_one_that_trains():
    ids = keras.Input((3,), dtype="int64")
    live, teacher = dynamic(combiner="sum"), bhe.freeze(trained(subclassed))
    model, expected = keras.Model(ids, live(ids) + teacher(ids)), teacher(ASKED)
    model.compile("sgd", "mse")
    model.fit(TRAIN, np.ones((64, 6)), verbose=0)
    assert live.variable.size() > 0
    np.testing.assert_array_equal(teacher(ASKED), expected)
