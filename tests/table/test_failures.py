"""The example's cluster, with its processes killed in the middle of training."""

import contextlib
import os
import time
from concurrent import futures

import local_cluster
import numpy as np
import parameter_servers as example
import processes
import pytest
import tensorflow as tf

pytestmark = pytest.mark.cpu_only("the work is done in other processes")

STEPS = 20
IDS = np.arange(3000)


def saves(folder):
    latest = tf.train.latest_checkpoint(folder)
    return int(latest.rpartition("-")[2]) if latest else 0


def wait_for_saves(folder, more, ending):
    goal, deadline = saves(folder) + more, time.monotonic() + processes.TIMEOUT
    while saves(folder) < goal:
        assert time.monotonic() < deadline, "training has stalled"
        with contextlib.suppress(futures.TimeoutError):
            pytest.fail(f"training has ended with {ending(0.05)}")


def saved_model(folder):
    model = example.make_model(shards=1)
    tf.train.Checkpoint(model=model).restore(tf.train.latest_checkpoint(folder)).expect_partial()
    return model


def train_until_a_server_is_lost(jobs, folder):
    try:
        example.train(jobs, folder, 10**6, STEPS)
    except Exception as error:  # Not all of TensorFlow's can be pickled.
        return str(error)


@pytest.mark.slow
def test_training_outlives_a_worker_and_resumes_after_a_server(tmp_path):
    folder = os.fspath(tmp_path)
    with local_cluster.LocalCluster() as cluster:
        with processes.process() as start:
            ending = start(train_until_a_server_is_lost, cluster.jobs, folder)
            wait_for_saves(folder, 1, ending)
            cluster.kill("worker", 0)
            wait_for_saves(folder, 2, ending)
            cluster.start("worker", 0)
            wait_for_saves(folder, 2, ending)
            cluster.kill("ps", 1)
            assert "/job:ps/replica:0/task:1" in ending()
        count, before = saves(folder), saved_model(folder)
        step = before.layers[0].variable.stats()["step"]
        # The step that a worker died in is run again, and may have reached a shard twice.
        assert count * STEPS <= step <= count * STEPS + 1

        cluster.start("ps", 1)
        with processes.process() as start:
            start(example.train, cluster.jobs, folder, 0, STEPS)()
        resumed = tf.saved_model.load(tmp_path / "export")
        np.testing.assert_allclose(resumed.serve(IDS), before(IDS), 1e-5)
        with processes.process() as start:
            start(example.train, cluster.jobs, folder, 1, STEPS)()
    after = saved_model(folder)
    assert after.layers[0].variable.stats()["step"] == step + STEPS
    assert set(before.layers[0].variable.export().keys.numpy()) < set(
        after.layers[0].variable.export().keys.numpy()
    )
    np.testing.assert_array_equal(after(IDS[1:20]).numpy().ravel() > 0.5, IDS[1:20] % 3 == 0)
