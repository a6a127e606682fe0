"""The variable, its arguments and the two lookup functions."""

from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from tensorflow.python.distribute.sharded_variable import ShardedVariable

import tensorflow_bhe as bhe

v1 = tf.compat.v1
REFUSALS = (TypeError, ValueError, tf.errors.InvalidArgumentError)


@pytest.mark.parametrize(
    "initializer", ["ones", tf.ones_initializer(), v1.constant_initializer(1), tf.ones]
)
def test_deeprecs_example(initializer):
    variable = tables.make(6, 4, initializer=initializer)
    for each in (variable, type(variable).from_config(variable.get_config())):
        output = bhe.embedding_lookup(each, [21, 34, 78, 99, 56], blocknums=[4, 1, 4, 3, 1])
        np.testing.assert_array_equal(output, np.arange(24) < np.c_[[24, 6, 24, 18, 6]])


@pytest.mark.parametrize(
    "initializer", [None, "normal", tf.random_normal_initializer(), v1.random_uniform_initializer()]
)
def test_initial_values_follow_from_seed_and_key(initializer):
    def read(ids, **options):
        return bhe.embedding_lookup(
            tables.make(initializer=initializer, **options), ids, blocknums=3
        ).numpy()

    ids = np.arange(2000)
    assert len(np.unique(read(ids), axis=0)) == 2000
    np.testing.assert_array_equal(
        read(ids)[::-1], read(ids[::-1], partitioner=v1.fixed_size_partitioner(3))
    )
    assert not np.allclose(read(ids), read(ids, seed=2))
    assert not np.allclose(read(ids, seed=None), read(ids, seed=None))


def test_lookups_from_many_threads_change_nothing():
    variable = tables.make(policy=bhe.FrequencyPolicy())
    tables.train(variable, keras.optimizers.SGD(), np.arange(5000))
    before = tables.snapshot(variable)
    batches = [np.arange(size) for size in range(1, 40_000, 2_500)]
    expected = [variable(batch) for batch in batches]
    with ThreadPoolExecutor(8) as pool:
        for actual, wanted in zip(pool.map(variable, batches), expected, strict=True):
            np.testing.assert_array_equal(actual, wanted)
    assert tables.snapshot(variable) == before


@pytest.mark.parametrize("max_norm", [None, 0.05])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_pooling_and_its_gradients_equal_tensorflows(combiner, sparse, max_norm):
    variable, blocknums = tables.make(), np.array([3, 1, 2, 3])
    masks = np.arange(6) < 2 * blocknums[:, None]
    matrix = keras.Variable(bhe.embedding_lookup(variable, np.arange(4), blocknums=3))
    ids = tf.ragged.constant([[0, 1, 0], [], [2]], tf.int64)
    ids, weights = ids.to_sparse() if sparse else ids, tf.Variable([1.0, 2.0, 0.5, 3.0])
    with tf.GradientTape(persistent=True) as tape:
        arguments = ids, ids.with_values(weights.value()), combiner, max_norm
        actual = bhe.embedding_lookup_sparse(variable, *arguments, blocknums=blocknums[ids.values])
        expected = tf.nn.embedding_lookup_sparse(matrix * masks, *arguments)
        losses = tf.sin(actual + 1), tf.sin(expected + 1)
    np.testing.assert_allclose(actual, expected, atol=1e-6)
    np.testing.assert_allclose(*(tape.gradient(loss, weights) for loss in losses), atol=1e-6)
    for loss, trained in zip(losses, (variable.trainable_variables, [matrix]), strict=True):
        keras.optimizers.SGD().apply(tape.gradient(loss, trained), trained)
    np.testing.assert_allclose(
        bhe.embedding_lookup(variable, np.arange(4), blocknums=3), matrix, atol=1e-6
    )


