"""`.embeddings`, `scores` and `top_k`, beside NumPy on the decoded table."""

import functools

import keras
import numpy as np
import pytest
import shipping
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe._ops import scoring

pytestmark = pytest.mark.cpu_only("the lookups have their own tests")
from_vectors = bhe.layers.LearnedCodeEmbedding.from_vectors
QUERIES = np.random.default_rng(0).normal(size=(2, 3, 5)).astype("float32")
ROWS = np.arange(300)


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr(scoring, "_CHUNK_ROWS", 48)


def numbered(name="levels and cells"):
    return shipping.learned(name, numbered=True, input_dim=300)


def assert_best(got, scores, ids, k):
    best, places = tf.math.top_k(scores, k)
    np.testing.assert_array_equal(got[0], best)
    np.testing.assert_array_equal(got[1], np.asarray(ids)[places])


@pytest.mark.parametrize("how", ["eager", "graph", "xla", "tensorflow", "portable", "native"])
def test_scores_are_products_with_the_rows_and_top_k_is_their_best(how):
    layer = numbered()
    wanted = QUERIES @ layer(ROWS).numpy().T
    if how not in ("eager", "graph", "xla"):
        layer = bhe.freeze(layer, target=how)

    def both(queries):
        return layer.scores(queries), layer.top_k(queries, 7), layer.top_k(queries, 100)

    spec = [tf.TensorSpec([None, None, 5])]
    run = both if how == "eager" else tf.function(both, spec, jit_compile=how == "xla")
    scores, few, many = run(QUERIES)
    np.testing.assert_allclose(scores, wanted, atol=1e-4)
    assert_best(few, scores, ROWS, 7)
    np.testing.assert_allclose(many[0], tf.math.top_k(wanted, 100).values, atol=1e-4)


@pytest.mark.parametrize("name", ["levels and cells", "grades", "values"])
def test_the_native_kernel_gives_the_top_of_its_own_scores_for_any_number_of_queries(name):
    layer = numbered(name)
    native, queries = (
        bhe.freeze(layer, target="native"),
        np.random.default_rng(0).normal(size=(83, 5)),
    )
    queries[1] = 0  # All its scores are equal.
    scores = native.scores(queries).numpy()
    np.testing.assert_allclose(
        scores, queries @ np.asarray(layer.embeddings).T, rtol=1e-4, atol=1e-3
    )
    for count, k in (1, 1), (3, 300), (5, 20), (83, 7):
        best, ids = native.top_k(queries[:count], k)
        np.testing.assert_array_equal(ids, np.argsort(-scores[:count], kind="stable")[:, :k])
        np.testing.assert_array_equal(best, np.take_along_axis(scores[:count], ids.numpy(), 1))
    traced = tf.function(lambda x: native.top_k(x, 3)).get_concrete_function(tf.ones([2, 5]))
    assert "BheScoreCodes" in {op.type for op in traced.graph.get_operations()}
    with tf.GradientTape() as tape:
        tape.watch(watched := tf.ones([1, 5]))
        total = tf.reduce_sum(native.scores(watched))
    np.testing.assert_allclose(tape.gradient(total, watched)[0], np.sum(layer.embeddings, 0), 1e-4)


@pytest.mark.parametrize("name", shipping.LAYOUTS)
def test_a_few_queries_are_scored_on_the_codes_as_many_are_on_the_rows(name):
    layer, queries = numbered(name), QUERIES.reshape(-1, 5)
    wanted, frozen = queries @ layer(ROWS).numpy().T, bhe.freeze(layer, "float32")
    spec = [tf.TensorSpec([None, 5])]
    either = tf.function(lambda x: (frozen.scores(x), frozen.top_k(x, 9)), spec)
    for count in 1, 2, 6:
        scores, best = either(queries[:count])
        np.testing.assert_allclose(scores, wanted[:count], 1e-4, 1e-4)
        np.testing.assert_allclose(best[0], tf.math.top_k(scores, 9)[0], 1e-6, 1e-6)
        np.testing.assert_allclose(tf.gather(scores, best[1], batch_dims=1), best[0], 1e-6, 1e-6)
    np.testing.assert_allclose(layer.top_k(queries[:1], 1)[0], wanted[:1].max(), 1e-4)


