"""The batches that compression reads, from any of the forms of `data`."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# Arrays are cut into batches of this many examples, or fewer if a tensor would pass these bytes.
_BATCH, _WIDEST_TENSOR = 1024, 2**23
_HELD_BATCHES, _HELD_EXAMPLES, _HELD_BYTES = 512, 2**17, 2**25
# Data that does not know its length may never end, so it is counted first, up to this.
_MOST_UNANNOUNCED_BATCHES = 100_000
# A generator can be read only once, so it is held whole.
_GENERATOR_BYTES = 2**26
_FORMS = (
    "use a tf.data.Dataset or a PyDataset of batches, or arrays: x, (x, y) or (x, y, sample_weight)"
)


class Data:
    """Batches that can be read several times."""

    spec: Any
    length: int
    # Known once the model has gone over the batches.
    examples = bytes = 0

    @staticmethod
    def of(data: Any, name: str = "data") -> "Data":
        try:
            return Data._of(data)
        except (TypeError, ValueError) as error:
            error.args = (re.sub(r"(?<![.\w])data\b", name, str(error)),)
            raise

    @staticmethod
    def _of(data: Any) -> "Data":
        if isinstance(data, keras.utils.PyDataset):
            if data.num_batches is None:
                raise ValueError("data is a PyDataset that never ends; give it a __len__")
            data = _dataset_of(data, data.num_batches)
        elif isinstance(data, Iterator):
            data = _dataset_of(held := _all_of(data), len(held))
        made = _Batches(data) if isinstance(data, tf.data.Dataset) else _Arrays(data)
        if not made.length:
            raise ValueError("data is empty; pass some batches, or None")
        return made

    @property
    def has_labels(self) -> bool:
        with must_fit():
            return unpack(self.spec)[1] is not None

    def __iter__(self) -> Iterator[Any]:
        return self.every(1)

    def every(self, stride: int) -> Iterator[Any]:
        raise NotImplementedError

    def sample(self) -> list[Any]:
        """Batches from all over the data, to hold in memory: one, and more within the limits."""
        shares = self.length / _HELD_BATCHES, self.examples / _HELD_EXAMPLES
        stride = min(math.ceil(max(shares)), self.length // 2)
        held: list[Any] = []
        size = 0
        for batch in self.every(max(stride, math.ceil(self.bytes / _HELD_BYTES), 1)):
            if int(examples_in(unpack(batch)[0])):
                size += bytes_of(batch)
                if held and size > _HELD_BYTES:
                    break
                held.append(batch)
        return held

    def in_large_batches(self) -> Iterator[Any]:
        """For work that takes little memory."""
        return iter(self)

    def mixed_sample(self, seed: int) -> list[Any]:
        """As `sample`. If the batches are ours to make, each has examples from all over."""
        self.bytes = self.bytes or bytes_of(next(iter(self))) * self.length
        return self.sample()

    def fit_to(self, bytes_per_example: int, most: int = _BATCH) -> None:
        """Makes the batches small enough for a model's widest tensor, if they are ours to make."""

    def in_order(self) -> tf.data.Dataset:
        return _generated(self.__iter__, self.spec, self.length)

    def to_train_on(self, seed: int) -> tf.data.Dataset:
        raise NotImplementedError


class _Batches(Data):
    def __init__(self, batches: tf.data.Dataset) -> None:
        self._batches, self.spec = batches, batches.element_spec
        self.length = int(batches.cardinality())
        if self.length == tf.data.INFINITE_CARDINALITY:
            raise ValueError("data never ends; drop its repeat(), or pass data.take(batches)")
        if self.length == tf.data.UNKNOWN_CARDINALITY:
            limit = _MOST_UNANNOUNCED_BATCHES
            self.length = int(batches.take(limit + 1).reduce(0, lambda count, _: count + 1))
            if self.length > limit:
                raise ValueError(
                    f"data has over {limit:,} batches and no known length, so it may never end; "
                    f"pass data.take({limit}), or state its length with assert_cardinality"
                )

    def every(self, stride: int) -> Iterator[Any]:
        empty = True
        for batch in self._batches.shard(stride, 0):
            empty = False
            yield batch
        if empty:
            raise ValueError(
                "data was empty when it was read again; give from_generator a function that "
                "starts anew at each call"
            )

    def in_order(self) -> tf.data.Dataset:
        return self._batches

    def to_train_on(self, seed: int) -> tf.data.Dataset:
        return self._batches


