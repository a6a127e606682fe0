"""Which of a model's layers are compressed."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import all_layers
from tensorflow_bhe._compress.sources import (
    AdaptiveSource,
    DynamicSource,
    HashedSource,
    Source,
    StockSource,
)
from tensorflow_bhe._models.replaceable import behaves_as, is_plain_embedding
from tensorflow_bhe._readers.hashed import Hashed
from tensorflow_bhe._readers.reader import LIVE
from tensorflow_bhe._readers.table import AdaptiveTable, DynamicTable
from tensorflow_bhe.layers._id_embedding import IdEmbedding

_SOURCES: dict[type, Callable[[Any], Source]] = {
    Hashed: HashedSource,
    AdaptiveTable: AdaptiveSource,
    DynamicTable: DynamicSource,
}


def _embeddings(layer: keras.Layer) -> list[keras.Layer]:
    return [
        x
        for x in all_layers(layer)
        if isinstance(x, keras.layers.Embedding)
        or (isinstance(x, IdEmbedding) and x._reader.layer is x)
    ]


def _is_finished(layer: keras.Layer) -> bool:
    return isinstance(layer, IdEmbedding) and layer._reader.target != LIVE


def _named(model: keras.Layer, names: Any) -> list[keras.Layer]:
    """A layer that holds embeddings stands for them all."""
    if isinstance(names, str | keras.Layer):
        names = [names]
    if not isinstance(names, Sequence | set) or not names:
        raise ValueError(
            f"layers = {names!r}; use a list of layers or their names, or None for all"
        )
    chosen: set[int] = set()
    for name in names:
        layers = [each for each in all_layers(model) if each is name or each.name == name]
        if not (found := [embedding for each in layers for embedding in _embeddings(each)]):
            known = ", ".join(repr(each.name) for each in _embeddings(model))
            given = name.name if isinstance(name, keras.Layer) else name
            raise ValueError(
                f"layers has {given!r}, which is no embedding of the model; use {known}"
            )
        chosen |= set(map(id, found))
    return [each for each in _embeddings(model) if id(each) in chosen]


def find_sources(model: keras.Layer, names: Any) -> list[Source]:
    if not (layers := _embeddings(model)):
        raise ValueError(
            f'"{model.name}" has no embedding to compress; it needs a keras.layers.Embedding or a '
            "layer of this package, kept in an attribute or in a list or dict that is one"
        )
    if names is not None:
        layers = _named(model, names)
    elif unfinished := [each for each in layers if not _is_finished(each)]:
        layers = unfinished

    sources = []
    for layer in layers:
        if _is_finished(layer):
            raise ValueError(
                f'"{layer.name}" is frozen or compressed already; compress the original'
            )
        is_stock = behaves_as(layer, keras.layers.Embedding)
        if not (is_stock or is_plain_embedding(layer)):
            raise ValueError(
                f'"{layer.name}" is a {type(layer).__name__}, whose own call() or compute_mask() '
                "may use its matrix directly, as a tied output does; name the others in layers="
            )
        if not layer.built:
            raise ValueError(
                f'"{layer.name}" is not built; train it, or name the others in layers='
            )
        sources.append((StockSource if is_stock else _SOURCES[type(layer._reader)])(layer))
    return sources
