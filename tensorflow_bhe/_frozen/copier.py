"""A deep copy of Keras layers in which some are replaced.

`keras.models.clone_model` refuses subclassed models, and `copy.deepcopy` of a layer saves and loads
it. This follows attributes, containers, bound methods and closures, and shares all else.
"""

import copy
import functools
import sys
import types
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat import keras_models
from tensorflow_bhe.layers._row_settings import RowSettings
from tensorflow_bhe.layers._table_owner import TableOwner
from tensorflow_bhe.layers._table_reader import TableVariable


class Copier:
    """`replace` is offered each layer, operation and variable, and gives None to have it copied."""

    def __init__(self, replace: Callable[[Any], Any], to_train: bool = False) -> None:
        self._replace, self._to_train = replace, to_train
        # By identity. The original is kept so that its id is not used again.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self.copied_layers: list[keras.Layer] = []
        self.replaced: dict[int, Any] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str | bytes | int):  # A vocabulary has millions.
            return value
        if id(value) not in self._copies:
            self._note(value, self._copy(value))
        return self._copies[id(value)][1]

    def counterparts(self, weight: keras.Variable) -> list[keras.Variable]:
        """Its copy or, if its layer was not copied weight by weight, those of the new layer."""
        if id(weight) in self._copies:
            return [self(weight)]
        layers = (pair for pair in self._copies.values() if isinstance(pair[0], keras.Layer))
        owners = [(old, new) for old, new in layers if any(x is weight for x in old.weights)]
        return list(min(owners, key=lambda pair: len(pair[0].weights))[1].trainable_weights)

    def compile_copy(self, model: keras.Layer, **changes: Any) -> None:
        """If `model` is compiled, so is its copy, with an optimizer and metrics of its own."""
        if not getattr(model, "compiled", False):
            return
        arguments = keras_models.compile_arguments(model)
        own = {name: self(each) for name, each in arguments.items() if "metrics" in name}
        if "optimizer" not in changes:
            own["optimizer"] = keras_models.new_optimizer_like(model, self.counterparts)
        keras_models.compile_like(self(model), model, **own | changes)

    def _note(self, value: Any, made: Any) -> Any:
        """Called before the parts of `made` are copied, since they may lead back to it."""
        self._copies[id(value)] = value, made
        return made

    def _copy(self, value: Any) -> Any:
        offered = isinstance(value, keras.Operation | keras.Variable | tf.Variable)
        if offered and (made := self._replace(value)) is not None:
            self.replaced[id(value)] = made
            return made
        if isinstance(value, keras.layers.InputLayer):
            return type(value).from_config(value.get_config())
        if self._to_train and isinstance(value, TableOwner | RowSettings | TableVariable):
            return self._embedding(value)
        if isinstance(value, keras.Layer):
            return self._layer(value)
        if isinstance(value, keras.Metric):
            made = self._note(value, object.__new__(type(value)))
            keras_models.fill_metric(made, value, self)
            return made
        if isinstance(value, keras.Operation):
            made = copy.copy(value)
            keras.Operation.__init__(made, name=value.name)  # Takes it out of the old graph.
            return made
        if isinstance(value, keras.Variable):
            return keras_models.copy_variable(value, self._to_train)
        if isinstance(value, tf.Variable):
            return tf.Variable(
                tf.convert_to_tensor(value), trainable=self._to_train and value.trainable
            )
        if isinstance(value, keras.random.SeedGenerator):
            made = copy.copy(value)
            made.state = self(value.state)
            return made
        if isinstance(value, list | tuple | set | dict):
            return self._container(value)
        return self._callable(value)

    def _container(self, value: Any) -> Any:
        if isinstance(value, tuple):
            items = [self(item) for item in value]
            return value._make(items) if hasattr(value, "_make") else type(value)(items)
        made = self._note(value, keras_models.empty_like(value))
        if isinstance(value, dict):
            made.update({self(key): self(item) for key, item in value.items()})
        else:
            (made.extend if isinstance(value, list) else made.update)(map(self, value))
        return made

    def _callable(self, value: Any) -> Any:
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, tf.types.experimental.PolymorphicFunction):
            return tf.function(self(value.python_function), value.input_signature)
        if not isinstance(value, types.FunctionType) or self._can_share(value):
            return value
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        made = types.FunctionType(value.__code__, value.__globals__, closure=cells)
        vars(self._note(value, made)).update(self(vars(value)))
        made.__defaults__ = self(value.__defaults__)
        made.__kwdefaults__ = self(value.__kwdefaults__)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            if original != types.CellType():  # It is not empty.
                cell.cell_contents = self(original.cell_contents)
        return made

    def _can_share(self, function: types.FunctionType) -> bool:
        """Keras saves a function such as `relu` by name, which would not lead back to a copy."""
        defaults = tf.nest.flatten([function.__defaults__, function.__kwdefaults__])
        named = getattr(sys.modules.get(function.__module__), function.__name__, None) is function
        return (named or not function.__closure__) and all(self(each) is each for each in defaults)

    def _embedding(self, layer: keras.Layer) -> keras.Layer:
        """This package's layers keep state outside their attributes, which their weights carry."""
        made = type(layer).from_config(layer.get_config())
        if layer.built:
            made.build(None)
            made.set_weights(layer.get_weights())
        return made

    def _layer(self, layer: keras.Layer) -> keras.Layer:
        kind: Any = type(layer)
        made = self._note(layer, kind.__new__(kind))
        keras_models.fill_copy(made, layer, self)
        self.copied_layers.append(made)
        return made
