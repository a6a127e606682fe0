from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import as_count
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable
from tensorflow_bhe.layers._table_reader import TableReader


@keras.saving.register_keras_serializable("tensorflow_bhe")
class DynamicDimensionEmbedding(TableReader):
    """A growing table in which frequent IDs get wide vectors, and rare ones narrow vectors.

    The result is `embedding_block_dimension * embedding_block_num` wide, with zeros past an ID's
    own blocks. Input and output are as for `BinaryCodeHashEmbedding`. The table is
    `layer.variable`.

    Args:
        embedding_block_dimension: The values in a block.
        embedding_block_num: The most blocks that an ID can own.
        policy: Chooses each ID's width. With None, call `layer(ids, blocknums=...)`.
        combiner: None, `"sum"`, `"mean"`, `"sqrtn"` or `"max"`.
        mask_value: The ID that stands for padding. It reads as zeros and is never stored.
        features: Names, or a dict from names to `bhe.Feature`. The layer then takes a dict of
            IDs and gives a dict of vectors.
        partition_num: The number of shards.
        **kwargs: Those of any Keras layer. The other arguments are as in
            `bhe.get_dynamic_dimension_embedding_variable`.

    Example:
        >>> layer = bhe.layers.DynamicDimensionEmbedding(8, 4, combiner="mean")
        >>> layer(tf.ragged.constant([["a", "b"], ["c"]])).shape
        TensorShape([2, 32])
    """

    def __init__(
        self,
        embedding_block_dimension: int,
        embedding_block_num: int,
        *,
        policy: FrequencyPolicy | None = FrequencyPolicy(),  # noqa: B008  It is immutable.
        optimizer: keras.Optimizer | None = None,
        steps_to_live: int | None = None,
        max_keys: int | None = None,
        steps_to_live_l2reg: int | None = None,
        l2reg_theta: float | None = None,
        value_dtype: Any = None,
        partition_num: int = 1,
        seed: int | None = None,
        combiner: str | None = None,
        mask_value: int | str | None = None,
        features: Any = None,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        width = as_count("embedding_block_dimension", embedding_block_dimension) * as_count(
            "embedding_block_num", embedding_block_num
        )
        super().__init__(
            width, combiner=combiner, mask_value=mask_value, features=features, **kwargs
        )
        self.variable = DynamicDimensionVariable(
            embedding_block_dimension,
            embedding_block_num,
            key_dtype=None,
            features=self.features,
            value_dtype=value_dtype,
            initializer=embeddings_initializer,
            regularizer=embeddings_regularizer,
            constraint=embeddings_constraint,
            partition_num=partition_num,
            steps_to_live=steps_to_live,
            steps_to_live_l2reg=steps_to_live_l2reg,
            l2reg_theta=l2reg_theta,
            policy=policy,
            optimizer=optimizer,
            max_keys=max_keys,
            seed=seed,
            name=f"{self.name}_variable",
            trainable=self.trainable,
            dtype=self.dtype_policy,
        )
        self.built = True

    def _variable(self) -> DynamicDimensionVariable:
        return self.variable

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.variable._table_config("embeddings_")}
