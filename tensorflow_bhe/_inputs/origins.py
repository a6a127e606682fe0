"""Follows IDs back through a graph, to where they came from and to the values that became them."""

from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import repeat_op
from tensorflow_bhe._inputs.keys import is_id_dtype

# Ops that move values without changing them, with the inputs that hold those values.
_MOVES = {
    **dict.fromkeys(("Identity", "EnsureShape", "StopGradient"), slice(1)),
    **dict.fromkeys(("Reshape", "ExpandDims", "Squeeze", "Transpose", "ReverseV2"), slice(1)),
    **dict.fromkeys(("Slice", "StridedSlice", "GatherV2", "GatherNd"), slice(1)),
    **dict.fromkeys(("BroadcastTo", "Tile", "Pad", "SplitV", "Unpack"), slice(1)),
    **dict.fromkeys(("Split", "SparseReorder"), slice(1, 2)),
    **dict.fromkeys(("Select", "SelectV2", "RaggedTensorToTensor"), slice(1, 3)),
    "ConcatV2": slice(-1),
    "Pack": slice(None),
    "PadV2": slice(0, 3, 2),
    "SparseToDense": slice(2, 4),
}
# Ops that make each value from those at the same position in these inputs.
_MAPS = {
    **dict.fromkeys(("Cast", "Abs", "Add", "AddV2", "Sub", "Mul"), slice(None)),
    **dict.fromkeys(("FloorDiv", "FloorMod", "Maximum", "Minimum"), slice(None)),
    **dict.fromkeys(("BitwiseAnd", "BitwiseOr", "BitwiseXor"), slice(None)),
    **dict.fromkeys(("LeftShift", "RightShift", "AsString", "StringJoin"), slice(None)),
    **dict.fromkeys(("BheHashIds", "StringToHashBucketFast", "StringToHashBucketStrong"), slice(1)),
    "LookupTableFindV2": slice(1, 2),
}
# Ops whose results are no form of the IDs that they take.
_ENDS = {"Shape", "ShapeN", "Size", "Rank", "ZerosLike", "OnesLike", "Bucketize"}


def _parents(tensor: tf.Tensor) -> Sequence[tf.Tensor]:
    if not tf.is_symbolic_tensor(tensor):
        return ()
    op = tensor.op
    if op.type in _MOVES:
        return [x for x in op.inputs[_MOVES[op.type]] if x.dtype == tensor.dtype]
    # Arithmetic on floats makes a new number, such as a bucket's, and not a form of the same ID.
    if op.type in _ENDS or not (op.type == "Cast" or is_id_dtype(tensor.dtype)):
        return ()
    if op.type in _MAPS:
        return list(op.inputs[_MAPS[op.type]])
    return [x for x in op.inputs if is_id_dtype(x.dtype)]


def origins(ids: tf.Tensor) -> Iterator[tf.Tensor]:
    """`ids` and each tensor that it was made from, once. An eager tensor has no such past."""
    seen, waiting = {id(ids)}, [ids]
    while waiting:
        yield (tensor := waiting.pop())
        new = {id(x): x for x in _parents(tensor) if id(x) not in seen}
        seen |= new.keys()
        waiting += new.values()


def comes_from_input(tensor: tf.Tensor) -> bool:
    return any(x.op.type in ("Placeholder", "IteratorGetNext") for x in origins(tensor))


def carried_to(ids: tf.Tensor, by_origin: Mapping[int, tf.Tensor]) -> tf.Tensor:
    """Moves marks on some origins of `ids` as their values moved, and returns those that arrive.

    `by_origin` goes by the `id` of a tensor. Marks have one dtype and their origin's shape, and
    zero is no mark. A value that a slice or a `tf.where` dropped on the way leaves none.
    """
    known: dict[int, tf.Tensor | None] = dict(by_origin)

    def carry(tensor: tf.Tensor) -> tf.Tensor | None:
        if id(tensor) not in known:
            known[id(tensor)] = from_parents(tensor)
        return known[id(tensor)]

    def from_parents(tensor: tf.Tensor) -> tf.Tensor | None:
        parents = _parents(tensor)
        marked = [marks for x in parents if (marks := carry(x)) is not None]
        if not marked:
            return None
        op, result = tensor.op, marked[0]
        if op.type in _MAPS:
            for marks in marked[1:]:
                result = tf.where(tf.equal(result, 0), marks, result)
            return tf.broadcast_to(result, tf.shape(tensor))
        if op.type not in _MOVES:  # Any value may have gone into any result.
            every = tf.concat([tf.reshape(marks, [-1]) for marks in marked], 0)
            first = tf.pad(every[tf.not_equal(every, 0)], [[0, 1]])[0]
            return tf.fill(tf.shape(tensor), first)
        inputs = list(op.inputs)
        inputs[_MOVES[op.type]] = [
            tf.zeros(tf.shape(x), result.dtype) if (marks := carry(x)) is None else marks
            for x in inputs[_MOVES[op.type]]
        ]
        return repeat_op(op, inputs, result.dtype)[tensor.value_index]

    return carry(ids)
