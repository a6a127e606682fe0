"""Copies of a model with other layers for its embeddings: the probe, and the result."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import (
    compared_with_zero,
    compile_like,
    is_functional,
)
from tensorflow_bhe._compress.probe import ProbeLookup, ProbeMask, ProbeReader, Recorder
from tensorflow_bhe._compress.rebuilt import make_loadable
from tensorflow_bhe._compress.sources import Source, Vocabulary
from tensorflow_bhe._frozen.copier import Copier
from tensorflow_bhe._frozen.freeze import behaves_as
from tensorflow_bhe.layers import DynamicDimensionEmbedding
from tensorflow_bhe.layers._coded_layers import CodedDynamicEmbedding, RawIds
from tensorflow_bhe.layers._id_mask import IdMask


class DirectUseError(Exception):
    """It is no ValueError on its way out of the model, so that it is not blamed on the data."""

    def __init__(self, name: str, use: str) -> None:
        super().__init__(
            f'the model uses {use} of "{name}" directly, as a tied output does, and codes can only '
            "be looked up; name the other embeddings in layers="
        )


def is_vocabulary(layer: Any) -> bool:
    kinds = keras.layers.StringLookup, keras.layers.IntegerLookup
    plain = any(behaves_as(layer, kind) for kind in kinds)
    return plain and layer.output_mode == "int" and not layer.invert


def _copy(
    model: keras.Layer,
    sources: Sequence[Source],
    made: Mapping[Source, keras.Layer],
    other: Callable[[keras.Operation], Any],
) -> tuple[keras.Layer, Copier]:
    """`other` may replace any other layer or operation."""
    by_layer = {id(source.layer): made[source] for source in sources}
    owners = {id(weight): source for source in sources for weight in source.layer.weights}
    owners |= {id(weight.value): source for source in sources for weight in source.layer.weights}

    def replace(value: Any) -> Any:
        if id(value) in owners:
            raise DirectUseError(owners[id(value)].layer.name, "the matrix")
        if id(value) in by_layer:
            return by_layer[id(value)]
        if behaves_as(value, DynamicDimensionEmbedding) and id(value.variable) in by_layer:
            return CodedDynamicEmbedding.like(value, copy(value.variable))
        return other(value) if isinstance(value, keras.Operation) else None

    copy = Copier(replace, to_train=True)
    return copy(model), copy


def probe_of(model: keras.Layer, sources: Sequence[Source], recorder: Recorder) -> keras.Layer:
    def other(operation: keras.Operation) -> Any:
        if is_vocabulary(operation):
            return ProbeLookup(operation, recorder)
        return ProbeMask(recorder) if is_vocabulary(compared_with_zero(operation)) else None

    made = {source: source.around(ProbeReader(source, recorder)) for source in sources}
    probe, copier = _copy(model, sources, made, other)
    for layer in copier.copied_layers:
        if layer is not probe and is_functional(layer):
            _count_inputs_as_used(layer)
    if getattr(model, "compiled", False):
        compile_like(probe, model, optimizer=None, metrics=None, weighted_metrics=None)
    return probe


def _count_inputs_as_used(model: keras.Model) -> None:
    """An inner model declares the types of its inputs, so raw IDs could not take their place."""
    original = model.call

    def use(each: Any) -> Any:
        return tf.identity(each) if tf.is_tensor(each) else each

    @functools.wraps(original)
    def call(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        keras.tree.map_structure(use, inputs)
        return original(inputs, *args, **kwargs)

    vars(model)["call"] = call


def result_of(
    model: keras.Layer, made: Mapping[Source, keras.Layer], absorbed: Mapping[int, Vocabulary]
) -> keras.Layer:
    """`absorbed` goes by the id of each vocabulary's layer."""

    def other(operation: keras.Operation) -> Any:
        if id(operation) in absorbed:
            return RawIds(operation.lookup_table.key_dtype.name, name=operation.name)
        if vocabulary := absorbed.get(id(compared_with_zero(operation))):
            assert vocabulary.first_token is not None
            mask = IdMask(vocabulary.first_token)
            return lambda ids, _: mask(ids)
        return None

    small, copier = _copy(model, list(made), made, other)
    make_loadable(model, small, copier.replaced)
    copier.compile_copy(model)
    return small
