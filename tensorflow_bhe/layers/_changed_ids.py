"""Refuses IDs that a cast or a `keras.Input` has changed on their way to a layer.

IDs that came as they are, or through a cast that keeps every value, get no ops here.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tensorflow_bhe._compat.converters import converter_at_work
from tensorflow_bhe._compat.keras_inputs import export_at_work, flat_values, model_input_of
from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._inputs.origins import carried_to, comes_from_input, origins

# Each type holds all integers below 2 to this power. The power itself may be a rounded ID.
_EXACT_BITS = {tf.bfloat16: 8, tf.float16: 11, tf.float32: 24, tf.float64: 53}


class _Cast(NamedTuple):
    before: tf.DType
    after: tf.DType
    # The keras.Input that made it, or None if the model's own code did.
    input_name: str | None

    def may_lose(self) -> bool:
        if self.before.is_floating:  # What a narrower float loses shows at its own cast.
            return bool(self.after.is_integer or self.after.size > self.before.size)
        if not (self.before.is_integer and self.after.is_integer) or self.after.size == 8:
            return False
        return bool(self.before.min < self.after.min or self.before.max > self.after.max)

    def kept(self, given: tf.Tensor, result: tf.Tensor) -> tf.Tensor:
        if self.before.is_integer:
            return tf.equal(tf.cast(given, tf.int64), tf.cast(result, tf.int64))
        exact = tf.abs(given) < 2.0 ** _EXACT_BITS[self.before]
        back = tf.cast(result, self.before)
        # A model may cut fractions on purpose, to make buckets of a number.
        return exact & (tf.equal(back, given) if self.input_name else tf.abs(back - given) < 1)

    def advice(self) -> str:
        if not self.input_name:
            where = f"The model casts {self.before.name} to {self.after.name}"
        else:
            where = f'The {self.after.name} Input "{self.input_name}" got {self.before.name}'
        if self.before.is_integer:
            limits = f"{self.after.min} to {self.after.max}"
            return f'{where}, which keeps only IDs from {limits}; use dtype="int64".'
        return (
            f"{where}, which keeps only whole numbers below {2 ** _EXACT_BITS[self.before]:,} that "
            f"fit {self.after.name}. Feed integers or strings to an Input of that type. A pandas "
            "column with gaps is float: read it as text or as Int64, and fill the gaps with a "
            "mask_value."
        )


class _Check(NamedTuple):
    passed: tf.Tensor
    message: list[Any]


def _cast_into(tensor: tf.Tensor) -> tuple[_Cast, tf.Tensor] | None:
    """The cast that made `tensor`, with the values before it, if it may have lost any."""
    note = model_input_of(tensor)
    name = note.name if note and flat_values(note.given) is not tensor else None
    if tf.is_symbolic_tensor(tensor):
        if tensor.op.type != "Cast" or not (name or comes_from_input(tensor)):
            return None
        given = tensor.op.inputs[0]
    elif note and getattr(getattr(note.given, "dtype", None), "name", "") != tensor.dtype.name:
        given = tf.sparse.to_dense(note.given) if note.filled else flat_values(note.given)
        given = tf.reshape(given, tensor.shape)
    else:
        return None
    cast = _Cast(given.dtype, tensor.dtype, name)
    return (cast, given) if cast.may_lose() else None


def _cast_checks(owner: str, ids: tf.Tensor) -> Iterator[_Check]:
    lost: dict[_Cast, dict[int, tf.Tensor]] = {}
    for tensor in origins(ids):
        if found := _cast_into(tensor):
            cast, given = found
            marks = tf.where(cast.kept(given, tensor), tf.zeros_like(given), given)
            lost.setdefault(cast, {})[id(tensor)] = marks
    for cast, by_origin in lost.items():
        values = tf.reshape(carried_to(ids, by_origin), [-1])
        changed = tf.not_equal(values, 0)
        message = [f"{owner} cannot tell which IDs these were:", values[changed][:3], cast.advice()]
        yield _Check(~tf.reduce_any(changed), message)


def _gap_checks(owner: str, ids: tf.Tensor, mask_value: Any, weights: Any) -> Iterator[_Check]:
    """Keras fills the gaps of a `SparseTensor` for a dense `Input` with 0 or ""."""
    for tensor in origins(ids):
        if not ((note := model_input_of(tensor)) and note.filled):
            continue
        present = note.given.with_values(tf.zeros(tf.shape(note.given.values), tf.int32))
        gaps = tf.reshape(tf.sparse.to_dense(present, 1), tf.shape(tensor))
        read = carried_to(ids, {id(tensor): gaps}) > 0
        if mask_value is not None and (ids.dtype == tf.string) == isinstance(mask_value, str):
            if ids.dtype == tf.string:
                read &= tf.not_equal(ids, mask_value)
            else:
                read &= tf.not_equal(tf.cast(ids, tf.float64), float(mask_value))
        if weights is not None:
            read &= tf.not_equal(flat_values(weights), 0)
        filler = "an empty string" if tensor.dtype == tf.string else "the ID 0"
        message = (
            f'The dense Input "{note.name}" got a SparseTensor, so {owner} would read each gap as '
            f"{filler}; give the Input sparse=True."
        )
        yield _Check(~tf.reduce_any(read), [message])


def _export_checks(owner: str, ids: tf.Tensor, unpooled_layer: str | None) -> Iterator[_Check]:
    """Keras exports every `Input` as dense, so a caller has to pad its bags."""
    for tensor in origins(ids):
        note = model_input_of(tensor)
        if not note or unpooled_layer in note.last_layers or not (kind := export_at_work(tensor)):
            continue
        message = (
            f'Keras exports the {note.layout} Input "{note.name}" as dense, and {owner} would take '
            "the padding for IDs. Give it a mask_value to pad with; or export a tf.function with a "
            f"{note.layout} input_signature through keras.export.ExportArchive; or, if every bag "
            "is full, pass export() an input_signature."
        )
        if kind == "export":
            raise ValueError(message)
        # TensorFlow traces this signature even if another one is asked for.
        yield _Check(tf.constant(False), [message])


def _checks(layer: keras.Layer, name: Any, ids: Any, weights: Any, options: Any) -> list[_Check]:
    """`options` is the feature's or the layer's combiner and mask_value."""
    values, (combiner, mask_value) = flat_values(ids), options
    if not isinstance(values, tf.Tensor):
        return []
    owner = f'"{layer.name}"' if name is None else f'the feature "{name}" of "{layer.name}"'
    weights = None if combiner == "max" else weights  # Elsewhere a weight of 0 drops its ID.
    checks = [*_cast_checks(owner, values), *_gap_checks(owner, values, mask_value, weights)]
    if mask_value is None and weights is None:
        checks += _export_checks(owner, values, None if combiner else layer.name)
    return checks


def _after(checks: list[_Check], ids: AnyTensor) -> AnyTensor:
    if not checks:
        return ids
    done = []
    for passed, message in checks:
        # The op would print a backslash before each quote.
        data = [x.replace('"', "`") if isinstance(x, str) else x for x in message]
        done.append(tf.raw_ops.Assert(condition=passed, data=data))
    with tf.control_dependencies(done):
        return tf.nest.map_structure(tf.identity, ids, expand_composites=True)


def _spoiled(checks: list[_Check], vectors: Any) -> Any:
    if not checks:
        return vectors
    values, passed = flat_values(vectors), functools.reduce(tf.logical_and, (x[0] for x in checks))
    values = tf.where(passed, values, tf.constant(math.nan, values.dtype))
    return vectors.with_flat_values(values) if isinstance(vectors, tf.RaggedTensor) else values


def unchanged_ids(layer: keras.Layer, ids: AnyTensor) -> AnyTensor:
    """For a lookup of ragged or sparse IDs that does not go through the layer's call."""
    return _after(list(_cast_checks(f'"{layer.name}"', flat_values(ids))), ids)


