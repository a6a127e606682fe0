"""A deep copy of a Keras model in which some layers are replaced.

`keras.models.clone_model` refuses subclassed models, and `copy.deepcopy` of a layer saves and loads
it. This copies every layer and every container that a layer holds. Any other object, such as a
closure or a `tf.Module`, is copied if it leads to a layer or a variable, and is shared if not.
"""

import contextlib
import copy
import functools
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat import keras_models
from tensorflow_bhe._compat.tf_internals import Trackable
from tensorflow_bhe._models import hosts, loadable
from tensorflow_bhe._models.replaceable import has_own_build
from tensorflow_bhe._readers.member import Member
from tensorflow_bhe._readers.reader import Reader
from tensorflow_bhe.layers._absorbed_lookup import mask_in_place_of
from tensorflow_bhe.layers._decoded_matrix import DecodedMatrix
from tensorflow_bhe.layers._id_embedding import IdEmbedding, layer_for
from tensorflow_bhe.layers._scoring import WholeMatrix

# Gets a layer or a variable, and the copier. It gives None to have that copied.
Replace = Callable[[Any, "Copier"], Any]

_Variable = keras.Variable | tf.Variable
_State = keras.Operation | keras.Metric | keras.Optimizer | _Variable
_Container = (list, tuple, set, dict)
_Function = tf.types.experimental.PolymorphicFunction


class Copier:
    """Calling it gives the copy of any object, and the same copy each time.

    With `savable`, layers of the user's own classes get configs that load the replacements too.
    `grafts` has the codes of each layer that becomes a host, by its id.
    """

    def __init__(
        self, replace: Replace, savable: bool = True, grafts: Mapping[int, hosts.Graft] = {}
    ) -> None:
        self._replace, self._savable, self._grafts = replace, savable, grafts
        # By identity. The original is kept so that its id is not used again.
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._replacements: dict[int, tuple[Any, Any]] = {}
        self.copied_layers: list[keras.Layer] = []
        # Each original with its copy, which has no state yet.
        self.optimizers: list[tuple[keras.Optimizer, keras.Optimizer]] = []

    def __call__(self, value: Any) -> Any:
        if isinstance(value, str | bytes | int):  # A vocabulary has millions.
            return value
        if id(value) not in self._copies:
            self._note(value, self._copy(value))
        return self._copies[id(value)][1]

    def made_of(self, value: Any) -> Any:
        """Its copy, or None if it has none so far."""
        return self._copies.get(id(value), (None, None))[1]

    def heirs(self, weight: Any) -> list[Any]:
        """Its copy or, if its layer was replaced, the weights that train in its place."""
        if (made := self.made_of(weight)) is not None:
            return made.layer.trainable_weights if isinstance(made, DecodedMatrix) else [made]
        pairs = (pair for pair in self._replacements.values() if isinstance(pair[1], keras.Layer))
        owners = (new for old, new in pairs if any(each is weight for each in old.weights))
        return [each for new in owners for each in new.trainable_weights]

    def _note(self, value: Any, made: Any) -> Any:
        """Called before the parts of `made` are copied, since they may lead back to it."""
        self._copies[id(value)] = value, made
        if isinstance(value, keras.Variable):
            self._copies[id(value.value)] = value.value, made.value
        return made

    def _replacement(self, value: Any) -> Any:
        if id(value) not in self._replacements:
            self._replacements[id(value)] = value, self._replace(value, self)
        return self._replacements[id(value)][1]

    def _copy(self, value: Any) -> Any:
        if isinstance(value, _Variable) and self._replacement(value) is not None:
            return self._replacement(value)
        if isinstance(value, keras.Layer) and self._replacement(value) is not None:
            return self._keeping_weights(value, self._replacement(value))
        if isinstance(value, keras.layers.InputLayer):
            return type(value).from_config(value.get_config())
        if isinstance(value, Reader):
            return self(value.layer)._reader
        if isinstance(value, IdEmbedding) and isinstance(reader := value._reader, Member):
            return layer_for(reader.over(self(reader.codes.layer)), **value._options())
        # These keep state outside their attributes, which their configs and weights carry.
        owns_reader = isinstance(value, IdEmbedding) and value._reader.layer is value
        if owns_reader or isinstance(value, keras.layers.TFSMLayer):
            return self._from_config(value)
        if isinstance(value, keras.Layer):
            return self._layer(value)
        if isinstance(value, keras.Metric):
            made = self._note(value, object.__new__(type(value)))
            keras_models.fill_metric(made, value, self)
            return made
        if isinstance(value, keras.Optimizer):
            self.optimizers.append((value, keras_models.copy_optimizer(value)))
            return self.optimizers[-1][1]
        if isinstance(value, keras.Operation):
            return mask_in_place_of(value, self) or keras_models.copy_operation(value)
        if isinstance(value, keras.Variable):
            return keras_models.copy_variable(value)
        if isinstance(value, tf.Variable):
            options = {"trainable": value.trainable, "constraint": value.constraint}
            return tf.Variable(tf.convert_to_tensor(value), name=value.name[:-2], **options)
        if isinstance(value, _Container):
            return self._container(value)
        return self._holder(value) if _leads_to_state(value) else value

    def _keeping_weights(self, layer: keras.Layer, made: keras.Layer) -> keras.Layer:
        """The weights that `made` has by the same name and shape count as copies."""
        kept = {(weight.name, weight.shape): weight for weight in made.weights}
        for weight in layer.weights:
            if (weight.name, weight.shape) in kept and id(weight) not in self._copies:
                self._note(weight, kept[weight.name, weight.shape])
        return made

    def _from_config(self, layer: keras.Layer) -> keras.Layer:
        made = type(layer).from_config(layer.get_config())
        if layer.built:
            made.build(None)
            made.set_weights(layer.get_weights())
            for pair in zip(layer.weights, made.weights, strict=True):
                self._note(*pair)
        self.copied_layers.append(made)
        return made

    def _layer(self, layer: keras.Layer) -> keras.Layer:
        paths = loadable.paths_in(layer, self._replacement, self._grafts) if self._savable else []
        graft = self._grafts.get(id(layer), {})
        kind: Any = type(layer)
        kind = hosts.host_class(kind) if graft else kind
        kind = loadable.subclass_of(kind, _load) if paths else kind
        made = self._note(layer, kind.__new__(kind))
        keras_models.fill_copy(made, layer, self, _with_symbolic_matrices)
        for name, value in {**graft, **hosts.views_of(layer, graft)}.items():
            setattr(made, name, value)
        if paths:
            loadable.record_original(made, layer, paths)
        self.copied_layers.append(made)
        return made

    def _container(self, value: Any) -> Any:
        if isinstance(value, tuple):
            items = [self(item) for item in value]
            return value._make(items) if hasattr(value, "_make") else tuple(items)
        made = self._note(value, keras_models.empty_like(value))
        if isinstance(value, dict):
            made.update({self(key): self(item) for key, item in value.items()})
        else:
            (made.extend if isinstance(value, list) else made.update)(map(self, value))
        return made

    def _holder(self, value: Any) -> Any:
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, functools.partial):
            return functools.partial(self(value.func), *self(value.args), **self(value.keywords))
        if isinstance(value, _Function):
            return tf.function(self(value.python_function), value.input_signature)
        if isinstance(value, types.FunctionType):
            return self._closure(value)
        is_module = isinstance(value, tf.Module)
        made = self._note(value, object.__new__(type(value)) if is_module else copy.copy(value))
        for name, each in _attributes(value).items():
            (setattr if is_module else object.__setattr__)(made, name, self(each))
        return made

    def _closure(self, value: types.FunctionType) -> types.FunctionType:
        cells = tuple(types.CellType() for _ in value.__closure__ or ())
        made = types.FunctionType(value.__code__, value.__globals__, value.__name__, closure=cells)
        vars(self._note(value, made)).update(self(vars(value)))
        made.__defaults__ = self(value.__defaults__)
        made.__kwdefaults__ = self(value.__kwdefaults__)
        for cell, original in zip(cells, value.__closure__ or (), strict=True):
            if _is_filled(original):
                cell.cell_contents = self(original.cell_contents)
        return made


