"""What the tests of named features share, with the slow twin of their keys and pooling."""

import farmhash
import keras
import numpy as np
import tensorflow as tf

import tensorflow_bhe as bhe

WIDTH = 4
FEATURES = {
    "user": bhe.Feature(),
    "item": bhe.Feature(),
    "history": bhe.Feature("item", "mean", -1),
    "peaks": bhe.Feature("item", "max", -1),
    "city": bhe.Feature(mask_value=""),
}
KINDS = {
    "adaptive": lambda **options: bhe.layers.AdaptiveEmbedding(WIDTH, "64KB", **options),
    "dynamic": lambda **options: bhe.layers.DynamicDimensionEmbedding(WIDTH, 1, seed=0, **options),
    "code": lambda **options: bhe.layers.BinaryCodeHashEmbedding(
        WIDTH, length=16, t=8, embeddings_initializer=start(), **options
    ),
    "hash": lambda **options: bhe.layers.HashEmbedding(
        WIDTH, num_bins=999, embeddings_initializer=start(), sparse_updates=True, **options
    ),
}


def start():
    return keras.initializers.RandomUniform(-1, 1, seed=0)


def key(id_, space):
    """As docs/internals/formats.md has it."""
    origin = (farmhash.fingerprint64(space) + 2**63) % 2**64 - 2**63
    raised = ((farmhash.fingerprint64(id_) if isinstance(id_, str) else id_) + 2**47) % 2**64
    return (raised + (raised >> 48) * 0x9E3779B97F4B) % 2**48 - 2**47 + origin - (origin >> 15)


def read(plain, feature, name, ids, weights=None):
    """From a layer with no features, for nested lists of IDs. It is differentiable."""
    space, zeros = feature.space or name, tf.zeros(WIDTH)
    if not isinstance(ids, list):
        return zeros if ids == feature.mask_value else plain(np.array([key(ids, space)]))[0]
    pairs = list(zip(ids, weights or [None] * len(ids), strict=True))
    if feature.combiner is None or (ids and isinstance(ids[0], list)):
        return [read(plain, feature, name, *pair) for pair in pairs]
    kept = [(x, 1.0 if w is None else w) for x, w in pairs if x != feature.mask_value]
    if not kept:
        return zeros
    terms = tf.stack([read(plain, feature, name, x) * w for x, w in kept])
    if feature.combiner == "max":
        return tf.reduce_max(terms, 0)
    factors = np.array([w for _, w in kept])
    divisor = {"sum": 1, "mean": factors.sum(), "sqrtn": np.sqrt(factors @ factors)}
    return tf.reduce_sum(terms, 0) / float(divisor[feature.combiner])


def batch(size=8, seed=0, strings=True):
    random = np.random.default_rng(seed)
    ids = {name: random.integers(0, 20, size) for name in ("user", "item")}
    ids |= {name: random.integers(-1, 6, (size, 3)) for name in ("history", "peaks")}
    ids["history"][0] = ids["peaks"][0] = -1
    city = random.choice(["", "7", "Oslo"], size)
    ids["city"] = city.astype(object) if strings else bhe.numpy.string_keys(city)
    return {name: tf.constant(each) for name, each in ids.items()}


def labels(ids):
    return np.float32(ids["user"] % 2 - ids["item"] % 3)


def model_of(layer, ids=None):
    inputs = {
        name: keras.Input(x.shape[1:], dtype=x.dtype.name, name=name)
        for name, x in (ids or batch()).items()
    }
    joined = keras.layers.Concatenate()(list(layer(inputs).values()))
    model = keras.Model(inputs, keras.layers.Dense(1, kernel_initializer=start())(joined))
    model.compile(keras.optimizers.Adagrad(0.3), "mse")
    return model


def trained(kind, steps=5):
    model = model_of(KINDS[kind](features=FEATURES, name="ids"))
    for seed in range(steps):
        model.train_on_batch(ids := batch(64, seed), labels(ids))
    return model
