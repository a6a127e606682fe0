"""Trains one model on one split, and scores it frozen, as docs/results/accuracy.md says."""

import warnings
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compress.compress import compress
from tensorflow_bhe._frozen.freeze import freeze
from tensorflow_bhe._ops.quantize import nearest_levels
from tensorflow_bhe._readers.reader import weight_bytes
from tensorflow_bhe._tools.examples import Examples
from tensorflow_bhe._tools.files import InputError
from tensorflow_bhe._tools.methods import Recipe

BATCH = 1024
_SCORING_BATCH = 2**16
EMBEDDING = "embedding"


class Split:
    """80% to train on, 10% to choose the epoch by, and 10% to score: by time, or at random."""

    def __init__(self, examples: Examples, seed: int) -> None:
        self.examples, self.seed = examples, seed
        count = len(examples.ids)
        order = np.random.default_rng(seed).permutation(count)
        times = np.zeros(count) if examples.times is None else examples.times[order]
        # Time decides the part of a row, and chance its place in the part.
        by_time = np.split(np.argsort(times, kind="stable"), [int(0.8 * count), int(0.9 * count)])
        self._parts = [order[np.sort(places)] for places in by_time]
        if (labels := examples.labels) is not None and any(
            labels[part].all() or not labels[part].any() for part in self._parts
        ):
            if examples.times is not None:
                raise InputError(
                    "the first 80% of the rows by time, the next 10% or the last 10% all have the "
                    "same label; use a period that has both throughout, or leave out --time"
                )
            raise InputError(
                f"only {min(labels.sum(), (~labels).sum())} of {count:,} rows have the rarer "
                "label, too few for each part of the split to get one; use more rows"
            )
        # A full table has a row for each ID seen in training, and row 0 for the others.
        # They come in the order of training, since that of the file would tell Q-R of test pairs.
        seen, firsts = np.unique(examples.ids[self._parts[0]], return_index=True)
        self.vocabulary = seen = seen[np.argsort(firsts)]
        self.full_rows = len(seen) + 1
        self.rows = np.zeros(examples.ids.max() + 1, np.int64)
        self.rows[seen] = np.arange(1, self.full_rows)

    def part(
        self, number: int, numbered: bool, epoch: int = 0
    ) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        ids = self.examples.ids[self._parts[number]]
        ids = self.rows[ids] if numbered else ids
        if self.examples.labels is not None:
            return ids, self.examples.labels[self._parts[number]]
        # Shuffling the last column draws negatives by popularity, so a bias alone learns nothing.
        random = np.random.default_rng([self.seed, number, epoch])
        negatives = np.column_stack([ids[:, :-1], random.permutation(ids[:, -1])])
        order = random.permutation(2 * len(ids))
        return np.concatenate([ids, negatives])[order], order < len(ids)

    def batches(self, numbered: bool, epoch: int = 0) -> tf.data.Dataset:
        """Of the part to train on."""
        ids, labels = (tf.constant(each) for each in self.part(0, numbered, epoch))
        # Slicing whole batches is far quicker than joining single examples.
        starts = tf.data.Dataset.range(0, len(ids), BATCH)
        return starts.map(lambda at: (ids[at : at + BATCH], labels[at : at + BATCH]))

    def auc(self, model: keras.Model, number: int, numbered: bool) -> float:
        ids, labels = self.part(number, numbered)
        batches = np.split(ids, range(_SCORING_BATCH, len(ids), _SCORING_BATCH))
        return auc(np.concatenate([model(batch).numpy()[:, 0] for batch in batches]), labels)


@dataclass(frozen=True)
class Score:
    validation_auc: float
    test_auc: float
    bytes: float


@dataclass(frozen=True)
class Trial:
    model: keras.Model
    score: Score


def auc(scores: NDArray[np.floating], labels: NDArray[np.bool_]) -> float:
    """The chance that a positive outscores a negative. A tie counts half."""
    negatives, positives = np.sort(scores[~labels]), scores[labels]
    beaten = sum(np.searchsorted(negatives, positives, side).sum() for side in ("left", "right"))
    return float(beaten / 2 / len(positives) / len(negatives))


