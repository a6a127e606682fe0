"""Takes long arrays out of the config of a user's class, where only replaced layers need them.

A pretrained matrix or a vocabulary that was an argument of the constructor would otherwise stay in
the file. A *blank* stands for such an array, and loads as filler of the same shape. Whether that is
safe is found by a trial: the class is made with each config, and the two objects are compared.
"""

import abc
import dataclasses
import json
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import keras
import numpy as np

from tensorflow_bhe._compat.keras_models import (
    all_layers,
    graph_constants,
    is_graph,
    own_attributes,
    own_layers,
)
from tensorflow_bhe._models.hosts import CODES, REVERSE_CODES
from tensorflow_bhe._models.replaceable import is_library, users_classes

Config = dict[str, Any]
# Where each layer is in the one before it, from the outermost inwards.
Path = list[str]

_BLANK, _FEWEST_VALUES = "tensorflow_bhe>blank", 256
# Filler for a vocabulary must be distinct, and must not be a usual mask token.
_FIRST_INTEGER = 2**20
_MAKING = {"__init__", "get_config", "from_config"}


def _arrays(config: Any) -> Iterator[list[Any]]:
    if isinstance(config, list) and _description(config):
        yield config
    elif isinstance(config, dict | list):
        for each in config.values() if isinstance(config, dict) else config:
            yield from _arrays(each)


def _description(array: list[Any]) -> Config | None:
    """None unless it is a long vector of numbers or strings, or a large matrix of floats."""
    rows = array if array and isinstance(array[0], list) else [array]
    if len(rows) * len(rows[0]) < _FEWEST_VALUES:
        return None
    if any(not isinstance(row, list) or len(row) != len(rows[0]) for row in rows):
        return None
    kinds = {kind.__name__ for row in rows for kind in set(map(type, row))}
    if kinds not in ([{"float"}] if rows is array else [{"float"}, {"int"}, {"str"}]):
        return None
    return {"kind": kinds.pop(), "shape": [len(array), len(rows[0])][: 1 + (rows is array)]}


def _mapped(config: Any, change: Callable[[Any], Any]) -> Any:
    if (changed := change(config)) is not None:
        return changed
    if isinstance(config, dict):
        return {key: _mapped(each, change) for key, each in config.items()}
    return [_mapped(each, change) for each in config] if isinstance(config, list) else config


def _blanked(config: Config, arrays: list[list[Any]]) -> Any:
    blanks = {id(array): {_BLANK: _description(array)} for array in arrays}
    return _mapped(config, lambda value: blanks.get(id(value)))


def filled(config: Config) -> Any:
    def filler(value: Any) -> Any:
        if not (isinstance(value, dict) and _BLANK in value):
            return None
        count, *width = value[_BLANK]["shape"]
        if value[_BLANK]["kind"] == "float":
            return [[0.0] * width[0] if width else 0.0] * count
        numbers = range(_FIRST_INTEGER, _FIRST_INTEGER + count)
        return list(numbers if value[_BLANK]["kind"] == "int" else map(str, numbers))

    return _mapped(config, filler)


def without_arrays(
    config: Config, paths: list[Path], make: Callable[[Config], keras.Layer]
) -> tuple[Config, list[Path]]:
    """Also the attributes that then hold filler. `paths` lead to the layers that are replaced."""
    if not (arrays := list(_arrays(config["config"]))):
        return config, []
    best: tuple[Config, list[Path]] = config, []
    chosen: list[list[Any]] = []
    for more in [arrays, *([each] for each in arrays if len(arrays) > 1)]:
        blanked = _blanked(config, chosen + more)
        try:
            full, thin = make(config), make(filled(blanked))
            differing = list(_differences(full, thin, [], paths))
        except Exception:  # The constructor may also refuse the filler, in any way.
            continue
        if not _names_in_use(full) & {path[-1] for path in differing}:
            best, chosen = (blanked, differing), chosen + more
        if len(chosen) == len(arrays):
            break
    return best


