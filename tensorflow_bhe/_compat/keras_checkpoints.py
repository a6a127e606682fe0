"""Lets a `tf.train.Checkpoint` find the layers that a model keeps in lists and dicts.

Keras wraps those containers in classes that TensorFlow does not follow, and a layer cannot learn
who holds it. So this extends a method of all layers, which changes only those that hold ours.
"""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import keras
from keras.src.utils import tracking

from tensorflow_bhe._compat.base_layer import BaseLayer
from tensorflow_bhe._compat.keras_internals import _private


def _holds_an_embedding(layer: keras.Layer) -> bool:
    return any(isinstance(each, BaseLayer) for each in layer._flatten_layers())


def _contents(path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The layers and weights in `value`. Checkpoints record these paths."""
    if isinstance(value, keras.Layer | keras.Variable):
        yield path, value
    elif isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _contents(f"{path}/{key}", each)
    elif isinstance(value, set):
        for each in value:
            if isinstance(each, keras.Layer) and _holds_an_embedding(each):
                raise ValueError(
                    f'a checkpoint cannot find "{each.name}" in the set {path}, which has no '
                    "order; use a list or a dict"
                )


def _containers(layer: keras.Layer) -> dict[str, Any]:
    found = {
        name: value
        for name, value in vars(layer).items()
        if type(value).__module__ == tracking.__name__ or isinstance(value, tuple)
    }
    # These are Keras's and TensorFlow's own records of the same layers.
    found = {name: x for name, x in found.items() if name != "_layers" and name[:6] != "_self_"}
    if isinstance(layer, keras.Sequential):
        found["layers"] = layer.layers  # Unlike `_layers`, building does not shift these.
    return found


@functools.cache
def checkpoint_containers() -> None:
    """Takes effect for the whole process. A second call does nothing."""
    stock = _private(keras.Layer, "_trackable_children")

    @functools.wraps(stock)
    def children(layer: keras.Layer, save_type: str = "checkpoint", **kwargs: Any) -> Any:
        found = stock(layer, save_type, **kwargs)
        if save_type != "checkpoint" or not _holds_an_embedding(layer):
            return found
        containers = _containers(layer).items()
        return {**found, **{path: x for item in containers for path, x in _contents(*item)}}

    keras.Layer._trackable_children = children
