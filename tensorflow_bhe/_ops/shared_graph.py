"""Keeps exports small and quick: all the layers that make the same ops call one function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import eager_mode, in_xla
from tensorflow_bhe._ops.dialects import Dialect, constants_made_once, dialect

Function = TypeVar("Function", bound=Callable[..., Any])


def _spec(tensor: tf.Tensor) -> tf.TensorSpec:
    shape = [None, *tensor.shape[1:]] if tensor.shape.rank else tensor.shape
    return tf.TensorSpec(shape, tensor.dtype)


def shared(function: Function) -> Function:
    """Traces `function` once for all calls that differ only in tensors' values and first sizes.

    Its other arguments must be hashable. It reads no variable.
    """

    @functools.lru_cache(maxsize=64)
    def traced(_: Dialect, arguments: tuple[Any, ...]) -> Any:
        def body(*tensors: tf.Tensor) -> Any:
            given = iter(tensors)
            with constants_made_once():
                return function(*(next(given) if _is_spec(x) else x for x in arguments))

        body.__name__ = function.__name__.strip("_")
        with tf.init_scope(), eager_mode(), tf.device(None):
            graph = tf.function(body, autograph=False)
            return graph.get_concrete_function(*filter(_is_spec, arguments))

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        if in_xla():
            return function(*arguments)
        specs = tuple(_spec(x) if tf.is_tensor(x) else x for x in arguments)
        return traced(dialect(), specs)(*filter(tf.is_tensor, arguments))

    return cast(Function, call)


def _is_spec(argument: Any) -> bool:
    return isinstance(argument, tf.TensorSpec)
