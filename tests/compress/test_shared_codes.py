"""Tables of one width that share their codes, and are looked up together."""

import coded
import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import tensorflow_bhe as bhe

SIZES = 40, 300, 7, 900, 120, 60
random = np.random.default_rng(0)
IDS = np.stack([random.integers(size, size=200) for size in SIZES], 1)


def table(size, width=8, **options):
    return layers.Embedding(size, width, weights=[random.normal(size=(size, width))], **options)


@pytest.fixture(scope="module")
def model():
    ids = keras.Input((len(SIZES),), dtype="int64")
    tables = [table(size, name=f"t{x}", mask_zero=x == 4) for x, size in enumerate(SIZES)]
    vectors = [each(ids[:, x]) for x, each in enumerate(tables)]
    return keras.Model(ids, keras.ops.concatenate([*vectors, table(50, 3)(ids[:, 0])], 1))


@pytest.fixture(scope="module")
def small(model):
    return bhe.compress(model, "1/5", verbose=0)


def one_by_one(small, ids):
    return np.hstack([small.get_layer(f"t{x}")(ids[:, x]) for x in range(len(SIZES))])


def gathers_of(model):
    traced = tf.function(model).get_concrete_function(tf.TensorSpec([None, len(SIZES)], tf.int64))
    kinds = "BheFrozenLookup", "PartitionedCall", "StatefulPartitionedCall"
    return sum(op.type in kinds for op in traced.graph.get_operations())


def test_the_bytes_are_counted_once_and_each_table_has_its_own_stats(model, small):
    tables = coded.codes_in(small)
    assert len({id(getattr(each, "shared", each)) for each in tables}) == 2
    assert sum(each.stats()["bytes"] for each in tables) == coded.weight_bytes(small)
    assert coded.weight_bytes(small) <= coded.weight_bytes(model) / 5
    for number, size in enumerate(SIZES):
        old, new = (each.get_layer(f"t{number}") for each in (model, small))
        assert new.stats()["keys"] == size
        assert coded.error(new.embeddings, old.embeddings.numpy()) < 0.05
    np.testing.assert_array_equal(
        small.get_layer("t4").embeddings[0], model.get_layer("t4").embeddings[0]
    )


@pytest.mark.parametrize("target", [None, "tensorflow", "portable", "native"])
def test_one_lookup_serves_the_row_of_tables_after_a_save_too(small, target, tmp_path):
    (bhe.freeze(small, target=target) if target else small).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert coded.weight_bytes(loaded) == coded.weight_bytes(small)
    ids = IDS - [0, 0, 7, 0, 0, 60]  # Negative rows count from the end of their own table.
    np.testing.assert_allclose(loaded(ids)[:, :48], one_by_one(small, IDS), atol=1e-5)
    np.testing.assert_allclose(one_by_one(loaded, ids), one_by_one(small, IDS), atol=1e-5)
    # The table with a mask and the one of another width go by themselves.
    assert gathers_of(loaded) == 3

    wrong = np.array([[0, 0, 7, 0, 0, 0]])  # As a row of the shared codes, it would be in range.
    if target == "portable":
        assert np.isnan(loaded(wrong)).reshape(-1)[:48:8].tolist() == [0, 0, 1, 0, 0, 0]
    else:
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)7.*t2.*input_dim = 7"):
            loaded(wrong)


@pytest.mark.parametrize("target", ["tensorflow", "native"])
def test_an_id_that_repeats_across_tables_and_chunks_reads_each_table_s_own_row(small, target):
    ids = random.integers(7, size=(30_000, len(SIZES)))
    rows = one_by_one(small, np.arange(7)[:, None].repeat(len(SIZES), 1)).reshape(7, -1, 8)
    got = bhe.freeze(small, target=target)(ids)[:, :48]
    np.testing.assert_allclose(got, rows[ids, range(len(SIZES))].reshape(-1, 48), atol=1e-5)


