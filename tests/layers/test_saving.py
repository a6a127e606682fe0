import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from tensorflow_bhe.layers import BinaryCodeHashEmbedding, HashEmbedding, QREmbedding

SAVED = Path(__file__).parents[1] / "saved"

MODELS = """
import keras, numpy as np, tensorflow as tf, tensorflow_bhe as bhe

IDS = np.array([[2**53 + 1, 0, 5], [-(2**63), 7, 0]])

def make_layers():
    return [
        bhe.layers.BinaryCodeHashEmbedding(4, length=12, t=4, fusion="lstm", mask_value=0, seed=9),
        keras.layers.GlobalAveragePooling1D(),
        keras.layers.Dense(1),
    ]

@keras.saving.register_keras_serializable("tests")
class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.embedding, self.pooling, self.dense = make_layers()

    def call(self, ids):
        return self.dense(self.pooling(self.embedding(ids)))

def make_models():
    ids = keras.Input((3,), dtype="int64")
    embedding, pooling, dense = make_layers()
    models = {
        "functional": keras.Model(ids, dense(pooling(embedding(ids)))),
        "sequential": keras.Sequential([keras.Input((3,), dtype="int64"), *make_layers()]),
        "subclassed": Subclassed(),
    }
    for model in models.values():
        model(IDS)
    return models

def train(model):
    model.fit(IDS, np.ones(2), shuffle=False, verbose=0)
    return model(IDS)
"""

SAVE = """
for name, model in make_models().items():
    model.compile("adam", "mse")
    np.save(f"{name}-saved", train(model))
    model.save(f"{name}.keras")
    model.save_weights(f"{name}.weights.h5")
    tf.train.Checkpoint(model).write(f"{name}-checkpoint")
    model.export(name, input_signature=[tf.TensorSpec((None, 3), tf.int64)], verbose=False)
    np.save(f"{name}-trained-on", train(model))
"""

LOAD = """
for (name, fresh), other in zip(make_models().items(), make_models().values()):
    loaded = keras.saving.load_model(f"{name}.keras")
    fresh.load_weights(f"{name}.weights.h5")
    tf.train.Checkpoint(other).read(f"{name}-checkpoint").expect_partial()
    served = tf.saved_model.load(name)
    np.save(f"{name}-loaded", [loaded(IDS), fresh(IDS), other(IDS), served.serve(IDS)])
    np.save(f"{name}-resumed", train(loaded))
"""


def test_every_way_of_saving_loads_in_a_new_process(python, tmp_path):
    python(MODELS + SAVE)
    python(MODELS + LOAD)
    for name in ("functional", "sequential", "subclassed"):
        saved, loaded, trained_on, resumed = (
            np.load(tmp_path / f"{name}-{stage}.npy")
            for stage in ("saved", "loaded", "trained-on", "resumed")
        )
        np.testing.assert_allclose(loaded, [saved] * 4, 1e-5)
        np.testing.assert_allclose(resumed, trained_on, 1e-5)
        assert not np.allclose(saved, trained_on)


COMMON = {
    "output_dim": 6,
    "fusion": "mean",
    "combiner": "sqrtn",
    "mask_value": 2**64 - 1,
    "embeddings_initializer": keras.initializers.Constant(3.0),
    "embeddings_regularizer": keras.regularizers.L1(0.5),
    "embeddings_constraint": keras.constraints.MaxNorm(2),
    "trainable": False,
}


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (BinaryCodeHashEmbedding, {"length": 9, "t": 2, "strategy": "skip", "shared_table": True}),
        (BinaryCodeHashEmbedding, {"seed": -4, "num_features": 2}),
        (BinaryCodeHashEmbedding, {"hashing": False}),
        (HashEmbedding, {"num_bins": np.int32(5), "num_hashes": 2, "seed": 4, "num_features": 2}),
        (QREmbedding, {"input_dim": 50, "num_remainders": 7}),
    ],
)
def test_the_config_holds_every_argument(cls, options):
    arguments = {**COMMON, **options}
    text = json.dumps(keras.saving.serialize_keras_object(cls(**arguments)))
    config = keras.saving.deserialize_keras_object(json.loads(text)).get_config()
    for name, value in arguments.items():
        assert config[name] == keras.saving.serialize_keras_object(value)


def test_pickle_and_an_exported_string_model(tmp_path):
    ids = keras.Input((None,), dtype="string")
    model = keras.Model(ids, HashEmbedding(3, num_bins=50, combiner="mean", mask_value="")(ids))
    batch = tf.constant([["a", "b", ""]])
    model.export(tmp_path, verbose=False)
    exported = tf.saved_model.load(tmp_path)
    np.testing.assert_array_equal(exported.serve(batch), model(batch))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(batch), model(batch))


def test_released_files_still_give_their_answers():
    record = json.loads((SAVED / "version_1.json").read_text())
    inputs = [tf.constant(record["integers"], tf.int64), tf.constant(record["strings"])]
    model = keras.saving.load_model(SAVED / "version_1.keras")
    exported = tf.saved_model.load(SAVED / "version_1_export")
    for call in (model, exported.serve):
        np.testing.assert_allclose(call(inputs), record["output"], 1e-5, 1e-6)
