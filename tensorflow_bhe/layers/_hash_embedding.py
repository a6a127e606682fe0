from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import as_64_bits, as_int64
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding


@keras.saving.register_keras_serializable("tensorflow_bhe")
class HashEmbedding(HashedEmbedding):
    """The hashing trick and, with several hashes, multi-hash embedding.

    Hash function `j` reads row `hash mod num_bins` of its own codebook. Input and output are as for
    `BinaryCodeHashEmbedding`.

    Args:
        output_dim: The width of the result.
        num_bins: The rows in each codebook.
        num_hashes: The number of hash functions and codebooks, from 1 to 64.
        fusion: `"sum"`, `"mean"`, `"product"`, `"concat"` or `"lstm"`.
        seed: Chooses the hash functions.
        **kwargs: `combiner`, `mask_value`, `features`, `num_features`, `sparse_updates` and the
            three `embeddings_*` arguments, as for `BinaryCodeHashEmbedding`, and those of any
            layer.

    Example:
        >>> layer = bhe.layers.HashEmbedding(8, num_bins=1000, combiner="mean")
        >>> layer(tf.ragged.constant([[1, 2], [], [3]])).shape
        TensorShape([3, 8])
    """

    _SMALLER = "a smaller num_bins or num_hashes"

    def __init__(
        self,
        output_dim: int,
        *,
        num_bins: int,
        num_hashes: int = 1,
        fusion: str = "sum",
        seed: int = 0,
        **kwargs: Any,
    ) -> None:
        scheme = Scheme(
            "modulo",
            num_bins=as_int64("num_bins", num_bins),
            num_hashes=as_int64("num_hashes", num_hashes),
            seed=as_64_bits("seed", seed),
        )
        super().__init__(output_dim, scheme, fusion=fusion, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "num_bins": self._scheme.num_bins,
            "num_hashes": self._scheme.num_hashes,
            "seed": self._scheme.seed,
            "num_features": self.num_features,
        }
