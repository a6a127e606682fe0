"""A table on two parameter servers against one in the coordinator. The checks run there."""

import functools
import gc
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

pytestmark = pytest.mark.cpu_only("the work is done in other processes")

KEYS = np.array([0, 1, 2, 3, -1, -7, 2**53 + 1, 2**63 - 1, -(2**63)])
CHECKS = {}


def connect(jobs):
    global STRATEGY, COORDINATOR
    # It must leave the anchor whole.
    partitioner = tf.distribute.experimental.partitioners.MinSizePartitioner(1024, 2)
    STRATEGY = local_cluster.connect(jobs, variable_partitioner=partitioner)
    COORDINATOR = tf.distribute.coordinator.ClusterCoordinator(STRATEGY)


@pytest.fixture(scope="module")
def coordinator():
    with local_cluster.LocalCluster() as cluster, processes.process() as start:
        start(connect, cluster.jobs)()
        yield start


def run_check(name, arguments):
    try:
        CHECKS[name](**arguments)
    except pytest.fail.Exception as failure:  # Which cannot be pickled.
        raise AssertionError(failure) from None


def on_coordinator(check):
    CHECKS[check.__name__] = check

    @functools.wraps(check)
    def test(coordinator, **arguments):
        coordinator(run_check, check.__name__, {"coordinator": None, **arguments})()

    return test


def spread(shards=3, **options):
    with STRATEGY.scope():
        partitioner = tf.distribute.experimental.partitioners.FixedShardsPartitioner(shards)
        return tables.make(partitioner=partitioner, **options)


def on_a_worker(function):
    """Runs it there once for each call, and waits."""
    function = tf.function(function)
    return lambda *inputs: COORDINATOR.schedule(function, inputs).fetch()


def train_both(local, remote, make_optimizer, steps=4):
    def step(variable, optimizer, ids, blocknums):
        blocknums = None if variable.policy else blocknums
        tables.train(variable, optimizer, ids, blocknums, lambda x: tf.reduce_sum(tf.sin(x + 1)))
        return 0

    with STRATEGY.scope():
        theirs = make_optimizer()
        theirs.build(remote.trainable_variables)
    remote_step = on_a_worker(lambda *batch: STRATEGY.run(step, (remote, theirs, *batch)))
    ours, rng = make_optimizer(), np.random.default_rng(0)
    for _ in range(steps):
        batch = tf.constant(rng.choice(KEYS, 7)), tf.constant(rng.integers(0, 4, 7))
        step(local, ours, *batch)
        remote_step(*batch)


def assert_alike(actual, expected):
    for ours, theirs in zip(actual.export(), expected.export(), strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-5, 1e-6, strict=True)
    np.testing.assert_array_equal(actual.export().keys, expected.export().keys)
    for method in "blocknums", "frequencies":
        np.testing.assert_array_equal(*(getattr(x, method)(KEYS) for x in (actual, expected)))
    for name in "step", "keys_by_width", "evictions", "value_bytes", "slot_bytes":
        np.testing.assert_array_equal(actual.stats()[name], expected.stats()[name])


SETTINGS = {
    "clipped": (lambda: optimizers.AdamW(0.1, clipnorm=0.5), dict),
    "constrained": (
        lambda: optimizers.Adagrad(0.5, clipvalue=0.3),
        lambda: {"regularizer": "l2", "constraint": "non_neg", "value_dtype": "float16"},
    ),
    "own optimizer": (
        optimizers.SGD,
        lambda: {"optimizer": optimizers.RMSprop(optimizers.schedules.CosineDecay(0.1, 5))},
    ),
    "policy": (optimizers.Ftrl, lambda: {"policy": bhe.FrequencyPolicy(min_blocks=2)}),
}


@pytest.mark.parametrize("name", SETTINGS)
@on_coordinator
def test_training_equals_that_of_one_table(coordinator, name):
    make_optimizer, options = SETTINGS[name]
    local, remote = tables.make(**options()), spread(**options())
    train_both(local, remote, make_optimizer)
    assert_alike(remote, local)


