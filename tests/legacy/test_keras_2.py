"""Tables in the models of `tf_keras`."""

import numpy as np
import pytest
import tables
import tensorflow as tf

import tensorflow_bhe as bhe

k2 = pytest.importorskip("tf_keras")
pytestmark = pytest.mark.cpu_only("the ops have their own tests")
new, old = k2.optimizers, k2.optimizers.legacy
X = np.random.default_rng(0).integers(0, 50, 512)
Y = (X % 2).astype("float32")


def rate():
    return new.schedules.ExponentialDecay(0.1, 1, 0.8)


OPTIMIZERS = [
    lambda: new.SGD(rate(), 0.9, nesterov=True, clipnorm=1.0),
    lambda: new.Adagrad(rate(), epsilon=0.1, clipvalue=0.5, weight_decay=0.1),
    lambda: new.Adam(rate(), epsilon=0.1, amsgrad=True),
    lambda: new.Adam(epsilon=0.5, learning_rate=0.1, adaptive_epsilon=True),
    lambda: new.AdamW(rate(), 0.3),
    lambda: new.RMSprop(rate(), momentum=0.5, epsilon=0.1, centered=True),
    lambda: new.Ftrl(rate(), -0.4, 0.2, 0.3, 0.1, 0.2, 0.5),
    lambda: old.SGD(0.1, decay=0.5),
    lambda: old.SGD(rate(), 0.9, clipvalue=0.5),
    lambda: old.Adagrad(rate(), epsilon=0.1),
    lambda: old.Adam(rate(), epsilon=0.1, clipnorm=1.0),
    lambda: old.RMSprop(rate(), epsilon=0.1),
    lambda: old.RMSprop(rate(), momentum=0.5, epsilon=0.1, centered=True),
    lambda: old.Ftrl(rate(), -0.4, 0.2, 0.3, 0.1, "ftrl", 0.2, 0.5),
    lambda: k2.mixed_precision.LossScaleOptimizer(new.Adam(0.1, epsilon=0.1)),
    lambda: tf.compat.v1.train.MomentumOptimizer(0.1, 0.9),
]


@pytest.mark.parametrize("make", OPTIMIZERS)
def test_each_optimizer_trains_a_table_as_a_dense_variable(make):
    table, dense = tables.make(2, 2, initializer="ones"), tf.Variable(tf.ones([3, 4]))
    ids, target = [0, 2, 1, 2], np.arange(16, dtype=np.float32).reshape(4, 4) / 8

    def losses():
        read = bhe.embedding_lookup(table, ids, blocknums=2), tf.gather(dense * 1, ids)
        return [tf.reduce_sum(tf.square(each - target)) for each in read]

    # The table is alone with its optimizer, and the twin's is not wrapped.
    ours, plain = bhe.legacy_optimizer(make()), make()
    anchors = [each.value for each in table.trainable_variables]
    for _ in range(5):
        ours.minimize(lambda: losses()[0], var_list=anchors)
        plain.minimize(lambda: losses()[1], var_list=[dense])
    assert np.abs(dense - 1).max() > 0.01
    np.testing.assert_allclose(table.export().values, dense, atol=5e-6)


def head():
    return k2.layers.Dense(1, "sigmoid", kernel_initializer="ones")


def functional():
    table, ids = tables.make(2, 2), k2.Input((), dtype="int64")
    vectors = bhe.embedding_lookup(table, ids, blocknums=tf.ones_like(ids) * 2)
    return k2.Model(ids, head()(vectors)), table


def column():
    made = bhe.sparse_column_with_dynamic_dimension_embedding("id", tf.int64, None, None, 2, 2)
    ids = k2.Input((), dtype="int64")
    return k2.Model(ids, head()(made({"id": ids}))), made.variable


def in_a_lambda():
    table = tables.make(2, 2)
    lookup = k2.layers.Lambda(lambda ids: bhe.embedding_lookup(table, ids, blocknums=2))
    return k2.Sequential([k2.Input((), dtype="int64"), lookup, head()]), table


def subclassed():
    class Scorer(k2.Model):
        def __init__(self):
            super().__init__()
            self.tables, self.head = {"items": tables.make(2, 2)}, head()

        def call(self, ids):
            bags = tf.RaggedTensor.from_tensor(tf.reshape(tf.cast(ids, tf.int64), [-1, 1]))
            return self.head(
                bhe.safe_embedding_lookup_sparse(self.tables["items"], bags, blocknums=2)
            )

    return (model := Scorer()), model.tables["items"]