def _differences(full: Any, thin: Any, path: Path, replaced: list[Path]) -> Iterator[Path]:
    """It raises for what cannot be compared, and for a difference that a library's code may use."""
    inner, others = own_layers(full), own_layers(thin)
    is_host = [*path, CODES] in replaced or [*path, REVERSE_CODES] in replaced
    if is_host or users_classes(full):
        theirs = own_attributes(thin)
        for name, value in own_attributes(full).items():
            if value is not theirs[name] and _text(value) != _text(theirs[name]):
                yield [*path, name]
    elif not (inner and is_graph(full)) and _text(_unnamed(full)) != _text(_unnamed(thin)):
        raise ValueError(path)
    if _text(graph_constants(full)) != _text(graph_constants(thin)):
        raise ValueError(path)
    for place in inner.keys() | others.keys():
        if [*path, place] not in replaced:
            yield from _differences(inner[place], others[place], [*path, place], replaced)


def _text(value: Any) -> str:
    """Layers are compared apart, and weights come from the file."""

    def plain(each: Any) -> Any:
        if isinstance(each, keras.Layer | keras.Variable):
            return str(getattr(each, "shape", "a layer"))
        if isinstance(each, dict):
            return {str(key): _mapped(x, plain) for key, x in each.items()}
        if isinstance(each, tuple | set):
            return _mapped(list(each), plain)
        if isinstance(each, types.FunctionType):
            return [each.__qualname__, plain((_captured(each), each.__kwdefaults__))]
        if hasattr(each, "get_config"):
            return plain(_unnamed(each))
        if hasattr(each, "__array__"):
            return np.asarray(each).tolist()
        return plain(vars(each)) if dataclasses.is_dataclass(each) else None

    return json.dumps(_mapped(value, plain))


def _unnamed(value: Any) -> Config:
    """Its config without its name, which Keras may have made up and numbered."""
    return {key: each for key, each in value.get_config().items() if key != "name"}


def _captured(function: types.FunctionType) -> list[Any]:
    cells = (cell for cell in function.__closure__ or () if cell != types.CellType())
    return [*(cell.cell_contents for cell in cells), *(function.__defaults__ or ())]


def _names_in(code: types.CodeType, own: bool = True) -> Iterator[str]:
    """Without `own`, only those in the functions that it defines."""
    yield from code.co_names if own else ()
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _names_in(each)
        elif own and isinstance(each, str):
            yield each


def _names_in_use(layer: keras.Layer) -> set[str]:
    """All that the user's code mentions where it can run once the layer is made."""
    found: set[str] = set()
    waiting: list[Any] = []
    for each in all_layers(layer):
        done = _MAKING | ({"build"} if each.built else set())
        for name, member in (x for cls in users_classes(each) for x in vars(cls).items()):
            if name not in done:
                waiting.append(member)
            elif isinstance(member, types.FunctionType):
                found.update(_names_in(member.__code__, own=False))
        waiting += own_attributes(each).values()
        if users_classes(each) and not (is_graph(each) or isinstance(each, keras.layers.Embedding)):
            # It may extend one of Keras's layers, which reads attributes of its own.
            extended = set(type(each).__mro__) - {*users_classes(each), *keras.Model.__mro__}
            found.update(own_attributes(each) if extended - {abc.ABC} else ())
    seen = {}
    while waiting:
        member = waiting.pop()
        for holder in ("fget", "func", "__func__", "__wrapped__"):
            if callable(member) or hasattr(type(member), "__get__"):
                member = getattr(member, holder, member)
        if isinstance(member, types.FunctionType) and id(member) not in seen:
            seen[id(member)] = member
            waiting += _captured(member)
            if not is_library(member.__module__):
                found.update(names := list(_names_in(member.__code__)))
                waiting += map(member.__globals__.get, names)
    return found


def shapes_of_arrays(config: Config) -> list[list[int]]:
    return [(_description(array) or {})["shape"] for array in _arrays(config)]


class Dropped:
    """Stands in a loaded layer for an attribute that was made from filler."""

    def __init__(self, layer: str, name: str) -> None:
        self._message = (
            f'.{name} of "{layer}" was not saved, as only its compressed layers needed it; take it '
            "from the original model, or for a vocabulary pass keep_vocabularies=True to compress"
        )

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(self._message)

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(name if name.startswith("_") else self._message)

    __len__ = __iter__ = __getitem__ = __contains__ = __call__ = __array__ = _refuse
