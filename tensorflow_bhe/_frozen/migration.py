"""Lets the weights of format version 1 load into a frozen layer of version 2."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.keras_models import swap_weights
from tensorflow_bhe._compat.tf_internals import EarlierVariable, LooksUpChildren

VERSION = 2
_ENTRY = "format_version"
Arrays = dict[str, NDArray[Any]]
Shapes = dict[str, tuple[tuple[int, ...], str]]


@dataclass(eq=False)
class _StandIn:
    """What `set_weights`, and the loader of .h5 files, need of a weight."""

    path: str
    shape: tuple[int, ...]
    dtype: str
    assign: Callable[[Any], None]
    trainable: bool = False
    regularizer: None = None


class Migrating(LooksUpChildren):
    """A Keras layer with this base supplies the first two methods."""

    def _version_1_shapes(self) -> Shapes:
        """Of each weight, by its attribute in a checkpoint, in the order of a Keras file."""
        raise NotImplementedError

    def _take_version_1(self, arrays: Arrays) -> None:
        raise NotImplementedError

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        """From a config of version 1, the layer lists that version's weights until it gets some."""
        layer = super().from_config(config)
        if "target" not in config:
            stand_ins = [
                _StandIn(name, shape, dtype, functools.partial(layer._arrive, name))
                for name, (shape, dtype) in layer._version_1_shapes().items()
            ]
            layer.__dict__["_hidden"] = swap_weights(layer, stand_ins)
        return layer

    def _show_weights(self) -> None:
        if hidden := self.__dict__.pop("_hidden", None):
            swap_weights(self, hidden)

    def _arrive(self, name: str, value: Any) -> None:
        """The weights come one by one, and the last sets off the change."""
        shapes, value = self._version_1_shapes(), np.asarray(value)
        shape, dtype = shapes[name]
        if value.shape != shape or value.dtype != tf.as_dtype(dtype).as_numpy_dtype:
            self.__dict__.pop("_arrived", None)
            raise self._misfit()
        arrived = self.__dict__.setdefault("_arrived", {})
        arrived[name] = value
        if len(arrived) == len(shapes):
            self._show_weights()
            self._take_version_1(self.__dict__.pop("_arrived"))

    def _misfit(self) -> ValueError:
        return ValueError(
            f'the saved weights do not fit "{self.name}", which is unchanged; load them into a '
            "freeze of the same table, with the same dtype"
        )

    def save_own_variables(self, store: Any) -> None:
        self._show_weights()
        super().save_own_variables(store)
        store[_ENTRY] = np.int64(VERSION)

    def load_own_variables(self, store: Any) -> None:
        self._show_weights()
        entries = {name: store[name] for name in store.keys()}  # noqa: SIM118  It is no dict.
        version, names = int(np.asarray(entries.pop(_ENTRY, 1))), self._version_1_shapes()
        if version > VERSION:
            raise ValueError(
                f'the weights of "{self.name}" have format version {version}, but this release '
                f"reads only up to {VERSION}; upgrade tensorflow_bhe"
            )
        if version == VERSION:
            super().load_own_variables(entries)
            return
        if entries.keys() != set(map(str, range(len(names)))):
            raise self._misfit()
        for number, name in enumerate(names):
            self._arrive(name, entries[str(number)])

    def other_child(self, name: str) -> Any:
        self._show_weights()
        shapes = self._version_1_shapes()
        if name not in shapes:
            return None
        return EarlierVariable(shapes[name][1], functools.partial(self._arrive, name))
