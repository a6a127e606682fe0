"""Portable models in real LiteRT, with only its builtin ops, and in ONNX Runtime."""

import functools

import farmhash
import keras
import named
import numpy as np
import onnxruntime
import pytest
import shipping
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

import tensorflow_bhe as bhe

pytestmark = [
    pytest.mark.cpu_only("it runs no kernel of this package"),
    pytest.mark.filterwarnings("ignore:with dtype", "ignore:Layer .* does not support masking"),
]


def exported(model, runtime, folder):
    """From a dict of arrays to the model's one output.

    "ONNX" has Keras's default opset, which lacks the XOR of "ONNX 18".
    """
    model({x.name: np.zeros([size or 2 for size in x.shape], x.dtype) for x in model.inputs})
    if runtime == "LiteRT":
        path = folder / "model.tflite"
        model.export(path, format="litert", verbose=False)
        assert b"Flex" not in path.read_bytes()
        run = Interpreter(str(path)).get_signature_runner()
        return lambda inputs: next(iter(run(**inputs).values()))
    path, opset = folder / "model.onnx", 18 if "18" in runtime else None
    model.export(path, format="onnx", verbose=False, opset_version=opset)
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)[0]


def joined(inputs, outputs):
    flat = [keras.layers.Flatten()(each) for each in outputs]
    return keras.Model({x.name: x for x in inputs}, keras.layers.Concatenate()(flat))


@functools.cache
def model_of(family):
    ids = keras.Input((4,), dtype="int64", name="ids")
    small = keras.Input((4,), dtype="int32", name="small")
    weights = keras.Input((4,), name="weights")
    masked = {"mask_value": shipping.MASK}
    makers = [make for name, make in shipping.MAKERS.items() if any(x in name for x in family)]
    outputs = [make(**masked)(ids) for make in makers]
    outputs.append(makers[-1](combiner="mean", **masked)(ids))
    outputs.append(makers[0](combiner="sqrtn")(ids, weights=weights))
    if "hash" in family:
        outputs += [
            shipping.hashed("QREmbedding", 2, input_dim=50, num_remainders=6, fusion="lstm")(small),
            shipping.hashed("HashEmbedding", 2, num_bins=9, num_features=4)(ids),
        ]
    elif "table" in family:
        outputs += [
            shipping.dynamic()(ids, blocknums=small % 4),
            shipping.dynamic(blocks=3)(ids, blocknums=3),
        ]
    elif "adaptive" in family:
        outputs.append(shipping.budgeted(4, 500, num_features=4)(ids))
    elif "learned" in family:
        outputs.append(shipping.learned("grades", numbered=True, input_dim=300)(small))
    return joined([ids, small, weights], [*outputs, keras.ops.cast(small, "float32")])


def check(family, runtime, dtype, folder):
    model = model_of(family)
    portable = bhe.freeze(model, dtype, target="portable")
    run = exported(portable, runtime, folder)
    for count in 1, 3, 200:
        random = np.random.default_rng(count)
        inputs = {
            "ids": shipping.ids(count, 4),
            "small": random.integers(0, 50, (count, 4), np.int32),
            "weights": random.random((count, 4), "f"),
        }
        expected = (model if dtype == "float32" else bhe.freeze(model, dtype))(inputs)
        np.testing.assert_allclose(run(inputs), expected, 1e-5, 2e-5)


FAMILIES = [("code", "hash"), ("table",), ("adaptive",), ("learned",)]


@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[-1])
def test_litert_answers_as_the_live_layers_do(family, tmp_path):
    check(family, "LiteRT", "float32", tmp_path)


@pytest.mark.slow
def test_onnx_runtime_answers_as_the_live_layers_do(tmp_path):
    # tf2onnx is slow, so this has one layer of each kind, and two tables that make the same ops.
    family = "binary", "policy", "bfloat16", "narrow", "grades"
    check(family, "ONNX 18", "float32", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runtime", "dtype"),
    [
        *(("LiteRT", dtype) for dtype in (None, "float16", "int8")),
        *(("ONNX 18", dtype) for dtype in ("float32", "float16", "int8")),
        ("ONNX", None),
    ],
)
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family[-1])
def test_every_layer_storage_and_opset(family, runtime, dtype, tmp_path):
    check(family, runtime, dtype, tmp_path)


@pytest.mark.parametrize("runtime", ["LiteRT", pytest.param("ONNX 18", marks=pytest.mark.slow)])
def test_named_features(runtime, tmp_path):
    model = named.trained("dynamic", 1)
    run = exported(bhe.freeze(model, target="portable"), runtime, tmp_path)
    for size in 1, 50:
        keys = {name: x.numpy() for name, x in named.batch(size, strings=False).items()}
        np.testing.assert_allclose(run(keys), model(named.batch(size)), atol=1e-5)


