import re

import coded
import keras
import numpy as np
import pytest
import shipping
import tensorflow as tf

import tensorflow_bhe as bhe

Learned = bhe.layers.LearnedCodeEmbedding
KEYS, VECTORS = coded.table(6000, 8)
STRANGERS = np.arange(1, 200_001) * 7919


@pytest.fixture(scope="module")
def tenth():
    return Learned.from_vectors(KEYS, VECTORS, "1/10")


@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    ("make", "name"),
    [(shipping.learned, name) for name in shipping.LAYOUTS]
    + [(shipping.learned_version_1, name) for name in shipping.VERSION_1],
)
def test_every_layout_reads_as_its_slow_twin_in_stock_ops_and_natively(make, name, numbered):
    layer = make(name, numbered, input_dim=300 if numbered else None)
    keys = np.arange(300) if numbered else np.r_[shipping.KNOWN, shipping.UNSEEN]
    expected, native = coded.read(layer, keys), bhe.freeze(layer, target="native")
    assert coded.weight_bytes(layer) == layer._reader.table.layout.bytes
    for read in layer, native, *[tf.function(layer, jit_compile=True)] * (make is shipping.learned):
        np.testing.assert_allclose(read(keys), expected, rtol=1e-5, atol=1e-4)
    # So many keys have their codebooks widened first, and so few do not.
    np.testing.assert_allclose(native(keys[:3]), native(np.tile(keys, 3))[:3], rtol=1e-5, atol=1e-5)
    assert layer(keys[:0]).shape == (0, 5)


def test_the_error_falls_with_the_budget_down_to_nothing():
    # A normal vector cannot be coded with less error than 2 ** (-2 * bits / width).
    errors = []
    for memory, most in ("1/100", 0.85), ("1/20", 0.3), ("1/4", 0.005), ("2/5", 2e-4), ("5/4", 0):
        layer = Learned.from_vectors(KEYS, VECTORS, memory, max_strays=1)
        stats, budget = layer.stats(), VECTORS.nbytes * eval(memory)
        errors.append(coded.error(layer(KEYS), VECTORS))
        assert errors[-1] <= most
        assert stats["bytes"] == coded.weight_bytes(layer) <= budget
        assert stats["error"] == pytest.approx(errors[-1], rel=0.05)
        assert stats["bits_per_key"] == 8 * stats["bytes"] / stats["keys"]
    assert errors == sorted(errors, reverse=True)


def test_vectors_in_few_directions_need_few_bits():
    keys, vectors = coded.table(6000, 32, rank=2)
    assert (
        coded.error(Learned.from_vectors(keys, vectors, "1/100", max_strays=1)(keys), vectors)
        < 0.03
    )


def test_frequent_keys_get_more_bits():
    counts = 1e6 / np.arange(1, 6001) ** 1.2
    read = Learned.from_vectors(KEYS, VECTORS, "1/30", counts)(KEYS).numpy()
    blind = Learned.from_vectors(KEYS, VECTORS, "1/30")(KEYS)
    assert coded.error(read[:20], VECTORS[:20]) < 0.05 < coded.error(read[-99:], VECTORS[-99:])
    assert coded.error(read, VECTORS, counts) < coded.error(blind, VECTORS, counts) / 3


@pytest.mark.parametrize("memory", ["1/50", "1/4", "2/1"])
def test_strangers_read_the_default_but_for_the_stated_share(memory):
    counts = np.where(np.arange(6000) < 500, 50, 1)  # Many keys seen once foretell many strangers.
    layer = Learned.from_vectors(KEYS, VECTORS, memory, counts)
    read = layer(STRANGERS).numpy()
    vectors, readers = np.unique(read, axis=0, return_counts=True)
    share = 1 - readers.max() / len(read)
    assert share == pytest.approx(layer.stats()["stray_share"], rel=0.2, abs=3e-5)
    np.testing.assert_allclose(vectors[readers.argmax()], VECTORS.mean(axis=0), atol=0.3)
    assert np.isfinite(read).all()


@pytest.mark.parametrize("limit", [None, 1 / 100, 1 / 5000])
@pytest.mark.parametrize("step", [1, 2**40])
def test_max_strays_holds_for_strangers_that_lie_between_the_keys(limit, step):
    keys, options = np.arange(0, 3000, 2) * step, {"max_strays": limit} if limit else {}
    layer = Learned.from_vectors(keys, VECTORS[:1500, :2], 1200, **options)
    _, readers = np.unique(layer(np.arange(1, 200_000, 2) * step), axis=0, return_counts=True)
    assert 1 - readers.max() / 100_000 <= (limit or 1 / 16) * 1.05
    assert layer.stats()["stray_share"] <= (limit or 1 / 16) * 1.05
    assert layer.stats()["kept"] > 150


