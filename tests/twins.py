"""A model of our layers, and its dense twin, in which only the rows that were read move."""

import keras
import numpy as np
import tensorflow as tf

import tensorflow_bhe as bhe

IDS = np.array([0, -1, 7, 2**24 + 1, 2**53 + 1, 2**63 - 1])
WIDTH = 2
LAYERS = {
    "dynamic": lambda name: bhe.layers.DynamicDimensionEmbedding(WIDTH, 1, name=name),
    # With room for all, each ID gets a whole row of its own at its first step.
    "adaptive": lambda name: bhe.layers.AdaptiveEmbedding(WIDTH, "16KB", name=name),
    "sparse": lambda name: bhe.layers.HashEmbedding(
        WIDTH, num_bins=5, sparse_updates=True, name=name
    ),
}


@keras.saving.register_keras_serializable("tests")
class DenseTable(keras.layers.Layer):
    """`rows` has the row of each of IDS."""

    def __init__(self, rows, count, **kwargs):
        super().__init__(**kwargs)
        self.rows, self.count = tuple(rows), count

    def build(self, _):
        self.matrix = self.add_weight((self.count, WIDTH), "zeros", name="embeddings")

    def reads(self, ids):
        found = tf.cast(tf.equal(ids[:, None], IDS), tf.float32)
        return found @ tf.one_hot(self.rows, self.count)

    def call(self, ids):
        return self.reads(ids) @ self.matrix

    def get_config(self):
        return super().get_config() | {"rows": self.rows, "count": self.count}


def model_of(layers):
    ids = keras.Input((), dtype="int64")
    joined = keras.layers.Concatenate()([layer(ids) for layer in layers])
    return keras.Model(ids, keras.layers.Dense(1, name="head")(joined))


def make(kinds):
    """Ours, in which every ID has been stored, and the twin, with the same values."""
    layers = [LAYERS[kind](f"table_{i}") for i, kind in enumerate(kinds)]
    ours = model_of(layers)
    ours.compile(keras.optimizers.SGD(0.1), "mse", run_eagerly=True)
    ours.train_on_batch(IDS, np.ones(len(IDS)))

    found = [np.unique(layer(IDS), axis=0, return_inverse=True) for layer in layers]
    # Each matrix has a size of its own, by which its slots are known.
    tables = [
        DenseTable(rows.ravel().tolist(), len(IDS) + i, name=f"table_{i}")
        for i, (_, rows) in enumerate(found)
    ]
    twin = model_of(tables)
    for table, (vectors, _) in zip(tables, found, strict=True):
        table.matrix.assign(np.pad(vectors, [(0, table.count - len(vectors)), (0, 0)]))
    twin.get_layer("head").set_weights(ours.get_layer("head").get_weights())
    return ours, twin


def tables_of(model):
    return [layer for layer in model.layers if layer.name.startswith("table_")]


def train_lazily(twin, ids, targets):
    optimizer = twin.optimizer
    if not optimizer.built:
        optimizer.build(twin.trainable_variables)
    kept = []
    for table in tables_of(twin):
        read = table.reads(ids).numpy().any(axis=0)
        own = [x for x in optimizer.variables if x.shape == table.matrix.shape]
        for accumulator in (x for x in own if "gradient_acc" in x.name):
            read |= accumulator.numpy().any(axis=1)
        moving = [table.matrix, *(x for x in own if "gradient_acc" not in x.name)]
        kept += [(x, x.numpy(), read[:, None]) for x in moving]
    twin.train_on_batch(ids, targets)
    for variable, before, read in kept:
        variable.assign(np.where(read, variable.numpy(), before))


def assert_agree(ours, twin, note=""):
    for own, dense in zip([*tables_of(ours), ours], [*tables_of(twin), twin], strict=True):
        np.testing.assert_allclose(own(IDS), dense(IDS), 2e-3, 2e-4, err_msg=note)
