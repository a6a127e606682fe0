"""Workers and parameter servers as local processes. Run as a script, this is one of them."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

import tensorflow as tf

import tensorflow_bhe  # noqa: F401  Every server and worker needs the ops.


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("localhost", 0))) for _ in range(count)
        ]
        return [f"localhost:{each.getsockname()[1]}" for each in sockets]


class LocalCluster(ExitStack):
    """Leaving its `with` stops the processes."""

    def __init__(self, workers: int = 2, servers: int = 2) -> None:
        super().__init__()
        addresses = free_addresses(workers + servers)
        self.jobs = {"worker": addresses[:workers], "ps": addresses[workers:]}
        self.processes: dict[tuple[str, int], subprocess.Popen[bytes]] = {}
        for job, tasks in self.jobs.items():
            for task in range(len(tasks)):
                self.start(job, task)

    def start(self, job: str, task: int) -> None:
        command = [sys.executable, __file__, json.dumps(self.jobs), job, str(task)]
        process = self.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        self.callback(process.kill)
        self.processes[job, task] = process

    def kill(self, job: str, task: int) -> None:
        self.processes[job, task].kill()
        self.processes[job, task].wait()


def new_process() -> ProcessPoolExecutor:
    """For a coordinator. A process joins one cluster only, and should end before that does."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def connect(jobs: dict[str, list[str]], **options: object) -> tf.distribute.Strategy:
    """Makes this process the coordinator."""
    spec = tf.train.ClusterSpec(jobs)
    resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(spec, rpc_layer="grpc")
    return tf.distribute.ParameterServerStrategy(resolver, **options)


if __name__ == "__main__":
    jobs, job, task = sys.argv[1:]
    server = tf.distribute.Server(json.loads(jobs), job, int(task), "grpc")
    sys.stdin.read()  # Until the parent is gone, however it ends.
    os._exit(0)  # A TensorFlow server cannot be stopped.
