"""A compressed dynamic table: each key reads the first blocks of its vector in another reader."""

from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.blocknums import blocks_to_read, spoiled_by_blocknums
from tensorflow_bhe._inputs.id_rule import table_rule
from tensorflow_bhe._readers.lookup import Lookup
from tensorflow_bhe._readers.reader import Freezing, Reader
from tensorflow_bhe._table.policy import FrequencyPolicy


class FirstBlocks(Reader):
    saved_as = "CodedVariable"

    def __init__(
        self,
        codes: keras.Layer,
        num_blocks: int,
        policy: FrequencyPolicy | None,
        key_dtype: str | None,
    ) -> None:
        self.vectors: Reader = codes._reader
        self.num_blocks, self.policy, self.ids = num_blocks, policy, table_rule(key_dtype)
        for name in "width", "target", "is_frozen", "joins_features":
            setattr(self, name, getattr(self.vectors, name))

    def attach(self, layer: keras.Layer) -> None:
        self.layer, layer.codes = layer, self.vectors.layer

    def frozen(self, how: Freezing) -> Reader:
        codes = how.layer(self.vectors.layer)
        return FirstBlocks(codes, self.num_blocks, self.policy, self.ids.key_dtype)

    def read(self, lookup: Lookup) -> tf.Tensor:
        blocks = blocks_to_read(lookup.blocknums, lookup.keys, self.num_blocks, self.layer.name)
        whole = replace(lookup, blocknums=None)
        if blocks is None:
            return self.vectors.read(whole)
        vectors = tf.reshape(self.vectors.read(whole.unpooled()), [-1, self.width])
        read = tf.range(self.width) < blocks[:, tf.newaxis] * (self.width // self.num_blocks)
        return lookup.finish(spoiled_by_blocknums(tf.where(read, vectors, 0.0), blocks))

    def stats(self) -> dict[str, Any]:
        return self.vectors.stats()

    def config(self) -> dict[str, Any]:
        objects = {"codes": self.vectors.layer, "policy": self.policy}
        config = {"num_blocks": self.num_blocks, "key_dtype": self.ids.key_dtype}
        return {**config, **keras.saving.serialize_keras_object(objects)}
