import warnings
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import add_constant_loss, all_layers, regularization_of
from tensorflow_bhe._frozen.guards import check_frozen
from tensorflow_bhe._frozen.portable import portable_form
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._models.compiling import compile_for_serving
from tensorflow_bhe._models.copier import Copier
from tensorflow_bhe._models.hosts import Host
from tensorflow_bhe._models.replaceable import is_plain_embedding
from tensorflow_bhe._readers.reader import TARGETS, Freezing
from tensorflow_bhe.layers._id_embedding import IdEmbedding, layer_for
from tensorflow_bhe.layers._stored import over_variable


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
    for layer in _frozen_embeddings(model_or_layer):
        raise ValueError(f'"{layer.name}" is frozen already; freeze the original')

    def replace(layer: Any, copy: Copier) -> keras.Layer | None:
        is_stock = isinstance(layer, keras.layers.Embedding) and not isinstance(layer, Host)
        if is_stock and dtype not in (None, layer.variable_dtype):
            warnings.warn(
                f'dtype="{dtype}" leaves "{layer.name}" as it is, since that is a stock Embedding; '
                "shrink it with bhe.compress",
                stacklevel=1,
            )
        # One that is frozen can only be outside the model, as a teacher in its loss is.
        if not is_plain_embedding(layer) or layer._reader.is_frozen:
            return portable_form(layer) if target == "portable" else None
        if layer._reader.layer is not layer:
            return over_variable(layer, copy(layer.variable))
        reader = layer._reader.frozen(Freezing(dtype, unknown, target, copy))
        return layer_for(reader, **layer._options())

    copy = Copier(replace)
    frozen = copy(model_or_layer)
    frozen.trainable = False
    # Keras leaves the regularizers of weights that do not train out of the loss.
    penalty = regularization_of(model_or_layer)
    if embeddings := _frozen_embeddings(frozen):
        embeddings[0]._add_penalty(penalty)
    elif penalty:
        add_constant_loss(frozen, penalty)
    compile_for_serving(copy, model_or_layer)
    check_frozen(copy, model_or_layer, target)
    return frozen


def _frozen_embeddings(model: keras.Layer) -> list[IdEmbedding]:
    return [x for x in all_layers(model) if isinstance(x, IdEmbedding) and x._reader.is_frozen]