def compiled(model, optimizer=new.Adam):
    model.compile(bhe.legacy_optimizer(optimizer(0.1)), "binary_crossentropy", ["accuracy"])
    return model


def fit(model, epochs=1):
    return model.fit(X, Y, 128, epochs, verbose=0, shuffle=False).history


@pytest.mark.parametrize(
    ("make", "optimizer"),
    [(functional, new.Adam), (column, old.Adam), (subclassed, new.Adam), (subclassed, old.Adam)],
)
def test_a_model_fits_resumes_from_a_checkpoint_and_exports(make, optimizer, tmp_path):
    model, table = make()
    assert fit(compiled(model, optimizer), 2)["accuracy"][-1] == 1
    assert (int(table.size()), int(table.stats()["step"])) == (50, 8)
    model.save_weights(tmp_path / "checkpoint")
    model.save(tmp_path / "export")
    np.testing.assert_allclose(tf.saved_model.load(tmp_path / "export")(X), model(X), atol=1e-6)
    np.testing.assert_allclose(k2.models.load_model(tmp_path / "export")(X), model(X), atol=1e-6)

    resumed = compiled(make()[0], optimizer)
    resumed.load_weights(tmp_path / "checkpoint")
    assert fit(resumed)["loss"] == pytest.approx(fit(model)["loss"])
    np.testing.assert_allclose(resumed(X), model(X), atol=1e-6)


@pytest.mark.parametrize("make", [functional, in_a_lambda, subclassed])
def test_set_weights_carries_the_table_and_files_that_would_not_are_refused(make, tmp_path):
    model = compiled(make()[0])
    fit(model)
    weights, before = model.get_weights(), model(X)
    fit(model)
    assert len(weights) == 4
    model.set_weights(weights)
    np.testing.assert_array_equal(model(X), before)
    fit(model)
    model.summary(print_fn=lambda _: None)
    for name in "weights.h5", "a.weights.h5":
        with pytest.raises((ValueError, NotImplementedError), match=r"SavedModel|save_format='tf'"):
            model.save_weights(str(tmp_path / name))


def test_a_helper_may_be_named_as_a_method_of_keras_is():
    table = tables.make(2, 2)

    def predict(ids):
        return bhe.embedding_lookup(table, ids, blocknums=2)

    model = k2.Sequential([k2.Input((), dtype="int64"), k2.layers.Lambda(predict), head()])
    fit(compiled(model))
    assert int(table.size()) == 50


def test_a_frozen_model_leaves_its_table_alone():
    model, table = functional()
    model.layers[-2].trainable = False
    fit(compiled(model))
    assert int(table.size()) == 0


@pytest.mark.parametrize("optimizer", ["adam", old.Ftrl(l1_regularization_strength=9.0)])
@pytest.mark.parametrize("make", [functional, subclassed])
def test_an_unwrapped_optimizer_is_refused(make, optimizer):
    model, _ = make()
    model.compile(optimizer, "mse")
    with pytest.raises(ValueError, match=r"bhe\.legacy_optimizer"):
        fit(model)


@pytest.mark.parametrize("make", [new.SGD, old.SGD, tf.compat.v1.train.GradientDescentOptimizer])
def test_in_a_loop_of_ones_own_too(make):
    table = tables.make(1, 1, initializer="ones")
    with pytest.raises(ValueError, match=r"bhe\.legacy_optimizer"):
        tables.train(table, make(0.25), [7], 1)
    tables.train(table, bhe.legacy_optimizer(make(0.25)), [7], 1)
    assert tables.rows(table) == {7: 0.75}


@pytest.mark.parametrize(
    ("optimizer", "message"),
    [
        (lambda: new.Nadam(), "by Nadam"),
        (lambda: new.Adam(use_ema=True), "use_ema"),
        (lambda: old.Adam(global_clipnorm=1.0), "global_clipnorm"),
        (lambda: old.SGD(gradient_transformers=[list]), "gradient_transformers"),
    ],
)
def test_what_a_table_cannot_follow_is_refused_by_name(optimizer, message):
    with pytest.raises(ValueError, match=message):
        tables.train(tables.make(), bhe.legacy_optimizer(optimizer()), [7], 1)


