"""What walking, copying and compiling a model use that Keras does not promise."""

import copy
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional
from keras.src.ops.numpy import NotEqual

from tensorflow_bhe._compat.keras_internals import _private, decays
from tensorflow_bhe._compat.tf_internals import Trackable

# The lists in which a layer keeps what it owns, in order.
_OWNED = ("_layers", "_trainable_variables", "_non_trainable_variables", "_seed_generators")
# What ties a layer to its tracker, its graphs, its last call and its training.
_NOT_COPIED = re.compile(
    r"build|_tracker|_tracked|_self_.*|_(in|out)bound_nodes|_metrics|_losses.*|_loss_(ids|tracker)"
)
_NOT_COPIED_OF_MODELS = re.compile(
    r"optimizer|loss|history|_?compiled?(_.*)?|_jit_compile|(train|test|predict)_function"
    r"|steps_per_execution|_distribute_strategy|_eval_epoch_iterator"
)


def copy_variable(variable: keras.Variable, to_train: bool) -> keras.Variable:
    made = keras.Variable(
        tf.convert_to_tensor(variable.value),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=_private(variable, "_autocast"),
        name=variable.name,
    )
    made._path = variable.path
    if to_train:
        made.regularizer, made.constraint = variable.regularizer, variable.constraint
        made.overwrite_with_gradient = variable.overwrite_with_gradient
    return made


def swap_weights(layer: keras.Layer, others: list[Any]) -> list[Any]:
    """Puts `others` in place of the weights that a layer lists as untrainable. Returns those."""
    weights = _private(layer, "_non_trainable_variables")
    earlier, weights[:] = list(weights), others
    return earlier


def empty_like(container: Any) -> Any:
    """Of the plain type, if Keras has wrapped it."""
    kind: Any = type(container)
    made = kind.__base__() if hasattr(container, "tracker") else copy.copy(container)
    made.clear()
    return made


def fill_copy(made: keras.Layer, layer: keras.Layer, copy_of: Callable[[Any], Any]) -> None:
    """Gives `made`, which is uninitialized, the `copy_of` all that `layer` has, but uncompiled."""
    is_model = isinstance(layer, keras.Model)
    if is_graph := isinstance(layer, Functional):
        inputs = keras.tree.map_structure(
            lambda x: copy_of(x._keras_history.operation).output, layer.input
        )
        outputs = _private(layer, "_run_through_graph")(inputs, operation_fn=copy_of)
        Functional.__init__(made, inputs, outputs, name=layer.name)
    else:
        (keras.Model if is_model else keras.Layer).__init__(made, name=layer.name)
    for name in _OWNED:
        for item in _private(layer, name):
            _private(made, "_tracker").track(copy_of(item))

    for name, value in list(vars(layer).items()):
        if (
            (is_graph and name in vars(made))
            # A Sequential model has a list of layers of its own.
            or (name in _OWNED and not hasattr(value, "tracker"))
            or _NOT_COPIED.fullmatch(name)
            or (is_model and _NOT_COPIED_OF_MODELS.fullmatch(name))
        ):
            continue
        if hasattr(value, "tracker") or isinstance(value, Trackable):
            setattr(made, name, copy_of(value))
        else:
            vars(made)[name] = copy_of(value)


def all_layers(layer: keras.Layer) -> list[keras.Layer]:
    """`layer` and all that it holds, at any depth, each once."""
    return list(layer._flatten_layers())


def own_layers(layer: keras.Layer) -> dict[str, keras.Layer]:
    """Those that `layer` holds itself, by the attribute and the keys that lead to each."""

    def search(path: str, value: Any) -> Iterator[tuple[str, keras.Layer]]:
        if isinstance(value, keras.Layer):
            yield path, value
        elif isinstance(value, dict | list | tuple):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from () if isinstance(item, str | int) else search(f"{path}/{key}", item)

    if isinstance(layer, keras.Sequential | Functional):
        return dict(search("layers", layer.layers))
    return dict(
        found
        for name, value in vars(layer).items()
        if not _NOT_COPIED.fullmatch(name) and (name not in _OWNED or hasattr(value, "tracker"))
        for found in search(name, value)
    )


def is_functional(layer: keras.Layer) -> bool:
    return isinstance(layer, Functional)


def compared_with_zero(operation: keras.Operation) -> keras.Operation | None:
    """If `operation` is the `x != 0` of a functional model, the operation that gives `x`."""
    if not isinstance(operation, NotEqual):
        return None
    match [node.arguments.args for node in operation._inbound_nodes]:
        case [(keras.KerasTensor() as x, int(0))]:
            return x._keras_history.operation
    return None


def fill_metric(made: keras.Metric, metric: keras.Metric, copy_of: Callable[[Any], Any]) -> None:
    """As `fill_copy`. The copy has seen no data."""
    keras.Metric.__init__(made, dtype=metric.dtype, name=metric.name)
    for item in [*_private(metric, "_variables"), *_private(metric, "_metrics")]:
        _private(made, "_tracker").track(copy_of(item))
    for name, value in vars(metric).items():
        if name not in vars(made):
            vars(made)[name] = copy_of(value)
    for variable in made.variables:
        variable.assign(tf.zeros_like(variable))
    made.reset_state()


def new_optimizer_like(
    model: keras.Model, counterparts: Callable[[keras.Variable], Sequence[keras.Variable]]
) -> keras.Optimizer | None:
    """The `counterparts` of a weight that is spared weight decay are spared too."""
    if (optimizer := model.optimizer) is None:
        return None
    made = type(optimizer).from_config(optimizer.get_config())
    old, new = (getattr(each, "inner_optimizer", each) for each in (optimizer, made))
    if old.weight_decay:
        spared = (weight for weight in model.trainable_weights if not decays(old, weight))
        new.exclude_from_weight_decay([each for weight in spared for each in counterparts(weight)])
    return made


def compile_like(made: keras.Model, model: keras.Model, **changes: Any) -> None:
    """Goes past any `compile` of the model's own class."""
    keras.Model.compile(made, **compile_arguments(model) | changes, auto_scale_loss=False)


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    return dict(_private(model, "_compile_config").config)


def loss_of(model: keras.Model, x: Any, y: Any, outputs: Any, sample_weight: Any) -> tf.Tensor:
    """As `evaluate` computes it, whatever the signature of the model's `compute_loss`."""
    return _private(model, "_compute_loss")(x, y, outputs, sample_weight, training=False)
