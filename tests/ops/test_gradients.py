import json

import gpu
import numpy as np
import pytest
import reference
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe._ops.native import core


def slope(function, start, direction):
    return (function(start + 1e-6 * direction) - function(start - 1e-6 * direction)) / 2e-6


@pytest.mark.parametrize("ragged", [False, True], ids=["dense, eager", "ragged, graph"])
@pytest.mark.parametrize("shared_table", [False, True])
@pytest.mark.parametrize("combiner", [None, "sum", "mean", "sqrtn"])
@pytest.mark.parametrize("fusion", ["sum", "mean", "product", "concat", "lstm"])
def test_gradients_equal_finite_differences(fusion, combiner, shared_table, ragged):
    layer = bhe.layers.BinaryCodeHashEmbedding(
        6,
        length=7,
        t=3,
        fusion=fusion,
        combiner=combiner,
        shared_table=shared_table,
        mask_value=0,
        num_features=2,
        dtype="float64",
    )
    layer.build()
    rng = np.random.default_rng(0)
    table = rng.normal(size=layer.embeddings.shape)
    table[0] = 0  # A product's gradient cannot be had by dividing.
    ids, weights = rng.integers(0, 6, (3, 2, 4)), rng.uniform(0.5, 2, (3, 2, 4))
    ids[0, 0] = 0

    def layout(values):
        if not ragged:
            return values
        return tf.RaggedTensor.from_tensor(values, ([2, 2, 2], [4, 1, 0, 3, 4, 2]))

    def loss_and_gradients(weights):
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = layer(layout(ids), layout(weights) if combiner else None)
            loss = tf.reduce_sum(tf.sin(output + 1))
        return loss, tape.gradient(loss, [layer.embeddings, weights])

    step = tf.function(loss_and_gradients) if ragged else loss_and_gradients

    def run(table, weights):
        layer.embeddings.assign(table)
        return step(tf.constant(weights))

    _, (of_table, of_weights) = run(table, weights)
    assert len(set(of_table.indices.numpy())) == len(of_table.indices)
    direction = rng.normal(size=table.shape)
    expected = slope(lambda x: run(x, weights)[0], table, direction)
    np.testing.assert_allclose(np.vdot(tf.convert_to_tensor(of_table), direction), expected, 1e-5)
    if combiner:
        direction = rng.normal(size=weights.shape)
        expected = slope(lambda x: run(table, x)[0], weights, direction)
        np.testing.assert_allclose(
            np.vdot(tf.convert_to_tensor(of_weights), direction), expected, 1e-5
        )


@pytest.mark.parametrize("num_bins", [5, 100_000])
def test_only_the_rows_of_unmasked_ids_get_a_gradient(num_bins):
    layer = bhe.layers.HashEmbedding(2, num_bins=num_bins, num_hashes=2, mask_value="")
    with tf.GradientTape() as tape:
        output = layer(tf.constant(["a", "", "a", "b", "a"]))
    gradient = tape.gradient(output, layer.embeddings)
    rows = [row for id_ in "aaab" for row in reference.rows(layer.get_config(), id_)]
    actual = zip(gradient.indices.numpy(), gradient.values.numpy()[:, 0], strict=True)
    if gpu.kind:  # It gives all rows of a small table.
        actual = [(row, value) for row, value in actual if value]
    assert sorted(actual) == list(zip(*np.unique(rows, return_counts=True), strict=True))


def test_gradients_pass_through_control_flow_and_functions():
    layer = bhe.layers.BinaryCodeHashEmbedding(3, length=6, t=3, fusion="product")
    ids = tf.constant([[1, 2], [2, 3]])
    layer.build()

    def gradient(call):
        with tf.GradientTape() as tape:
            output = call(ids)
        return tf.convert_to_tensor(tape.gradient(output, layer.embeddings))

    for call in (
        lambda x: tf.cond(x[0, 0] > 0, lambda: layer(x), lambda: 2 * layer(x)),
        lambda x: tf.cond(x[0, 0] > 0, lambda: layer(x), lambda: tf.zeros((2, 2, 3))),
        lambda x: tf.map_fn(layer, x, fn_output_signature=tf.float32),
        lambda x: layer(x[:1]) + layer(x[1:]),
    ):
        np.testing.assert_allclose(gradient(tf.function(call)), gradient(layer), 1e-6)
        np.testing.assert_allclose(tf.function(gradient)(call), gradient(layer), 1e-6)


DIGEST = """
import hashlib, json, os, keras, numpy as np, tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(int(os.environ["THREADS"]))
import tensorflow_bhe as bhe
keras.utils.set_random_seed(0)
rng, digest = np.random.default_rng(0), hashlib.sha256()
for layer in [
    bhe.layers.BinaryCodeHashEmbedding(37),
    bhe.layers.BinaryCodeHashEmbedding(20, fusion="product", shared_table=True, combiner="sqrtn"),
    bhe.layers.HashEmbedding(70, num_bins=1000, combiner="mean"),
]:
    with tf.GradientTape() as tape:
        output = layer(rng.zipf(1.1, (9000, 11)))
    gradient = tape.gradient(output, layer.embeddings, tf.constant(rng.random(output.shape, "f")))
    for tensor in output, gradient.indices, gradient.values:
        digest.update(tensor.numpy())
print(json.dumps([bhe._ops.native.core.active_isa(), digest.hexdigest()]))
"""


@pytest.mark.cpu_only("a GPU adds in any order")
@pytest.mark.slow
def test_the_same_bits_on_any_instruction_set_and_number_of_threads(python):
    isas = core.supported_isas()
    digests = set()
    for isa, threads in [*zip(isas, (1, 2, 3), strict=False), (isas[-1], 13)]:
        used, digest = json.loads(python(DIGEST, BHE_SIMD=isa, THREADS=str(threads)))
        assert used == isa
        digests.add(digest)
    assert len(digests) == 1
