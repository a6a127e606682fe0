"""The sizes of a layer of learned codes, and the weights that follow from them.

A key's vector is a sum of rows of small codebooks, in coordinates that a basis then widens:

    vector = offset + (row of level 0 + ... + row of the last level + own slices) @ basis

Every key reads a row at each level (cc/core/learned/words.h). Some keys, or all, also own a cell
(cc/core/learned/perfect_hash.h), with a byte for each slice of the coordinates. With enough memory
there are no codes at all, and each key's cell holds its values.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorflow_bhe._ops.native import core

VERSION = 1
MAX_LEVELS = len(core.LEVEL_FACTORS)
Shapes = dict[str, tuple[tuple[int, ...], str]]


@dataclass(frozen=True)
class Layout:
    width: int
    keys: int
    # The keys are the numbers from 0 up, and no others are looked up.
    numbered: bool = False
    # The coordinates of a codebook's row. Without a basis, they are the vector's columns.
    rank: int = 0
    has_basis: bool = False
    # One of each for each level, whose codebook has `rows` rows.
    words: tuple[int, ...] = ()
    code_bits: tuple[int, ...] = ()
    rows: int = 0
    # The keys that own a cell.
    owners: int = 0
    slices: int = 0
    slice_rows: int = 0
    # 8 or 32 if the cells hold values, and not codes.
    value_bits: int = 0

    def config(self) -> dict[str, Any]:
        fields = {name: list(x) if isinstance(x, tuple) else x for name, x in vars(self).items()}
        return {"version": VERSION, **fields}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Layout":
        fields: dict[str, Any] = {
            k: tuple(x) if isinstance(x, list) else x for k, x in config.items()
        }
        if (version := fields.pop("version")) != VERSION:
            raise ValueError(
                f"these learned codes have format version {version}, but this release reads only "
                f"{VERSION}; upgrade tensorflow_bhe"
            )
        return cls(**fields)

    def numbers(self) -> list[int]:
        """The `sizes` of the native op."""
        cells = int(self.numbered), self.keys, self.owners, self.value_bits
        levels = (x for level in zip(self.words, self.code_bits, strict=True) for x in level)
        return [*cells, self.rank, self.slices, self.slice_rows, self.rows, *levels]

    @property
    def direct(self) -> bool:
        """Whether a key is the number of its own cell."""
        return self.numbered and self.owners == self.keys

    @property
    def tagged(self) -> bool:
        return self.owners > 0 and not self.direct

    @property
    def gated(self) -> bool:
        """Whether a key whose tag does not match is known to be a stranger."""
        return self.tagged and self.owners == self.keys

    @property
    def tag_bits(self) -> int:
        return 16 if self.value_bits else 8

    @property
    def cells(self) -> int:
        """Where there are tags, one more cell follows these, for keys that match none."""
        return core.cells_for(self.owners) if self.tagged else self.owners

    def shapes(self) -> Shapes:
        """The shape and the type of each weight, in the order of saved files."""
        cells, levels = self.cells + self.tagged, len(self.words)
        shapes: Shapes = {}
        if levels or self.tagged:
            shapes["seed"] = (), "int64"
        if levels:
            shapes["words"] = (sum(self.words),), "int64"
            shapes["codebooks"] = (levels * self.rows, self.rank), "float32"
        if self.tagged:
            shapes["pilots"] = (core.pilots_for(self.owners),), "uint16"
            shapes["tags"] = (self.cells,), f"uint{self.tag_bits}"
        if self.slices:
            shapes["codes"] = (cells, self.slices), "uint8"
            shape = self.slices * self.slice_rows, self.rank // self.slices
            shapes["slice_codebooks"] = shape, "float32"
        if self.value_bits:
            shapes["values"] = (cells, self.width), "uint8" if self.value_bits == 8 else "float32"
        if self.value_bits == 8:
            shapes["steps"] = (self.width,), "float32"
        if self.has_basis:
            shapes["basis"] = (self.rank, self.width), "float32"
        if self.has_basis or self.value_bits == 8 or not shapes:
            shapes["offset"] = (self.width,), "float32"
        return shapes

    @property
    def bytes(self) -> int:
        shapes = self.shapes().values()
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)

    # The layouts below are for the same table as this one.

    def constant(self) -> "Layout":
        """One vector for all keys."""
        return Layout(self.width, self.keys, self.numbered)

    def of_values(self, bits: int) -> "Layout":
        if not self.keys:
            return self.constant()
        return Layout(self.width, self.keys, self.numbered, owners=self.keys, value_bits=bits)

    def smallest(self) -> "Layout":
        """The fewest bytes that tell any two keys apart."""
        code = Layout(self.width, self.keys, self.numbered, self.width, False, (1,), (4,), 2)
        return min(code, self.of_values(32), key=lambda layout: layout.bytes)