def test_one_query_is_scored_against_a_table_s_own_rows(small):
    layer, query = bhe.freeze(small).get_layer("t3"), random.normal(size=(1, 8))
    np.testing.assert_allclose(
        layer.scores(query), query @ layer(np.arange(900)).numpy().T, 0, 1e-4
    )


def test_an_export_takes_at_most_the_budget_and_twice_the_stock_graph(tmp_path):
    ids = keras.Input((20,), dtype="int64")
    stock = keras.Model(ids, layers.Concatenate()([table(200)(ids[:, x]) for x in range(20)]))
    for name, each in {"stock": stock, "small": bhe.compress(stock, 10_000, verbose=0)}.items():
        each(np.zeros((1, 20), int))
        (each if each is stock else bhe.freeze(each)).export(tmp_path / name, verbose=False)
    size = sum(x.stat().st_size for x in (tmp_path / "small").rglob("*") if x.is_file())
    assert size <= 10_000 + 2 * (tmp_path / "stock/saved_model.pb").stat().st_size


def test_the_shared_codes_train_and_a_frozen_table_keeps_apart(model):
    model.get_layer("t1").trainable = False
    small = bhe.compress(model, "1/5", verbose=0)
    model.get_layer("t1").trainable = True
    before = small(IDS).numpy()
    small.compile(keras.optimizers.Adam(0.5), "mse")
    small.fit(IDS, before + 1, epochs=2, verbose=0)
    moved = np.abs(small(IDS) - before).max(axis=0)[:48:8] > 0
    assert moved.tolist() == [True, False, True, True, True, True]


def test_tables_with_keys_keep_their_own_ids_and_their_own_default():
    words = [f"word {number}" for number in range(150)]
    inputs = {name: keras.Input((1,), dtype="string", name=name) for name in "abcde"}
    vectors = [
        layers.Flatten()(table(151)(layers.StringLookup(vocabulary=words)(each)))
        for each in inputs.values()
    ]
    model = keras.Model(inputs, layers.Concatenate()(vectors))
    small = bhe.compress(model, "1/3", verbose=0)
    assert len({id(each.shared) for each in coded.codes_in(small)}) == 1
    known, new = ({x: tf.constant(each)[:, None] for x in inputs} for each in (words, ["new"]))
    for each in small, bhe.freeze(small, target="native"):
        assert coded.error(each(known), model(known).numpy()) < 0.002
        np.testing.assert_array_equal(each(new), model(new))


def test_batches_of_different_sizes_are_not_joined():
    inputs = [keras.Input((), dtype="int64") for _ in range(5)]
    model = keras.Model(inputs, [table(100)(each) for each in inputs])
    ids = [np.arange(size) for size in range(1, 6)]
    assert [len(each) for each in bhe.compress(model, "1/4", verbose=0)(ids)] == [1, 2, 3, 4, 5]


def test_a_clone_shares_its_codes_too_but_not_with_its_original(small):
    for copy in keras.models.clone_model(small), keras.models.model_from_json(small.to_json()):
        copy.set_weights(small.get_weights())
        np.testing.assert_array_equal(copy(IDS), small(IDS))
        assert not set(map(id, copy.weights)) & set(map(id, small.weights))


def test_tables_of_other_scales_and_means_keep_apart():
    ids = keras.Input((), dtype="int64")
    rows = random.normal(size=(6, 600, 8)) * np.reshape([1, 1, 1, 1e-3, 0, 1], (6, 1, 1))
    rows[5] += 5
    model = keras.Model(ids, [layers.Embedding(600, 8, weights=[x])(ids) for x in rows])
    tables = coded.codes_in(bhe.compress(model, "1/8", verbose=0))
    assert not any(hasattr(each, "shared") for each in tables[3:])
    assert coded.error(tables[3].embeddings, rows[3]) < 1.01
    assert not np.any(tables[4].embeddings)
