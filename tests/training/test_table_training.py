"""Training the table, against Keras's own optimizers on a dense matrix."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from keras import optimizers

import tensorflow_bhe as bhe

KEYS = np.array([0, -1, 2**24, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63)])
RULES = {
    "sgd": lambda rate, **more: optimizers.SGD(rate, **more),
    "momentum": lambda rate, **more: optimizers.SGD(rate, momentum=0.8, **more),
    "nesterov": lambda rate, **more: optimizers.SGD(rate, momentum=0.8, nesterov=True, **more),
    "adagrad": lambda rate, **more: optimizers.Adagrad(rate, 0.3, **more),
    "rowwise": lambda rate, **more: bhe.optimizers.RowwiseAdagrad(rate, 0.3, **more),
    "adam": lambda rate, **more: optimizers.Adam(rate, beta_1=0.8, **more),
    "amsgrad": lambda rate, **more: optimizers.Adam(rate, beta_2=0.5, amsgrad=True, **more),
    "adamw": lambda rate, **more: optimizers.AdamW(rate, **{"weight_decay": 0.3, **more}),
    "rmsprop": lambda rate, **more: optimizers.RMSprop(rate, **more),
    "centered": lambda rate, **more: optimizers.RMSprop(rate, momentum=0.5, centered=True, **more),
    "ftrl": lambda rate, **more: optimizers.Ftrl(rate, **more),
    "ftrl with penalties": lambda rate, **more: optimizers.Ftrl(
        rate, -0.6, 0.2, 0.05, 0.1, 0.1, 0.3, **more
    ),
}
SETTINGS = {
    "plain": {},
    "clipnorm": {"clipnorm": 0.5},
    "clipvalue": {"clipvalue": 0.3},
    "weight decay": {"weight_decay": 0.2},
    "accumulation": {"gradient_accumulation_steps": 3, "clipnorm": 0.5},
    "static scale": {"loss_scale_factor": 64.0},
}


class Dense:
    """A matrix with a row for each of KEYS, in which what was not read does not move."""

    def __init__(self, optimizer, regularizer=None, constraint=None):
        self.matrix = keras.Variable(bhe.embedding_lookup(tables.make(), KEYS, blocknums=3))
        self.optimizer, self.regularizer, self.constraint = optimizer, regularizer, constraint
        optimizer.build([self.matrix])
        self.read = np.zeros(self.matrix.shape, bool)
        self.stored = self.read.copy()

    def lookup(self, positions, blocknums):
        masks = np.arange(6) < 2 * blocknums[:, None]
        np.logical_or.at(self.read, positions, masks)
        return tf.one_hot(positions, len(KEYS)) @ self.matrix * masks

    def step(self, loss):
        with tf.GradientTape() as tape:
            value = loss(self.lookup)
            if self.regularizer:
                value += self.regularizer(self.matrix * self.read)
            value = self.optimizer.scale_loss(value)
        moving = [
            v for v in self.optimizer.variables if v.ndim == 2 and "gradient_acc" not in v.name
        ]
        before = [v.numpy() for v in (self.matrix, *moving)]
        steps = int(self.optimizer.iterations.numpy())
        self.optimizer.apply(tape.gradient(value, [self.matrix]))
        for variable, old in zip((self.matrix, *moving), before, strict=True):
            read = self.read.any(1, keepdims=True) if old.shape[1] == 1 else self.read
            variable.assign(np.where(read, variable.numpy(), old))
        if self.optimizer.iterations.numpy() > steps:
            self.stored |= self.read
            if self.constraint:
                touched = self.stored & self.read.any(axis=1, keepdims=True)
                self.matrix.assign(
                    np.where(touched, self.constraint(self.matrix * touched), self.matrix)
                )
            self.read[:] = False


def two_calls(lookup, positions, blocknums, targets):
    outputs = [lookup(positions[call], blocknums[call]) for call in range(2)]
    return tf.reduce_sum(tf.square(outputs[0] - targets)) + tf.reduce_sum(tf.sin(outputs[1]))


def compare(variable, applied, dense, graph=False, sign=1.0):
    @(tf.function if graph else lambda function: function)
    def step(positions, blocknums, targets):
        def lookup(positions, blocknums):
            return bhe.embedding_lookup(variable, tf.gather(KEYS, positions), blocknums=blocknums)

        with tf.GradientTape() as tape:
            loss = applied.scale_loss(sign * two_calls(lookup, positions, blocknums, targets))
        gradients = [sign * g for g in tape.gradient(loss, variable.trainable_variables)]
        applied.apply_gradients(zip(gradients, variable.trainable_variables, strict=True))

    rng = np.random.default_rng(0)
    for _ in range(9):
        batch = rng.integers(0, 7, (2, 4)), rng.integers(0, 4, (2, 4)), rng.random((4, 6), "f")
        step(*batch)
        dense.step(lambda lookup, batch=batch: two_calls(lookup, *batch))
    np.testing.assert_allclose(
        bhe.embedding_lookup(variable, KEYS, blocknums=3), dense.matrix, 1e-3, 1e-5
    )
    assert [len(tables.rows(variable).get(key, [])) for key in KEYS] == list(dense.stored.sum(1))


def schedule():
    return optimizers.schedules.ExponentialDecay(0.1, 2, 0.7)


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("rule", RULES)
def test_each_rule_equals_the_dense_one(rule, setting):
    applied, dense = (RULES[rule](schedule(), **SETTINGS[setting]) for _ in range(2))
    compare(tables.make(), applied, Dense(dense), graph=setting == "accumulation")


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize("accumulation", [None, 3])
@pytest.mark.parametrize("rule", ["sgd", "adagrad", "adam", "adamw", "rmsprop", "ftrl"])
def test_a_changing_loss_scale_and_negated_gradients(rule, accumulation, graph):
    inner, dense = (RULES[rule](0.1, gradient_accumulation_steps=accumulation) for _ in range(2))
    applied = optimizers.LossScaleOptimizer(inner, dynamic_growth_steps=2)
    compare(tables.make(), applied, Dense(dense), graph, sign=-1.0)


@pytest.mark.parametrize("graph", [False, True])
def test_the_variables_own_optimizer(graph):
    variable = tables.make(optimizer=RULES["adamw"](schedule(), clipnorm=0.5))
    compare(variable, optimizers.Lion(), Dense(RULES["adamw"](schedule(), clipnorm=0.5)), graph)


@pytest.mark.parametrize("setting", ["plain", "clipnorm"])
@pytest.mark.parametrize("rule", ["sgd", "adam"])
def test_regularizer_and_constraint(rule, setting):
    options = {
        "regularizer": keras.regularizers.L2(0.7),
        "constraint": keras.constraints.MaxNorm(0.2, axis=1),
    }
    applied, dense = (RULES[rule](0.1, **SETTINGS[setting]) for _ in range(2))
    compare(tables.make(**options), applied, Dense(dense, **options), graph=rule == "adam")


@pytest.mark.parametrize(("dimension", "blocks"), [(4, 2), (8, 1)])
def test_deeprecs_adagrad_example(dimension, blocks):
    variable, optimizer = (
        tables.make(dimension, blocks, initializer="ones"),
        optimizers.Adagrad(0.1),
    )
    for expected in (0.901227, 0.830954, 0.773458, 0.723614, 0.679004):
        tables.train(variable, optimizer, [5], blocks, lambda x: tf.reduce_sum(2 * x))
        np.testing.assert_allclose(tables.rows(variable)[5], [expected] * 8, atol=1e-6)


def test_gradients_that_are_not_applied_change_nothing():
    variable, optimizer = tables.make(initializer="zeros"), optimizers.SGD(1.0)
    for _ in range(300):
        with tf.GradientTape() as tape:
            output = bhe.embedding_lookup(variable, [1], blocknums=1)
        tape.gradient(output, variable.trainable_variables)
    assert variable.size() == 0
    tables.train(variable, optimizer, [2], 1)
    assert {key: list(row) for key, row in tables.rows(variable).items()} == {2: [-1, -1]}


def test_an_overflow_is_no_step_and_a_zero_gradient_is_one():
    variable, optimizer = tables.make(), optimizers.LossScaleOptimizer(optimizers.SGD())
    tables.train(variable, optimizer, [1], 1, lambda x: x * np.inf)
    assert (variable.size(), variable.stats()["step"]) == (0, 0)
    tables.train(variable, optimizer, [7, 7, 7, 8], 1, lambda x: x * 0)
    assert variable.frequencies([7, 8]).numpy().tolist() == [3, 1]


def test_clipping_by_the_global_norm_carries_over():
    variable, other = tables.make(1, 1, initializer="zeros"), keras.Variable(0.0)
    weights = [*variable.trainable_variables, other]
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(bhe.embedding_lookup(variable, [7, 7, 7], blocknums=1)) + 4 * other
    gradients, norm = tf.clip_by_global_norm(tape.gradient(loss, weights), 1)
    optimizers.SGD(1.0).apply(gradients, weights)
    np.testing.assert_allclose(
        [norm, *tables.rows(variable)[7], other.numpy()], [5, -0.6, -0.8], 1e-6
    )


def looping_step(variable, ids):
    def lookup(id_):
        read = lambda: bhe.embedding_lookup(variable, id_, blocknums=1)  # noqa: E731
        return tf.cond(id_ > 0, read, lambda: tf.zeros(6))

    optimizer = optimizers.SGD(1.0)

    @tf.function
    def step():
        with tf.GradientTape() as tape:
            output = tf.map_fn(lookup, tf.constant(ids), fn_output_signature=tf.float32)
        optimizer.apply(
            tape.gradient(output, variable.trainable_variables), variable.trainable_variables
        )

    step()


def test_lookups_in_loops_and_branches():
    variable = tables.make(initializer="zeros")
    looping_step(variable, [1, 0, 2, 1])
    assert {key: row[0] for key, row in tables.rows(variable).items()} == {1: -2, 2: -1}


def test_a_lost_gradient_is_an_error():
    variable = tables.make()
    with pytest.raises(tf.errors.InvalidArgumentError, match="at most 1008 gradients"):
        looping_step(variable, list(range(1, 1010)))
    assert variable.size() == 0


def test_a_gradient_is_applied_once():
    variable, optimizer = tables.make(), optimizers.SGD()
    with tf.GradientTape() as tape:
        output = tf.function(lambda: bhe.embedding_lookup(variable, [1], blocknums=1))()
    gradients = tape.gradient(output, variable.trainable_variables)
    optimizer.apply(gradients, variable.trainable_variables)
    assert variable.size() == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="Apply a gradient once"):
        optimizer.apply(gradients)


def test_an_optimizer_that_bypasses_the_table_is_caught():
    variable = tables.make()
    with tf.GradientTape() as tape:
        output = bhe.embedding_lookup(variable, [1], blocknums=1)
    watched = tape.watched_variables()
    with pytest.raises(ValueError, match=r'cannot train "items_embeddings".*watched_variables'):
        optimizers.SGD().apply(tape.gradient(output, watched), watched)
    bhe.embedding_lookup(variable, [1], blocknums=1)
    watched[0].assign_add(tf.ones_like(watched[0]))
    with pytest.raises(tf.errors.InvalidArgumentError, match='"items" is not being trained'):
        bhe.embedding_lookup(variable, [1], blocknums=1)


class OwnRule(optimizers.SGD):
    def update_step(self, gradient, variable, learning_rate):
        self.assign_sub(variable, gradient)


@pytest.mark.parametrize(
    ("make_optimizer", "message"),
    [
        (optimizers.Nadam, "trained by Nadam"),
        (OwnRule, "trained by OwnRule"),
        (lambda: optimizers.Adam(global_clipnorm=1.0), "global_clipnorm = 1.0"),
        (lambda: optimizers.Adam(use_ema=True), "use_ema = True"),
    ],
)
def test_what_cannot_be_honoured_is_refused(make_optimizer, message):
    with pytest.raises(ValueError, match=message):
        tables.train(tables.make(), make_optimizer(), [1], 1)
    with pytest.raises(ValueError, match=message):
        tables.make(optimizer=make_optimizer())


@pytest.mark.parametrize("own", [False, True])
def test_exclusion_from_weight_decay(own):
    optimizer = optimizers.AdamW(0.1, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["embeddings"])
    variable = tables.make(initializer="ones", optimizer=optimizer if own else None)
    tables.train(variable, optimizers.SGD() if own else optimizer, [1], 1, lambda x: x * 0)
    assert list(tables.rows(variable)[1]) == [1, 1]


def test_the_own_optimizer_is_fixed_and_separate():
    variable = tables.make(optimizer=optimizers.SGD())
    with pytest.raises(AttributeError):
        variable.optimizer = optimizers.Adam()
    with pytest.raises(ValueError, match="drop optimizer="):
        tables.train(variable, variable.optimizer, [1], 1)
    with pytest.raises(ValueError, match="global_clipnorm"):
        tables.train(variable, optimizers.SGD(global_clipnorm=1.0), [1], 1)


@pytest.mark.parametrize(("bad", "expected"), [(np.inf, -1), (np.nan, np.nan)])
def test_one_overflow_stays_where_it_is(bad, expected):
    variable, optimizer = tables.make(2, 1, initializer="zeros"), optimizers.SGD(1.0, clipvalue=1.0)
    tables.train(variable, optimizer, [1, 2], 1, lambda x: x * [[bad, 1], [0.5, 0.5]])
    np.testing.assert_array_equal(variable.export().values, [[expected, -1], [-0.5, -0.5]])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda g: tf.clip_by_value(g, -1, 1), "give the optimizer clipvalue"),
        (lambda g: g * np.nan, "not finite"),
    ],
)
def test_an_edited_gradient_is_refused(edit, message):
    variable = tables.make()
    with tf.GradientTape() as tape:
        output = 100 * bhe.embedding_lookup(variable, [1], blocknums=1)
    gradient = edit(tape.gradient(output, variable.trainable_variables[0]))
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        optimizers.SGD().apply([gradient], variable.trainable_variables)


def test_threads_lose_no_update_under_a_constraint():
    variable = tables.make(1, 1, initializer="zeros", constraint="non_neg")

    def work(optimizer):
        for _ in range(50):
            tables.train(variable, optimizer, [1], 1, tf.negative)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [optimizers.SGD(1.0) for _ in range(4)]))
    assert tables.rows(variable)[1] == [200]


def test_another_rule_starts_with_fresh_slots():
    variable, fresh = tables.make(), tables.make()
    tables.train(variable, optimizers.Adam(), [1, 2], 2)
    fresh.upsert(*(getattr(variable.export(), part) for part in ("keys", "values", "blocknums")))
    for each in (variable, fresh):
        tables.train(each, optimizers.Adagrad(), [1, 2], 3)
    np.testing.assert_array_equal(variable.export().values, fresh.export().values)
    assert variable.stats()["slot_bytes"] == variable.stats()["value_bytes"]


@pytest.mark.parametrize("rule", ["momentum", "adagrad", "adam", "adamw", "centered", "ftrl"])
def test_an_evicted_key_starts_afresh(rule):
    options = {"steps_to_live": 1, "policy": bhe.FrequencyPolicy()}
    variables = [tables.make(**options) for _ in range(2)]
    for variable, early in zip(variables, ([7, 7], [9]), strict=True):
        optimizer = RULES[rule](0.1)
        optimizer.name = rule  # It is saved.
        for ids in (early, [8], [8]):
            tables.train(variable, optimizer, ids)
        variable.evict()
        stats = variable.stats()
        assert (stats["evictions"], stats["value_bytes"]) == (1, 8)
        assert 8 <= stats["slot_bytes"] <= 24
        tables.train(variable, optimizer, [7])
    assert tables.snapshot(variables[0]) == tables.snapshot(variables[1])
    assert variables[0].frequencies(7) == 1


@pytest.mark.parametrize("value_dtype", ["float16", "bfloat16"])
def test_small_updates_add_up_in_16_bits(value_dtype):
    variable, optimizer = (
        tables.make(500, 2, value_dtype=value_dtype, initializer="ones"),
        optimizers.SGD(1e-4),
    )
    for _ in range(100):
        tables.train(variable, optimizer, [1], 2)
    np.testing.assert_allclose(tables.rows(variable)[1].mean(), 0.99, atol=7e-4)
    assert variable.stats()["value_bytes"] == 2000
