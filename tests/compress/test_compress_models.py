"""What `compress` keeps of each kind of model. With room for exact values, that is everything."""

import pickle

import coded
import keras
import numpy as np
import pytest
import tensorflow as tf
from coded import lookups_in
from keras import layers

import tensorflow_bhe as bhe

WORDS = [f"word {number}" for number in range(300)]
RANDOM = np.random.default_rng(0)
ROWS = RANDOM.integers(0, 300, (64, 5)) * (RANDOM.random((64, 5)) < 0.7)
TEXT = tf.constant(np.array(["", *WORDS[1:290], *["new"] * 10])[ROWS])
LABELS = RANDOM.random((64, 1)).astype("float32")


def compress(model, memory="1MB", *arguments, **options):
    return bhe.compress(model, memory, *arguments, verbose=0, **options)


def assert_same(made, model, x):
    np.testing.assert_allclose(made(x), model(x), atol=1e-6)


def reloaded(model, tmp_path):
    model.save(tmp_path / "model.keras")
    return keras.saving.load_model(tmp_path / "model.keras")


def pooled(lookup, dtype, mask_zero=True):
    ids = keras.Input((5,), dtype=dtype)
    embedding = layers.Embedding(lookup.vocabulary_size(), 4, mask_zero=mask_zero, name="words")
    vectors = embedding(lookup(ids))
    return keras.Model(ids, [layers.GlobalAveragePooling1D()(vectors), vectors])


@keras.saving.register_keras_serializable("tests")
class Tower(keras.Model):
    def __init__(self, late=False, temperature=1, **kwargs):
        super().__init__(**kwargs)
        self.late, self.lookup = late, layers.StringLookup(vocabulary=WORDS, mask_token="")
        self.tables = {} if late else {"words": layers.Embedding(302, 4, mask_zero=True)}
        self.temperature = temperature
        self.pool, self.dense = layers.GlobalAveragePooling1D(), layers.Dense(1)

    def build(self, shape):
        if not self.tables:
            self.tables["words"] = layers.Embedding(302, 4, mask_zero=True)
            self.tables["words"].build()
        self.dense.build((None, 4))

    def get_config(self):
        return {**super().get_config(), "late": self.late, "temperature": self.temperature}

    def call(self, words):
        assert self.tables["words"].mask_zero
        return self.dense(self.pool(self.tables["words"](self.lookup(words)))) / self.temperature


@pytest.mark.parametrize("memory", ["1/1", "1/4"])
def test_a_stock_embedding_keeps_its_mask_its_padding_and_its_ways_with_ids(memory):
    model = keras.Sequential([keras.Input((5,)), layers.Embedding(300, 4, mask_zero=True)])
    small = compress(model, memory)
    ids = np.array([[0.0, 1.7, -1, -300, 299]])
    before, after = model(ids), small(ids)
    assert coded.weight_bytes(small) <= 4800 * eval(memory)
    np.testing.assert_array_equal(after._keras_mask, before._keras_mask)
    np.testing.assert_array_equal(after[0, 0], before[0, 0])
    np.testing.assert_array_equal(after[0, 1:3], small(np.array([[1, 299, 0, 0, 0]]))[0, :2])
    assert np.array_equal(after, before) == (memory == "1/1")
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)300.*use 0 to 299"):
        small(np.array([[0, 1, 2, 3, 300]]))


@pytest.mark.parametrize("data", [None, TEXT])
def test_a_string_lookup_is_absorbed_with_its_mask(data, tmp_path):
    model = pooled(layers.StringLookup(vocabulary=WORDS, mask_token=""), "string")
    small = compress(model, "1MB", data)
    for each in small, reloaded(small, tmp_path), bhe.freeze(small):
        assert lookups_in(each) == []
        for made, original in zip(each(TEXT), model(TEXT), strict=True):
            np.testing.assert_array_equal(made, original)
    assert b"word 1" not in (tmp_path / "model.keras").read_bytes()


