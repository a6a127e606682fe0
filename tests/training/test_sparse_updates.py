"""Hashed layers with `sparse_updates=True`, against the same layers under dense updates."""

from concurrent import futures
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import optimizers

import tensorflow_bhe as bhe

pytestmark = pytest.mark.cpu_only("it stays on the CPU, whose kernels the simulation replaces")

SAVED = Path(__file__).parents[1] / "saved/sparse_updates_version_1.keras"
IDS = np.random.default_rng(0).integers(0, 60, (64, 2))
LABELS = np.float32(IDS[:, :1] % 3)
LAYERS = {
    "code": lambda **o: bhe.layers.BinaryCodeHashEmbedding(4, length=4, t=2, combiner="mean", **o),
    "lstm": lambda **o: bhe.layers.BinaryCodeHashEmbedding(4, length=4, t=2, fusion="lstm", **o),
    "hash": lambda **o: bhe.layers.HashEmbedding(4, num_bins=3, num_features=2, **o),
    "qr": lambda **o: bhe.layers.QREmbedding(4, input_dim=60, num_remainders=8, **o),
}


def make_model(kind="hash", optimizer="adam", **options):
    keras.utils.set_random_seed(1)
    ids, layer = keras.Input((2,), dtype="int64"), LAYERS[kind](name="ids", **options)
    vectors = keras.layers.Flatten()(layer(ids) * 9 + layer(ids[:, ::-1]))
    model = keras.Model(ids, keras.layers.Dense(1)(vectors))
    model.compile(optimizer, "mse", jit_compile=False)
    return model


def fit(model, epochs=4):
    model.fit(IDS, LABELS, len(IDS), epochs, verbose=0, shuffle=False)
    return model.get_layer("ids").embeddings.numpy()


def densely(model, steps):
    """Keras's optimizers do not sum the duplicate rows of two calls' sparse gradients."""
    for _ in range(steps):
        with tf.GradientTape() as tape:
            loss = model.optimizer.scale_loss(tf.reduce_mean((model(IDS) - LABELS) ** 2))
        gradients = tape.gradient(loss, model.trainable_weights)
        model.optimizer.apply([tf.convert_to_tensor(g) for g in gradients], model.trainable_weights)
    return model.get_layer("ids").embeddings.numpy()


@pytest.mark.parametrize(
    ("kind", "optimizer", "options"),
    [
        ("code", lambda: optimizers.Adam(0.05, clipnorm=0.1), {}),
        ("lstm", lambda: optimizers.Adagrad(0.1), {}),
        ("hash", lambda: bhe.optimizers.RowwiseAdagrad(0.1), {}),
        ("qr", lambda: optimizers.AdamW(0.01, weight_decay=0.5), {}),
        ("hash", lambda: optimizers.Ftrl(0.1), {}),
        ("hash", lambda: optimizers.SGD(0.01, 0.5, gradient_accumulation_steps=2), {}),
        ("hash", lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.01)), {}),
        ("hash", lambda: optimizers.RMSprop(0.01), {"embeddings_constraint": "non_neg"}),
    ],
)
def test_where_every_row_is_read_it_equals_dense_training(kind, optimizer, options):
    expected = densely(make_model(kind, optimizer(), **options), 4)
    model = make_model(kind, optimizer(), sparse_updates=True, **options)
    assert not np.allclose(model.get_layer("ids").embeddings, expected, atol=1e-4)
    np.testing.assert_allclose(fit(model), expected, rtol=1e-3, atol=1e-5)


def test_rows_that_were_not_read_stay_and_have_no_slots():
    layer = bhe.layers.HashEmbedding(2, num_bins=1000, sparse_updates=True)
    optimizer = optimizers.Adam(0.1)
    for key in (7, 8):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(layer(tf.constant([key, key])))
        before = layer.embeddings.numpy().copy()
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)
        assert np.count_nonzero(layer.embeddings.numpy() - before) == 2
    assert max(np.prod(x.shape) for x in optimizer.variables) < 2000
    assert layer._updates._table.stats()["slot_bytes"] == 2 * 2 * 2 * 4


def test_it_can_be_switched_off_and_on():
    model = make_model(sparse_updates=True, trainable=False)
    start = model.get_layer("ids").embeddings.numpy().copy()
    np.testing.assert_array_equal(fit(model), start)
    model.get_layer("ids").trainable = True
    model.compile("adam", "mse")
    assert not np.any(fit(model) == start)
    assert not model.get_layer("ids").embeddings.trainable


