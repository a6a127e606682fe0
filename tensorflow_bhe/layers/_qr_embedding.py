from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import as_int64
from tensorflow_bhe._ops.scheme import Scheme
from tensorflow_bhe.layers._hashed_embedding import HashedEmbedding


@keras.saving.register_keras_serializable("tensorflow_bhe")
class QREmbedding(HashedEmbedding):
    """The quotient-remainder trick, for integer IDs in `[0, input_dim)`.

    An ID reads row `id // num_remainders` of one codebook and row `id % num_remainders` of another,
    so no two IDs read the same pair. Output is as for `BinaryCodeHashEmbedding`.

    Args:
        output_dim: The width of the result.
        input_dim: One more than the largest ID.
        num_remainders: The rows in the second codebook. The square root of `input_dim` makes the
            layer smallest.
        fusion: `"sum"`, `"mean"`, `"product"`, `"concat"` or `"lstm"`.
        **kwargs: `combiner`, `mask_value`, `sparse_updates` and the three `embeddings_*`
            arguments, as for `BinaryCodeHashEmbedding`, and those of any layer.

    Example:
        >>> layer = bhe.layers.QREmbedding(8, input_dim=1_000_000, num_remainders=1000)
        >>> layer(tf.constant([999_999])).shape
        TensorShape([1, 8])
    """

    _SMALLER = "a num_remainders nearer the square root of input_dim"

    def __init__(
        self,
        output_dim: int,
        *,
        input_dim: int,
        num_remainders: int,
        fusion: str = "product",
        **kwargs: Any,
    ) -> None:
        if kwargs.get("num_features") is not None:
            raise ValueError(
                "num_features acts through the hash, and QREmbedding has none; use one layer for "
                "each feature, or give the features separate ranges of IDs"
            )
        scheme = Scheme(
            "quotient_remainder",
            hashing=False,
            input_dim=as_int64("input_dim", input_dim),
            num_remainders=as_int64("num_remainders", num_remainders),
        )
        super().__init__(output_dim, scheme, fusion=fusion, **kwargs)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "input_dim": self._scheme.input_dim,
            "num_remainders": self._scheme.num_remainders,
        }
