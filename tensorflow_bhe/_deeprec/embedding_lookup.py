"""Lookups that take a dynamic variable, and leave anything else to TensorFlow."""

from dataclasses import replace
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import PartitionedVariable, ShardedVariable
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._inputs.batch import Batch, make_batch
from tensorflow_bhe._inputs.blocknums import as_blocknums
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor
from tensorflow_bhe.layers._block_embedding import BlockEmbedding, is_variable
from tensorflow_bhe.layers._changed_ids import unchanged_ids
from tensorflow_bhe.layers._keras_2 import also_symbolic, join_calling_model
from tensorflow_bhe.layers._target import dialect_of


class _Unstated(str):
    """The default strategy, told apart from a caller's own "mod"."""


_UNSTATED = _Unstated("mod")
_COMBINERS = "sum", "mean", "sqrtn"


def _stated(strategy: Any) -> str | None:
    if strategy is None or strategy is _UNSTATED:
        return None
    return str(one_of("partition_strategy", strategy, ("mod", "div")))


def _stock_arguments(params: Any, strategy: str | None, blocknums: Any) -> tuple[list[Any], str]:
    """The shards and strategy to pass on. TensorFlow 1 goes by "mod" and TensorFlow 2 by "div"."""
    if blocknums is not None:
        raise ValueError(
            f"blocknums need a dynamic-dimension variable, not a {type(params).__name__}; drop them"
        )
    if isinstance(params, ShardedVariable):
        return params.variables, strategy or "div"
    shards = list(params) if isinstance(params, PartitionedVariable | list | tuple) else [params]
    if any(isinstance(shard, keras.Layer) for shard in shards):
        raise TypeError("params holds a layer; pass its weight, or one dynamic variable by itself")
    if strategy is None and len(shards) > 1 and not isinstance(params, PartitionedVariable):
        raise ValueError(
            f'params is a list of {len(shards)} shards, which TensorFlow 1 reads by "mod" and '
            'TensorFlow 2 by "div"; pass partition_strategy to say which'
        )
    return [s.value if isinstance(s, keras.Variable) else s for s in shards], strategy or "mod"


def _refuse_div(strategy: str | None) -> None:
    if strategy == "div":
        raise ValueError('partition_strategy = "div" has no meaning for unbounded keys; use "mod"')


def _clip(vectors: Any, max_norm: Any) -> Any:
    if max_norm is None:
        return vectors
    if isinstance(vectors, keras.KerasTensor):
        return _ClipRows(max_norm)(vectors)
    return tf.ragged.map_flat_values(
        lambda flat: tf.clip_by_norm(flat, tf.cast(max_norm, flat.dtype), [-1]), vectors
    )


@keras.saving.register_keras_serializable("tensorflow_bhe")
class _ClipRows(keras.Operation):
    def __init__(self, max_norm: float, name: str | None = None) -> None:
        super().__init__(name=name)
        self.max_norm = max_norm

    def call(self, vectors: AnyTensor) -> AnyTensor:
        return _clip(vectors, self.max_norm)


@also_symbolic
def embedding_lookup(
    params: Any,
    ids: Any,
    partition_strategy: Any = _UNSTATED,
    name: str | None = None,
    blocknums: Any = None,
    *,
    max_norm: Any = None,
    validate_indices: bool = True,
) -> AnyTensor:
    """Returns the vector of each ID, on a new last axis. A lookup never changes a table.

    Args:
        params: A dynamic-dimension variable, or anything that `tf.nn.embedding_lookup` takes.
        ids: Dense or ragged IDs; for a dynamic variable also sparse.
        partition_strategy: `"mod"` or `"div"`. A bare list of shards needs it stated. A number
            here is `max_norm`, as in TensorFlow 2.
        name: A name for the operation.
        blocknums: For a dynamic variable without a policy, how many blocks each ID reads: a
            scalar, or in the shape of `ids`. The rest of the vector is zeros.
        max_norm: Longer vectors are scaled down to this length.
        validate_indices: As in TensorFlow, where IDs are checked whatever it says.

    Example:
        >>> bhe.embedding_lookup(tf.constant([[1.0], [2.0]]), [1, 0]).numpy().tolist()
        [[2.0], [1.0]]
    """
    if not isinstance(partition_strategy, str | None):
        if max_norm is not None:
            raise ValueError(
                f"the third argument, {partition_strategy}, is a max_norm too; pass one"
            )
        partition_strategy, max_norm = None, partition_strategy
    strategy = _stated(partition_strategy)
    if not is_variable(params):
        shards, strategy = _stock_arguments(params, strategy, blocknums)
        return tf.compat.v1.nn.embedding_lookup(
            shards, ids, strategy, name, validate_indices, max_norm
        )

    _refuse_div(strategy)
    with tf.name_scope(name or "embedding_lookup"):
        ids = ids if isinstance(ids, keras.KerasTensor) else as_tensor(ids)
        return _clip(params(ids, blocknums=blocknums), max_norm)


