"""Each kind of embedding as a table to compress, and the layer that then takes its place."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.keras_models import regularization_of
from tensorflow_bhe._compat.tf_internals import read_without_copy
from tensorflow_bhe._compress.vocabularies import Vocabulary
from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._learned.vectors import Floats, Integers, Vectors
from tensorflow_bhe._models.hosts import CODES, REVERSE_CODES, matrices_of
from tensorflow_bhe._ops.native import ops
from tensorflow_bhe._readers.first_blocks import FirstBlocks
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.reader import Reader, weight_bytes
from tensorflow_bhe.layers._id_embedding import layer_for

_RANDOM = (
    keras.initializers.RandomUniform
    | keras.initializers.RandomNormal
    | keras.initializers.TruncatedNormal
    | keras.initializers.VarianceScaling
)


class Source:
    """A layer's vectors. It reads them where they are, and never changes them."""

    # What a share of the memory is of, and what the new layer needs besides its codes.
    full_bytes: int
    other_bytes = 0
    vectors: Vectors
    # The vector of a masked ID, if that is not zeros.
    padding: Floats | None = None
    # The weight that an optimizer trains the vectors in, if it is an ordinary one.
    matrix: keras.Variable | None = None
    # Whether an optimizer has state for the vectors that a new layer cannot take over.
    has_hidden_slots = False
    # If the layer stays, as a host, the attribute in which it will hold the new layer.
    place: str | None = None
    # Whether the model is known to use the matrix itself, besides looking rows up.
    used_whole = False

    def __init__(self, layer: keras.Layer) -> None:
        self.layer, self.name = layer, layer.name

    def initial_variance(self) -> float:
        """Of a value that training has never changed, if that is random."""
        return 0.0

    def counts(self) -> Floats | None:
        return None

    def weights(self) -> list[keras.Variable]:
        """Those that the new layer stands for."""
        return self.matrices() if self.place else list(self.layer.weights)

    def matrices(self) -> list[keras.Variable]:
        """The weights that nothing but the layer itself may read."""
        return []

    def rows_of_cells(self, cells: Integers, count: int) -> NDArray[np.int64] | None:
        """The row of `matrix` in each of `count` cells, or None if no row has moved.

        `cells` has the cell of each key.
        """
        return None

    def check_values(self) -> None:
        self.vectors.check_values(lambda place: f"key {self.vectors.keys[place]}")

    def look_up(self, keys: tf.Tensor) -> tf.Tensor:
        """The float32 rows that the layer gives a vector of its keys."""
        raise NotImplementedError

    def places(self, keys: NDArray[np.int64]) -> Integers:
        """Where those keys are in `vectors`, or -1."""
        listed = self.vectors.keys
        if self.vectors.default is None:
            return keys
        if not len(listed):
            return np.full(keys.shape, -1)
        places = np.minimum(listed.searchsorted(keys), len(listed) - 1)
        return np.where(listed[places] == keys, places, -1)

    def keys_to_look_up(self) -> tf.Tensor:
        """For `look_up`, one for each of `vectors`."""
        with tf.init_scope():
            return tf.constant(self.vectors.keys)

    def keys_of_codes(self, keys: tf.Tensor) -> tf.Tensor:
        """From those that `look_up` takes to those of `vectors`."""
        return keys

    def kind(self) -> Hashable:
        """Tables of one kind, other than None, may share their codes."""
        return None

    def id_rule(self) -> IdRule:
        """For the reader that replaces the vectors."""
        return IdRule()

    def layer_around(self, reader: Reader) -> keras.Layer:
        """What the model calls in place of the layer, to read the vectors from `reader`."""
        made = self._new_layer(reader)
        reader.layer._add_penalty(self._penalty() - regularization_of(reader.layer))
        return made

    def _penalty(self) -> float:
        return regularization_of(self.layer)

    def _new_layer(self, reader: Reader) -> keras.Layer:
        return layer_for(reader, **self.layer._options())

    def _codes(self, reader: Reader) -> keras.Layer:
        """An inner layer for `reader`."""
        return layer_for(reader, name="codes", trainable=self.layer.trainable)