@pytest.mark.parametrize("xla", [False, True])
def test_frozen_scores_have_a_gradient_for_any_number_of_queries(xla):
    layer = bhe.freeze(numbered())

    @tf.function(input_signature=[tf.TensorSpec([None, 5])], jit_compile=xla)
    def gradient(queries):
        with tf.GradientTape() as tape:
            tape.watch(queries)
            total = tf.reduce_sum(layer.scores(queries))
        return tape.gradient(total, queries)

    for count in 1, 6:
        wanted = np.tile(np.sum(layer(ROWS), 0), (count, 1))
        np.testing.assert_allclose(gradient(tf.ones([count, 5])), wanted, 1e-4)


def test_one_query_decodes_no_row(monkeypatch):
    layer = bhe.freeze(numbered())
    monkeypatch.setattr(layer._reader, "decode", None)
    assert layer.top_k(QUERIES[0, :1], 3)[1].shape == (1, 3)


def test_no_tensor_grows_with_the_catalogue_but_the_scores():
    layer = bhe.freeze(numbered())
    traced = tf.function(functools.partial(layer.top_k, k=3)).get_concrete_function(QUERIES)
    made = (x for op in traced.graph.get_operations() if op.type == "MatMul" for x in op.outputs)
    assert [x.shape for x in made] == [(6, 43)]


def test_a_layer_with_keys_scores_its_candidates():
    layer, keys = shipping.learned("grades", combiner="sum"), shipping.KNOWN[:150]
    wanted = QUERIES @ layer(keys[:, None]).numpy().T
    specs = [tf.TensorSpec([None], tf.int64)]
    run = tf.function(lambda x: (layer.scores(QUERIES, x), layer.top_k(QUERIES, 4, x)), specs)
    for count in 150, 4:
        scores, best = run(keys[:count])
        np.testing.assert_allclose(scores, wanted[..., :count], atol=1e-4)
        assert_best(best, scores, keys, 4)
    own = np.stack([keys[:9], keys[9:18]])
    scores, ids = layer.top_k(QUERIES[0, :2], 1, own)
    np.testing.assert_allclose(scores[1], wanted[0, 1, 9:18].max(), atol=1e-4)
    assert ids[1, 0] == keys[9 + wanted[0, 1, 9:18].argmax()]


def test_candidates_may_be_strings():
    layer = from_vectors(["a", "b", "c"], np.eye(3), 10**4)
    assert layer.top_k([0.0, 0.5, 1.0], 2, ["a", "b", "c"])[1].numpy().tolist() == [b"c", b"b"]


@pytest.mark.parametrize("name", ["levels and cells", "floats"])
def test_the_gradients_are_those_of_the_lookups(name):
    layer, queries = numbered(name), tf.constant(QUERIES)

    @tf.function
    def gradients(scores_of):
        with tf.GradientTape() as tape:
            tape.watch(queries)
            loss = tf.reduce_sum(tf.sin(scores_of(queries)))
        found = tape.gradient(loss, [queries, *layer.trainable_weights])
        return list(map(tf.convert_to_tensor, found))

    def plain(x):
        return tf.matmul(x, layer(ROWS), transpose_b=True)

    for ours, theirs in (
        (layer.scores, plain),
        (lambda x: layer.top_k(x, 5)[0], lambda x: tf.math.top_k(plain(x), 5).values),
    ):
        for got, wanted in zip(gradients(ours), gradients(theirs), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-2)


