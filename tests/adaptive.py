"""What the tests of the adaptive layer share, with the slow twin of its lookup."""

import keras
import numpy as np
import reference
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe._ops.native import ops


def make(width=4, memory=1000, **options):
    return bhe.layers.AdaptiveEmbedding(width, memory, **options)


def skewed(*shape, seed=0):
    return np.random.default_rng(seed).zipf(1.3, shape)


def once(*shape, seed=0):
    """IDs that never recur."""
    return np.random.default_rng(seed).integers(0, 2**63, shape)


def flat(*shape, seed=0):
    """Too many IDs for a small budget, which all recur equally often."""
    return np.random.default_rng(seed).choice(once(3000, seed=99), shape)


def moving(width=4, memory=1000):
    """A layer whose budget is on its way to narrow rows, so that they are unequally loaded."""
    layer = make(width, memory)
    step = stepper(layer)
    for batch in flat(500, 64):
        step(batch)
        if int(layer.stats()["shared_bytes"]) > 0.35 * memory:
            return layer
    raise AssertionError("it never got narrow rows")


def stepper(layer, optimizer=None):
    """A training step that draws each value of an ID towards a target of its own."""
    optimizer = optimizer or keras.optimizers.Adagrad(0.1)
    optimizer.build(layer.trainable_variables)

    @tf.function(reduce_retracing=True)
    def step(ids):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(layer(ids) - targets(ids, layer.output_dim))) / 2
        optimizer.apply(tape.gradient(loss, layer.trainable_variables), layer.trainable_variables)

    return step


def targets(ids, width):
    return tf.sin(tf.cast(ids % 1000, tf.float32)[..., None] + tf.range(width, dtype=tf.float32))


def trained(layer, batches, optimizer=None):
    step = stepper(layer, optimizer)
    for batch in batches:
        step(batch)
    return layer


class Twin:
    """A copy of what a layer stores."""

    def __init__(self, layer):
        counts, hashes, values, self.wide, self.narrow, self.seed, _, self.places = (
            part.numpy() for part in ops.bhe_budget_pack(layer._table.resource_handle)
        )
        rows = np.split(values, np.cumsum(np.repeat(layer.widths, counts)))[:-1]
        self.own = dict(zip(hashes.view(np.uint64).tolist(), rows, strict=True))

    def hash(self, id_):
        return reference.hash_id(id_, int(self.seed))

    def own_row(self, id_):
        return self.own.get(self.hash(id_), np.zeros(0, np.float32))

    def narrow_row(self, draw):
        """As docs/internals/formats.md has it."""
        places, rows = int(self.places), len(self.narrow) // 3
        shift = max(k for k in range(33) if -(-places // 2**k) >= rows)
        place, split = draw * places >> 32, rows - -(-places // 2 ** (shift + 1))
        return min(place >> shift, (place >> shift + 1) + split)

    def shared_rows(self, id_):
        hash_, wide, narrow = self.hash(id_), len(self.wide) // 2, len(self.narrow) // 3
        draws = [reference.fmix64(hash_ + block + 1) >> 32 for block in range(3 if narrow else 0)]
        return (
            [block * wide + (hash_ >> 8 * block) % wide for block in range(2)],
            [block * narrow + self.narrow_row(draw) for block, draw in enumerate(draws)],
        )

    def read(self, id_):
        wide, narrow = self.shared_rows(id_)
        vector, own = self.wide[wide].sum(0), self.own_row(id_)
        vector[0] += self.narrow[narrow].sum()
        vector[: len(own)] = own
        return vector
