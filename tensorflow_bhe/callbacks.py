"""Keras callbacks."""

import os
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import all_layers
from tensorflow_bhe.layers import AdaptiveEmbedding, DynamicDimensionEmbedding
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable

__all__ = ["EmbeddingStats"]


class EmbeddingStats(keras.callbacks.Callback):
    """After each epoch, logs the `stats()` of every adaptive layer and dynamic table.

    They appear in the history as `"<layer name>/<stat>"`. A vector gives an entry for each of its
    values, such as `"items/keys_by_width/4"`: there the number is columns for an adaptive layer,
    and blocks for a dynamic table. A named feature has entries such as `"ids/features/user/keys"`.
    Callbacks that come later in the list see the entries too.

    Args:
        log_dir: If given, a folder to write them to for TensorBoard, with a histogram of each
            table's stored values as `"<layer name>/values"`. That takes a copy of the values.

    Example:
        >>> layer = bhe.layers.AdaptiveEmbedding(1, "1KB", name="items")
        >>> model = keras.Sequential([keras.Input((), dtype="int64"), layer])
        >>> model.compile("adagrad", "mse")
        >>> stats = bhe.callbacks.EmbeddingStats()
        >>> history = model.fit(tf.range(3), tf.ones([3, 1]), callbacks=[stats], verbose=0)
        >>> history.history["items/keys"]
        [3]
    """

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self.log_dir = None if log_dir is None else os.fspath(log_dir)

    def on_train_begin(self, logs: dict[str, Any] | None = None) -> None:
        layers = all_layers(self.model)
        # A model that is not built yet may still make its embeddings.
        if self.model.built and not _tables(layers):
            raise ValueError(
                f'"{self.model.name}" has no adaptive layer or dynamic table, and only those have '
                "stats that change; drop the EmbeddingStats callback"
            )
        self._writer = self.log_dir and tf.summary.create_file_writer(self.log_dir)

    def on_epoch_end(self, epoch: int, logs: dict[str, Any] | None = None) -> None:
        entries: dict[str, int] = {}
        tables = _tables(all_layers(self.model))
        for name, table in tables.items():
            entries |= _entries(name, table.stats(), getattr(table, "widths", None))
        if logs is not None:
            logs.update(entries)
        if self._writer:
            # tf.summary.scalar would need the tensorboard package on the training machine.
            summary = tf.compat.v1.Summary(
                value=[{"tag": tag, "simple_value": value} for tag, value in entries.items()]
            )
            with self._writer.as_default():
                tf.summary.experimental.write_raw_pb(summary.SerializeToString(), step=epoch)
                for name, table in tables.items():
                    tf.summary.experimental.write_raw_pb(_histogram(name, table), step=epoch)
            self._writer.flush()

    def on_train_end(self, logs: dict[str, Any] | None = None) -> None:
        if self._writer:
            self._writer.close()


def _entries(prefix: str, stats: Any, widths: Sequence[int] | None) -> dict[str, int]:
    """One for each number in a tensor, or in a dict of tensors and dicts."""
    if not isinstance(stats, dict):
        if stats.shape.rank == 0:
            return {prefix: int(stats)}
        stats = dict(zip(widths or range(len(stats)), np.asarray(stats), strict=True))
        return {f"{prefix}/{label}": int(value) for label, value in stats.items()}
    parts = (_entries(f"{prefix}/{name}", each, widths) for name, each in stats.items())
    return {name: value for part in parts for name, value in part.items()}


def _histogram(name: str, layer: Any) -> tf.Tensor:
    """Keras's TensorBoard callback sees only the zeros of the weights that stand for a table."""
    values = layer._table.stored_values()
    return tf.raw_ops.HistogramSummary(tag=f"{name}/values", values=values[np.isfinite(values)])


def _tables(layers: list[keras.Layer]) -> dict[str, Any]:
    """By the name of the layer that the user made, with a number if an earlier one has it."""
    owners = {id(x.variable): x for x in layers if isinstance(x, DynamicDimensionEmbedding)}
    tables: dict[str, Any] = {}
    for layer in layers:
        if isinstance(layer, AdaptiveEmbedding | DynamicDimensionVariable):
            name = owners.get(id(layer), layer).name
            tables[f"{name}#{len(tables) + 1}" if name in tables else name] = layer
    return tables
