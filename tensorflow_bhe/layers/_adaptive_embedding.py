from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.v1_internals import in_v1_graph
from tensorflow_bhe._inputs.arguments import as_64_bits, as_bool, as_in_range
from tensorflow_bhe._inputs.keys import to_keys
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._readers.reader import spaces_of
from tensorflow_bhe._readers.table import AdaptiveTable, Training
from tensorflow_bhe._table.budget_table import BudgetOptions
from tensorflow_bhe._table.checkpoint import refusal_as_value_error
from tensorflow_bhe._training import strategies
from tensorflow_bhe._training.initial_values import InitialValues
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._table_keys import (
    dense_ids,
    keys_in_feature,
    stats_by_feature,
    warn_of_overlaps,
)

_MAX_FEATURES = 2**20


@keras.saving.register_keras_serializable("tensorflow_bhe")
class AdaptiveEmbedding(IdEmbedding):
    """Spends a budget of bytes where it helps most: `bhe.freeze(layer)` never exceeds `memory`.

    Every ID reads a binary-code vector from shared rows. Frequent IDs earn columns of their own,
    more as they get hotter, and lose them as they cool. Input and output are as for
    `BinaryCodeHashEmbedding`.

    Args:
        output_dim: The width of the result, from 1 to 4096.
        memory: Bytes, or text such as `"64MB"` or `"1GiB"`; from `256 + 16 * output_dim` bytes
            to 4 GiB. Training takes up to 64 times as much, and one batch's rows.
        seed: Chooses the hash function and the initial values.
        optimizer: Trains this layer in place of the model's optimizer.
        combiner: None, `"sum"`, `"mean"`, `"sqrtn"` or `"max"`.
        mask_value: The ID that stands for padding. It reads as zeros and is never counted.
        num_features: The size of axis 1, if each position on it is a feature with IDs of its own.
            The features share the budget.
        features: Names, or a dict from names to `bhe.Feature`. The layer then takes a dict of
            IDs and gives a dict of vectors. They share the budget.
        embeddings_initializer: By default uniform in +-0.05. A new ID's vector is the mean of two
            shared rows, each drawn from it.
        embeddings_regularizer: Acts on the vectors of the IDs in a step.
        embeddings_constraint: Acts on the stored rows that a step can have changed.
        **kwargs: Those of any Keras layer.

    Example:
        >>> layer = bhe.layers.AdaptiveEmbedding(16, "64KB", num_features=2)
        >>> layer(tf.constant([["ann", "dune"]])).shape
        TensorShape([1, 2, 16])
        >>> bhe.freeze(layer).stats()["bytes"] <= layer.memory
        True
    """

    _reader: AdaptiveTable

    def __init__(
        self,
        output_dim: int,
        memory: int | str,
        *,
        seed: int = 0,
        optimizer: keras.Optimizer | None = None,
        combiner: str | None = None,
        mask_value: int | str | None = None,
        num_features: int | None = None,
        features: Any = None,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            as_in_range("output_dim", output_dim, 1, core.MAX_TABLE_WIDTH),
            combiner=combiner,
            mask_value=mask_value,
            num_features=num_features,
            features=features,
            **kwargs,
        )
        as_in_range("num_features", self.num_features or 1, 1, _MAX_FEATURES)
        options = self._checked_options(memory)
        warn_of_overlaps(self.features)
        if isinstance(strategies.current_strategy(), tf.distribute.ParameterServerStrategy):
            raise ValueError(
                "AdaptiveEmbedding cannot be spread over parameter servers; use "
                "MultiWorkerMirroredStrategy, or DynamicDimensionEmbedding with max_keys"
            )
        self._memory = options.memory
        initial = InitialValues(embeddings_initializer, self.output_dim, as_64_bits("seed", seed))
        training = Training(optimizer, embeddings_regularizer, embeddings_constraint)
        self._hold(AdaptiveTable(self.name, options, initial, training))

    @property
    def widths(self) -> tuple[int, ...]:
        """The widths that an ID's own row can have."""
        return tuple(core.own_widths(self.output_dim))

    @property
    def memory(self) -> int:
        """The budget, in bytes."""
        return self._memory

    def _checked_options(self, memory: Any) -> BudgetOptions:
        return BudgetOptions.checked(self.output_dim, memory, self.num_features, spaces_of(self))

    def stats(self) -> dict[str, Any]:
        """What the layer holds.

        Returns:
            A dict of tensors:

            - `keys`: The IDs that have columns of their own.
            - `keys_by_width`: How many of them have each width of `layer.widths`.
            - `bytes`, `shared_bytes`: Of the layer if it were frozen now, and of its shared rows.
            - `value_bits`: For each frozen value: the most of 32, 8 and 4 that fits the budget.
            - `training_bytes`: What the layer takes now, with slots, counts and gradients.
            - `gradient_bytes`: Of the gradients that have not been applied.
            - `step`: The optimizer steps that the layer has taken.
            - `evictions`: How often an ID has lost its last own column.
            - `features`: With named features, a dict of each one's `keys` and `keys_by_width`.
        """
        return dict(self._table.budget_stats()) | stats_by_feature(self.features, self._table, 1)

    def resize(self, memory: int | str, *, retrain: bool = False) -> None:
        """Gives the layer another budget, at once. Compiled models need no new `compile`.

        A larger budget changes no output, and training then fills it. A smaller one keeps the
        columns that save the most error, and the shared rows learn what they can of the others.

        Args:
            memory: The new budget, as for the constructor.
            retrain: Whether training follows, so that the model can learn to do with less.

        Raises:
            ValueError: If the vectors would lose more than 6% of their variance, or those of the
                rarer IDs 16%, and `retrain` is not set. The layer is then unchanged.

        Example:
            >>> layer = bhe.layers.AdaptiveEmbedding(16, "64KB")
            >>> layer.resize("1MB")
            >>> layer.memory
            1000000
        """
        options = self._checked_options(memory)
        if not tf.executing_eagerly():
            raise RuntimeError(
                "resize() also changes the layer's config, so it cannot be part of a graph; call "
                "it between steps, as in a callback"
            )
        with refusal_as_value_error():
            self._table.resize(options, as_bool("retrain", retrain))
        self._memory = options.memory

    def upsert(
        self, keys: Any, vectors: Any, counts: Any = None, feature: str | int | None = None
    ) -> tf.Operation | None:
        """Starts IDs from given vectors, and keeps as much of them as the budget allows.

        These IDs and those that are there already keep the first columns that save the most error,
        weighted by counts. The shared rows learn what they can of the rest. Slots start afresh.

        Args:
            keys: Dense integer or string IDs. One that comes twice takes its last vector.
            vectors: In the shape of `keys`, and then `output_dim`.
            counts: How often each ID has occurred in training. By default all count as equally
                frequent, and an ID with a row keeps its count.
            feature: The name of the IDs' feature or, with `num_features`, its position.

        Example:
            >>> layer = bhe.layers.AdaptiveEmbedding(2, "64KB", features=["user"])
            >>> layer.upsert(["ann"], [[1.0, 2.0]], counts=[40], feature="user")
            >>> layer({"user": tf.constant(["ann"])})["user"].numpy().tolist()
            [[1.0, 2.0]]
        """
        with tf.device("CPU"):
            keys = keys_in_feature(self, to_keys(dense_ids(keys)), feature)
            floats = (tf.cast(each, tf.float32) for each in (vectors, counts) if each is not None)
            with refusal_as_value_error():
                done = self._table.warm_start(keys, *floats)
        return done if in_v1_graph() else None  # A tf.function cannot return an op.

    def get_config(self) -> dict[str, Any]:
        own = {"output_dim": self.output_dim, "num_features": self.num_features}
        training = self._reader.training_config("embeddings_")
        return {**super().get_config(), **own, "memory": self._memory, **training}
