"""Files of each format version of learned codes. They must never be made anew."""

from pathlib import Path

import keras
import numpy as np
import pytest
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