@pytest.mark.parametrize("runtime", ["LiteRT", pytest.param("ONNX 18", marks=pytest.mark.slow)])
def test_bags_and_features_of_unknown_lengths(runtime, tmp_path):
    ids = keras.Input((None, None), dtype="int64", name="ids")
    weights = keras.Input((None, None), name="weights")
    options = {"combiner": "mean", "mask_value": shipping.MASK}
    outputs = [
        shipping.hashed("HashEmbedding", 2, num_bins=9, num_features=2, **options)(ids, weights),
        shipping.hashed("HashEmbedding", 2, num_bins=9, fusion="lstm", **options)(ids),
        shipping.budgeted(4, 500, num_features=2, **options)(ids),
        shipping.dynamic(**options)(ids, blocknums=ids % 2 * (ids % 2) + 1),
        shipping.learned("levels and cells", **options)(ids),
    ]
    model = keras.Model({"ids": ids, "weights": weights}, keras.ops.concatenate(outputs, -1))
    run = exported(bhe.freeze(model, "int8", target="portable"), runtime, tmp_path)
    for shape in (1, 2, 1), (5, 2, 7):
        inputs = {"ids": shipping.ids(*shape), "weights": np.random.rand(*shape).astype("f")}
        np.testing.assert_allclose(run(inputs), bhe.freeze(model, "int8")(inputs), 1e-5, 2e-5)


def test_a_subclassed_model_that_hashes_is_refused():
    class Hashed(keras.Model):
        def __init__(self):
            super().__init__()
            self.hashing = keras.layers.Hashing(9, name="bins")

        def call(self, words):
            return self.hashing(words)

    model = Hashed()
    model(tf.constant(["a"]))
    with pytest.raises(ValueError, match='cannot run "bins", a Hashing layer'):
        bhe.freeze(model, target="portable")


def keys_without_tensorflow(texts):
    return np.array([farmhash.fingerprint64(text) for text in texts], np.uint64).view(np.int64)


def test_the_keys_of_strings_are_those_of_farmhash():
    texts = ["", "7", "é", *("x" * length for length in (16, 17, 33, 65, 300))]
    np.testing.assert_array_equal(bhe.numpy.string_keys(texts), keys_without_tensorflow(texts))
    assert bhe.numpy.string_keys([["a"], ["b"]]).shape == (2, 1)


@pytest.mark.parametrize(("runtime", "dtype"), [("LiteRT", None), ("ONNX", "int8")])
def test_a_model_of_strings_takes_their_keys(runtime, dtype, tmp_path):
    words = keras.Input((3,), dtype="string", name="words")
    lookup = keras.layers.StringLookup(vocabulary=list("abc"), mask_token="")
    stock = keras.layers.Embedding(5, 4, mask_zero=True)(lookup(words))
    column = bhe.sparse_column_with_dynamic_dimension_embedding("tags", tf.string, 1, None, 2, 2)
    outputs = [
        keras.layers.GlobalAveragePooling1D()(stock),
        column({"tags": words}),
        bhe.layers.AdaptiveEmbedding(4, 400, mask_value="", combiner="sum")(words),
    ]
    model, texts = joined([words], outputs), ["a", "", "c", "zebra", "b", "b"]
    given = {"words": tf.reshape(texts, [2, 3])}
    model.compile("adam", "mse")
    model.train_on_batch(given, np.ones((2, 12)))
    with pytest.raises(ValueError, match=f'cannot run "{lookup.name}", a StringLookup'):
        bhe.freeze(model, target="portable")
    model = bhe.compress(model, "4KB", layers=[stock._keras_history.operation], verbose=0)
    portable = bhe.freeze(model, dtype, target="portable")
    run = exported(portable, runtime, tmp_path)
    answer = run({"words": keys_without_tensorflow(texts).reshape(2, 3)})
    np.testing.assert_allclose(answer, bhe.freeze(model, dtype)(given), atol=1e-6)


@pytest.mark.parametrize(
    "other",
    [
        lambda words: keras.layers.Hashing(9)(words),
        lambda words: keras.layers.Lambda(tf.strings.length, output_shape=(1,))(words),
    ],
)
def test_other_uses_of_strings_are_refused(other):
    words = keras.Input((1,), dtype="string")
    model = keras.Model(words, [bhe.layers.HashEmbedding(2, num_bins=5)(words), other(words)])
    with pytest.raises(
        ValueError, match=r'target="portable" .*(strings|Hashing).* out of the model'
    ):
        bhe.freeze(model, target="portable")


@pytest.mark.parametrize("target", [None, "tensorflow", "native"])
@pytest.mark.parametrize(("kind", "name"), [("onnx", "model.onnx"), ("litert", "model.tflite")])
def test_an_export_that_could_not_run_is_refused(target, kind, name, tmp_path):
    layer = bhe.layers.HashEmbedding(2, num_bins=5, name="items")
    model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    model = bhe.freeze(model, target=target) if target else model
    model(np.arange(2))
    with pytest.raises(ValueError, match=r'could not run the ops of "items".*target="portable"'):
        model.export(tmp_path / name, format=kind, verbose=False)
    assert not list(tmp_path.iterdir())
