"""A receipt is applied as the gradient that it stands for, or refused."""

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
import twins
from keras import optimizers

import tensorflow_bhe as bhe

each_kind = pytest.mark.parametrize("kind", twins.LAYERS)


def zeros():
    return tables.make(1, 1, initializer="zeros")


def receipt(variable, slope, lookups=1):
    with tf.GradientTape() as tape:
        reads = [bhe.embedding_lookup(variable, [1], blocknums=1) for _ in range(lookups)]
        loss = slope * tf.reduce_sum(reads)
    return tape.gradient(loss, variable.trainable_variables[0])


@pytest.mark.parametrize(
    "change",
    [
        lambda own: receipt(zeros(), 1.5),
        lambda own: (own + receipt(zeros(), 3.0)) / 2,
        lambda own: tf.clip_by_value(own, -1, 1),
        lambda own: own + tf.random.normal(own.shape, stddev=1e-3),
        tf.sign,
        lambda own: tf.cast(tf.cast(own, tf.float16), tf.float32) + 1,
    ],
    ids=["foreign", "averaged", "clipped", "noisy", "sign", "shifted"],
)
def test_a_changed_receipt_is_refused(change):
    variable = zeros()
    own = receipt(variable, 1.5)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r'"items" never held.*read_gradient'):
        optimizers.SGD(1.0).apply([change(own)], variable.trainable_variables)
    assert variable.size() == 0
    optimizers.SGD(1.0).apply([own], variable.trainable_variables)
    assert tables.rows(variable)[1] == [-1.5]


@pytest.mark.parametrize("slope", [np.nan, np.inf])
def test_a_guard_sees_what_is_not_finite(slope):
    np.testing.assert_equal(tf.norm(receipt(zeros(), slope)).numpy(), slope)


def test_a_subclass_with_its_own_clipping_is_refused():
    class Clipping(optimizers.SGD):
        def _clip_gradients(self, gradients):
            return [tf.clip_by_value(each, -0.1, 0.1) for each in gradients]

    with pytest.raises(ValueError, match="Clipping, which has a _clip_gradients of its own"):
        tables.train(zeros(), Clipping(), [1], 1)


@pytest.mark.parametrize(("lookups", "batches"), [(26, 50), (1008, None)])
@pytest.mark.not_simulated
def test_many_lookups_in_a_step(lookups, batches):
    variable, optimizer = zeros(), optimizers.SGD(1.0, gradient_accumulation_steps=batches)
    for _ in range(batches or 1):
        optimizer.apply([receipt(variable, 1.0, lookups)], variable.trainable_variables)
    np.testing.assert_allclose(tables.rows(variable)[1], -lookups, rtol=1e-4)


@pytest.mark.not_simulated
def test_gradients_that_are_never_applied_are_bounded_counted_and_not_saved():
    layer = bhe.layers.AdaptiveEmbedding(2, "8KB")
    saved, start = tables.snapshot(layer), layer.stats()["training_bytes"]

    @tf.function
    def look():
        with tf.GradientTape() as tape:
            output = layer(tf.range(9, dtype=tf.int64))
        return tape.gradient(output, layer.trainable_variables)

    held = []
    for _ in range(1100):
        look()
        held.append(int(layer.stats()["gradient_bytes"]))
    assert held[0] >= 9 * 2 * 4
    assert held[-1] == 1008 * held[0] == layer.stats()["training_bytes"] - start
    assert tables.snapshot(layer) == saved


