"""What layers that share codes need to know of the functional model that holds them.

Keras runs and rebuilds the nodes one at a time, so this extends the functions that do it. They
return what they did before.
"""

import collections
import contextvars
import functools
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import keras
from keras.src.models import cloning, functional
from keras.src.ops.function import Function
from keras.src.ops.symbolic_arguments import SymbolicArguments

from tensorflow_bhe._compat.keras_internals import _private

# They keep the size of the batch, and those that fail unless all their inputs have one size.
_KEEPING = {"Flatten", "Dropout", "SpatialDropout1D", "Squeeze", "Identity"}
_JOINING = {"Concatenate", "Stack"}


@dataclass
class _Run:
    model: Function
    # By the id of each symbolic tensor that has been computed, its value.
    values: dict[int, Any] = field(default_factory=dict)
    # For the layers, until the run ends.
    notes: dict[Any, Any] = field(default_factory=dict)


_run = contextvars.ContextVar[_Run | None]("run", default=None)
_rows: "weakref.WeakKeyDictionary[Function, dict[int, list[Any]]]" = weakref.WeakKeyDictionary()


@functools.cache
def follow_graphs() -> None:
    """Takes effect for the whole process. A second call does nothing."""
    stock_run = _private(Function, "_run_through_graph")
    stock_fill = _private(SymbolicArguments, "fill_in")

    @functools.wraps(stock_run)
    def run(model: Function, *args: Any, **kwargs: Any) -> Any:
        token = _run.set(_Run(model))
        try:
            return stock_run(model, *args, **kwargs)
        finally:
            _run.reset(token)

    @functools.wraps(stock_fill)
    def fill(arguments: SymbolicArguments, values: dict[int, Any]) -> Any:
        if (current := _run.get()) is not None:
            current.values = values
        return stock_fill(arguments, values)

    Function._run_through_graph, SymbolicArguments.fill_in = run, fill


def _rows_of(model: Function) -> dict[int, list[Any]]:
    """By the id of a layer, the calls whose batches must be as large as that of its last call."""
    nodes = [node for each in _private(model, "_nodes_by_depth").values() for node in each]
    users, makers = collections.defaultdict(list), dict[int, Any]()
    for node in nodes:
        makers |= dict.fromkeys(map(id, node.outputs), node)
        for tensor in node.input_tensors:
            users[id(tensor)].append(node)

    def kind(node: Any) -> str:
        cls = type(node.operation)
        return cls.__name__ if cls.__module__.startswith("keras.") else ""

    def joiner(node: Any) -> Any:
        for user in users[id(node.outputs[0])]:
            axis = getattr(user.operation, "axis", None)
            if kind(user) in _JOINING and axis and axis % len(user.outputs[0].shape):
                return user
            keeps = kind(user) in _KEEPING - {"Squeeze"} or (kind(user) == "Squeeze" and axis)
            if (keeps or type(user.operation) is keras.layers.Reshape) and (found := joiner(user)):
                return found
        return None

    def sliced(node: Any) -> Any:
        """The tensor that its input is some columns of."""
        maker = makers.get(id(node.input_tensors[0]))
        key = maker.arguments.args[-1] if maker and kind(maker) == "GetItem" else None
        takes_all = isinstance(key, tuple) and isinstance(key[0], slice) and key[0] == slice(None)
        return maker.input_tensors[0] if maker and takes_all else None

    rows = collections.defaultdict(list)
    for node in nodes:
        if len(node.input_tensors) == len(node.outputs) == 1 and hasattr(node.operation, "shared"):
            common = sliced(node)
            common = joiner(node) if common is None else common
            if common is not None:
                rows[id(common)].append(node)
    return {id(node.operation): row for row in rows.values() for node in row}


def side_by_side(layer: keras.Layer) -> tuple[list[tuple[keras.Layer, Any]], dict[Any, Any]]:
    """Calls of layers that have `shared` codes, whose inputs are ready and are of one batch size.

    One of them may be of `layer`. It also gives a dict that lasts until the model has run.
    """
    if (run := _run.get()) is None:
        return [], {}
    if run.model not in _rows:
        _rows[run.model] = _rows_of(run.model)
    calls = (
        (node.operation, id(node.input_tensors[0])) for node in _rows[run.model].get(id(layer), ())
    )
    return [(each, run.values[tensor]) for each, tensor in calls if tensor in run.values], run.notes


_rebuilt = contextvars.ContextVar[dict[Any, Any] | None]("rebuilt", default=None)


def _as_one_rebuilding(module: Any, name: str) -> None:
    stock = _private(module, name)

    @functools.wraps(stock)
    def rebuild(*args: Any, **kwargs: Any) -> Any:
        token = _rebuilt.set({} if _rebuilt.get() is None else _rebuilt.get())
        try:
            return stock(*args, **kwargs)
        finally:
            _rebuilt.reset(token)

    setattr(module, name, rebuild)


_as_one_rebuilding(functional, "functional_from_config")
_as_one_rebuilding(cloning, "_clone_functional_model")
_as_one_rebuilding(cloning, "_clone_sequential_model")


def rebuilt_once(identity: int, rebuild: Callable[[], keras.Layer]) -> keras.Layer:
    """Outside a .keras file, Keras would make an inner layer anew for each layer that holds it."""
    if (made := _rebuilt.get()) is None:
        return rebuild()
    if identity not in made:
        made[identity] = rebuild()
    return made[identity]
