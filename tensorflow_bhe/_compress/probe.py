"""A copy of a model that gives the same outputs, and tells how it uses its embeddings."""

import collections
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._learned.vectors import Floats
from tensorflow_bhe.layers._key_reader import KeyReader

# Each column of a lookup, such as a feature, gets a metric of its own within these limits.
MOST_COLUMNS, WIDEST_BY_COLUMN = 64, 128


@dataclass
class Site:
    """One lookup in the traced model, and what it has met in the current batch."""

    source: Source
    columns: int
    # Each is [columns, IDs], with whether each ID is masked.
    keys: list[tuple[NDArray[np.int64], NDArray[np.bool_]]] = field(default_factory=list)
    # Each is [columns, width, width]: the sums of the outer products of the IDs' gradients.
    moments: list[Floats] = field(default_factory=list)

    def _by_column(self, values: NDArray[Any], shape: Any, *last: int) -> NDArray[Any]:
        examples = shape[0] if self.columns > 1 else 1
        values = values.reshape(examples, self.columns, -1, *last).swapaxes(0, 1)
        return values.reshape(self.columns, -1, *last).copy()

    def note_keys(self, keys: NDArray[np.int64], masked: NDArray[np.bool_]) -> None:
        if keys.size:
            self.keys.append(
                (self._by_column(keys, keys.shape), self._by_column(masked, keys.shape))
            )

    def note_gradient(self, gradient: Floats, shape: NDArray[np.int32]) -> np.float32:
        if gradient.size:
            rows = self._by_column(gradient, shape, gradient.shape[-1]).astype(float)
            self.moments.append(rows.swapaxes(1, 2) @ rows)
        return np.float32(0)


class Recorder:
    """What the stand-ins note while the model is traced."""

    def __init__(self) -> None:
        # Every gradient of a lookup leads here, so that a tape that watches this computes them.
        self.anchor = tf.Variable(0.0)
        # Without data the types of the inputs are guesses, which a vocabulary would refuse.
        self.guessing = False
        self.reset()

    def reset(self) -> None:
        self.sites: list[Site] = []
        # By the id of a vocabulary's layer: the tensors that it gave, and its attributes in use.
        self.given: dict[int, list[tf.Tensor]] = collections.defaultdict(list)
        self.asked: set[int] = set()
        # The ops through which IDs went to a source or, with None, to a comparison with zero.
        self.entries: list[tuple[Source | None, tf.Operation]] = []

    def enter(self, source: Source | None, ids: AnyTensor) -> AnyTensor:
        return _marked(ids, lambda values: self.entries.append((source, values.op)))


def _marked(ids: AnyTensor, note: Callable[[tf.Tensor], None]) -> AnyTensor:
    """The same IDs, through an op of their own that `note` learns of."""
    if isinstance(ids, Mapping):
        return {name: _marked(each, note) for name, each in ids.items()}
    if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
        return ids.with_values(_marked(ids.values, note))
    if not tf.is_tensor(ids) or tf.executing_eagerly():
        return ids
    ids = tf.identity(ids)
    note(ids)
    return ids


class ProbeReader(KeyReader):
    # So that each feature is a site, with a metric of its own.
    _joins_features = False

    def __init__(self, source: Source, recorder: Recorder) -> None:
        super().__init__(source.vectors.width, **source.reader_options())
        self._source, self._recorder = source, recorder
        self.built = True

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        return super().call(self._recorder.enter(self._source, ids), weights)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return super().compute_mask(self._recorder.enter(self._source, inputs), mask)

    def _vectors(self, keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
        columns = keys.shape[1] if (keys.shape.rank or 0) > 1 else 1
        if not columns or columns > MOST_COLUMNS or self.output_dim > WIDEST_BY_COLUMN:
            columns = 1
        site = Site(self._source, columns)
        self._recorder.sites.append(site)
        masked = tf.zeros_like(keys, tf.bool) if mask_key is None else tf.equal(keys, mask_key)
        tf.numpy_function(site.note_keys, [keys, masked], [])
        shape = tf.shape(keys)

        @tf.custom_gradient
        def tapped(vectors: tf.Tensor, anchor: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def backward(upstream: Any) -> tuple[None, tf.Tensor]:
                inputs = [tf.convert_to_tensor(upstream), shape]
                return None, tf.reshape(
                    tf.numpy_function(site.note_gradient, inputs, tf.float32), []
                )

            return tf.identity(vectors), backward

        vectors = self._source.look_up(tf.reshape(keys, [-1]))
        return tapped(vectors, tf.convert_to_tensor(self._recorder.anchor))


class ProbeLookup(keras.layers.Layer):
    """Stands for a `StringLookup` or an `IntegerLookup`."""

    def __init__(self, lookup: keras.Layer, recorder: Recorder) -> None:
        super().__init__(name=lookup.name, autocast=False)
        self.__dict__.update(_lookup=lookup, _recorder=recorder)  # It is not this layer's own.
        self.built = True

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_lookup" not in vars(self):
            raise AttributeError(name)
        value = getattr(self._lookup, name)
        self._recorder.asked.add(id(self._lookup))
        return value

    def call(self, ids: AnyTensor) -> AnyTensor:
        guessing = self._recorder.guessing and not isinstance(ids, tf.SparseTensor)
        rows = tf.zeros_like(ids, tf.int64) if guessing else self._lookup.call(ids)
        return _marked(rows, self._recorder.given[id(self._lookup)].append)

    def compute_output_spec(self, ids: keras.KerasTensor) -> keras.KerasTensor:
        ragged = getattr(ids, "ragged", False)
        return keras.KerasTensor(ids.shape, "int64", sparse=ids.sparse, ragged=ragged)


class ProbeMask(keras.Operation):
    """Stands for the `rows != 0` that a functional model keeps as the mask of an `Embedding`."""

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self._recorder = recorder

    def call(self, rows: AnyTensor, zero: int) -> AnyTensor:
        return tf.not_equal(self._recorder.enter(None, rows), zero)

    def compute_output_spec(self, rows: keras.KerasTensor, zero: int) -> keras.KerasTensor:
        return keras.KerasTensor(rows.shape, "bool")
