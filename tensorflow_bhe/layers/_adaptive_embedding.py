from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._arguments import as_64_bits
from tensorflow_bhe._batch import Batch
from tensorflow_bhe._dynamic import strategies
from tensorflow_bhe._dynamic.budget import BudgetOptions, BudgetUpdater
from tensorflow_bhe._dynamic.initial_values import as_saveable, draw_pool
from tensorflow_bhe._dynamic.table import Table
from tensorflow_bhe._dynamic.weights import Anchor, SnapshotWeight
from tensorflow_bhe._native import ops
from tensorflow_bhe.layers._budgeted_embedding import BudgetedEmbedding


@keras.saving.register_keras_serializable("tensorflow_bhe")
class AdaptiveEmbedding(BudgetedEmbedding):
    """Spends a budget of bytes where it helps most: `bhe.freeze(layer)` never exceeds `memory`.

    Every ID reads a binary-code vector from shared tables. Frequent IDs earn columns of their own,
    more as they get hotter, and lose them as they cool. Input and output are as for
    `BinaryCodeHashEmbedding`.

    Args:
        output_dim: The width of the result, from 1 to 4096.
        memory: Bytes, or text such as `"64MB"` or `"1GiB"`; from `256 + 16 * output_dim` bytes
            to 4 GiB. Training takes up to 64 times as much, and one batch's rows.
        seed: Chooses the hash function and the initial values.
        optimizer: Trains this layer in place of the model's optimizer.
        combiner: None, `"sum"`, `"mean"` or `"sqrtn"`.
        mask_value: The ID that stands for padding. It reads as zeros and is never counted.
        num_features: The size of axis 1, if each position on it is a feature with IDs of its own.
            The features share the budget.
        embeddings_initializer: By default uniform in +-0.05. An ID starts as the mean of two draws.
        embeddings_regularizer: Acts on the vectors of the IDs in a step.
        embeddings_constraint: Acts on the stored rows that a step can have changed.

    Example:
        >>> layer = bhe.layers.AdaptiveEmbedding(16, "64KB", num_features=2)
        >>> layer(tf.constant([["ann", "dune"]])).shape
        TensorShape([1, 2, 16])
        >>> bhe.freeze(layer).stats()["bytes"] <= layer.memory
        True
    """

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
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            output_dim,
            combiner=combiner,
            mask_value=mask_value,
            num_features=num_features,
            **kwargs,
        )
        options = BudgetOptions.checked(self.output_dim, memory)
        strategy = strategies.current_strategy()
        if isinstance(strategy, tf.distribute.ParameterServerStrategy):
            raise ValueError(
                "AdaptiveEmbedding cannot be spread over parameter servers; use "
                "MultiWorkerMirroredStrategy, or DynamicDimensionEmbedding with max_keys"
            )
        self._memory = options.memory
        seed = as_64_bits("seed", seed)
        self._seed, pool = strategies.agree(
            seed, draw_pool(embeddings_initializer, self.output_dim, seed)
        )
        self._initializer = as_saveable(embeddings_initializer, pool)

        with tf.init_scope(), tf.device("CPU"), keras.name_scope(self.name):
            table = self._table = Table(self.name, options, self._seed, pool)
            self._optimizer = optimizer  # An attribute, so that Keras saves its learning rate.
            self._updater = BudgetUpdater(
                table,
                strategy,
                optimizer,
                keras.regularizers.get(embeddings_regularizer),
                keras.constraints.get(embeddings_constraint),
            )
            self._anchor = Anchor(f"{self.name}_embeddings", self._updater)
            self._snapshot = SnapshotWeight(lambda _device: table)
        self._anchor.trainable = self.trainable
        self.built = True

    @property
    def memory(self) -> int:
        """The budget, in bytes."""
        return self._memory

    def _read(self, keys: tf.Tensor, mask_key: tf.Tensor | None, batch: Batch) -> tf.Tensor:
        return self._anchor.read(keys, mask_key, batch, self.combiner)

    def stats(self) -> dict[str, tf.Tensor]:
        """Counts of keys, steps and evictions, and the bytes when frozen and in training."""
        table = self._table.stats()
        budget = ops.bhe_budget_stats(self._table.resource_handle)
        own = table["value_bytes"] + table["slot_bytes"] + table["index_bytes"]
        return {
            "keys": tf.reduce_sum(table["keys_by_width"]),
            "keys_by_width": table["keys_by_width"][1:],
            "step": table["step"],
            "evictions": table["evictions"],
            **budget._asdict(),
            "training_bytes": budget.training_bytes + own,
        }

    def save_own_variables(self, store: Any) -> None:
        self._snapshot.save_to(store)

    def load_own_variables(self, store: Any) -> None:
        self._snapshot.load_from(store)

    def get_config(self) -> dict[str, Any]:
        objects = {
            "optimizer": self._optimizer,
            "embeddings_initializer": self._initializer,
            "embeddings_regularizer": self._updater.regularizer,
            "embeddings_constraint": self._updater.constraint,
        }
        return {
            **super().get_config(),
            "memory": self._memory,
            "seed": self._seed,
            **{name: keras.saving.serialize_keras_object(each) for name, each in objects.items()},
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AdaptiveEmbedding":
        optimizer = keras.saving.deserialize_keras_object(config.get("optimizer"))
        return cls(**config | {"optimizer": optimizer})
