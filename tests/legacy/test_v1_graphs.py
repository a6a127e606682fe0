"""Tables in the graphs of TensorFlow 1, beside a dense variable that must end up the same."""

import gc
from pathlib import Path

import keras
import local_cluster
import numpy as np
import processes
import pytest
import tables
import tensorflow as tf

import tensorflow_bhe as bhe

pytestmark = pytest.mark.cpu_only("a session places ops by itself")
v1, train = tf.compat.v1, tf.compat.v1.train
IDS = np.array([0, 2, 1, 2])
TARGET = np.arange(16, dtype=np.float32).reshape(4, 4) / 8 - 1


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as made:
        yield made


def pair(**options):
    """A table and its twin, their losses, and their rows."""
    table = tables.make(2, 2, initializer=v1.constant_initializer(0.5), **options)
    dense = v1.get_variable(
        "dense", initializer=tf.fill([3, 4], 0.5), constraint=options.get("constraint")
    )
    # The product makes the twin's gradient dense, with repeated IDs summed.
    read = bhe.embedding_lookup(table, IDS, blocknums=2), tf.gather(dense * 1, IDS)
    losses = [tf.reduce_sum(tf.square(each - TARGET)) for each in read]
    return table, dense, losses, [bhe.embedding_lookup(table, [0, 1, 2], blocknums=2), dense]


def run(train_ops, rows, steps=6):
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        for _ in range(steps):
            for each in train_ops:
                session.run(each)
        table, dense = session.run(rows)
    assert np.abs(dense - 0.5).max() > 0.01
    np.testing.assert_allclose(table, dense, atol=2e-6)


