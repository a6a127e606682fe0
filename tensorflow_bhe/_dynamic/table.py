"""The C++ table as a resource that TensorFlow's checkpoints and SavedModels carry."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

from tensorflow_bhe._dynamic.checkpoint import Parts, Restorable, load_into
from tensorflow_bhe._dynamic.lookup_ops import lookup
from tensorflow_bhe._native import ops


def unique_name() -> str:
    return f"bhe_table_{uuid.uuid4().hex}"


class Options(Protocol):
    @property
    def embedding_block_dimension(self) -> int: ...
    @property
    def embedding_block_num(self) -> int: ...
    def op_arguments(self, part: int, num_parts: int) -> dict[str, Any]: ...


class Table(Restorable, tf.saved_model.experimental.TrackableResource):
    """A whole table on this host or, with `server` and `part`, one shard of a `ServerTable`."""

    def __init__(
        self,
        label: str,
        options: Options,
        seed: int,
        pool: NDArray[np.float32],
        server: str | None = None,
        part: tuple[int, int] = (0, 1),
    ) -> None:
        self.device = server or "CPU"
        super().__init__(device=self.device)
        self._arguments = (seed, pool, label, options, part)
        self._remote = server is not None
        self._shared_name = unique_name()
        with tf.init_scope():
            self.resource_handle  # noqa: B018  Made now, and never inside a function.
            if not tf.executing_eagerly():
                tf.compat.v1.add_to_collection(
                    tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS, _Saveable(self, label)
                )

    def _create_resource(self) -> tf.Tensor:
        # A graph runs this op again and again, and a worker has only a copy of a server's handle.
        # Both have to find the table by name.
        owning = tf.executing_eagerly() and not self._remote
        seed, pool, label, options, part = self._arguments
        return ops.bhe_table(
            seed,
            pool,
            label=label,
            shared_name="" if owning else self._shared_name,
            **options.op_arguments(*part),
        )

    def _destroy_resource(self) -> None:
        # Also traced into a SavedModel. Other tables go with their handles.
        if self._remote or (tf.inside_function() and not tf.executing_eagerly()):
            tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"snapshot": self.save()}

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        return None if self._restores_parts() else self.restore(tensors["snapshot"])

    def _parts(self) -> Parts:
        return Parts([self])

    def save(self) -> tf.Tensor:
        return ops.bhe_table_save(self.resource_handle)

    def restore(self, chunks: tf.Tensor) -> tf.Operation | None:
        return ops.bhe_table_restore(self.resource_handle, chunks)

    def save_chunks(self, keep: Callable[[bytes], None]) -> None:
        """Calls `keep` with each chunk of one snapshot. Training waits meanwhile."""
        stream = ops.bhe_snapshot_open(self.resource_handle, saving=True)
        try:
            while chunk := ops.bhe_snapshot_read(stream).numpy():
                keep(chunk)
        finally:
            ops.bhe_snapshot_close(stream, restore=False)

    def load_chunks(self, chunks: Iterable[bytes]) -> None:
        """Replaces the table with a whole snapshot, or raises and changes nothing."""
        load_into([self], chunks)

    def lookup(
        self, anchor: tf.Tensor | None, keys: tf.Tensor, combiner: str | None, **optional: Any
    ) -> tf.Tensor:
        options = self._arguments[3]
        shape = options.embedding_block_dimension, options.embedding_block_num
        return lookup(self.resource_handle, anchor, keys, *shape, combiner, **optional)

    def describe(self, keys: tf.Tensor) -> Sequence[tf.Tensor]:
        """The blocknums and the frequencies."""
        return tuple(ops.bhe_table_describe(self.resource_handle, keys))

    def export(self) -> Sequence[tf.Tensor]:
        return tuple(ops.bhe_table_export(self.resource_handle))

    def pack(self, granted: bool) -> Sequence[NDArray[Any]]:
        return [part.numpy() for part in ops.bhe_table_pack(self.resource_handle, granted)]

    def upsert(
        self, keys: tf.Tensor, values: tf.Tensor, blocknums: tf.Tensor, *frequencies: tf.Tensor
    ) -> tf.Operation | None:
        return ops.bhe_table_upsert(self.resource_handle, keys, values, blocknums, frequencies)

    def remove(self, keys: tf.Tensor) -> tf.Operation | None:
        return ops.bhe_table_remove(self.resource_handle, keys)

    def evict(self) -> tf.Operation | None:
        return ops.bhe_table_evict(self.resource_handle)

    def stats(self) -> dict[str, tf.Tensor]:
        return dict(ops.bhe_table_stats(self.resource_handle)._asdict())


class _Saveable(SaveableObject):
    """The table in a `tf.compat.v1.train.Saver`."""

    def __init__(self, table: Table, label: str) -> None:
        name = tf.compat.v1.get_default_graph().unique_name(f"{label}_snapshot")
        super().__init__(table.resource_handle, [SaveSpec(table.save(), "", name)], name)
        self._table = table

    def restore(
        self, restored_tensors: list[tf.Tensor], restored_shapes: Any
    ) -> tf.Operation | None:
        return self._table.restore(restored_tensors[0])
