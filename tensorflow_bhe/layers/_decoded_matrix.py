"""The `.embeddings` of a compressed table."""

import operator
from typing import Any, NoReturn

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_weights import autocast_dtype
from tensorflow_bhe._compat.tf_internals import TensorLike

_OPERATORS = "add sub mul truediv floordiv mod pow matmul".split()  # noqa: SIM905
_OTHER_METHODS = "eq ne lt le gt ge neg abs getitem".split()  # noqa: SIM905


class DecodedMatrix(TensorLike):
    """It is read as a Keras variable is, and decodes the layer's rows at each read.

    So code may keep it, and still sees what training or loading has done to the layer since.
    """

    __array_priority__ = 100
    __hash__ = object.__hash__
    name, ndim, regularizer = "embeddings", 2, None

    def __init__(self, layer: Any, transposed: bool = False) -> None:
        self.layer, self.transposed = layer, transposed
        self.shape = tf.TensorShape([layer.input_dim, layer.output_dim][:: -1 if transposed else 1])
        self.path = f"{layer.name}/{self.name}"

    @property
    def dtype(self) -> tf.DType:
        return tf.as_dtype(autocast_dtype(self.layer.variable_dtype))

    @property
    def trainable(self) -> bool:
        return bool(self.layer.trainable_weights)

    @property
    def op(self) -> tf.Operation:
        """`tf.nn.embedding_lookup` asks for it, to place its gather."""
        return tf.constant(0).op

    @property
    def value(self) -> "DecodedMatrix":
        return self

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> tf.Tensor:
        matrix = tf.cast(self.layer._whole_matrix(), self.dtype)
        return tf.convert_to_tensor(tf.transpose(matrix) if self.transposed else matrix, dtype)

    read_value = __tf_tensor__

    def sparse_read(self, rows: Any, name: str | None = None) -> tf.Tensor:
        """What `tf.gather` calls, so that only these rows are decoded."""
        if self.transposed:
            return tf.gather(self.__tf_tensor__(), rows)
        return tf.cast(self.layer._rows(tf.convert_to_tensor(rows)), self.dtype)

    def numpy(self) -> Any:
        return self.__tf_tensor__().numpy()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.numpy(), dtype)

    def __repr__(self) -> str:
        return f'<The {self.shape} matrix that "{self.layer.name}" decodes>'

    def assign(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(
            f'the matrix of "{self.layer.name}" is decoded from codes, so it cannot be assigned; '
            "change the original model, and compress that again"
        )

    assign_add = assign_sub = assign


def _on_tensor(name: str, reflected: bool = False) -> Any:
    def method(self: DecodedMatrix, *others: Any) -> Any:
        operands = self.__tf_tensor__(), *others
        return getattr(operator, name)(*operands[:: -1 if reflected else 1])

    return method


for _name in (*_OPERATORS, *_OTHER_METHODS):
    setattr(DecodedMatrix, f"__{_name}__", _on_tensor(_name))
for _name in _OPERATORS:
    setattr(DecodedMatrix, f"__r{_name}__", _on_tensor(_name, reflected=True))
