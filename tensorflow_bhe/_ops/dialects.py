"""Arithmetic on 64-bit integers in stock ops, in two dialects that give the same bits.

TensorFlow and XLA have unsigned integers and bit operations. LiteRT and ONNX share only int64 with
a wrapping sum and product and a remainder, so the portable dialect builds the rest from those.
"""

import contextlib
import contextvars
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla


@dataclass(frozen=True)
class Dialect:
    """Its numbers are uint64 tensors, which the operators add, subtract and multiply."""

    portable: ClassVar[bool] = False

    def of(self, value: int | list[int] | tf.Tensor) -> tf.Tensor:
        """From Python's integers, modulo 2**64, or from the bits of an int64 tensor."""
        if tf.is_tensor(value):
            return tf.bitcast(value, tf.uint64)
        return _constant(value, np.uint64)

    def signed(self, x: tf.Tensor) -> tf.Tensor:
        return tf.bitcast(x, tf.int64)

    def bits(self, x: tf.Tensor, lowest: int, count: int) -> tf.Tensor:
        """Adjacent bits of `x`, moved down: at most 32, or 60 if they are the lowest."""
        shifted = tf.bitwise.right_shift(x, self.of(lowest)) if lowest else x
        return shifted if lowest + count == 64 else shifted & self.of(2**count - 1)

    def bytes(self, x: tf.Tensor) -> tf.Tensor:
        """As int32 on a new last axis, from the lowest."""
        return tf.cast(tf.bitcast(x, tf.uint8), tf.int32)

    def fold(self, x: tf.Tensor) -> tf.Tensor:
        """`x ^ (x >> 33)`."""
        return x ^ self.bits(x, 33, 31)

    def remainder(self, x: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
        """The divisor is below 2**61."""
        return x % divisor

    def quotient(self, x: tf.Tensor, divisor: int) -> tf.Tensor:
        """`x` is below 2**63, and the result below 2**32."""
        return x // self.of(divisor)

    def at_most(self, x: tf.Tensor, limit: int) -> tf.Tensor:
        return x <= self.of(limit)

    def minimum(self, x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
        """The limit is below 2**63."""
        return tf.minimum(x, limit)


@dataclass(frozen=True)
class PortableDialect(Dialect):
    """Its numbers are int64. `has_xor` is for a converter that is known to take it on int32.

    tf2onnx makes `%` a remainder that keeps the sign of `x`, so all that follows is right for
    either kind. ONNX Runtime sums an axis of int64 in doubles, so nothing here does.
    """

    portable: ClassVar[bool] = True
    has_xor: bool = False

    def of(self, value: int | list[int] | tf.Tensor) -> tf.Tensor:
        return value if tf.is_tensor(value) else _constant(value, np.int64)

    def signed(self, x: tf.Tensor) -> tf.Tensor:
        return x

    def bits(self, x: tf.Tensor, lowest: int, count: int) -> tf.Tensor:
        if lowest == 0:
            return _modulo(x, self.of(2**count))
        if count == 2:  # The modulus below would overflow.
            return self.bits(x, lowest, 1) + self.bits(x, lowest + 1, 1) * 2
        if lowest + count < 64:
            x *= self.of(2 ** (64 - lowest - count))
        if count == 1:
            return tf.cast(x < 0, tf.int64)
        # With its sign flipped and its low bits cleared, x is (result - half) * unit. Modulo
        # unit + 1, the unit is -1.
        unit, half = 2 ** (64 - count), 2 ** (count - 1)
        x += self.of(2**63)
        x -= _modulo(x, self.of(unit))
        return (self.of(half + unit + 1) - x % self.of(unit + 1)) % self.of(unit + 1)

    def bytes(self, x: tf.Tensor) -> tf.Tensor:
        raised = tf.expand_dims(x, -1) * self.of([2 ** (56 - 8 * k) for k in range(8)])
        return tf.cast(self.bits(raised, 56, 8), tf.int32)

    def fold(self, x: tf.Tensor) -> tf.Tensor:
        low = self.bits(x, 0, 31)
        a, b = tf.cast(low, tf.int32), tf.cast(self.bits(x, 33, 31), tf.int32)
        return x - low + tf.cast(a ^ b if self.has_xor else _xor_by_table(a, b), tf.int64)

    def remainder(self, x: tf.Tensor, divisor: tf.Tensor) -> tf.Tensor:
        wrap = self.of(2**62) % divisor * 4 % divisor  # 2**64, which a negative x lacks.
        return (x % divisor + tf.where(x < 0, divisor + wrap, divisor)) % divisor

    def quotient(self, x: tf.Tensor, divisor: int) -> tf.Tensor:
        # A multiple of an odd number is divided by a product with that number's inverse.
        twos = (divisor & -divisor).bit_length() - 1
        multiple = x - x % self.of(divisor)
        scaled = multiple * self.of(pow(divisor >> twos, -1, 2**64))
        return self.bits(scaled, twos, min(32, 64 - twos)) if twos else scaled

    def at_most(self, x: tf.Tensor, limit: int) -> tf.Tensor:
        return x + self.of(2**63) <= self.of(limit - 2**63)

    def minimum(self, x: tf.Tensor, limit: tf.Tensor) -> tf.Tensor:
        return tf.where((x < 0) | (x > limit), limit, x)


def _constant(value: Any, dtype: Any) -> tf.Tensor:
    graph, made = _constants.get()
    if graph is not tf.compat.v1.get_default_graph():
        made = {}
    key = str(value), dtype
    if key not in made:
        wrapped = np.array(np.array(value, object) % 2**64, np.uint64)
        made[key] = tf.constant(wrapped.view(dtype))
    return made[key]


def _modulo(x: tf.Tensor, modulus: tf.Tensor) -> tf.Tensor:
    return (x % modulus + modulus) % modulus


def _xor_by_table(a: tf.Tensor, b: tf.Tensor) -> tf.Tensor:
    """Of 31-bit integers, four bits at a time. ONNX has no XOR of integers before opset 18."""
    shifts = np.arange(0, 32, 4, dtype=np.int32)[:, np.newaxis]
    first, second = (tf.bitwise.right_shift(tf.reshape(x, [1, -1]), shifts) % 16 for x in (a, b))
    table = np.bitwise_xor.outer(range(16), range(16)).astype(np.int32).ravel()
    digits = tf.gather(table, first * 16 + second)
    return tf.reshape(tf.reduce_sum(digits * (1 << shifts), 0), tf.shape(a))


_dialect = contextvars.ContextVar("dialect", default=Dialect())  # noqa: B039  It is immutable.
_constants: contextvars.ContextVar[Any] = contextvars.ContextVar("constants", default=(None, None))


@contextlib.contextmanager
def constants_made_once() -> Iterator[None]:
    """For a graph without control dependencies, which is then a good deal smaller."""
    token = _constants.set((tf.compat.v1.get_default_graph(), {}))
    try:
        yield
    finally:
        _constants.reset(token)


def dialect() -> Dialect:
    """The dialect of the ops that are being made."""
    return _dialect.get()


@contextlib.contextmanager
def using(chosen: Dialect) -> Iterator[None]:
    token = _dialect.set(chosen)
    try:
        yield
    finally:
        _dialect.reset(token)


def cannot_raise() -> bool:
    """XLA and the converters drop assertions, so there a wrong input is `spoiled`."""
    return dialect().portable or in_xla()


def spoiled(vectors: tf.Tensor, valid: tf.Tensor) -> tf.Tensor:
    """NaN in place of each vector that is not `valid`."""
    if dialect().portable and vectors.shape[-1]:  # There a select that broadcasts is very slow.
        rows = np.array([[math.nan], [0]], np.float32).repeat(vectors.shape[-1], 1)
        return vectors + tf.cast(tf.gather(rows, tf.cast(valid, tf.int32)), vectors.dtype)
    return tf.where(tf.expand_dims(valid, -1), vectors, tf.constant(math.nan, vectors.dtype))
