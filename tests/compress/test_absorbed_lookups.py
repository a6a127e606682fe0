"""An absorbed vocabulary leaves no row numbers, and nothing may be taken for them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from coded import lookups_in
from keras import layers, ops

import tensorflow_bhe as bhe

ITEMS = np.random.default_rng(0).permutation(50) + 1
ASKED = np.array([3, 9, 1000])


@keras.saving.register_keras_serializable("tests")
class Catalogue(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lookup = layers.IntegerLookup(vocabulary=ITEMS.tolist(), name="lookup")
        self.other_lookup = layers.IntegerLookup(vocabulary=sorted(ITEMS.tolist()), name="other")
        self.items, self.others = layers.Embedding(51, 4, name="items"), layers.Embedding(51, 4)

    def call(self, ids):
        vectors = self.items(inputs=self.lookup(ids)) + self.others(self.other_lookup(ids))
        return vectors * self.items.input_dim


@pytest.fixture(scope="module")
def copies(tmp_path_factory):
    (model := Catalogue())(ASKED)
    small = bhe.compress(model, "1MB", verbose=0)
    small.save(path := tmp_path_factory.mktemp("catalogue") / "small.keras")
    kept = bhe.compress(model, "1MB", keep_vocabularies=True, verbose=0)
    return model, kept, [small, keras.saving.load_model(path), bhe.freeze(small)]


USES = {
    "rows": lambda model: model.items(ops.arange(51)),
    "rows in a graph": lambda model: tf.function(model.items)(tf.range(51)),
    "another lookup's rows": lambda model: model.items(model.other_lookup(ASKED)),
    "an index": lambda model: ops.take(ops.arange(51), model.lookup(ASKED)),
    "an index of NumPy": lambda model: np.arange(51)[np.asarray(model.lookup(ASKED))],
    "numpy": lambda model: model.lookup(ASKED).numpy(),
    "a comparison": lambda model: model.lookup(ASKED) == 0,
    "a slice": lambda model: model.lookup(ASKED)[1:],
    "the vocabulary": lambda model: model.lookup.get_vocabulary(),
}


@pytest.mark.parametrize("use", USES)
def test_any_other_use_is_refused_and_the_named_fix_works(copies, use):
    model, kept, absorbed = copies
    for each in absorbed:
        with pytest.raises(
            (TypeError, AttributeError), match=r'"(lookup|other)".*keep_vocabularies'
        ):
            USES[use](each)
    np.testing.assert_array_equal(USES[use](kept), USES[use](model))


def test_the_lookup_and_its_embedding_still_work_together(copies):
    model, kept, absorbed = copies
    assert len(lookups_in(kept)) == 2
    for each in absorbed:
        assert lookups_in(each) == []
        np.testing.assert_array_equal(each(ASKED), model(ASKED))
        np.testing.assert_array_equal(
            each.items(each.lookup([3, 9])), model.items(model.lookup([3, 9]))
        )
        with pytest.raises(TypeError, match=r'call "lookup" on the raw IDs first'):
            each.items(ASKED)
        with pytest.raises(TypeError, match="the IDs are sparse"):
            each.lookup(tf.sparse.from_dense(ASKED))


def test_code_that_asks_whether_the_rows_are_ragged_takes_the_same_branch():
    class Padding(Catalogue):
        def call(self, ids):
            rows = self.lookup(ids)
            return self.items(rows.to_tensor() if isinstance(rows, tf.RaggedTensor) else rows)

    model, bags = Padding(), tf.ragged.constant([[3, 9], [4]], tf.int64)
    model(bags)
    small = bhe.compress(model, "1MB", bags, layers=["items"], verbose=0)
    np.testing.assert_array_equal(small(bags), model(bags))


@keras.saving.register_keras_serializable("tests")
class Towers(keras.Model):
    def __init__(self, strings, **kwargs):
        super().__init__(**kwargs)
        self.strings = strings
        make = layers.StringLookup if strings else layers.IntegerLookup
        lookup = make(vocabulary=_large_ids(strings).numpy().tolist())
        self.tower = keras.Sequential([lookup, layers.Embedding(51, 4)])

    def call(self, ids):
        return self.tower(ids)

    def get_config(self):
        return {"strings": self.strings}


def _large_ids(strings):
    ids = tf.constant(10**9 + ITEMS)
    return tf.strings.as_string(ids) if strings else ids


@pytest.mark.parametrize("strings", [False, True])
def test_a_tower_without_an_input_loads_with_the_type_of_its_ids(strings, tmp_path):
    model, ids = Towers(strings), _large_ids(strings)
    expected = model(ids)
    bhe.compress(model, "1MB", ids, verbose=0).save(tmp_path / "small.keras")
    loaded = keras.saving.load_model(tmp_path / "small.keras")
    assert lookups_in(loaded) == []
    np.testing.assert_array_equal(loaded(ids), expected)


def test_the_lookup_of_a_text_vectorization_stays(capsys, tmp_path):
    text = layers.TextVectorization(vocabulary=["a", "b"], split=None, name="text")
    model = keras.Sequential([keras.Input((1,), dtype="string"), text, layers.Embedding(4, 2)])
    bhe.compress(model, "1MB").save(tmp_path / "small.keras")
    assert 'stays, since it is a part of "text"' in capsys.readouterr().out
    words = tf.constant([["b"], ["new"]])
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "small.keras")(words), model(words)
    )
