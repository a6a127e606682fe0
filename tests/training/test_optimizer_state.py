"""Slots and steps belong to the optimizer that made them, as with a dense weight."""

import gc

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
import twins
from keras import optimizers

import tensorflow_bhe as bhe

pytestmark = pytest.mark.not_simulated
each_kind = pytest.mark.parametrize("kind", twins.LAYERS)
ID = tf.constant([0], tf.int64)


def step(layer, optimizer, slope=1.0):
    with tf.GradientTape() as tape:
        loss = slope * tf.reduce_sum(layer(ID))
    optimizer.apply(tape.gradient(loss, layer.trainable_variables), layer.trainable_variables)


def moves_as_dense(kind, train):
    moves = []
    for layer in (twins.LAYERS[kind]("items"), keras.layers.Embedding(1, twins.WIDTH)):
        step(layer, optimizers.SGD())
        before = layer(ID)
        train(layer)
        moves.append(layer(ID) - before)
    assert np.abs(moves[1]).min() > 1e-3
    np.testing.assert_allclose(*moves, rtol=1e-3)


@each_kind
@pytest.mark.parametrize("names", [("SGD", "Adam"), ("Adagrad", "Adagrad"), ("Adam", "Adam")])
def test_a_new_optimizer_starts_afresh(kind, names):
    def train(layer):
        for name, slope in zip(names, (5.0, 1.0), strict=True):
            optimizer = getattr(optimizers, name)(0.01)
            for _ in range(6):
                step(layer, optimizer, slope)

    moves_as_dense(kind, train)


@each_kind
@pytest.mark.parametrize("second", [optimizers.Adam, optimizers.RMSprop])
def test_two_that_take_turns_keep_their_own(kind, second):
    def train(layer):
        pair = optimizers.Adam(0.05), second(0.01)
        for turn in range(8):
            step(layer, pair[turn % 2], [3.0, -0.2][turn % 2] * (1 + turn))

    moves_as_dense(kind, train)


def test_taking_turns_scans_no_table():
    variable, pair = tables.make(), (optimizers.Adam(), optimizers.RMSprop())
    scans = []
    for turn in range(6):
        tables.train(variable, pair[turn % 2], [1, 2], 2)
        scans.append(int(variable.stats()["scans"]))
    assert len(set(scans[1:])) == 1
    assert variable.stats()["slot_bytes"] == 3 * variable.stats()["value_bytes"]


def test_slots_that_are_not_numbers_go_with_their_optimizer():
    variable = tables.make()
    tables.train(variable, optimizers.Adam(), [1], 3, lambda x: np.nan * tf.reduce_sum(x))
    variable.upsert([1], np.ones((1, 6)))
    tables.train(variable, optimizers.Adam(0.25), [1], 3)
    np.testing.assert_allclose(tables.rows(variable)[1], 0.75, rtol=1e-4)


def test_a_second_compile_frees_the_first_optimizers_slots():
    layer = bhe.layers.DynamicDimensionEmbedding(2, 1)
    model = twins.model_of([layer])
    for name, slots in [("adam", 2), ("adagrad", 1), ("sgd", 0)]:
        model.compile(name, "mse")
        model.fit(twins.IDS, np.ones(6), verbose=0)
        stats = layer.variable.stats()
        assert stats["slot_bytes"] == slots * stats["value_bytes"]


def test_the_limit_on_optimizers(monkeypatch):
    monkeypatch.setattr(gc, "collect", lambda: None)
    variable, kept = tables.make(), [optimizers.SGD() for _ in range(65)]
    for optimizer in kept[:64]:
        tables.train(variable, optimizer, [1], 1)
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 64 optimizers"):
        tables.train(variable, kept[64], [2], 1)
    assert variable.size() == 1


def test_a_tables_own_optimizer_outlives_the_models():
    def trained(steps_of_each):
        layer = bhe.layers.DynamicDimensionEmbedding(2, 1, seed=1, optimizer=optimizers.Adam(0.1))
        for count in steps_of_each:
            optimizer = optimizers.SGD()
            for _ in range(count):
                step(layer, optimizer, 1.0 + int(layer.variable.stats()["step"]))
        return layer(ID)

    np.testing.assert_array_equal(trained([2, 3]), trained([5]))


def test_a_tables_own_optimizer_goes_back_with_its_weights():
    layer = bhe.layers.DynamicDimensionEmbedding(2, 1, optimizer=optimizers.Adam(0.1))
    optimizer, results = optimizers.SGD(), []
    step(layer, optimizer)
    weights = layer.get_weights()
    for _ in range(2):
        layer.set_weights(weights)
        step(layer, optimizer, 9.0)
        results.append(layer(ID))
    np.testing.assert_array_equal(*results)


@each_kind
def test_set_weights_leaves_what_is_accumulated(kind):
    def train(layer):
        optimizer = optimizers.Adam(0.1, gradient_accumulation_steps=4)
        for call in range(14):
            if call == 5:
                weights = layer.get_weights()
            if call == 10:
                layer.set_weights(weights)
            step(layer, optimizer, 1.0 + call)

    moves_as_dense(kind, train)


@pytest.mark.parametrize("steps_per_execution", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_several_layers_of_each_kind_train_in_one_graph(python, steps_per_execution):
    code = f"""
import faulthandler, numpy as np, twins, tensorflow_bhe as bhe
faulthandler.dump_traceback_later(240, exit=True)
layers = [make(f"{{kind}}_{{i}}") for kind, make in twins.LAYERS.items() for i in range(2)]
layers += [bhe.layers.BinaryCodeHashEmbedding(2, sparse_updates=bool(i)) for i in range(2)]
model, ids = twins.model_of(layers), np.arange(9600) % 50
before = [layer(ids).numpy() for layer in layers]
model.compile("adam", "mse", steps_per_execution={steps_per_execution})
model.fit(ids, ids % 2, verbose=0)
print(sum(np.any(layer(ids) != old) for layer, old in zip(layers, before)))
"""
    assert python(code) == "8\n"
