"""What a table's `commit` takes: a sparse gradient, and an optimizer's settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import tensorflow as tf

RowFunction: TypeAlias = Callable[[tf.Tensor], tf.Tensor]


class SparseGradient(NamedTuple):
    """A step's gradient. A key may repeat, and its terms are then summed."""

    keys: tf.Tensor
    blocks: tf.Tensor  # How many blocks each key has in `values`.
    counts: tf.Tensor  # How often each key occurred.
    values: tf.Tensor  # The keys' blocks, one after another.
    is_step: tf.Tensor  # If false, as while an optimizer only accumulates, nothing is committed.


# Or else the sum of the receipts for gradients that are pending in the table, which spares a copy.
Gradient: TypeAlias = SparseGradient | tf.Tensor


class Caller(NamedTuple):
    """The optimizer that is applied. cc/core/training/optimizers.h says how a table uses it."""

    token: int
    name: int
    iterations: Any  # A scalar tensor: its earlier calls, with those that only accumulated.
    accumulation_steps: int
    follows_own: bool  # Whether the rule is not this optimizer's, but that of the table's own.
    living: Sequence[int]  # The earlier tokens whose optimizers still exist.


@dataclass(frozen=True)
class Update:
    """How a gradient changes the rows. cc/core/training/update_rule.h has the names."""

    rule: str
    settings: Mapping[str, Any]  # Numbers or scalar tensors.
    # From the table's own step to the learning rate, in place of the one in `settings`.
    schedule: Callable[[tf.Tensor], Any] | None = None
    regularizer: RowFunction | None = None
    constraint: RowFunction | None = None
    caller: Caller | None = None  # With none, the table keeps one optimizer's slots and step.
