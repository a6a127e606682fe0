"""Several replicas, in one process and in two, against one replica on the same global batch."""

import functools
import json
import os

import keras
import local_cluster
import named
import numpy as np
import processes
import pytest
import tables
import tensorflow as tf
from keras import optimizers

import tensorflow_bhe as bhe

pytestmark = pytest.mark.cpu_only("the replicas are CPUs of other processes")

BATCHES = np.random.default_rng(0).zipf(1.3, (8, 16, 2))
LABELS = np.float32(BATCHES % 3)[..., :1]
OPTIMIZERS = {
    "adam": lambda: optimizers.Adam(0.05),
    "adagrad": lambda: optimizers.Adagrad(optimizers.schedules.ExponentialDecay(0.1, 2, 0.5)),
    "scaled": lambda: optimizers.LossScaleOptimizer(optimizers.SGD(0.1, momentum=0.5)),
    # With several replicas, Keras can accumulate only eagerly.
    "accumulated": lambda: optimizers.SGD(0.1, gradient_accumulation_steps=2),
}


def make_model(seed=1):
    ids, policy = keras.Input((2,), dtype="int64"), bhe.FrequencyPolicy(update_every=3)
    table = bhe.layers.DynamicDimensionEmbedding(
        2,
        3,
        policy=policy,
        combiner="sum",
        max_keys=40,
        embeddings_regularizer="l2",
        embeddings_constraint=keras.constraints.MaxNorm(0.3, axis=1),
        seed=seed,
        name="table",
    )
    start = keras.initializers.RandomUniform(seed=0)
    code = bhe.layers.BinaryCodeHashEmbedding(
        6, length=6, t=3, combiner="sum", embeddings_initializer=start
    )
    adaptive = bhe.layers.AdaptiveEmbedding(6, 352, combiner="sum", embeddings_constraint="non_neg")
    vectors = table(ids) * code(ids) + table(ids[:, :1]) + adaptive(ids)
    return keras.Model(ids, keras.layers.Dense(1, kernel_initializer=start)(vectors))


def state(model):
    variable = model.get_layer("table").variable
    numbers = [*variable.export(), variable.blocknums(BATCHES), variable.frequencies(BATCHES)]
    numbers += [model(BATCHES[0])]
    return [np.asarray(x) for x in (*numbers, variable.stats()["step"], *model.trainable_weights)]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-6)


@functools.cache
def strategy_for(mirrored):
    """A second MirroredStrategy in a process would use the keys of the first one's collectives."""
    if mirrored:
        return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
    return tf.distribute.get_strategy()


def fit(optimizer, mirrored):
    with strategy_for(mirrored).scope():
        model = make_model()
        model.compile(OPTIMIZERS[optimizer](), "mse")
    model.fit(BATCHES.reshape(-1, 2), LABELS[:, :, 0].ravel(), 16, shuffle=False, verbose=0)
    return state(model)


@pytest.fixture(scope="module")
def host():
    with processes.process() as start:
        start(processes.two_cpus)()
        yield start


@pytest.mark.parametrize("optimizer", ["adam", "adagrad", "scaled"])
def test_fit_on_two_replicas(host, optimizer):
    assert_close(host(fit, optimizer, True)(), fit(optimizer, False))


def fit_features(kind, mirrored):
    # With several replicas, Keras's fit takes no strings.
    ids = {name: each for name, each in named.batch(48).items() if name != "city"}
    with strategy_for(mirrored).scope():
        model = named.model_of(named.KINDS[kind](features=named.FEATURES), ids)
    data = tf.data.Dataset.from_tensor_slices((ids, named.labels(ids))).batch(16)
    model.fit(data, shuffle=False, verbose=0)
    return np.asarray(model(ids))


@pytest.mark.parametrize("kind", ["adaptive", "dynamic", "code"])
def test_named_features_on_two_replicas(host, kind):
    assert_close(*(host(fit_features, kind, mirrored)() for mirrored in (True, False)))


def loop(strategy, model, optimizer, eager=False):
    def replica_step(ids, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(model(ids) - labels)) / 16
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    def step(ids, labels):
        def share(context):
            ends = [0, 16] if context.num_replicas_in_sync == 1 else [0, 5, 16]
            own = slice(*ends[context.replica_id_in_sync_group :][:2])
            return ids[own], labels[own]

        strategy.run(replica_step, strategy.experimental_distribute_values_from_function(share))

    step = step if eager else tf.function(step)
    for ids, labels in zip(BATCHES, LABELS, strict=True):
        step(tf.constant(ids), tf.constant(labels))


def join(index, addresses):
    global WORKERS
    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": addresses}, "task": task})
    WORKERS = tf.distribute.MultiWorkerMirroredStrategy()


def train_as_worker(index, optimizer, eager):
    keras.utils.set_random_seed(index)
    with WORKERS.scope():
        model, optimizer = make_model(seed=None), OPTIMIZERS[optimizer]()
        optimizer.build(model.trainable_variables)
    loop(WORKERS, model, optimizer, eager)
    table = model.get_layer("table")
    return state(model), table.get_config()["seed"], tables.snapshot(table)


@pytest.fixture(scope="module")
def workers():
    addresses = local_cluster.free_addresses(2)
    with processes.process() as first, processes.process() as second:

        def both(function, *arguments):
            waits = [start(function, i, *arguments) for i, start in enumerate((first, second))]
            return [wait() for wait in waits]

        both(join, addresses)
        yield both


@pytest.mark.parametrize(
    ("optimizer", "eager"), [("adam", False), ("adagrad", True), ("accumulated", True)]
)
@pytest.mark.slow
def test_a_loop_on_two_workers(workers, optimizer, eager):
    first, second = workers(train_as_worker, optimizer, eager)
    assert first[1:] == second[1:]
    alone = make_model(seed=first[1])
    loop(tf.distribute.get_strategy(), alone, OPTIMIZERS[optimizer]())
    for worker in first, second:
        assert_close(worker[0], state(alone))


def train_on_few_ids(index):
    with WORKERS.scope():
        variable, optimizer = tables.make(), optimizers.SGD()
        optimizer.build(variable.trainable_variables)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def step(ids):
        WORKERS.run(lambda: tables.train(variable, optimizer, ids, 1))

    for batches in ([], []), ([1], []), ([], [2]):
        step(np.int64(batches[index]))
    return list(tables.rows(variable)), int(variable.stats()["step"])


def test_workers_may_have_no_ids(workers):
    alone = tables.make()
    for ids in [], [1], [2]:
        tables.train(alone, optimizers.SGD(), np.int64(ids), 1)
    assert workers(train_on_few_ids) == [([1, 2], alone.stats()["step"])] * 2


def train_an_outsider(_):
    variable = tables.make()
    with WORKERS.scope():
        optimizer = optimizers.SGD()
    with pytest.raises(ValueError, match="made outside this CollectiveAllReduceStrategy"):
        WORKERS.run(lambda: tables.train(variable, optimizer, [1], 1))
    return int(variable.size())


def test_a_table_from_outside_the_scope_is_refused(workers):
    assert workers(train_an_outsider) == [0, 0]


def test_other_strategies_are_refused_by_name():
    with (
        tf.distribute.experimental.CentralStorageStrategy().scope(),
        pytest.raises(ValueError, match="cannot be used under CentralStorageStrategy"),
    ):
        tables.make()
