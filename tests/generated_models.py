"""Small models of many shapes, each drawn from a seed, with data for them."""

import random

import keras
import numpy as np
import tensorflow as tf
from keras import layers

import tensorflow_bhe as bhe

EXAMPLES, LENGTH, WIDTH, KNOWN = 24, 3, 4, 20
register = keras.saving.register_keras_serializable("generated")

OPTIMIZERS = {
    "sgd": lambda: keras.optimizers.SGD(0.1),
    "momentum": lambda: keras.optimizers.SGD(0.1, momentum=0.9),
    "adagrad": lambda: keras.optimizers.Adagrad(0.1),
    "adamw": lambda: keras.optimizers.AdamW(0.02, weight_decay=0.1),
    "schedule": lambda: keras.optimizers.Adam(
        keras.optimizers.schedules.ExponentialDecay(0.05, 1, 0.5)
    ),
}
OURS = {
    "binary code": lambda **x: bhe.layers.BinaryCodeHashEmbedding(WIDTH, length=8, t=4, **x),
    "hash": lambda **x: bhe.layers.HashEmbedding(WIDTH, num_bins=15, num_hashes=2, **x),
    "dynamic": lambda **x: bhe.layers.DynamicDimensionEmbedding(WIDTH, 1, **x),
    "adaptive": lambda **x: bhe.layers.AdaptiveEmbedding(WIDTH, "64KB", **x),
}
TABLES = "dynamic", "adaptive"


def draw(seed):
    """A model's plan, in plain values, which is also its config."""
    pick = random.Random(seed).choice
    form = pick(["functional", "functional", "sequential", "subclassed", "subclassed", "nested"])
    columns = []
    for _ in range(1 if form == "sequential" else pick([1, 2, 3])):
        kind = pick(["rows", "integers", "integers", "strings", "strings", "text", pick([*OURS])])
        layouts = ["one", "dense", "dense", "ragged"]
        # Keras's IntegerLookup takes no sparse IDs.
        layouts += ["sparse"] if kind not in ("integers", "text") else []
        columns.append(
            {
                "kind": kind,
                "layout": pick(layouts),
                "mask": pick([False, True]),
                "mask_token": pick([False, True, True]),
                "unknown_rows": pick([1, 1, 1, 1, 0, 3]),
                "adapted": pick([False, False, True]),
                "limit": pick([None, None, None, "regularizer", "constraint", "activity"]),
                "trainable": pick([True] * 5 + [False]),
                "tower": pick(["inline", "inline", "sequential", "with input", "own layer"]),
                "twice": pick([False, False, True]),
                "rows_used": pick([False] * 6 + [True]),
            }
        )
    has_table = any(column["kind"] in TABLES for column in columns)
    return {
        "form": form,
        "columns": columns,
        "head": pick(["dense", "regularized", "dropout", "normalized"]),
        "own": pick([None, "compute_metrics", "steps", "module"]),
        # A table's slots stay with the table.
        "optimizer": "sgd" if has_table else pick([*OPTIMIZERS]),
        "eager": pick([True, True, True, False]),
        "with_data": pick([False, True, True]),
    }


def _token(column, number):
    """Number 0 is the padding, and those from KNOWN on are in no vocabulary."""
    if column["kind"] in ("strings", "text"):
        return f"w{number}" if number else ""
    return number if column["kind"] == "rows" else number * (10**9 + 7)


def _dtype(column):
    return "string" if column["kind"] in ("strings", "text") else "int64"


def _vocabulary(column):
    return [
        _token(column, number) for number in random.Random(0).sample(range(1, KNOWN), KNOWN - 1)
    ]


def _ids(column, random):
    closed = column["unknown_rows"] == 0 and column["kind"] in ("integers", "strings")
    lowest = int(closed and not column["mask_token"])
    numbers = random.integers(lowest, KNOWN + 4 * (not closed), (EXAMPLES, LENGTH))
    numbers[:, 0] = np.maximum(numbers[:, 0], 1)
    numbers[::3, -1] = lowest
    tokens = [[_token(column, int(number)) for number in row] for row in numbers]
    if column["kind"] == "text":
        return tf.constant(
            [row[0] if column["layout"] == "one" else " ".join(row) for row in tokens]
        )
    dense = tf.constant(tokens, _dtype(column))
    if column["layout"] in ("one", "dense"):
        return dense[:, 0] if column["layout"] == "one" else dense
    bags = tf.RaggedTensor.from_tensor(
        dense, [LENGTH, *random.integers(1, LENGTH + 1, EXAMPLES - 1)]
    )
    return bags if column["layout"] == "ragged" else bags.to_sparse()


