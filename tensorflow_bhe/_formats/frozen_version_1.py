"""Converts the weights of frozen tables and adaptive layers of version 1 as they load."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_weights import swap_weights
from tensorflow_bhe._compat.tf_internals import EarlierVariable
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.quantize import Stored, stored_dtype
from tensorflow_bhe._readers.frozen import Arrays, Shapes
from tensorflow_bhe._readers.packed_adaptive import PackedAdaptive
from tensorflow_bhe._readers.packed_table import PackedTable


@dataclass(eq=False)
class _StandIn:
    """What `set_weights`, and the loader of .h5 files, need of a weight."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    assign: Callable[[Any], None]
    trainable: bool = False
    regularizer: None = None


class _OlderWeights:
    """`shapes` has each by its attribute in a checkpoint, in the order of a Keras file.

    `convert` gives today's arrays, or None if the older ones do not fit.
    """

    def __init__(self, shapes: Callable[[Any], Shapes], convert: Any, reader: Any) -> None:
        self._reader, self._shapes, self._convert = reader, shapes(reader), convert
        self._arrived: Arrays = {}
        self._hidden: list[Any] = []

    def hide_weights(self) -> None:
        """The layer lists the weights of version 1 until it gets some."""
        stand_ins = [
            _StandIn(name, shape, dtype, functools.partial(self._arrive, name))
            for name, (shape, dtype) in self._shapes.items()
        ]
        self._hidden = swap_weights(self._reader.layer, stand_ins)

    def show_weights(self) -> None:
        if self._hidden:
            swap_weights(self._reader.layer, self._hidden)
            self._hidden = []

    def _arrive(self, name: str, value: Any) -> None:
        """The weights come one by one, and the last sets off the change."""
        (shape, dtype), value = self._shapes[name], np.asarray(value)
        if value.shape != shape or value.dtype != tf.as_dtype(dtype).as_numpy_dtype:
            self._arrived = {}
            raise self._misfit()
        self._arrived[name] = value
        if len(self._arrived) == len(self._shapes):
            self.show_weights()
            arrived, self._arrived = self._arrived, {}
            if (arrays := self._convert(self._reader, arrived)) is None:
                raise self._misfit()
            self._reader.fill(arrays)

    def _misfit(self) -> ValueError:
        return ValueError(
            f'the saved weights do not fit "{self._reader.layer.name}", which is unchanged; load '
            "them into a freeze of the same table, with the same dtype"
        )

    def load(self, entries: dict[str, Any]) -> None:
        if entries.keys() != set(map(str, range(len(self._shapes)))):
            raise self._misfit()
        for number, name in enumerate(self._shapes):
            self._arrive(name, entries[str(number)])

    def child(self, name: str) -> Any:
        self.show_weights()
        if name not in self._shapes:
            return None
        return EarlierVariable(self._shapes[name][1], functools.partial(self._arrive, name))


def _table_shapes(reader: PackedTable) -> Shapes:
    form, pages = reader.form, reader.num_keys // 8 + 1
    shapes: Shapes = {
        "_keys": ((8 * pages,), "int64"),
        "_blocks": ((pages, 8), "uint8"),
        "_starts": ((pages,), "int32"),
        "_values": ((reader.num_rows + 1, form.block_dim), form.storage),
    }
    if form.storage == "int8":
        shapes["_scales"] = (8 * pages,), "bfloat16"
    if form.initial_blocks:
        shapes |= {"_pool": reader.arrays()["initial"], "_seed": ((), "int64")}
    return shapes


def _convert_table(reader: PackedTable, arrays: Arrays) -> Arrays | None:
    """It had sorted keys, padded with ones of no blocks, and a row of zeros at the end."""
    blocks, values = arrays["_blocks"].ravel(), arrays["_values"][:-1]
    count, scales = reader.num_keys, arrays.get("_scales")
    sizes = int(np.count_nonzero(blocks[:count])), int(blocks.sum())
    if sizes != (count, reader.num_rows) or blocks.max() > reader.num_blocks:
        return None
    stored = Stored(values, None if scales is None else scales[:count])
    seed, initial = int(arrays.get("_seed", 0)), arrays.get("_pool")
    return reader.pack(arrays["_keys"][:count], blocks[:count], stored, seed, initial)


def _adaptive_shapes(reader: PackedAdaptive) -> Shapes:
    layout, dtype = reader.layout, stored_dtype(reader.layout.storage)
    shapes: Shapes = {"_seed": ((), "int64")}
    for part in layout.parts:
        if part.tag_bits:
            buckets = part.buckets, core.CELLS_PER_BUCKET
            shapes[f"_{part.name}_tags"] = buckets, f"uint{part.tag_bits}"
            shapes[f"_{part.name}_salt"] = (), "uint16"
        shapes[f"_{part.name}_values"] = (layout.stored_rows(part), part.width), dtype
        if dtype == "uint8":
            shapes[f"_{part.name}_scale"] = (2,), "float32"
    return shapes


def _convert_adaptive(reader: PackedAdaptive, arrays: Arrays) -> Arrays:
    """It had the same values, in weights of their own for each part."""
    parts, own = ([x.name for x in each] for each in (reader.layout.parts, reader.layout.own))
    stored = {x: Stored(arrays[f"_{x}_values"], arrays.get(f"_{x}_scale")) for x in parts}
    filters = {x: (arrays[f"_{x}_salt"], arrays[f"_{x}_tags"]) for x in own}
    return reader.pack(int(arrays["_seed"]), stored, filters)


PackedTable.version_1 = staticmethod(
    functools.partial(_OlderWeights, _table_shapes, _convert_table)
)
PackedAdaptive.version_1 = staticmethod(
    functools.partial(_OlderWeights, _adaptive_shapes, _convert_adaptive)
)