@on_coordinator
def test_named_features(coordinator):
    def make():
        layer = named.KINDS["dynamic"](features=named.FEATURES, partition_num=2)
        optimizer = optimizers.SGD(1.0)
        optimizer.build(layer.trainable_variables)
        return layer, optimizer

    def step(layer, optimizer):
        with tf.GradientTape() as tape:
            vectors = tf.concat(list(layer(named.batch()).values()), 1)
        weights = layer.trainable_variables
        optimizer.apply(tape.gradient(vectors, weights), weights)
        return vectors

    local = make()
    with STRATEGY.scope():
        remote = make()
    remote_step = on_a_worker(lambda: STRATEGY.run(step, remote))
    for _ in range(2):
        np.testing.assert_allclose(remote_step(), step(*local), atol=1e-5)
    for name in named.FEATURES:
        assert remote[0].variable.size(name) == local[0].variable.size(name) > 0


@on_coordinator
def test_pooled_masked_strings_and_their_gradients(coordinator):
    def make():
        options = {"combiner": "mean", "mask_value": "", "policy": None, "partition_num": 2}
        return bhe.layers.DynamicDimensionEmbedding(2, 2, seed=1, **options), optimizers.SGD(1.0)

    def step(layer, optimizer):
        ids = tf.ragged.constant([["a", "", "b", "a"], [], [""], ["c"]])
        weights = tf.constant([1.0, 2, 3, 4, 5, 6])
        with tf.GradientTape() as tape:
            tape.watch(weights)
            output = layer(ids, tf.constant([1, 2, 2, 2, 1, 0]), ids.with_values(weights))
            output += layer(ids[::-1], blocknums=1)
        by_weights, *receipts = tape.gradient(output, [weights, *layer.trainable_variables])
        optimizer.apply(receipts, layer.trainable_variables)
        return output, by_weights, layer(ids[:0], blocknums=1)

    with STRATEGY.scope():
        remote, optimizer = make()
        optimizer.build(remote.trainable_variables)
    local = make()
    answers = on_a_worker(lambda: STRATEGY.run(step, (remote, optimizer)))()
    for actual, expected in zip(answers, step(*local), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, strict=True)
    assert_alike(remote.variable, local[0].variable)


@on_coordinator
def test_editing_expiry_and_freezing(coordinator):
    local, remote = tables.make(steps_to_live=1), spread(steps_to_live=1)
    for variable in local, remote:
        variable.upsert(np.arange(10, 20), np.arange(60).reshape(10, 6), np.arange(10) % 4)
    train_both(local, remote, optimizers.Adam)
    for variable in local, remote:
        variable.upsert([[5, 10]], np.ones((1, 2, 6)), frequencies=[[3, 4]])
        variable.remove([[0], [-7]])
        variable.evict()
    assert remote.stats()["evictions"] > 0
    for wrong, message in [({"blocknums": [1, 9]}, "0 to 3"), ({"frequencies": [1, -1]}, "finite")]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            remote.upsert([30, 31], np.ones((2, 6)), **wrong)
    assert_alike(remote, local)
    ids = np.append(KEYS, [5, 10, 99])
    np.testing.assert_allclose(bhe.freeze(remote)(ids, blocknums=3), local(ids, blocknums=3), 1e-5)


@on_coordinator
def test_the_shards_are_on_the_servers_and_go_with_the_table(coordinator):
    variable = spread(4, max_keys=10)
    variable.upsert(np.arange(100), np.ones((100, 6)))
    variable.evict()
    assert variable.stats()["keys_by_shard"].numpy().tolist() == [2, 2, 3, 3]
    handles = [shard.resource_handle for shard in variable._table.shards]
    devices = sorted(handle.device for handle in handles)
    assert devices == [f"/job:ps/replica:0/task:{task}/device:CPU:0" for task in (0, 0, 1, 1)]
    del variable
    gc.collect()
    with pytest.raises(tf.errors.NotFoundError):
        bhe._ops.native.ops.bhe_table_stats(handles[0]).step.numpy()


def policy_table(shards):
    options = {"policy": bhe.FrequencyPolicy(update_every=3, p=1.5), "seed": shards}
    return spread(shards, **options) if shards else tables.make(**options)


