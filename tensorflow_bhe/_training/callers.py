"""Tells a table which optimizer is being applied, so that each keeps its own slots."""

import gc
import itertools
import threading
import weakref
import zlib
from typing import Any, NamedTuple

from tensorflow_bhe._compat.v1_internals import in_v1_graph
from tensorflow_bhe._table.update import Caller

_collected_for: weakref.WeakSet[Any] = weakref.WeakSet()


class Applied(NamedTuple):
    optimizer: Any
    name: str
    iterations: Any  # A scalar tensor: its earlier calls, with those that only accumulated.
    accumulation_steps: int = 1


class Callers:
    """The optimizers that have been applied to one table. It keeps none of them alive."""

    def __init__(self) -> None:
        self._tokens: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        # In a graph of TensorFlow 1, an optimizer's ops train on after its object has gone.
        self._in_graphs: list[Any] = []

    def living(self) -> list[Any]:
        with self._lock:
            return list(self._tokens)

    def describe(self, applied: Applied, follows_own: bool) -> Caller:
        optimizer = applied.optimizer
        with self._lock:
            if optimizer not in self._tokens:
                # The optimizer of an earlier `compile` lingers in cycles, and its slots would too.
                if self._tokens and optimizer not in _collected_for:
                    _collected_for.add(optimizer)
                    gc.collect()
                self._tokens[optimizer] = next(self._numbers)
                self._in_graphs += [optimizer] if in_v1_graph() else []
            token, living = self._tokens[optimizer], list(self._tokens.values())
        return Caller(
            token=token,
            name=zlib.crc32(applied.name.encode()),
            iterations=applied.iterations,
            accumulation_steps=applied.accumulation_steps,
            follows_own=follows_own,
            living=[other for other in living if other < token],
        )
