"""Files of each format version of learned codes. They must never be made anew."""

from pathlib import Path

import keras
import numpy as np
import pytest
import shipping
import tensorflow as tf

import tensorflow_bhe as bhe

SAVED = Path(__file__).parents[1] / "saved"
IDS = np.array([[0, 1], [7, 299], [150, 42]])


@keras.saving.register_keras_serializable("tests")
class Words(keras.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.lookup = keras.layers.StringLookup(
            vocabulary=[*map(str, range(1, 200))], mask_token="0"
        )
        self.embedding = keras.layers.Embedding(201, 4, mask_zero=True)

    def call(self, ids):
        return self.embedding(self.lookup(tf.as_string(ids)))


@pytest.mark.parametrize("name", ["learned_version_1", "frozen_learned_version_1"])
def test_each_layout_and_each_kind_of_layer_answers_as_it_did(name):
    model = keras.saving.load_model(SAVED / f"{name}.keras")
    np.testing.assert_allclose(
        model(IDS), np.load(SAVED / "learned_version_1.npz")[name], atol=1e-5
    )
    kind = bhe.layers.LearnedCodeEmbedding
    assert sum(isinstance(each, kind) for each in model._flatten_layers()) == 10


@pytest.mark.parametrize("name", ["learned_version_2", "frozen_learned_version_2"])
def test_each_layout_of_version_2_and_shared_codes_answer_as_they_did(name):
    model = keras.saving.load_model(SAVED / f"{name}.keras")
    wanted = np.load(SAVED / "learned_version_2.npz")["outputs"]
    np.testing.assert_allclose(model(IDS), wanted, rtol=1e-5, atol=1e-5)


@keras.saving.register_keras_serializable("tests")
class Doubled(keras.layers.Embedding):
    def call(self, ids):
        return 2 * super().call(ids)


@keras.saving.register_keras_serializable("tests")
class Scorer(keras.Model):
    """Compressed, it has an absorbed vocabulary, a blank, a penalty, a host and a matrix in use."""

    def __init__(self, known, **kwargs):
        super().__init__(**kwargs)
        self.known, self.lookup = known, keras.layers.IntegerLookup(vocabulary=known)
        self.users = keras.layers.Embedding(300, 4, embeddings_regularizer="l2")
        self.items = Doubled(300, 4)

    def call(self, ids):
        queries = self.users(self.lookup(ids)) + self.items(ids)
        return keras.ops.matmul(queries, keras.ops.transpose(self.items.embeddings[:5]))

    def get_config(self):
        return {**super().get_config(), "known": self.known}


def test_a_model_with_a_host_and_a_blank_answers_as_it_did():
    model = keras.saving.load_model(SAVED / "hosts_version_1.keras")
    wanted = np.load(SAVED / "hosts_version_1.npz")
    np.testing.assert_allclose(model(IDS), wanted["outputs"], atol=1e-7)
    np.testing.assert_allclose(sum(model.losses), wanted["penalty"])
    with pytest.raises(TypeError, match="has absorbed the vocabulary"):
        model.users(IDS)


@pytest.mark.parametrize("how", ["keras", "checkpoint"])
def test_weights_without_a_gain_load_into_a_layer_that_has_one(how, tmp_path):
    old, new = (
        shipping.learned_version_1("some cells"),
        shipping.learned_version_1("some cells", gain=2**-6),
    )
    assert not np.allclose(new(IDS), old(IDS))
    if how == "checkpoint":
        tf.train.Checkpoint(layer=new).read(tf.train.Checkpoint(layer=old).write(tmp_path / "old"))
    else:
        saved, loading = (keras.Sequential([keras.Input((), dtype="int64"), x]) for x in (old, new))
        saved.save_weights(tmp_path / "old.weights.h5")
        loading.load_weights(tmp_path / "old.weights.h5")
    np.testing.assert_array_equal(new(IDS), old(IDS))
