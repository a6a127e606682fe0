"""Keeps weights from loading into a layer that would read other rows of them."""

import json
from typing import Any

import keras
import numpy as np

from tensorflow_bhe._compat.array_labels import label_in_arrays
from tensorflow_bhe._compat.keras_internals import keeps_refusal, label_in_checkpoints
from tensorflow_bhe._ops.native import core

_ENTRY = "row_settings"


class RowSettings(keras.layers.Layer):
    """Saves with the weights the settings that choose an ID's rows, and checks them on loading."""

    def _row_settings(self) -> dict[str, Any]:
        """A setting that only one of two layers has is not compared."""
        raise NotImplementedError

    def _record(self) -> str:
        features = {"features": self.features.spaces} if self.features else {}
        return json.dumps(self._row_settings() | features)

    def _labelled(self, weight: keras.Variable) -> keras.Variable:
        """Makes checkpoints and `get_weights` keep the settings with `weight`, to be checked."""
        label_in_checkpoints(weight, self._record(), self._check_row_settings)
        label_in_arrays(weight, self._record(), self._check_row_settings)
        return weight

    def _check_row_settings(self, text: str | bytes) -> None:
        own, saved = self._row_settings(), json.loads(text)
        for name in own:
            if saved.get(name, own[name]) != own[name]:
                raise ValueError(
                    f'the weights were trained with {name} = {saved[name]!r}, but "{self.name}" '
                    f"has {own[name]!r} and would read other rows. It is unchanged; make it like "
                    "the saved layer"
                )
        if conflict := core.feature_conflict(saved.get("features", {}), self._spaces()):
            raise ValueError(
                f'the weights were not loaded, and "{self.name}" is unchanged: it would read other '
                f"rows, as {conflict}"
            )

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        store[_ENTRY] = np.frombuffer(self._record().encode(), np.uint8)

    @keeps_refusal
    def load_own_variables(self, store: Any) -> None:
        entries = {name: store[name] for name in store.keys()}  # noqa: SIM118  It is no dict.
        record = entries.pop(_ENTRY, None)  # Files of version 1 do not have it.
        self._check_row_settings("{}" if record is None else np.asarray(record).tobytes())
        super().load_own_variables(entries)
