"""The `scores` and `top_k` of a layer of learned codes."""

from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import shared_config
from tensorflow_bhe._inputs.arguments import as_in_range
from tensorflow_bhe._inputs.keys import as_tensor
from tensorflow_bhe._ops import scoring
from tensorflow_bhe._ops.dialects import cannot_raise
from tensorflow_bhe.layers._target import dialect_of


@tf.autograph.experimental.do_not_convert
def score(layer: Any, queries: Any, candidates: Any, k: int | None = None) -> Any:
    """Without `k` it gives all the scores, and with it the best scores and their IDs."""
    symbolic = any(isinstance(each, keras.KerasTensor) for each in (queries, candidates))
    if not isinstance(queries, keras.KerasTensor):
        queries = tf.cast(queries, layer.compute_dtype)
    if not isinstance(candidates, keras.KerasTensor | None):
        candidates = as_tensor(layer._reader.ids.opened(candidates, layer.name))
    count = _checked_count(layer, queries, candidates)
    if k is not None:
        k = as_in_range("k", k, 1, 2**31 - 1 if count is None else count)
    if symbolic:
        return Scores(layer, k)(queries, candidates=candidates)
    with dialect_of(layer, queries if candidates is None else candidates):
        if candidates is not None and layer._reader.ids.takes_rows:
            candidates = _not_negative(layer, candidates)
        if candidates is None or candidates.shape.rank == 1:
            return _of_shared(layer, queries, candidates, count, k)
        return _of_own(layer, queries, candidates, k)


def _not_negative(layer: Any, rows: tf.Tensor) -> tf.Tensor:
    """A lookup counts negative rows from the end, but among candidates they would be padding."""
    if rows.dtype.is_unsigned or not rows.dtype.is_integer:
        return rows
    if cannot_raise():  # There a row that is out of range reads NaN.
        return tf.where(rows < 0, rows - layer.input_dim, rows)
    message = f'A candidate of "{layer.name}" is negative; pad with a real row'
    with tf.control_dependencies([tf.debugging.assert_non_negative(rows, message)]):
        return tf.identity(rows)


def _checked_count(layer: Any, queries: Any, candidates: Any) -> int | None:
    """Of the rows that a query is scored against, if it is known."""
    name, shape = layer.name, tf.TensorShape(queries.shape)
    if layer.features is not None or layer.num_features:
        raise ValueError(f'"{name}" holds several features, so it cannot score; look the IDs up')
    if not shape.rank or shape[-1] not in (None, layer.output_dim):
        raise ValueError(
            f'the queries have shape {shape}, but the vectors of "{name}" are {layer.output_dim} '
            f"wide; use [..., {layer.output_dim}]"
        )
    if candidates is None:
        if not layer._reader.ids.takes_rows:
            raise ValueError(f'"{name}" stores none of its keys; pass the IDs as candidates')
        return int(layer.input_dim)
    given = tf.TensorShape(candidates.shape)
    fits = given.rank == 1 or (given.rank and given[:-1].is_compatible_with(shape[:-1]))
    if not fits or isinstance(candidates, tf.RaggedTensor | tf.SparseTensor):
        raise ValueError(
            f"the candidates are a {type(candidates).__name__} of shape {given}, and the queries "
            f"have {shape}; use one dense vector of IDs, or one for each query"
        )
    return given[-1]  # type: ignore[no-any-return]