def test_ragged_and_unordered_sparse_ids():
    variable = tables.make(1, 2, initializer="ones")
    ids, blocknums = tf.ragged.constant([[1, 2], [], [3]]), tf.ragged.constant([[2, 0], [], [1]])
    assert bhe.embedding_lookup(variable, ids, blocknums=blocknums).to_list() == [
        [[1, 1], [0, 0]],
        [],
        [[1, 0]],
    ]
    clipped = bhe.embedding_lookup(variable, ids, 0.5, blocknums=1)
    assert clipped.to_list() == [[[0.5, 0], [0.5, 0]], [], [[0.5, 0]]]
    unordered = tf.SparseTensor([[1, 0], [0, 0]], [5, 6], [3, 1])
    pooled = bhe.embedding_lookup_sparse(variable, unordered, blocknums=[1, 2])
    assert pooled.numpy().tolist() == [[1, 1], [1, 0], [0, 0]]


@pytest.mark.parametrize(("key_dtype", "ids"), [(tf.string, ["", "a"]), (tf.int32, [-(2**31), 7])])
def test_an_export_can_be_upserted(key_dtype, ids):
    variable, copy = tables.make(key_dtype=key_dtype), tables.make(key_dtype=key_dtype, seed=2)
    tables.train(variable, keras.optimizers.SGD(), ids, [1, 3])
    exported = variable.export()
    copy.upsert(exported.keys, exported.values, exported.blocknums)
    assert copy.blocknums(ids).numpy().tolist() == [1, 3]
    np.testing.assert_array_equal(
        *(bhe.embedding_lookup(v, ids, blocknums=[1, 3]) for v in (variable, copy))
    )


def test_keys_go_to_shards_by_mod():
    variable = tables.make(
        partitioner=tf.distribute.experimental.partitioners.FixedShardsPartitioner(3)
    )
    variable.upsert([0, 3, 6, 1, -2, -1], np.ones((6, 6)))
    assert variable.stats()["keys_by_shard"].numpy().tolist() == [3, 2, 1]


def test_l2_eviction_takes_only_small_idle_keys():
    variable, optimizer = (
        tables.make(1, 1, steps_to_live_l2reg=1, l2reg_theta=0.5),
        keras.optimizers.SGD(0.0),
    )
    variable.upsert([1, 2, 3], [[0.99], [1.0], [0.1]])
    for expected in ([1, 2, 3], [2, 3]):
        tables.train(variable, optimizer, [3], 1)
        variable.evict()
        assert list(tables.rows(variable)) == expected


@pytest.mark.parametrize("limit", [{"steps_to_live": 20}, {"max_keys": 70_000}])
def test_a_stream_of_new_ids_levels_off(limit):
    variable, optimizer = tables.make(**limit), keras.optimizers.Adagrad()
    step = tf.function(lambda ids: tables.train(variable, optimizer, ids, ids % 3 + 1))
    sizes = []
    for start in range(0, 400_000, 1000):
        step(np.arange(start, start + 1000))
        stats = variable.stats()
        assert variable.size() <= limit.get("max_keys", 121_000)
        sizes.append(sum(int(stats[f"{part}_bytes"]) for part in ("value", "slot", "index")))
    assert max(sizes[300:]) < 1.1 * max(sizes[:200])


def test_an_ordinary_step_never_scans_the_table():
    """So its time follows the batch, not the table. The benchmark has the times."""
    variable = tables.make(policy=bhe.FrequencyPolicy(), steps_to_live=5, max_keys=10**6)
    optimizer = keras.optimizers.Adagrad()
    tables.train(variable, optimizer, np.arange(10**4))
    scans = variable.stats()["scans"]
    for start in range(98):
        tables.train(variable, optimizer, [start, 10**5 + start])
    assert variable.stats()["scans"] == scans
    tables.train(variable, optimizer, [0])
    assert variable.stats()["scans"] > scans


