"""Two retrieval models as a user would write them, their training, and their recall and NDCG."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import keras_rs
import numpy as np
import pandas
import tensorflow as tf
from keras import layers, ops

import tensorflow_bhe as bhe

WIDTH, HISTORY = 64, 30


def in_batch_loss(queries: Any, candidates: Any, log_counts: Any) -> Any:
    logits = ops.matmul(queries, ops.transpose(candidates)) - log_counts
    labels = ops.arange(ops.shape(logits)[0])
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))


class TwoTowers(keras.Model):
    def __init__(self, users: Any, items: Any, counts: Any, retrieves: bool) -> None:
        super().__init__()
        self.users, self.items, self.log_counts = users, items, np.log(counts, dtype="float32")
        self.index = keras_rs.layers.BruteForceRetrieval(k=20) if retrieves else None
        for table in users, items:
            table.build(None)
        if self.index is not None:
            self.index.candidate_embeddings = items.embeddings
            self.index.build(None)

    def call(self, users: Any, training: bool = False) -> Any:
        outputs = {"queries": self.users(users)}
        if self.index is not None and not training:
            outputs["best"] = self.index(outputs["queries"])[1]
        return outputs

    def compute_loss(
        self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None, training: bool = True
    ) -> Any:
        queries, candidates = y_pred["queries"], self.items(y)
        penalty = 0.015 * ops.mean(ops.sum(queries**2 + candidates**2, 1))
        return in_batch_loss(queries, candidates, ops.take(self.log_counts, y)) + penalty


class NextItem(keras.Model):
    """A GRU over the last items, whose output is tied to its table."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self.items, self.gru = (
            layers.Embedding(items, WIDTH),
            layers.GRU(WIDTH, return_sequences=True),
        )

    def call(self, history: Any) -> Any:
        return ops.matmul(self.gru(self.items(history)), ops.transpose(self.items.embeddings))


def _best(scores: Any, k: int) -> Any:
    """Equal scores would favour early rows, so the callers shuffle those."""
    return np.asarray(tf.math.top_k(scores, k).indices)