class _MatrixSource(Source):
    def __init__(self, layer: keras.Layer, matrix: tf.Tensor, name: str | None = None) -> None:
        super().__init__(layer)
        self.name = name or layer.name
        self._matrix, self._array = matrix, np.asarray(matrix)  # Unlike .numpy(), not a copy.
        count, width = self._array.shape
        self.full_bytes = 4 * count * width
        self.vectors = Vectors(self.name, width, np.arange(count), self._rows, None)

    def matrices(self) -> list[keras.Variable]:
        return list(self.layer.weights)

    def _rows(self, rows: Integers) -> Floats:
        return np.asarray(self._array.take(rows, axis=0), np.float32)

    def initial_variance(self) -> float:
        initializer = getattr(self.layer, "embeddings_initializer", None)
        if not isinstance(initializer, _RANDOM):
            return 0.0
        count, width = self._array.shape
        drawn = type(initializer).from_config(initializer.get_config() | {"seed": 0})
        if isinstance(drawn, keras.initializers.VarianceScaling):
            fans = {"fan_in": count, "fan_out": width}
            return float(drawn.scale / fans.get(drawn.mode, (count + width) / 2))
        return float(np.var(drawn((4096,))))

    def check_values(self) -> None:
        self.vectors.check_values(lambda row: f"row {row}")

    def look_up(self, keys: tf.Tensor) -> tf.Tensor:
        return tf.cast(tf.gather(self._matrix, keys), tf.float32)


class StockSource(_MatrixSource):
    def __init__(self, layer: keras.layers.Embedding) -> None:
        if layer.quantization_mode or layer.lora_enabled:
            matrix = tf.cast(layer(tf.range(layer.input_dim)), tf.float32)
        else:
            matrix = tf.convert_to_tensor(read_without_copy(layer.embeddings.value))
            self.matrix = layer.embeddings
        super().__init__(layer, matrix)
        self._vocabulary: Vocabulary | None = None
        if layer.mask_zero:
            self.padding = self._rows(np.arange(1))[0]

    def absorb(self, vocabulary: Vocabulary) -> None:
        """From here on the keys are raw IDs, but `look_up` and `places` still take rows."""
        self._vocabulary = vocabulary
        (default,) = self._rows(np.array([vocabulary.unknown_row]))
        self.vectors = Vectors(
            self.layer.name,
            self.vectors.width,
            vocabulary.keys,
            lambda places: self._rows(vocabulary.rows[places]),
            default,
        )
        self._places = np.full(self.layer.input_dim, -1, np.int32)
        self._places[vocabulary.rows] = np.arange(len(vocabulary.rows))

    def places(self, keys: NDArray[np.int64]) -> Integers:
        return keys if self._vocabulary is None else self._places[keys]

    def keys_to_look_up(self) -> tf.Tensor:
        with tf.init_scope():
            return tf.constant(self._vocabulary.rows if self._vocabulary else self.vectors.keys)

    def keys_of_codes(self, keys: tf.Tensor) -> tf.Tensor:
        """Each lookup of a row that no ID has stands for another stranger."""
        if self._vocabulary is None:
            return keys
        with tf.init_scope():
            listed, places = tf.constant(self.vectors.keys), tf.constant(self._places)
        places = tf.gather(places, keys)
        strangers = tf.range(tf.size(keys, tf.int64)) + 2**62 + 1
        return tf.where(places < 0, strangers, tf.gather(tf.concat([[0], listed], 0), places + 1))

    def kind(self) -> Hashable:
        return bool(self.layer.trainable_weights)

    def id_rule(self) -> IdRule:
        rule = IdRule("int64", input_dim=self.layer.input_dim, zero_masked=False)
        if (vocabulary := self._vocabulary) is None:
            return rule
        lookup = vocabulary.name, vocabulary.checksum
        return replace(rule, key_dtype=vocabulary.key_dtype, lookup=lookup)

    def _new_layer(self, reader: Reader) -> keras.Layer:
        layer, mask_value = self.layer, self._vocabulary.mask_token if self._vocabulary else 0
        return layer_for(
            reader,
            name=layer.name,
            trainable=bool(layer.trainable_weights),
            dtype=layer.compute_dtype if layer.quantization_mode else layer.dtype_policy,
            activity_regularizer=layer.activity_regularizer,
            mask_value=mask_value if layer.mask_zero else None,
        )

    def rows_of_cells(self, cells: Integers, count: int) -> NDArray[np.int64] | None:
        if self._vocabulary is None:
            return None
        rows = np.full(count, -1)
        rows[cells], rows[-1] = self._vocabulary.rows, self._vocabulary.unknown_row
        return rows