def refusing_changed_ids(look_up: Callable[..., Any]) -> Callable[..., Any]:
    """For a layer's `_look_up`. Where no error can be raised, the batch reads NaN instead."""

    @functools.wraps(look_up)
    def checked(layer: keras.Layer, ids: Any, weights: Any, blocknums: Any, mask_value: Any) -> Any:
        named = isinstance(ids, Mapping)
        if named != (layer.features is not None) or (named and ids.keys() - layer.features.keys()):
            return look_up(layer, ids, weights, blocknums, mask_value)  # It refuses these.
        checks = {}
        for name, each in ids.items() if named else [(None, ids)]:
            source = layer.features[name] if named else layer
            options = source.combiner, source.mask_value if named else mask_value
            weight = weights.get(name) if isinstance(weights, Mapping) else weights
            checks[name] = _checks(layer, name, each, weight, options)

        def with_checks(apply: Callable[[list[_Check], Any], Any], x: Any) -> Any:
            return {k: apply(checks[k], x[k]) for k in x} if named else apply(checks[None], x)

        if not any(checks.values()):
            return look_up(layer, ids, weights, blocknums, mask_value)
        if in_xla() or converter_at_work():
            return with_checks(_spoiled, look_up(layer, ids, weights, blocknums, mask_value))
        return look_up(layer, with_checks(_after, ids), weights, blocknums, mask_value)

    return checked
