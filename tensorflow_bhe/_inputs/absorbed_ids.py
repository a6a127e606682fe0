"""IDs on their way from an absorbed vocabulary to its embeddings."""

from collections.abc import Callable
from typing import Any, NoReturn

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import TensorLike

KEEP_IT = "pass keep_vocabularies=True to bhe.compress"
_OPERATORS = "add sub mul truediv floordiv mod and or xor".split()  # noqa: SIM905
_OTHER_METHODS = "eq ne lt le gt ge neg bool int index len iter getitem".split()  # noqa: SIM905


class AbsorbedIds(TensorLike):
    """Has the shape and the type of the row numbers that it stands for, but no values.

    Keras takes it for a tensor and hands it from layer to layer. Any other use calls `refuse`.
    """

    dtype = tf.int64
    __hash__ = object.__hash__

    def __init__(self, ids: Any, vocabulary: int | None, refuse: Callable[[str], NoReturn]) -> None:
        self.ids, self.vocabulary, self.refuse = ids, vocabulary, refuse
        self.shape = ids.shape

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Code that asks whether the rows are ragged must take the branch that it did."""
        return tf.RaggedTensor if isinstance(self.ids, tf.RaggedTensor) else AbsorbedIds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self.ids, name):
            raise AttributeError(name)
        self.refuse(f"its .{name} is used")

    def _used(self, *_: Any, **__: Any) -> NoReturn:
        self.refuse("it is used as row numbers")

    __tf_tensor__ = __array__ = _used


for _name in (*_OPERATORS, *(f"r{each}" for each in _OPERATORS), *_OTHER_METHODS):
    setattr(AbsorbedIds, f"__{_name}__", AbsorbedIds._used)
