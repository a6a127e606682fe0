"""Tells a table which Keras optimizer is being applied, so that each keeps its own slots."""

import gc
import itertools
import threading
import weakref
import zlib

import keras

from tensorflow_bhe._compat import keras_internals
from tensorflow_bhe._table.update import Caller

_collected_for: weakref.WeakSet[keras.Optimizer] = weakref.WeakSet()


class Callers:
    """The optimizers that have been applied to one table. It keeps none of them alive."""

    def __init__(self) -> None:
        self._tokens: weakref.WeakKeyDictionary[keras.Optimizer, int] = weakref.WeakKeyDictionary()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def living(self) -> list[keras.Optimizer]:
        with self._lock:
            return list(self._tokens)

    def describe(self, optimizer: keras.Optimizer, follows_own: bool) -> Caller:
        with self._lock:
            if optimizer not in self._tokens:
                # The optimizer of an earlier `compile` lingers in cycles, and its slots would too.
                if self._tokens and optimizer not in _collected_for:
                    _collected_for.add(optimizer)
                    gc.collect()
                self._tokens[optimizer] = next(self._numbers)
            token, living = self._tokens[optimizer], list(self._tokens.values())
        return Caller(
            token=token,
            name=zlib.crc32(optimizer.name.encode()),
            iterations=keras_internals.calls_of(optimizer),
            accumulation_steps=optimizer.gradient_accumulation_steps or 1,
            follows_own=follows_own,
            living=[other for other in living if other < token],
        )
