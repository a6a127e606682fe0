from collections.abc import KeysView
from typing import Any, ClassVar

import keras
import tensorflow as tf

from tensorflow_bhe._inputs.absorbed_ids import KEEP_IT
from tensorflow_bhe._inputs.arguments import as_count, as_in_range, as_seed
from tensorflow_bhe._inputs.batch import make_batch
from tensorflow_bhe._inputs.id_rule import IdRule
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor
from tensorflow_bhe._learned.arrays import counts_of, vectors_of
from tensorflow_bhe._learned.budget import check_room, in_bytes, least_bytes
from tensorflow_bhe._learned.encode import Plan, Settings, as_strays, learn_codes
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.vectors import Importance
from tensorflow_bhe._readers.code_table import CodeTable
from tensorflow_bhe._readers.learned import GAIN, LearnedCodes
from tensorflow_bhe._readers.lookup import flat, like_keys
from tensorflow_bhe._readers.member import Member
from tensorflow_bhe.layers._decoded_matrix import DecodedMatrix
from tensorflow_bhe.layers._id_embedding import IdEmbedding
from tensorflow_bhe.layers._scoring import score
from tensorflow_bhe.layers._target import dialect_of
from tensorflow_bhe.layers._xla_choice import note_kinds


@keras.saving.register_keras_serializable("tensorflow_bhe")
class LearnedCodeEmbedding(IdEmbedding):
    """A trained table in a few bits for each ID. Make one with `from_vectors` or `bhe.compress`.

    Each ID has a code that was learned from its vector. The code's blocks choose rows of tiny
    codebooks, whose sum is close to that vector, and closer for IDs that matter more. No ID is
    stored. Training moves the codebooks and leaves the codes. Input and output are as for
    `BinaryCodeHashEmbedding`, and the lookup needs only TensorFlow's own ops.

    The constructor takes what `get_config` gives, and makes a layer to load weights into.

    Args:
        output_dim: The width of the result.
        **kwargs: The other entries of a config.

    Example:
        >>> keys, vectors = tf.range(5000) * 7, tf.random.normal([5000, 8])
        >>> layer = bhe.layers.LearnedCodeEmbedding.from_vectors(keys, vectors, "1/10")
        >>> layer(tf.constant([[7, 14]])).shape, layer.stats()["bytes"] <= 16_000
        (TensorShape([1, 2, 8]), True)
    """

    _own_reader_from: ClassVar[Any] = LearnedCodes.from_config

    @classmethod
    def _reader_from(cls, **config: Any) -> Any:
        return (Member.from_config if "shared" in config else cls._own_reader_from)(**config)

    def __init__(self, output_dim: int, **kwargs: Any) -> None:
        if not kwargs.keys() & {"layout", "shared"}:
            raise TypeError(
                "the codes of a LearnedCodeEmbedding come from trained vectors; use "
                "LearnedCodeEmbedding.from_vectors() or bhe.compress()"
            )
        reader, options = self._split({"output_dim": output_dim, **kwargs})
        super().__init__(output_dim, **options)
        self._hold(reader)

    @classmethod
    def from_vectors(
        cls,
        keys: Any,
        vectors: Any,
        memory: Any,
        counts: Any = None,
        *,
        max_strays: float = 1 / 16,
        seed: int = 0,
        **kwargs: Any,
    ) -> "LearnedCodeEmbedding":
        """Learns codes for a table. The default vector, for other IDs, is near the mean.

        Args:
            keys: A vector of distinct integers or strings, or None for the numbers of the rows.
            vectors: A matrix with a row for each key.
            memory: The most that the layer's weights may take: bytes, text such as `"64MB"`, or a
                share of `vectors` in float32, such as `"1/100"`.
            counts: How often each key is looked up. Frequent keys get more bits.
            max_strays: The largest share of other IDs that may read anything but the default
                vector. 1 lifts the limit.
            seed: For the hash and the random choices. It gives the same layer on any threads.
            **kwargs: `combiner`, `mask_value`, and those of any Keras layer.
        """
        for name in kwargs.keys() & {"features", "num_features", "input_dim", "penalty"}:
            raise TypeError(f"from_vectors takes no {name}; drop it")
        # Refuses a wrong argument before the work, and not after it.
        IdEmbedding(1, **kwargs)
        settings = Settings(as_seed(seed), as_strays(max_strays))
        if keys is not None:
            keys = as_tensor(list(keys) if isinstance(keys, KeysView) else keys)
        given = vectors_of(kwargs.get("name", "vectors"), keys, vectors)
        if keys is not None:
            ids = IdRule("string" if keys.dtype == tf.string else "int64")
        else:
            ids = IdRule("int64", input_dim=len(given.keys))
            if kwargs.get("mask_value") is not None:
                as_in_range("mask_value", kwargs["mask_value"], 0, len(given.keys) - 1)
        importance = Importance.of_counts(given, counts_of(counts, len(given.keys)))
        size = in_bytes(memory, 4 * given.width * len(given.keys))
        check_room(memory, size, least_bytes([given.layout], 0, settings.max_strays))
        codes = learn_codes(Plan(Space(given, importance, settings.seed), size, settings))
        table = CodeTable(codes.layout, ids, codes.kept[0], codes.errors[0])
        reader = LearnedCodes(table, 1.0 if codes.layout.exact else GAIN, contents=codes.weights())
        return cls._holding(reader, **kwargs)  # type: ignore[no-any-return]

    def scores(self, queries: Any, candidates: Any = None) -> Any:
        """The dot product of each query with each row, or with the vectors of `candidates`.

        The rows are decoded a chunk at a time, so the table is never built.

        Args:
            queries: Floats of shape `[..., output_dim]`.
            candidates: A vector of IDs, or `[..., n]` with one for each query. A layer with keys
                stores none of them, so it needs this.

        Returns:
            Floats of shape `[..., n]`.
        """
        return score(self, queries, candidates)

    def top_k(self, queries: Any, k: int, candidates: Any = None) -> Any:
        """The `k` highest of `scores(queries, candidates)`, best first, and their IDs.

        Example:
            >>> layer = bhe.layers.LearnedCodeEmbedding.from_vectors(None, np.eye(4), "1/1")
            >>> scores, ids = layer.top_k([[0.0, 1.0, 0.0, 2.0]], 2)
            >>> ids.numpy().tolist()
            [[3, 1]]
        """
        return score(self, queries, candidates, as_count("k", k))

    @tf.autograph.experimental.do_not_convert
    def _rows(self, ids: tf.Tensor, scored: bool = False) -> tf.Tensor:
        """A float32 vector for each ID, whatever the combiner."""
        note_kinds(self._reader, ids)
        with dialect_of(self, ids):
            lookup = self._lookup(make_batch(ids, None, False, None), None, self.mask_value)
            return (self._reader.scan if scored else self._reader.read)(lookup)

    def _whole_matrix(self) -> tf.Tensor:
        return self._rows(tf.range(self.input_dim), scored=True)

    # A layer that stands for a stock `Embedding` is used as that was.

    @property
    def embeddings(self) -> DecodedMatrix:
        """The matrix of a table of numbered rows. It is decoded each time that it is read."""
        if self._reader.ids.takes_rows:
            return DecodedMatrix(self)
        fix = KEEP_IT if self._reader.ids.lookup else "look its IDs up, or use scores()"
        raise AttributeError(f'"{self.name}" has keys and no numbered rows, so no matrix; {fix}')

    def build(self, input_shape: Any = None) -> None:
        """It has its weights from the start."""

    @property
    def input_dim(self) -> int | None:
        return self._reader.ids.input_dim

    @property
    def mask_zero(self) -> bool:
        return self.mask_value is not None and not self._reader.ids.zero_masked

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self.input_dim is not None and "inputs" in kwargs:
            args = (kwargs.pop("inputs"), *args)
        return super().__call__(*args, **kwargs)

    def call(self, ids: AnyTensor, weights: AnyTensor | None = None) -> AnyTensor:
        rule = self._reader.ids
        if not (rule.fills_gaps and isinstance(ids, tf.SparseTensor) and self.trainable_weights):
            return super().call(ids, weights)
        # For sparse IDs a stock layer reads each row once, and an optimizer can tell.
        note_kinds(self._reader, ids)
        distinct, places = tf.unique(flat(dense := rule.opened(ids, self.name)))
        return like_keys(tf.gather(super().call(distinct, weights), places), dense)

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
        return super().stats()
