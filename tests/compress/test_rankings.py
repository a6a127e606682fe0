"""Models that rank: how they are recognized, and what that is worth."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

import tensorflow_bhe as bhe
from tensorflow_bhe._compress.data import Data
from tensorflow_bhe._compress.selection import find_sources
from tensorflow_bhe._compress.survey import Survey

SOFTMAX = keras.losses.SparseCategoricalCrossentropy(from_logits=True)


class Towers(keras.Model):
    def __init__(self, users, items, head):
        super().__init__()
        self.users = layers.Embedding(*users.shape, weights=[users])
        self.items = layers.Embedding(*items.shape, weights=[items])
        self.head = head

    def call(self, ids):
        return self.head(self.users(ids), self.items)


def towers(head, loss=None, users=300, items=200, width=8):
    random = np.random.default_rng(0)
    model = Towers(*(random.normal(size=(count, width)) for count in (users, items)), head)
    model(np.arange(2))
    model.compile(loss=loss)
    return model


def products(queries, items):
    return ops.matmul(queries, ops.transpose(items.embeddings))


def in_batch(queries, items, tower=lambda x: x):
    candidates = tower(items(ops.arange(ops.shape(queries)[0])))
    return ops.matmul(queries, ops.transpose(candidates))


BIAS = np.linspace(-3, 3, 200, dtype=np.float32)
# Each head has its loss, and what is found: the whole table, a matrix of candidates, or nothing.
HEADS = {
    "a tied softmax": (products, SOFTMAX, "table"),
    "no loss": (products, None, "table"),
    "einsum": (lambda q, x: tf.einsum("bd,nd->bn", q, x.embeddings), SOFTMAX, "table"),
    "sequences": (lambda q, x: products(q[:, None], x)[:, 0], SOFTMAX, "table"),
    "probabilities": (
        lambda q, x: ops.softmax(products(q, x)),
        "sparse_categorical_crossentropy",
        "table",
    ),
    "top k": (lambda q, x: ops.top_k(products(q, x), 5)[1], None, "table"),
    "in a batch": (in_batch, SOFTMAX, "table"),
    "a deep tower": (lambda q, x: in_batch(q, x, ops.tanh), SOFTMAX, "matrix"),
    "cosines": (lambda q, x: q @ ops.transpose(ops.normalize(x.embeddings)), SOFTMAX, "matrix"),
    "a bag": (lambda q, x: (q @ np.ones((64, 200), "f")) @ x.embeddings, None, None),
    "ratings": (products, lambda y, scores: ops.mean(ops.square(scores), 1), None),
    "attention": (
        lambda q, x: ops.softmax(products(q, x)) @ np.ones((200, 200), "f"),
        SOFTMAX,
        None,
    ),
}


def rankings_of(model):
    data = Data.of((np.arange(100), np.arange(100)))
    return Survey(model, find_sources(model, None), data, 0, False)._found.rankings


@pytest.mark.parametrize("name", HEADS)
def test_a_ranking_is_found_where_there_is_one(name):
    head, loss, wanted = HEADS[name]
    found = [
        "table" if x.table else "matrix"
        for x in rankings_of(towers(head, loss, width=64 if name == "a bag" else 8))
    ]
    assert found == ([wanted] if wanted else [])


def test_the_scale_and_the_bias_of_the_logits_are_followed():
    model = towers(lambda q, x: (20 * BIAS - products(q, x)) / 0.5, SOFTMAX)
    small = bhe.compress(model, "1/8", (np.arange(300), np.arange(300) % 200), verbose=0)
    errors = np.square(small.items.embeddings - model.items.embeddings).sum(axis=1)
    # Only the items with a high bias ever come first.
    assert errors[-20:].mean() < errors[:100].mean() / 10


def overlap(model, small, users):
    best = [
        np.argsort(-np.asarray(products(x.users(users), x.items)))[:, :10] for x in (model, small)
    ]
    return np.mean([len(np.intersect1d(*pair)) for pair in zip(*best, strict=True)]) / 10


def test_data_keeps_more_of_the_top_than_the_vectors_alone_do():
    """Most items are never near the top, and each region's are told apart by other directions."""
    random = np.random.default_rng(0)
    centers, directions = random.normal(size=(12, 16)), random.normal(size=(12, 3, 16))

    def vectors(count):
        regions = random.integers(12, size=count)
        return (
            centers[regions]
            + np.einsum("nk,nkd->nd", random.normal(size=(count, 3)), directions[regions]) / 4
        )

    items = vectors(4000) * random.uniform(0.5, 1, (4000, 1))
    (model := Towers(vectors(2000), items, products))(users := np.arange(2000))
    blind, seeing = (bhe.compress(model, "1/25", data, verbose=0) for data in (None, users))
    assert overlap(model, seeing, users[:300]) > overlap(model, blind, users[:300]) + 0.1


def test_a_large_catalogue_is_never_scored_whole():
    scored = []

    def head(queries, items):
        logits = products(queries, items)
        # As an assertion or a metric does, this would keep the logits in a tf.function.
        tf.numpy_function(lambda x: scored.append(len(x)), [logits], [])
        return logits

    model, ids = towers(head, SOFTMAX, items=9000, width=2), np.arange(300)
    scored.clear()
    small = bhe.compress(model, "1/2", (ids, ids), verbose=0)
    assert not scored
    assert overlap(model, small, ids) > 0.8


def test_a_lookup_in_a_branch_and_a_masked_item_are_weighed_like_any_other():
    mask = np.where(np.arange(200), 0, -np.inf).astype(np.float32)

    class Branching(Towers):
        def call(self, ids):
            queries = tf.cond(tf.size(ids) > 0, lambda: self.users(ids), lambda: -self.users(ids))
            return products(queries, self.items) + mask

    random, ids = np.random.default_rng(0), np.arange(200)
    (model := Branching(*random.normal(size=(2, 200, 8)), None))(ids)
    assert overlap(model, bhe.compress(model, "1/5", ids, verbose=0), ids) > 0.85
    with pytest.warns(UserWarning, match=r"ranking on data has lost \d+%"):
        bhe.compress(model, "1/80", ids, verbose=0)