def _with_symbolic_matrices(arguments: Any) -> Any:
    leaves = keras.tree.flatten(arguments)
    if not any(isinstance(each, DecodedMatrix) for each in leaves):
        return arguments
    anchor = next(each for each in leaves if isinstance(each, keras.KerasTensor))

    def symbolic(value: Any) -> Any:
        if not isinstance(value, DecodedMatrix):
            return value
        matrix = WholeMatrix(value.layer)(anchor)
        return keras.ops.transpose(matrix) if value.transposed else matrix

    return keras.tree.map_structure(symbolic, arguments)


def _is_filled(cell: types.CellType) -> bool:
    return cell != types.CellType()


def _attributes(value: Any) -> dict[str, Any]:
    """Those that a copy needs. A `tf.Module` notes its children anew as they are set."""
    slots = (name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ()))
    found = {
        name: getattr(value, name) for name in slots if name[:2] != "__" and hasattr(value, name)
    }
    found |= getattr(value, "__dict__", {})
    return {name: each for name, each in found.items() if not name.startswith("_self_")}


def _parts(value: Any) -> Iterable[Any]:
    if isinstance(value, _Container):
        return value.values() if isinstance(value, dict) else value
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, _Function):
        return [value.python_function]
    if isinstance(value, types.FunctionType):
        cells = (cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell))
        return *cells, value.__defaults__, value.__kwdefaults__
    # TensorFlow's graphs, datasets and loaded functions cannot be copied by their attributes.
    closed = isinstance(value, type | types.ModuleType | keras.KerasTensor | Trackable)
    closed |= type(value).__module__.startswith("tensorflow.")
    return _attributes(value).values() if isinstance(value, tf.Module) or not closed else ()


def _leads_to_state(value: Any) -> bool:
    waiting, seen = [value], {}
    while waiting:
        if isinstance(each := waiting.pop(), _State):
            return True
        if not isinstance(each, str | bytes | int | float) and id(each) not in seen:
            seen[id(each)] = each
            waiting.extend(_parts(each))
    return False


def _load(config: dict[str, Any]) -> keras.Layer:
    def copied(built: bool) -> keras.Layer:
        layer, replacements, grafts = loadable.original_and_replacements(config, built)
        return Copier(lambda value, _: replacements.get(id(value)), grafts=grafts)(layer)

    made, build_config = copied(built=False), config["original"].get("build_config")
    if build_config and not made.built and has_own_build(made):
        # A build() that fills a matrix needs the original layers, which take their full size.
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            made.build_from_config(build_config)
        made = made if made.built else copied(built=True)
    loadable.resume_record(made, config)
    if not config.get("trainable", True):
        made.trainable = False
    return made


loadable.register(_load)
