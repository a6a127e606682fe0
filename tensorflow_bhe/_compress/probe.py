"""A copy of a model that gives the same outputs, and tells how it uses its embeddings."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, NoReturn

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


# What the codes give for a vector of the keys that a source looks up.
Student = Callable[[tf.Tensor], tf.Tensor]


@dataclass(eq=False)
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

    # In place of `moments` and `scored`, if the recorder goes by row: keys, and their gradients.
    rows: list[tuple[NDArray[np.int64], Floats]] = field(default_factory=list)
    is_scan: bool = False
    # Computing it notes the keys.
    note: tf.Tensor | None = None

    def clear(self) -> None:
        self.keys, self.moments, self.scored, self.rows = [], [], [], []

    def _by_column(self, values: NDArray[Any], shape: Any, *last: int) -> NDArray[Any]:
        examples = shape[0] if self.columns > 1 else 1
        values = values.reshape(examples, self.columns, -1, *last).swapaxes(0, 1)
        return values.reshape(self.columns, -1, *last).copy()

    def note_keys(self, keys: NDArray[np.int64], masked: NDArray[np.bool_]) -> np.float32:
        if keys.size:
            self.keys.append(
                (self._by_column(keys, keys.shape), self._by_column(masked, keys.shape))
            )
        return np.float32(0)

    def note_rows(self, gradient: Floats, keys: NDArray[np.int64]) -> np.float32:
        self.rows.append((keys.flatten(), gradient.copy()))
        return np.float32(0)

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


class Read(NamedTuple):
    vectors: tf.Tensor
    source: Source
    site: Site | None


class Scoring(NamedTuple):
    """A call of `scores` or `top_k` on all of a table's rows."""

    queries: tf.Tensor
    source: Source
    scores: tf.Tensor
    is_ranked: bool


class Recorder:
    """What the stand-ins note while the model is traced."""

    def __init__(self) -> None:
        # Every gradient of a lookup leads here, so that a tape that watches this computes them.
        self.anchor = tf.Variable(0.0)
        # Whether a trace notes the IDs and the gradients that it meets.
        self.taps = self.by_row = False
        self.reads: list[Read] = []
        self.scorings: list[Scoring] = []
        # While there are any, they answer in place of the original's vectors.
        self.students: Mapping[Source, Student] = {}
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
    def tapping(self, by_row: bool = False) -> Iterator[None]:
        self.taps, self.by_row = True, by_row
        try:
            yield
        finally:
            self.taps = self.by_row = False

    @contextlib.contextmanager
    def reading(self, students: Mapping[Source, Student]) -> Iterator[None]:
        self.students = students
        try:
            yield
        finally:
            self.students = {}

    def _look_up(self, source: Source, keys: tf.Tensor) -> tf.Tensor:
        return self.students.get(source, source.look_up)(keys)

    def _noted(self, vectors: tf.Tensor, source: Source, site: Site | None) -> tf.Tensor:
        if not tf.executing_eagerly():
            self.reads.append(Read(vectors, source, site))
        return vectors

    def scan(self, source: Source, keys: tf.Tensor) -> tf.Tensor:
        """The vectors of rows that are scored."""
        vectors = self._look_up(source, keys)
        if self.taps:
            self.sites.append(site := Site(source, 1, is_scan=True))
            note = site.note_rows if self.by_row else site.note_scored
            vectors = self._noting_gradient(vectors, note, keys)
        return self._noted(vectors, source, None)

    def read(self, source: Source, keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
        vectors = self._look_up(source, tf.reshape(keys, [-1]))
        masked = tf.zeros_like(keys, tf.bool) if mask_key is None else tf.equal(keys, mask_key)
        if self.students and mask_key is not None and source.padding is not None:
            vectors = tf.where(tf.reshape(masked, [-1, 1]), source.padding, vectors)
        if not self.taps:
            return self._noted(vectors, source, None)
        columns = keys.shape[1] if (keys.shape.rank or 0) > 1 else 1
        if not columns or columns > MOST_COLUMNS or source.vectors.width > WIDEST_BY_COLUMN:
            columns = 1
        self.sites.append(site := Site(source, columns))
        site.note = tf.numpy_function(site.note_keys, [keys, masked], tf.float32)
        note = (site.note_rows, keys) if self.by_row else (site.note_gradient, tf.shape(keys))
        return self._noted(self._noting_gradient(vectors, *note), source, site)

    def _noting_gradient(self, vectors: tf.Tensor, note: Any, more: tf.Tensor) -> tf.Tensor:
        @tf.custom_gradient
        def tapped(vectors: tf.Tensor, anchor: tf.Tensor) -> tuple[tf.Tensor, Any]:
            def backward(upstream: Any) -> tuple[None, tf.Tensor]:
                inputs = [tf.convert_to_tensor(upstream), more]
                return None, tf.reshape(tf.numpy_function(note, inputs, tf.float32), [])

            return tf.identity(vectors), backward

        return tapped(vectors, tf.convert_to_tensor(self.anchor))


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

    saved_as, target = "LearnedCodeEmbedding", LearnedCodes.target
    # So that each feature is a site, with a metric of its own.
    joins_features = False

    def __init__(self, source: Source, recorder: Recorder) -> None:
        self._source, self._recorder, self.width = source, recorder, source.vectors.width
        self.ids = _NotingRule(**vars(source.id_rule()), feeders=recorder.feeders[source])

    def attach(self, layer: keras.Layer) -> None:
        super().attach(layer)
        layer._bait = self._recorder.bait(self._source)

    def read(self, lookup: Lookup) -> tf.Tensor:
        vectors = self._recorder.read(self._source, lookup.keys, lookup.mask_key)
        return finish_rows(self.ids, lookup, vectors)

    def scan(self, lookup: Lookup) -> tf.Tensor:
        self._source.used_whole = True
        return finish_rows(self.ids, lookup, self._recorder.scan(self._source, lookup.keys))

    def note_scores(self, queries: tf.Tensor | None, scores: tf.Tensor, are_best: bool) -> None:
        self._recorder.best += [scores] if are_best else []
        if queries is not None and not tf.executing_eagerly():
            self._recorder.scorings.append(Scoring(queries, self._source, scores, are_best))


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
