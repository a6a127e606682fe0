"""A `tf.train.Checkpoint` finds an embedding wherever a model keeps it, with no optimizer."""

import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe

IDS = np.array([7, 2**60])


class Towers(keras.Model):
    def __init__(self, order="ab"):
        super().__init__()
        self.listed = [bhe.layers.DynamicDimensionEmbedding(4, 1), keras.layers.Dense(4)]
        self.named = {name: bhe.layers.HashEmbedding(4, num_bins=9) for name in order}
        self.nested = ([{3: bhe.layers.AdaptiveEmbedding(4, "64KB", trainable=False)}],)

    def call(self, ids):
        table, dense = self.listed
        parts = dense(table(ids)), self.named["a"](ids), self.named["b"](ids)
        return tf.concat([*parts, self.nested[0][0][3](ids)], 1)


def test_layers_in_containers_are_saved(tmp_path):
    model, loaded, unbuilt = Towers(), Towers("ba"), Towers()
    model.listed[0].variable.upsert(IDS, np.ones((2, 4)))
    model(IDS), loaded(IDS)
    path = tf.train.Checkpoint(model).write(tmp_path / "a")
    tf.train.Checkpoint(loaded).read(path).assert_consumed()
    np.testing.assert_array_equal(loaded(IDS), model(IDS))
    tf.train.Checkpoint(unbuilt).read(path).expect_partial()
    assert unbuilt.listed[0].variable.size() == 2


def test_a_sequential_model_that_is_not_built_is_saved(tmp_path):
    first, second = (bhe.layers.DynamicDimensionEmbedding(4, 1) for _ in range(2))
    first.variable.upsert(IDS, np.ones((2, 4)))
    path = tf.train.Checkpoint(keras.Sequential([first])).write(tmp_path / "a")
    tf.train.Checkpoint(keras.Sequential([keras.Input((), dtype="int64"), second])).read(path)
    assert second.variable.size() == 2


def test_a_checkpoint_that_reached_a_table_only_by_the_optimizer_still_matches(tmp_path):
    def holder():
        made = keras.Layer()
        made.tables = [bhe.layers.DynamicDimensionEmbedding(4, 1)]
        return made

    saved, loaded = holder(), holder()
    saved.tables[0].variable.upsert(IDS, np.ones((2, 4)))
    path = tf.train.Checkpoint(anchor=saved.trainable_weights[0]).write(tmp_path / "a")
    tf.train.Checkpoint(anchor=loaded.trainable_weights[0], m=loaded).read(path).assert_consumed()
    assert loaded.tables[0].variable.size() == 2


def test_a_set_is_refused(tmp_path):
    holder = keras.Layer()
    holder.tables = {bhe.layers.DynamicDimensionEmbedding(4, 1, name="items")}
    with pytest.raises(ValueError, match='"items" in the set tables'):
        tf.train.Checkpoint(holder).write(tmp_path / "a")
