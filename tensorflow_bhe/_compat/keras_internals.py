"""What training and saving use that Keras does not promise. canaries.py checks the former."""

import functools
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

import keras
import tensorflow as tf
from keras.src.backend.common.name_scope import current_path

from tensorflow_bhe._compat.tf_internals import Trackable
from tensorflow_bhe._compat.v1_internals import saving_anchors, set_constraint

NEWEST_TESTED = (3, 16)
TESTED_VERSIONS = "3.12 to {}.{}".format(*NEWEST_TESTED)


def _private(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        kind = owner if isinstance(owner, type) else type(owner)
        raise RuntimeError(
            f"Keras {keras.__version__} has no {kind.__name__}.{name}, which "
            f"tensorflow_bhe needs; use Keras {TESTED_VERSIONS}"
        )
    return getattr(owner, name)


def _optimizers_locals() -> dict[str, Any]:
    """Those of the optimizer's method that is nearest on the stack, or none.

    Keras's stack of name scopes would tell of most optimizers, but a LossScaleOptimizer opens no
    scope, and nothing else that a variable can see tells that one is at work.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        is_method = frame.f_code.co_varnames[:1] == ("self",)
        if is_method and isinstance(frame.f_locals.get("self"), keras.Optimizer):
            return frame.f_locals
        frame = frame.f_back
    return {}


def calling_optimizer() -> keras.Optimizer | None:
    return _optimizers_locals().get("self")


def variable_index(optimizer: keras.Optimizer, variable: Any) -> int:
    """The place of `variable`, or of a replica's copy, among those that built the optimizer."""
    return int(_private(optimizer, "_get_variable_index")(variable))


def building_state_tree() -> bool:
    """Whether `Model.get_state_tree` is reading the weights, as it does for Orbax."""
    frames = traceback.walk_stack(sys._getframe())
    return any(frame.f_code is keras.Model.get_state_tree.__code__ for frame, _ in frames)


class GradientReceiver(keras.Variable):
    """A weight that an optimizer does not change, but hands its gradient to.

    This rests on how Keras treats `overwrite_with_gradient`: it passes the gradient to `assign`,
    unclipped. An optimizer that accumulates passes only the maximum over its batches, so then each
    batch's own gradient is read from its frame.
    """

    def receive(self, gradient: tf.Tensor, optimizer: keras.Optimizer, accumulator: Any) -> None:
        """`accumulator` is the optimizer's variable for this weight, if it accumulates."""
        raise NotImplementedError

    def checkpoint_children(self) -> dict[str, Any]:
        """What a checkpoint that reaches this weight saves with it."""
        return {}

    def guard_with(self, guard: Any) -> None:
        """Keras 3 applies no constraint to this kind of weight, but any other optimizer would."""
        self._constraint = guard
        set_constraint(self.value, guard)

    def _refuse_older_optimizers(self) -> NoReturn:
        """They ask for one of these before they get to the constraint. So does a checkpoint."""
        for frame, _ in traceback.walk_stack(sys._getframe()):
            module = frame.f_globals.get("__name__", "")
            is_older = module.startswith(("tf_keras.", "tensorflow.python.training."))
            if is_older and frame.f_code.co_name in ("compute_gradients", "apply_gradients"):
                raise self._constraint.refusal()
        raise AttributeError

    _unique_id = _in_graph_mode = device = property(_refuse_older_optimizers)

    def ref(self) -> Any:
        return self.value.ref()

    @property
    def overwrite_with_gradient(self) -> bool:
        # A LossScaleOptimizer asks only to learn whether to leave the gradient scaled.
        return not isinstance(calling_optimizer(), keras.optimizers.LossScaleOptimizer)

    def assign(self, value: Any) -> Any:
        names = _optimizers_locals()
        if not names:
            return super().assign(value)
        optimizer, gradient, accumulator = names["self"], value, None
        if optimizer.gradient_accumulation_steps:
            gradient, accumulator = names["g"], names["acc_g"]
        self.receive(tf.convert_to_tensor(gradient, tf.float32), optimizer, accumulator)
        return value

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        # A SavedModel saves a variable's children, but never restores them.
        return self.checkpoint_children() if save_type == "checkpoint" else {}


class Placeholder(keras.Variable):
    """A weight that a checkpoint restores without calling its `assign`."""

    def _restore_from_tensors(self, tensors: dict[str, tf.Tensor]) -> Any:
        return self.value.assign(tensors["VARIABLE_VALUE"])


_LABEL = "label:"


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


class EarlyLayer(keras.layers.Layer):
    """A layer that has its weights from the start, and so never learns its path from a `build`."""

    def _place(self, path: str) -> None:
        """Called once, where Keras would build another layer."""
        self._path = path

    def _place_in_caller(self) -> None:
        if self.built and self.path is None:
            self._place("/".join(filter(None, [current_path(), self.name])))

    def _gather_saveables_for_checkpoint(self) -> dict[str, Any]:
        """Lets a Saver of TensorFlow 1 take the layer itself in its `var_list`."""
        if not sys._getframe(1).f_locals.get("tf1_saver"):
            return {}
        return {each.name: each for each in saving_anchors(x.value for x in self.weights)}

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """A checkpoint needs no placeholder, and matches in full whether it has one or not."""
        children = super()._trackable_children(save_type, **kwargs).items()
        exporting = save_type != "checkpoint"
        return {name: x for name, x in children if exporting or not isinstance(x, Placeholder)}

    def _lookup_dependency(self, name: str, *arguments: Any) -> Any:
        if arguments and isinstance(found := vars(self).get(name), Placeholder):
            return found
        return super()._lookup_dependency(name, *arguments)

    def _open_name_scope(self) -> Any:
        self._place_in_caller()
        return super()._open_name_scope()


def model_choosing_jit() -> keras.Model | None:
    """The model that is settling `jit_compile="auto"`; it asks a layer the same as for True."""
    method = _private(keras.Model, "_resolve_auto_jit_compile")
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == method.__name__:
            return frame.f_locals["self"]
    return None


def decays(optimizer: keras.Optimizer, variable: keras.Variable) -> bool:
    """Whether the optimizer's weight decay covers `variable`."""
    # Where Keras has this, _use_weight_decay knows only the variables that it was built with.
    if hasattr(optimizer, "_is_excluded_from_weight_decay"):
        return not optimizer._is_excluded_from_weight_decay(variable)
    return bool(_private(optimizer, "_use_weight_decay")(variable))


def calls_of(optimizer: keras.Optimizer) -> keras.Variable:
    """Unlike `iterations`, this also counts the calls that only accumulated."""
    return _private(optimizer, "_iterations")


# What an optimizer does to ordinary weights after it has handed a receiver its gradient.
STEP_METHODS = (
    "update_step",
    "assign",
    "assign_add",
    "assign_sub",
    "_apply_weight_decay",
    "_backend_apply_gradients",
    "_backend_update_step",
    "_clip_by_norm",
    "_clip_gradients",
)


def schedule_of(optimizer: keras.Optimizer) -> Callable[[Any], Any] | None:
    """The optimizer's learning-rate schedule, if it has one."""
    rate = _private(optimizer, "_learning_rate")
    return rate if isinstance(rate, keras.optimizers.schedules.LearningRateSchedule) else None
