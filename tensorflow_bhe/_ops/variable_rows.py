"""Gathers from weights of small integers on whichever device holds them.

A GPU has no kernel that gathers from a tensor of these types, so TensorFlow would copy all of such
a weight to the host at every lookup. It does have one that gathers from the variable itself.
"""

from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import accessed_handle, in_xla


@dataclass(frozen=True)
class VariableRows:
    """A variable as its handle and its number of rows, which a traced function can take.

    After a gather, each read of the whole variable is a copy, so `row_count` stands for `tf.shape`.
    """

    handle: Any
    count: Any
    dtype: tf.DType
    shape: tf.TensorShape

    def sparse_read(self, rows: Any, name: str | None = None) -> tf.Tensor:
        """What `tf.gather` calls."""
        rows = tf.convert_to_tensor(rows)
        read = tf.raw_ops.ResourceGather(resource=self.handle, indices=rows, dtype=self.dtype)
        read.set_shape(rows.shape.concatenate(self.shape[1:]))
        return read

    def __tf_tensor__(self, dtype: Any = None, name: str | None = None) -> tf.Tensor:
        whole = tf.raw_ops.ReadVariableOp(resource=self.handle, dtype=self.dtype)
        whole.set_shape(self.shape)
        return whole


def to_gather_from(variable: Any) -> Any:
    """The value of a Keras variable, in a form that `tf.gather` and `row_count` take."""
    dtype, shape = variable.dtype, variable.shape
    is_small = dtype.is_integer and dtype != tf.int64 and shape.rank
    if is_small and not in_xla() and (handle := accessed_handle(variable)) is not None:
        return VariableRows(handle, tf.constant(shape[0], tf.int64), dtype, shape)
    return tf.convert_to_tensor(variable)


def row_count(weight: Any, dtype: tf.DType = tf.int64) -> tf.Tensor:
    if isinstance(weight, VariableRows):
        return tf.cast(weight.count, dtype)
    return tf.gather(tf.shape(weight, dtype), 0)
