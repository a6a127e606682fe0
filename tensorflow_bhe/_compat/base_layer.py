"""What the layers of this package override that Keras and TensorFlow keep private."""

import sys
from typing import Any

import keras
from keras.src.backend.common.name_scope import current_path

from tensorflow_bhe._compat import keras_2_internals as keras_2
from tensorflow_bhe._compat.keras_weights import Placeholder
from tensorflow_bhe._compat.v1_internals import saving_anchors


def for_keras_2(weights: list[keras.Variable]) -> list[Any]:
    return [x.for_keras_2 if isinstance(x, Placeholder) else x.value for x in weights]


class BaseLayer(keras.layers.Layer):
    """It may have its weights from the start, and so never learn its path from a `build`.

    Checkpoints, TensorFlow 1's savers and Keras 2's models all find those weights.
    """

    def _place(self, path: str) -> None:
        """Called once, where Keras would build another layer."""
        self._path = path

    def _place_in_caller(self) -> None:
        if self.built and self.path is None:
            self._place("/".join(filter(None, [current_path(), self.name])))

    def _gather_saveables_for_checkpoint(self) -> dict[str, Any]:
        """Lets a Saver of TensorFlow 1 take the layer itself in its `var_list`.

        An object checkpoint calls this in the same way, so only the caller's frame tells.
        """
        if not sys._getframe(1).f_locals.get("tf1_saver"):
            return {}
        return {each.name: each for each in saving_anchors(x.value for x in self.weights)}

    def _trackable_children(self, save_type: str = "checkpoint", **kwargs: Any) -> dict[str, Any]:
        """A checkpoint needs no placeholder, and matches in full whether it has one or not."""
        children = super()._trackable_children(save_type, **kwargs).items()
        exporting = save_type != "checkpoint"
        return {name: x for name, x in children if exporting or not isinstance(x, Placeholder)}

    def _older_child(self, name: str) -> Any:
        """What takes the weight of that name from a checkpoint in an older format, if any."""

    def _lookup_dependency(self, name: str, *arguments: Any) -> Any:
        # Setting an attribute also asks, but only a restore passes more than the name.
        if arguments and isinstance(found := vars(self).get(name), Placeholder):
            return found
        if not arguments or (found := self._older_child(name)) is None:
            return super()._lookup_dependency(name, *arguments)
        # So that the status of the restore, which refers weakly, counts both kinds as matched.
        # TensorFlow passes nothing that leads to it.
        if position := sys._getframe(1).f_locals.get("checkpoint_position"):
            position.checkpoint.object_by_proto_id.update({-id(x): x for x in self.weights})
            vars(position.checkpoint).setdefault("bhe_children", []).append(found)
        return found

    def _open_name_scope(self) -> Any:
        self._place_in_caller()
        return super()._open_name_scope()

    # A model of Keras 2 asks its attributes for these, and can use only its own kind.

    @property
    def variables(self) -> list[Any]:
        return for_keras_2(self.weights) if keras_2.is_asking() else list(super().variables)

    @property
    def trainable_variables(self) -> list[Any]:
        own = list(super().trainable_variables)
        return for_keras_2(own) if keras_2.is_asking() else own

    @property
    def non_trainable_variables(self) -> list[Any]:
        own = list(super().non_trainable_variables)
        return for_keras_2(own) if keras_2.is_asking() else own