@pytest.mark.parametrize("way", ["keras", "weights", "checkpoint"])
def test_a_resumed_run_equals_an_unbroken_one(way, tmp_path):
    model, other = make_model(sparse_updates=True), make_model(sparse_updates=True)
    fit(model)
    fit(other, 1)
    if way == "keras":
        model.save(tmp_path / "model.keras")
        other = keras.saving.load_model(tmp_path / "model.keras")
    elif way == "weights":
        model.save_weights(tmp_path / "model.weights.h5")
        other.load_weights(tmp_path / "model.weights.h5")
    else:
        tf.train.Checkpoint(other).restore(tf.train.Checkpoint(model).save(tmp_path / "model"))
    np.testing.assert_array_equal(fit(other), fit(model))


class InAList(keras.Model):
    def __init__(self):
        super().__init__()
        self.parts = [LAYERS["code"](sparse_updates=True, name="ids")]

    def call(self, ids):
        return self.parts[0](ids)


def test_a_checkpoint_finds_a_layer_in_a_list(tmp_path):
    model, other = InAList(), InAList()
    for each in model, other:
        each.compile("adam", "mse")
        fit(each)
    tf.train.Checkpoint(other).restore(tf.train.Checkpoint(model).save(tmp_path / "model"))
    np.testing.assert_array_equal(fit(other), fit(model))


def test_a_plain_layers_weights_file_is_refused(tmp_path):
    make_model().save_weights(tmp_path / "plain.weights.h5")
    with pytest.raises(ValueError, match="same sparse_updates"):
        make_model(sparse_updates=True).load_weights(tmp_path / "plain.weights.h5")


def test_the_weight_can_be_excluded_from_decay():
    model = make_model(optimizer=optimizers.AdamW(0.1, weight_decay=5), sparse_updates=True)
    model.optimizer.exclude_from_weight_decay([model.get_layer("ids").embeddings])
    undecayed = make_model(optimizer=optimizers.Adam(0.1), sparse_updates=True)
    np.testing.assert_array_equal(fit(model, 1), fit(undecayed, 1))


@pytest.mark.parametrize("wrap", [tf.function, lambda step: step], ids=["graph", "eager"])
def test_threads_lose_no_update(wrap):
    layer = bhe.layers.HashEmbedding(
        1, num_bins=1, embeddings_initializer="zeros", sparse_updates=True
    )
    optimizer = optimizers.SGD(1.0)

    @wrap
    def step():
        with tf.GradientTape() as tape:
            loss = -layer(tf.constant([7]))
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)

    step()
    with futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: step(), range(200)))
    assert layer.embeddings.numpy().item() == 201


@pytest.mark.saved_by_later_keras
def test_a_released_model_goes_on_as_an_unbroken_run():
    np.testing.assert_allclose(
        fit(keras.saving.load_model(SAVED)), np.load(SAVED.with_suffix(".npy")), atol=1e-5
    )


def test_it_is_frozen_and_exported(tmp_path):
    model = make_model(sparse_updates=True)
    fit(model)
    np.testing.assert_allclose(bhe.freeze(model)(IDS), model(IDS), atol=1e-6)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    np.testing.assert_allclose(loaded.serve(IDS), model(IDS), atol=1e-6)


def test_two_replicas_equal_one(python):
    code = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
from test_sparse_updates import fit, make_model, np
with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
    model = make_model(sparse_updates=True)
alone = make_model(sparse_updates=True)
alone.set_weights(model.get_weights())
print(np.allclose(fit(model), fit(alone), atol=1e-6))
"""
    assert python(code) == "True\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embeddings_regularizer": "l2"}, "use the optimizer's weight_decay"),
        ({"dtype": "float64"}, "needs float32 weights"),
        ({"output_dim": 5000}, "up to 4096 wide"),
    ],
)
def test_what_cannot_go_with_it(options, message):
    with pytest.raises(ValueError, match=message):
        bhe.layers.HashEmbedding(**{"output_dim": 2, **options}, num_bins=2, sparse_updates=True)


def test_xla_and_unknown_optimizers_are_refused():
    model = make_model(optimizer="lion", sparse_updates=True)
    assert not model.get_layer("ids").supports_jit
    with pytest.raises(ValueError, match="XLA cannot compile"):
        tf.function(model, jit_compile=True)(IDS)
    with pytest.raises(ValueError, match="cannot be trained by Lion"):
        fit(model)
