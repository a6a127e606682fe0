"""Copies of a model with other layers for its embeddings: the probe, and the result."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tensorflow_bhe._compress.probe import ProbeLookup, ProbeReader, Recorder
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._compress.vocabularies import Vocabulary
from tensorflow_bhe._models.compiling import compile_copy
from tensorflow_bhe._models.copier import Copier
from tensorflow_bhe._models.replaceable import behaves_as
from tensorflow_bhe.layers import DynamicDimensionEmbedding
from tensorflow_bhe.layers._stored import over_variable


class DirectUseError(Exception):
    """It is no ValueError on its way out of the model, so that it is not blamed on the data."""

    def __init__(self, name: str, use: str) -> None:
        super().__init__(
            f'the model uses {use} of "{name}" directly, as a tied output does, and codes can only '
            "be looked up; name the other embeddings in layers="
        )


def _copier(
    made: Mapping[Source, keras.Layer], lookups: Mapping[int, keras.Layer], savable: bool
) -> Copier:
    by_layer = {id(source.layer): layer for source, layer in made.items()} | dict(lookups)
    owners = {id(weight): source for source in made for weight in source.layer.weights}
    owners |= {id(weight.value): source for source in made for weight in source.layer.weights}

    def replace(value: Any, copy: Copier) -> Any:
        if id(value) in owners:
            raise DirectUseError(owners[id(value)].layer.name, "the matrix")
        if behaves_as(value, DynamicDimensionEmbedding) and id(value.variable) in by_layer:
            return over_variable(value, copy(value.variable))
        return by_layer.get(id(value))

    return Copier(replace, savable)


def probe_of(
    model: keras.Layer,
    sources: Sequence[Source],
    lookups: Sequence[keras.Layer],
    recorder: Recorder,
) -> keras.Layer:
    made = {source: source.layer_around(ProbeReader(source, recorder)) for source in sources}
    stand_ins = {id(lookup): ProbeLookup(lookup, recorder) for lookup in lookups}
    copy = _copier(made, stand_ins, savable=False)
    compile_copy(copy, model, optimizer=None, metrics=None, weighted_metrics=None)
    return copy(model)


def result_of(
    model: keras.Layer, made: Mapping[Source, keras.Layer], absorbed: Mapping[int, Vocabulary]
) -> Copier:
    """Calling it on `model` gives the result. `absorbed` goes by the id of each lookup."""
    stand_ins = {lookup: vocabulary.stand_in() for lookup, vocabulary in absorbed.items()}
    copy = _copier(made, stand_ins, savable=True)
    compile_copy(copy, model)
    return copy