@pytest.mark.parametrize(
    "make",
    [
        lambda: bhe.layers.HashEmbedding(2, num_bins=9, combiner="sum", sparse_updates=True),
        lambda: bhe.layers.DynamicDimensionEmbedding(2, 1, combiner="sum"),
        lambda: bhe.layers.AdaptiveEmbedding(2, "16KB", combiner="sum"),
    ],
)
def test_a_penalty_on_the_gradient_of_bag_weights_trains_the_table(make):
    layer, ids, weights = make(), tf.constant([[3]], tf.int64), tf.ones((1, 1))
    before = layer(ids).numpy()
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(weights)
            output = layer(ids, weights=weights)
        penalty = inner.gradient(output, weights) ** 2
    anchors = layer.trainable_variables
    optimizers.SGD(0.1).apply(outer.gradient(penalty, anchors), anchors)
    np.testing.assert_allclose(layer(ids), before - 0.2 * before.sum(), atol=1e-6)


@each_kind
@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "graph"])
@pytest.mark.cpu_only("sparse updates stay on the CPU, whose kernels the simulation replaces")
def test_a_real_gradient_can_be_changed_in_any_way(kind, wrap):
    layer, ids, optimizer = twins.LAYERS[kind]("items"), twins.IDS[[2, 2]], optimizers.SGD(1.0)
    before = layer(ids).numpy()
    (weight,) = layer.trainable_variables
    optimizer.build([weight])

    def step():
        with tf.GradientTape() as tape:
            loss = layer(ids) * [0.25, -3.0]
        real = bhe.read_gradient(tape.gradient(loss, weight), weight)
        clipped = real._replace(values=tf.clip_by_value(real.values, -1, 1))
        optimizer.apply([bhe.write_gradient(clipped, weight)])
        return real

    assert wrap(step)().values.numpy().tolist() == [[0.5, -6]]
    np.testing.assert_allclose(layer(ids), before - [0.5, -1], atol=1e-6)


def test_reading_leaves_the_receipt_good_and_pads_narrow_keys():
    variable = tables.make(1, 3, initializer="zeros")
    (weight,) = variable.trainable_variables
    with tf.GradientTape() as tape:
        output = bhe.embedding_lookup(variable, [5, 6, 5], blocknums=[1, 3, 2])
    given = 2 * tape.gradient(output, weight)
    real = bhe.read_gradient(given, weight)
    assert dict(zip(real.keys.numpy(), real.values.numpy().tolist(), strict=True)) == {
        5: [4, 2, 0],
        6: [2, 2, 2],
    }
    optimizers.SGD(1.0).apply([given], [weight])
    assert tables.rows(variable)[5].tolist() == [-4, -2]


def test_written_keys_may_repeat():
    variable = tables.make(1, 2, initializer="zeros")
    (weight,) = variable.trainable_variables
    written = bhe.TableGradient([4, 4, 9], [[1, 2], [3, 4], [5, 6]], [2, 1, 1], [1, 2, 7])
    optimizers.SGD(1.0).apply([bhe.write_gradient(written, weight)], [weight])
    assert {key: row.tolist() for key, row in tables.rows(variable).items()} == {
        4: [-4, -2],
        9: [-5],
    }
    assert variable.frequencies([4, 9]).numpy().tolist() == [3, 7]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": [0.5]}, "keys are float32"),
        ({"values": [[1.0, 2.0, 3.0]]}, "values"),
        ({"blocknums": [3]}, "3"),
        ({"counts": [-1.0]}, "counts"),
    ],
)
def test_a_bad_gradient_is_refused(change, message):
    (weight,) = tables.make(1, 2).trainable_variables
    with pytest.raises((TypeError, ValueError, tf.errors.InvalidArgumentError), match=message):
        bhe.write_gradient(bhe.TableGradient([1], [[1.0, 2.0]])._replace(**change), weight)


def test_other_weights_pass_through():
    weight, gradient = keras.Variable([1.0]), tf.ones(1)
    assert bhe.write_gradient(bhe.read_gradient(gradient, weight), weight) is gradient
    with pytest.raises(TypeError, match="weight is a list; pass one gradient"):
        bhe.read_gradient([gradient], [weight])
    with pytest.raises(TypeError, match="not a table's trainable weight"):
        bhe.write_gradient(bhe.TableGradient([1], [[1.0]]), weight)