def test_the_matrix_is_read_as_a_variable_is_and_follows_training():
    layer = numbered()
    matrix, wanted = layer.embeddings, layer(ROWS).numpy()
    for got in matrix, matrix.numpy(), matrix.value, 0 + matrix * 1, np.eye(300) @ matrix:
        np.testing.assert_allclose(got, wanted, atol=1e-6)
    np.testing.assert_allclose(matrix[1:9, 2], wanted[1:9, 2], atol=1e-6)
    np.testing.assert_allclose(
        keras.ops.take(matrix, [[3, -1]], 0), wanted[None, [3, -1]], atol=1e-5
    )
    np.testing.assert_allclose(tf.nn.embedding_lookup(matrix, [5]), wanted[[5]], atol=1e-5)
    assert np.all(matrix == wanted)
    layer._offset.assign_add(np.ones(5))
    np.testing.assert_allclose(matrix, wanted + 1, atol=1e-5)
    with pytest.raises(TypeError, match="cannot be assigned"):
        matrix.assign(wanted)


def test_a_bare_matrix_becomes_numbered_rows_that_pool_and_mask():
    vectors = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
    layer = from_vectors(None, vectors, "1/1", combiner="sum", mask_value=4)
    np.testing.assert_allclose(layer(np.array([[1, 2, 4]])), [vectors[1] + vectors[2]], atol=1e-6)
    np.testing.assert_allclose(layer(tf.sparse.from_dense([[0, 7, 0]])), vectors[[7]])
    np.testing.assert_array_equal(layer.embeddings[5:], vectors[5:])
    with pytest.raises(tf.errors.InvalidArgumentError, match="use 0 to 19"):
        layer(np.array([[20]]))
    with pytest.raises(ValueError, match="mask_value"):
        from_vectors(None, vectors, "1/1", mask_value=-1)


def searcher():
    layer, ids = numbered(), keras.Input((), dtype="int64", name="ids")
    return keras.Model(ids, [layer.scores(layer(ids)), *layer.top_k(layer(ids), 3)]), layer


def test_a_functional_model_scores_and_still_shares_its_table_after_a_load(tmp_path):
    model, layer = searcher()
    assert [x.shape for x in model.outputs] == [(None, 300), (None, 3), (None, 3)]
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.weights) == len(layer.weights)
    scores, *best = bhe.freeze(loaded)(ROWS[:4])
    np.testing.assert_allclose(scores, layer.scores(layer(ROWS[:4])), atol=1e-4)
    assert_best(best, scores, ROWS, 3)


@pytest.mark.slow
@pytest.mark.parametrize("runtime", ["litert", "onnx"])
def test_other_runtimes_score_too(runtime, tmp_path):
    model, _ = searcher()
    portable, ids = bhe.freeze(model, target="portable"), ROWS[:4]
    if runtime == "onnx":
        portable.export(path := str(tmp_path / "m.onnx"), "onnx", verbose=False, opset_version=18)
        got = pytest.importorskip("onnxruntime").InferenceSession(path).run(None, {"ids": ids})
    else:
        portable.export(path := str(tmp_path / "m.tflite"), "litert", verbose=False)
        interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(path)
        got = [x for _, x in sorted(interpreter.get_signature_runner()(ids=ids).items())]
    for ours, wanted in zip(got, model(ids), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-3)


def test_wrong_arguments_are_refused_by_name():
    layer, keyed = numbered(), shipping.learned("levels")
    for call, message in (
        (lambda: layer.scores(np.ones((2, 4))), r"are 5 wide; use \[..., 5\]"),
        (lambda: layer.top_k(QUERIES, 301), "k = 301"),
        (lambda: layer.top_k(QUERIES, 0), "k = 0"),
        (lambda: layer.scores(QUERIES, np.ones((4, 3, 9), int)), "one for each query"),
        (lambda: keyed.top_k(QUERIES, 3), "pass the IDs as candidates"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(tf.errors.InvalidArgumentError, match="is negative"):
        layer.top_k(QUERIES, 1, [3, -1])
    with pytest.raises(AttributeError, match="no numbered rows"):
        _ = keyed.embeddings
