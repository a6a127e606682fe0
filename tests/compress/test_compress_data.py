"""What `compress` learns from data, how it divides a budget, and what it refuses."""

import itertools
import re

import coded
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tensorflow_bhe as bhe

RANDOM = np.random.default_rng(0)
IDS = RANDOM.integers(0, 2000, (20_000, 2)) + np.array([0, 2000])


def compress(model, *arguments, **options):
    return bhe.compress(model, *arguments, verbose=0, **options)


def embedding(rows, width=8, **options):
    return layers.Embedding(rows, width, keras.initializers.RandomNormal(0, 1), **options)


def linear(kernel):
    """One table for two columns, whose 16 values `kernel` weighs."""
    dense = layers.Dense(1, kernel_initializer=keras.initializers.Constant(np.c_[kernel]))
    ids = keras.Input((2,), dtype="int64")
    model = keras.Model(ids, dense(layers.Flatten()(embedding(4000, name="table")(ids))))
    model.compile(keras.optimizers.Adam(0.1), "mse", metrics=[keras.metrics.MeanAbsoluteError()])
    return model


def output_error(small, model, x):
    return coded.error(small(x), np.asarray(model(x)))


@pytest.mark.parametrize("labelled", [False, True])
def test_data_shows_the_direction_that_matters_in_each_column(labelled):
    model = linear(np.eye(16)[[0, 13]].sum(axis=0))
    labels = np.asarray(model(IDS)) + RANDOM.normal(size=(len(IDS), 1))
    small = compress(model, "1/50", (IDS, labels) if labelled else IDS)
    # At 5 bits an ID, one metric for both columns cannot get under 2 ** -5.
    assert output_error(small, model, IDS) < 2**-6
    assert output_error(compress(model, "1/50"), model, IDS) > 0.4


def test_columns_that_share_their_ids_share_a_metric():
    """An ID that data has shown in one column alone may turn up in the other."""
    model, shared = linear(np.eye(16)[[0, 13]].sum(axis=0)), IDS % 1000
    rare = np.c_[np.arange(1000, 1100), np.zeros(100, int)].repeat(40, axis=0)
    small = compress(model, "1/20", np.concatenate([shared, rare]))
    assert output_error(small, model, np.c_[shared[:4000, 0], rare[:, 0]]) < 0.1


def test_data_shows_the_frequent_ids():
    model, hot = linear(np.ones(16)), IDS % 50 * 80
    small = compress(model, "1/100", tf.data.Dataset.from_tensor_slices(hot).batch(999))
    assert output_error(small, model, hot) < 0.01 < 0.04 < output_error(small, model, IDS)


def test_the_budget_goes_to_the_layer_that_moves_the_output():
    ids = keras.Input((2,), dtype="int64")
    loud, quiet, tiny = embedding(2000), embedding(2000), embedding(3)
    outputs = loud(ids[:, 0]) + 0.01 * quiet(ids[:, 1] - 2000) + tiny(ids[:, 0] % 3)
    small = compress(keras.Model(ids, outputs), 5000, IDS)
    sizes = [coded.weight_bytes(small.get_layer(each.name)) for each in (loud, quiet, tiny)]
    assert sizes[0] > 4500 > 200 > sizes[1]
    assert sum(sizes) <= 5000
    np.testing.assert_array_equal(small.get_layer(tiny.name)(np.arange(3)), tiny(np.arange(3)))


def test_a_table_that_no_gradient_reaches_still_gets_its_share():
    ids = keras.Input((2,), dtype="int64")
    first, second = embedding(2000), embedding(4000)
    outputs = first(ids[:, 0]) + keras.ops.stop_gradient(second(ids[:, 1]))
    small = compress(keras.Model(ids, outputs), 8000, IDS)
    assert 2500 < coded.weight_bytes(small.get_layer(second.name)) < 5500


def test_errors_that_are_not_small_are_made_up_for():
    """A code's row is the mean of its vectors, whose square is less than their mean square."""
    ids = keras.Input((2,), dtype="int64")
    vectors = embedding(4000, 1, trainable=False)(ids)
    model = keras.Model(ids, keras.ops.square(vectors[:, 0]) + keras.ops.square(vectors[:, 1]))
    one_batch = tf.data.Dataset.from_tensors(IDS)  # That leaves nothing to calibrate on.
    calibrated, plain = (
        output_error(compress(model, 300, x), model, IDS) for x in (IDS, one_batch)
    )
    assert calibrated < 0.85 * plain


def test_a_lookup_inside_a_loop_is_seen():
    class Looped(keras.Model):
        def __init__(self):
            super().__init__()
            self.table = embedding(4000)

        def call(self, ids):
            return tf.map_fn(self.table, tf.transpose(ids), fn_output_signature=tf.float32)[
                0, :, :1
            ]

    (model := Looped())(IDS[:2])
    assert output_error(compress(model, "1/50", IDS[:9000]), model, IDS[:9000]) < 0.1


