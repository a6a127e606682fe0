"""Every use of what Keras 2 does not promise. It is optional, so only its users import it."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.v1_internals import in_v1_graph, saving_anchors


def keras_2() -> Any:
    """The package `tf_keras` if the program has imported it, or else None."""
    module = sys.modules.get("tf_keras")
    return module if hasattr(module, "layers") else None


def has_symbolic_tensor(structure: Any) -> bool:
    return keras_2() is not None and any(map(is_symbolic, tf.nest.flatten(structure)))


def is_symbolic(value: Any) -> bool:
    if in_v1_graph():  # There it is an ordinary tensor, which is real once a layer has it.
        return hasattr(value, "_keras_history") and tf.is_tensor(value) and calling_layer() is None
    return isinstance(value, sys.modules["tf_keras.src.engine.keras_tensor"].KerasTensor)


def calling_layer() -> Any:
    """The Keras 2 layer or model whose method is nearest on the stack, or None.

    Keras 2's own record has only `call`, and a model may read a table in its `train_step`.
    """
    if keras_2() is None:
        return None
    frame: Any = sys._getframe(1)
    while frame is not None:
        is_stock = str(frame.f_globals.get("__name__")).startswith("tf_keras.")
        if is_stock and frame.f_code.co_name in ("fit", "evaluate", "predict"):
            break  # What these call by themselves, such as a callback, is no part of the model.
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(frame.f_locals.get("self"), keras_2().layers.Layer):
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


def _backend() -> Any:
    return importlib.import_module("tf_keras.src.backend")


@functools.cache
def _handler_class() -> Any:
    base: Any = importlib.import_module("tf_keras.src.engine.base_layer_utils")

    class TableWeight(base.TrackableWeightHandler):
        num_tensors, shape, dtype, trainable = 1, tf.TensorShape([]), tf.string, False

        def __init__(self, name: str, save: Callable[[], Any], load: Callable[[Any], None]) -> None:
            self.name, self._save, self._load = name, save, load
            self._distribute_strategy = tf.distribute.get_strategy()

        def get_tensors(self) -> list[tf.Tensor]:
            return [self._save()]

        def set_weights(self, weights: list[Any]) -> None:
            if not in_v1_graph():
                self._load(tf.constant(weights[0]))
                return

            @tf.function(autograph=False)  # It runs the ops of the load in their order.
            def load(snapshot: tf.Tensor) -> tf.Tensor:
                self._load(snapshot)
                return tf.constant(True)

            fed = tf.compat.v1.placeholder(tf.string)
            _backend().get_session().run(load(fed), {fed: weights[0]})

        def ref(self) -> Any:
            return self

        def numpy(self) -> None:
            raise ValueError(
                f"a file of Keras 2 cannot hold the table of {self.name}; save a SavedModel or a "
                "TensorFlow checkpoint, by a path that does not end in .keras or .h5"
            )

    return TableWeight


def table_weight(name: str, save: Callable[[], Any], load: Callable[[Any], None]) -> Any:
    """What puts a table into `get_weights` and `set_weights`, as a vocabulary is put there."""
    return _handler_class()(name, save, load)


def add_weights(layer: Any, name: str, embedding: Any, weights: list[Any]) -> None:
    """`weights` has variables, and results of `table_weight`."""
    setattr(layer, name, [embedding, *(x for x in weights if isinstance(x, tf.Variable))])
    for anchor in saving_anchors(weights):
        anchor.in_keras_2 = True
    layer._non_trainable_weights.extend(x for x in weights if not isinstance(x, tf.Variable))


def is_asking() -> bool:
    """Whether Keras 2 called the caller, directly or through TensorFlow's lists and dicts.

    It reads the same properties as Keras 3, so only the stack tells the two apart.
    """
    if keras_2() is None:
        return False
    frame: Any = sys._getframe(2)
    while frame.f_globals.get("__name__") == "tensorflow.python.trackable.data_structures":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")).startswith("tf_keras.")


def is_first_generation(optimizer: Any) -> bool:
    """Whether it is of `tf_keras.optimizers.legacy`."""
    return isinstance(optimizer, keras_2().optimizers.legacy.Optimizer)


STEP_METHODS = "update_step", "_clip_gradients", "_apply_weight_decay", "_internal_apply_gradients"
FIRST_STEP_METHODS = "_resource_apply_dense", "_prepare_local", "_transform_gradients"


def iterations(optimizer: Any) -> tf.Variable:
    """The first generation makes its variables when they are first asked for."""
    with tf.init_scope():
        if is_first_generation(optimizer):
            optimizer._create_hypers()
        return optimizer.iterations


def setting(optimizer: Any, name: str) -> Any:
    """Its value for the step that is about to be taken."""
    if is_first_generation(optimizer):
        if name == "learning_rate":
            return optimizer._decayed_lr(tf.float32)
        return getattr(optimizer, name if hasattr(optimizer, name) else f"_{name}")
    if name == "learning_rate" and callable(schedule := optimizer._learning_rate):
        return schedule(optimizer.iterations)
    return getattr(optimizer, name)


def has_momentum(optimizer: Any) -> bool:
    return bool(optimizer._momentum if is_first_generation(optimizer) else optimizer.momentum)


def decays(optimizer: Any, variable: tf.Variable) -> bool:
    has_decay = not is_first_generation(optimizer) and optimizer.weight_decay
    return bool(has_decay and optimizer._use_weight_decay(variable))


def name_of(optimizer: Any) -> str:
    return str(optimizer._name if is_first_generation(optimizer) else optimizer.name)
