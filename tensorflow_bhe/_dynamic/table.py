"""The C++ table as a resource that TensorFlow's checkpoints and SavedModels carry."""

import uuid
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray
from tensorflow.python.training.saving.saveable_object import SaveableObject, SaveSpec

from tensorflow_bhe._dynamic.options import TableOptions
from tensorflow_bhe._native import ops


class Table(tf.saved_model.experimental.TrackableResource):
    def __init__(
        self, label: str, options: TableOptions, seed: int, pool: NDArray[np.float32]
    ) -> None:
        super().__init__(device="CPU")
        self._arguments = (seed, pool, label, options)
        self._shared_name = f"bhe_table_{uuid.uuid4().hex}"
        with tf.init_scope():
            self.resource_handle  # noqa: B018  Made now, and never inside a function.
            if not tf.executing_eagerly():
                tf.compat.v1.add_to_collection(
                    tf.compat.v1.GraphKeys.SAVEABLE_OBJECTS, _Saveable(self, label)
                )

    def _create_resource(self) -> tf.Tensor:
        # A graph runs this op again and again, and has to find the same table by name.
        shared_name = "" if tf.executing_eagerly() else self._shared_name
        seed, pool, label, options = self._arguments
        return ops.bhe_table(
            seed, pool, label=label, shared_name=shared_name, **options.op_arguments()
        )

    def _destroy_resource(self) -> None:
        # Traced into a SavedModel. A table made eagerly goes with its handle.
        if tf.inside_function() and not tf.executing_eagerly():
            tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)

    def _serialize_to_tensors(self) -> dict[str, tf.Tensor]:
        return {"snapshot": ops.bhe_table_save(self.resource_handle)}

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> tf.Operation | None:
        return ops.bhe_table_restore(self.resource_handle, tensors["snapshot"])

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
        stream = ops.bhe_snapshot_open(self.resource_handle, saving=False)
        try:
            for chunk in chunks:
                ops.bhe_snapshot_write(stream, chunk)
            ops.bhe_snapshot_close(stream, restore=True)
        except tf.errors.InvalidArgumentError as error:
            raise ValueError(error.message.rpartition("}} ")[2].partition(" [Op:")[0]) from None
        finally:
            ops.bhe_snapshot_close(stream, restore=False)


class _Saveable(SaveableObject):
    """The table in a `tf.compat.v1.train.Saver`."""

    def __init__(self, table: Table, label: str) -> None:
        name = tf.compat.v1.get_default_graph().unique_name(f"{label}_snapshot")
        chunks = table._serialize_to_tensors()["snapshot"]
        super().__init__(table.resource_handle, [SaveSpec(chunks, "", name)], name)
        self._table = table

    def restore(
        self, restored_tensors: list[tf.Tensor], restored_shapes: Any
    ) -> tf.Operation | None:
        return self._table._restore_from_tensors({"snapshot": restored_tensors[0]})