@pytest.mark.parametrize("shift", [0, 16, 32, 49])
def test_evenly_spaced_keys_get_their_cells(shift):
    keys = np.arange(6000) << shift
    np.testing.assert_array_equal(Learned.from_vectors(keys, VECTORS, "2/1")(keys), VECTORS)


def test_kept_counts_the_keys_that_do_not_read_the_default():
    layer = Learned.from_vectors(KEYS, VECTORS, 600, np.where(np.arange(6000) < 99, 500, 1))
    _, readers = np.unique(layer(KEYS).numpy(), axis=0, return_counts=True)
    # A key that owns no cell matches a tag by chance, once in 256.
    assert 0 <= 6000 - readers.max() - layer.stats()["kept"] < 40 < layer.stats()["kept"] < 1000


def test_the_smallest_budget_is_named_and_works():
    with pytest.raises(ValueError, match=r"memory = 20 is 20 bytes, too few") as refusal:
        Learned.from_vectors(KEYS, VECTORS, 20)
    least = int(re.search(r"at least (\d+)", str(refusal.value))[1])
    assert len(np.unique(Learned.from_vectors(KEYS, VECTORS, least)(KEYS), axis=0)) > 1
    with pytest.raises(ValueError, match=f"at least {least} bytes"):
        Learned.from_vectors(KEYS, VECTORS, least - 1)


@pytest.mark.parametrize("count", [1, 2, 7, 60])
@pytest.mark.parametrize("width", [1, 3, 70])
def test_tiny_tables_keep_to_any_budget(count, width):
    keys, vectors = coded.table(count, width)
    for memory in 9 * width + 22, 12 * width + 40, 2 * vectors.nbytes // 3 + 9 * width + 22:
        layer = Learned.from_vectors(keys, vectors, memory)
        assert layer.stats()["bytes"] <= memory
        assert np.isfinite(layer(keys)).all()


@pytest.mark.parametrize("scale", [0, 1e-20, 1e12])
def test_the_scale_of_the_vectors_does_not_matter(scale):
    vectors = VECTORS[:900] * np.float32(scale)
    read = Learned.from_vectors(KEYS[:900], vectors, "1/5")(KEYS[:900]).numpy()
    assert coded.error(read / scale, VECTORS[:900]) < 0.15 if scale else not read.any()


def test_strings_masks_bags_and_weights():
    words, vectors = ["", "é", "b", "c"], VECTORS[:4]
    layer = Learned.from_vectors(words, vectors, "1KB", combiner="mean", mask_value="")
    bags = tf.ragged.constant([["é", "", "b"], [], ["c"]])
    weights = tf.ragged.constant([[1.0, 5.0, 3.0], [], [2.0]])
    expected = [(vectors[1] + 3 * vectors[2]) / 4, np.zeros(8), vectors[3]]
    np.testing.assert_allclose(layer(bags, weights), expected, rtol=1e-6)
    np.testing.assert_allclose(layer(bags.to_sparse(), weights.to_sparse()), expected, rtol=1e-6)
    assert not layer.supports_jit


def test_a_dict_of_vectors_and_ids_of_the_other_type():
    table = {7: [1.0, 2.0], 8: [3.0, 4.0]}
    layer = Learned.from_vectors(table.keys(), table.values(), "1KB")
    assert layer(np.array([8])).numpy().tolist() == [[3, 4]]
    with pytest.raises(TypeError, match="must be integers, but these are string"):
        layer(tf.constant(["8"]))


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_training_moves_the_codebooks_and_not_the_codes(tenth, optimizer):
    layer = Learned.from_config(tenth.get_config())
    layer.set_weights(tenth.get_weights())
    model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    rate = {"learning_rate": 1000.0 if optimizer == "adagrad" else 1.0}
    model.compile(type(keras.optimizers.get(optimizer))(**rate), "mse")
    before = model.evaluate(KEYS, VECTORS + 1, 1000, verbose=0)
    model.fit(KEYS, VECTORS + 1, 1000, epochs=8, verbose=0)
    assert model.evaluate(KEYS, VECTORS + 1, 1000, verbose=0) < before / 3
    for old, new in zip(tenth.weights, layer.weights, strict=True):
        assert np.array_equal(old, new) == (old.dtype != "float32")


def test_a_codebook_gets_one_summed_gradient(tenth):
    """Keras's Adagrad would take a step for each of a row's thousands of readers."""
    with tf.GradientTape() as tape:
        output = tenth(KEYS)
    assert all(isinstance(x, tf.Tensor) for x in tape.gradient(output, tenth.trainable_weights))


