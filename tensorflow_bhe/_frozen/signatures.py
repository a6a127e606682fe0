"""The inputs that a built model is likely to take, so that it can be traced without data."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf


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
    return (tf.SparseTensorSpec if tensor.sparse else tf.TensorSpec)(tensor.shape, tensor.dtype)