def data(plan):
    random = np.random.default_rng(0)
    x = {f"c{n}": _ids(column, random) for n, column in enumerate(plan["columns"])}
    y = tf.constant(random.normal(size=(EXAMPLES, 1)), tf.float32)
    return (x["c0"] if plan["form"] == "sequential" else x), y


def _input(column, name=None):
    layout = "one" if column["kind"] == "text" else column["layout"]
    shape = {"one": (), "ragged": (None,)}.get(layout, (LENGTH,))
    options = {"ragged": layout == "ragged", "sparse": layout == "sparse"}
    return keras.Input(shape, dtype=_dtype(column), name=name, **options)


def _lookup(column):
    kind, vocabulary = column["kind"], _vocabulary(column)
    if kind == "text":
        shapes = {"one": {"split": None}, "ragged": {"ragged": True}}
        options = shapes.get(column["layout"], {"output_sequence_length": LENGTH})
        return layers.TextVectorization(vocabulary=vocabulary, **options)
    make = layers.StringLookup if kind == "strings" else layers.IntegerLookup
    lookup = make(
        vocabulary=None if column["adapted"] else vocabulary,
        mask_token=_token(column, 0) if column["mask_token"] else None,
        num_oov_indices=column["unknown_rows"],
    )
    if column["adapted"]:
        lookup.update_state(tf.constant(vocabulary, _dtype(column)))
        lookup.finalize_state()
    return lookup


def _stack(column):
    """The layers from a column's IDs to one vector for each example."""
    options = {"trainable": column["trainable"] or column["kind"] in TABLES}
    if column["limit"] == "activity" and column["layout"] != "ragged":
        options["activity_regularizer"] = keras.regularizers.L2(0.1)
    elif column["limit"] == "regularizer" and column["kind"] not in TABLES:
        options["embeddings_regularizer"] = keras.regularizers.L2(0.1)
    elif column["limit"] == "constraint" and column["kind"] not in TABLES:
        options["embeddings_constraint"] = keras.constraints.MaxNorm(0.05, axis=1)
    masked = column["mask"] and column["layout"] != "ragged"
    if column["kind"] in OURS:
        return [OURS[column["kind"]](mask_value=0 if masked else None, **options), Pool()]
    masked &= column["layout"] != "sparse"  # Keras cannot mask these in a graph.
    if column["kind"] == "rows":
        return [layers.Embedding(KNOWN + 4, WIDTH, mask_zero=masked, **options), Pool()]
    lookup = _lookup(column)
    size = lookup.vocabulary_size()
    return [lookup, layers.Embedding(size, WIDTH, mask_zero=masked, **options), Pool()]


@register
class Pool(keras.Layer):
    def call(self, vectors, mask=None):
        if vectors.shape.rank == 2:
            return vectors + 0
        if mask is not None:
            vectors *= tf.cast(mask, vectors.dtype)[..., None]
        return tf.reduce_sum(vectors, 1)

    def compute_mask(self, vectors, mask=None):
        return None

    def compute_output_shape(self, shape):
        return shape[0], shape[-1]


@register
class OwnTower(keras.Layer):
    def __init__(self, column, **kwargs):
        super().__init__(**kwargs)
        self.column, self.stack = column, _stack(column)
        self.stack[-2].build(None)

    def call(self, ids):
        return _through(self.stack, self.column, ids)

    def compute_output_shape(self, shape):
        return shape[0], WIDTH

    def get_config(self):
        return {**super().get_config(), "column": dict(self.column)}


def _through(stack, column, ids):
    *lookups, embedding, pool = stack
    rows = lookups[0](ids) if lookups else ids
    vectors = pool(embedding(rows))
    if column["rows_used"] and lookups and column["layout"] == "dense":
        vectors += 0.01 * keras.ops.cast(rows[:, :1], "float32")
    return vectors


def _tower(column):
    """A layer, or a list of layers that `_apply` calls."""
    if column["tower"] == "own layer":
        return OwnTower(column)
    # A Sequential model without an Input makes floats of the IDs, unless a lookup comes first.
    bare = column["kind"] in ("integers", "strings") and column["layout"] in ("one", "dense")
    if column["tower"] == "sequential" and bare:
        return keras.Sequential(_stack(column))
    if column["tower"] != "inline":
        return keras.Sequential([_input(column), *_stack(column)])
    return _stack(column)


