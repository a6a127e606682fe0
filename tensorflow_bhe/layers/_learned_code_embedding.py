import functools
import json
from collections.abc import Callable, KeysView
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_internals import after_restore
from tensorflow_bhe._compat.tf_internals import in_xla, read_without_copy
from tensorflow_bhe._inputs.arguments import as_seed
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor
from tensorflow_bhe._learned import lookup
from tensorflow_bhe._learned.arrays import counts_of, vectors_of
from tensorflow_bhe._learned.budget import in_bytes, room_for_codes
from tensorflow_bhe._learned.encode import Codes, learn_codes
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.vectors import Floats, Importance
from tensorflow_bhe.layers._key_reader import KeyReader
from tensorflow_bhe.layers._row_settings import RowSettings
from tensorflow_bhe.layers._stock_lookup import flat, like_keys, weight_bytes

# How many made-up keys `stats` looks up to learn what strangers read.
_STRANGERS = 2**16
# A step of a codebook moves the vectors of many IDs at once, so it must be far shorter than that
# of a row. Weights are stored divided by a gain, which shortens the steps of any optimizer. As a
# power of two, it changes no bit of a vector.
GAIN = 2.0**-6


@keras.saving.register_keras_serializable("tensorflow_bhe")
class LearnedCodeEmbedding(RowSettings, KeyReader):
    """A trained table in a few bits for each ID. Make one with `from_vectors` or `bhe.compress`.

    Each ID has a code that was learned from its vector. The code's blocks choose rows of tiny
    codebooks, whose sum is close to that vector, and closer for IDs that matter more. No ID is
    stored. Training moves the codebooks and leaves the codes. Input and output are as for
    `BinaryCodeHashEmbedding`, and the lookup needs only TensorFlow's own ops.

    The constructor takes what `get_config` gives, and makes a layer to load weights into.

    Args:
        output_dim: The width of the result.
        layout: The sizes of the codes and codebooks, from a config.
        kept: What `stats()` reports by that name.
        error: What `stats()` reports by that name.
        gain: What the stored floats are multiplied by when they are read.
        embeddings_regularizer: Acts on exact values, as it did on the table that they copy.
        embeddings_constraint: Likewise.
        **kwargs: `combiner`, `mask_value`, `features`, `num_features`, and those of any layer.

    Example:
        >>> keys, vectors = tf.range(5000) * 7, tf.random.normal([5000, 8])
        >>> layer = bhe.layers.LearnedCodeEmbedding.from_vectors(keys, vectors, "1/10")
        >>> layer(tf.constant([[7, 14]])).shape, layer.stats()["bytes"] <= 16_000
        (TensorShape([1, 2, 8]), True)
    """

    def __init__(
        self,
        output_dim: int,
        *,
        layout: dict[str, Any] | None = None,
        kept: int = 0,
        error: float = 0.0,
        gain: float = 1.0,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        if layout is None:
            raise TypeError(
                "the codes of a LearnedCodeEmbedding come from trained vectors; use "
                "LearnedCodeEmbedding.from_vectors() or bhe.compress()"
            )
        super().__init__(output_dim, **kwargs)
        self._sizes, self._kept, self._error = Layout.from_config(layout), kept, error
        self._gain = self._saved_gain = gain
        self.embeddings_regularizer = keras.regularizers.get(embeddings_regularizer)
        self.embeddings_constraint = keras.constraints.get(embeddings_constraint)
        shapes = self._sizes.shapes()
        # A masked ID that is not zeroed keeps its exact vector, as it may fill most of a batch.
        has_exact_row = self._sizes.value_bits == 32 and self.input_dim is not None
        if self.mask_value is not None and not (self._zero_masked or has_exact_row):
            shapes["padding"] = (self.output_dim,), "float32"
        with keras.name_scope(self.name):
            for name, (shape, dtype) in shapes.items():
                self._add(name, shape, dtype)
        self._labelled(self.weights[0])
        self.built = True

    def _add(self, name: str, shape: tuple[int, ...], dtype: str) -> None:
        weight = self.add_weight(
            name=name,
            shape=shape,
            dtype=dtype,
            initializer="zeros",
            trainable=dtype == "float32",
            autocast=False,
            regularizer=self.embeddings_regularizer if name == "values" else None,
            constraint=self.embeddings_constraint if name == "values" else None,
        )
        if dtype == "float32":
            after_restore(weight, functools.partial(self._convert_saved, name))
        setattr(self, f"_{name}", weight)  # Checkpoints find it by this.

    @classmethod
    def from_vectors(
        cls,
        keys: Any,
        vectors: Any,
        memory: Any,
        counts: Any = None,
        *,
        seed: int = 0,
        **kwargs: Any,
    ) -> "LearnedCodeEmbedding":
        """Learns codes for a table. The default vector, for other IDs, is near the mean.

        Args:
            keys: A vector of distinct integers or strings.
            vectors: A matrix with a row for each key.
            memory: The most that the layer's weights may take: bytes, text such as `"64MB"`, or a
                share of `vectors` in float32, such as `"1/100"`.
            counts: How often each key is looked up. Frequent keys get more bits.
            seed: For the hash and the random choices. It gives the same layer on any threads.
            **kwargs: `combiner`, `mask_value`, and those of any Keras layer.
        """
        for name in kwargs.keys() & {
            "features",
            "num_features",
            "input_dim",
            "zero_masked",
            "takes_strings",
            "lookup",
            "penalty",
        }:
            raise TypeError(f"from_vectors takes no {name}; drop it")
        # Refuses a wrong argument before the work, and not after it.
        KeyReader(1, **kwargs)
        keys = as_tensor(list(keys) if isinstance(keys, KeysView) else keys)
        table, seed = vectors_of(kwargs.get("name", "vectors"), keys, vectors), as_seed(seed)
        importance = Importance.of_counts(table, counts_of(counts, len(table.keys)))
        size = in_bytes(memory, 4 * table.width * len(table.keys))
        budget = room_for_codes(memory, size, [table.layout], 0)
        codes = learn_codes(Space(table, importance, seed), budget, seed, lambda _: None)
        gain = 1.0 if codes.layout.value_bits == 32 else GAIN
        return cls._of(codes, None, gain=gain, takes_strings=keys.dtype == tf.string, **kwargs)

    @classmethod
    def _of(cls, codes: Codes, padding: Floats | None, **kwargs: Any) -> "LearnedCodeEmbedding":
        layout = codes.layout
        layer = cls(
            layout.width, layout=layout.config(), kept=codes.kept, error=codes.error, **kwargs
        )
        for weight in layer.weights:
            values: Any = padding if weight.name == "padding" else codes.weights[weight.name]
            gain = _gain_of(weight, layer._gain)
            weight.assign(values if gain == 1 else values / np.float32(gain))
        return layer

    def _row_settings(self) -> dict[str, Any]:
        return {**self._sizes.config(), "num_features": self.num_features or 1}

    def _record(self) -> str:
        return json.dumps(json.loads(super()._record()) | {"gain": self._gain})

    def _check_row_settings(self, text: str | bytes) -> None:
        super()._check_row_settings(text)
        self._saved_gain = json.loads(text).get("gain", 1.0)

    def _convert_saved(self, name: str) -> None:
        """A weight may have been saved by a layer with another gain."""
        weight = getattr(self, f"_{name}")
        if (ratio := _gain_of(weight, self._saved_gain) / _gain_of(weight, self._gain)) != 1:
            weight.assign(weight * ratio)

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        for weight in self.weights:
            self._convert_saved(weight.name)

    def _scaled(self, name: str, stored: tf.Tensor) -> tf.Tensor:
        gain = _gain_of(getattr(self, f"_{name}"), self._gain)
        return stored if gain == 1 else stored * gain

    def _whole(self, name: str) -> tf.Tensor:
        return self._scaled(name, tf.convert_to_tensor(getattr(self, f"_{name}")))

    def _reader(self, name: str) -> Callable[[tf.Tensor], tf.Tensor]:
        weight = getattr(self, f"_{name}")
        if name == "values" and not in_xla():
            return self._read_values
        # The gradient of a reshape sums duplicate rows, which Keras's optimizers would not.
        matrix = self._whole(name)
        matrix = tf.reshape(matrix, weight.shape) if weight.trainable else matrix
        return functools.partial(tf.gather, matrix)

    def _read_values(self, rows: tf.Tensor) -> tf.Tensor:
        """They train as the table that they copy did. Only a stock one leaves repeats unsummed."""
        matrix = read_without_copy(self._values.value)
        if not (self._values.trainable and self._zero_masked):
            return self._scaled("values", tf.gather(matrix, rows))
        distinct, places = tf.unique(rows)
        return tf.gather(self._scaled("values", tf.gather(matrix, distinct)), places)

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        if not (self._has_range() and isinstance(ids, tf.SparseTensor) and self.trainable):
            return super().call(ids, weights)
        # For sparse IDs a stock layer reads each row once, and an optimizer can tell.
        self._see(ids)
        distinct, places = tf.unique(flat(dense := self._opened(ids)))
        return like_keys(tf.gather(super().call(distinct, weights), places), dense)

    def _decoded(self, keys: tf.Tensor) -> tf.Tensor:
        """What the codes give for a vector of keys."""
        return lookup.read(self._sizes, self._whole, self._reader, keys)

    def _vectors(self, keys: tf.Tensor, mask_key: tf.Tensor | None) -> tf.Tensor:
        keys = flat(keys)
        vectors = self._decoded(keys)
        if mask_key is None or not hasattr(self, "_padding"):
            return vectors
        return tf.where(tf.equal(keys, mask_key)[:, tf.newaxis], self._whole("padding"), vectors)

    def _stray_share(self) -> float:
        layout = self._sizes
        if layout.numbered or not (layout.words or layout.tagged):
            return 0.0
        if layout.gated:
            return float(2.0**-layout.tag_bits)
        keys = np.random.default_rng(0).integers(-(2**63), 2**63, _STRANGERS)
        choices = lookup.choose(layout, self._whole, tf.constant(keys))
        strays = [rows != level * layout.rows for level, rows in enumerate(choices.rows)]
        strays += [choices.cells != layout.cells] if layout.tagged else []
        return float(np.any(strays, axis=0).mean())

    def stats(self) -> dict[str, Any]:
        """What the layer holds.

        Returns:
            A dict with these entries:
            bytes: Of the weights.
            keys: The IDs of the table that was compressed.
            kept: Those of them that read a code, and not the default vector.
            bits_per_key: All of `bytes`, spread over `keys`.
            stray_share: The share of other IDs that read some code, and not the default vector.
            error: The weighted squared error when the codes were learned, as a share of that of
                one vector for all IDs.
        """
        size, keys = weight_bytes(self), self._sizes.keys
        return {
            "bytes": size,
            "keys": keys,
            "kept": self._kept,
            "bits_per_key": 8 * size / max(keys, 1),
            "stray_share": self._stray_share(),
            "error": self._error,
        }

    def get_config(self) -> dict[str, Any]:
        codes = {"layout": self._sizes.config(), "kept": self._kept, "error": self._error}
        training = {
            "embeddings_regularizer": self.embeddings_regularizer,
            "embeddings_constraint": self.embeddings_constraint,
        }
        serialized = keras.saving.serialize_keras_object(training)
        return {**super().get_config(), **codes, "gain": self._gain, **serialized}


def _gain_of(weight: keras.Variable, gain: float) -> float:
    """Each of `steps` is multiplied by a byte, so its own steps must be shorter still."""
    if weight.dtype != "float32" or gain == 1:
        return 1.0
    return gain / 256 if weight.name == "steps" else gain