def test_the_report_fine_tuning_and_an_untouched_original(capsys):
    model = linear(np.ones(16))
    labels, weights = np.asarray(model(IDS)) + 2, model.get_weights()
    plain = compress(model, "1/20", (IDS, labels))
    assert not capsys.readouterr().out
    tuned = bhe.compress(model, "1/20", (IDS, labels), epochs=2)
    printed = capsys.readouterr().out
    losses = [each.evaluate(IDS, labels, 5000, verbose=0)[0] for each in (model, tuned, plain)]
    assert losses[1] < losses[2] / 2
    reported = re.search(r"was (\S+), and is now (\S+)\.\n", printed).groups()
    assert list(map(float, reported)) == pytest.approx(losses[:2], rel=1e-4)
    stats = tuned.get_layer("table").stats()
    line = f"table 128,000 {stats['bytes']:,} 4,000 {stats['kept']:,} {stats['bits_per_key']:.2f}"
    assert line in " ".join(printed.split())

    assert tuned.optimizer.get_config() == model.optimizer.get_config()
    assert not model.optimizer.built
    for before, after in zip(weights, model.get_weights(), strict=True):
        np.testing.assert_array_equal(before, after)


def test_fine_tuning_that_does_harm_is_undone():
    model = linear(np.ones(16))
    model.compile(keras.optimizers.SGD(1e4), "mse")
    data = IDS[:3000], np.asarray(model(IDS[:3000])) + 1
    with pytest.warns(UserWarning, match="raised the loss on data from 1 to .*undone"):
        small = compress(model, "1/1", data, epochs=1)
    np.testing.assert_array_equal(small(IDS), model(IDS))


def test_the_copy_has_metrics_of_its_own_and_spares_the_same_weights_decay():
    class Above(keras.metrics.Mean):
        def __init__(self, bar):  # Its config cannot make it again.
            super().__init__(name="above")
            self.bar = bar

        def update_state(self, labels, outputs, sample_weight=None):
            super().update_state(tf.cast(outputs > self.bar, tf.float32))

    model, x = linear(np.ones(16)), IDS[:500]
    optimizer = keras.optimizers.AdamW(0.1, weight_decay=1)
    optimizer.exclude_from_weight_decay([model.get_layer("table").embeddings], ["bias"])
    model.compile(optimizer, "mse", metrics=[Above(-99), keras.metrics.MeanAbsoluteError()])
    labels = np.asarray(model(x))
    small = compress(model, "1/1")
    model.evaluate(x, labels + 5, verbose=0)
    assert small.evaluate(x, labels, verbose=0) == pytest.approx([0, 1, 0], abs=1e-6)

    small.layers[-1].bias.assign([1.0])
    weights, before = small.trainable_weights, small.get_weights()
    small.optimizer.apply([tf.zeros_like(each) for each in weights], weights)
    assert [np.array_equal(*pair) for pair in zip(before, weights, strict=True)] == [1, 0, 1]


class OwnLoss(keras.Model):
    def __init__(self):
        super().__init__()
        self.table = embedding(4000)

    def call(self, ids):
        return self.table(ids)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None):
        return tf.reduce_mean(tf.square(y_pred[..., 0] - 1))


def test_a_model_with_a_loss_of_its_own_needs_no_labels(capsys):
    (model := OwnLoss())(IDS[:2])
    model.compile(keras.optimizers.Adam(0.1))
    small = bhe.compress(model, "1/50", IDS, epochs=1)
    before, after = re.search(r"was (\S+), and is now (\S+)\.\n", capsys.readouterr().out).groups()
    assert float(after) < 0.95 * float(before)
    assert small.evaluate(IDS, batch_size=5000, verbose=0) == pytest.approx(float(after), rel=1e-4)


def test_a_model_with_a_train_step_and_no_loss_is_weighed_by_its_output_and_fine_tuned():
    class OwnStep(keras.Sequential):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(tf.square(self(batch[0]) - batch[1]))
            self.optimizer.apply(
                tape.gradient(loss, self.trainable_weights), self.trainable_weights
            )
            return {"loss": loss}

    model = OwnStep([keras.Input((2,), dtype="int64"), linear(np.ones(16))])
    model.compile(keras.optimizers.Adam(0.1))
    small = compress(model, "1/1", (IDS, np.asarray(model(IDS)) + 2), epochs=1)
    assert np.mean(small(IDS) - model(IDS)) > 1


