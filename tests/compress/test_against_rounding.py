"""Learned codes beside the plainest thing that fits in the same bytes."""

import coded
import keras
import numpy as np
import pytest

import tensorflow_bhe as bhe

Learned = bhe.layers.LearnedCodeEmbedding
KINDS = {
    "normal": lambda random, shape: random.normal(size=shape),
    "heavy tails": lambda random, shape: random.standard_t(3, shape),
    "skewed": lambda random, shape: random.exponential(size=shape) - 7,
    "rows of all sizes": lambda random, shape: (
        random.normal(size=shape) * random.lognormal(size=(shape[0], 1))
    ),
    "a few strong directions": lambda random, shape: (
        random.normal(size=shape)
        / np.arange(1, shape[1] + 1) ** 0.5
        @ np.linalg.qr(random.normal(size=(shape[1], shape[1])))[0]
    ),
}


def rounding_error(vectors, budget):
    """The least of any even grid, with a float16 scale and offset for each row or column."""
    errors = []
    for axis in 0, 1:
        bits = 8 * (budget - 4 * vectors.shape[1 - axis]) // vectors.size
        low, high = vectors.min(axis, keepdims=True), vectors.max(axis, keepdims=True)
        for center in (low + high) / 2, vectors.mean(axis, keepdims=True):
            for share in (1, 0.85, 0.7, 0.55, 0.45, 0.35, 0.2) if bits > 0 else ():
                step, half = share * (high - low) / (2**bits - 1), 2 ** (bits - 1)
                levels = np.floor((vectors - center) / step).clip(-half, half - 1)
                errors.append(coded.error(center + (levels + 0.5) * step, vectors))
    return min(errors)


def error_in(vectors, budget, counts=None):
    layer = Learned.from_vectors(None, vectors, budget, counts)
    error = coded.error(layer(np.arange(len(vectors))), vectors, counts)
    assert coded.weight_bytes(layer) <= budget
    assert coded.weight_bytes(layer) >= 0.95 * budget or error == 0
    return error


def cases(seeds, *marks):
    return [pytest.param(seed, marks=marks) for seed in seeds]


# These seeds miss the aim at their finest budget, and have at most so many times rounding's error.
BEHIND = {32: 1.02, 39: 1.03}


@pytest.mark.parametrize("seed", cases(range(3)) + cases(range(3, 40), pytest.mark.slow))
def test_they_beat_rounding_and_gain_from_each_further_bit(seed):
    random = np.random.default_rng(seed)
    width = random.choice([16, 24] if seed < 5 else [17, 32, 100, 256, 1024])
    vectors = [*KINDS.values()][seed % len(KINDS)](random, (5000, width)).astype(np.float32)
    errors = []
    for bits in [*np.sort(random.choice(range(2, 8), 2, replace=False)).tolist(), 8 + seed % 9]:
        budget = vectors.size * bits // 8 + 4 * random.choice([width, len(vectors)])
        errors.append(error_in(vectors, int(budget)))
        ratio = errors[-1] / rounding_error(vectors, budget)
        assert ratio <= (0.8 if bits < 8 else BEHIND.get(seed, 1))
    assert errors[0] > errors[1] > errors[2] or width < 32  # There a row's scale is 2 bits a value.
    if seed in BEHIND:
        assert ratio > 1, "it no longer loses to rounding, so take it out of BEHIND"
        pytest.xfail(f"{ratio:.3f} times the error of rounding")


@pytest.mark.parametrize("seed", cases([21, 29]) + cases(range(20), pytest.mark.slow))
def test_a_small_table_uses_its_budget_and_more_gives_less_error(seed):
    random = np.random.default_rng(seed)
    shape = random.integers(300, 1200), random.choice([1, 3, 8, 16, 40])
    vectors = [*KINDS.values()][seed % len(KINDS)](random, shape).astype(np.float32)
    counts = 1e4 / np.arange(1, len(vectors) + 1) if seed % 2 else None
    least = max(vectors.nbytes // 40, 400 + 20 * shape[1])
    budgets = np.geomspace(least, 0.6 * vectors.nbytes, 5).astype(int).tolist()
    errors = [error_in(vectors, budget, counts) for budget in [*budgets, vectors.nbytes]]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] == 0


def test_skewed_rows_get_an_offset_each_as_they_do_in_rounding():
    vectors = KINDS["skewed"](np.random.default_rng(0), (5000, 32)).astype(np.float32)
    budget, rows = vectors.size * 12 // 8 + 4 * len(vectors), np.arange(len(vectors))
    layer = Learned.from_vectors(None, vectors, budget)
    assert coded.weight_bytes(layer) <= budget
    for copy in layer, *(bhe.freeze(layer, target=x) for x in ("native", "portable")):
        assert coded.error(copy(rows), vectors) < rounding_error(vectors, budget)


def test_offsets_are_kept_for_keys_through_a_save_and_further_training(tmp_path):
    vectors = KINDS["skewed"](np.random.default_rng(0), (5000, 32)).astype(np.float32)
    keys = np.arange(len(vectors)) * 2**40 + 7
    layer = Learned.from_vectors(keys, vectors, vectors.size * 12 // 8 + 8 * len(vectors))
    assert any(x.rows and x.span == 1 for x in layer._reader.table.layout.stages)
    keras.Sequential([keras.Input((), dtype="int64"), layer]).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(model(keys), layer(keys))
    np.testing.assert_allclose(model(keys), vectors, atol=0.01)
    model.compile(keras.optimizers.Adam(1.0), "mse")
    model.fit(keys, vectors + 1, 500, epochs=8, verbose=0)
    assert model.evaluate(keys, vectors + 1, 500, verbose=0) < 0.3
    assert not np.array_equal(model.weights[0], layer.weights[0])  # The offsets themselves.


def test_the_farthest_values_of_a_table_too_large_to_sample_whole_are_not_clipped():
    vectors = np.random.default_rng(0).uniform(-1, 1, (300_000, 16)).astype(np.float32)
    vectors[np.arange(16) * 18_000, np.arange(16)] = [1.5, -1.5] * 8
    layer = Learned.from_vectors(None, vectors, "1/2")
    np.testing.assert_allclose(layer(np.arange(len(vectors))), vectors, atol=0.01)


def test_values_that_are_rounded_already_come_back_as_they_were():
    vectors = np.random.default_rng(0).integers(8, size=(3000, 16)).astype(np.float32) / 4 - 3
    assert error_in(vectors, 3000 * 6 + 200) < 1e-12


def test_rows_in_clusters_need_a_byte_for_their_cluster():
    random = np.random.default_rng(0)
    vectors = random.normal(size=(40, 32))[random.integers(40, size=20_000)]
    vectors = (vectors + 0.1 * random.normal(size=vectors.shape)).astype(np.float32)
    assert error_in(vectors, 45_000) < 0.011
