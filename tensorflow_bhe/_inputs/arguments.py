"""Checks on Python values. The ranges that the core knows, it checks itself."""

import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")

_UNITS = {"": 1, "B": 1}
_UNITS |= {f"{prefix}B": 1000**power for power, prefix in enumerate("KMGT", 1)}
_UNITS |= {f"{prefix}IB": 1024**power for power, prefix in enumerate("KMGT", 1)}


def as_in_range(name: str, value: Any, lowest: int, highest: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} = {value!r} is a {type(value).__name__}; use an integer")
    if not lowest <= int(value) <= highest:
        raise ValueError(f"{name} = {value} is impossible; use {lowest} to {highest}")
    return int(value)


def as_int64(name: str, value: Any) -> int:
    return as_in_range(name, value, -(2**63), 2**63 - 1)


def as_count(name: str, value: Any) -> int:
    return as_in_range(name, value, 1, 2**31 - 1)


def as_64_bits(name: str, value: Any) -> int:
    """A signed or unsigned 64-bit integer, as the int64 with the same bits."""
    return (as_in_range(name, value, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63


def as_seed(value: Any) -> int:
    """As NumPy's generators take it."""
    return as_64_bits("seed", value) % 2**64


def as_float(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} = {value!r} is a {type(value).__name__}; use a number")
    return float(value)


def as_bool(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} = {value!r} is a {type(value).__name__}; use True or False")
    return bool(value)


def as_bytes(memory: Any) -> int:
    """`"64MB"` is 64,000,000 bytes, and `"64MiB"` is 64 * 2**20."""
    fix = 'use a whole number of bytes, or text such as "500KB", "64MB" or "1.5GiB"'
    if isinstance(memory, Integral) and not isinstance(memory, bool):
        return int(memory)
    if isinstance(memory, float) and memory.is_integer():
        return int(memory)
    if not isinstance(memory, str):
        raise TypeError(f"memory = {memory!r} is a {type(memory).__name__}; {fix}")
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([A-Z]*)\s*", memory.upper())
    if match is None or match[2] not in _UNITS:
        raise ValueError(f"memory = {memory!r} is not a size; {fix}")
    return int(Decimal(match[1]) * _UNITS[match[2]])


def one_of(name: str, value: T, choices: Sequence[T]) -> T:
    if value not in choices:
        raise ValueError(f"{name} = {value!r} is unknown; use {', '.join(map(repr, choices))}")
    return value


def as_combiner(combiner: str | None) -> str | None:
    return one_of("combiner", combiner, (None, "sum", "mean", "sqrtn", "max"))


def as_mask_value(value: Any) -> int | str | None:
    """In a type that a config can hold."""
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            raise ValueError(f"mask_value = {value!r} cannot be saved; use text") from None
    if isinstance(value, str):
        return str(value)
    if value is not None:
        as_64_bits("mask_value", value)
    return None if value is None else int(value)


def code_options(length: Any, t: Any, strategy: Any) -> tuple[int, int, str]:
    """The `length`, `t` and `strategy` of a binary code, in the types that the core takes."""
    strategy = one_of("strategy", strategy, ("succession", "skip"))
    return as_int64("length", length), as_int64("t", t), strategy