def test_the_smallest_budget_of_a_model_is_named_and_works():
    ids = keras.Input((), dtype="int64")
    model = keras.Model(ids, [embedding(900, mask_zero=True)(ids), embedding(900, 4)(ids)])
    with pytest.raises(ValueError, match="'1/1000' is 43 bytes, too few") as refusal:
        compress(model, "1/1000")
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    assert coded.weight_bytes(compress(model, least)) <= least
    with pytest.raises(ValueError, match="too few"):
        compress(model, least - 1)


def _batches(generator):
    spec = tf.TensorSpec([None, 2], tf.int64)
    return tf.data.Dataset.from_generator(generator, output_signature=spec)


SOME = tf.data.Dataset.from_tensors(IDS[:9])
NAN = np.where(np.arange(2000) == 1500, np.nan, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: {"data": SOME.repeat()}, "never ends"),
        (lambda: {"data": SOME.repeat().filter(lambda _: True)}, "may never end"),
        (lambda: {"data": SOME.take(0)}, "data is empty"),
        (lambda: {"data": SOME.filter(lambda _: False)}, "data is empty"),
        (lambda: {"data": SOME.map(lambda x: x[:0])}, "data is empty"),
        (lambda: {"data": (IDS[:0], IDS[:0, 0])}, "data is empty"),
        (lambda: {"data": _batches(iter([IDS]).__iter__)}, "empty when it was read again"),
        (lambda: {"data": SOME.unbatch()}, "does not fit the model"),
        (lambda: {"data": IDS[:, :1]}, "does not fit the model"),
        (lambda: {"data": IDS + 4000}, "(?s)does not fit the model.*input_dim = 4000"),
        (lambda: {"data": (IDS, np.zeros((len(IDS), 3, 3)))}, "does not fit the model"),
        (lambda: {"data": (IDS, IDS[:5])}, "cannot cut data into batches"),
        (lambda: {"data": (IDS[:2000], NAN)}, "not finite on batch 1"),
        (lambda: {"data": itertools.repeat(IDS)}, "generator of more than 64 MB"),
        (lambda: {"data": IDS, "epochs": 1}, "data with labels"),
        (lambda: {"epochs": -1}, "epochs = -1"),
        (lambda: {"layers": ["tabel"]}, "'tabel', which is no embedding.*use 'table'"),
        (lambda: {"layers": []}, r"layers = \[\]"),
        (lambda: {"verbose": "loud"}, "verbose"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        bhe.compress(linear(np.ones(16)), "1/10", **arguments())


class Tied(keras.Model):
    def __init__(self, how):
        super().__init__()
        self.table, self.other, self.how = embedding(50, name="table"), embedding(50), how
        self.table.build()
        self.matrix = self.table.embeddings if how == "attribute" else None
        Tied.last = self.table

    def call(self, ids, training=False):
        if self.how == "training" and not training:
            return self.table(ids) + self.other(ids)
        matrices = {"layer": lambda: self.table.embeddings, "global": lambda: Tied.last.embeddings}
        matrix = (
            self.matrix if self.how == "attribute" else matrices.get(self.how, matrices["layer"])()
        )
        return tf.matmul(self.table(ids) + self.other(ids), matrix, transpose_b=True)


@pytest.mark.parametrize("data", [None, np.arange(50)])
@pytest.mark.parametrize("how", ["layer", "attribute", "global", "training"])
def test_a_tied_matrix_is_compressed_unless_it_is_reached_by_a_global(how, data):
    before = (model := Tied(how))(np.arange(50), training=True)
    if how == "global":
        with pytest.raises(ValueError, match=r'^the model uses .* "table" directly, by a global'):
            compress(model, "1MB", data)
        with pytest.raises(ValueError, match=r'"table/embeddings" by a global name.*through self'):
            compress(model, "1MB", data, layers=[model.other])
    else:
        small = compress(model, "1MB", data)
        assert small.table.stats()["keys"] == 50
        np.testing.assert_allclose(small(np.arange(50), training=True), before, atol=1e-5)


def test_bad_models_are_named():
    class Own(layers.Embedding):
        def call(self, inputs):
            return super().call(inputs)

    model = linear(np.ones(16))
    diverged = keras.Sequential([keras.Input(()), embedding(5, name="table")])
    diverged.set_weights([np.where(np.eye(5, 8, -3), np.inf, 0)])
    for given, message in [
        ("model.keras", "takes a Keras model or layer, not str"),
        (keras.Sequential([layers.Embedding(5, 2)]), "is not built"),
        (keras.Sequential([keras.Input((2,)), layers.Dense(1)]), "has no embedding"),
        (diverged, '"table" has inf in the vector of row 3'),
        (keras.Sequential([keras.Input(()), Own(5, 2, lora_rank=1)]), "is a Own that .* has LoRA"),
        (compress(model, "1/1"), "compressed already"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            compress(given, "1MB")