@also_symbolic
def embedding_lookup_sparse(
    params: Any,
    sp_ids: tf.SparseTensor | tf.RaggedTensor,
    sp_weights: tf.SparseTensor | tf.RaggedTensor | None = None,
    combiner: str | None = "mean",
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
    *,
    blocknums: Any = None,
    partition_strategy: str | None = None,
) -> tf.Tensor:
    """Returns one pooled vector for each row of `sp_ids`; an empty row gives zeros.

    Args:
        params: A dynamic-dimension variable, or anything `tf.nn.embedding_lookup_sparse` takes.
        sp_ids: A sparse or ragged matrix of IDs.
        sp_weights: One weight for each ID, in the same layout.
        combiner: `"sum"`, `"mean"` or `"sqrtn"`.
        max_norm: Longer vectors are scaled down to this length before they are pooled.
        name: A name for the operation.
        allow_fast_lookup: Lets TensorFlow take a faster path. A dynamic variable always does.
        blocknums: As in `embedding_lookup`: a scalar, in the layout of `sp_ids`, or a vector that
            goes with `sp_ids.values`.
        partition_strategy: As in `embedding_lookup`.

    Example:
        >>> items = bhe.get_dynamic_dimension_embedding_variable("items", 1, 2, initializer="ones")
        >>> bags = tf.ragged.constant([[7, 8], []])
        >>> bhe.embedding_lookup_sparse(items, bags, blocknums=[2, 1]).numpy().tolist()
        [[1.0, 0.5], [0.0, 0.0]]
    """
    combiner = one_of("combiner", combiner or "mean", _COMBINERS)
    strategy = _stated(partition_strategy)
    if not is_variable(params):
        shards, strategy = _stock_arguments(params, strategy, blocknums)
        return tf.compat.v1.nn.embedding_lookup_sparse(
            shards, sp_ids, sp_weights, strategy, name, combiner, max_norm, allow_fast_lookup
        )

    _refuse_div(strategy)
    params._check_blocknums(blocknums)
    if not isinstance(sp_ids, tf.SparseTensor | tf.RaggedTensor) or sp_ids.shape.rank not in (
        2,
        None,
    ):
        raise TypeError(
            f"sp_ids is {sp_ids!r}; pass a SparseTensor or RaggedTensor of rank 2, or use "
            "bhe.layers.DynamicDimensionEmbedding with a combiner"
        )
    with tf.name_scope(name or "embedding_lookup_sparse"):
        batch = _bags(params, sp_ids, sp_weights, blocknums)
        return batch.restore(_pooled(params, batch, combiner, max_norm))


def _bags(params: BlockEmbedding, ids: AnyTensor, weights: Any, blocknums: Any) -> Batch:
    if params.features is not None:
        raise ValueError(
            f'"{params.name}" has named features; call it with a dict, and give the bhe.Feature '
            "a combiner"
        )
    params._place_in_caller()
    join_calling_model(params)
    dialect_of(params, ids)  # Refuses a portable table, and any converter.
    ids = unchanged_ids(params, ids)
    return make_batch(
        ids, weights, True, None, None if blocknums is None else as_blocknums(blocknums)
    )


def _pooled(params: BlockEmbedding, batch: Batch, combiner: str, max_norm: Any) -> tf.Tensor:
    lookup = params._lookup(batch, combiner, None)
    if max_norm is None:
        pooled = params._reader.read(lookup)
    else:
        pooled = lookup.pooled(_clip(params._reader.read(lookup.unpooled()), max_norm))
    return tf.cast(pooled, params.compute_dtype)


