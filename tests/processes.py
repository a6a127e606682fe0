"""Runs a test module's functions in processes that can join a cluster."""

import contextlib

import local_cluster
import tensorflow as tf

TIMEOUT = 300  # Against a hang; nothing is timed.


@contextlib.contextmanager
def process():
    """Gives `start(function, *arguments)`, which gives a function that waits for the result."""
    pool = local_cluster.new_process()

    def start(function, *arguments):
        future = pool.submit(function, *arguments)
        return lambda seconds=TIMEOUT: future.result(seconds)

    try:
        yield start
    finally:
        for child in pool._processes.values():
            child.kill()
        pool.shutdown()


def two_cpus():
    cpu = tf.config.list_physical_devices("CPU")[0]
    tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