class HostedSource(_MatrixSource):
    """One matrix of a layer that keeps its own code."""

    def __init__(self, layer: keras.Layer, place: str) -> None:
        held = getattr(layer, matrices_of(layer)[place])
        self.place, self.matrix = place, held if isinstance(held, keras.Variable) else None
        matrix = tf.convert_to_tensor(read_without_copy(getattr(held, "value", held)))
        if place == REVERSE_CODES:
            super().__init__(layer, tf.transpose(matrix), f"{layer.name}_reverse")
        else:
            super().__init__(layer, matrix)
        if place == CODES and getattr(layer, "mask_zero", False):
            self.padding = self._rows(np.arange(1))[0]

    def matrices(self) -> list[keras.Variable]:
        return [] if self.matrix is None else [self.matrix]

    def kind(self) -> Hashable:
        return any(x.trainable for x in self.matrices())

    def id_rule(self) -> IdRule:
        return IdRule("int64", input_dim=len(self._array), zero_masked=False)

    def _penalty(self) -> float:
        regularized = (x for x in self.matrices() if x.trainable and x.regularizer)
        return sum(float(x.regularizer(x)) for x in regularized)

    def _new_layer(self, reader: Reader) -> keras.Layer:
        return layer_for(
            reader,
            name=f"{self.name}_codes",
            trainable=any(x.trainable for x in self.matrices()),
            dtype=self.layer.dtype_policy,
            mask_value=None if self.padding is None else 0,
        )


class HashedSource(_MatrixSource):
    """A hashed layer knows no IDs, so the rows of its matrix are compressed."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(layer, tf.convert_to_tensor(read_without_copy(layer.embeddings.value)))
        self.matrix = layer.embeddings
        self.has_hidden_slots = layer.sparse_updates and _has_slots(layer._updates._table)
        if layer.fusion == "lstm":
            self.other_bytes = weight_bytes(layer._lstm)

    def _new_layer(self, reader: Reader) -> keras.Layer:
        return super()._new_layer(self.layer._reader.over(self._codes(reader)._reader))


def _has_slots(table: Any) -> bool:
    return bool(table.stats()["slot_bytes"])


class _TableSource(Source):
    def _list(self, keys: NDArray[np.int64], default: Floats) -> None:
        def read(places: Integers) -> Floats:
            return np.asarray(self.look_up(tf.constant(keys[places])))

        self.vectors = Vectors(self.layer.name, self.layer.output_dim, keys, read, default)
        self.has_hidden_slots = _has_slots(self.layer._table)

    def _blocknums(self, keys: tf.Tensor) -> tf.Tensor | None:
        return None

    def look_up(self, keys: tf.Tensor) -> tf.Tensor:
        lookup = Lookup(keys, blocknums=self._blocknums(keys))
        return tf.stop_gradient(tf.cast(self.layer._reader.read(lookup), tf.float32))


class DynamicSource(_TableSource):
    """Initial values are noise, so an ID or a block that was never trained aims at zeros."""

    def __init__(self, variable: keras.Layer) -> None:
        super().__init__(variable)
        keys, _, values, *_ = variable._table.pack(earned=False)
        self.full_bytes = 4 * values.size
        self._list(keys, np.zeros(variable.output_dim, np.float32))

    def counts(self) -> Floats:
        return np.asarray(self.layer._table.describe(tf.constant(self.vectors.keys))[1])

    def _blocknums(self, keys: tf.Tensor) -> tf.Tensor | None:
        if self.layer.policy is not None:
            return None
        return tf.cast(self.layer._table.describe(keys)[0], tf.int64)

    def _new_layer(self, reader: Reader) -> keras.Layer:
        table = self.layer._reader
        shape = table.num_blocks, table.policy, table.ids.key_dtype
        return super()._new_layer(FirstBlocks(self._codes(reader), *shape))


class AdaptiveSource(_TableSource):
    """The layer lists only the keys with rows of their own. Data adds those that share rows."""

    def __init__(self, layer: keras.Layer) -> None:
        super().__init__(layer)
        self.full_bytes = 4 * layer._table.stored_values().size
        keys, self._counts = map(np.asarray, ops.bhe_budget_keys(layer._table.resource_handle))
        self._has_seen_data = False
        strangers = np.random.default_rng(0).integers(-(2**63), 2**63, 1024)
        self._default = np.asarray(self.look_up(tf.constant(strangers))).mean(axis=0)
        self._list(keys, self._default)

    def add_keys(self, keys: NDArray[np.int64]) -> None:
        listed = np.union1d(self.vectors.keys, keys)
        counts = np.zeros(len(listed), np.float32)
        counts[listed.searchsorted(self.vectors.keys)] = self._counts
        self._counts, self._has_seen_data = counts, True
        self._list(listed, self._default)

    def counts(self) -> Floats:
        stats = self.layer.stats()
        was_short = stats["evictions"] > 0 or tf.reduce_any(stats["keys_by_width"][:-1] > 0)
        if was_short and not self._has_seen_data:
            raise ValueError(
                f'"{self.layer.name}" lists only the {len(self.vectors.keys):,} IDs with rows of '
                "their own, so what its shared rows know of any others would be lost; pass data, "
                "or ship it with bhe.freeze"
            )
        return self._counts
