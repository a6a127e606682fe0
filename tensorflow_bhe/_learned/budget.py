"""A budget of bytes: reading it, and dividing it among tables by what a byte buys each."""

import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from tensorflow_bhe._inputs.arguments import as_bytes
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.space import Space

# How many times the bits of an ideal code a real one takes, and the rows that its codebooks have.
_INEFFICIENCY, _TYPICAL_ROWS = 1.5, 32


def as_budget(memory: Any) -> int | Fraction:
    """Bytes, or a share."""
    if isinstance(memory, str) and re.search(r"/|^\s*0?\.\d+\s*$", memory):
        try:
            return Fraction(memory.replace(" ", ""))
        except (ValueError, ZeroDivisionError):
            raise ValueError(
                f'memory = {memory!r} is not a share; use one such as "1/100"'
            ) from None
    if isinstance(memory, Fraction) or (isinstance(memory, float) and 0 < memory < 1):
        return Fraction(str(memory))
    if isinstance(memory, float) and memory == 1:
        raise ValueError('memory = 1.0 may be a byte or the whole; use 1 or "1/1"')
    return as_bytes(memory)


def in_bytes(memory: Any, full: int) -> int:
    """`full` is what a share is of."""
    budget = as_budget(memory)
    return int(budget * full) if isinstance(budget, Fraction) else budget


def least_bytes(tables: Sequence[Layout], fixed: int, max_strays: float) -> int:
    """`fixed` is what the new layers need besides their codes."""
    least = fixed + sum(table.constant().bytes for table in tables)
    return least + min(
        table.smallest(max_strays).bytes - table.constant().bytes for table in tables
    )


def check_room(memory: Any, size: int, least: int) -> None:
    """`memory` is `size` bytes."""
    if size < least:
        raise ValueError(
            f"memory = {memory!r} is {size:,} bytes, too few for any code; use at least "
            f"{least} bytes"
        )


class _Demand:
    """The bytes that a table would take at a price, if its vectors were normally distributed.

    An ideal code gives a direction of a key half a bit for each doubling of its loss over the
    price, and nothing to those below the price.
    """

    def __init__(self, space: Space) -> None:
        table = space.vectors.layout
        self.table, self.exact = table, table.of_exact_values().bytes
        self._least = table.smallest(1).bytes
        weights = space.weights[space.weights > 0]
        self._keys, edges = np.histogram(np.log2(weights), 64)
        with np.errstate(divide="ignore"):
            strengths = np.log2(space.strengths * space.unit * space.varies)
        self._losses = (edges[:-1] + edges[1:])[:, np.newaxis] / 2 + strengths

    def at(self, log_price: float) -> int:
        table = self.table
        bits = np.maximum(self._losses - log_price, 0) / 2
        keys, rank = self._keys @ (bits[:, 0] > 0), np.count_nonzero(bits[self._keys > 0].sum(0))
        if not keys:
            return table.constant().bytes
        codebooks = rank * min(keys, _TYPICAL_ROWS)
        codebooks = 4 * rank + min(codebooks + rank * table.width, codebooks * table.width / rank)
        # A coordinate with many bits wastes no more than one with a few.
        real = bits + (_INEFFICIENCY - 1) * np.minimum(bits, 2)
        size = self._least + codebooks + self._keys @ real.sum(1) / 8
        return self.exact if self.exact <= 1.2 * size else int(size)


def divide(spaces: Sequence[Space], room: int) -> list[int]:
    """Each table's bytes, such that one more would gain as much in any of them."""
    demands = list(map(_Demand, spaces))
    if sum(demand.exact for demand in demands) <= room:
        return [demand.exact for demand in demands]
    low, high = -400.0, 400.0
    while high - low > 1e-3:
        middle = (low + high) / 2
        fits = sum(demand.at(middle) for demand in demands) <= room
        low, high = (low, middle) if fits else (middle, high)
    shares = [demand.at(high) for demand in demands]
    # The rest goes to the tables that would ask for more next.
    wishes = [demand.at(low) - share for demand, share in zip(demands, shares, strict=True)]
    for eager in np.argsort(wishes, kind="stable")[::-1]:
        shares[eager] = min(shares[eager] + room - sum(shares), demands[eager].exact)
    return shares
