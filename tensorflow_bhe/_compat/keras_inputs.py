"""Notes what a model was given for each `keras.Input`, which Keras converts before any layer runs.

A layer cannot learn which model calls it, so this extends the three methods that convert a
model's input. They return what they did before, with a note on some of the tensors.
"""

import functools
from typing import Any, NamedTuple

import keras
import tensorflow as tf
from keras.src.models.functional import Functional

from tensorflow_bhe._compat.keras_internals import _private

_NOTE = "_bhe_model_input"
_FLOATS = "_bhe_floats"


class ModelInput(NamedTuple):
    name: str
    given: Any
    layout: str  # That the Input declares: "dense", "ragged" or "sparse".
    # The names of the layers whose results the model returns.
    last_layers: frozenset[str]

    @property
    def filled(self) -> bool:
        """Whether Keras made a SparseTensor dense."""
        return isinstance(self.given, tf.SparseTensor) and self.layout != "sparse"


def flat_values(tensor: Any) -> Any:
    if isinstance(tensor, tf.RaggedTensor):
        return tensor.flat_values
    return tensor.values if isinstance(tensor, tf.SparseTensor) else tensor


def model_input_of(values: tf.Tensor) -> ModelInput | None:
    """Of the outermost model, if nested ones passed the tensor on as it was."""
    return getattr(values, _NOTE, None)


def export_at_work(tensor: tf.Tensor) -> str | None:
    """Whether `tensor` is the dense argument that Keras made up for a ragged or sparse Input.

    It is "export" under `Model.export`, and "default" in the signature of `tf.saved_model.save`.
    """
    note = model_input_of(tensor)
    if not note or note.layout == "dense" or not tf.is_symbolic_tensor(note.given):
        return None
    if tensor.graph.name == "serving_default":
        return "default"
    specs = tf.nest.flatten(getattr(tensor.graph, "structured_input_signature", None))
    named = any(getattr(spec, "name", None) == note.name for spec in specs)
    return "export" if named and tensor.graph.name == "__call__" else None


def _note(model: keras.Model, declared: keras.KerasTensor, given: Any, converted: Any) -> None:
    values = flat_values(converted)
    given = getattr(flat_values(given), _FLOATS, given)
    if tf.is_symbolic_tensor(values):
        if model_input_of(values):
            return
    elif not isinstance(values, tf.Tensor) or values is flat_values(given):
        return  # An eager tensor of the caller's outlives this call.
    last = frozenset(getattr(model, "output_names", ()))
    layout = "ragged" if declared.ragged else "sparse" if declared.sparse else "dense"
    setattr(values, _NOTE, ModelInput(declared.name, given, layout, last))


@functools.cache
def note_model_inputs() -> None:
    """Takes effect for the whole process. A second call does nothing."""
    stock_autocast = keras.DTypePolicy.convert_input
    stock_convert = _private(Functional, "_convert_inputs_to_tensors")
    stock_adjust = _private(Functional, "_adjust_input_rank")

    @functools.wraps(stock_autocast)
    def autocast(policy: keras.DTypePolicy, x: Any, autocast: bool, dtype: Any) -> Any:
        """A Sequential model casts floats to its Input's type here, before the other two run."""
        result = stock_autocast(policy, x, autocast, dtype)
        if result is not x and "int" in str(dtype) and "float" in str(getattr(x, "dtype", "")):
            values = flat_values(result)
            if isinstance(values, tf.Tensor) and values is not flat_values(x):
                setattr(values, _FLOATS, x)
        return result

    @functools.wraps(stock_convert)
    def convert(model: keras.Model, inputs: list[Any]) -> Any:
        converted = stock_convert(model, inputs)
        for each in zip(model.inputs, inputs, converted, strict=False):
            _note(model, *each)
        return converted

    @functools.wraps(stock_adjust)
    def adjust(model: keras.Model, inputs: list[Any]) -> Any:
        adjusted = stock_adjust(model, inputs)
        if tf.executing_eagerly():  # A graph leads back to the note by itself.
            for before, after in zip(inputs, adjusted, strict=True):
                if note := model_input_of(before):
                    setattr(after, _NOTE, note)
        return adjusted

    keras.DTypePolicy.convert_input = autocast
    Functional._convert_inputs_to_tensors, Functional._adjust_input_rank = convert, adjust
