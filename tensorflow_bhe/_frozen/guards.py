"""Refuses a frozen model that would still need training's ops, or the original's weights."""

import functools
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import extend_method
from tensorflow_bhe._compat.tf_internals import op_names
from tensorflow_bhe._models.copier import Copier
from tensorflow_bhe._models.tracing import SharedWeightError, check_stands_apart, likely_inputs
from tensorflow_bhe.layers._id_embedding import IdEmbedding

# Those that hold no state, and read no table that is still training.
_NATIVE_OPS = {
    "BheFrozenLookup",
    "BheScoreCodes",
    "BheLookup",
    "BheStringKeys",
    "BheJoinKeys",
    "BheHashIds",
    "BheBinaryCodeHash",
}


class NotFreezableError(ValueError):
    pass


def check_frozen(copy: Copier, model: keras.Layer, target: str) -> None:
    """Traces the copy of `model` if its inputs can be guessed. Any later trace is checked too."""
    frozen = copy(model)
    for layer in copy.copied_layers:
        extend_method(layer, "call", functools.partial(_guarded_call, layer.name, target))
    inputs = getattr(model, "inputs", None) or ()
    to_keys = target == "portable" and any(each.dtype == "string" for each in inputs)
    # A trace takes as long as all the rest, and Keras's own layers hide nothing.
    unchecked = to_keys or any(map(_runs_other_code, copy.copied_layers))
    for signature in likely_inputs(frozen) if unchecked else ():
        try:
            traced = tf.function(frozen, autograph=False).get_concrete_function(signature)
            check_stands_apart(traced, model.weights)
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


def _runs_other_code(layer: keras.Layer) -> bool:
    wrappers = keras.layers.Lambda | keras.layers.TFSMLayer
    return isinstance(layer, wrappers) or not type(layer).__module__.startswith("keras.")


def _guarded_call(name: str, target: str, call: Any, /, *args: Any, **kwargs: Any) -> Any:
    graph = tf.compat.v1.get_default_graph()  # An eager call adds nothing to it.
    before = len(graph.get_operations())
    try:
        outputs = call(*args, **kwargs)
    except AttributeError as error:
        if not (isinstance(error.obj, IdEmbedding) and error.obj._reader.is_frozen):
            raise
        raise NotFreezableError(
            f'layer "{name}" cannot be frozen, as it uses .{error.name} of "{error.obj.name}"; a '
            "frozen embedding can only be looked up"
        ) from None
    for op in op_names((each.node_def for each in graph.get_operations()[before:]), graph):
        if op.startswith("Bhe") and not (target == "native" and op in _NATIVE_OPS):
            raise NotFreezableError(
                f'layer "{name}" cannot be frozen, as it would still use the op {op}. Keep each '
                "embedding in an attribute; override no embedding's call() or compute_mask(); and "
                "leave hashing to the embeddings"
            )
    return outputs
