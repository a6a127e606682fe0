"""Training the adaptive layer: its numbers, its budget, and who gets a row."""

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from adaptive import Twin, flat, make, once, skewed, stepper, targets, trained
from keras import optimizers

import tensorflow_bhe as bhe

STREAMS = pytest.mark.parametrize("stream", [skewed, flat])


def widths(layer, ids):
    twin = Twin(layer)
    return np.array([len(twin.own_row(id_)) for id_ in ids])


@pytest.mark.parametrize(("stream", "narrow"), [(skewed, False), (flat, True)])
def test_a_lookup_and_a_step_are_as_the_twin_has_them(stream, narrow):
    hot = np.tile(np.arange(4), (60, 8))
    batches = np.hstack([stream(60, 224), hot])
    layer = trained(make(5, 1500, seed=9), batches[:-1], optimizers.SGD(0.001))
    ids, twin = batches[-1, 210:], Twin(layer)
    assert (len(twin.narrow) > 0) == narrow
    assert widths(layer, ids).min() == 0 < widths(layer, ids).max()
    before = np.array([twin.read(id_) for id_ in ids])
    np.testing.assert_allclose(layer(ids), before, atol=1e-6)

    evictions = layer.stats()["evictions"]
    stepper(layer, optimizers.SGD(0.01))(ids)
    assert layer.stats()["evictions"] == evictions
    after, changes = Twin(layer), 0.01 * (targets(ids, 5).numpy() - before)
    for id_, vector, change in zip(ids, before, changes, strict=True):
        own, (wide_rows, narrow_rows) = len(after.own_row(id_)), twin.shared_rows(id_)
        expected = (vector + change * (ids == id_).sum())[:own]
        np.testing.assert_allclose(after.own_row(id_), expected, atol=1e-5)
        twin.wide[wide_rows, own:] += change[own:]
        twin.narrow[narrow_rows] += 0 if own else change[0]
    np.testing.assert_allclose(after.wide, twin.wide, atol=1e-5)
    np.testing.assert_allclose(after.narrow, twin.narrow, atol=1e-5)


@pytest.mark.parametrize(
    "make_optimizer",
    [
        lambda: optimizers.SGD(0.01, momentum=0.9),
        lambda: optimizers.Adam(0.1, clipnorm=1),
        lambda: optimizers.RMSprop(0.01, centered=True),
        lambda: bhe.optimizers.RowwiseAdagrad(0.1),
        lambda: optimizers.Adagrad(0.1, gradient_accumulation_steps=2),
    ],
)
def test_with_room_to_spare_it_trains_as_a_full_table(make_optimizer):
    ids = np.array([0, 1, 2, 2, 3])
    layer, full = make(3, "1MB"), keras.layers.Embedding(4, 3)
    full.build()
    full.set_weights([layer(np.arange(4)).numpy()])
    for each in layer, full:
        trained(each, [np.arange(4)] * 6, make_optimizer())
    np.testing.assert_allclose(layer(ids), full(ids), atol=1e-5)