LAYERS = [
    lambda: bhe.layers.HashEmbedding(4, num_bins=999),
    lambda: bhe.layers.AdaptiveEmbedding(4, "10KB"),
    lambda: bhe.layers.DynamicDimensionEmbedding(2, 2),
]


@pytest.mark.parametrize("make", LAYERS)
def test_a_keras_3_layer_refuses_symbolic_tensors_but_trains_inside_a_call(make):
    class Scorer(k2.Model):
        def __init__(self):
            super().__init__()
            self.embedding, self.head = make(), head()

        def call(self, ids):
            return self.head(self.embedding(ids))

    with pytest.raises(TypeError, match=r"symbolic tensor of Keras 2.*legacy_optimizer"):
        make()(k2.Input((), dtype="int64"))
    assert fit(compiled(Scorer()), 3)["accuracy"][-1] > 0.95


def test_an_eager_optimizer_of_version_1_resumes_from_a_checkpoint(tmp_path):
    pairs = [
        (tables.make(), bhe.legacy_optimizer(tf.compat.v1.train.AdamOptimizer(0.1))) for _ in "ab"
    ]
    saved, loaded = (tf.train.Checkpoint(table=table, optimizer=each) for table, each in pairs)
    tables.train(*pairs[0], [7], 1)
    loaded.read(saved.write(str(tmp_path / "saved")))
    for pair in pairs:
        tables.train(*pair, [7], 1, loss=lambda x: -tf.reduce_sum(x))
    np.testing.assert_allclose(*(table.export().values for table, _ in pairs))


def test_a_model_trains_in_a_graph_of_version_1(python):
    code = """
import tensorflow as tf; tf.compat.v1.disable_v2_behavior()
import numpy as np, tf_keras as k2, tensorflow_bhe as bhe
table, ids = bhe.get_dynamic_dimension_embedding_variable("t", 1, 1), k2.Input((), dtype="int64")
model = k2.Model(ids, k2.layers.Activation("linear")(bhe.embedding_lookup(table, ids, blocknums=1)))
model.compile(bhe.legacy_optimizer(k2.optimizers.legacy.SGD(0.5)), "mse")
model.fit(np.arange(2), np.array([3.0, 5.0]), epochs=20, verbose=0)
weights = model.get_weights()
model.fit(np.arange(2), np.zeros(2), epochs=5, verbose=0)
model.set_weights(weights)
print(model.predict(np.arange(2)).round().ravel())
"""
    assert python(code) == "[3. 5.]\n"


def test_two_replicas_train_as_one(python):
    code = """
import processes; processes.two_cpus()
from test_keras_2 import *
def rows(strategy, make):
    with strategy.scope():
        model, table = functional()
        model.compile(bhe.legacy_optimizer(make()), "binary_crossentropy")
    fit(model)
    return table.export().values
both = tf.distribute.get_strategy(), tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
for make in lambda: new.SGD(1.0), lambda: k2.mixed_precision.LossScaleOptimizer(old.SGD(1.0)):
    print(np.allclose(*(rows(each, make) for each in both), atol=1e-6))
"""
    assert python(code).split() == ["True", "True"]


def test_a_retrieval_model_of_tensorflow_recommenders_trains(python):
    code = """
import os; os.environ["TF_USE_LEGACY_KERAS"] = "1"
import numpy as np, tensorflow as tf, tensorflow_recommenders as tfrs, tensorflow_bhe as bhe
class Retrieval(tfrs.Model):
    def __init__(self):
        super().__init__()
        self.users = bhe.get_dynamic_dimension_embedding_variable("users", 8, 1, tf.string)
        self.items = bhe.sparse_column_with_dynamic_dimension_embedding(
            "item", tf.int64, embedding_block_dimension=8, embedding_block_num=1
        )
        self.task = tfrs.tasks.Retrieval()
    def compute_loss(self, features, training=False):
        users = bhe.embedding_lookup(self.users, features["user"], blocknums=1)
        return self.task(users, self.items(features))
items = np.arange(32)
batch = {"user": tf.as_string(items * 7), "item": tf.constant(items)}
model = Retrieval()
model.compile(bhe.legacy_optimizer(tf.keras.optimizers.Adagrad(0.5)))
model.fit(tf.data.Dataset.from_tensors(batch).repeat(30), verbose=0)
scores = model.users(batch["user"], blocknums=1) @ tf.transpose(model.items(batch))
print(np.mean(np.argmax(scores, axis=1) == items))
"""
    assert float(python(code)) == 1