@pytest.mark.parametrize(
    ("options", "mask_zero"), [({"mask_token": 0}, True), ({"mask_token": 0}, False), ({}, False)]
)
def test_an_integer_lookup_is_absorbed(options, mask_zero):
    vocabulary = (np.arange(1, 300) * -(2**50)).tolist()
    model = pooled(layers.IntegerLookup(vocabulary=vocabulary, **options), "int64", mask_zero)
    ids = ROWS * -(2**50)
    small = compress(model)
    assert lookups_in(small) == []
    np.testing.assert_array_equal(small(ids)[0], model(ids)[0])


def _with_two_uses():
    words = keras.Input((5,), dtype="string")
    rows = layers.StringLookup(vocabulary=WORDS, name="lookup")(words)
    counts = keras.ops.cast(rows, "float32")[..., None]
    return keras.Model(words, layers.Embedding(301, 4)(rows) + counts)


@keras.saving.register_keras_serializable("tests")
class DropRows(keras.Layer):
    def call(self, rows, training=False):
        return rows * tf.cast(rows % 2 == 0, rows.dtype) if training else rows


def _with_a_use_in_training():
    lookup = layers.StringLookup(vocabulary=WORDS, name="lookup")
    stack = [keras.Input((5,), dtype="string"), lookup, DropRows(), layers.Embedding(301, 4)]
    return keras.Sequential(stack)


def _with_rows_from_elsewhere():
    words, embedding = keras.Input((5,), dtype="string"), layers.Embedding(301, 4)
    rows = layers.StringLookup(vocabulary=WORDS, name="lookup")(words)
    return keras.Model(words, embedding(rows) + embedding(layers.Hashing(301)(words)))


def _with_an_inner_model_that_casts():
    inner = keras.Sequential([keras.Input((5,), dtype="int32"), layers.Embedding(301, 4)])
    lookup = layers.StringLookup(vocabulary=WORDS, name="lookup")
    return keras.Sequential([keras.Input((5,), dtype="string"), lookup, inner])


def _with_several_rows_for_unknown_words():
    lookup = layers.StringLookup(vocabulary=WORDS[:9], num_oov_indices=50, name="lookup")
    return keras.Sequential([keras.Input((5,), dtype="string"), lookup, layers.Embedding(59, 4)])


def _with_no_row_for_unknown_words():
    lookup = layers.StringLookup(vocabulary=["", "new", *WORDS], num_oov_indices=0, name="lookup")
    return keras.Sequential([keras.Input((5,), dtype="string"), lookup, layers.Embedding(302, 4)])


def _with_unknown_words_masked():
    model = pooled(layers.StringLookup(vocabulary=WORDS, name="lookup"), "string")
    return keras.Model(model.input, model.output[0])


@pytest.mark.parametrize(
    "make",
    [
        _with_two_uses,
        _with_a_use_in_training,
        _with_rows_from_elsewhere,
        _with_an_inner_model_that_casts,
        _with_several_rows_for_unknown_words,
        _with_no_row_for_unknown_words,
        _with_unknown_words_masked,
    ],
)
def test_a_lookup_that_cannot_be_absorbed_stays_and_the_report_says_so(make, capsys, tmp_path):
    model = make()
    small = bhe.compress(model, "1MB")
    assert 'The vocabulary of "lookup" stays, since' in capsys.readouterr().out
    assert (lookups_in(small), len(coded.codes_in(small))) == (["lookup"], 1)
    assert_same(small, model, TEXT)
    assert_same(reloaded(small, tmp_path), model, TEXT)


