"""What all frozen readers share: constant arrays, a target, and the native lookup."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._ops.frozen_lookup import frozen_lookup
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.placement import beside
from tensorflow_bhe._ops.variable_rows import to_gather_from
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.reader import TARGETS, Reader, weight_bytes

Arrays = dict[str, NDArray[Any]]
Shapes = dict[str, tuple[tuple[int, ...], str]]
_VERSION, _ENTRY = 2, "format_version"


class FrozenReader(Reader):
    """A subclass names its `arrays`, each of which becomes the weight `layer._<name>`."""

    is_frozen = True
    # Set by _formats if the weights had another form in version 1. It makes what converts them.
    version_1: ClassVar[Any] = None

    def __init__(self, width: int, target: str | None, max_error: float) -> None:
        """Only a config of version 1 has no target."""
        self.width, self.target = width, one_of("target", target or "tensorflow", TARGETS)
        self._from_version_1 = target is None
        # The most that freezing changed a value.
        self.max_error = max_error
        # The values that the weights are to start with.
        self.contents: Arrays = {}
        self.older: Any = None

    def arrays(self) -> Shapes:
        """The shape and the type of each, in the order of saved files."""
        raise NotImplementedError

    def attach(self, layer: keras.Layer) -> None:
        self.layer = layer
        if self.target == "portable" and layer.dtype_policy.name != "float32":
            raise ValueError(
                f'"{layer.name}" computes in {layer.dtype_policy.name}, but target="portable" '
                'takes only float32; load its weights into such a model, or use target="tensorflow"'
            )
        # A GPU has no kernel for the native op, nor for the gathers of a portable layer.
        with nullcontext() if self.target == "tensorflow" else tf.device("CPU"), self._scope():
            self.weights = {name: self._add(name, *each) for name, each in self.arrays().items()}
        if self.row_settings() is not None:
            self.label(layer.weights[0])
        self.fill(self.contents)
        self.contents, self.older = {}, self.version_1 and self.version_1(self)
        if self.older and self._from_version_1:
            self.older.hide_weights()

    def _scope(self) -> AbstractContextManager[Any]:
        """Orbax finds a weight by its path."""
        return keras.name_scope(self.layer.name)  # type: ignore[no-any-return]

    def _add(self, name: str, shape: tuple[int, ...], dtype: str) -> keras.Variable:
        """For a portable layer, a type that LiteRT lacks is kept as its bits.

        Floats then get a last axis of 1, so that the weights of another target are refused.
        """
        if self.target == "portable":
            shape = (*shape, 1) if dtype in ("float16", "bfloat16") else shape
            bits = {"float16": "int16", "bfloat16": "int16", "uint16": "int16", "uint32": "int32"}
            dtype = bits.get(dtype, dtype)
        return add_array(self.layer, name, shape, dtype, trainable=False)

    def fill(self, contents: Arrays) -> None:
        """Each has the type that `arrays` gives it, in any shape."""
        for name, values in contents.items():
            weight = self.weights[name]
            dtype = tf.as_dtype(weight.dtype).as_numpy_dtype
            weight.assign(np.ascontiguousarray(values).view(dtype).reshape(weight.shape))

    def tensors(self) -> dict[str, Any]:
        """The native op and the converters take a variable only as a whole."""
        read = to_gather_from if self.target == "tensorflow" else tf.convert_to_tensor
        # An export repeats the name of each read many times, so that is kept short.
        with tf.compat.v1.get_default_graph().name_scope(None):
            return {name: read(each.value) for name, each in self.weights.items()}

    def beside_weights(self) -> AbstractContextManager[Any]:
        return beside(next(iter(self.weights.values())).value)

    @property
    def runs_native(self) -> bool:
        """XLA knows none of this package's ops, so it gets the stock ones."""
        return self.target == "native" and not in_xla()

    def check_native_width(self, width: int) -> None:
        if self.target == "native" and width > core.MAX_FROZEN_WIDTH:
            raise ValueError(
                f'"{self.layer.name}" reads {width:,} values for an ID, but target="native" takes '
                f'at most {core.MAX_FROZEN_WIDTH:,}; use target="tensorflow"'
            )

    def native(
        self, lookup: Lookup, sizes: Sequence[int], parts: Any = None, **attrs: Any
    ) -> tf.Tensor:
        """`parts` take the place of its own weights."""
        with tf.device("CPU"):
            attrs = {"width": self.width, "label": self.layer.name} | attrs
            inputs = lookup.keys, lookup.combiner, lookup.op_inputs()
            return frozen_lookup(parts or self.tensors(), sizes, *inputs, **attrs)

    def stats(self) -> dict[str, Any]:
        return {"bytes": weight_bytes(self.layer), "max_error": self.max_error}

    def config(self) -> dict[str, Any]:
        return {"target": self.target, "max_error": self.max_error}

    def save(self, store: Any) -> None:
        if self.older:
            self.older.show_weights()
            store[_ENTRY] = np.int64(_VERSION)
        super().save(store)

    def load_weights(self, entries: dict[str, Any]) -> None:
        if self.older:
            self.older.show_weights()
            if (version := int(np.asarray(entries.pop(_ENTRY, 1)))) > _VERSION:
                raise ValueError(
                    f'the weights of "{self.layer.name}" have format version {version}, but this '
                    f"release reads only up to {_VERSION}; upgrade tensorflow_bhe"
                )
            if version < _VERSION:
                return self.older.load(entries)  # type: ignore[no-any-return]
        return super().load_weights(entries)

    def older_child(self, name: str) -> Any:
        return self.older and self.older.child(name)


def add_array(layer: keras.Layer, name: str, shape: Any, dtype: str, **options: Any) -> Any:
    weight = layer.add_weight(
        name=name, shape=shape, dtype=dtype, initializer="zeros", autocast=False, **options
    )
    setattr(layer, f"_{name}", weight)
    return weight
