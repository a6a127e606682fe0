"""Learned codes whose floats can be trained."""

import functools
import json
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_weights import after_restore
from tensorflow_bhe._compat.tf_internals import in_xla, read_without_copy
from tensorflow_bhe._learned import decoding
from tensorflow_bhe._learned.lookup import gatherer_of
from tensorflow_bhe._ops.variable_rows import to_gather_from
from tensorflow_bhe._readers.code_table import CodeTable
from tensorflow_bhe._readers.frozen import Arrays, add_array
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.packed_codes import PackedCodes
from tensorflow_bhe._readers.reader import Freezing, Reader

# A step of a codebook moves the vectors of many IDs at once, so it must be far shorter than that
# of a row. Weights are stored divided by a gain, which shortens the steps of any optimizer. As a
# power of two, it changes no bit of a vector.
GAIN = 2.0**-6


class LearnedCodes(Reader):
    """The regularizer and the constraint are for exact values. `contents` are the first weights."""

    target = "tensorflow"

    def __init__(
        self,
        table: CodeTable,
        gain: float = 1.0,
        regularizer: Any = None,
        constraint: Any = None,
        contents: Arrays | None = None,
    ) -> None:
        self.table, self.width, self.ids = table, table.layout.width, table.ids
        self.saved_as = "SharedCodes" if table.layout.members else "LearnedCodeEmbedding"
        self.gain = self._saved_gain = gain
        self._limits = {
            "regularizer": keras.regularizers.get(regularizer),
            "constraint": keras.constraints.get(constraint),
        }
        self._contents = contents

    @classmethod
    def from_config(
        cls,
        gain: float = 1.0,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        **table: Any,
    ) -> "LearnedCodes":
        limits = embeddings_regularizer, embeddings_constraint
        return cls(CodeTable.from_config(**table), gain, *limits)

    def attach(self, layer: keras.Layer) -> None:
        self.layer, self.weights = layer, {}
        with keras.name_scope(layer.name):
            for name, (shape, dtype) in self.table.arrays(layer).items():
                limits = self._limits if name == "values" else {}
                weight = add_array(
                    layer, name, shape, dtype, trainable=dtype == "float32", **limits
                )
                self.weights[name] = weight
                if self._contents is not None:
                    values, gain = self._contents[name], _gain_of(weight, self.gain)
                    weight.assign(values if gain == 1 else values / np.float32(gain))
                after_restore(weight, functools.partial(self._convert_saved, weight))
        self._contents = None
        self.label(layer.weights[0])

    def frozen(self, how: Freezing) -> Reader:
        arrays = {name: self.whole(name).numpy() for name in self.weights}
        return PackedCodes.of(self.table, arrays, self.layer.name, how)

    def whole(self, name: str) -> tf.Tensor:
        return self._scaled(name, tf.convert_to_tensor(self.weights[name]))

    def _operand(self, name: str) -> Any:
        weight = self.weights[name]
        return self.whole(name) if weight.dtype == "float32" else to_gather_from(weight.value)

    def _scaled(self, name: str, stored: tf.Tensor) -> tf.Tensor:
        gain = _gain_of(self.weights[name], self.gain)
        return stored if gain == 1 else stored * gain

    def _gather_values(self, rows: tf.Tensor) -> tf.Tensor:
        """They train as the table that they copy did. Only a stock one leaves repeats unsummed."""
        matrix = read_without_copy(self.weights["values"].value)
        if not (self.weights["values"].trainable and self.ids.zero_masked):
            return self._scaled("values", tf.gather(matrix, rows))
        distinct, places = tf.unique(rows)
        return tf.gather(self._scaled("values", tf.gather(matrix, distinct)), places)

    def read(self, lookup: Lookup) -> tf.Tensor:
        if not self.table.layout.exact or in_xla():
            return self.scan(lookup)

        def gatherer(name: str) -> Callable[[tf.Tensor], tf.Tensor]:
            return self._gather_values if name == "values" else gatherer_of(self._operand)(name)

        decode = functools.partial(decoding.read, self.table.layout, self._operand, gatherer)
        return self.table.answer(lookup, decode, self._padding())

    def scan(self, lookup: Lookup) -> tf.Tensor:
        return self.answer(self.table, lookup, self._padding())

    def _padding(self) -> tf.Tensor | None:
        return self.whole("padding") if "padding" in self.weights else None

    def answer(
        self, table: CodeTable, lookup: Lookup, padding: tf.Tensor | None, label: str = ""
    ) -> tf.Tensor:
        """For the `table` of its own layer, or of a member."""
        decode = functools.partial(self.decode, member=tf.constant(table.member or 0))
        return table.answer(lookup, decode, padding)

    def decode(self, keys: tf.Tensor, member: tf.Tensor) -> tf.Tensor:
        return decoding.read_from(self.table.layout, self._operands(), keys, member)

    def _operands(self) -> dict[str, Any]:
        return {name: self._operand(name) for name in self.table.layout.shapes()}

    def dots(self, member: int = 0) -> Any:
        return None if "padding" in self.weights else self.table.dots(self._operands, member)

    def stats(self) -> dict[str, Any]:
        return self.table.stats(self.layer, self.whole)

    def config(self) -> dict[str, Any]:
        limits = {f"embeddings_{name}": each for name, each in self._limits.items()}
        serialized = keras.saving.serialize_keras_object(limits)
        return {**self.table.config(self.layer), "gain": self.gain, **serialized}

    def row_settings(self) -> dict[str, Any]:
        return self.table.row_settings(self.layer, self.gain)

    def check_saved(self, record: str | bytes) -> None:
        """Weights of another gain are converted once they have come."""
        saved = json.loads(record)
        super().check_saved(json.dumps(saved | {"gain": self.gain}))
        self._saved_gain = saved.get("gain", 1.0)

    def load_weights(self, entries: dict[str, Any]) -> None:
        super().load_weights(entries)
        for weight in self.weights.values():
            self._convert_saved(weight)

    def _convert_saved(self, weight: keras.Variable) -> None:
        if (ratio := _gain_of(weight, self._saved_gain) / _gain_of(weight, self.gain)) != 1:
            weight.assign(weight * ratio)


def _gain_of(weight: keras.Variable, gain: float) -> float:
    """In version 1, each of `steps` is multiplied by a byte, so it must move even less."""
    if weight.dtype != "float32" or gain == 1:
        return 1.0
    return gain / 256 if weight.name == "steps" else gain
