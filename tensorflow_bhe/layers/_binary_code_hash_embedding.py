from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import as_64_bits, as_bool, code_options
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding


@keras.saving.register_keras_serializable("tensorflow_bhe")
class BinaryCodeHashEmbedding(HashedEmbedding):
    """Hashes an ID, cuts the bits into blocks, looks each up in a codebook, and fuses the vectors.

    IDs are integers or strings. Dense input of shape `[...]` gives `[..., output_dim]`, ragged
    input gives ragged output, and sparse input gives dense output with zeros in the gaps. A
    combiner pools away the last axis of the IDs, weighted by `layer(ids, weights=...)` if given.

    Args:
        output_dim: The width of the result.
        length: The bits in a code, from 1 to 64.
        t: With `"succession"`, the bits in a block (12 by default). With `"skip"`, the bits
            between two bits of one block, which makes `t + 1` blocks (3 by default).
        strategy: `"succession"` or `"skip"`.
        fusion: `"sum"`, `"mean"`, `"product"`, `"concat"` or `"lstm"`.
        hashing: If False, the IDs are ready hashes in `[0, 2**length)`.
        seed: Chooses the hash function.
        shared_table: If True, all blocks read one codebook.
        combiner: None, `"sum"`, `"mean"`, `"sqrtn"` or `"max"`.
        mask_value: The ID that stands for padding. It reads as zeros and is not pooled.
        num_features: The size of axis 1, if each position on it is a feature with IDs of its own.
        features: Names, or a dict from names to `bhe.Feature`. The layer then takes a dict of
            IDs and gives a dict of vectors.
        embeddings_initializer: By default uniform in +-0.05; under `"product"` the blocks after
            the first start near 1.
        embeddings_regularizer: As in `keras.layers.Embedding`.
        embeddings_constraint: As in `keras.layers.Embedding`.
        sparse_updates: If True, a step moves only the rows that it read, on the CPU. Keras's
            optimizers otherwise pass over the whole matrix, which dominates a large one's time.

    Example:
        >>> layer = bhe.layers.BinaryCodeHashEmbedding(16, length=24, t=12)
        >>> layer(tf.constant([["ab", "cd", "ef"]])).shape
        TensorShape([1, 3, 16])
        >>> layer.embeddings.shape
        TensorShape([8192, 16])
    """

    _SMALLER = 'fewer bits in a block: a smaller t with "succession", a larger one with "skip"'

    def __init__(
        self,
        output_dim: int,
        *,
        length: int = 48,
        t: int | None = None,
        strategy: str = "succession",
        fusion: str = "sum",
        hashing: bool = True,
        seed: int = 0,
        shared_table: bool = False,
        combiner: str | None = None,
        mask_value: int | str | None = None,
        num_features: int | None = None,
        features: Any = None,
        embeddings_initializer: Any = None,
        embeddings_regularizer: Any = None,
        embeddings_constraint: Any = None,
        sparse_updates: bool = False,
        **kwargs: Any,
    ) -> None:
        if t is None:
            t = 3 if strategy == "skip" else 12
        length, t, strategy = code_options(length, t, strategy)
        scheme = Scheme(
            strategy,
            length=length,
            t=t,
            hashing=as_bool("hashing", hashing),
            seed=as_64_bits("seed", seed),
            shared_table=as_bool("shared_table", shared_table),
        )
        for name, value in (("seed", seed), ("num_features", num_features)):
            if value and not hashing:
                raise ValueError(
                    f"{name} = {value} acts through the hash, but hashing=False; drop one of them"
                )
        super().__init__(
            output_dim,
            scheme,
            fusion=fusion,
            combiner=combiner,
            mask_value=mask_value,
            num_features=num_features,
            features=features,
            embeddings_initializer=embeddings_initializer,
            embeddings_regularizer=embeddings_regularizer,
            embeddings_constraint=embeddings_constraint,
            sparse_updates=sparse_updates,
            **kwargs,
        )

    def get_config(self) -> dict[str, Any]:
        names = ("length", "t", "hashing", "seed", "shared_table")
        return {
            **super().get_config(),
            **{name: getattr(self._scheme, name) for name in names},
            "strategy": self._scheme.scheme,
            "num_features": self.num_features,
        }
