"""One of several tables that share their learned codes, which an inner layer holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_graphs import follow_graphs, rebuilt_once
from tensorflow_bhe._compat.keras_models import shared_config
from tensorflow_bhe._ops.dialects import cannot_raise, spoiled
from tensorflow_bhe._readers.code_table import CodeTable
from tensorflow_bhe._readers.frozen import add_array
from tensorflow_bhe._readers.lookup import Lookup, flat, like_keys
from tensorflow_bhe._readers.reader import Freezing, Reader, weight_bytes


class Member(Reader):
    def __init__(
        self, shared: keras.Layer, table: CodeTable, part: tuple[float, float], padding: Any = None
    ) -> None:
        """`part` is where its share of the bytes begins and ends, from 0 to 1."""
        self.codes, self._part, self._padding = shared._reader, part, padding
        self.table, self.ids = replace(table, layout=self.codes.table.layout), table.ids
        for name in "width", "target", "is_frozen":
            setattr(self, name, getattr(self.codes, name))
        self.saved_as = "FrozenLearnedCodeEmbedding" if self.is_frozen else "LearnedCodeEmbedding"

    @classmethod
    def from_config(
        cls, shared: dict[str, Any], shared_id: int, part: tuple[float, float], **table: Any
    ) -> "Member":
        codes = rebuilt_once(shared_id, lambda: keras.saving.deserialize_keras_object(shared))
        layout = codes._reader.table.layout.config()
        return cls(codes, CodeTable.from_config(layout=layout, **table), (part[0], part[1]))

    def attach(self, layer: keras.Layer) -> None:
        follow_graphs()
        self.layer, layer.shared = layer, self.codes.layer
        values, self._padding = self._padding, None
        if "padding" in self.table.arrays(layer):
            with keras.name_scope(layer.name):
                self._padding = add_array(
                    layer, "padding", (self.width,), "float32", trainable=False
                )
            if values is not None:
                self._padding.assign(values)

    @property
    def checks_rows(self) -> bool:
        return bool(self.codes.checks_rows)

    def frozen(self, how: Freezing) -> Reader:
        return self.over(how.layer(self.codes.layer))

    def over(self, shared: keras.Layer) -> "Member":
        """The same member of another copy of the codes."""
        return Member(shared, self.table, self._part, self._padding)

    def _padding_row(self) -> tf.Tensor | None:
        return None if self._padding is None else tf.convert_to_tensor(self._padding.value)

    def read(self, lookup: Lookup) -> tf.Tensor:
        return self.codes.answer(self.table, lookup, self._padding_row(), self.layer.name)

    def score_all(self, queries: tf.Tensor, k: int | None, member: int = 0) -> Any:
        return (
            None
            if self._padding is not None
            else self.codes.score_all(queries, k, self.table.member)
        )

    def dots(self, member: int = 0) -> Any:
        return None if self._padding is not None else self.codes.dots(self.table.member)

    def stats(self) -> dict[str, Any]:
        """The members' bytes add up to those of the whole."""
        whole = weight_bytes(self.codes.layer)
        first, last = (round(whole * each) for each in self._part)
        size = weight_bytes(self.layer) - whole + last - first
        return dict(self.codes.stats()) | self.table.own_stats(size)

    def config(self) -> dict[str, Any]:
        config = {name: x for name, x in self.table.config(self.layer).items() if name != "layout"}
        return config | {
            "shared": shared_config(self.codes.layer),
            "shared_id": id(self.codes.layer),
            "part": list(self._part),
        }


def read_together(members: Sequence[Member], keys: tf.Tensor) -> tf.Tensor:
    """The last axis of `keys` has one for each member. Rows have not been checked or wrapped."""
    codes, layout = members[0].codes, members[0].table.layout
    numbers = np.array([each.table.member for each in members], np.int32)
    names = [each.layer.name for each in members]
    if codes.checks_rows:
        return codes.answer_natively(
            Lookup(keys, features=tf.constant(numbers)), None, " or ".join(names)
        )
    read, valid, checks = keys, None, []
    if layout.numbered:
        sizes = np.array(layout.members)[numbers]
        read = tf.where(keys < 0, keys + sizes, keys)
        valid = (read >= 0) & (read < sizes)
        if not cannot_raise():
            checks.append(
                tf.debugging.Assert(tf.reduce_all(valid), _complaint(keys, valid, names, sizes))
            )
        with tf.control_dependencies(checks):
            read *= tf.cast(valid, tf.int64)
    read += np.array([layout.shift(int(number)) for number in numbers])
    # Only a table with keys needs to know the member, for its default vector.
    each = 0 if layout.numbered else flat(tf.zeros_like(keys, tf.int32) + numbers)
    vectors = like_keys(codes.decode(flat(read), tf.convert_to_tensor(each)), keys)
    return spoiled(vectors, valid) if valid is not None and cannot_raise() else vectors


def _complaint(keys: tf.Tensor, valid: tf.Tensor, names: list[str], sizes: Any) -> list[Any]:
    place = tf.argmin(tf.concat([tf.cast(flat(valid), tf.int32), [1]], 0))
    texts = [
        f'is out of range, as "{x}" has input_dim = {n}; use 0 to {n - 1}'
        for x, n in zip(names, sizes, strict=True)
    ]
    return ["ID", tf.concat([flat(keys), [0]], 0)[place], tf.gather(texts, place % len(names))]
