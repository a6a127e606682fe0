"""Keeps exports small and quick: all the layers that make the same ops call one function."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import eager_mode, in_xla
from tensorflow_bhe._ops.dialects import Dialect, constants_made_once, dialect
from tensorflow_bhe._ops.variable_rows import VariableRows

Function = TypeVar("Function", bound=Callable[..., Any])
_HANDLE, _COUNT = tf.TensorSpec([], tf.resource), tf.TensorSpec([], tf.int64)


def _spec(argument: Any) -> Any:
    if not (isinstance(argument, VariableRows) or tf.is_tensor(argument)):
        return argument
    shape = tf.TensorShape([None, *argument.shape[1:]] if argument.shape.rank else argument.shape)
    if isinstance(argument, VariableRows):
        return VariableRows(_HANDLE, _COUNT, argument.dtype, shape)
    return tf.TensorSpec(shape, argument.dtype)


def _inputs(arguments: tuple[Any, ...]) -> list[Any]:
    """The tensors among them, or the specs of those."""
    inner = ([x.handle, x.count] if isinstance(x, VariableRows) else [x] for x in arguments)
    return [x for each in inner for x in each if tf.is_tensor(x) or isinstance(x, tf.TensorSpec)]


def _filled(argument: Any, tensors: Iterator[tf.Tensor]) -> Any:
    if isinstance(argument, VariableRows):
        return replace(argument, handle=next(tensors), count=next(tensors))
    return next(tensors) if isinstance(argument, tf.TensorSpec) else argument


def shared(function: Function) -> Function:
    """Traces `function` once for all calls that differ only in tensors' values and first sizes.

    Its other arguments must be hashable. It reads no variable but its `VariableRows`.
    """

    @functools.lru_cache(maxsize=64)
    def traced(_: Dialect, arguments: tuple[Any, ...]) -> Any:
        def body(*tensors: tf.Tensor) -> Any:
            given = iter(tensors)
            with constants_made_once():
                return function(*(_filled(x, given) for x in arguments))

        body.__name__ = function.__name__.strip("_")
        with tf.init_scope(), eager_mode(), tf.device(None):
            graph = tf.function(body, autograph=False)
            return graph.get_concrete_function(*_inputs(arguments))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if in_xla():
            return function(*arguments)
        return traced(dialect(), tuple(map(_spec, arguments)))(*_inputs(arguments))

    return cast(Function, call)
