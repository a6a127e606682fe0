"""The batches that compression reads, from any of the forms of `data`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

_BATCH = 1024
# Data that does not know its length may never end, so it is counted first, up to this.
_MOST_UNANNOUNCED_BATCHES = 100_000
_FORMS = "use a tf.data.Dataset of batches, or arrays: x, (x, y) or (x, y, sample_weight)"


class Data:
    def __init__(self, data: Any) -> None:
        self._slices = None
        self.examples = 0  # Known once the model has gone over the batches.
        if not isinstance(data, tf.data.Dataset):
            self._slices = _examples_of(data)
            data = self._slices.batch(_BATCH)
        self.batches, self.length = data, int(data.cardinality())
        if self.length == tf.data.INFINITE_CARDINALITY:
            raise ValueError("data never ends; drop its repeat(), or pass data.take(batches)")
        if self.length == tf.data.UNKNOWN_CARDINALITY:
            limit = _MOST_UNANNOUNCED_BATCHES
            self.length = int(data.take(limit + 1).reduce(0, lambda count, _: count + 1))
            if self.length > limit:
                raise ValueError(
                    f"data has over {limit:,} batches and no known length, so it may never end; "
                    f"pass data.take({limit}), or state its length with assert_cardinality"
                )
        if not self.length:
            raise ValueError("data is empty; pass some batches, or None")
        with must_fit():
            self.has_labels = unpack(data.element_spec)[1] is not None

    def __iter__(self) -> Iterator[Any]:
        empty = True
        for batch in self.batches:
            empty = False
            yield batch
        if empty:
            raise ValueError(
                "data was empty when it was read again; give from_generator a function that "
                "starts anew at each call"
            )

    def to_train_on(self, seed: int) -> tf.data.Dataset:
        if self._slices is None:
            return self.batches
        return self._slices.shuffle(self._slices.cardinality(), seed % 2**31).batch(_BATCH)


def unpack(batch: Any) -> tuple[Any, Any, Any]:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
    return x, y, sample_weight


def _tensors(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _tensors(each) for name, each in part.items()}
    if isinstance(part, list | tuple) and part and len(getattr(part[0], "shape", ())):
        return tuple(map(_tensors, part))  # An array for each input or output.
    if part is None or tf.is_tensor(part):
        return part
    array = np.asarray(part)
    return array.astype(keras.config.floatx()) if array.dtype == np.float64 else array


def _examples_of(data: Any) -> tf.data.Dataset:
    if not isinstance(data, tuple | list | dict) and not hasattr(data, "shape"):
        raise TypeError(f"data is a {type(data).__name__}; {_FORMS}")
    try:
        parts = unpack(data) if isinstance(data, tuple) else (data,)
        return tf.data.Dataset.from_tensor_slices(
            keras.utils.pack_x_y_sample_weight(*map(_tensors, parts))
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"cannot cut data into batches: {error}\n{_FORMS}") from error


@contextmanager
def must_fit() -> Iterator[None]:
    """For running the user's model on the user's data, which can fail in any way."""
    try:
        yield
    except (ArithmeticError, LookupError, TypeError, ValueError, tf.errors.OpError) as error:
        raise ValueError(
            f"data does not fit the model; pass batches that its evaluate() takes.\n{error}"
        ) from error
