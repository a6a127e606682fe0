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
from tensorflow_bhe._frozen.freeze import behaves_as
from tensorflow_bhe._frozen.frozen_layer import FrozenLayer
from tensorflow_bhe.layers import AdaptiveEmbedding, LearnedCodeEmbedding
from tensorflow_bhe.layers._coded_layers import CodedHashedEmbedding
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding

_KINDS: dict[type, Callable[[Any], Source]] = {
    keras.layers.Embedding: StockSource,
    HashedEmbedding: HashedSource,
    AdaptiveEmbedding: AdaptiveSource,
    DynamicDimensionVariable: DynamicSource,
}
_FINISHED = FrozenLayer | LearnedCodeEmbedding | CodedHashedEmbedding


def _embeddings(layer: keras.Layer) -> list[keras.Layer]:
    return [each for each in all_layers(layer) if isinstance(each, (*_KINDS, _FINISHED))]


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
    elif unfinished := [each for each in layers if not isinstance(each, _FINISHED)]:
        layers = unfinished

    sources = []
    for layer in layers:
        if isinstance(layer, _FINISHED):
            raise ValueError(
                f'"{layer.name}" is frozen or compressed already; compress the original'
            )
        kind = next(kind for kind in _KINDS if isinstance(layer, kind))
        if not behaves_as(layer, kind):
            raise ValueError(
                f'"{layer.name}" is a {type(layer).__name__}, whose own call() or compute_mask() '
                "may use its matrix directly, as a tied output does; name the others in layers="
            )
        if not layer.built:
            raise ValueError(
                f'"{layer.name}" is not built; train it, or name the others in layers='
            )
        sources.append(_KINDS[kind](layer))
    return sources