def test_in_a_v1_graph(tmp_path):
    with tf.Graph().as_default():
        variable = tables.make(1, 2, initializer="ones", collections=["mine"])
        twin = tables.make(1, 2, initializer="zeros")
        assert v1.get_collection("mine") == [variable]
        ids, bags = v1.placeholder(tf.int64), v1.sparse_placeholder(tf.int64)
        outputs = [
            bhe.embedding_lookup(variable, ids, blocknums=[1, 2]),
            bhe.embedding_lookup(twin, ids, blocknums=1),
            bhe.embedding_lookup_sparse(variable, bags, blocknums=2),
        ]
        feed = {ids: [7, 8], bags: v1.SparseTensorValue([[0, 0], [0, 1]], [7, 8], [1, 2])}
        saver = v1.train.Saver()
        with v1.Session() as session:
            session.run([v1.global_variables_initializer(), variable.upsert([8], [[3, 5]])])
            saver.save(session, str(tmp_path / "saved"))
        with v1.Session() as session:
            saver.restore(session, str(tmp_path / "saved"))
            results = [result.tolist() for result in session.run(outputs, feed)]
    assert results == [[[1, 0], [3, 5]], [[0, 0], [0, 0]], [[2, 3]]]


MATRIX = np.arange(12, dtype=np.float32).reshape(6, 2)


@pytest.mark.parametrize(
    "wrap", [tf.constant, tf.Variable, keras.Variable, lambda x: [tf.Variable(x)]]
)
def test_ordinary_variables_go_to_tensorflow(wrap):
    ids, bags = [5, 1, 5], tf.ragged.constant([[1, 2], [5]]).to_sparse()
    for arguments in ((), (None,), (2.0,), (tf.constant(2.0), "name")):
        expected = tf.nn.embedding_lookup(MATRIX, ids, *arguments)
        np.testing.assert_array_equal(bhe.embedding_lookup(wrap(MATRIX), ids, *arguments), expected)
    expected = tf.nn.embedding_lookup_sparse(MATRIX, bags, None, "sqrtn", 3.0)
    np.testing.assert_array_equal(
        bhe.embedding_lookup_sparse(wrap(MATRIX), bags, None, "sqrtn", 3.0), expected
    )
    with pytest.raises(ValueError, match="blocknums need a dynamic"):
        bhe.embedding_lookup(wrap(MATRIX), ids, blocknums=1)


def test_shards_of_ordinary_variables():
    shards, bags = [tf.Variable(MATRIX[:3]), tf.Variable(MATRIX[3:])], tf.ragged.constant([[1]])
    with v1.variable_scope("scope", partitioner=v1.fixed_size_partitioner(2)):
        partitioned = v1.get_variable("matrix", (6, 2), initializer=tf.constant(MATRIX))
    for params, stated, row in [
        (shards, {"partition_strategy": "div"}, 1),
        (shards, {"partition_strategy": "mod"}, 3),
        (ShardedVariable(shards), {}, 1),
        (partitioned, {}, 3),
    ]:
        np.testing.assert_array_equal(bhe.embedding_lookup(params, [1], **stated), MATRIX[[row]])
        np.testing.assert_array_equal(
            bhe.embedding_lookup_sparse(params, bags, **stated), MATRIX[[row]]
        )
    for lookup in (bhe.embedding_lookup, bhe.embedding_lookup_sparse):
        with pytest.raises(ValueError, match="pass partition_strategy"):
            lookup(shards, bags)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dimension": 0}, "embedding_block_dimension = 0"),
        ({"dimension": 2000}, "with 3 blocks use 1 to 1365"),
        ({"blocks": 129}, "embedding_block_num = 129"),
        ({"key_dtype": tf.float32}, "key_dtype = 'float32'"),
        ({"value_dtype": tf.float64}, "value_dtype = float64"),
        ({"initializer": keras.initializers.Constant(np.ones((5, 6)))}, "upsert"),
        ({"collections": ["a"]}, "only in a tf.compat.v1 graph"),
        ({"caching_device": "/cpu:0"}, "caching_device"),
        ({"custom_getter": print}, "custom_getter"),
        ({"validate_shape": False}, "validate_shape = False"),
        ({"partitioner": v1.fixed_size_partitioner(2, axis=1)}, "use axis=0"),
        ({"partitioner": v1.fixed_size_partitioner(5000)}, "5000 shards"),
        ({"steps_to_live": -1}, "steps_to_live = -1"),
        ({"l2reg_theta": 0.1}, "both or neither"),
        ({"max_keys": 0}, "max_keys = 0"),
        ({"policy": "stable"}, "FrequencyPolicy"),
        ({"policy": bhe.FrequencyPolicy(min_blocks=4)}, "min_blocks = 4"),
        ({"optimizer": "adam"}, "trained by 'adam'.*object"),
        (
            {"optimizer": keras.optimizers.SGD(gradient_accumulation_steps=2)},
            "gradient_accumulation_steps = 2",
        ),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tables.make(**options)