@STREAMS
def test_a_promotion_changes_no_output(stream):
    layer = trained(make(8, 2000), stream(40, 256))
    step, ids = stepper(layer, optimizers.SGD(0.0)), np.array([-5])
    before, seen = layer(ids), set()
    for count in range(13):
        step(ids.repeat(2**count // 4))
        seen.add(*widths(layer, ids))
        np.testing.assert_array_equal(layer(ids), before)
    assert len(seen) >= 4


@STREAMS
@pytest.mark.parametrize(("width", "memory"), [(1, 272), (6, 700), (16, 3000)])
def test_the_frozen_layer_fits_at_every_moment(stream, width, memory):
    layer = make(width, memory)
    step = stepper(layer)
    for number, batch in enumerate(stream(70, 200)):
        assert layer.stats()["bytes"] <= memory
        if number in (0, 1, 2, 5, 20, 69):
            weights = bhe.freeze(layer).get_weights()
            assert sum(each.nbytes for each in weights) == layer.stats()["bytes"]
        step(batch)
    assert int(layer.stats()["bytes"]) > 0.85 * memory


@pytest.mark.parametrize("stream", [skewed, once, lambda *shape: once(*shape) % 400_000])
def test_training_memory_is_bounded(stream):
    layer = make(16, "200KB")
    step = stepper(layer, optimizers.Adam(amsgrad=True))
    for batch in stream(250, 8192):
        step(batch)
        assert layer.stats()["training_bytes"] <= 64 * layer.memory


@pytest.mark.parametrize("distinct_ids", [2_000_000, 10**12], ids=["recurring", "a flood"])
def test_training_with_adagrad_takes_20_times_the_budget(distinct_ids):
    layer = make(32, "1MB")
    step = stepper(layer, optimizers.Adagrad())
    most_keys = 0
    for batch in np.random.default_rng(0).integers(0, distinct_ids, (80, 32768)):
        step(batch)
        stats = layer.stats()
        most_keys = max(most_keys, int(stats["keys"]))
        assert stats["training_bytes"] <= 20 * layer.memory
    assert most_keys > 0.55 * layer.memory
    assert (stats["shared_bytes"] > layer.memory // 2) == (distinct_ids < 10**9)


def test_hotter_ids_are_wider():
    layer = trained(make(16, 3000), skewed(100, 256))
    ranked = widths(layer, [1, 30, 300, 10**9])
    assert ranked[0] >= 8
    assert (np.diff(ranked) < 0).all()
    counts = np.bincount(list(map(len, Twin(layer).own.values())), minlength=17)[list(layer.widths)]
    assert layer.stats()["keys_by_width"].numpy().tolist() == counts.tolist()


def test_rows_follow_the_hot_ids():
    layer, hot = make(8, 1000), np.arange(1, 6)
    trained(layer, skewed(100, 512))
    assert widths(layer, hot).min() >= 4
    trained(layer, -skewed(900, 512))
    assert widths(layer, -hot).min() >= 4
    assert widths(layer, hot).max() == 0
    np.testing.assert_allclose(layer(-hot)[:, :4], targets(-hot, 4), atol=0.05)


def test_the_shared_part_follows_the_skew():
    layer = make(4, 2000)
    for stream, low, high in (skewed, 0, 0.1), (flat, 0.9, 1), (skewed, 0, 0.1):
        batches = stream(300, 512)
        trained(layer, batches % 50 if stream is skewed else batches)
        assert low < int(layer.stats()["shared_bytes"]) / 2000 < high


def test_fit_learns_from_strings_in_two_features():
    ids = skewed(2000, 2) % 300
    text, labels = tf.as_string(ids), (ids[:, 0] % 2 + ids[:, 1] % 3).astype("float32")
    layer = make(4, "2KB", num_features=2)
    head = [keras.layers.Flatten(), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((2,), dtype="string"), layer, *head])
    model.compile(optimizers.Adam(0.03), "mse")
    model.fit(text, labels, 100, 8, verbose=0)
    assert np.mean((bhe.freeze(model)(text)[:, 0] - labels) ** 2) < 0.1 * labels.var()


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("frozen", [False, True])
def test_bags_are_pooled_weighed_and_masked(combiner, frozen):
    plain, pooled = make(3, "9KB"), make(3, "9KB", combiner=combiner, mask_value=7)
    pooled.set_weights(trained(plain, [np.arange(3)]).get_weights())
    pooled = bhe.freeze(pooled) if frozen else pooled
    ids = tf.ragged.constant([[1, 7, 99], [], [7]], tf.int64)
    weights = tf.ragged.constant([[3.0, 5, 4], [], [1]])
    total = [3, 4] @ plain(np.array([1, 99])).numpy() / {"sum": 1, "mean": 7, "sqrtn": 5}[combiner]
    for form in (lambda x: x), (lambda x: x.to_sparse()):
        np.testing.assert_allclose(pooled(form(ids), form(weights)), [total, *[[0] * 3] * 2], 1e-5)


def test_features_have_ids_of_their_own_and_padding_gets_no_row():
    layer = trained(make(2, "9KB", num_features=2, mask_value=0), [np.array([[5, 5], [0, 0]])])
    assert layer.stats()["keys"] == 2
    for each in layer, bhe.freeze(layer):
        output = each(np.array([[5, 5], [0, 0]])).numpy()
        assert (output[0, 0] != output[0, 1]).all()
        assert not output[1].any()


def test_looking_up_and_an_untrainable_layer_change_nothing():
    layer = make(trainable=False)
    before = tables.snapshot(layer)
    model = keras.Sequential([keras.Input((), dtype="int64"), layer, keras.layers.Dense(1)])
    model.compile("adam", "mse")
    model.fit(np.arange(8), np.ones(8), verbose=0)
    assert tables.snapshot(layer) == before


def test_seed_initializer_optimizer_and_regularizer_take_effect():
    ids = np.arange(20)
    assert np.array_equal(make(seed=1)(ids), make(seed=1)(ids))
    assert not np.array_equal(make(seed=1)(ids), make(seed=2)(ids))
    options = {"embeddings_initializer": "ones", "optimizer": optimizers.SGD(0.1)}
    layer = make(2, "9KB", embeddings_regularizer=keras.regularizers.L2(0.5), **options)
    trained(layer, [ids], optimizers.Adam(7.0))
    np.testing.assert_allclose(layer(ids), 1 - 0.1 * (1 - targets(ids, 2) + 1), atol=1e-6)


@STREAMS
def test_a_constraint_holds_for_own_and_shared_rows(stream):
    batches = stream(30, 256)
    assert trained(make(), batches)(batches).numpy().min() < 0
    layer = make(embeddings_constraint="non_neg")
    step = stepper(layer)
    for batch in batches.reshape(-1, 64):
        step(batch)
        assert layer._table.stored_values().min() >= 0


@pytest.mark.parametrize(
    ("memory", "size"),
    [(999, 999), (1e6, 10**6), ("64MB", 64 * 10**6), (" 1.5 kib", 1536), ("4GiB", 2**32)],
)
def test_sizes(memory, size):
    assert make(4, memory).memory == size


@pytest.mark.parametrize(
    ("width", "memory", "error", "message"),
    [
        (16, 511, ValueError, "511 is too small; with output_dim = 16 use at least 512 bytes"),
        (16, "5GB", ValueError, "at most 4GiB"),
        (16, "64 meg", ValueError, "'64 meg' is not a size"),
        (16, 0.1, TypeError, "0.1 is a float"),
        (16, None, TypeError, "None"),
        (0, "1MB", ValueError, "output_dim"),
    ],
)
def test_bad_arguments_are_explained(width, memory, error, message):
    with pytest.raises(error, match=message):
        make(width, memory)


def test_xla_is_refused():
    with pytest.raises(ValueError, match="jit_compile=False"):
        tf.function(make(), jit_compile=True)(tf.constant([1]))
