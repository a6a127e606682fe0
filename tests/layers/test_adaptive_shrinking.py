"""A smaller budget or a warm start keeps what a model reads, or a smaller budget is refused."""

import contextlib
import re

import keras
import numpy as np
import pytest
import tables
from adaptive import flat, make, once, skewed, targets, trained

import tensorflow_bhe as bhe

KEYS = once(3000)
COUNTS = 3e4 / np.arange(10, 3010)


def vectors_of(width, mean=0.0):
    """All columns matter alike, as after training with room for whole rows."""
    return np.float32(np.random.default_rng(0).normal(mean, size=(len(KEYS), width)))


def roomy(vectors, counts=COUNTS):
    layer = make(vectors.shape[1], "1MB")
    layer.upsert(KEYS, vectors, counts)
    return layer


def lost(layer, vectors, counts=COUNTS):
    """The squared error as a share of the variance."""
    mean = np.average(vectors, 0, counts)
    errors, spread = (np.square(vectors - other).sum(1) for other in (layer(KEYS), mean))
    return counts @ errors / (counts @ spread)


def enough_in(error):
    return int(re.search(r"memory = (\d+) or more", str(error.value))[1])


@pytest.mark.parametrize(("width", "memory"), [(3, 1500), (16, 6000), (40, 12_000)])
def test_a_ruinous_budget_is_refused_with_ways_that_work(width, memory):
    vectors = vectors_of(width, mean=3)
    layer = roomy(vectors)
    before = tables.snapshot(layer)
    message = rf"keeps its 1000000 bytes.* would lose \d\d%.*resize\({memory}, retrain=True\)"
    with pytest.raises(ValueError, match=message) as error:
        layer.resize(memory)
    assert (tables.snapshot(layer), layer.memory) == (before, 1_000_000)

    layer.resize(enough_in(error))
    assert 0.04 < lost(layer, vectors) <= 0.06
    assert bhe.freeze(layer).stats()["bytes"] <= layer.memory
    layer.resize(memory, retrain=True)
    assert bhe.freeze(layer).stats()["bytes"] <= layer.memory == memory


def test_the_rows_that_go_are_those_that_shared_rows_can_stand_for():
    vectors = vectors_of(16)
    vectors[::2] /= 100
    vectors += 4
    layer = roomy(vectors)
    layer.resize(17_000)
    np.testing.assert_array_equal(layer(KEYS[1:2000:2]), vectors[1:2000:2])
    assert lost(layer, vectors) < 0.01


def test_a_few_hot_ids_do_not_hide_the_loss_of_the_others():
    vectors, counts = vectors_of(16), COUNTS.copy()
    vectors[:4], counts[:4] = 5 * vectors[:4], 100_000
    with pytest.raises(ValueError, match="the rarer IDs' vectors would lose"):
        roomy(vectors, counts).resize(1000)


def test_small_steps_add_up_until_the_layer_is_trained():
    vectors = vectors_of(16)
    layer = roomy(vectors)
    with contextlib.suppress(ValueError):
        for memory in range(32_000, 4000, -2000):
            layer.resize(memory)
    assert 0.03 < lost(layer, vectors) <= 0.06
    trained(layer, [KEYS[:5]], keras.optimizers.SGD(0.0)).resize(memory)


@pytest.mark.parametrize("grows_first", [False, True])
def test_what_narrow_rows_know_counts_too(grows_first):
    layer = trained(make(1, 3000), flat(60, 1024))
    assert layer.stats()["shared_bytes"] > 2500
    if grows_first:
        layer.resize("1MB")
    with pytest.raises(ValueError, match="would lose"):
        layer.resize(600)


def test_a_budget_that_loses_nothing_is_never_refused():
    make(16, "1MB").resize(600)
    layer, ids = make(16, "1MB"), skewed(256) % 50
    before = trained(layer, [ids])(ids)
    layer.resize(1200)
    np.testing.assert_array_equal(layer(ids), before)


def test_wide_rows_are_not_merged_where_that_would_lose_much():
    layer, ids = trained(make(16, 6400), flat(3, 4096), keras.optimizers.SGD(0.0)), flat(500)
    layer.resize(12_800)
    before = trained(layer, flat(10, 4096), keras.optimizers.SGD(1e-3))(ids)
    layer.resize(12_700)
    np.testing.assert_allclose(layer(ids)[:, 4:], before[:, 4:], atol=1e-3)


def test_weights_that_a_smaller_layer_would_ruin_are_not_loaded():
    vectors = vectors_of(16)
    weights, layer = roomy(vectors).get_weights(), make(16, 6000)
    before = tables.snapshot(layer)
    with pytest.raises(ValueError, match=r"saved with memory = 1000000.* 6000 bytes") as error:
        layer.set_weights(weights)
    assert tables.snapshot(layer) == before
    layer = make(16, enough_in(error))
    layer.set_weights(weights)
    assert lost(layer, vectors) <= 0.06


@pytest.mark.parametrize("by_upsert", [False, True])
def test_ahead_of_training_hot_ids_stay_whole_and_many_keep_first_columns(by_upsert):
    vectors = vectors_of(16, mean=3)
    if by_upsert:
        layer = make(16, 6000)
        layer.upsert(KEYS, vectors, COUNTS)
    else:
        layer = roomy(vectors)
        layer.resize(6000, retrain=True)
    np.testing.assert_array_equal(layer(KEYS[:10]), vectors[:10])
    assert layer.stats()["keys"] > 1200  # Only 560 whole rows would fit.
    assert lost(layer, vectors) < 0.6


def test_training_goes_on_within_a_budget_that_kept_whole_rows():
    batches = skewed(40, 256)
    layer = trained(make(8, "40KB"), batches)

    def error():
        return np.mean(np.square(layer(batches) - targets(batches, 8)))

    layer.resize(4000)
    before = error()
    trained(layer, np.tile(batches, (3, 1)))
    assert error() < 2 * before
    assert bhe.freeze(layer).stats()["bytes"] <= 4000