def _pruned(batch: Batch, combiner: str) -> Batch:
    kept = tf.ones_like(batch.ids, tf.bool) if batch.ids.dtype == tf.string else batch.ids >= 0
    if batch.weights is not None and combiner != "sum":
        kept &= batch.weights > 0

    def prune(values: tf.Tensor | None) -> Any:
        return values if values is None or values.shape.rank == 0 else tf.boolean_mask(values, kept)

    kept = tf.ensure_shape(kept, [None])
    splits = tf.gather(tf.pad(tf.cumsum(tf.cast(kept, tf.int64)), [[1, 0]]), batch.row_splits)
    pruned = {name: prune(getattr(batch, name)) for name in ("ids", "weights", "blocknums")}
    return replace(batch, row_splits=splits, **pruned)


@also_symbolic
def safe_embedding_lookup_sparse(
    embedding_weights: Any,
    sparse_ids: tf.SparseTensor | tf.RaggedTensor,
    sparse_weights: tf.SparseTensor | tf.RaggedTensor | None = None,
    combiner: str | None = "mean",
    default_id: int | str | None = None,
    max_norm: Any = None,
    name: str | None = None,
    allow_fast_lookup: bool = False,
    *,
    blocknums: Any = None,
    partition_strategy: str | None = None,
) -> tf.Tensor:
    """As `embedding_lookup_sparse`, but it leaves out negative IDs and can fill empty bags.

    Unless the combiner is `"sum"`, it also leaves out IDs whose weight is not positive. The IDs may
    have more than two axes, of which the last is pooled.

    Args:
        embedding_weights: A dynamic-dimension variable, or anything that TensorFlow's takes.
        sparse_ids: A sparse or ragged tensor of IDs.
        sparse_weights: A weight for each ID, in the same layout, or None for weights of 1.
        combiner: `"sum"`, `"mean"` or `"sqrtn"`.
        default_id: What an empty bag reads, or None for zeros. With one `blocknums` for each ID, it
            reads all its blocks.
        max_norm: Clips each ID's vector to this norm before pooling.
        name: For the ops.
        allow_fast_lookup: As for `embedding_lookup_sparse`.
        blocknums: Without a policy, how many blocks each ID reads: one number, or one for each ID.
        partition_strategy: As for `embedding_lookup_sparse`.

    Example:
        >>> items = bhe.get_dynamic_dimension_embedding_variable("items", 1, 1)
        >>> items.upsert([0, 7], [[0.5], [2.0]])
        >>> bags = tf.ragged.constant([[7, -1], [-1]])
        >>> pooled = bhe.safe_embedding_lookup_sparse(items, bags, default_id=0, blocknums=1)
        >>> pooled.numpy().tolist()
        [[2.0], [0.5]]
    """
    params, combiner = embedding_weights, one_of("combiner", combiner or "mean", _COMBINERS)
    strategy = _stated(partition_strategy)
    if not is_variable(params):
        shards, strategy = _stock_arguments(params, strategy, blocknums)
        inputs = shards, sparse_ids, sparse_weights, combiner, default_id
        return tf.compat.v1.nn.safe_embedding_lookup_sparse(
            *inputs, name, strategy, max_norm, allow_fast_lookup
        )

    _refuse_div(strategy)
    params._check_blocknums(blocknums)
    if not isinstance(sparse_ids, tf.SparseTensor | tf.RaggedTensor) or sparse_ids.shape.rank == 1:
        raise TypeError(f"sparse_ids is {sparse_ids!r}; pass a sparse or ragged tensor of bags")
    with tf.name_scope(name or "safe_embedding_lookup_sparse"):
        batch = _pruned(_bags(params, sparse_ids, sparse_weights, blocknums), combiner)
        pooled = _pooled(params, batch, combiner, max_norm)
        if default_id is None:
            return batch.restore(pooled)
        # It is read once for each empty bag, so that it is counted and trained as often.
        empty = tf.where(tf.equal(batch.row_splits[1:], batch.row_splits[:-1]))  # type: ignore[index]
        ids = tf.fill(tf.shape(empty)[:1], tf.convert_to_tensor(default_id, batch.ids.dtype))
        blocks = batch.blocknums
        if blocks is not None and blocks.shape.rank != 0:
            blocks = params._reader.num_blocks
        defaults = embedding_lookup(params, ids, blocknums=blocks, max_norm=max_norm)
        return batch.restore(tf.tensor_scatter_nd_add(pooled, empty, defaults))
