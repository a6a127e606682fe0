"""Where each part of a frozen adaptive layer lies in its few weights.

The parts are the wide shared rows, the narrow ones, and the own rows of each width, from the
narrowest. Each weight has its parts in that order. cc/core/budget/frozen_size.h counts the bytes.

| weight | holds |
|---|---|
| header | the salt of the hash, in four signed digits; each filter's salt; any offsets and steps |
| blocks | the parts whose rows are whole blocks, but for the narrow shared rows |
| singles | the values of the other parts |
| short_tags, tags | the buckets of the filter that has 8-bit tags, and those of the others |

An offset and a step are float32, and only parts of integers have them. Each weight slows an export,
which is why those lie in the header's int16.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.quantize import stored_dtype

_STORAGE = {32: "float32", 16: "float16", 8: "uint8", 4: "uint4"}


@dataclass(frozen=True)
class Part:
    name: str
    rows: int
    width: int
    # The weight that has its values, and its first row there.
    weight: str
    start: int
    tag_bits: int = 0

    @property
    def buckets(self) -> int:
        return self.rows // core.CELLS_PER_BUCKET


@dataclass
class AdaptiveLayout:
    """`config` is what saved layers hold. As no list or dict, this escapes Keras's trackers."""

    width: int
    config: dict[str, Any]
    keys_by_width: list[int]
    parts: list[Part] = field(init=False)

    def __post_init__(self) -> None:
        self.storage = _STORAGE[self.config["value_bits"]]
        self.block = math.gcd(self.width, core.BLOCK_COLUMNS)
        self.parts, self._ends = [], {"blocks": 0, "singles": 0}
        self._append("wide", self.config["wide_rows"], self.width)
        if self.config["narrow_rows"]:
            self._append("narrow", self.config["narrow_rows"], 1)
        for own in self.config["own"]:
            cells = own["buckets"] * core.CELLS_PER_BUCKET
            self._append(f"own_{own['width']}", cells, own["width"], own["tag_bits"])
        self.own = [part for part in self.parts if part.tag_bits]

    def _append(self, name: str, rows: int, width: int, tag_bits: int = 0) -> None:
        weight = "singles" if name == "narrow" or width % self.block else "blocks"
        part = Part(name, rows, width, weight, self._ends[weight], tag_bits)
        self._ends[weight] += self.stored_rows(part) * self.stride(part)
        self.parts.append(part)

    def stored_rows(self, part: Part) -> int:
        return part.rows // 2 if self.storage == "uint4" else part.rows

    def stride(self, part: Part) -> int:
        """The rows of its weight that a stored row of `part` takes."""
        return part.width // self.block if part.weight == "blocks" else part.width

    def shapes(self) -> dict[str, tuple[tuple[int, ...], str]]:
        """The shape and the type of each weight, in the order of saved files."""
        dtype = stored_dtype(self.storage)
        shapes: dict[str, tuple[tuple[int, ...], str]] = {
            "header": ((4 + len(self.own) + 4 * len(self.parts) * (dtype == "uint8"),), "int16"),
            "blocks": ((self._ends["blocks"], self.block), dtype),
            "singles": ((self._ends["singles"],), dtype),
        }
        for bits in sorted({part.tag_bits for part in self.own}):
            buckets = sum(part.buckets for part in self.own if part.tag_bits == bits)
            shapes[tag_weight(bits)] = (buckets, core.CELLS_PER_BUCKET), f"uint{bits}"
        return {name: each for name, each in shapes.items() if each[0][0]}

    def numbers(self) -> list[int]:
        """The `sizes` of the native op."""
        wide = self.config["wide_rows"] // core.WIDE_CODEBOOKS
        narrow = self.config["narrow_rows"] // core.NARROW_CODEBOOKS
        own = (x for part in self.own for x in (part.width, part.buckets))
        return [wide, narrow, *own, *self.narrow_map()[:1]]

    def narrow_map(self) -> list[int]:
        """Its places, shift and split; nothing if each place has a row."""
        if (places := self.config.get("narrow_places")) is None:
            return []
        rows = self.config["narrow_rows"] // core.NARROW_CODEBOOKS
        return [places, *core.narrow_map(rows, places)]


def tag_weight(bits: int) -> str:
    return "short_tags" if bits == 8 else "tags"
