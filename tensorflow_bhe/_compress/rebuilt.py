"""Lets a compressed model of the user's own class load from a .keras file.

Loading runs that class's constructor, which makes the original embeddings again. So the copy gets
a subclass, whose config holds the original's and the layers to put in afterwards.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import own_layers
from tensorflow_bhe._frozen.copier import Copier

# Where each layer is in the one before it, from the outermost inwards.
Path = Sequence[str]


def _at(layer: keras.Layer, path: Path) -> keras.Layer:
    for place in path:
        layer = own_layers(layer)[place]
    return layer


def _paths(layer: keras.Layer, replaced: Mapping[int, Any], seen: set[int]) -> Iterator[list[str]]:
    """One for each replaced layer. A layer may also hold its own owner."""
    seen.add(id(layer))
    for place, inner in own_layers(layer).items():
        if id(inner) in seen:
            continue
        if id(inner) in replaced:
            seen.add(id(inner))
            yield [place]
        else:
            yield from ([place, *path] for path in _paths(inner, replaced, seen))


def _load(cls: Any, config: dict[str, Any]) -> keras.Layer:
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
    made = Copier(lambda value: by_id.get(id(value)), to_train=True)(layer)
    _give_subclass(made, original, paths)
    return made


def _register(cls: type) -> None:
    """Any class of this name loads any such config."""
    keras.saving.register_keras_serializable("tensorflow_bhe", "Rebuilt")(cls)


_register(type("Rebuilt", (keras.layers.Layer,), {"from_config": classmethod(_load)}))


def _give_subclass(
    made: keras.Layer, original: dict[str, Any] | Exception, paths: Sequence[Path]
) -> None:
    own_class = type(made)

    def own_config(layer: keras.Layer) -> dict[str, Any]:
        try:
            return dict(keras.saving.serialize_keras_object(own_class.get_config(layer)))
        except Exception:  # It may ask the old layers for what the new ones lack.
            return {}

    def get_config(self: keras.Layer) -> dict[str, Any]:
        if isinstance(original, Exception):
            raise original
        layers = keras.saving.serialize_keras_object([_at(self, path) for path in paths])
        # The new layers may have spoilt some entries, so only those that have changed since count.
        changed = {key: x for key, x in own_config(self).items() if x != at_first.get(key)}
        current = original | {"config": original["config"] | changed}
        return {"original": current, "paths": paths, "layers": layers}

    def reduce(self: keras.Layer) -> Any:
        """Pickle could not find the subclass, whose method Keras would name."""
        method, arguments = keras.Layer.__reduce__(self)
        return getattr(keras.Layer, method.__name__), arguments

    members = {"get_config": get_config, "from_config": classmethod(_load), "__reduce__": reduce}
    subclass = type(own_class.__name__, (own_class,), {**members, "__module__": __name__})
    _register(subclass)
    object.__setattr__(made, "__class__", subclass)
    at_first = own_config(made)


def make_loadable(layer: keras.Layer, made: keras.Layer, replaced: Mapping[int, Any]) -> None:
    """`made` is the copy of `layer`, and `replaced` has the id of each layer that differs in it."""
    if id(layer) in replaced or type(made).__module__ == __name__ != type(layer).__module__:
        return
    module = type(layer).__module__
    if module != __name__ and module.partition(".")[0] in ("keras", "tensorflow_bhe"):
        # Their configs hold their layers.
        copies = own_layers(made)
        for place, inner in own_layers(layer).items():
            make_loadable(inner, copies[place], replaced)
    elif paths := list(_paths(layer, replaced, set())):
        original: dict[str, Any] | Exception
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                original = keras.saving.serialize_keras_object(layer)
            original.pop("compile_config", None)  # type: ignore[union-attr]
        except Exception as error:  # It could not be saved before either, and saving will say why.
            original = error.with_traceback(None)
        _give_subclass(made, original, paths)
