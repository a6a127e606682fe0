"""What every reader offers the layer that holds it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_weights import label_in_arrays, label_in_checkpoints
from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._table.policy import FrequencyPolicy

# A reader's `target` is one of these, or LIVE if it needs the ops of training.
TARGETS = ("tensorflow", "portable", "native")
LIVE = "live"
_SETTINGS = "row_settings"


@dataclass(frozen=True)
class Freezing:
    """The arguments of `freeze`, and a function that freezes an inner layer."""

    dtype: str | None
    unknown: str
    target: str
    layer: Callable[[keras.Layer], keras.Layer]


class Reader:
    """A plain object that turns keys into vectors. Its weights belong to its `layer`."""

    width: int
    layer: Any
    target, is_frozen = LIVE, False
    ids = IdRule()
    # What a table on the host is called. XLA cannot read one, and its keys are best made there.
    host_table: str | None = None
    # Whether it takes `Lookup.features`. For any other, each feature's keys are moved apart.
    hashes_features = False
    # Whether all named features go in one lookup.
    joins_features = True
    # Of a reader that takes `blocknums`, or whose policy stands in for them.
    num_blocks = 0
    policy: FrequencyPolicy | None = None
    # The registered name of the layer that holds it, if `freeze` or `compress` makes that.
    saved_as: str
    # The layouts that its layers have been given, and "string" if there were strings.
    kinds_seen: frozenset[str] = frozenset()

    def attach(self, layer: keras.Layer) -> None:
        """Makes its weights. Files find each by an attribute of `layer`, which keeps its name."""
        self.layer = layer

    def read(self, lookup: Lookup) -> tf.Tensor:
        raise NotImplementedError

    def scan(self, lookup: Lookup) -> tf.Tensor:
        """As `read`, for a vector of keys whose rows are all used together, as a matrix."""
        return self.read(lookup)

    def score_all(self, queries: tf.Tensor, k: int | None, member: int = 0) -> Any:
        """If it has a kernel for that: the scores of all rows or of the best, and those rows."""

    def dots(self, member: int = 0) -> Any:
        """If it can score rows without decoding them: a function of rows and queries that does."""

    def note_scores(self, queries: tf.Tensor | None, scores: tf.Tensor, are_best: bool) -> None:
        """Hears of what `scores` or `top_k` gives. `queries` is None if there were candidates."""

    def frozen(self, how: Freezing) -> "Reader":
        raise NotImplementedError

    def config(self) -> dict[str, Any]:
        """Its entries in its layer's config."""
        return {}

    def stats(self) -> dict[str, Any]:
        return {"bytes": weight_bytes(self.layer)}

    @property
    def supports_xla(self) -> bool:
        return self.host_table is None and self.target != "native"

    @property
    def checks_rows(self) -> bool:
        """Whether it itself refuses rows out of range, and counts negative ones from the end."""
        return False

    @property
    def has_range(self) -> bool:
        """Whether some integers are an error, which XLA could not raise."""
        takes_blocknums = self.num_blocks and self.policy is None
        return bool(takes_blocknums or self.ids.takes_rows or self.ids.key_dtype == "int32")

    def place(self, path: str) -> None:
        """Learns the path of its layer."""

    def row_settings(self) -> dict[str, Any] | None:
        """What chooses an ID's rows. It is saved with the weights, and must match on loading."""
        return None

    def label(self, weight: keras.Variable) -> None:
        """Makes checkpoints and `get_weights` keep the row settings with `weight` too."""
        label_in_checkpoints(weight, self._record(), self.check_saved)
        label_in_arrays(weight, self._record(), lambda text: Reader.check_saved(self, text))

    def _record(self) -> str:
        features = {"features": self.layer.features.spaces} if self.layer.features else {}
        return json.dumps((self.row_settings() or {}) | features)

    def check_saved(self, record: str | bytes) -> None:
        """A setting that only one of the two layers has is not compared."""
        name, saved = self.layer.name, json.loads(record)
        for setting, own in (self.row_settings() or {}).items():
            if saved.get(setting, own) != own:
                raise ValueError(
                    f'the weights were trained with {setting} = {saved[setting]!r}, but "{name}" '
                    f"has {own!r} and would read other rows. It is unchanged; make it like "
                    "the saved layer"
                )
        if conflict := core.feature_conflict(saved.get("features", {}), spaces_of(self.layer)):
            raise ValueError(
                f'the weights were not loaded, and "{name}" is unchanged: it would read other '
                f"rows, as {conflict}"
            )

    def save(self, store: Any) -> None:
        """`store` is the layer's group in a Keras file."""
        keras.Layer.save_own_variables(self.layer, store)
        if self.row_settings() is not None:
            store[_SETTINGS] = np.frombuffer(self._record().encode(), np.uint8)

    def load(self, store: Any) -> None:
        entries = {name: store[name] for name in store.keys()}  # noqa: SIM118  It is no dict.
        if self.row_settings() is not None:
            record = entries.pop(_SETTINGS, None)  # Files of version 1 do not have it.
            self.check_saved("{}" if record is None else np.asarray(record).tobytes())
        self.load_weights(entries)

    def load_weights(self, entries: dict[str, Any]) -> None:
        keras.Layer.load_own_variables(self.layer, entries)

    def older_child(self, name: str) -> Any:
        """What takes the weight of that name from a checkpoint in an older format, if any."""


def spaces_of(layer: keras.Layer) -> dict[str, str]:
    """Of its named features, if any, as saved weights record them."""
    return {} if layer.features is None else dict(layer.features.spaces)


def weight_bytes(layer: keras.Layer) -> int:
    return sum(map(bytes_of_weight, layer.weights))


def bytes_of_weight(weight: keras.Variable) -> int:
    return int(weight.shape.num_elements() * tf.as_dtype(weight.dtype).size)