@dataclass
class Pairs:
    """Users and items, from a file with `user`, `item` and, if it is split, `split`."""

    train: Any
    test: Any
    cutoff = 20

    @classmethod
    def read(cls, path: Path) -> "Pairs":
        frame, random = pandas.read_csv(path), np.random.default_rng(0)
        numbers = [pandas.factorize(frame[name])[0] for name in list(frame)[:2]]
        pairs = np.stack([random.permutation(x.max() + 1)[x] for x in numbers], 1)
        held = (
            frame["split"].to_numpy() == "test"
            if "split" in frame
            else random.random(len(pairs)) < 0.2
        )
        return cls(pairs[~held], pairs[held])

    @property
    def data(self) -> tuple[Any, Any]:
        return self.train[:, 0], self.train[:, 1]

    @property
    def sizes(self) -> list[int]:
        return [int(x) + 1 for x in np.maximum(self.train.max(0), self.test.max(0))]

    def model(self, retrieves: bool = True, tables: Any = None) -> keras.Model:
        tables = tables or [layers.Embedding(size, WIDTH) for size in self.sizes]
        counts = np.bincount(self.train[:, 1], minlength=self.sizes[1]).clip(1)
        model = TwoTowers(tables[0], tables[1], counts, retrieves)
        model.compile(bhe.optimizers.RowwiseAdagrad(0.1, 1e-8, epsilon=0))
        model(self.train[:1, 0])
        return model

    def fit(self, model: keras.Model) -> None:
        for table, start in zip((model.users, model.items), self._spectral_start(), strict=True):
            if isinstance(table, layers.Embedding):
                table.embeddings.assign(start)
            else:
                table.upsert(np.arange(len(start)), start)
        model.fit(*self.data, batch_size=1024, epochs=2, verbose=0)

    def _spectral_start(self) -> list[Any]:
        """The top singular vectors of the normalized graph, from which training is much quicker."""
        degrees = [np.bincount(x)[x] for x in self.train.T]
        graph = tf.SparseTensor(self.train, np.float32(np.prod(degrees, 0) ** -0.5), self.sizes)
        items = np.random.normal(size=(self.sizes[1], WIDTH)).astype(np.float32)
        for _ in range(30):
            users = tf.sparse.sparse_dense_matmul(graph, items).numpy()
            items = tf.sparse.sparse_dense_matmul(graph, users, adjoint_a=True).numpy()
            items = items @ np.linalg.inv(np.linalg.cholesky(items.T @ items)).T
        return [2 * x / np.linalg.norm(x, axis=1, keepdims=True).clip(1e-9) for x in (users, items)]

    def metrics(self, model: keras.Model) -> tuple[float, float]:
        """Over the whole catalogue less a user's items of training, for 5,000 users."""
        items = model.items(np.arange(self.sizes[1]))
        users = np.sort(np.random.default_rng(0).permutation(np.unique(self.test[:, 0]))[:5000])
        gains, results = 1 / np.log2(np.arange(self.cutoff) + 2), []
        for part in np.array_split(users, 20):
            seen, wanted = (x[np.isin(x[:, 0], part)] for x in (self.train, self.test))
            scores = tf.matmul(model.users(part), items, transpose_b=True).numpy()
            scores[part.searchsorted(seen[:, 0]), seen[:, 1]] = -np.inf
            found = part[:, np.newaxis] * len(items) + _best(scores, self.cutoff)
            hits = np.isin(found, wanted[:, 0] * len(items) + wanted[:, 1])
            counts = np.bincount(part.searchsorted(wanted[:, 0]))
            ideal = gains.cumsum()[np.minimum(counts, self.cutoff) - 1]
            results.append([hits.sum(1) / counts, hits @ gains / ideal])
        recall, ndcg = np.concatenate(results, 1).mean(1)
        return float(recall), float(ndcg)


@dataclass
class Sequences:
    """From a file with `user`, `item` and `position`. Each user's last item is the test."""

    lists: list[Any]
    cutoff = 10

    @classmethod
    def read(cls, path: Path) -> "Sequences":
        frame = pandas.read_csv(path).sort_values(["user", "position"])
        numbers = pandas.factorize(frame["item"])[0]
        frame["item"] = np.random.default_rng(0).permutation(numbers.max() + 1)[numbers] + 1
        return cls([each.to_numpy() for _, each in frame.groupby("user")["item"]])

    @property
    def data(self) -> tuple[Any, Any]:
        pieces = [
            x[max(end - HISTORY - 1, 0) : end]
            for x in self.lists
            for end in range(len(x) - 1, 5, -HISTORY)
        ]
        padded = keras.utils.pad_sequences(pieces, HISTORY + 1)
        return padded[:, :-1], padded[:, 1:]

    def model(self) -> keras.Model:
        model = NextItem(max(map(np.max, self.lists)) + 1)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True, ignore_class=0)
        model.compile(keras.optimizers.Adam(0.01), loss)
        model(np.ones((1, HISTORY), np.int32))
        return model

    def fit(self, model: keras.Model) -> None:
        model.fit(*self.data, batch_size=64, epochs=2, verbose=0)

    def metrics(self, model: keras.Model) -> tuple[float, float]:
        """Over the whole catalogue less the user's earlier items."""
        histories = keras.utils.pad_sequences([each[:-1] for each in self.lists], HISTORY)
        queries = model.gru(model.items(histories))[:, -1]
        scores = tf.matmul(queries, model.items.embeddings, transpose_b=True).numpy()
        for row, each in zip(scores, self.lists, strict=True):
            row[0] = row[each[:-1]] = -np.inf
        hits = _best(scores, self.cutoff) == np.array([each[-1:] for each in self.lists])
        return float(hits.sum(1).mean()), float(
            np.mean(hits @ (1 / np.log2(np.arange(self.cutoff) + 2)))
        )