def _of_shared(
    layer: Any, queries: tf.Tensor, candidates: Any, count: int | None, k: int | None
) -> Any:
    def ids_at(places: tf.Tensor) -> tf.Tensor:
        return places if candidates is None else tf.gather(candidates, places)

    def like_queries(matrix: tf.Tensor, last: int | None) -> tf.Tensor:
        matrix.set_shape([None, last])
        return matrix if queries.shape.rank == 2 else _reshaped(matrix, queries)

    rows = scoring.Rows(
        tf.size(candidates) if count is None else count,
        lambda places: layer._rows(ids_at(places), scored=True),
    )
    matrix = tf.reshape(queries, [-1, layer.output_dim])
    noted, native = queries if candidates is None else None, None
    if candidates is None and (layer.mask_value is None or not layer._reader.ids.zero_masked):
        native = layer._reader.score_all(tf.cast(matrix, tf.float32), k)
        # Scores that train keep to one way, so that their gradient has no branches.
        if k is not None or layer._reader.is_frozen:
            rows = replace(rows, dots=layer._reader.dots())
    if native is not None:
        native = tf.cast(native[0], queries.dtype), native[1]
    if k is None:
        found = (
            scoring.scores(matrix, rows)
            if native is None
            else scoring.with_gradient(native[0], matrix, rows)
        )
        layer._reader.note_scores(noted, found := like_queries(found, count), False)
        return found
    best, places = (like_queries(each, k) for each in native or scoring.top_k(matrix, rows, k))
    ids = ids_at(places)
    if not layer._reader.is_frozen:  # The scores keep their bits, and get a gradient.
        winners = tf.reshape(layer._rows(tf.reshape(ids, [-1])), [-1, k, layer.output_dim])
        again = like_queries(_dots(matrix, winners), k)
        best += tf.where(tf.math.is_finite(again), again - tf.stop_gradient(again), 0)
        layer._reader.note_scores(noted, again, True)
    return best, ids


def _reshaped(matrix: tf.Tensor, queries: tf.Tensor) -> tf.Tensor:
    """With the leading axes of the queries."""
    shaped = tf.reshape(matrix, tf.concat([tf.shape(queries)[:-1], tf.shape(matrix)[1:]], 0))
    shaped.set_shape([*queries.shape[:-1], matrix.shape[1]])
    return shaped


def _dots(queries: tf.Tensor, vectors: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(tf.expand_dims(queries, -2) * tf.cast(vectors, queries.dtype), -1)


def _of_own(layer: Any, queries: tf.Tensor, candidates: tf.Tensor, k: int | None) -> Any:
    found = _dots(queries, layer._rows(candidates))
    if k is None:
        return found
    best, places = tf.math.top_k(found, k)
    return best, tf.gather(candidates, places, batch_dims=candidates.shape.rank - 1)


class _TableUse(keras.layers.Layer):
    """Stands in a functional model for a use of `codes` that is no call of it."""

    def __init__(self, codes: keras.Layer, **kwargs: Any) -> None:
        super().__init__(**{"dtype": codes.dtype_policy, "autocast": False, **kwargs})
        self.codes, self.built = codes, True

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "codes": shared_config(self.codes)}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        return cls(**config | {"codes": keras.saving.deserialize_keras_object(config["codes"])})


@keras.saving.register_keras_serializable("tensorflow_bhe")
class Scores(_TableUse):
    def __init__(self, codes: keras.Layer, k: int | None = None, **kwargs: Any) -> None:
        super().__init__(codes, **kwargs)
        self.k, self.supports_masking = k, True

    def call(self, queries: tf.Tensor, candidates: Any = None) -> Any:
        return score(self.codes, queries, candidates, self.k)

    def compute_output_spec(self, queries: Any, candidates: Any = None) -> Any:
        shape = (*queries.shape[:-1], self.k or _checked_count(self.codes, queries, candidates))
        scores = keras.KerasTensor(shape, self.compute_dtype)
        dtype = "int32" if candidates is None else tf.as_dtype(candidates.dtype).name
        return (scores, keras.KerasTensor(shape, dtype)) if self.k else scores

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "k": self.k}


@keras.saving.register_keras_serializable("tensorflow_bhe")
class WholeMatrix(_TableUse):
    """Its input only gives it a place in the graph. Keras would save the matrix as a constant."""

    def call(self, _: Any) -> Any:
        return self.codes.embeddings

    def compute_output_spec(self, _: Any) -> keras.KerasTensor:
        return keras.KerasTensor(self.codes.embeddings.shape, self.codes.variable_dtype)
