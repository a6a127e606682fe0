"""Which IDs an embedding takes, and how they become its keys."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from tensorflow_bhe._inputs.absorbed_ids import KEEP_IT, AbsorbedIds
from tensorflow_bhe._inputs.keys import cast_or_fail, is_id_dtype, to_keys, wrong_dtype_message
from tensorflow_bhe._ops.dialects import cannot_raise, dialect


def is_other_kind(dtype: tf.DType, strings: bool, portable: bool) -> bool:
    """Whether integers came for strings, or the reverse. A portable layer gets strings' keys."""
    return bool(dtype == tf.string) != strings and not portable


@dataclass(frozen=True)
class IdRule:
    # "int64", "int32" or "string", or None for any. `fix` says what to do about another kind.
    key_dtype: str | None = None
    fix: str = "change their type"
    # With this, IDs are taken as a stock `Embedding` takes them: floats are cut to integers, and
    # negative ones count from the end.
    input_dim: int | None = None
    # Without this, a masked ID is looked up like any other and the gaps of sparse IDs read row 0,
    # as in a stock `Embedding`.
    zero_masked: bool = True
    # The name and the checksum of an absorbed vocabulary. Only its lookup's result is then taken.
    lookup: tuple[str, int] | None = None

    @property
    def takes_rows(self) -> bool:
        return self.input_dim is not None and self.lookup is None

    @property
    def fills_gaps(self) -> bool:
        return self.takes_rows and not self.zero_masked

    def opened(self, ids: Any, layer: str) -> Any:
        """The IDs themselves, once they are seen to have come the right way."""
        if isinstance(ids, AbsorbedIds):
            if self.lookup is None or self.lookup[1] != ids.vocabulary:
                ids.refuse(f'it goes into "{layer}"')
            return ids.ids
        if self.lookup is not None:
            raise TypeError(
                f'"{layer}" has absorbed the vocabulary of "{self.lookup[0]}" and has no row '
                f'numbers, so it takes only what that layer gives; call "{self.lookup[0]}" on the '
                f"raw IDs first, or {KEEP_IT}"
            )
        if self.fills_gaps and isinstance(ids, tf.SparseTensor):
            return tf.ensure_shape(tf.sparse.to_dense(ids, validate_indices=False), ids.shape)
        return ids

    def check_type(self, dtype: tf.DType, layer: str, portable: bool) -> None:
        if self.takes_rows and dtype != tf.string:
            return
        if not is_id_dtype(dtype):
            raise TypeError(wrong_dtype_message(dtype))
        if self.key_dtype and is_other_kind(dtype, self.key_dtype == "string", portable):
            kind = "strings" if self.key_dtype == "string" else "integers"
            raise TypeError(
                f'the IDs of "{layer}" must be {kind}, but these are {dtype.name}; {self.fix}'
            )

    def keys(
        self, ids: tf.Tensor, layer: str, string_keys: Callable[[Any], Any], unchecked: bool = False
    ) -> tf.Tensor:
        """Rows that are to stay `unchecked` are only cast."""
        if self.takes_rows and ids.dtype != tf.string:
            rows = tf.cast(ids, tf.int64)
            return rows if unchecked else self._rows(rows, layer)
        if ids.dtype.is_floating and not tf.executing_eagerly() and not cannot_raise():
            return cast_or_fail(ids, wrong_dtype_message(ids.dtype))
        self.check_type(ids.dtype, layer, dialect().portable)
        return self.in_range(to_keys(ids, string_keys), layer)

    def in_range(self, keys: tf.Tensor, layer: str) -> tf.Tensor:
        if self.key_dtype != "int32" or cannot_raise():
            return keys
        message = f'An ID does not fit the key_dtype of "{layer}", int32; use int64.'
        fits = tf.debugging.assert_equal(keys, tf.cast(tf.cast(keys, tf.int32), tf.int64), message)
        with tf.control_dependencies([fits]):
            return tf.identity(keys)

    def _rows(self, rows: tf.Tensor, layer: str) -> tf.Tensor:
        size, checks = int(self.input_dim or 0), []
        if not cannot_raise():
            lowest, highest = tf.reduce_min(rows), tf.reduce_max(rows)
            limit = f'but "{layer}" has input_dim = {size}; use 0 to {size - 1}'
            message = ["The IDs run from", lowest, "to", highest, limit]
            checks.append(tf.debugging.Assert((lowest >= -size) & (highest < size), message))
        with tf.control_dependencies(checks):
            return tf.where(rows < 0, rows + size, rows)


def table_rule(key_dtype: str | None) -> IdRule:
    return IdRule(key_dtype, f"change them, or its key_dtype {key_dtype}")