def test_a_shared_layer_stays_shared_over_dense_and_ragged_ids():
    inputs = {"item": keras.Input((), dtype="string")}
    inputs["history"] = keras.Input((None,), dtype="string", ragged=True)
    lookup, embedding = layers.StringLookup(vocabulary=WORDS), layers.Embedding(301, 4)
    model = keras.Model(inputs, {name: embedding(lookup(x)) for name, x in inputs.items()})
    x = {"item": TEXT[:, 0], "history": tf.RaggedTensor.from_tensor(TEXT, padding="")}
    small = compress(model, "1MB", x)
    assert (lookups_in(small), len(coded.codes_in(small))) == ([], 1)
    np.testing.assert_array_equal(small(x)["item"], model(x)["item"])
    np.testing.assert_array_equal(small(x)["history"].values, model(x)["history"].values)


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize("nested", [False, True])
def test_a_subclassed_model_is_absorbed_saved_loaded_and_trained_on(late, nested, tmp_path):
    model = Tower(late=late)
    model(TEXT)
    if nested:
        model = keras.Sequential([keras.Input((5,), dtype="string"), model])
    model.compile("adam", "mse", metrics=["mae"])
    small = compress(model, "1MB", (TEXT, LABELS) if late else None)
    assert isinstance(small, type(model))
    frozen = reloaded(bhe.freeze(small), tmp_path)
    for each in (
        frozen,
        pickle.loads(pickle.dumps(small)),
        reloaded(reloaded(small, tmp_path), tmp_path),
    ):
        assert (lookups_in(each), len(coded.codes_in(each))) == ([], 1)
        assert_same(each, model, TEXT)
    before = each.evaluate(TEXT, LABELS, verbose=0)
    assert before == pytest.approx(model.evaluate(TEXT, LABELS, verbose=0))
    each.fit(TEXT, LABELS, epochs=3, verbose=0)
    assert each.evaluate(TEXT, LABELS, verbose=0)[0] < before[0]


def test_a_subclassed_model_saves_what_has_changed_since_it_was_compressed(tmp_path):
    (model := Tower())(TEXT)
    small = compress(model)
    small.temperature = 0.5
    np.testing.assert_allclose(reloaded(small, tmp_path)(TEXT), 2 * model(TEXT), atol=1e-6)


OURS = {
    "binary code": lambda: bhe.layers.BinaryCodeHashEmbedding(4, length=8, t=4, fusion="lstm"),
    "hash": lambda: bhe.layers.HashEmbedding(
        4, num_bins=99, num_hashes=2, num_features=5, mask_value=0, sparse_updates=True
    ),
    "qr": lambda: bhe.layers.QREmbedding(4, input_dim=300, num_remainders=20, combiner="mean"),
    "adaptive": lambda: bhe.layers.AdaptiveEmbedding(4, "2KB", num_features=5, mask_value=0),
    "dynamic": lambda: bhe.layers.DynamicDimensionEmbedding(2, 2, combiner="sqrtn", mask_value=0),
}


def trained(*embeddings):
    ids = keras.Input((5,), dtype="int64")
    vectors = layers.Concatenate()([layers.Flatten()(each(ids)) for each in embeddings])
    model = keras.Model(ids, layers.Dense(1, "leaky_relu", kernel_regularizer="l2")(vectors))
    model.compile(keras.optimizers.Adagrad(0.1), "mse")
    model.fit(ROWS, LABELS, epochs=2, verbose=0)
    return model


@pytest.mark.parametrize("kind", OURS)
def test_each_layer_of_this_package(kind, tmp_path):
    model = trained(layer := OURS[kind]())
    exact = compress(model, "1MB", (ROWS, LABELS))
    for each in exact, reloaded(exact, tmp_path), reloaded(bhe.freeze(exact), tmp_path):
        assert_same(each, model, ROWS)
    assert exact.evaluate(ROWS, LABELS, verbose=0) == pytest.approx(
        model.evaluate(ROWS, LABELS, verbose=0)
    )
    small = compress(model, 800, (ROWS, LABELS), epochs=1)
    made = small.get_layer(layer.name)
    assert made.stats()["bytes"] == coded.weight_bytes(made) <= 800


def test_an_adaptive_layer_needs_data_once_ids_share_its_rows():
    with pytest.raises(ValueError, match=r"lists only the .* pass data"):
        compress(trained(bhe.layers.AdaptiveEmbedding(4, 400)))
    roomy = trained(bhe.layers.AdaptiveEmbedding(4, "64KB"))
    assert_same(compress(roomy), roomy, ROWS)


