"""Nine kinds of recommender, small, written with keras-rs as its users write them."""

import keras
import keras_rs
import numpy as np
from keras import layers, ops

USERS, ITEMS, WIDTH, LENGTH, EXAMPLES = 300, 500, 16, 6, 1024
register = keras.saving.register_keras_serializable("recommenders")

_random = np.random.default_rng(0)
users = _random.integers(1, USERS, EXAMPLES, "int32")
# A user keeps to one of ten genres.
lists = (
    _random.integers(1, ITEMS // 10, (EXAMPLES, LENGTH + 1)) * 10 + users[:, None] % 10
).astype("int32")
histories = np.where(np.arange(LENGTH) < users[:, None] % 3, 0, lists[:, :-1])
items = lists[:, -1].copy()
ratings = (users % 2 + items % 3).astype("float32")[:, None] / 3


def in_batch_loss(queries, candidates):
    logits = ops.matmul(queries, ops.transpose(candidates))
    labels = ops.arange(ops.shape(logits)[0])
    return ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True))


@register
class Ranking(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.user, self.item = layers.Embedding(USERS, WIDTH), layers.Embedding(ITEMS, WIDTH)
        self.head = keras.Sequential([layers.Dense(16, "relu"), layers.Dense(1)])

    def call(self, x):
        return self.head(ops.concatenate([self.user(x["user"]), self.item(x["item"])], -1))


@register
class Listwise(Ranking):
    def call(self, x):
        user = ops.repeat(ops.expand_dims(self.user(x["user"]), 1), LENGTH, 1)
        return ops.squeeze(self.head(ops.concatenate([user, self.item(x["items"])], -1)), -1)


@register
class DeepAndCross(Ranking):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.cross = keras_rs.layers.FeatureCross(projection_dim=4)

    def call(self, x):
        vectors = ops.concatenate([self.user(x["user"]), self.item(x["item"])], -1)
        return self.head(self.cross(vectors))


@register
class Retrieval(keras.Model):
    """It retrieves only when it is not training."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.query = self.query_tower()
        self.item = layers.Embedding(ITEMS, WIDTH)
        self.retrieval = keras_rs.layers.BruteForceRetrieval(k=10, return_scores=False)

    def query_tower(self):
        return layers.Embedding(USERS, WIDTH)

    def build(self, input_shape):
        self.query.build(input_shape)
        self.item.build(input_shape)
        self.retrieval.candidate_embeddings = self.item.embeddings
        self.retrieval.build(input_shape)
        super().build(input_shape)

    def call(self, x, training=False):
        outputs = {"queries": self.query(x)}
        return outputs if training else outputs | {"best": self.retrieval(outputs["queries"])}

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return in_batch_loss(y_pred["queries"], self.item(y))


@register
class SequentialRetrieval(Retrieval):
    def query_tower(self):
        return keras.Sequential([layers.Embedding(ITEMS, WIDTH), layers.GRU(WIDTH)])


@register
class DeepRetrieval(keras.Model):
    """Its catalogue is what a deep tower makes of each item, and is filled before it serves."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.query, self.item = (
            keras.Sequential([layers.Embedding(size, WIDTH), layers.Dense(WIDTH)])
            for size in (USERS, ITEMS)
        )
        self.retrieval = keras_rs.layers.BruteForceRetrieval(k=10, return_scores=False)

    def build(self, input_shape):
        self.query.build(input_shape)
        self.item.build(input_shape)
        self.update_candidates()

    def update_candidates(self):
        self.retrieval.update_candidates(self.item(np.arange(ITEMS)), np.arange(ITEMS) + 1000)

    call, compute_loss = Retrieval.call, Retrieval.compute_loss


@register
class MultiTask(Retrieval):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.rating = layers.Dense(1)

    def build(self, input_shape):
        self.rating.build((None, 2 * WIDTH))
        super().build(input_shape["user"])

    def call(self, x, training=False):
        outputs = super().call(x["user"], training) | {"items": self.item(x["item"])}
        joined = ops.concatenate([outputs["queries"], outputs["items"]], -1)
        return outputs | {"rating": self.rating(joined)}

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        error = ops.mean(ops.square(y - y_pred["rating"]))
        return in_batch_loss(y_pred["queries"], y_pred["items"]) + error


@register
class SelfAttentive(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        tied = getattr(layers, "ReversibleEmbedding", layers.Embedding)
        self.item = tied(ITEMS, WIDTH, embeddings_regularizer=keras.regularizers.L2(1e-4))
        self.position = layers.Embedding(LENGTH, WIDTH)
        self.attention = layers.MultiHeadAttention(2, WIDTH // 2)
        self.retrieval = keras_rs.layers.BruteForceRetrieval(k=10, return_scores=False)

    def build(self, input_shape):
        self.item.build(input_shape)
        self.position.build(input_shape)
        self.attention.build((None, LENGTH, WIDTH), (None, LENGTH, WIDTH))
        self.retrieval.candidate_embeddings = self.item.embeddings

    def call(self, x, training=False):
        steps = self.item(x) * WIDTH**0.5 + self.position.embeddings[: x.shape[1]]
        queries = (steps + self.attention(steps, steps, use_causal_mask=True))[:, -1]
        return {"queries": queries} | ({} if training else {"best": self.retrieval(queries)})

    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        logits = ops.matmul(y_pred["queries"], ops.transpose(self.item.embeddings))
        losses = ops.sparse_categorical_crossentropy(y, logits, from_logits=True)
        return ops.mean(losses) + sum(self.losses)


@register
class DLRM(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        user, item = (
            keras_rs.layers.TableConfig(name, size, WIDTH, placement="default_device")
            for name, size in (("users", USERS), ("items", ITEMS))
        )
        self.tables = keras_rs.layers.DistributedEmbedding(
            {
                name: keras_rs.layers.FeatureConfig(name, table, shape, (None, WIDTH))
                for name, table, shape in (
                    ("user", user, (None,)),
                    ("item", item, (None,)),
                    ("items", item, (None, LENGTH)),
                )
            }
        )
        self.interact, self.top = keras_rs.layers.DotInteraction(), layers.Dense(1)

    def call(self, x):
        vectors = list(self.tables(x).values())
        return self.top(ops.concatenate([self.interact(vectors), *vectors], -1))


_PAIRS = {"user": users, "item": items}
_LISTS = {"user": users, "items": lists[:, :-1]}
# Each has its inputs, its labels and its loss.
TASKS = {
    Ranking: (_PAIRS, ratings, "mse"),
    Listwise: (_LISTS, (lists[:, :-1] % 3).astype("float32"), keras_rs.losses.PairwiseHingeLoss),
    DeepAndCross: (_PAIRS, ratings, "mse"),
    Retrieval: (users, items, None),
    SequentialRetrieval: (histories, items, None),
    DeepRetrieval: (users, items, None),
    MultiTask: (_PAIRS, ratings, None),
    SelfAttentive: (histories, items, None),
    DLRM: (_PAIRS | _LISTS, ratings, "mse"),
}


def trained(kind):
    x, y, loss = TASKS[kind]
    model = kind()
    model.compile(keras.optimizers.Adam(0.02), loss() if callable(loss) else loss)
    model.fit(x, y, 256, epochs=8, verbose=0)
    if kind is DeepRetrieval:
        model.update_candidates()
    return model, x, y
