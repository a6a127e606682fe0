"""Loading the shards of a table together, and their place in a `tf.train.Checkpoint`.

A table on parameter servers leaves its "snapshot" empty, and has a child whose shards each write a
file where they live. Any table can restore that child, whatever its own shards.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import Checkpointed, Trackable, register_checkpoint_saver
from tensorflow_bhe._ops.native import ops

PARTS = "parts"


class Shard(Protocol):
    device: str

    @property
    def resource_handle(self) -> tf.Tensor: ...
    def save(self) -> tf.Tensor: ...


@contextmanager
def refusal_as_value_error() -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        message = error.message.partition("\nAdditional GRPC")[0]
        raise ValueError(message.rpartition("}} ")[2].partition(" [Op:")[0]) from None


@contextmanager
def loading(shards: Sequence[Shard], weights_only: bool = False) -> Iterator[list[tf.Tensor]]:
    """Gives a stream to write to for each shard. Then it replaces all the shards, or none."""
    streams = [ops.bhe_snapshot_open(shard.resource_handle, saving=False) for shard in shards]
    try:
        yield streams
        checks = [ops.bhe_snapshot_check(stream) for stream in streams]
        if tf.executing_eagerly():
            tf.stack(checks).numpy()  # A server may answer later.
        with tf.control_dependencies(checks):
            for stream in streams:
                ops.bhe_snapshot_close(stream, restore=True, weights_only=weights_only)
    finally:
        for stream in streams:
            ops.bhe_snapshot_close(stream, restore=False)


def load_into(shards: Sequence[Shard], chunks: Iterable[Any], weights_only: bool = False) -> None:
    with refusal_as_value_error(), loading(shards, weights_only) as streams:
        for chunk in chunks:
            for stream in streams:
                ops.bhe_snapshot_write(stream, chunk)


class Parts(Trackable):
    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards


class Restorable(Checkpointed):
    """A table that finds a checkpoint's parts, even if it would save none itself."""

    _parts_found = False

    def _parts(self) -> Parts:
        raise NotImplementedError

    def restore(self, chunks: tf.Tensor) -> tf.Operation | None:
        raise NotImplementedError

    def child_to_restore(self, name: str) -> Parts | None:
        self._parts_found = name == PARTS
        return self._parts() if self._parts_found else None

    def restore_tensors(self, tensors: dict[str, tf.Tensor]) -> tf.Operation | None:
        # If there are parts, the snapshot is the empty one.
        found, self._parts_found = self._parts_found, False
        return None if found else self.restore(tensors["snapshot"])


def _save(trackables: Mapping[str, Parts], file_prefix: tf.Tensor) -> list[tf.Tensor]:
    files: list[tf.Tensor] = []

    def write(name: str, tensor: tf.Tensor) -> tf.Operation | None:
        # In a folder of their own, which TensorFlow deletes once it has moved them.
        files.append(tf.strings.join([file_prefix, f"/{len(files)}"]))
        return tf.raw_ops.SaveV2(
            prefix=files[-1], tensor_names=[name], shape_and_slices=[""], tensors=[tensor]
        )

    # A server saves one shard at a time, so that it holds one snapshot at a time.
    last: dict[str, tf.Operation | None] = {}
    for name, parts in trackables.items():
        for index, shard in enumerate(parts.shards):
            with tf.device(shard.device), tf.control_dependencies(_after(last.get(shard.device))):
                last[shard.device] = write(f"{name}/{index}", shard.save())
        with tf.device(parts.shards[0].device):
            last[name] = write(f"{name}/count", tf.constant(len(parts.shards)))
    with tf.control_dependencies(_after(*last.values())):
        return [tf.identity(file) for file in files]


def _after(*operations: tf.Operation | None) -> list[tf.Operation]:
    """An op that ran eagerly gave None, and need not be waited for."""
    return [operation for operation in operations if operation is not None]


def _restore(trackables: Mapping[str, Parts], merged_prefix: tf.Tensor) -> None:
    def read(name: str, dtype: tf.DType) -> tf.Tensor:
        return tf.raw_ops.RestoreV2(
            prefix=merged_prefix, tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
        )[0]

    last: dict[str, tf.Operation | None] = {}
    for name, parts in trackables.items():
        with tf.init_scope(), tf.device(parts.shards[0].device):
            saved = int(read(f"{name}/count", tf.int32))
        # A saved part has keys of a shard only if their indices agree modulo this.
        period = math.gcd(saved, len(parts.shards))
        with loading(parts.shards) as streams:
            for index, (shard, stream) in enumerate(zip(parts.shards, streams, strict=True)):
                for part in range(index % period, saved, period):
                    earlier = _after(last.get(shard.device))
                    with tf.device(shard.device), tf.control_dependencies(earlier):
                        chunks = read(f"{name}/{part}", tf.string)
                        last[shard.device] = ops.bhe_snapshot_write(stream, chunks)


register_checkpoint_saver(
    "tensorflow_bhe", PARTS, lambda item: isinstance(item, Parts), _save, _restore
)
