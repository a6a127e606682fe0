"""Lets the weights of format version 1 load into a frozen layer of version 2."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._compat.tf_internals import EarlierVariable, LooksUpChildren

VERSION = 2
_ENTRY = "format_version"
Arrays = dict[str, NDArray[Any]]


class Migrating(LooksUpChildren):
    """A Keras layer with this base supplies the first two methods."""

    def _version_1_dtypes(self) -> dict[str, str]:
        """Of each weight, by its attribute in a checkpoint, in the order of a Keras file."""
        raise NotImplementedError

    def _take_version_1(self, arrays: Arrays) -> None:
        raise NotImplementedError

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_ENTRY] = np.int64(VERSION)

    def load_own_variables(self, store: Any) -> None:
        entries = {name: store[name] for name in store.keys()}  # noqa: SIM118  It is no dict.
        version, names = int(np.asarray(entries.pop(_ENTRY, 1))), self._version_1_dtypes()
        if version > VERSION:
            raise ValueError(
                f'the weights of "{self.name}" have format version {version}, but this release '
                f"reads only up to {VERSION}; upgrade tensorflow_bhe"
            )
        if version == VERSION:
            super().load_own_variables(entries)
        elif entries.keys() == set(map(str, range(len(names)))):
            self._take_version_1({x: np.asarray(entries[str(k)]) for k, x in enumerate(names)})
        else:
            raise self._misfit()

    def _misfit(self) -> ValueError:
        return ValueError(
            f'the saved weights do not fit "{self.name}", which is unchanged; load them into a '
            "freeze of the same table, with the same dtype"
        )

    def other_child(self, name: str) -> Any:
        """A checkpoint brings the weights one by one, so the last to come sets off the change."""
        dtypes = self._version_1_dtypes()
        if name not in dtypes:
            return None

        def keep(value: NDArray[Any]) -> None:
            arrays = self.__dict__.setdefault("_arrived", {})
            arrays[name] = value
            if len(arrays) == len(dtypes):
                self._take_version_1(self.__dict__.pop("_arrived"))

        return EarlierVariable(dtypes[name], keep)