@pytest.mark.parametrize(("saved", "loaded"), [(4, 4), (4, 2), (2, 3), (3, 0), (0, 3), (1, 2)])
@on_coordinator
def test_saving_and_loading_onto_other_shards(coordinator, saved, loaded, tmp_path):
    """0 shards stands for a table in the coordinator."""
    source, rng = policy_table(saved), np.random.default_rng(0)
    optimizer = optimizers.Adam(0.1)
    for _ in range(4):
        tables.train(source, optimizer, rng.zipf(1.2, 200) - 9)
    path = tf.train.Checkpoint(table=source).write(os.fspath(tmp_path / "checkpoint"))
    assert all(file.is_file() for file in tmp_path.iterdir())

    by_checkpoint, by_weights = policy_table(loaded), policy_table(loaded)
    by_checkpoint.upsert([10**9], np.ones((1, 6)))
    tf.train.Checkpoint(table=by_checkpoint).read(path).assert_consumed()
    by_weights.set_weights(source.get_weights())
    copies = by_checkpoint, by_weights
    for copy in copies:
        assert_alike(copy, source)
        np.testing.assert_array_equal(copy(np.arange(50) - 9), source(np.arange(50) - 9))
        if saved == loaded:
            assert tables.snapshot(copy) == tables.snapshot(source)
    for variable in source, *copies:  # The slots came too.
        tables.train(variable, optimizers.Adam(0.1), np.arange(-8, 20))
    for copy in copies:
        np.testing.assert_array_equal(copy.export().values, source.export().values)


@on_coordinator
def test_a_keras_file_goes_from_the_servers_to_one_host_and_back(coordinator, tmp_path):
    with STRATEGY.scope():
        layer = bhe.layers.DynamicDimensionEmbedding(2, 3, partition_num=3)
        model = keras.Sequential([keras.Input((), dtype="int64"), layer])
    tables.train(layer.variable, optimizers.Adam(0.1), KEYS)
    model.save(tmp_path / "servers.keras")
    local = keras.saving.load_model(tmp_path / "servers.keras")
    local.save(tmp_path / "host.keras")
    with STRATEGY.scope():
        remote = keras.saving.load_model(tmp_path / "host.keras")
    assert len(remote.layers[0].variable._table.shards) == 3
    for copy in local, remote:
        assert_alike(copy.layers[0].variable, layer.variable)


@on_coordinator
def test_a_snapshot_cut_short_changes_no_shard(coordinator):
    source, target = spread(2), spread(2)
    source.upsert([0, 1], np.ones((2, 6)))
    target.upsert([2, 3], np.ones((2, 6)))
    anchor, whole = source.get_weights()[0], tables.snapshot(source)
    for copy in target, tables.make():
        before = copy.export().keys
        with pytest.raises(ValueError, match=r"unchanged: it is cut short$"):
            copy.set_weights([anchor, np.array(whole[: whole.rindex(b"BHEP")], object)])
        np.testing.assert_array_equal(copy.export().keys, before)


@on_coordinator
def test_what_servers_cannot_do_is_refused(coordinator, tmp_path):
    for variable, options, message in [
        (spread(), {"gradient_accumulation_steps": 2}, "gradient_accumulation_steps = 2"),
        (spread(regularizer="l2"), {"clipnorm": 1.0}, "clipnorm = 1.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            tables.train(variable, optimizers.SGD(**options), [1], 1)
    with pytest.raises(ValueError, match="has no deltas"):
        variable.export_delta(0)
    with pytest.raises(ValueError, match=r"cannot be exported.*freeze"):
        tf.saved_model.save(variable, tmp_path)
    with pytest.raises(ValueError, match="max_keys = 2 cannot be shared among 3"):
        spread(max_keys=2)


@on_coordinator
def test_a_hashed_layer(coordinator):
    def train(layer, optimizer):
        with tf.GradientTape() as tape:
            output = layer(tf.constant(KEYS))
        optimizer.apply(tape.gradient(output, layer.trainable_variables))
        return layer(tf.constant(KEYS))

    def make():
        layer = bhe.layers.HashEmbedding(2, num_bins=5, embeddings_initializer="ones")
        layer.build()
        optimizer = keras.optimizers.Adagrad(0.1)
        optimizer.build(layer.trainable_variables)
        return layer, optimizer

    with STRATEGY.scope():
        remote = make()
    np.testing.assert_allclose(on_a_worker(lambda: STRATEGY.run(train, remote))(), train(*make()))
