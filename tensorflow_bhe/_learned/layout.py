"""The sizes of a table of learned codes, and the weights that follow from them.

    vector = offset + a row of each level + what each stage adds

Every key reads a row at each *level*, in a few bits that it shares with other keys
(cc/core/learned/words.h). A *stage* has whole bytes, for some keys or all. Each byte picks a row of
a codebook of its own (sums.h), or the bytes together hold values (trellis.h).

A stage finds a key's bytes by its *cell*. That is the key itself if the rows are numbered, or else
comes from a perfect hash (perfect_hash.h). A marked stage keeps only some of the cells, and numbers
those anew for itself and all later stages. So keys that matter more go through more stages.

docs/internals/formats.md gives every rule.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from tensorflow_bhe._ops.native import core

VERSION = 2
Shapes = dict[str, tuple[tuple[int, ...], str]]
# A marked stage has a byte of marks for so many cells, and a full count of marks for so many.
CELLS_PER_MARK, CELLS_PER_START = 8, 256
# By the bits of a tag, the prime that it is a remainder of.
TAG_MODULI = {8: 251, 16: 65521}
# What is added to the keys of each table that shares its codes with earlier ones.
_MEMBER_STEP = 0x6A09E667F3BCC909


class AnyLayout:
    """What the layouts of all versions have."""

    # By its version, what reads the config of an older layout. _formats fills it.
    older: ClassVar[dict[int, Callable[..., "AnyLayout"]]] = {}
    # The `kind` of the native op, and the floats that `freeze` may store in fewer bits.
    kind: ClassVar[str]
    matrices: ClassVar[tuple[str, ...]]

    width: int
    keys: int
    numbered: bool
    exact: bool
    members: tuple[int, ...] = ()

    def shift(self, member: int) -> int:
        """What a member adds to its keys."""
        if self.numbered:
            return sum(self.members[:member])
        return (member * _MEMBER_STEP + 2**63) % 2**64 - 2**63

    def config(self) -> dict[str, Any]:
        raise NotImplementedError

    def shapes(self) -> Shapes:
        """The shape and the type of each weight, in the order of saved files."""
        raise NotImplementedError

    def numbers(self) -> list[int]:
        """The `sizes` of the native op."""
        raise NotImplementedError

    @property
    def bytes(self) -> int:
        shapes = self.shapes().values()
        return sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes)

    @staticmethod
    def from_config(config: dict[str, Any]) -> "AnyLayout":
        given: dict[str, Any] = {
            name: tuple(x) if isinstance(x, list) else x for name, x in config.items()
        }
        if (version := given.pop("version")) in AnyLayout.older:
            return AnyLayout.older[version](**given)
        if version != VERSION:
            raise ValueError(
                f"these learned codes have format version {version}, but this release reads only "
                f"up to {VERSION}; upgrade tensorflow_bhe"
            )
        given["stages"] = tuple(Stage(**each) for each in given.get("stages", ()))
        return Layout(**given)


@dataclass(frozen=True)
class Stage:
    """It has `size` bytes for each of `count` cells, from `first` on."""

    count: int
    size: int
    first: int = 0
    marked: bool = False
    # Of each byte's codebook. Rows that are narrower than the vectors go through a basis.
    rows: int = 0
    span: int = 0
    # Or of values: a digit for each coordinate's bits, and whether the last byte scales them all.
    bits: str = ""
    curve: float = 0.0
    plain: bool = False
    gains: bool = False

    @property
    def digits(self) -> list[int]:
        return list(map(int, self.bits))


@dataclass(frozen=True)
class Layout(AnyLayout):
    kind, matrices = "codes", ("values",)

    width: int
    keys: int
    # The keys are the numbers from 0 up, and no others are looked up.
    numbered: bool = False
    # If several tables share these codes, the number of keys of each.
    members: tuple[int, ...] = ()
    # One of each for each level, whose codebook is `rows` by `rank`.
    words: tuple[int, ...] = ()
    code_bits: tuple[int, ...] = ()
    rows: int = 0
    rank: int = 0
    # The keys that the perfect hash gives a cell, and the bits that tell them from other keys.
    owners: int = 0
    tag_bits: int = 8
    stages: tuple[Stage, ...] = ()
    # The coordinates of the stages of values, or 0 if those are the vector's own columns.
    axes: int = 0
    # Whether codebooks and bases are in float32, and not in int8.
    floats: bool = False
    # Whether each cell holds its vector in float32, and there are no codes.
    exact: bool = False

    def config(self) -> dict[str, Any]:
        config = {name: list(x) if isinstance(x, tuple) else x for name, x in _stated(self).items()}
        return {"version": VERSION, **config, "stages": list(map(_stated, self.stages))}

    def numbers(self) -> list[int]:
        members = self.members or (self.keys,)
        numbers = [self.numbered, self.exact, self.floats, len(members), self.owners, self.tag_bits]
        numbers += [self.axes, self.rank, self.rows, len(self.words), len(self.stages), *members]
        for level in zip(self.words, self.code_bits, self.strides, strict=True):
            numbers += level
        for number, x in enumerate(self.stages):
            numbers += [x.count, x.size, x.first, x.marked * self.marks_of(number), x.rows]
            numbers += [x.span] if x.rows else [x.plain, x.gains, round(x.curve * 64), *x.digits]
        return list(map(int, numbers))

    @property
    def spots(self) -> list[int]:
        """Of each level. They are odd, and differ, so that no two levels pair the same keys."""
        return [core.PLACES_PER_WORD * x - 1 - 2 * level for level, x in enumerate(self.words)]

    @property
    def strides(self) -> list[int]:
        """Numbered keys step by the golden section, which spreads them more evenly than chance."""

        def stride(spots: int) -> int:
            return next(x for x in range(int(spots * 0.618), spots) if math.gcd(x, spots) == 1)

        return [stride(spots) if self.numbered else 1 for spots in self.spots]

    @property
    def cells(self) -> int:
        """Before any marks."""
        return core.cells_for(self.owners) | 1 if self.owners else self.keys

    @property
    def stray_bound(self) -> float:
        """The most that unseen keys can read other than the default vector, as a share."""
        by_tags = 2.0**-self.tag_bits if self.owners else 0
        by_levels = (self.rows - 1) / 2 ** self.code_bits[0] if self.words else 0
        return 0.0 if self.numbered else by_tags + by_levels

    def shapes(self) -> Shapes:
        width, small = self.width, "float32" if self.floats else "int8"
        shapes: Shapes = {}

        def add_codebooks(suffix: str, books: int, rows: int, span: int, scales: int) -> None:
            shapes[f"codebooks{suffix}"] = (books * rows, span), small
            if not self.floats:
                shapes[f"scales{suffix}"] = (scales, span), "float32"
            if span < width:
                shapes[f"basis{suffix}"] = (scales * span, width), small

        if self.owners or (self.words and not self.numbered):
            shapes["seed"] = (), "int64"
        if self.words:
            shapes["words"] = (8 * sum(self.words),), "uint8"
            add_codebooks("", len(self.words), self.rows, self.rank, 1)
        if self.owners:
            shapes["pilots"] = (core.pilots_for(self.owners) | 1,), "int16"
            shapes["tags"] = (self.cells,), f"int{self.tag_bits}"
        if self.exact:  # After hashed cells comes the default vector.
            return shapes | {"values": ((self.cells + bool(self.owners), width), "float32")}
        cells = self.cells
        for number, stage in enumerate(self.stages):
            if stage.marked:
                shapes[f"marks_{number}"] = (cells // CELLS_PER_MARK + 1, 2), "uint8"
                shapes[f"starts_{number}"] = (cells // CELLS_PER_START + 1,), "int64"
                cells = self.marks_of(number)
            shapes[f"codes_{number}"] = (stage.count, stage.size), "uint8"
            if stage.rows:
                add_codebooks(f"_{number}", stage.size, stage.rows, stage.span, stage.size)
            else:
                shapes[f"scales_{number}"] = (self.axes or width,), "float32"
        if self.axes:
            shapes["axes"] = (self.axes, width), small
        if self.numbered or self.words or self.stages:
            shapes["offset"] = (width,), "float32"
        if not self.numbered:
            shapes["defaults"] = (max(len(self.members), 1), width), "float32"
        return shapes

    def marks_of(self, number: int) -> int:
        """The cells that a marked stage keeps: those that it, or a stage before the next, reads."""
        end = 0
        for place, stage in enumerate(self.stages[number:]):
            if place and stage.marked:
                break
            end = max(end, stage.first + stage.count)
        return end

    # The layouts below are for the same table as this one.

    def constant(self) -> "Layout":
        """One vector for all keys."""
        return Layout(self.width, self.keys, self.numbered, self.members)

    def of_exact_values(self) -> "Layout":
        owners = 0 if self.numbered else self.keys
        return replace(self.constant(), owners=owners, tag_bits=16, exact=bool(self.keys))

    def smallest(self, max_strays: float) -> "Layout":
        """The fewest bytes that tell any two keys apart."""
        bits = 0 if self.numbered else math.ceil(-math.log2(max_strays))
        code = replace(self.constant(), words=(1,), rows=2, rank=1)
        code = replace(code, code_bits=(max(bits, core.MIN_CODE_BITS),))
        if bits > core.MAX_CODE_BITS:
            stage = Stage(core.cells_for(1) | 1, 1)
            code = replace(self.constant(), owners=1, tag_bits=16, stages=(stage,))
        return min(code, self.of_exact_values(), key=lambda layout: layout.bytes)


def _stated(record: Any) -> dict[str, Any]:
    """The fields that do not have their defaults."""
    return {
        x.name: vars(record)[x.name] for x in fields(record) if vars(record)[x.name] != x.default
    }