def test_a_variable_keeps_its_blocknums_and_its_own_counts():
    items = bhe.get_dynamic_dimension_embedding_variable("items", 2, 2)
    keys, vectors = coded.table(3000, 4)
    counts = np.where(np.arange(3000) < 30, 1000, 1)
    items.upsert(keys, vectors, frequencies=counts)
    read = bhe.embedding_lookup(compress(items, "1/30"), keys, blocknums=2).numpy()
    assert coded.error(read[:30], vectors[:30]) < coded.error(read[30:], vectors[30:]) / 4

    exact, bags = compress(items), tf.ragged.constant([keys[:2], keys[2:3]])
    for look_up, ids in (bhe.embedding_lookup, keys[:3]), (bhe.embedding_lookup_sparse, bags):
        made, original = (look_up(each, ids, blocknums=[0, 1, 2]) for each in (exact, items))
        np.testing.assert_allclose(made, original, rtol=1e-6)


def test_a_column_and_an_empty_table():
    make = bhe.sparse_column_with_dynamic_dimension_embedding
    column, empty = (make("a", embedding_block_dimension=2, embedding_block_num=2) for _ in "12")
    words = {"a": keras.Input((5,), dtype="string")}
    column.variable.upsert(["new", *WORDS], RANDOM.random((301, 4)))
    small = compress(keras.Model(words, [column(words), empty(words)]))
    np.testing.assert_allclose(small({"a": TEXT})[0], column({"a": TEXT}), rtol=1e-6)
    assert not np.any(small({"a": TEXT})[1])


def test_layers_that_are_not_named_are_copied_and_train_apart(tmp_path):
    others = [OURS[kind]() for kind in ("hash", "adaptive", "dynamic")]
    model = trained(layers.Embedding(300, 4, name="stock"), *others)
    before = model(ROWS)
    small = compress(model, "1MB", (ROWS, LABELS), layers=["stock"])
    assert_same(small, model, ROWS)
    small.fit(ROWS, LABELS, verbose=0)
    for each in others:
        assert not np.array_equal(small.get_layer(each.name)(ROWS), each(ROWS))
    np.testing.assert_array_equal(model(ROWS), before)

    smaller = compress(small, "1MB", ROWS)
    assert len(coded.codes_in(smaller)) == 4
    assert_same(reloaded(smaller, tmp_path), small, ROWS)


@pytest.mark.parametrize("change", ["mixed_bfloat16", "int8", "lora"])
def test_an_embedding_that_keras_has_changed(change):
    embedding = layers.Embedding(300, 4, dtype=change if "mixed" in change else None)
    model = keras.Sequential([keras.Input((5,), dtype="int32"), embedding])
    if change == "int8":
        embedding.quantize("int8")
    if change == "lora":
        embedding.enable_lora(2, b_initializer="ones")
    read = compress(model)(ROWS)
    assert read.dtype == model(ROWS).dtype
    np.testing.assert_array_equal(read, model(ROWS))


def test_the_export_answers_without_this_package(python, tmp_path):
    model = Tower()
    model(TEXT)
    small = compress(model, "1/4")
    small.export(
        tmp_path / "export", input_signature=[tf.TensorSpec([None, 5], tf.string)], verbose=0
    )
    words = ["word 3", "", "new", "word 9", ""]
    printed = python(
        "import sys, tensorflow as tf; served = tf.saved_model.load('export')\n"
        f"print(float(served.serve([{words}])[0, 0]), 'tensorflow_bhe' in sys.modules)"
    )
    assert float(printed.split()[0]) == pytest.approx(float(small(tf.constant([words]))[0, 0]))
    assert printed.split()[1] == "False"


def test_freeze_warns_that_a_stock_embedding_stays(recwarn):
    model = keras.Sequential([keras.Input(()), layers.Embedding(9, 2, name="stock")])
    bhe.freeze(model)
    assert not [each for each in recwarn if "compress" in str(each.message)]
    with pytest.warns(UserWarning, match=r'"stock" as it is.*bhe\.compress'):
        bhe.freeze(model, "int8")
