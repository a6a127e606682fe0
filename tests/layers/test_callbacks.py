import keras
import numpy as np
import pytest
import tensorflow as tf

import tensorflow_bhe as bhe


def fit(layers, *callbacks):
    ids = keras.Input((), dtype="int64")
    model = keras.Model(ids, keras.layers.Add()([ids[:, None] * 0, *(x(ids) for x in layers)]))
    model.compile("sgd", "mse")
    return model.fit(np.arange(20), np.ones((20, 4)), 10, 2, 0, list(callbacks)).history


def test_stats_reach_the_history_tensorboard_and_later_callbacks(tmp_path):
    layers = [
        bhe.layers.AdaptiveEmbedding(4, "9KB", name="users"),
        bhe.layers.DynamicDimensionEmbedding(2, 2, name="items"),
    ]
    logger = keras.callbacks.CSVLogger(tmp_path / "log.csv")
    history = fit(layers, bhe.callbacks.EmbeddingStats(tmp_path / "board"), logger)
    assert history["users/step"] == history["items/step"] == [2, 4]
    assert history["users/keys_by_width/4"] == history["items/keys_by_width/1"] == [20, 20]
    assert history["users/bytes"][-1] == layers[0].stats()["bytes"]
    assert "users/training_bytes" in (tmp_path / "log.csv").read_text()

    [file] = (tmp_path / "board").iterdir()
    written = {}
    for event in tf.compat.v1.train.summary_iterator(str(file)):
        for value in event.summary.value:
            written.setdefault(value.tag, {})[event.step] = value.simple_value
    assert [*written.pop("users/values")] == [*written.pop("items/values")] == [0, 1]
    assert written == {k: dict(enumerate(v)) for k, v in history.items() if k != "loss"}


def test_a_model_without_a_table_is_refused():
    with pytest.raises(ValueError, match="drop the EmbeddingStats callback"):
        fit([bhe.layers.HashEmbedding(4, num_bins=3)], bhe.callbacks.EmbeddingStats())
