import warnings
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.v1_internals import in_v1_graph, name_an_op
from tensorflow_bhe._inputs.arguments import as_bool, as_count
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._table.policy import FrequencyPolicy
from tensorflow_bhe.layers._dynamic_dimension_variable import DynamicDimensionVariable

# What a partitioner is told in place of an unbounded number of rows.
_MANY_ROWS = 2**40


def _count_shards(partitioner: Any, max_keys: int | None, width: int) -> int:
    """A partitioner that goes by size and sets no limit of its own is told `max_keys`."""
    if partitioner is None:
        return 1
    if not callable(partitioner):
        raise TypeError(
            f"partitioner = {partitioner!r}; use tf.compat.v1.fixed_size_partitioner(n)"
        )
    shards, *across = partitioner(shape=tf.TensorShape([_MANY_ROWS, 2]), dtype=tf.float32)
    if across != [1]:
        raise ValueError("the partitioner splits columns, but a table is split by key; use axis=0")
    larger = partitioner(shape=tf.TensorShape([2 * _MANY_ROWS, 2]), dtype=tf.float32)[0]
    if shards <= core.MAX_SHARDS or larger == shards:
        return int(shards)
    if max_keys is None:
        raise ValueError(
            "the partitioner goes by the table's size, but the table grows without limit; pass "
            f"max_keys, give the partitioner a max_shards of at most {core.MAX_SHARDS}, or use "
            "tf.compat.v1.fixed_size_partitioner(n)"
        )
    shape = tf.TensorShape([as_count("max_keys", max_keys), width])
    return int(partitioner(shape=shape, dtype=tf.float32)[0])


def _made_in(scope: Any) -> dict[str, DynamicDimensionVariable]:
    """By name. A collection whose key is no string stays out of meta graphs."""
    made = tf.compat.v1.get_collection_ref(("tensorflow_bhe_variables", scope.name))
    made += [] if made else [{}]
    return made[0]  # type: ignore[no-any-return]


def get_dynamic_dimension_embedding_variable(
    name: str,
    embedding_block_dimension: int,
    embedding_block_num: int,
    key_dtype: Any = tf.int64,
    value_dtype: Any = None,
    initializer: Any = None,
    regularizer: Any = None,
    trainable: bool = True,
    collections: Sequence[str] | None = None,
    caching_device: Any = None,
    partitioner: Any = None,
    validate_shape: bool = True,
    custom_getter: Any = None,
    constraint: Any = None,
    steps_to_live: int | None = None,
    steps_to_live_l2reg: int | None = None,
    l2reg_theta: float | None = None,
    *,
    policy: FrequencyPolicy | None = None,
    optimizer: keras.Optimizer | None = None,
    max_keys: int | None = None,
    seed: int | None = None,
) -> DynamicDimensionVariable:
    """Makes a new table in which each key owns its first few blocks.

    Args:
        name: For messages and saved files. Equal names share a table only in a
            `tf.compat.v1.variable_scope` that reuses.
        embedding_block_dimension: The values in a block.
        embedding_block_num: The most blocks that a key can own.
        key_dtype: int64, int32 or string.
        value_dtype: The storage: float32, float16 or bfloat16. Arithmetic is in float32.
        initializer: Of Keras or TensorFlow; by default the variable scope's, or else uniform in
            +-0.05.
        regularizer: Applied at each update, to the rows that it touches.
        trainable: Whether optimizers update it.
        collections: In a `tf.compat.v1` graph, collections to add the variable to.
        caching_device: Must be None.
        partitioner: Chooses the number of shards. One that goes by size needs its own limit, or
            `max_keys`.
        validate_shape: Must be True.
        custom_getter: Must be None.
        constraint: Applied after each update, to the rows that it touches.
        steps_to_live: Evict a key that has been idle for more steps than this.
        steps_to_live_l2reg: Evict a key that has been idle for more steps than this, if it also
            has `0.5 * sum(w**2) < l2reg_theta`.
        l2reg_theta: See `steps_to_live_l2reg`.
        policy: Chooses each key's width. Without one, each lookup passes `blocknums`.
        optimizer: A Keras optimizer whose rule the table follows, in place of the applied one's.
        max_keys: After a step the coldest keys beyond this many are evicted.
        seed: For initial values and rounding. By default it is drawn from Keras's global seed.

    Example:
        >>> items = bhe.get_dynamic_dimension_embedding_variable("items", 6, 4, initializer="ones")
        >>> vectors = bhe.embedding_lookup(items, [21, 34, 78, 99, 56], blocknums=[4, 1, 4, 3, 1])
        >>> vectors.numpy().sum(axis=1).tolist()
        [24.0, 6.0, 24.0, 18.0, 6.0]
    """
    for argument, value, reason in (
        ("caching_device", caching_device, "a table is never read whole, so nothing can be cached"),
        ("custom_getter", custom_getter, "a table is not made by tf.compat.v1.get_variable"),
        ("validate_shape", None if validate_shape else False, "a table's width is always known"),
    ):
        if value is not None:
            raise ValueError(f"{argument} = {value!r} has no meaning here, as {reason}; drop it")
    if not isinstance(name, str):
        raise TypeError(f"name = {name!r}; the first argument is a string")
    if collections is not None and tf.compat.v1.executing_eagerly_outside_functions():
        raise ValueError(
            f"collections = {collections!r} exist only in a tf.compat.v1 graph; drop them"
        )

    width = as_count("embedding_block_dimension", embedding_block_dimension)
    width *= as_count("embedding_block_num", embedding_block_num)
    scope = tf.compat.v1.get_variable_scope() if in_v1_graph() else None
    if scope and scope.reuse and (found := _made_in(scope).get(name)) is not None:
        blocks = found._reader.num_blocks
        if (found.output_dim, blocks) != (width, embedding_block_num):
            raise ValueError(
                f'"{name}" is reused, but was made {found.output_dim} wide in {blocks} '
                "blocks; pass those sizes, or another name"
            )
        return found
    if scope and scope.regularizer is not None and regularizer is None:
        warnings.warn(
            f'the regularizer of scope "{scope.name}" does not reach the table "{name}", which '
            "adds nothing to the loss; pass regularizer= to have its rows penalized at each update",
            stacklevel=2,
        )
    variable = DynamicDimensionVariable(
        embedding_block_dimension,
        embedding_block_num,
        key_dtype=tf.as_dtype(key_dtype),
        value_dtype=value_dtype,
        initializer=scope.initializer if scope and initializer is None else initializer,
        regularizer=regularizer,
        constraint=constraint,
        partition_num=_count_shards(partitioner, max_keys, width),
        steps_to_live=steps_to_live,
        steps_to_live_l2reg=steps_to_live_l2reg,
        l2reg_theta=l2reg_theta,
        policy=policy,
        optimizer=optimizer,
        max_keys=max_keys,
        seed=seed,
        name=name.replace("/", "_"),  # Keras allows no slash.
        trainable=as_bool("trainable", trainable),
    )
    if scope:
        _made_in(scope).setdefault(name, variable)
    if collections is not None:
        keys = tf.compat.v1.GraphKeys
        # These must hold real variables. The table needs no initializer, and a Saver finds it.
        own = set(collections) - {keys.GLOBAL_VARIABLES, keys.TRAINABLE_VARIABLES}
        if keys.LOCAL_VARIABLES in own:
            raise ValueError(
                "a table is always saved, so it cannot be in LOCAL_VARIABLES; drop that"
            )
        tf.compat.v1.add_to_collections(own, variable)
        name_an_op(variable.name)
    return variable
