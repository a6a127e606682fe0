"""Tables that are more than looked up: tied, subclassed, indexed, or kept in a config."""

import json
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import tensorflow_bhe as bhe

pytestmark = pytest.mark.cpu_only("the layers have their own tests")
register = keras.saving.register_keras_serializable("any_use")
IDS = np.random.default_rng(0).integers(60, size=(32, 3))
WORDS = [f"word {number}" for number in range(400)]


def reloaded(model, folder):
    model.save(folder / "model.keras")
    return keras.saving.load_model(folder / "model.keras")


def saved_config(folder):
    return zipfile.ZipFile(folder / "model.keras").read("config.json").decode()


@register
class Scaled(layers.Embedding):
    def build(self, input_shape=None):
        super().build(input_shape)
        self.scale = self.add_weight((self.output_dim,), "random_normal")

    def call(self, ids):
        return super().call(ids) * self.scale

    def norms(self):
        return ops.norm(self.embeddings, axis=1)


@register
class Tied(keras.Model):
    """It keeps the matrix under a second name, from its constructor on."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lookup = layers.IntegerLookup(vocabulary=np.arange(1, 60), name="lookup")
        self.table = layers.Embedding(60, 4, name="table")
        self.table.build()
        self.kernel = self.table.embeddings

    def call(self, ids):
        return ops.matmul(self.table(self.lookup(ids)), ops.transpose(self.kernel[1:]))


def functional(make):
    ids = keras.Input((3,), dtype="int64")
    return keras.Model(ids, make(ids))


def reversible(**options):
    if not hasattr(layers, "ReversibleEmbedding"):
        pytest.skip("this Keras has no ReversibleEmbedding")
    table = layers.ReversibleEmbedding(60, 4, **options)
    return functional(lambda ids: table(table(ids), reverse=True))


def gathered(ids):
    table = layers.Embedding(60, 4)
    return table(ids) * ops.take(table.embeddings, 59 - ids, axis=0)


@register
class Normalized(layers.Embedding):
    @property
    def embeddings(self):
        return ops.normalize(super().embeddings)


def reduced(ids):
    return pytest.importorskip("keras_rs").layers.EmbedReduce(60, 4, combiner="sqrtn")(ids)


MODELS = {
    "a second name": Tied,
    "a subclass": lambda: functional(
        lambda ids: layers.GlobalAveragePooling1D()(Scaled(60, 4, mask_zero=True)(ids))
    ),
    "a matrix of its own": lambda: functional(Normalized(60, 4)),
    "tied": lambda: reversible(logit_soft_cap=0.01, embeddings_regularizer="l2"),
    "untied": lambda: reversible(tie_weights=False),
    "a gather in a graph": lambda: functional(gathered),
    "EmbedReduce": lambda: functional(reduced),
}


@pytest.mark.parametrize("name", MODELS)
def test_with_exact_values_it_is_the_same_model(name, tmp_path):
    model = MODELS[name]()
    labels = np.ones_like(model(IDS))
    model.compile(keras.optimizers.Adam(0.05), "mse", run_eagerly=True)
    model.train_on_batch(IDS, labels)
    model.reset_metrics()
    small = reloaded(bhe.compress(model, "1/1", IDS, verbose=0), tmp_path)
    assert "values" in {weight.name for weight in small.weights}
    assert small.count_params() == model.count_params()
    assert "__tensor__" not in saved_config(tmp_path)
    losses = [each.train_on_batch(IDS, labels) for each in (model, small)]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    np.testing.assert_allclose(small(IDS), model(IDS), atol=1e-6)
    frozen = reloaded(bhe.freeze(small, "float16"), tmp_path)
    np.testing.assert_allclose(frozen(IDS), model(IDS), atol=1e-3)


class Sampled(keras.Model):
    def __init__(self, listed):
        super().__init__()
        self.table, self.listed = layers.Embedding(60, 4, name="table"), listed

    def call(self, ids):
        return ops.mean(self.table(ids), 1)

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        wanted = tf.nn.embedding_lookup(self.table.embeddings, y)
        weights = self.trainable_weights if self.listed else [self.table.embeddings]
        return tf.nn.l2_loss(wanted - y_pred) + tf.add_n(list(map(tf.nn.l2_loss, weights)))


@pytest.mark.parametrize("listed", [False, True])
def test_a_loss_may_read_the_matrix_but_not_a_list_of_weights(listed):
    (model := Sampled(listed)).compile("sgd")
    before = model.evaluate(IDS, IDS[:, 0], verbose=0)
    if listed:
        with pytest.raises(ValueError, match=r'list of weights of "table".*embeddings_regularizer'):
            bhe.compress(model, "1/3", (IDS, IDS[:, 0]), verbose=0)
    else:
        small = bhe.compress(model, "1/3", (IDS, IDS[:, 0]), verbose=0)
        assert small.evaluate(IDS, IDS[:, 0], verbose=0) == pytest.approx(before, 0.02)


def test_a_subclass_that_finds_its_matrix_by_its_place_is_refused():
    class First(Scaled):
        def call(self, ids):
            return ops.take(self.weights[0], ids, axis=0)

    with pytest.raises(ValueError, match="list of weights"):
        bhe.compress(functional(First(60, 4)), "1/1")


def test_a_subclass_keeps_its_class_and_methods():
    table = Scaled(60, 4)
    table.build()
    small = bhe.compress(table, "1/1", verbose=0)
    assert isinstance(small, Scaled)
    assert small.stats()["bytes"] == 60 * 4 * 4
    np.testing.assert_allclose(small.norms(), table.norms())


def test_rows_that_are_only_scored_get_bits_by_their_gradients(capsys):
    class Scorer(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = layers.Embedding(1000, 8, embeddings_initializer="normal", name="table")
            self.table.build()

        def call(self, queries):
            return ops.matmul(queries, ops.transpose(self.table.embeddings[-50:]))

    model, queries = Scorer(), np.random.default_rng(0).normal(size=(256, 8)) * ([1] * 3 + [0] * 5)
    wanted = model(queries).numpy()
    blind, told = (bhe.compress(model, "1/20", x, verbose=0)(queries) for x in (None, queries))
    assert np.var(told - wanted) < 0.2 * np.var(blind - wanted)


def test_a_vocabulary_stays_for_a_matrix_in_use_and_an_absorbed_one_has_none(capsys):
    (model := Tied())(IDS)
    bhe.compress(model, "1/1", IDS, verbose=2)
    assert '"lookup" stays, since the model uses the rows' in capsys.readouterr().out
    tower = functional(keras.Sequential([model.lookup, model.table], name="tower"))
    with pytest.raises(AttributeError, match="keep_vocabularies=True"):
        _ = bhe.compress(tower, 10**5, verbose=0).get_layer("tower").layers[1].embeddings


def test_a_catalogue_is_compressed_saved_and_not_updated(tmp_path):
    keras_rs = pytest.importorskip("keras_rs")
    vectors = tf.random.normal([60, 4])
    index = keras_rs.layers.BruteForceRetrieval(vectors, np.arange(60) * 3, k=4, name="index")
    queries = keras.Input((4,))
    model = keras.Model(queries, index(queries))
    small = reloaded(bhe.compress(model, "1/1", verbose=0), tmp_path)
    assert small.get_layer("index").stats()["keys"] == 60
    assert not small.trainable_weights
    for got, wanted in zip(small(vectors), model(vectors), strict=True):
        np.testing.assert_allclose(got, wanted, atol=1e-5)
    with pytest.raises(TypeError, match="update those of the original model"):
        small.get_layer("index").update_candidates(vectors)


@register
class Words(keras.Model):
    def __init__(self, words, start, use=None, **kwargs):
        super().__init__(**kwargs)
        self.words, self.start, self.use = words, start, use
        self.lookup = layers.StringLookup(vocabulary=words)
        initializer = keras.initializers.Constant(np.array(start))
        self.table = layers.Embedding(len(words) + 1, 2, embeddings_initializer=initializer)
        self.shift = float(np.mean(start)) if use == "mean" else 0.0
        self.names = layers.StringLookup(vocabulary=words, invert=True) if use == "names" else None

    def call(self, words):
        return self.table(self.lookup(words)) + self.shift

    def get_config(self):
        return {**super().get_config(), "words": self.words, "start": self.start, "use": self.use}


@pytest.mark.parametrize("use", [None, "mean", "names"])
def test_a_config_loses_the_table_and_the_vocabulary_unless_more_needs_them(use, tmp_path):
    start, words = (np.arange(802).reshape(401, 2) + 0.25).tolist(), tf.constant(WORDS[:9])
    model = Words(WORDS, start, use)
    wanted = model(words)
    loaded = bhe.compress(model, 10**5, words, verbose=0)
    for _ in range(2):
        loaded = reloaded(loaded, tmp_path)
        np.testing.assert_array_equal(loaded(words), wanted)
        text = json.dumps(json.loads(saved_config(tmp_path)))
        assert ("word 399" in text, "801.25" in text) == (use == "names", use == "mean")
    if use == "names":
        assert loaded.names([400]).numpy().tolist() == [b"word 399"]
    else:
        with pytest.raises(ValueError, match=r"\.words of .* was not saved"):
            len(loaded.words)


def shifted(model, vectors):
    return vectors - model.mean


@register
class Filled(keras.Layer):
    """It fills its table when it is built, and may use the matrix in one more way."""

    def __init__(self, start, use, **kwargs):
        super().__init__(**kwargs)
        self.start, self.use, self.table = start, use, layers.Embedding(150, 2)
        self.mean = float(np.mean(start)) if use == "helper" else 0.0
        self.columns = {"name": float(np.mean(start)) if use == "dict" else 0.0}
        default = float(np.mean(start)) if use == "default" else 0.0
        self.shift = layers.Lambda(lambda x, mean=default: x - mean)

    def build(self, _):
        self.table.build()
        self.table.set_weights([np.array(self.start)])

    def call(self, ids):
        return shifted(self, self.shift(self.table(ids))) - self.columns["name"]


@pytest.mark.parametrize("use", [None, "helper", "dict", "default"])
def test_a_matrix_that_build_assigns_leaves_the_file_unless_more_needs_it(use, tmp_path, capsys):
    model = functional(Filled((np.arange(300).reshape(150, 2) + 0.25).tolist(), use))
    loaded = reloaded(bhe.compress(model, "1/1", verbose=2), tmp_path)
    np.testing.assert_array_equal(loaded(IDS), model(IDS))
    assert ("299.25" in saved_config(tmp_path)) == bool(use)
    assert ("keeps an array of shape [150, 2]" in capsys.readouterr().out) == bool(use)


@register
class Graph(keras.Model):
    def __init__(self, start, centred, **kwargs):
        ids, initializer = keras.Input((3,), dtype="int64"), keras.initializers.Constant(start)
        vectors = layers.Embedding(150, 2, initializer)(ids)
        super().__init__(ids, vectors - float(np.mean(start) if centred else 1), **kwargs)
        self.start, self.centred = start, centred

    def get_config(self):
        return {"start": self.start, "centred": self.centred}


@pytest.mark.parametrize("centred", [False, True])
def test_a_constant_in_a_graph_keeps_the_matrix_that_it_came_from(centred, tmp_path):
    model = Graph((np.arange(300).reshape(150, 2) + 0.25).tolist(), centred)
    loaded = reloaded(bhe.compress(model, "1/1", verbose=0), tmp_path)
    np.testing.assert_array_equal(loaded(IDS), model(IDS))
    assert ("299.25" in saved_config(tmp_path)) == centred


def test_a_model_of_keras_2_is_told_what_to_do():
    tf_keras = pytest.importorskip("tf_keras")
    with pytest.raises(TypeError, match="needs Keras 3"):
        bhe.compress(tf_keras.Sequential([tf_keras.layers.Embedding(5, 2)]), "1/4")