@pytest.mark.parametrize("dtype", [None, "float16", "int8"])
def test_freezing_saving_and_loading(tenth, dtype, tmp_path):
    """A dtype is for exact values, since codes are as small as they can be."""
    tenth = Learned.from_vectors(KEYS, VECTORS, "2/1") if dtype else tenth
    model = keras.Sequential([keras.Input((), dtype="int64"), tenth])
    frozen = bhe.freeze(model, dtype)
    stats = frozen.layers[0].stats()
    np.testing.assert_allclose(frozen(KEYS), tenth(KEYS), atol=0.05 if dtype else 0)
    assert (stats["bytes"] < tenth.stats()["bytes"]) == (stats["max_error"] > 0) == bool(dtype)
    for each in model, frozen:
        each.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        np.testing.assert_array_equal(loaded(KEYS), each(KEYS))
        assert loaded.layers[0].stats() == each.layers[0].stats()


def test_a_checkpoint_restores_the_same_layout_and_refuses_another(tenth, tmp_path):
    path = tf.train.Checkpoint(layer=tenth).write(str(tmp_path / "codes"))
    config = tenth.get_config()
    tf.train.Checkpoint(layer=(same := Learned.from_config(config))).read(path).assert_consumed()
    np.testing.assert_array_equal(same(KEYS), tenth(KEYS))
    config["layout"]["keys"] += 1
    with pytest.raises(ValueError, match="keys = 6000"):
        tf.train.Checkpoint(layer=Learned.from_config(config)).read(path)
    config["layout"]["version"] = 3
    with pytest.raises((TypeError, ValueError), match="version 3"):
        Learned.from_config(config)


@pytest.mark.slow
def test_threads_and_instructions_change_no_bit_but_the_seed_does(python):
    code = """
import hashlib, coded, numpy as np, tensorflow as tf, tensorflow_bhe as bhe
tf.config.threading.set_intra_op_parallelism_threads({threads})
keys, vectors = coded.table(9000, 8)
for seed in {seeds}:
    layer = bhe.layers.LearnedCodeEmbedding.from_vectors(keys, vectors, "1/8", seed=seed)
    print(hashlib.sha256(b"".join(w.tobytes() for w in layer.get_weights())).hexdigest())
"""
    one = python(code.format(threads=1, seeds=[0]), BHE_SIMD="portable", OPENBLAS_NUM_THREADS="1")
    same, other = python(code.format(threads=5, seeds=[0, -1]), OPENBLAS_NUM_THREADS="5").split()
    assert one.strip() == same != other


BAD_VECTORS = VECTORS[:3].copy()
BAD_VECTORS[1, 2] = np.nan


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vectors": BAD_VECTORS}, r"nan in the vector of keys\[1\] = 8"),
        ({"keys": [7, 8, 7]}, r"keys\[2\] = 7 repeats keys\[0\]"),
        ({"keys": ["a", "b", "b"]}, r"keys\[2\] = b'b' repeats keys\[1\]"),
        ({"keys": [7.0, 8.0, 9.0]}, "integers or strings"),
        ({"keys": [7, 8]}, r"keys has shape \(2,\) and vectors has \(3, 8\)"),
        ({"keys": [], "vectors": np.zeros((0, 8))}, "at least one row"),
        ({"vectors": np.zeros((3, 5000))}, "at most .* 4,096 wide"),
        ({"vectors": [["a"]] * 3}, "use numbers"),
        ({"counts": [1, 2]}, "one for each of the 3 keys"),
        ({"counts": [1, -2, 3]}, r"counts\[1\] = -2"),
        ({"memory": "1/0"}, "not a share"),
        ({"memory": "lots"}, "not a size"),
        ({"memory": 1.0}, "a byte or the whole"),
        ({"combiner": "min"}, "combiner"),
        ({"num_features": 2}, "takes no num_features"),
        ({"max_strays": 0}, "max_strays = 0; use a share from 1/65536 to 1"),
        ({"max_strays": 16}, "max_strays = 16"),
        ({"seed": 0.5}, "seed"),
    ],
)
def test_bad_input_is_named(changes, message):
    good = {"keys": [7, 8, 9], "vectors": VECTORS[:3], "memory": "1KB"}
    with pytest.raises((TypeError, ValueError), match=message):
        Learned.from_vectors(**good | changes)


def test_the_constructor_points_to_from_vectors():
    with pytest.raises(TypeError, match="from_vectors"):
        Learned(8)
