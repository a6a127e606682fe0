"""A copy of a model that gives the same outputs, and tells how it uses its embeddings."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._inputs.absorbed_ids import AbsorbedIds
from tensorflow_bhe._inputs.arguments import as_mask_value
from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._inputs.keys import AnyTensor
from tensorflow_bhe._learned.vectors import Floats, chunks
from tensorflow_bhe._readers.code_table import finish_rows
from tensorflow_bhe._readers.learned import LearnedCodes
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.reader import Reader
from tensorflow_bhe.layers._absorbed_lookup import RawIds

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
    # Of rows that are scored, in place of `keys`: the keys, and the square of each one's gradient.
    scored: list[tuple[NDArray[np.int64], Floats]] = field(default_factory=list)

    def clear(self) -> None:
        self.keys, self.moments, self.scored = [], [], []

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

    def note_scored(self, gradient: Floats, keys: NDArray[np.int64]) -> np.float32:
        parts = (gradient[places].astype(float) for places in chunks(*gradient.shape))
        self.moments += [sum(rows.T @ rows for rows in parts)[np.newaxis]] if keys.size else []  # type: ignore[index]
        self.scored.append((keys.copy(), np.einsum("ij,ij->i", gradient, gradient, dtype=float)))
        return np.float32(0)


class Recorder:
    """What the stand-ins note while the model is traced."""

    def __init__(self) -> None:
        # Every gradient of a lookup leads here, so that a tape that watches this computes them.
        self.anchor = tf.Variable(0.0)
        # Whether a trace notes the IDs and the gradients that it meets.
        self.taps = False
        self.sites: list[Site] = []
        # The source whose layer's list of weights the model has read from, if any.
        self.weights_read: Source | None = None
        # What `top_k` has given.
        self.best: list[tf.Tensor] = []
        # By its id, why a lookup must give its row numbers.
        self.staying: dict[int, str] = {}
        # The ids of the lookups that have fed each source. None stands for anything else.
        self.feeders: dict[Source, set[int | None]] = collections.defaultdict(set)

    def bait(self, source: Source) -> keras.Variable:
        made = _Bait(0.0, dtype="float32", trainable=source.layer.trainable, name="bait")
        made.note = lambda: setattr(self, "weights_read", source)
        return made

    @contextlib.contextmanager
    def tapping(self) -> Iterator[None]:
        self.taps = True
        try:
            yield
        finally:
            self.taps = False


class _ProbeIds(AbsorbedIds):
    """As in the result, but they also have the rows, which the original table is read by."""

    def __init__(self, ids: AnyTensor, rows: AnyTensor, lookup: int, refuse: Any) -> None:
        super().__init__(ids, lookup, refuse)
        self.rows = rows


@dataclass(frozen=True)
class _NotingRule(IdRule):
    """It notes where its IDs come from. Only a stock table's opens those of a lookup."""

    feeders: set[int | None] = field(default_factory=set)

    def opened(self, ids: Any, layer: str) -> Any:
        sealed = isinstance(ids, _ProbeIds) and self.takes_rows
        self.feeders.add(ids.vocabulary if sealed else None)
        return super().opened(ids.rows if sealed else ids, layer)


class _Bait(keras.Variable):
    """A probe's weight, which a model reads only if it takes a list of weights for tables."""

    note: Callable[[], None] | None = None

    @property
    def value(self) -> Any:
        if self.note is not None and not tf.executing_eagerly():
            self.note()
        return super().value


class ProbeReader(Reader):
    """Reads the original's vectors, in the place of the codes."""

    saved_as, target = LearnedCodes.saved_as, LearnedCodes.target
    # So that each feature is a site, with a metric of its own.
    joins_features = False

    def __init__(self, source: Source, recorder: Recorder) -> None:
        self._source, self._recorder, self.width = source, recorder, source.vectors.width
        self.ids = _NotingRule(**vars(source.id_rule()), feeders=recorder.feeders[source])

    def attach(self, layer: keras.Layer) -> None:
        super().attach(layer)
        layer._bait = self._recorder.bait(self._source)

    def read(self, lookup: Lookup) -> tf.Tensor:
        return finish_rows(self.ids, lookup, self._tapped(lookup.keys, lookup.mask_key))

    def scan(self, lookup: Lookup) -> tf.Tensor:
        self._source.used_whole = True
        vectors = self._source.look_up(lookup.keys)
        if self._recorder.taps:
            self._recorder.sites.append(site := Site(self._source, 1))
            vectors = self._noting_gradient(vectors, site.note_scored, lookup.keys)
        return finish_rows(self.ids, lookup, vectors)

    def note_best(self, scores: tf.Tensor) -> None:
        self._recorder.best.append(scores)

    def _tapped(self, keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
        vectors = self._source.look_up(tf.reshape(keys, [-1]))
        if not self._recorder.taps:
            return vectors
        columns = keys.shape[1] if (keys.shape.rank or 0) > 1 else 1
        if not columns or columns > MOST_COLUMNS or self.width > WIDEST_BY_COLUMN:
            columns = 1
        site = Site(self._source, columns)
        self._recorder.sites.append(site)
        masked = tf.zeros_like(keys, tf.bool) if mask_key is None else tf.equal(keys, mask_key)
        tf.numpy_function(site.note_keys, [keys, masked], [])
        return self._noting_gradient(vectors, site.note_gradient, tf.shape(keys))

    def _noting_gradient(self, vectors: tf.Tensor, note: Any, more: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def tapped(vectors: tf.Tensor, anchor: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def backward(upstream: Any) -> tuple[None, tf.Tensor]:
                inputs = [tf.convert_to_tensor(upstream), more]
                return None, tf.reshape(tf.numpy_function(note, inputs, tf.float32), [])

            return tf.identity(vectors), backward

        return tapped(vectors, tf.convert_to_tensor(self._recorder.anchor))


class ProbeLookup(RawIds):
    """Acts as an absorbed lookup until that is refused, and from then on as the lookup itself."""

    def __init__(self, lookup: keras.Layer, recorder: Recorder) -> None:
        mask_token = as_mask_value(lookup.mask_token)
        super().__init__(
            lookup.lookup_table.key_dtype.name, id(lookup), mask_token, name=lookup.name
        )
        self.__dict__.update(_lookup=lookup, _recorder=recorder)  # It is not this layer's own.

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "_lookup" not in vars(self):
            raise AttributeError(name)
        value = getattr(self._lookup, name)
        self._stay("the model has other uses for it")
        return value

    def _stay(self, reason: str) -> None:
        self._recorder.staying.setdefault(id(self._lookup), reason)

    def refuse(self, use: str) -> NoReturn:
        self._stay("the model has other uses for it")
        super().refuse(use)

    def call(self, ids: AnyTensor) -> Any:
        if isinstance(ids, tf.SparseTensor):
            self._stay("the gaps of its sparse IDs read row 0")
        rows = self._lookup.call(ids)
        if id(self._lookup) in self._recorder.staying:
            return rows
        return _ProbeIds(super().call(ids).ids, rows, id(self._lookup), self.refuse)
