from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import as_count
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._block_embedding import BlockEmbedding
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable


@keras.saving.register_keras_serializable("tensorflow_bhe")
class DynamicDimensionEmbedding(BlockEmbedding):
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
        partition_num: The number of shards, which matters on parameter servers.
        steps_to_live: Evicts a key that no step has updated for more steps than this.
        max_keys: After each step, evicts the coldest keys beyond this many.
        steps_to_live_l2reg: Evicts a key that has been idle for more steps than this, if its
            vector `w` also has `0.5 * sum(w**2) < l2reg_theta`.
        l2reg_theta: See `steps_to_live_l2reg`.
        optimizer: A Keras optimizer that trains this table in place of the model's.
        value_dtype: How values are stored: float32, float16 or bfloat16. Arithmetic is in float32.
        seed: For initial values and rounding. By default it is drawn from Keras's global seed.
        embeddings_initializer: Gives an ID's values until they are trained; by default uniform in
            +-0.05.
        embeddings_regularizer: Acts at each step on the rows that the step touches.
        embeddings_constraint: Acts after each step on those rows, as a matrix; use `axis=1`.
        **kwargs: Those of any Keras layer.

    Call arguments:
        ids: Integers or strings, dense, ragged or sparse.
        blocknums: Without a policy, how many blocks each ID reads: one number, or one for each ID.
        weights: With a combiner, a weight for each ID.

    Example:
        >>> layer = bhe.layers.DynamicDimensionEmbedding(8, 4, combiner="mean")
        >>> layer(tf.ragged.constant([["a", "b"], ["c"]])).shape
        TensorShape([2, 32])
    """

    variable: DynamicDimensionVariable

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
        variable = DynamicDimensionVariable(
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
        self._hold(variable._reader)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), **self.variable._table_config("embeddings_")}
