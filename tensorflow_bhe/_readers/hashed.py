"""A row scheme picks some rows for each key, and a fusion joins them."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.quantize import quantize
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.matrix import TrainedMatrix
from tensorflow_bhe._readers.packed_matrix import PackedMatrix
from tensorflow_bhe._readers.reader import Freezing, Reader, weight_bytes


class Hashed(Reader):
    """It takes its `rows` from a matrix of its own layer, or from the reader of another layer."""

    hashes_features = True

    def __init__(
        self, output_dim: int, scheme: Scheme, fusion: str, rows: Reader, lstm: Any = None
    ) -> None:
        """`lstm` has the weights that the fusion is to start with."""
        self.width, self.scheme, self.rows, self._lstm = output_dim, scheme, rows, lstm
        self.fusion = one_of("fusion", fusion, ("sum", "mean", "product", "concat", "lstm"))
        self._blocks, self.row_width = (
            scheme.layout().num_blocks,
            row_width(output_dim, scheme, fusion),
        )
        self.target, self.is_frozen = rows.target, rows.is_frozen
        self._has_matrix = isinstance(rows, TrainedMatrix | PackedMatrix)
        self.saved_as = "FrozenHashedEmbedding" if self._has_matrix else "CodedHashedEmbedding"
        if not scheme.hashing:
            self.ids = IdRule("int64", "it does not hash its IDs, so use a layer that hashes")

    @classmethod
    def from_config(
        cls, output_dim: int, scheme: dict[str, Any], fusion: str, codes: Any = None, **storage: Any
    ) -> "Hashed":
        rows = Scheme(**scheme)
        if codes is not None:
            return cls(output_dim, rows, fusion, codes._reader)
        storage = {name: x for name, x in storage.items() if not name.startswith("embeddings_")}
        matrix = PackedMatrix(rows, row_width(output_dim, rows, fusion), **storage)
        return cls(output_dim, rows, fusion, matrix)

    def attach(self, layer: keras.Layer) -> None:
        self.layer = layer
        if not self._has_matrix:
            layer.codes = self.rows.layer
        else:
            self.rows.attach(layer)
        if isinstance(self.rows, PackedMatrix):
            self.label(layer.weights[0])
            if not self.rows.is_plain:
                blocks = self._blocks if self.fusion == "lstm" else 1
                self.rows.check_native_width(self.width * blocks)
        if not isinstance(self.rows, TrainedMatrix):
            with keras.name_scope(layer.name):
                self._build_fusion()

    def build(self) -> None:
        """Only a matrix that trains waits for this."""
        assert isinstance(self.rows, TrainedMatrix)
        self.label(self.rows.build(self.scheme, self.row_width, self.fusion))
        self._build_fusion()

    def _build_fusion(self) -> None:
        if self.fusion != "lstm":
            return
        layer = self.layer
        # Its orthogonal initializer cannot make bfloat16 weights.
        policy = "mixed_bfloat16" if layer.variable_dtype == "bfloat16" else layer.dtype_policy
        # With cuDNN it would turn XLA off on a GPU, and LiteRT's builtin ops lack its loop.
        options = {"use_cudnn": False, "unroll": self.target == "portable"}
        layer._lstm = keras.layers.LSTM(self.width, dtype=policy, name="lstm", **options)
        layer._lstm.build((None, self._blocks, self.width))
        if self._lstm is not None:
            layer._lstm.set_weights(self._lstm)

    def over(self, rows: Reader) -> "Hashed":
        """The same reader with other rows."""
        lstm = self.layer._lstm.get_weights() if self.fusion == "lstm" else None
        return Hashed(self.width, self.scheme, self.fusion, rows, lstm)

    def frozen(self, how: Freezing) -> Reader:
        layer = self.layer
        if not self._has_matrix:
            return self.over(how.layer(layer.codes)._reader)
        layer.build()
        storage, values = how.dtype or layer.variable_dtype, layer.embeddings.numpy()
        values = values.astype(np.float64 if values.itemsize == 8 else np.float32, copy=False)
        stored = quantize(values, storage, layer.name)
        matrix = PackedMatrix(self.scheme, self.row_width, storage, how.target, stored.max_error)
        matrix.contents = stored.named("")
        return self.over(matrix)

    @property
    def supports_xla(self) -> bool:
        return self.rows.supports_xla

    @property
    def has_range(self) -> bool:
        return bool(self.scheme.layout().max_key < 2**64 - 1)

    def row_settings(self) -> dict[str, Any]:
        settings = vars(self.scheme) | {"num_features": self.layer.num_features or 1}
        settings["seed"] %= 2**64
        # A layer that does not hash can be given the codes that another one computed.
        spared = ["hashing"] if self.scheme.hashing else ["hashing", "seed", "num_features"]
        return {name: value for name, value in settings.items() if name not in spared}

    def read(self, lookup: Lookup) -> tf.Tensor:
        dtype = tf.float64 if self.layer.variable_dtype == "float64" else tf.float32
        if self.fusion != "lstm":
            return self._fused(lookup, self.fusion, dtype)
        blocks = self._fused(lookup.unpooled(), "concat", dtype)
        sequences = tf.reshape(blocks, [-1, self._blocks, self.width])
        if sequences.shape[0] == 0:  # Keras 3.12's LSTM fails on an empty batch.
            states = self.layer._lstm(tf.pad(sequences, [[0, 1], [0, 0], [0, 0]]))[:0]
        else:
            states = self.layer._lstm(sequences)
        return lookup.finish(tf.cast(states, dtype))

    def _fused(self, lookup: Lookup, fusion: str, dtype: tf.DType) -> tf.Tensor:
        if isinstance(self.rows, TrainedMatrix | PackedMatrix):  # One op may do it all.
            return self.rows.fused(lookup, self.scheme, fusion, dtype)

        def read(rows: tf.Tensor) -> tf.Tensor:
            return tf.cast(self.rows.read(Lookup(rows)), dtype)

        arguments = lookup.keys, self.scheme, fusion, lookup.combiner
        return stock.fuse(read, *arguments, **lookup.op_inputs(dtype))

    def stats(self) -> dict[str, Any]:
        return self.rows.stats() | {"bytes": weight_bytes(self.layer)}

    def config(self) -> dict[str, Any]:
        config = {"output_dim": self.width, "fusion": self.fusion}
        if isinstance(self.rows, TrainedMatrix):
            return config
        codes = None if self._has_matrix else keras.saving.serialize_keras_object(self.rows.layer)
        config |= {"scheme": dict(vars(self.scheme)), "num_features": self.layer.num_features}
        return config | ({"codes": codes} if codes else self.rows.config())


def row_width(output_dim: int, scheme: Scheme, fusion: str) -> int:
    blocks = scheme.layout().num_blocks
    width, spare = divmod(output_dim, blocks if fusion == "concat" else 1)
    if spare:
        raise ValueError(
            f'fusion = "concat" shares output_dim = {output_dim} among {blocks} blocks; use a '
            f"multiple of {blocks}"
        )
    return int(width)
