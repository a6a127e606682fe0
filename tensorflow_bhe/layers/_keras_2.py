"""How this package's layers take part in a model of Keras 2, which knows nothing of Keras 3's."""

import functools
import itertools
from collections.abc import Callable
from typing import Any, NoReturn

import keras
import tensorflow as tf

from tensorflow_bhe._compat import keras_2_internals as keras_2
from tensorflow_bhe._compat.base_layer import for_keras_2
from tensorflow_bhe._training.weights import Anchor

_PREFIX = "_bhe_embedding_"


def join_calling_model(embedding: keras.Layer) -> None:
    """If a layer of Keras 2 is reading `embedding`, makes that layer train and save it."""
    if (owner := keras_2.calling_layer()) is None:
        return
    joined = [each[0] for name, each in vars(owner).items() if name.startswith(_PREFIX)]
    if any(each is embedding for each in joined):
        return
    for weight in embedding.trainable_weights:
        if not isinstance(weight, Anchor) and (weight.regularizer or weight.constraint):
            raise ValueError(
                f'Keras 2 would ignore the regularizer or constraint of "{embedding.name}"; drop '
                "it, or use bhe.get_dynamic_dimension_embedding_variable"
            )
    name = f"{_PREFIX}{len(joined)}"
    keras_2.add_weights(owner, name, embedding, for_keras_2(embedding.weights))


def refuse_symbolic(layer: keras.Layer, arguments: Any) -> None:
    if keras_2.has_symbolic_tensor(arguments):
        raise TypeError(
            f'"{layer.name}" is a layer of Keras 3, but got a symbolic tensor of Keras 2. Build '
            "the model with `import keras`, or use bhe.get_dynamic_dimension_embedding_variable "
            "or bhe.sparse_column_with_dynamic_dimension_embedding, with bhe.legacy_optimizer"
        )


@functools.cache
def _lookup_class() -> Any:
    class TableLookup(keras_2.keras_2().layers.Layer):  # type: ignore[misc]
        def __init__(self, function: Callable[[Any], Any]) -> None:
            super().__init__(autocast=False)
            self._function = function

        def call(self, inputs: Any) -> Any:
            return self._function(inputs if isinstance(inputs, list | tuple) else [inputs])

        def get_config(self) -> NoReturn:
            raise NotImplementedError(
                "a table has no config in Keras 2, so its model can be neither cloned nor saved as "
                ".keras or .h5; save a SavedModel or a TensorFlow checkpoint"
            )

    return TableLookup


def also_symbolic(function: Callable[..., Any]) -> Any:
    """Lets `function` take symbolic tensors of Keras 2, by calling it in a layer of Keras 2."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        given = args, kwargs
        if not keras_2.has_symbolic_tensor(given):
            return function(*args, **kwargs)
        flat = tf.nest.flatten(given)
        symbolic = list(map(keras_2.is_symbolic, flat))

        def with_tensors(tensors: list[Any]) -> Any:
            real = iter(tensors)
            filled = [next(real) if each else x for x, each in zip(flat, symbolic, strict=True)]
            args, kwargs = tf.nest.pack_sequence_as(given, filled)
            return function(*args, **kwargs)

        # A loaded model passes a list of one tensor as that tensor.
        first, *others = itertools.compress(flat, symbolic)
        return _lookup_class()(with_tensors)([first, *others] if others else first)

    return call
