"""What saving and loading weights use that Keras does not promise."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras.src.backend.common.variables import get_autocast_scope

from tensorflow_bhe._compat.keras_internals import _private
from tensorflow_bhe._compat.tf_internals import Trackable

_LABEL = "label:"
# By the id of a weight or an array, for as long as that lives.
_labels: dict[int, str] = {}


class Placeholder(keras.Variable):
    """A weight that a checkpoint restores without calling its `assign`."""

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        return self.value.assign(tensors["VARIABLE_VALUE"])


def label_in_checkpoints(weight: keras.Variable, label: str, check: Callable[[str], None]) -> None:
    """A checkpoint saves `label` with `weight`, and gives it to `check` before it restores that.

    The label is the name of an empty child, so checkpoints without one still match in full.
    """
    child = {_LABEL + label: Trackable()}

    def children(save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        return child if save_type == "checkpoint" else {}

    def find_child(name: str, *_: Any) -> None:
        if name.startswith(_LABEL):
            check(name.removeprefix(_LABEL))

    weight._trackable_children, weight._lookup_dependency = children, find_child


def _label(owner: Any, label: str) -> None:
    _labels[id(owner)] = label
    weakref.finalize(owner, _labels.pop, id(owner), None).atexit = False


def label_in_arrays(weight: keras.Variable, label: str, check: Callable[[str], None]) -> None:
    """`weight.assign` gives `check` the label of another such weight, or of its `numpy()`.

    A copy of that array has no label.
    """
    stock = type(weight)

    def numpy() -> Any:
        if isinstance(array := stock.numpy(weight), np.ndarray):
            _label(array, label)
        return array

    def assign(value: Any) -> Any:
        if (found := _labels.get(id(value), label)) != label:
            check(found)
        return stock.assign(weight, value)

    _label(weight, label)
    weight.numpy, weight.assign = numpy, assign


def after_restore(weight: keras.Variable, then: Callable[[], None]) -> None:
    """Calls `then` whenever a checkpoint has restored `weight`."""
    restore = _private(weight, "_restore_from_tensors")

    def restored(tensors: dict[str, tf.Tensor]) -> Any:
        done = restore(tensors)
        then()
        return done

    weight._restore_from_tensors = restored


def keeps_refusal(load: Callable[[Any, Any], None]) -> Callable[[Any, Any], None]:
    """For `load_own_variables`. Keras tries a layer that refuses again under each of its other
    paths, where the file has nothing, and reports only the last error. So this repeats the first.
    """

    @functools.wraps(load)
    def guarded(layer: keras.Layer, store: Any) -> None:
        refusal = vars(layer).pop("_refusal", None)
        try:
            if refusal and not store.keys():
                raise ValueError(refusal)
            load(layer, store)
        except ValueError as error:
            vars(layer)["_refusal"] = str(error)
            raise

    return guarded


class _Path(str):
    """A weight's path. `set_state_tree` silently skips a weight whose path is not in the tree.

    So this one also equals what the same weight can have been saved under: its path before its
    layer was first called or, while it still is that, the same inside any parents.
    """

    first: str

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, str):
            return False
        own, other = str.__str__(self), str.__str__(other)
        return other in (own, self.first) or (own == self.first and other.endswith(f"/{own}"))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


def set_path(weight: keras.Variable, path: str) -> None:
    made = _Path(path)
    made.first = getattr(weight.path, "first", weight.path)
    weight._path = made


def swap_weights(layer: keras.Layer, others: list[Any]) -> list[Any]:
    """Puts `others` in place of the weights that a layer lists as untrainable. Returns those."""
    weights = _private(layer, "_non_trainable_variables")
    earlier, weights[:] = list(weights), others
    return earlier


def autocast_dtype(dtype: str) -> str:
    """The type in which a variable of floats would be read here, under mixed precision."""
    scope = get_autocast_scope()
    return str(scope.dtype if scope is not None and scope.dtype else dtype)
