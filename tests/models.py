"""A layer in each kind of Keras model, and IDs that are easy to damage."""

import keras
import numpy as np

# Neighbours that a trip through float32, float64 or int32 would merge.
HARD_IDS = np.array([2**24, 2**24 + 1, 2**53, 2**53 + 1, -1, 0, 2**63 - 1, -(2**63)])


class Subclassed(keras.Model):
    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, ids):
        return self.layer(ids)


def functional(layer, shape=(), dtype="int64", **options):
    ids = keras.Input(shape, dtype=dtype, **options)
    return keras.Model(ids, layer(ids))


def sequential(layer):
    return keras.Sequential([keras.Input((), dtype="int64"), layer])