@pytest.mark.parametrize(
    ("name", "value"),
    [("beta", 1), ("p", 1), ("update_every", 0), ("min_frequency", -1), ("min_blocks", -1)],
)
def test_bad_policies(name, value):
    with pytest.raises(ValueError, match=f"{name} = {value} is impossible"):
        bhe.FrequencyPolicy(**{name: value})


@pytest.mark.parametrize(
    ("options", "call", "message"),
    [
        ({}, {}, "pass blocknums"),
        ({"policy": bhe.FrequencyPolicy()}, {"blocknums": 1}, "pass no blocknums"),
        ({}, {"blocknums": [1, 7]}, r'blocknums\[1\] = 7, but "items" has 3 blocks'),
        ({}, {"blocknums": -1}, "blocknums = -1"),
        ({}, {"blocknums": [1]}, "shape of the IDs"),
        ({}, {"blocknums": 1.5}, "must be integers"),
        ({}, {"blocknums": 1, "partition_strategy": "div"}, "unbounded keys"),
        ({}, {"blocknums": 1, "ids": [1.0]}, "keras.Input defaults"),
        ({}, {"blocknums": 1, "ids": ["a"]}, "key_dtype int64"),
        ({"key_dtype": tf.string}, {"blocknums": 1}, "key_dtype string"),
        ({"key_dtype": tf.int32}, {"blocknums": 1, "ids": [2**31]}, "does not fit"),
    ],
)
def test_bad_lookups(options, call, message):
    with pytest.raises(REFUSALS, match=message):
        bhe.embedding_lookup(tables.make(**options), **{"ids": [1, 2], **call})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"values": np.ones((2, 5))}, r"values has shape \[2,5\], but must have shape \[2,6\]"),
        ({"blocknums": [1, 4]}, r"blocknums\[1\] = 4"),
        ({"frequencies": [1, np.nan]}, r"frequencies\[1\] = nan"),
    ],
)
def test_a_bad_upsert_stores_nothing(change, message):
    variable = tables.make()
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        variable.upsert(**{"keys": [1, 2], "values": np.ones((2, 6)), **change})
    assert variable.size() == 0


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
@pytest.mark.parametrize("options", [{}, {"default_id": 3}, {"default_id": 5, "max_norm": 4.0}])
def test_the_safe_lookup_equals_tensorflows_with_its_gradient(combiner, options):
    variable, dense = tables.make(1, 2), tf.Variable(MATRIX)
    variable.upsert(range(6), MATRIX)
    places = [[0, 0, 0], [0, 0, 1], [0, 0, 2], [0, 1, 0], [1, 1, 0], [1, 1, 1]]
    ids = tf.SparseTensor(places, tf.constant([1, -1, 2, -4, 0, 4], tf.int64), [2, 2, 3])
    weights = ids.with_values([2.0, 1.0, -0.5, 1.0, 0.0, 3.0])
    with tf.GradientTape() as tape:
        lookups = (variable, {"blocknums": [2] * 6}), (dense, {})
        ours, stock = (
            bhe.safe_embedding_lookup_sparse(params, ids, weights, combiner, **options, **more)
            for params, more in lookups
        )
        loss = tf.reduce_sum(ours**2 + stock**2)
    np.testing.assert_allclose(ours, stock, rtol=1e-6)
    variables = [*variable.trainable_variables, dense]
    gradients = map(tf.convert_to_tensor, tape.gradient(loss, variables))
    keras.optimizers.SGD(0.01).apply([*gradients], variables)
    np.testing.assert_allclose(variable.export().values, dense, rtol=1e-5, atol=1e-6)