OPTIMIZERS = {
    "descent": train.GradientDescentOptimizer,
    "momentum": lambda rate: train.MomentumOptimizer(rate, 0.9),
    "nesterov": lambda rate: train.MomentumOptimizer(rate, rate * 5, use_nesterov=True),
    "adagrad": lambda rate: train.AdagradOptimizer(rate, 1e-7),
    "adam": lambda rate: train.AdamOptimizer(rate, 0.8, lambda: 0.9, epsilon=0.1),
    "rmsprop": lambda rate: train.RMSPropOptimizer(rate, epsilon=0.1),
    "centered": lambda rate: train.RMSPropOptimizer(rate, 0.7, 0.1 - rate, centered=True),
    "ftrl": lambda rate: train.FtrlOptimizer(
        rate, -0.4, 0.2, 0.3, 0.1, l2_shrinkage_regularization_strength=0.2, beta=0.5
    ),
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_trains_a_table_as_a_dense_variable(name):
    *_, losses, rows = pair()
    step = train.get_or_create_global_step()
    optimizer = bhe.legacy_optimizer(OPTIMIZERS[name](train.exponential_decay(0.1, step, 1, 0.8)))
    run([optimizer.minimize(sum(losses), step)], rows)


def test_clipping_by_the_global_norm_var_list_and_a_constraint():
    table, dense, losses, rows = pair(constraint=lambda x: tf.minimum(x, 0.55))
    train_ops = []
    for variable, loss in zip([table, dense], losses, strict=True):
        optimizer = bhe.legacy_optimizer(train.AdamOptimizer(0.1, epsilon=0.5))
        gradients, variables = zip(*optimizer.compute_gradients(loss, [variable]), strict=True)
        clipped, _ = tf.clip_by_global_norm(gradients, 0.7)
        train_ops.append(optimizer.apply_gradients(zip(clipped, variables, strict=True)))
    run(train_ops, rows)


def test_two_optimizers_keep_their_own_slots_after_their_objects_have_gone():
    *_, losses, rows = pair()
    train_ops = []
    for name in "adagrad", "adam", "adam":
        train_ops.append(bhe.legacy_optimizer(OPTIMIZERS[name](0.1)).minimize(sum(losses)))
        gc.collect()
    run(train_ops, rows)


def test_adam_corrects_by_its_own_steps_even_if_the_table_sat_some_out():
    table, dense, losses, rows = pair()
    optimizer, other = bhe.legacy_optimizer(train.AdamOptimizer(0.1)), tf.Variable(1.0)
    without = optimizer.minimize(other * other, var_list=[other])
    run([without, optimizer.minimize(sum(losses), var_list=[table, dense])], rows)


def test_a_table_with_an_optimizer_of_its_own_goes_with_any_other():
    table = tables.make(1, 1, initializer="ones", optimizer=keras.optimizers.SGD(0.25))
    loss = tf.reduce_sum(bhe.embedding_lookup(table, [7], blocknums=1))
    step = bhe.legacy_optimizer(train.AdadeltaOptimizer()).minimize(loss)
    with train.MonitoredSession() as session:
        session.run(step)
        assert session.run(loss) == 0.75


def test_the_policy_widens_and_evicts_and_a_column_trains():
    policy = bhe.FrequencyPolicy(update_every=2)
    column = bhe.sparse_column_with_dynamic_dimension_embedding(
        "tags", tf.int64, None, 3, 1, 3, policy=policy
    )
    tags = v1.sparse_placeholder(tf.int64, [None, None])
    loss = tf.reduce_sum(tf.square(column({"tags": tags}) - 1))
    step = bhe.legacy_optimizer(train.AdagradOptimizer(0.1)).minimize(loss)
    found = column.variable.blocknums([0, 1]), column.variable.stats()["evictions"]
    with train.MonitoredSession() as session:
        for number in range(100):
            ids = [0] * 9 + list(range(number * 50 + 1, number * 50 + 51))
            places = [[0, place] for place in range(len(ids))]
            session.run(step, {tags: v1.SparseTensorValue(places, ids, [1, len(ids)])})
        widths, evictions = session.run(found)
    assert widths.tolist() == [3, 1]
    assert evictions > 1000


def test_a_monitored_session_resumes_from_its_checkpoint(tmp_path):
    for last in 3, 6:
        with tf.Graph().as_default():
            *_, losses, rows = pair()
            step = train.get_or_create_global_step()
            op = bhe.legacy_optimizer(train.AdamOptimizer(0.1)).minimize(sum(losses), step)
            with train.MonitoredTrainingSession(checkpoint_dir=str(tmp_path)) as session:
                assert session.run(step) == last - 3
                for _ in range(3):
                    session.run(op)
                np.testing.assert_allclose(*session.run(rows), atol=2e-6)


@pytest.mark.parametrize("scope", [None, "imported"])
def test_an_imported_graph_reads_trains_and_saves_on(scope, tmp_path):
    *_, losses, rows = pair(collections=["mine"])
    op = bhe.legacy_optimizer(train.AdamOptimizer(0.1)).minimize(sum(losses))
    names = [tf.identity(each).name for each in (*rows, losses[0])]
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        session.run(op)
        path = train.Saver().save(session, str(tmp_path / "first"))
        session.run(op)
        expected = session.run(rows[1])

    names = [f"{scope}/{name}" if scope else name for name in names]
    with tf.Graph().as_default() as graph, v1.Session() as session:
        train.import_meta_graph(f"{path}.meta", import_scope=scope).restore(session, path)
        session.run(v1.get_collection(v1.GraphKeys.TRAIN_OP))
        exported = {"rows": graph.get_tensor_by_name(names[0])}
        v1.saved_model.simple_save(session, str(tmp_path / "export"), exported, exported)
        with pytest.raises(ValueError, match="table of an imported graph"):
            train.FtrlOptimizer(0.1).minimize(graph.get_tensor_by_name(names[2]))
    with tf.Graph().as_default(), v1.Session() as session:
        v1.saved_model.loader.load(session, ["serve"], str(tmp_path / "export"))
        np.testing.assert_allclose(session.run(names[0]), expected, atol=2e-6)


def test_a_graph_whose_table_does_not_train_is_imported():
    name = pair(trainable=False)[3][0].name
    exported = train.export_meta_graph()
    with tf.Graph().as_default(), v1.Session() as session:
        train.import_meta_graph(exported)
        session.run(v1.global_variables_initializer())
        np.testing.assert_array_equal(session.run(name), np.full((3, 4), 0.5))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_unwrapped_optimizer_is_refused_as_the_graph_is_built(name):
    _, dense, losses, _ = pair()
    bhe.legacy_optimizer(OPTIMIZERS[name](0.1)).minimize(losses[0])
    OPTIMIZERS[name](0.1).minimize(sum(losses), var_list=[dense])
    with pytest.raises(ValueError, match=r'"items_embeddings".*bhe\.legacy_optimizer'):
        OPTIMIZERS[name](0.1).minimize(sum(losses))


def test_what_a_table_cannot_follow_is_refused_by_name():
    class Halved(train.AdamOptimizer):
        def _resource_apply_dense(self, gradient, variable):
            return super()._resource_apply_dense(gradient / 2, variable)

    _, dense, losses, _ = pair()
    for optimizer, message in [
        (train.AdadeltaOptimizer(), "by AdadeltaOptimizer; use a GradientDescentOptimizer"),
        (Halved(), "Halved, which has a _resource_apply_dense of its own"),
    ]:
        bhe.legacy_optimizer(optimizer).minimize(losses[1], var_list=[dense])
        with pytest.raises(ValueError, match=message):
            optimizer.minimize(losses[0])
    with pytest.raises(TypeError, match="'adam'; pass an optimizer object"):
        bhe.legacy_optimizer("adam")


def test_the_real_gradient_goes_out_and_back_in():
    *_, losses, rows = pair()
    optimizer = bhe.legacy_optimizer(train.GradientDescentOptimizer(0.1))
    changed = []
    for gradient, variable in optimizer.compute_gradients(sum(losses)):
        real = bhe.read_gradient(gradient, variable)
        if isinstance(real, bhe.TableGradient):
            changed.append(real._replace(values=tf.sign(real.values)))
        else:
            changed.append(tf.sign(real))
        changed[-1] = bhe.write_gradient(changed[-1], variable), variable
    run([optimizer.apply_gradients(changed)], rows)


@pytest.mark.parametrize(
    "make",
    [
        lambda: bhe.layers.AdaptiveEmbedding(4, "9KB", num_features=2, mask_value=0),
        lambda: bhe.layers.HashEmbedding(4, num_bins=50, mask_value=0, sparse_updates=True),
        lambda: bhe.layers.QREmbedding(4, input_dim=9, num_remainders=3, mask_value=0),
    ],
)
def test_the_other_layers_mask_and_train_where_tensors_do_not_compare_by_value(make):
    vectors = make()(tf.constant([[7, 0], [0, 8]], tf.int64))
    loss = tf.reduce_sum(tf.square(vectors - 1))
    step = bhe.legacy_optimizer(train.AdagradOptimizer(0.3)).minimize(loss)
    with train.MonitoredSession() as session:
        for _ in range(80):
            session.run(step)
        np.testing.assert_allclose(session.run(vectors).mean(axis=-1), np.eye(2), atol=0.05)


def work(jobs, task, folder):
    """Each worker builds its own graph, takes three steps, and gives what it then reads."""
    cluster = train.ClusterSpec(jobs)
    setter = train.replica_device_setter(cluster=cluster, worker_device=f"/job:worker/task:{task}")
    with tf.Graph().as_default(), v1.device(setter):
        step = train.get_or_create_global_step()
        with pytest.warns(UserWarning, match='2 shards of "items" stay on /job:ps'):
            table, _, losses, rows = pair(partitioner=v1.fixed_size_partitioner(2), seed=None)
        op = bhe.legacy_optimizer(train.AdamOptimizer(0.1)).minimize(sum(losses), step)
        fetches = step, table.stats()["step"], rows
        target = f"grpc://{jobs['worker'][task]}"
        with train.MonitoredTrainingSession(target, task == 0, folder) as session:
            for _ in range(3):
                session.run(op)
            return session.run(fetches)


@pytest.mark.slow
def test_workers_with_graphs_of_their_own_share_a_table_on_a_server(tmp_path):
    with local_cluster.LocalCluster() as cluster, processes.process() as start:
        # The chief then starts again, and goes back to its checkpoint.
        for task, steps in (0, 3), (1, 6), (0, 6):
            step, table_step, rows = start(work, cluster.jobs, task, str(tmp_path))()
            assert (step, table_step) == (steps, steps)
            np.testing.assert_allclose(*rows, atol=2e-6)


@pytest.mark.parametrize("variables", [v1.global_variables, v1.trainable_variables, None])
def test_a_saver_with_a_var_list_saves_the_table_too(variables, tmp_path):
    table, dense, _, rows = pair()
    saver = train.Saver(variables() if variables else [table, dense])
    with v1.Session() as session:
        session.run([v1.global_variables_initializer(), table.upsert([1], [[1.0, 2, 3, 4]])])
        path = saver.save(session, str(tmp_path / "saved"))
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        saver.restore(session, path)
        assert session.run(rows[0])[1].tolist() == [1, 2, 3, 4]


def test_init_from_checkpoint_loads_a_table_into_another_scope(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        with v1.variable_scope("old"):
            both = tables.make(1, 1), tables.make(1, 1)
        session.run([v1.global_variables_initializer(), both[1].upsert([8], [[3]])])
        path = train.Saver().save(session, str(tmp_path / "saved"))
    with v1.variable_scope("new"):
        rows = [tables.make(1, 1).export().values for _ in range(2)]
    train.init_from_checkpoint(path, {"old/": "new/"})
    with train.MonitoredSession() as session:
        assert [each.tolist() for each in session.run(rows)] == [[], [[3]]]


def test_a_variable_scope_gives_its_initializer_and_reuses():
    with v1.variable_scope("a", reuse=v1.AUTO_REUSE, initializer=v1.ones_initializer()):
        table = tables.make(1, 1)
        assert tables.make(1, 1) is table
        with pytest.raises(ValueError, match='"items" is reused, but was made 1 wide'):
            tables.make(2, 1)
    with v1.variable_scope("a", regularizer=tf.nn.l2_loss), pytest.warns(match="does not reach"):
        assert tables.make(1, 1) is not table
    loss = tf.reduce_sum(bhe.embedding_lookup(table, [7], blocknums=1))
    optimizer = bhe.legacy_optimizer(train.GradientDescentOptimizer(0.25))
    [(gradient, _)] = optimizer.compute_gradients(loss, [table])
    step = optimizer.apply_gradients([(gradient, table)])
    with train.MonitoredSession() as session:
        session.run(step)
        assert session.run(loss) == 0.75


def test_a_checkpoint_of_version_1_is_restored():
    with v1.variable_scope("scope"):
        table = tables.make(1, 2)
    with v1.Session() as session:
        train.Saver().restore(session, str(Path(__file__).parents[1] / "saved/saver_version_1"))
        assert session.run(table.export().values).tolist() == [[3, 5]]


def test_synchronous_replicas_go_around_the_wrapper():
    *_, losses, rows = pair()
    inner = bhe.legacy_optimizer(train.MomentumOptimizer(0.1, 0.5))
    optimizer = train.SyncReplicasOptimizer(inner, 1)
    op = optimizer.minimize(sum(losses), train.get_or_create_global_step())
    with train.MonitoredTrainingSession(
        hooks=[optimizer.make_session_run_hook(True, 0)], stop_grace_period_secs=0
    ) as session:
        for _ in range(3):
            session.run(op)
        table, dense = session.run(rows)
    assert dense[0, 0] < 0
    np.testing.assert_allclose(table, dense, atol=2e-6)
