"""What walking, copying and compiling a model use that Keras does not promise."""

import copy
import functools
import re
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.models.functional import Functional
from keras.src.ops.numpy import NotEqual
from keras.src.saving.object_registration import GLOBAL_CUSTOM_NAMES

from tensorflow_bhe._compat.keras_internals import _private
from tensorflow_bhe._compat.tf_internals import Trackable

# The lists in which a layer keeps what it owns, in order.
_OWNED = (
    "_layers",
    "_trainable_variables",
    "_non_trainable_variables",
    "_seed_generators",
    "_metrics",
)
# What ties a layer to its tracker, its graphs, its last call and its training.
_NOT_COPIED = re.compile(
    r"build|_tracker|_tracked|_self_.*|_(in|out)bound_nodes|_losses.*|_loss_(ids|tracker)"
)
_NOT_COPIED_OF_MODELS = re.compile(
    r"history|compiled|_compiled?_(config|loss|metrics|trainable_state)|_jit_compile"
    r"|(train|test|predict)_function|_distribute_strategy|_eval_epoch_iterator"
)


def copy_variable(variable: keras.Variable) -> keras.Variable:
    made = keras.Variable(
        tf.convert_to_tensor(variable.value),
        dtype=variable.dtype,
        trainable=variable.trainable,
        autocast=_private(variable, "_autocast"),
        name=variable.name,
    )
    made._path = variable.path
    made.regularizer, made.constraint = variable.regularizer, variable.constraint
    made.overwrite_with_gradient = variable.overwrite_with_gradient
    return made


def copy_operation(operation: keras.Operation) -> keras.Operation:
    made = copy.copy(operation)
    keras.Operation.__init__(made, name=operation.name)  # Takes it out of the old graph.
    return made


def empty_like(container: Any) -> Any:
    """Of the plain type, if Keras or TensorFlow has wrapped it."""
    container = getattr(container, "__wrapped__", container)
    if hasattr(container, "tracker") or isinstance(container, Trackable):
        return next(
            kind for kind in (OrderedDict, dict, list, set) if isinstance(container, kind)
        )()
    made = copy.copy(container)
    made.clear()
    return made


