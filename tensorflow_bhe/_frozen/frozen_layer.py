"""What all frozen embeddings share: a target, and the native lookup."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._frozen.rows import value_of
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._ops.frozen_lookup import frozen_lookup
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.placement import beside
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._target import TARGETS


class FrozenLayer(IdEmbedding):
    """It comes before a subclass's other bases."""

    def __init__(self, *args: Any, target: str = "tensorflow", **kwargs: Any) -> None:
        # A base's constructor may make weights, whose types depend on this.
        self.__dict__.update(_target=one_of("target", target, TARGETS))
        super().__init__(*args, **kwargs)
        self.supports_jit = target != "native"
        if target == "portable" and self.dtype_policy.name != "float32":
            raise ValueError(
                f'"{self.name}" computes in {self.dtype_policy.name}, but target="portable" takes '
                'only float32; load its weights into such a model, or use target="tensorflow"'
            )

    def _check_native_width(self, width: int) -> None:
        if self._target == "native" and width > core.MAX_FROZEN_WIDTH:
            raise ValueError(
                f'"{self.name}" reads {width:,} values for an ID, but target="native" takes '
                f'at most {core.MAX_FROZEN_WIDTH:,}; use target="tensorflow"'
            )

    def add_weight(self, *args: Any, **kwargs: Any) -> Any:
        # The native op has no kernel for a GPU.
        with tf.device("CPU") if self._target == "native" else nullcontext():
            return super().add_weight(*args, **kwargs)

    def _beside_weights(self) -> AbstractContextManager[Any]:
        return beside(self.weights[0].value)

    def _runs_native(self) -> bool:
        """XLA knows none of this package's ops, so it gets the stock ones."""
        return self._target == "native" and not in_xla()

    def _parts(self) -> dict[str, tf.Tensor]:
        """The values of its weights by name, but not those of an LSTM."""
        return {x.name: value_of(x) for x in self.weights if hasattr(self, f"_{x.name}")}

    def _native(
        self,
        sizes: Sequence[int],
        keys: tf.Tensor,
        combiner: str | None,
        optional: dict[str, tf.Tensor | None],
        **attrs: Any,
    ) -> tf.Tensor:
        with tf.device("CPU"):
            attrs = {"width": self.output_dim, "label": self.name} | attrs
            return frozen_lookup(self._parts(), sizes, keys, combiner, optional, **attrs)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "target": self._target}
