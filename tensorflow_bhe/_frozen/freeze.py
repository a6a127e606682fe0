import functools
import warnings
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import add_constant_loss, all_layers, regularization_of
from tensorflow_bhe._compat.tf_internals import op_names
from tensorflow_bhe._frozen.adaptive import FrozenAdaptiveEmbedding
from tensorflow_bhe._frozen.frozen_layer import FrozenLayer
from tensorflow_bhe._frozen.hashed import FrozenHashedEmbedding
from tensorflow_bhe._frozen.learned import FrozenLearnedCodeEmbedding
from tensorflow_bhe._frozen.table import FrozenDynamicEmbedding, FrozenVariable
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._models.compiling import compile_for_serving
from tensorflow_bhe._models.copier import Copier
from tensorflow_bhe._models.tracing import SharedWeightError, check_stands_apart, likely_inputs
from tensorflow_bhe.layers import AdaptiveEmbedding, DynamicDimensionEmbedding, LearnedCodeEmbedding
from tensorflow_bhe.layers._absorbed_lookup import RawIds
from tensorflow_bhe.layers._coded_layers import (
    CodedDynamicEmbedding,
    CodedHashedEmbedding,
    CodedVariable,
)
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding
from tensorflow_bhe.layers._target import TARGETS

# Those that hold no state, and read no table that is still training.
_NATIVE_OPS = {
    "BheFrozenLookup",
    "BheLookup",
    "BheStringKeys",
    "BheJoinKeys",
    "BheHashIds",
    "BheBinaryCodeHash",
}
# LiteRT's builtin ops cannot run these, and some would take a string's key for a plain number.
_NOT_PORTABLE = (
    keras.layers.StringLookup
    | keras.layers.IntegerLookup
    | keras.layers.TextVectorization
    | keras.layers.Hashing
    | keras.layers.HashedCrossing
)


class NotFreezableError(ValueError):
    pass


def freeze(
    model_or_layer: keras.Layer,
    dtype: Any = None,
    unknown: str = "initial",
    *,
    target: str = "tensorflow",
) -> keras.Layer:
    """Returns a copy for inference, in which every embedding is a few ordinary weights.

    The copy is compiled as the original was. Each embedding in it has `stats()`, with its bytes
    and the largest error. A policy's widths are those of this moment.

    Args:
        model_or_layer: Any Keras model or layer, a column or a dynamic-dimension variable.
        dtype: How the embeddings are stored: `"float32"`, `"float16"`, `"int8"`, or None for as
            they are. Only with None does an adaptive layer keep to its `memory`.
        unknown: What a dynamic table reads for a block that it does not store: its `"initial"`
            values, as in training, or `"zeros"`.
        target: Where the copy will run. `"tensorflow"` uses TensorFlow's own ops, with or without
            XLA. `"portable"` also exports to LiteRT and ONNX; it takes dense integer IDs, and an
            input of strings becomes one of their `bhe.numpy.string_keys`. `"native"` is the
            fastest, and needs this package's ops in the server.

    Example:
        >>> items = bhe.get_dynamic_dimension_embedding_variable("items", 1, 2)
        >>> items.upsert([7], [[1.0, 2.0]])
        >>> frozen = bhe.freeze(items, "float16", unknown="zeros")
        >>> bhe.embedding_lookup(frozen, [7, 8], blocknums=2).numpy().tolist()
        [[1.0, 2.0], [0.0, 0.0]]
    """
    if not isinstance(model_or_layer, keras.Layer):
        raise TypeError(f"freeze takes a Keras model or layer, not {type(model_or_layer).__name__}")
    if isinstance(model_or_layer, keras.Model) and not model_or_layer.built:
        raise ValueError(f'"{model_or_layer.name}" is not built; train or call it first')
    if not isinstance(dtype, str | int | None):
        dtype = tf.as_dtype(dtype).name
    one_of("dtype", dtype, (None, "float32", "float16", "int8"))
    one_of("unknown", unknown, ("initial", "zeros"))
    one_of("target", target, TARGETS)
    inputs = getattr(model_or_layer, "inputs", None) or ()
    to_keys = target == "portable" and any(each.dtype == "string" for each in inputs)

    for layer in all_layers(model_or_layer):
        if isinstance(layer, FrozenLayer):
            raise ValueError(f'"{layer.name}" is frozen already; freeze the original')

    def frozen_form(layer: Any, copy: Copier) -> keras.Layer | None:
        if isinstance(layer, FrozenLayer):  # Outside the model, as a teacher in its loss is.
            return None
        if isinstance(layer, keras.layers.Embedding) and dtype not in (None, layer.variable_dtype):
            warnings.warn(
                f'dtype="{dtype}" leaves "{layer.name}" as it is, since that is a stock Embedding; '
                "shrink it with bhe.compress",
                stacklevel=1,
            )
        if behaves_as(layer, LearnedCodeEmbedding):
            return FrozenLearnedCodeEmbedding.of(layer, dtype, target)
        if isinstance(layer, CodedHashedEmbedding | CodedVariable):
            return layer._around(copy(layer.codes))
        if isinstance(layer, CodedDynamicEmbedding):
            return CodedDynamicEmbedding.like(layer, copy(layer.variable))
        if behaves_as(layer, HashedEmbedding):
            return FrozenHashedEmbedding.of(layer, dtype, target)
        if behaves_as(layer, AdaptiveEmbedding):
            return FrozenAdaptiveEmbedding.of(layer, dtype, target)
        if behaves_as(layer, DynamicDimensionVariable):
            return FrozenVariable.of(layer, dtype, unknown, target)
        if behaves_as(layer, DynamicDimensionEmbedding):
            return FrozenDynamicEmbedding.like(layer, copy(layer.variable))
        return _portable(layer) if target == "portable" else None

    def replace(layer: Any, copy: Copier) -> keras.Layer | None:
        if (made := frozen_form(layer, copy)) is not None:
            made.activity_regularizer = layer.activity_regularizer
        return made

    copy = Copier(replace)
    frozen = copy(model_or_layer)
    frozen.trainable = False
    _keep_penalty(frozen, regularization_of(model_or_layer))
    compile_for_serving(copy, model_or_layer)
    if isinstance(frozen, keras.Model):
        _refuse_training(frozen)
    for layer in copy.copied_layers:
        _guard(layer, target)
    # A trace takes as long as all the rest, and Keras's own layers hide nothing.
    unchecked = to_keys or any(map(_runs_other_code, copy.copied_layers))
    for signature in likely_inputs(frozen) if unchecked else ():
        try:
            traced = tf.function(frozen, autograph=False).get_concrete_function(signature)
            check_stands_apart(traced, model_or_layer.weights)
            break
        except NotFreezableError:
            raise
        except SharedWeightError as error:
            raise NotFreezableError(*error.args) from None
        except Exception as error:
            if to_keys:
                raise NotFreezableError(
                    f'target="portable" gives "{frozen.name}" integer keys in place of strings, '
                    "which only embeddings can take; move the other uses of them out of the model"
                ) from error
            # A wrong guess. The guards stay, and will see the real inputs.
    return frozen


