"""Copies of a model with other layers for its embeddings: the probe, and the result."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import all_layers, own_weights, put_weights_first
from tensorflow_bhe._compress.probe import ProbeLookup, ProbeReader, Recorder
from tensorflow_bhe._compress.sources import HostedSource, Source, StockSource
from tensorflow_bhe._compress.vocabularies import Vocabulary
from tensorflow_bhe._models.compiling import compile_copy
from tensorflow_bhe._models.copier import Copier
from tensorflow_bhe._models.hosts import CODES, REVERSE_CODES, is_retrieval
from tensorflow_bhe._models.replaceable import behaves_as
from tensorflow_bhe.layers import DynamicDimensionEmbedding
from tensorflow_bhe.layers._decoded_matrix import DecodedMatrix
from tensorflow_bhe.layers._stored import over_variable


class DirectUseError(Exception):
    """It is no ValueError on its way out of the model, so that it is not blamed on the data."""

    def __init__(
        self, name: str, use: str, fix: str = "which codes do not have. Call the layer"
    ) -> None:
        super().__init__(
            f'the model uses {use} of "{name}" directly, {fix}; or name the other embeddings in '
            "layers="
        )


def _copier(
    model: keras.Layer,
    made: Mapping[Source, keras.Layer],
    lookups: Mapping[int, keras.Layer],
    savable: bool,
) -> Copier:
    by_layer = {id(x.layer): layer for x, layer in made.items() if not x.place} | dict(lookups)
    owners = {id(weight): source for source in made for weight in source.weights()}
    owners |= {id(weight.value): source for source in made for weight in source.weights()}
    grafts: dict[int, dict[str, keras.Layer]] = {}
    for source in made:
        if source.place:
            grafts.setdefault(id(source.layer), {})[source.place] = made[source]

    def matrix_of(source: Source) -> DecodedMatrix:
        if source.matrix is None or not isinstance(source, StockSource | HostedSource):
            raise DirectUseError(source.name, "the matrix")
        source.used_whole = True
        return DecodedMatrix(made[source], source.place == REVERSE_CODES)

    for layer in filter(is_retrieval, all_layers(model)):
        if source := owners.get(id(layer.candidate_embeddings)):  # type: ignore[assignment]
            grafts[id(layer)] = {CODES: matrix_of(source).layer}

    def replace(value: Any, copy: Copier) -> Any:
        if id(value) in owners:
            return matrix_of(owners[id(value)])
        if behaves_as(value, DynamicDimensionEmbedding) and id(value.variable) in by_layer:
            return over_variable(value, copy(value.variable))
        return by_layer.get(id(value))

    return Copier(replace, savable, grafts)


def probe_of(
    model: keras.Layer,
    sources: Sequence[Source],
    lookups: Sequence[keras.Layer],
    recorder: Recorder,
) -> keras.Layer:
    made = {source: source.layer_around(ProbeReader(source, recorder)) for source in sources}
    stand_ins = {id(lookup): ProbeLookup(lookup, recorder) for lookup in lookups}
    copy = _copier(model, made, stand_ins, savable=False)
    compile_copy(copy, model, optimizer=None, metrics=None, weighted_metrics=None)
    for source in (each for each in sources if each.place):
        # A host's other weights change places in its list.
        baits = [recorder.bait(source) for _ in own_weights(source.layer)]
        put_weights_first(copy(source.layer), baits)
    return copy(model)


def result_of(
    model: keras.Layer, made: Mapping[Source, keras.Layer], absorbed: Mapping[int, Vocabulary]
) -> Copier:
    """Calling it on `model` gives the result. `absorbed` goes by the id of each lookup."""
    stand_ins = {lookup: vocabulary.stand_in() for lookup, vocabulary in absorbed.items()}
    copy = _copier(model, made, stand_ins, savable=True)
    compile_copy(copy, model)
    return copy
