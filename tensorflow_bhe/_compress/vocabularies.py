"""Which lookups lose nothing if their vocabularies are absorbed into their embeddings."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.keras_models import all_layers, is_graph, own_layers
from tensorflow_bhe._inputs.arguments import as_mask_value
from tensorflow_bhe._inputs.keys import to_keys
from tensorflow_bhe._models.replaceable import behaves_as
from tensorflow_bhe.layers._absorbed_lookup import RawIds


@dataclass(frozen=True)
class Vocabulary:
    """What a `StringLookup` or an `IntegerLookup` maps to each row."""

    name: str
    keys: NDArray[np.int64]  # Ascending.
    rows: NDArray[np.int64]
    # The ID that gets row 0. Without one, unknown IDs get that row.
    mask_token: int | str | None
    key_dtype: str

    @classmethod
    def of(cls, lookup: keras.Layer) -> "Vocabulary":
        tokens, rows = lookup.lookup_table.export()
        if lookup.mask_token is not None:
            tokens = tf.concat([[lookup.mask_token], tokens], 0)
            rows = tf.concat([[0], rows], 0)
        keys, kept = np.unique(np.asarray(to_keys(tokens)), return_index=True)
        mask_token = as_mask_value(lookup.mask_token)
        return cls(lookup.name, keys, np.asarray(rows)[kept], mask_token, tokens.dtype.name)

    @property
    def unknown_row(self) -> int:
        return int(self.mask_token is not None)

    @property
    def checksum(self) -> int:
        return zlib.crc32(self.rows.data, zlib.crc32(self.keys.data))

    def stand_in(self) -> RawIds:
        return RawIds(self.key_dtype, self.checksum, self.mask_token, name=self.name)


def lookups_in(model: keras.Layer) -> list[keras.Layer]:
    """Those that turn IDs into row numbers."""
    kinds = keras.layers.StringLookup, keras.layers.IntegerLookup
    return [
        layer
        for layer in all_layers(model)
        if any(behaves_as(layer, kind) for kind in kinds)
        if layer.output_mode == "int" and not layer.invert
    ]


def reasons_by_settings(model: keras.Layer) -> dict[int, str]:
    """Why some lookups must stay however they are used, by their ids."""
    reasons: dict[int, str] = {}
    for owner in all_layers(model):
        if type(owner).__module__.startswith("keras.") and not is_graph(owner):
            parts = (each for inner in own_layers(owner).values() for each in lookups_in(inner))
            reasons |= {id(each): f'it is a part of "{owner.name}"' for each in parts}
    for lookup in lookups_in(model):
        if lookup.num_oov_indices > 1:
            reasons[id(lookup)] = "it tells which of several rows an unknown ID reads"
        elif lookup.num_oov_indices == 0:
            reasons[id(lookup)] = "it refuses unknown IDs, which codes could not"
    return reasons


def reason_by_embeddings(lookup: keras.Layer, embeddings: Iterable[keras.Layer]) -> str | None:
    """Why `lookup` must stay although it feeds nothing but these."""
    for embedding in embeddings:
        if embedding.input_dim < lookup.vocabulary_size():
            return "it has more IDs than its embedding has rows"
        if embedding.mask_zero and lookup.mask_token is None:
            return "the model masks the IDs that it does not know"
    return None
