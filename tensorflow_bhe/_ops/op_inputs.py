"""Optional inputs, which the ops take as lists of one tensor or none, and attributes."""

from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf


def as_lists(
    names: Sequence[str], optional: Mapping[str, tf.Tensor | None]
) -> dict[str, list[tf.Tensor]]:
    return {name: [] if optional.get(name) is None else [optional[name]] for name in names}


def optional_inputs(op: tf.Operation, names: Sequence[str]) -> dict[str, tf.Tensor]:
    """Those of `names` that a lookup was given. They follow its table and keys."""
    present = [name for name in names if op.get_attr(f"has_{name}")]
    return dict(zip(present, list(op.inputs)[2:], strict=False))


def text_attr(op: tf.Operation, name: str) -> Any:
    """An attribute, with bytes as text."""
    value = op.get_attr(name)
    return value.decode() if isinstance(value, bytes) else value
