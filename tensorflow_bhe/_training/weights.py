"""The two Keras weights that stand for a table, so that stock Keras trains and restores it."""

import itertools
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.canaries import check_keras
from tensorflow_bhe._compat.keras_2_internals import table_weight
from tensorflow_bhe._compat.keras_internals import model_building_state_tree
from tensorflow_bhe._compat.keras_training import GradientReceiver
from tensorflow_bhe._compat.keras_weights import Placeholder
from tensorflow_bhe._compat.v1_internals import in_v1_graph
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.server_table import ServerTable
from tensorflow_bhe._table.table import Table
from tensorflow_bhe._table.update import RowFunction, Update
from tensorflow_bhe._training import keras_optimizers, strategies
from tensorflow_bhe._training.callers import Applied, Callers
from tensorflow_bhe._training.guard import Guard


class Anchor(GradientReceiver):
    """Stays zero. Its gradient is a receipt for the table's, and applying that is a commit.

    cc/core/training/pending_gradients.h explains receipts. `matrix` is the weight that holds the
    rows, if the table has only their slots.
    """

    def __init__(
        self,
        name: str,
        table: Table | ServerTable,
        own_optimizer: keras.Optimizer | None,
        row_regularizer: RowFunction | None,
        row_constraint: RowFunction | None,
        matrix: keras.Variable | None,
    ) -> None:
        check_keras()
        if own_optimizer is not None:
            keras_optimizers.check_own(own_optimizer)
        self.table, self._own_optimizer = table, own_optimizer
        self._callers = Callers()
        self.row_regularizer, self.row_constraint = row_regularizer, row_constraint
        self._matrices = {} if matrix is None else {"embeddings": matrix}
        self._made_under = strategies.current_strategy()
        super().__init__("zeros", (core.RECEIPT_SIZE,), "float32", autocast=False, name=name)
        self.guard_with(Guard(self))

    def as_input(self) -> tf.Tensor | None:
        """What a lookup takes so that its gradient comes here, or None if it is to have none."""
        return tf.convert_to_tensor(self.value) if self.trainable else None

    def receive(self, gradient: tf.Tensor, optimizer: keras.Optimizer, accumulator: Any) -> None:
        keras_optimizers.check_applied(optimizer, self._own_optimizer)
        update = self._keras_update(optimizer)
        divisor = (optimizer.gradient_accumulation_steps or 1) * (optimizer.loss_scale_factor or 1)
        if divisor != 1:
            gradient /= divisor
            accumulator = None if accumulator is None else accumulator / divisor
        self.commit(gradient, update, accumulator)

    def row_weights(self) -> list[keras.Variable]:
        """Those by which a user may have excluded the rows from weight decay."""
        return [self, *self._matrices.values()]

    def update_for(self, applied: Applied, rule: Callable[[], Update]) -> Update:
        """`rule` is that of the applied optimizer, which a table with its own does not ask for."""
        own = self._own_optimizer
        update = keras_optimizers.update_of(own, self.row_weights(), is_own=True) if own else rule()
        if isinstance(self.table, ServerTable):
            keras_optimizers.check_for_servers(applied, update, self.row_regularizer is not None)
        return replace(update, caller=self._callers.describe(applied, own is not None))

    def _keras_update(self, optimizer: keras.Optimizer) -> Update:
        rule = partial(keras_optimizers.update_of, optimizer, self.row_weights(), is_own=False)
        return self.update_for(keras_optimizers.as_applied(optimizer), rule)

    def commit(self, receipts: tf.Tensor, update: Update, accumulator: Any = None) -> None:
        if (strategy := strategies.current_strategy()) not in (None, self._made_under):
            raise ValueError(
                f"the table was made outside this {type(strategy).__name__}, so its workers do not "
                "share it; make it inside strategy.scope()"
            )
        update = replace(update, regularizer=self.row_regularizer, constraint=self.row_constraint)
        strategies.commit_receipts(self.table, receipts, update, accumulator)

    def settle(self) -> None:
        """After `set_weights`, has the table drop the slots that its optimizers do not want."""
        for optimizer in self._callers.living():
            if isinstance(optimizer, keras.Optimizer):
                self.table.commit(tf.zeros(self.shape), self._keras_update(optimizer))

    def checkpoint_children(self) -> dict[str, Any]:
        # A checkpoint may reach a table only through the optimizer's variables.
        return {"table": self.table, **self._matrices}


def anchor_of(variable: Any) -> Anchor | None:
    """`variable` may be the anchor itself, or the `tf.Variable` that holds its zeros."""
    guard = getattr(variable, "constraint", None)
    return guard.anchor() if isinstance(guard, Guard) else None


class SnapshotWeight(Placeholder):
    """The table in `get_weights` and `set_weights`: a scalar array of a snapshot's bytes.

    A checkpoint has the table by itself, and of this weight only a zero.
    """

    def __init__(self, make_table: Callable[[str], Table | ServerTable]) -> None:
        """`make_table` gets the device that the strategy chose for this weight."""
        super().__init__("zeros", (), "float32", trainable=False, autocast=False, name="snapshot")
        with strategies.on_device_of(self.value) if in_v1_graph() else nullcontext():
            self.table = make_table(self.value.device)
        self.was_set = False  # Whether it was last loaded by `set_weights`, and not from a file.

    @cached_property
    def for_keras_2(self) -> Any:
        load = partial(self.table.load_chunks, weights_only=True)
        return table_weight(self.path, self.table.save, load)

    def save_to(self, store: Any) -> None:
        """`store` is a layer's group in a Keras file."""

        def keep(chunk: bytes) -> None:
            store[f"chunk_{next(numbers)}"] = np.frombuffer(chunk, np.uint8)

        numbers = itertools.count()
        self.table.save_chunks(keep)

    def load_from(self, store: Any) -> None:
        names = (f"chunk_{number}" for number in itertools.count())
        present = itertools.takewhile(lambda name: name in store, names)
        if "chunk_0" not in store:
            raise ValueError(
                f"the file has no table for {self.path}, and the table is unchanged; load it into "
                "the same kind of layer that saved it, with the same sparse_updates"
            )
        self.table.load_chunks(np.asarray(store[name]).tobytes() for name in present)
        self.was_set = False

    def numpy(self) -> NDArray[Any]:
        """`set_weights` needs a scalar, and Orbax can store only numbers."""
        chunks: list[bytes] = []
        self.table.save_chunks(chunks.append)
        data = b"".join(chunks)
        for_orbax = model_building_state_tree() is not None
        return np.frombuffer(data, np.uint8) if for_orbax else np.array(data, object)

    def __array__(self, dtype: Any = None, *, copy: bool | None = None) -> NDArray[np.void]:
        """Opaque, since the legacy .h5 format comes this way and cannot store objects."""
        return np.array(np.void(self.numpy().item()))

    def assign(self, value: Any) -> Any:
        if isinstance(value, SnapshotWeight):
            self.table.load_chunks(value.table.save(), weights_only=True)
            self.was_set = True
        elif getattr(value, "dtype", None) == np.uint8:  # From a state tree.
            self.table.load_chunks([np.asarray(value).tobytes()])
            self.was_set = False
        elif isinstance(value, np.ndarray | np.generic) and isinstance(value.item(), bytes):
            self.table.load_chunks([value.item()], weights_only=True)
            self.was_set = True
        elif value is not self.value:
            raise ValueError(
                f"{self.path} stands for a table, which a {type(value).__name__} of numbers cannot "
                "set; pass what get_weights() returned or another table's weight, or use upsert()"
            )
        return value
