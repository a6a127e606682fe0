"""Which of a model's layers are compressed."""

from collections.abc import Callable, Sequence
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import all_layers, own_weights
from tensorflow_bhe._compress.sources import (
    AdaptiveSource,
    DynamicSource,
    HashedSource,
    HostedSource,
    Source,
    StockSource,
)
from tensorflow_bhe._models.hosts import Host, is_retrieval, matrices_of
from tensorflow_bhe._models.replaceable import is_bare_embedding, is_plain_embedding
from tensorflow_bhe._readers.hashed import Hashed
from tensorflow_bhe._readers.reader import LIVE
from tensorflow_bhe._readers.table import AdaptiveTable, DynamicTable
from tensorflow_bhe.layers._decoded_matrix import DecodedMatrix
from tensorflow_bhe.layers._id_embedding import IdEmbedding

_SOURCES: dict[type, Callable[[Any], Source]] = {
    Hashed: HashedSource,
    AdaptiveTable: AdaptiveSource,
    DynamicTable: DynamicSource,
}


def _has_catalogue(layer: keras.Layer, model: keras.Layer) -> bool:
    """Whether it is a retrieval layer with candidates that no other layer owns."""
    if not is_retrieval(layer) or (matrix := layer.candidate_embeddings) is None:
        return False
    others = (weight for x in all_layers(model) if x is not layer for weight in own_weights(x))
    return not isinstance(matrix, DecodedMatrix) and not any(each is matrix for each in others)


def _embeddings(layer: keras.Layer, model: keras.Layer) -> list[keras.Layer]:
    return [
        x
        for x in all_layers(layer)
        if (isinstance(x, keras.layers.Embedding) and not isinstance(x, Host))
        or (isinstance(x, IdEmbedding) and x._reader.layer is x)
        or _has_catalogue(x, model)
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
        if not (found := [embedding for each in layers for embedding in _embeddings(each, model)]):
            known = ", ".join(repr(each.name) for each in _embeddings(model, model))
            given = name.name if isinstance(name, keras.Layer) else name
            raise ValueError(
                f"layers has {given!r}, which is no embedding of the model; use {known}"
            )
        chosen |= set(map(id, found))
    return [each for each in _embeddings(model, model) if id(each) in chosen]


def find_sources(model: keras.Layer, names: Any) -> list[Source]:
    if not (layers := _embeddings(model, model)):
        raise ValueError(
            f'"{model.name}" has no embedding to compress; it needs a keras.layers.Embedding or a '
            "layer of this package, kept in an attribute or in a list or dict that is one"
        )
    if names is not None:
        layers = _named(model, names)
    elif unfinished := [each for each in layers if not _is_finished(each)]:
        layers = unfinished

    return [source for layer in layers for source in _sources_of(layer)]


def _sources_of(layer: keras.Layer) -> list[Source]:
    name, others = f'"{layer.name}"', "name the others in layers="
    if _is_finished(layer):
        raise ValueError(f"{name} is frozen or compressed already; compress the original")
    if isinstance(layer, IdEmbedding) and not is_plain_embedding(layer):
        raise ValueError(
            f"{name} is a {type(layer).__name__}, whose own call() or compute_mask() would be "
            f"lost; keep the embedding in an attribute of a layer of your own, or {others}"
        )
    if not layer.built and not is_retrieval(layer):
        raise ValueError(f"{name} is not built; train it, or {others}")
    if isinstance(layer, IdEmbedding):
        return [_SOURCES[type(layer._reader)](layer)]
    is_changed = bool(layer.quantization_mode or getattr(layer, "lora_enabled", False))
    if is_bare_embedding(layer) and (is_changed or len(layer.weights) == 1):
        return [StockSource(layer)]
    if is_changed:
        raise ValueError(
            f"{name} is a {type(layer).__name__} that is quantized or has LoRA; compress it as it "
            f"was before that, or {others}"
        )
    if not all(hasattr(layer, each) for each in matrices_of(layer).values()):
        raise ValueError(f"{name} does not make its matrix by Embedding.build(); {others}")
    return [HostedSource(layer, place) for place in matrices_of(layer)]