def _keep_penalty(frozen: keras.Layer, penalty: float) -> None:
    """Keras leaves the regularizers of weights that do not train out of the loss."""
    if embeddings := [layer for layer in all_layers(frozen) if isinstance(layer, FrozenLayer)]:
        embeddings[0]._add_penalty(penalty)
    elif penalty:
        add_constant_loss(frozen, penalty)


def _refuse_training(frozen: keras.Model) -> None:
    make = frozen.make_train_function

    def make_train_function(*args: Any, **kwargs: Any) -> Any:
        if not frozen.trainable_weights:
            raise ValueError(
                f'"{frozen.name}" is frozen, so it has nothing to train; train the model that it '
                "was made from, and freeze that again"
            )
        return make(*args, **kwargs)

    vars(frozen)["make_train_function"] = make_train_function


def _runs_other_code(layer: keras.Layer) -> bool:
    wrappers = keras.layers.Lambda | keras.layers.TFSMLayer
    return isinstance(layer, wrappers) or not type(layer).__module__.startswith("keras.")


def _portable(layer: Any) -> keras.Layer | None:
    """What stands for `layer` in a portable model, which gets keys in place of strings."""
    if isinstance(layer, _NOT_PORTABLE):
        raise NotFreezableError(
            f'target="portable" cannot run "{layer.name}", a {type(layer).__name__} layer; move it '
            "out of the model. bhe.compress absorbs a vocabulary that feeds only embeddings"
        )
    if isinstance(layer, keras.layers.InputLayer) and layer.dtype == "string":
        return type(layer).from_config(layer.get_config() | {"dtype": "int64"})
    if isinstance(layer, RawIds) and layer.key_dtype == "string":
        return RawIds.from_config(layer.get_config() | {"key_dtype": "int64"})
    return None


def behaves_as(layer: Any, cls: type[keras.Layer]) -> bool:
    """Replacing a subclass that overrides one of these would change its answers."""
    return isinstance(layer, cls) and all(
        getattr(type(layer), name) is getattr(cls, name)
        for name in ("__call__", "call", "compute_mask")
    )


def _guard(layer: keras.Layer, target: str) -> None:
    """Makes `layer` refuse to be traced into a graph that has an op which `target` lacks."""
    original = layer.call

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except AttributeError as error:
            if not isinstance(error.obj, FrozenLayer):
                raise
            raise NotFreezableError(
                f'layer "{layer.name}" cannot be frozen, as it uses .{error.name} of '
                f'"{error.obj.name}"; a frozen embedding can only be looked up'
            ) from None

    @functools.wraps(original)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly():
            return call(*args, **kwargs)
        graph = tf.compat.v1.get_default_graph()
        before = len(graph.get_operations())
        outputs = call(*args, **kwargs)
        for name in op_names((op.node_def for op in graph.get_operations()[before:]), graph):
            if name.startswith("Bhe") and not (target == "native" and name in _NATIVE_OPS):
                raise NotFreezableError(
                    f'layer "{layer.name}" cannot be frozen, as it would still use the op {name}. '
                    "Keep each embedding in an attribute, or in a list or dict that is one; "
                    "override no embedding's call() or compute_mask(); and leave hashing to the "
                    "embeddings"
                )
        return outputs

    vars(layer)["call"] = guarded