class _Arrays(Data):
    """It reads them where they are, a batch at a time."""

    def __init__(self, data: Any) -> None:
        if not isinstance(data, tuple | list | dict) and not hasattr(data, "shape"):
            raise TypeError(f"data is a {type(data).__name__}; {_FORMS}")
        try:
            parts = unpack(data) if isinstance(data, tuple) else (data,)
            arrays = keras.utils.pack_x_y_sample_weight(*map(_arrays, parts))
            sizes = {each.shape[0] for each in tf.nest.flatten(arrays)}
            if len(sizes) > 1:
                raise ValueError(f"its arrays have different lengths, {sorted(sizes)}")
            (self._size,), self._readers = sizes, tf.nest.map_structure(_reader, arrays)
            first = tf.data.Dataset.from_tensor_slices(self._take(np.arange(min(self._size, 1))))
        except (IndexError, TypeError, ValueError) as error:
            raise ValueError(f"cannot cut data into batches: {error}\n{_FORMS}") from error
        self.spec = first.batch(_BATCH).element_spec
        self.fit_to(1)

    def _take(self, examples: np.ndarray) -> Any:
        return tf.nest.map_structure(lambda read: read(examples), self._readers)

    def in_large_batches(self) -> Iterator[Any]:
        for first in range(0, self._size, size := 16 * self._batch):
            yield self._take(np.arange(first, min(first + size, self._size)))

    def mixed_sample(self, seed: int) -> list[Any]:
        most = _HELD_BYTES // max(bytes_of(self._take(np.arange(min(self._size, self._batch)))), 1)
        batches = np.clip(min(most, _HELD_EXAMPLES // self._batch, _HELD_BATCHES), 1, self.length)
        count = min(batches * self._batch, self._size)
        chosen = np.random.default_rng(seed).choice(self._size, count, replace=False)
        return [self._take(np.sort(each)) for each in np.array_split(chosen, batches)]

    def fit_to(self, bytes_per_example: int, most: int = _BATCH) -> None:
        self._batch = min(max(_WIDEST_TENSOR // bytes_per_example, 1), most)
        self.length = math.ceil(self._size / self._batch)

    def every(self, stride: int) -> Iterator[Any]:
        for first in range(0, self._size, stride * self._batch):
            yield self._take(np.arange(first, min(first + self._batch, self._size)))

    def to_train_on(self, seed: int) -> tf.data.Dataset:
        """Each batch takes examples from all over the arrays, which may be sorted."""
        random = np.random.default_rng(seed)

        def batches() -> Iterator[Any]:
            for first in random.permutation(self.length):
                yield self._take(np.arange(first, self._size, self.length))

        return _generated(batches, self.spec, self.length)


def _generated(batches: Callable[[], Iterator[Any]], spec: Any, length: int) -> tf.data.Dataset:
    made = tf.data.Dataset.from_generator(batches, output_signature=spec)
    return made.apply(tf.data.experimental.assert_cardinality(length))


def _tensors(batch: Any) -> Any:
    """As `fit` would give them to the model."""
    parts = unpack(tuple(batch)) if isinstance(batch, tuple) else (batch,)
    arrays = keras.utils.pack_x_y_sample_weight(*map(_arrays, parts))
    return tf.nest.map_structure(lambda x: x if tf.is_tensor(x) else _reader(x)(...), arrays)


def _all_of(batches: Iterator[Any]) -> list[Any]:
    held, size = [], 0
    for batch in map(_tensors, batches):
        held.append(batch)
        if (size := size + bytes_of(batch) + 1024) > _GENERATOR_BYTES:
            raise ValueError(
                f"data is a generator of more than {_GENERATOR_BYTES >> 20} MB, and must be read "
                "several times; use tf.data.Dataset.from_generator or a PyDataset"
            )
    return held


def _dataset_of(batches: Any, length: int) -> tf.data.Dataset:
    """An axis may vary if it is the first, or if it does among a few of the batches."""
    if not length:
        return tf.data.Dataset.range(0)

    def spec(*tensors: Any) -> tf.TypeSpec:
        first, *others = map(tf.type_spec_from_value, tensors)
        return _unsized(first.most_specific_common_supertype(others))

    places = np.unique(np.linspace(0, length - 1, 8, dtype=int)).tolist()
    specs = tf.nest.map_structure(spec, *(_tensors(batches[place]) for place in places))
    return _generated(lambda: (_tensors(batches[x]) for x in range(length)), specs, length)


def _unsized(spec: Any) -> tf.TypeSpec:
    shape = [None, *spec.shape[1:]]
    if isinstance(spec, tf.RaggedTensorSpec):
        return tf.RaggedTensorSpec(shape, spec.dtype, spec.ragged_rank, spec.row_splits_dtype)
    return type(spec)(shape, spec.dtype)


def floats_in(outputs: Any) -> list[tf.Tensor]:
    flat = tf.nest.flatten(outputs, expand_composites=True)
    return [tf.cast(x, tf.float32) for x in flat if tf.is_tensor(x) and x.dtype.is_floating]


def random_mix(outputs: Sequence[tf.Tensor], number: tf.Tensor, seed: int) -> tf.Tensor:
    """On average, the outer product of its gradient is the sum of those of all outputs."""
    total = tf.zeros([])
    for place, output in enumerate(outputs):
        noise = tf.random.stateless_normal(
            tf.shape(output), tf.stack([number, (seed + place) % 2**63])
        )
        total += tf.reduce_sum(tf.sign(noise) * output)
    return total


def unpack(batch: Any) -> tuple[Any, Any, Any]:
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(batch)
    return x, y, sample_weight


def _arrays(part: Any) -> Any:
    if isinstance(part, dict):
        return {name: _arrays(each) for name, each in part.items()}
    if isinstance(part, list | tuple) and part and len(getattr(part[0], "shape", ())):
        return tuple(map(_arrays, part))  # An array for each input or output.
    return part if part is None or tf.is_tensor(part) else np.asarray(part)


def _reader(array: Any) -> Callable[[Any], Any]:
    """From the numbers of examples to a tensor of them, in the type that `fit` would give it."""
    if isinstance(array, np.ndarray):
        dtype = keras.config.floatx() if array.dtype == np.float64 else array.dtype
        return lambda examples: tf.constant(array[examples].astype(dtype, copy=False))
    if not isinstance(array, tf.SparseTensor):
        return lambda examples: tf.gather(array, examples)
    array = tf.sparse.reorder(array)
    owners = np.ascontiguousarray(np.asarray(array.indices)[:, 0])

    def read(examples: np.ndarray) -> tf.SparseTensor:
        places = tf.ragged.range(*(owners.searchsorted(examples, x) for x in ("left", "right")))
        later_axes = tf.gather(array.indices, places.values)[:, 1:]
        indices = tf.concat([places.value_rowids()[:, tf.newaxis], later_axes], 1)
        shape = [len(examples), *array.shape[1:]]
        return tf.SparseTensor(indices, tf.gather(array.values, places.values), shape)

    return read


def examples_in(x: Any) -> tf.Tensor:
    first = next(each for each in tf.nest.flatten(x) if each is not None)
    return tf.cast(tf.shape(first)[0], tf.int64)


def bytes_of(batch: Any) -> int:
    tensors = [x for x in tf.nest.flatten(batch, expand_composites=True) if tf.is_tensor(x)]
    texts = (tf.strings.length(x) for x in tensors if x.dtype == tf.string)
    # A string also has a header of 24 bytes.
    fixed = (
        x.shape.num_elements() * (24 if x.dtype == tf.string else x.dtype.size) for x in tensors
    )
    return sum(fixed) + sum(int(tf.reduce_sum(tf.cast(each, tf.int64))) for each in texts)


@contextmanager
def must_fit(name: str = "data") -> Iterator[None]:
    """For running the user's model on the user's data, which can fail in any way."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        TypeError,
        ValueError,
        tf.errors.OpError,
    ) as error:
        raise ValueError(
            f"{name} does not fit the model; pass batches that its evaluate() takes.\n{error}"
        ) from error