def make_model(
    embedding: keras.Layer, width: int, features: int, ranking: bool, rate: float | None = None
) -> keras.Model:
    embedding.name = EMBEDDING
    ids = keras.Input((features,), dtype="int64")
    vectors = embedding(ids)
    if vectors.shape[-1] < width:
        vectors = keras.ops.pad(vectors, [(0, 0), (0, 0), (0, width - vectors.shape[-1])])
    columns = keras.ops.unstack(vectors, axis=1)
    # The sum of the products of all pairs of columns.
    products, total = [], columns[0]
    for column in columns[1:]:
        products.append(total * column)
        total = total + column
    crossed = [sum(products[1:], products[0])] if products else []
    if ranking:
        logits = keras.ops.sum(crossed[0], axis=1, keepdims=True)
    else:
        hidden = keras.layers.Dense(32, "relu")(keras.ops.concatenate([*columns, *crossed], axis=1))
        logits = keras.layers.Dense(1)(hidden)
    model = keras.Model(ids, logits)
    model.compile(
        keras.optimizers.Adagrad(rate or (0.1 if ranking else 0.05)),
        # Each row hears from few examples in a batch, so the loss is summed and not averaged.
        keras.losses.BinaryCrossentropy(from_logits=True, reduction="sum"),
        steps_per_execution=64,
        jit_compile=False,
    )
    return model


def _deploy(model: keras.Model, recipe: Recipe) -> tuple[keras.Model, int]:
    """The frozen model, and the bytes of its embedding."""
    frozen = freeze(model, **recipe.freezing)
    embedding = frozen.get_layer(EMBEDDING)
    if not recipe.one_scale:
        return frozen, weight_bytes(embedding)
    [table] = embedding.weights
    values = table.numpy()
    low, step = values.min(), np.ptp(values) / 255 or 1
    table.assign(low + nearest_levels(values, low, step, (0, 255)) * step)
    return frozen, values.size + 8


def run_trial(
    split: Split, recipe: Recipe, width: int, epochs: int, rate: float | None = None
) -> Trial:
    """Of the epoch that is best on the validation part."""
    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(split.seed)
    examples = split.examples
    model = make_model(
        recipe.make(split.seed), width, examples.ids.shape[1], examples.labels is None, rate
    )

    def train(epoch: int) -> Trial:
        model.fit(split.batches(recipe.numbered, epoch), shuffle=False, verbose=0)
        frozen, size = _deploy(model, recipe)
        aucs = (split.auc(frozen, part, recipe.numbered) for part in (1, 2))
        return Trial(frozen, Score(next(aucs), next(aucs), size))

    return max(map(train, range(epochs)), key=lambda trial: trial.score.validation_auc)


def with_vocabulary(split: Split, full: keras.Model) -> keras.Model:
    """The model of a full table as a user would have it, taking raw IDs."""
    features, width = split.examples.ids.shape[1], full.get_layer(EMBEDDING).output_dim
    embedding = keras.Sequential(
        [
            keras.Input((features,), dtype="int64"),
            keras.layers.IntegerLookup(vocabulary=split.vocabulary),
            keras.layers.Embedding(split.full_rows, width),
        ]
    )
    model = make_model(embedding, width, features, ranking=split.examples.labels is None)
    model.set_weights(full.get_weights())
    return model


def run_compression(
    split: Split, full: keras.Model, memory: int, with_data: bool = True, **options: Any
) -> Trial:
    """The vocabulary is absorbed, so unlike the full table's, these bytes are all that it needs."""
    data = split.batches(numbered=False) if with_data else None
    model = with_vocabulary(split, full)
    with warnings.catch_warnings():  # The score tells how much skill is left.
        warnings.filterwarnings("ignore", ".* has lost much of its skill")
        small = compress(model, memory, data, seed=split.seed, verbose=0, **options)
    size = weight_bytes(small.get_layer(EMBEDDING))
    return Trial(small, Score(split.auc(small, 1, False), split.auc(small, 2, False), size))
