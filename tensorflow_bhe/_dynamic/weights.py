"""The two Keras weights that stand for a table, so that stock Keras trains and restores it."""

import itertools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._batch import Batch
from tensorflow_bhe._dynamic.server_table import ServerTable
from tensorflow_bhe._dynamic.table import Table
from tensorflow_bhe._dynamic.updater import Updater
from tensorflow_bhe._keras_internals import calling_optimizer
from tensorflow_bhe._native import core


class Anchor(keras.Variable):
    """Stays zero. Its gradient is a receipt for the table's, and applying that is a commit.

    cc/core/parking.h explains receipts.
    """

    def __init__(self, name: str, updater: Updater) -> None:
        self._updater = updater
        super().__init__("zeros", (core.RECEIPT_SIZE,), "float32", autocast=False, name=name)

    def read(
        self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch, combiner: str | None
    ) -> tf.Tensor:
        """A lookup whose gradient comes to this weight, if it is trainable."""
        return self._updater.table.lookup(
            tf.convert_to_tensor(self.value) if self.trainable else None,
            keys,
            combiner,
            weights=None if batch.weights is None else tf.cast(batch.weights, tf.float32),
            row_splits=batch.row_splits,
            mask_key=mask_key,
            blocknums=batch.blocknums,
        )

    @property
    def overwrite_with_gradient(self) -> bool:
        # True makes an optimizer pass the gradient to `assign`. A LossScaleOptimizer asks only to
        # learn whether to leave the gradient scaled.
        return not isinstance(calling_optimizer(), keras.optimizers.LossScaleOptimizer)

    def assign(self, value: Any) -> Any:
        optimizer = calling_optimizer()
        if optimizer is None:
            return super().assign(value)
        self._updater.commit(tf.convert_to_tensor(value, tf.float32), optimizer, self)
        return value

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        # A checkpoint reaches a layer in a list or a dict only through the optimizer's variables.
        # A SavedModel must not go this way: it saves a variable's children but never restores them.
        return self._updater.checkpointed() if save_type == "checkpoint" else {}


class SnapshotWeight(keras.Variable):
    """The table in `get_weights` and `set_weights`: a scalar array of a snapshot's bytes."""

    def __init__(self, make_table: Callable[[str], Table | ServerTable]) -> None:
        """`make_table` gets the device that the strategy chose for this weight."""
        super().__init__("zeros", (), "float32", trainable=False, autocast=False, name="snapshot")
        self._table = make_table(self.value.device)

    def save_to(self, store: Any) -> None:
        """`store` is a layer's part of a Keras file."""

        def keep(chunk: bytes) -> None:
            store[f"chunk_{next(numbers)}"] = np.frombuffer(chunk, np.uint8)

        numbers = itertools.count()
        self._table.save_chunks(keep)

    def load_from(self, store: Any) -> None:
        names = (f"chunk_{number}" for number in itertools.count())
        present = itertools.takewhile(lambda name: name in store, names)
        if "chunk_0" not in store:
            raise ValueError(
                f"the file has no table for {self.path}, and the table is unchanged; load it into "
                "the same kind of layer that saved it, with the same sparse_updates"
            )
        self._table.load_chunks(np.asarray(store[name]).tobytes() for name in present)

    def numpy(self) -> NDArray[np.object_]:
        chunks: list[bytes] = []
        self._table.save_chunks(chunks.append)
        return np.array(b"".join(chunks), dtype=object)

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> NDArray[np.void]:
        """Opaque, since the legacy .h5 format comes this way and cannot store objects."""
        return np.array(np.void(self.numpy().item()))

    def assign(self, value: Any) -> Any:
        if isinstance(value, SnapshotWeight):
            self._table.restore(value._table.save())
        elif isinstance(value, np.ndarray | np.generic) and isinstance(value.item(), bytes):
            self._table.load_chunks([value.item()])
        elif value is not self.value:
            raise ValueError(
                f"{self.path} stands for a table, which a {type(value).__name__} of numbers cannot "
                "set; pass what get_weights() returned or another table's weight, or use upsert()"
            )
        return value

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        # A checkpoint has the table by itself, and here only the placeholder.
        return self.value.assign(tensors["VARIABLE_VALUE"])