def _apply(tower, column, ids):
    def once():
        return _through(tower, column, ids) if isinstance(tower, list) else tower(ids)

    return once() + 2 * once() if column["twice"] else once()


def _head(plan):
    first = {
        "dense": lambda: layers.Dense(3, "tanh"),
        "regularized": lambda: layers.Dense(3, kernel_regularizer=keras.regularizers.L2(0.1)),
        "dropout": lambda: layers.Dropout(0.3, seed=1),
        "normalized": layers.BatchNormalization,
    }
    return [first[plan["head"]](), layers.Dense(1)]


class Bias(tf.Module):
    def __init__(self):
        self.values = [tf.Variable(0.0)]


@register
class Scorer(keras.Model):
    def __init__(self, plan, **kwargs):
        super().__init__(**kwargs)
        self.plan, self.head = plan, keras.Sequential(_head(plan))
        self.towers = [_tower(column) for column in plan["columns"]]
        self.error = keras.metrics.MeanAbsoluteError(name="error")

    def call(self, x):
        pairs = enumerate(zip(self.towers, self.plan["columns"], strict=True))
        return self.head(tf.concat([_apply(*pair, x[f"c{n}"]) for n, pair in pairs], 1))

    def compute_output_shape(self, shapes):
        return None, 1

    def compute_metrics(self, x, y, y_pred, sample_weight=None):
        self.error.update_state(y, y_pred)
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def get_config(self):
        return {**super().get_config(), "plan": self.plan}


@register
class Stepper(Scorer):
    """It has steps of its own, which may also train a `tf.Module`."""

    def __init__(self, plan, **kwargs):
        super().__init__(plan, **kwargs)
        self.bias = Bias() if plan["own"] == "module" else None

    def _error(self, x, y, training):
        answers = self(x, training=training) + (self.bias.values[0] if self.bias else 0)
        self.error.update_state(y, answers)
        return tf.reduce_mean(tf.square(answers - y)) + sum(self.losses)

    def train_step(self, batch):
        with tf.GradientTape() as tape:
            loss = self._error(*batch, True)
        weights = self.trainable_weights
        bias = list(self.bias.trainable_variables) if self.bias else []
        gradients = tape.gradient(loss, weights + bias)
        self.optimizer.apply(gradients[: len(weights)], weights)
        for variable in bias:
            variable.assign_sub(0.1 * gradients[-1])
        return {"total": loss, "error": self.error.result()}

    def test_step(self, batch):
        return {"total": self._error(*batch, False), "error": self.error.result()}


def has_ours(plan):
    return any(column["kind"] in OURS for column in plan["columns"])


def absorbable(plan):
    """How many lookups lose nothing if they are absorbed."""
    return sum(
        column["kind"] in ("integers", "strings")
        and column["unknown_rows"] == 1
        and column["layout"] != "sparse"
        and (column["mask_token"] or not column["mask"] or column["layout"] == "ragged")
        and not _uses_rows(column, column["tower"] if plan["form"] != "sequential" else None)
        for column in plan["columns"]
    )


def _uses_rows(column, tower):
    return column["rows_used"] and column["layout"] == "dense" and tower in ("inline", "own layer")


def make(plan):
    """A compiled model that has been called."""
    columns = plan["columns"]
    inputs = {f"c{n}": _input(column, f"c{n}") for n, column in enumerate(columns)}
    if plan["form"] == "sequential":
        model = keras.Sequential([inputs["c0"], *_stack(columns[0]), *_head(plan)])
    elif plan["form"] == "functional":
        parts = [_apply(_tower(c), c, x) for c, x in zip(columns, inputs.values(), strict=True)]
        first, last = _head(plan)
        model = keras.Model(inputs, last(first(keras.ops.concatenate(parts, 1))))
    else:
        model = (Stepper if plan["own"] in ("steps", "module") else Scorer)(plan)
        model(data(plan)[0])
        if plan["form"] == "nested":
            model = keras.Model(inputs, layers.Dense(1)(model(inputs)))
    optimizer = OPTIMIZERS[plan["optimizer"]]()
    metrics = None if isinstance(model, Stepper) else ["mae"]
    model.compile(optimizer, "mse", metrics=metrics, run_eagerly=plan["eager"])
    return model
