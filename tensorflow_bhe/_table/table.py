"""The C++ table as a resource that TensorFlow's checkpoints and SavedModels carry."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.tf_internals import Resource
from tensorflow_bhe._compat.v1_internals import in_v1_graph
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._ops.table_lookup import lookup
from tensorflow_bhe._table.checkpoint import Parts, Restorable, load_into
from tensorflow_bhe._table.update import Gradient, SparseGradient, Update

# BheTable takes these settings in one tensor, since attributes have only 32 bits.
_RATES = ("beta", "p", "min_frequency", "l2reg_theta")


class Options(Protocol):
    @property
    def embedding_block_dimension(self) -> int: ...
    @property
    def embedding_block_num(self) -> int: ...
    def op_arguments(self) -> dict[str, Any]:
        """Those other attributes and rates of BheTable that this kind of table has."""


def unique_name() -> str:
    return f"bhe_table_{uuid.uuid4().hex}"


def table_op(options: Options, seed: int, initial: Any, **attributes: Any) -> tf.Tensor:
    arguments = options.op_arguments() | attributes
    rates = tf.constant([arguments.pop(name, 0) for name in _RATES], tf.float64)
    spaces = arguments.pop("spaces", {})
    arguments |= {"feature_names": list(spaces), "feature_spaces": list(spaces.values())}
    shape = options.embedding_block_dimension, options.embedding_block_num
    return ops.bhe_table(seed, initial, rates, *shape, **arguments)


def _as_doubles(values: Sequence[Any]) -> Any:
    """One vector of numbers and scalar tensors."""
    if tf.executing_eagerly():  # Where stacking would run an op for each.
        return np.array([x if isinstance(x, int | float) else np.asarray(x) for x in values], float)
    return [float(x) if isinstance(x, int | float) else tf.cast(x, tf.float64) for x in values]


class Table(Restorable, Resource):
    """A whole table on this host or, with `server` and `part`, one shard of a `ServerTable`."""

    def __init__(
        self,
        label: str,
        options: Options,
        seed: int,
        initial: NDArray[np.float32],
        server: str | None = None,
        part: tuple[int, int] = (0, 1),
    ) -> None:
        self.device = server or "CPU"
        super().__init__(device=self.device)
        self._options, self._seed, self._initial = options, seed, initial
        self._attributes = {"label": label, "part": part[0], "num_parts": part[1]}
        self._remote = server is not None
        self._resource_name = unique_name()
        with tf.init_scope():
            if graph := in_v1_graph() and tf.compat.v1.get_default_graph():
                # Workers that each build this graph must find the same table on their server.
                self._resource_name = graph.unique_name(f"{label}_table")
                self.key_in_savers = graph.unique_name(f"{label}_snapshot")
            self.resource_handle  # noqa: B018  Made now, and never inside a function.

    def create_handle(self) -> tf.Tensor:
        # A graph runs this op again and again, and a worker has only a copy of a server's handle.
        # Both have to find the table by name.
        name = "" if tf.executing_eagerly() and not self._remote else self._resource_name
        return table_op(
            self._options, self._seed, self._initial, shared_name=name, **self._attributes
        )

    def destroy_handle(self) -> None:
        # Also traced into a SavedModel. Other tables go with their handles.
        if self._remote or (tf.inside_function() and not tf.executing_eagerly()):
            tf.raw_ops.DestroyResourceOp(resource=self.resource_handle)

    def tensors_to_save(self) -> dict[str, tf.Tensor]:
        return {"snapshot": self.save()}

    def _parts(self) -> Parts:
        return Parts([self])

    def save(self) -> tf.Tensor:
        return ops.bhe_table_save(self.resource_handle)

    def empty_snapshot(self) -> tf.Tensor:
        """Of the table as it was made."""
        fresh = table_op(self._options, self._seed, self._initial, **self._attributes)
        return ops.bhe_table_save(fresh)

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

    def load_chunks(self, chunks: Iterable[Any], weights_only: bool = False) -> None:
        """Replaces the table with a whole snapshot, or raises and changes nothing."""
        load_into([self], [chunks] if tf.is_tensor(chunks) else chunks, weights_only)

    @property
    def block_shape(self) -> tuple[int, int]:
        """The values in a block, and the blocks in a full row."""
        return self._options.embedding_block_dimension, self._options.embedding_block_num

    def lookup(
        self, anchor: tf.Tensor | None, keys: tf.Tensor, combiner: str | None, **optional: Any
    ) -> tf.Tensor:
        return lookup(self.resource_handle, anchor, keys, *self.block_shape, combiner, **optional)

    def take(self, receipts: tf.Tensor, keep: bool = False) -> SparseGradient:
        """The sum of the pending gradients that `receipts` stand for, which go unless kept."""
        return SparseGradient(*ops.bhe_table_take(self.resource_handle, receipts, keep=keep))

    def park(self, gradient: SparseGradient) -> tf.Tensor:
        """Leaves `gradient` pending, and returns its receipt."""
        return ops.bhe_table_park_packed(self.resource_handle, *gradient[:-1])

    def accumulate(self, receipts: tf.Tensor, update: Update, accumulator: Any) -> tf.Tensor:
        """Keeps the gradients. Returns zeros or, if the step is due, a receipt for all of it."""
        arguments = self._update_arguments(update)
        del arguments["extra_gradient"]
        return ops.bhe_table_accumulate(
            **arguments, receipts=receipts, version_1_receipts=accumulator
        )

    def commit(self, gradient: Gradient, update: Update) -> None:
        """One optimizer step. Every way of training a table ends here."""
        arguments = self._update_arguments(update)
        if isinstance(gradient, SparseGradient):
            arguments |= gradient._asdict()
            preview, commit = ops.bhe_table_preview_taken, ops.bhe_table_commit_taken
        else:
            arguments["receipts"] = gradient
            preview, commit = ops.bhe_table_preview, ops.bhe_table_commit

        if update.regularizer is not None:
            rows = preview(**arguments).before
            with tf.GradientTape() as tape:
                tape.watch(rows)
                penalty = tf.convert_to_tensor(update.regularizer(rows))
            extra = tape.gradient(penalty, rows, unconnected_gradients="zero")
            arguments["extra_gradient"] = [extra]
        constrained = []
        if update.constraint is not None:
            rows = preview(**arguments).after
            constrained = [tf.stack([rows, update.constraint(rows)])]
        commit(**arguments, constrained=constrained)

    def _update_arguments(self, update: Update) -> dict[str, Any]:
        """Those that the ops of a preview and of a commit share."""
        settings = list(update.settings.items())
        if update.schedule is not None:
            step = ops.bhe_table_step(self.resource_handle)
            settings.append(("learning_rate", update.schedule(step)))
        if update.caller is not None:
            caller = update.caller._asdict()
            settings += [("living", token) for token in caller.pop("living")]
            settings += caller.items()
        return {
            "table": self.resource_handle,
            "settings": _as_doubles([value for _, value in settings]),
            "setting_names": [name for name, _ in settings],
            "rule": update.rule,
            "extra_gradient": [],
        }

    def describe(self, keys: tf.Tensor) -> Sequence[tf.Tensor]:
        """The blocknums and the frequencies."""
        return tuple(ops.bhe_table_describe(self.resource_handle, keys))

    def export(self) -> Sequence[tf.Tensor]:
        return tuple(ops.bhe_table_export(self.resource_handle))

    def pack(self, earned: bool) -> Sequence[NDArray[Any]]:
        # Unlike .numpy(), this makes no copy.
        return [np.asarray(each) for each in ops.bhe_table_pack(self.resource_handle, earned)]

    def stored_values(self) -> NDArray[np.float32]:
        return self.pack(earned=False)[2].ravel()

    def upsert(
        self, keys: tf.Tensor, values: tf.Tensor, blocknums: tf.Tensor, *frequencies: tf.Tensor
    ) -> tf.Operation | None:
        return ops.bhe_table_upsert(self.resource_handle, keys, values, blocknums, frequencies)

    def remove(self, keys: tf.Tensor) -> tf.Operation | None:
        return ops.bhe_table_remove(self.resource_handle, keys)

    def evict(self) -> tf.Operation | None:
        return ops.bhe_table_evict(self.resource_handle)

    def keys_by_range(self, borders: tf.Tensor) -> tf.Tensor:
        return ops.bhe_table_keys_by_range(self.resource_handle, borders)

    def stats(self) -> dict[str, tf.Tensor]:
        gradients = {"gradient_bytes": ops.bhe_table_gradient_bytes(self.resource_handle)}
        return dict(ops.bhe_table_stats(self.resource_handle)._asdict()) | gradients