def fill_copy(
    made: keras.Layer,
    layer: keras.Layer,
    copy_of: Callable[[Any], Any],
    in_graph: Callable[[Any], Any],
) -> None:
    """Gives `made`, which is uninitialized, the `copy_of` all that `layer` has, but uncompiled.

    `in_graph` may change the arguments of each call in a functional model.
    """
    is_model = isinstance(layer, keras.Model)
    if functional := isinstance(layer, Functional):
        inputs = keras.tree.map_structure(
            lambda x: copy_of(x._keras_history.operation).output, layer.input
        )

        def call(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
            args, kwargs = in_graph((copy_of(args), copy_of(kwargs)))  # They may have variables.
            return operation(*args, **kwargs)

        run = _private(layer, "_run_through_graph")
        outputs = run(inputs, operation_fn=copy_of, call_fn=call)
        Functional.__init__(made, inputs, outputs, name=layer.name)
    else:
        (keras.Model if is_model else keras.Layer).__init__(made, name=layer.name)
    for name in _OWNED:
        for item in _private(layer, name):
            _private(made, "_tracker").track(copy_of(item))

    for name, value in list(vars(layer).items()):
        if (
            (functional and name in vars(made))
            # A Sequential model has a list of layers of its own.
            or (name in _OWNED and not hasattr(value, "tracker"))
            or _NOT_COPIED.fullmatch(name)
            or (is_model and _NOT_COPIED_OF_MODELS.fullmatch(name))
            or (is_model and layer.compiled and name in ("optimizer", "loss"))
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

    if is_graph(layer):
        return dict(search("layers", layer.layers))
    return dict(
        found
        for name, value in vars(layer).items()
        if not _NOT_COPIED.fullmatch(name) and (name not in _OWNED or hasattr(value, "tracker"))
        for found in search(name, value)
    )


def own_weights(layer: keras.Layer) -> list[keras.Variable]:
    """Without those of its inner layers."""
    return [*_private(layer, "_trainable_variables"), *_private(layer, "_non_trainable_variables")]


def put_weights_first(layer: keras.Layer, weights: list[keras.Variable]) -> None:
    _private(layer, "_trainable_variables")[:0] = weights


def own_attributes(layer: keras.Layer) -> dict[str, Any]:
    """Without those that Keras gives every layer or model."""
    stock = {*_stock_attributes(), *_OWNED, "_auto_config", "_build_shapes_dict"}
    return {x: value for x, value in vars(layer).items() if x not in stock and x[:6] != "_self_"}


@functools.cache
def _stock_attributes() -> set[str]:
    chain = keras.Sequential([keras.Input((), name="x"), keras.layers.Identity(name="y")], name="z")
    kinds = keras.Model(name="plain"), keras.Layer(name="plain"), chain, chain._functional
    return {name for each in kinds for name in vars(each)}


def graph_constants(layer: keras.Layer) -> list[Any]:
    """All that the calls in a functional model get besides its tensors, and its bare operations."""
    if not isinstance(layer, Functional):
        return []
    nodes = [node for each in _private(layer, "_nodes_by_depth").values() for node in each]
    given = keras.tree.flatten([(node.arguments.args, node.arguments.kwargs) for node in nodes])
    operations = [node.operation for node in nodes if not isinstance(node.operation, keras.Layer)]
    return [*(x for x in given if not isinstance(x, keras.KerasTensor)), *operations]


def add_variable(layer: keras.Layer, name: str, variable: keras.Variable) -> None:
    """Even to a layer that is built."""
    vars(layer)[name] = variable
    tracker = _private(layer, "_tracker")
    was_locked, tracker.locked = tracker.locked, False
    tracker.track(variable)
    tracker.locked = was_locked


def shared_config(layer: keras.Layer) -> dict[str, Any]:
    """For a layer inside another's config, which may be in the file a second time.

    Keras marks a config as shared only when it meets the layer again, and by then it has copied
    an inner one.
    """
    keras.saving.serialize_keras_object(layer)
    return dict(keras.saving.serialize_keras_object(layer))


def is_graph(layer: keras.Layer) -> bool:
    """Whether Keras alone decides how its inner layers are called."""
    return isinstance(layer, keras.Sequential | Functional)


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


def copy_optimizer(optimizer: keras.Optimizer) -> keras.Optimizer:
    """It has no state yet. It shares any schedule, which need not have a config."""
    rate = _private(optimizer, "_learning_rate")
    if isinstance(rate, keras.Variable):
        return type(optimizer).from_config(optimizer.get_config())
    plain = object.__new__(type(optimizer))
    vars(plain).update(vars(optimizer), _learning_rate=keras.Variable(1.0))
    return type(optimizer).from_config(plain.get_config() | {"learning_rate": rate})


def save_by_name(cls: type, name: str) -> None:
    """Has configs call `cls` by a registered `name`, which still loads the class that it did."""
    GLOBAL_CUSTOM_NAMES[cls] = name


def overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def all_metrics(model: keras.Model) -> list[keras.Metric]:
    """Those that `compile` was given are held by one of the model's own."""
    return [each for metric in model.metrics for each in (metric, *getattr(metric, "metrics", ()))]


def direction_of(metric: keras.Metric | None) -> int:
    """1 if more is better, -1 if less is, and 0 if that is unknown.

    keras-rs's ranking metrics do not say, and all of them rise.
    """
    if any(cls.__module__.startswith("keras_rs.") for cls in type(metric).__mro__):
        return 1
    return {"up": 1, "down": -1}.get(getattr(metric, "_direction", ""), 0)


def weights_of(optimizer: keras.Optimizer) -> list[Any]:
    """Those that it was built with."""
    return list(_private(optimizer, "_trainable_variables"))


def slots_of(optimizer: keras.Optimizer) -> dict[str, list[keras.Variable | None]]:
    """Each kind of slot by its attribute, with one for each of `weights_of(optimizer)`."""
    own, count = {id(None), *map(id, optimizer.variables)}, len(weights_of(optimizer))
    return {
        name: list(value)
        for name, value in vars(optimizer).items()
        if isinstance(value, list) and name != "_variables"
        if len(value) == count and own >= set(map(id, value))
    }


def compile_stock(model: keras.Model, **arguments: Any) -> None:
    """Goes past any `compile` of the model's own class."""
    keras.Model.compile(model, **arguments, auto_scale_loss=False)


def compile_arguments(model: keras.Model) -> dict[str, Any]:
    """With the settings that can be changed after `compile` as they are now."""
    names = "optimizer", "run_eagerly", "steps_per_execution", "jit_compile"
    return _private(model, "_compile_config").config | {x: getattr(model, x) for x in names}  # type: ignore[no-any-return]


def may_have_chosen_xla(model: keras.Model) -> bool:
    """Keras keeps only what came of `jit_compile="auto"`, which a True then cannot be told from."""
    return bool(model.jit_compile and _private(model, "_resolve_auto_jit_compile")())


def extend_method(layer: keras.Layer, name: str, around: Callable[..., Any]) -> None:
    """On this one layer, calls `around` with the method and its arguments.

    Keras saves a Functional or Sequential model by its exact class, so a subclass would not do.
    """
    method = _private(layer, name)
    vars(layer)[name] = functools.wraps(method)(lambda *a, **k: around(method, *a, **k))


def add_constant_loss(layer: keras.Layer, value: float) -> None:
    """An `add_loss` would count once for each call of a shared layer."""
    floatx = keras.config.floatx()
    extend_method(layer, "_get_own_losses", lambda own: [*own(), tf.constant(value, floatx)])


def regularization_of(layer: keras.Layer) -> float:
    """What the regularizers of its weights add to the loss."""
    return sum(float(tf.reduce_sum(x)) for x in _private(layer, "_get_regularization_losses")())


def loss_of(model: keras.Model, x: Any, y: Any, outputs: Any, sample_weight: Any) -> tf.Tensor:
    """As `evaluate` computes it, whatever the signature of the model's `compute_loss`."""
    return _private(model, "_compute_loss")(x, y, outputs, sample_weight, training=False)
