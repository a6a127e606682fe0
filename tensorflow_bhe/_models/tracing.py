"""Tracing a copy, to see what its code does: on which inputs, and what it must not read."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import keras
import tensorflow as tf


class SharedWeightError(Exception):
    """It is no ValueError on its way out of the model, so that it is not blamed on the data."""

    def __init__(self, weight: keras.Variable) -> None:
        super().__init__(
            f'the model reaches its weight "{weight.path}" by a global name, so a copy would still '
            "read the original's; keep the layer in an attribute, and call it through self"
        )


def weights_read(traced: Any, weights: Iterable[keras.Variable]) -> list[keras.Variable]:
    read = set(map(id, traced.variables))
    return [weight for weight in weights if id(weight.value) in read]


def check_stands_apart(traced: Any, originals: Iterable[keras.Variable]) -> None:
    for weight in weights_read(traced, originals):
        raise SharedWeightError(weight)


def likely_inputs(layer: keras.Layer) -> Iterator[Any]:
    """Of a subclassed model, Keras remembers the shapes of the inputs but not their types."""
    if getattr(layer, "inputs", None):
        graph = layer if isinstance(layer, keras.Function) else None
        yield keras.tree.map_structure(_spec, graph.input if graph else layer.inputs[0])
    elif shapes := (layer.get_build_config() or {}).get("input_shape"):
        for dtype in ("int64", "float32", "string"):
            spec = functools.partial(tf.TensorSpec, dtype=dtype)
            yield keras.tree.map_shape_structure(spec, shapes)


def _spec(tensor: keras.KerasTensor) -> tf.TypeSpec:
    if getattr(tensor, "ragged", False):
        return tf.RaggedTensorSpec(tensor.shape, tensor.dtype)
    if tensor.sparse:
        return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
    return tf.TensorSpec(tensor.shape, tensor.dtype, tensor.name)
