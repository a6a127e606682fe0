"""What each `tf.distribute` strategy means for a table. It knows nothing of Keras."""

import functools
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.v1_internals import in_v1_graph
from tensorflow_bhe._table.options import TableOptions
from tensorflow_bhe._table.server_table import ServerTable
from tensorflow_bhe._table.table import Table
from tensorflow_bhe._table.update import Gradient, SparseGradient, Update

# Each worker has a copy of the table.
_COPIES = tf.distribute.MultiWorkerMirroredStrategy
_SERVERS = tf.distribute.ParameterServerStrategy
# All replicas share the host's table.
_ONE_HOST = (tf.distribute.OneDeviceStrategy, tf.distribute.MirroredStrategy)


def current_strategy() -> Any:
    """The strategy if it has several hosts, or else None."""
    strategy = tf.distribute.get_strategy()
    if isinstance(strategy, _COPIES | _SERVERS):
        return strategy
    if tf.distribute.has_strategy() and not isinstance(strategy, _ONE_HOST):
        raise ValueError(
            f"a dynamic table cannot be used under {type(strategy).__name__}; use "
            "MirroredStrategy, MultiWorkerMirroredStrategy or ParameterServerStrategy"
        )
    return None


def agree(seed: int, initial: NDArray[np.float32]) -> tuple[int, NDArray[np.float32]]:
    """Gives every worker the first one's, as the strategy does with a variable's initial value."""
    if not isinstance(current_strategy(), _COPIES):
        return seed, initial
    with tf.init_scope():
        shared = [tf.Variable(value, trainable=False) for value in (np.int64(seed), initial)]
        return int(shared[0].numpy()), shared[1].numpy()


def make_table(
    label: str, options: TableOptions, seed: int, initial: NDArray[np.float32], first_server: str
) -> Table | ServerTable:
    """Shards go round the servers from `first_server`, so that small tables spread out too."""
    if not isinstance(current_strategy(), _SERVERS):
        if in_v1_graph() and options.partition_num > 1 and "/job:" in first_server:
            warnings.warn(
                f'all {options.partition_num} shards of "{label}" stay on {first_server}; to '
                "spread one table over servers, use tf.distribute.ParameterServerStrategy",
                stacklevel=1,
            )
        return Table(label, options, seed, initial)
    # This strategy's `cluster_resolver` is None.
    devices = (tf.DeviceSpec.from_string(each.name) for each in tf.config.list_logical_devices())
    count = len({device.task for device in devices if device.job == "ps"})
    first = tf.DeviceSpec.from_string(first_server).task or 0
    servers = [f"/job:ps/replica:0/task:{(first + i) % count}/device:CPU:0" for i in range(count)]
    return ServerTable(label, options, seed, initial, servers)


def commit_receipts(
    table: Table | ServerTable, receipts: tf.Tensor, update: Update, accumulator: Any = None
) -> None:
    """Commits what all replicas' receipts stand for, once to each copy of the table.

    An optimizer that takes several batches for a step passes its `accumulator` for the anchor.
    """

    def total(each: Sequence[tf.Tensor]) -> tf.Tensor:
        return functools.reduce(tf.add, each)

    def commit(gradient: Gradient) -> None:
        if accumulator is not None and isinstance(table, Table):
            if isinstance(gradient, SparseGradient):
                gradient = table.park(gradient) * tf.cast(gradient.is_step, tf.float32)
            gradient = table.accumulate(gradient, update, accumulator)
        table.commit(gradient, update)

    if isinstance(table, ServerTable) or current_strategy() is None:
        once(lambda each: commit(total(each)), receipts)
    else:
        own = once(lambda each: table.take(total(each)), receipts)
        once(lambda each: commit(each[0]), _from_all_workers(own))


def once(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls `function` once on this host, with each argument as a tuple over its replicas."""
    strategy = tf.distribute.get_strategy()
    context = tf.distribute.get_replica_context()
    if context is None or strategy.num_replicas_in_sync == 1:
        return function(*((argument,) for argument in arguments))
    return context.merge_call(
        lambda _, *merged: function(*map(strategy.experimental_local_results, merged)), arguments
    )


def _from_all_workers(gradient: SparseGradient) -> SparseGradient:
    """The workers' gradients one after another, in the same order on each."""
    context = tf.distribute.get_replica_context()
    if context is None:
        raise ValueError("with several workers, apply a table's gradient inside strategy.run")
    replica = tf.convert_to_tensor(context.replica_id_in_sync_group)
    # All replicas of a worker have the same gradient, which must count once.
    replicas = len(tf.distribute.get_strategy().extended.worker_devices)
    sends = tf.cast(tf.equal(replica % replicas, 0), tf.int32)
    # TensorFlow crashes if it has nothing to gather, so the very first replica adds a spare row.
    spare = tf.cast(tf.equal(replica, 0), tf.int32)

    def share(column: tf.Tensor) -> tf.Tensor:
        padding = [[spare, 0], *[[0, 0]] * (column.shape.rank - 1)]
        return tf.pad(column[: tf.shape(column)[0] * sends], padding)

    own = gradient._replace(is_step=tf.cast([gradient.is_step], tf.int64))
    joined = SparseGradient(*(x[1:] for x in context.all_gather([share(x) for x in own], axis=0)))
    return joined._replace(is_step=tf.reduce_max(joined.is_step) > 0)


def on_device_of(neighbour: tf.Variable) -> Any:
    """Keeps what is made in it whole, and with `neighbour`, on parameter servers of either kind."""
    if isinstance(strategy := current_strategy(), _SERVERS):
        return strategy.extended.colocate_vars_with(neighbour)
    return tf.device(neighbour.device) if in_v1_graph() else nullcontext()
