"""A model with every kind of embedding. Run as a script, this saves it in the current folder.

tests/saved/version_1_objects is what the first release wrote. Never write over it.
"""

import pickle
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import tensorflow_bhe as bhe

IDS = np.array([[7, 2**60], [8, -42], [7, 9]])
STORAGES = (None, "float16", "int8")


def make_model():
    policy = bhe.FrequencyPolicy(update_every=2)
    own = keras.optimizers.Adagrad(0.5)
    embeddings = [
        bhe.layers.DynamicDimensionEmbedding(1, 2, policy=policy, optimizer=own, seed=3),
        bhe.layers.AdaptiveEmbedding(2, 300, num_features=2),
        bhe.layers.HashEmbedding(2, num_bins=8, sparse_updates=True),
        bhe.layers.BinaryCodeHashEmbedding(2, length=4, t=2),
    ]
    ids = keras.Input((2,), dtype="int64")
    model = keras.Model(ids, keras.layers.Concatenate()([each(ids) for each in embeddings]))
    model.compile(keras.optimizers.Adam(0.1), "mse")
    model.optimizer.build(model.trainable_variables)
    return model


def train(model):
    for _ in range(3):
        model.train_on_batch(IDS, np.ones((3, 2, 8)))
    return model(IDS).numpy()


if __name__ == "__main__":
    model = make_model()
    outputs = {"live": train(model)}
    tf.train.Checkpoint(model=model).write("live")
    variable = bhe.get_dynamic_dimension_embedding_variable("items", 1, 2, seed=1)
    variable.upsert([7], [[1.0, 2.0]])
    objects = {
        "model": model,
        "variable": variable,
        "export": variable.export(),
        "delta": variable.export_delta(None),
        "policy": bhe.FrequencyPolicy(beta=0.5),
        "column": bhe.sparse_column_with_dynamic_dimension_embedding("tags", tf.int64, 1, 9, 1, 2),
        "public": {name: getattr(bhe, name) for name in bhe.__all__ if callable(getattr(bhe, name))}
        | {name: getattr(bhe.layers, name) for name in bhe.layers.__all__},
    }
    for storage in STORAGES:
        frozen = objects[f"frozen_{storage}"] = bhe.freeze(model, storage)
        tf.train.Checkpoint(model=frozen).write(f"frozen_{storage}")
        outputs[f"frozen_{storage}"] = frozen(IDS).numpy()
    Path("objects.pickle").write_bytes(pickle.dumps(objects))
    np.savez("outputs.npz", **outputs, trained_on=train(model))
