"""Lets a copy of a layer or model of the user's own class load from a .keras file.

Loading runs that class's constructor, which makes the original embeddings again. So the copy is of
a subclass, whose config holds the original's config and the layers to put in afterwards.
"""

import functools
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import all_layers, own_layers, save_by_name, shared_config
from tensorflow_bhe._models import blanks, hosts
from tensorflow_bhe._models.blanks import Config, Path
from tensorflow_bhe._models.replaceable import has_own_build

_SAVED_NAME = "tensorflow_bhe>Rebuilt"
Load = Callable[[Config], keras.Layer]


@dataclass(frozen=True)
class _Record:
    original: Config | str  # Or why the original has no config.
    paths: list[Path]
    # The hash of each entry of the copy's own config when it was made.
    at_first: dict[str, int]
    # The attributes that a load makes from blanks.
    dropped: list[Path]


def paths_in(
    layer: keras.Layer, replacement: Callable[[keras.Layer], Any], grafts: Mapping[int, hosts.Graft]
) -> list[Path]:
    """One for each new layer, unless `layer`'s config would hold it anyway."""
    seen = {id(layer)}  # A layer may also hold its own owner.

    def search(owner: keras.Layer) -> Iterator[Path]:
        yield from ([name] for name in grafts.get(id(owner), ()))
        for place, inner in own_layers(owner).items():
            if id(inner) not in seen:
                seen.add(id(inner))
                below = search(inner) if replacement(inner) is None else [[]]
                yield from ([place, *path] for path in below)

    is_stock = type(layer).__module__.partition(".")[0] in ("keras", "tensorflow_bhe")
    return [] if is_stock and id(layer) not in grafts else list(search(layer))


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
                original, dropped = _current_original(layer), earlier.dropped
                paths = [*earlier.paths, *(path for path in paths if path not in earlier.paths)]
            else:
                original = hosts.config_of(layer)
                original.pop("compile_config", None)
                classes = {
                    keras.saving.get_registered_name(type(x)): type(x) for x in all_layers(layer)
                }
                with keras.saving.custom_object_scope(classes):
                    built = "build_config" in original and has_own_build(layer)
                    make = functools.partial(_skeleton, paths=paths, built=built)
                    original, dropped = blanks.without_arrays(original, paths, make)
            hashes = {key: hash(repr(value)) for key, value in _own_config(made).items()}
            record = _Record(original, paths, hashes, dropped)
    except Exception as error:  # The original could not be saved either, and saving will say why.
        record = _Record(str(error), paths, {}, [])
    vars(made)["_bhe_record"] = record


def arrays_in_config(layer: keras.Layer) -> list[list[int]]:
    """The shapes of the long arrays that the config of the copy `layer` still has."""
    original = getattr(vars(layer).get("_bhe_record"), "original", None)
    return blanks.shapes_of_arrays(original) if isinstance(original, dict) else []


def resume_record(made: keras.Layer, config: Config) -> None:
    """For a copy that was loaded from `config`."""
    dropped = config.get("dropped", [])
    vars(made)["_bhe_record"] = replace(
        made._bhe_record, original=config["original"], dropped=dropped
    )
    for *path, name in dropped:
        owner = _at(made, path)
        vars(owner)[name] = blanks.Dropped(owner.name, name)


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
        if key in config and hash(repr(value)) != record.at_first.get(key)
    }
    return record.original | {"config": config | changed, "build_config": layer.get_build_config()}


def _get_config(self: keras.Layer) -> Config:
    """A layer that an earlier path leads to as well is given by the number of that path."""
    record: _Record = self._bhe_record
    layers = [_at(self, path) for path in record.paths]
    firsts = [layers.index(layer) for layer in layers]
    entries = [shared_config(layers[x]) if x == number else x for number, x in enumerate(firsts)]
    return {
        "original": _current_original(self),
        "paths": record.paths,
        "layers": entries,
        "trainable": self.trainable,
        "dropped": record.dropped,
    }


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


def _is_graft(layer: keras.Layer, path: Path) -> bool:
    return path[-1] in hosts.matrices_of(_at(layer, path[:-1]))


def _skeleton(original: Config, paths: list[Path], built: bool) -> keras.Layer:
    """A new layer of the user's class. Unless it must be, it is not built, and so has no table."""
    unbuilt = {key: each for key, each in original.items() if not key.endswith("_config")}
    layer = keras.saving.deserialize_keras_object(unbuilt)
    try:
        for path in paths:
            _at(layer, path[:-1] if _is_graft(layer, path) else path)
    except KeyError:  # It makes some of its layers when it is built.
        built = True
    if built:
        layer.build_from_config(original["build_config"])
    return layer


def original_and_replacements(
    config: Config, built: bool
) -> tuple[keras.Layer, dict[int, Any], dict[int, dict[str, keras.Layer]]]:
    """A `_skeleton`, what its layers and matrices are to become, and its grafts, each by id."""
    paths = config["paths"]
    layer = _skeleton(blanks.filled(config["original"]), paths, built)
    news = keras.saving.deserialize_keras_object(config["layers"])
    news = [news[each] if isinstance(each, int) else each for each in news]
    by_id: dict[int, Any] = {}
    grafts: dict[int, dict[str, keras.Layer]] = {}
    for path, new in zip(paths, news, strict=True):
        if _is_graft(layer, path):
            old, graft = _at(layer, path[:-1]), {path[-1]: new}
            grafts[id(old)] = grafts.get(id(old), {}) | graft
            by_id |= hosts.views_by_matrix(old, graft)
            continue
        by_id[id(old := _at(layer, path))] = new
        if hasattr(new, "variable"):  # The owner may also hold a dynamic layer's variable.
            by_id[id(old.variable)] = new.variable
        elif isinstance(old, keras.layers.Embedding) and hasattr(new, "embeddings"):
            by_id |= hosts.views_by_matrix(old, {hosts.CODES: new})
    return layer, by_id, grafts
