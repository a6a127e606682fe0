"""Lets a copy of a layer or model of the user's own class load from a .keras file.

Loading runs that class's constructor, which makes the original embeddings again. So the copy is of
a subclass, whose config holds the original's config and the layers to put in afterwards.
"""

import functools
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import own_layers, save_by_name

_SAVED_NAME = "tensorflow_bhe>Rebuilt"
# Where each layer is in the one before it, from the outermost inwards.
Path = list[str]
Config = dict[str, Any]
Load = Callable[[Config], keras.Layer]


@dataclass(frozen=True)
class _Record:
    original: Config | str  # Or why the original has no config.
    paths: list[Path]
    # The copy's own config when it was made.
    at_first: Config


def paths_in(layer: keras.Layer, replacement: Callable[[keras.Layer], Any]) -> list[Path]:
    """One for each layer that has a `replacement`, unless `layer`'s config would hold it anyway."""
    seen = {id(layer)}  # A layer may also hold its own owner.

    def search(owner: keras.Layer) -> Iterator[Path]:
        for place, inner in own_layers(owner).items():
            if id(inner) not in seen:
                seen.add(id(inner))
                below = search(inner) if replacement(inner) is None else [[]]
                yield from ([place, *path] for path in below)

    package = type(layer).__module__.partition(".")[0]
    return [] if package in ("keras", "tensorflow_bhe") else list(search(layer))


def _at(layer: keras.Layer, path: Path) -> keras.Layer:
    for place in path:
        layer = own_layers(layer)[place]
    return layer


def record_original(made: keras.Layer, layer: keras.Layer, paths: list[Path]) -> None:
    """`made` is the copy of `layer`, and of its `subclass_of`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if earlier := vars(layer).get("_bhe_record"):
                original = _current_original(layer)
                paths = [*earlier.paths, *(path for path in paths if path not in earlier.paths)]
            else:
                original = keras.saving.serialize_keras_object(layer)
                original.pop("compile_config", None)
            record = _Record(original, paths, _own_config(made))
    except Exception as error:  # The original could not be saved either, and saving will say why.
        record = _Record(str(error), paths, {})
    vars(made)["_bhe_record"] = record


def _own_config(layer: keras.Layer) -> Config:
    try:
        return dict(keras.saving.serialize_keras_object(type(layer).__base__.get_config(layer)))  # type: ignore[union-attr]
    except Exception:  # It may ask the old layers for what the new ones lack.
        return {}


def _current_original(layer: keras.Layer) -> Config:
    record: _Record = layer._bhe_record
    if isinstance(record.original, str):
        raise NotImplementedError(
            f'"{layer.name}" cannot be saved, as its original has no config: {record.original}'
        )
    # The new layers may have spoilt some entries, so only those that have changed since count.
    config = record.original["config"]
    changed = {
        key: value
        for key, value in _own_config(layer).items()
        if key in config and value != record.at_first.get(key)
    }
    return record.original | {"config": config | changed, "build_config": layer.get_build_config()}


def _get_config(self: keras.Layer) -> Config:
    paths = self._bhe_record.paths
    layers = keras.saving.serialize_keras_object([_at(self, path) for path in paths])
    original = _current_original(self)
    return {"original": original, "paths": paths, "layers": layers, "trainable": self.trainable}


def _reduce(self: keras.Layer) -> Any:
    """Pickle could not find the subclass, whose method Keras would name."""
    method, arguments = keras.Layer.__reduce__(self)
    return getattr(keras.Layer, method.__name__), arguments


@functools.cache
def subclass_of(cls: type, load: Load) -> type:
    """It has the name of `cls`, by which a .keras file finds a layer's weights."""
    if vars(cls).get("get_config") is _get_config:
        return cls
    members = {"get_config": _get_config, "from_config": staticmethod(load), "__reduce__": _reduce}
    subclass = type(cls.__name__, (cls,), {**members, "__module__": cls.__module__})
    save_by_name(subclass, _SAVED_NAME)
    return subclass


def register(load: Load) -> None:
    """Has Keras call `load` with the config of any such subclass."""
    loader = type("Rebuilt", (keras.Layer,), {"from_config": staticmethod(load)})
    keras.saving.get_custom_objects()[_SAVED_NAME] = loader


def original_and_replacements(config: Config) -> tuple[keras.Layer, dict[int, keras.Layer]]:
    """A new layer of the user's class, and by their ids what its inner layers are to become."""
    original, paths = config["original"], config["paths"]
    unbuilt = {key: each for key, each in original.items() if not key.endswith("_config")}
    layer = keras.saving.deserialize_keras_object(unbuilt)
    try:
        olds = [_at(layer, path) for path in paths]
    except KeyError:  # It makes some of its layers when it is built, and those at full size.
        layer.build_from_config(original["build_config"])
        olds = [_at(layer, path) for path in paths]
    news = keras.saving.deserialize_keras_object(config["layers"])
    by_id = dict(zip(map(id, olds), news, strict=True))
    for old, new in zip(olds, news, strict=True):
        # The owner may also hold a dynamic layer's variable by itself.
        by_id |= {id(old.variable): new.variable} if hasattr(new, "variable") else {}
    return layer, by_id
