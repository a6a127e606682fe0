"""Hashes and binary codes of tensors."""

from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import in_xla
from tensorflow_bhe._inputs.arguments import as_64_bits, code_options
from tensorflow_bhe._inputs.keys import AnyTensor, as_tensor, to_keys
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.native import core, ops


def hash_ids(ids: Any, seed: int = 0) -> AnyTensor:
    """Returns the 64-bit hash of each ID, as int64 in the shape of `ids`.

    Distinct integers never share a hash, and no release will change one.

    Args:
        ids: Integers of any width or strings; dense, ragged or sparse.
        seed: Any 64-bit integer. Each gives another hash function.

    Example:
        >>> bhe.hash_ids([7, 8]).shape
        TensorShape([2])
    """
    seed = as_64_bits("seed", seed)
    ids = as_tensor(ids)
    if isinstance(ids, tf.RaggedTensor | tf.SparseTensor):
        return ids.with_values(hash_ids(ids.values, seed))
    return (stock.hash_keys if in_xla() else ops.bhe_hash_ids)(to_keys(ids), seed=seed)


def binary_code_hash(
    hash_ids: Any, length: int, t: int, strategy: str = "succession"
) -> tf.Tensor | tf.RaggedTensor:
    """Returns the index of each block of each hash's code, as int64 on a new last axis.

    Args:
        hash_ids: Integer hashes, dense or ragged. The code is their low `length` bits.
        length: The bits in a code, from 1 to 64.
        t: With `"succession"`, the bits in a block. With `"skip"`, the bits that lie between
            two bits of one block, which makes `t + 1` blocks.
        strategy: `"succession"` or `"skip"`.

    Example:
        >>> bhe.binary_code_hash([0b1101], length=4, t=3).numpy()
        array([[6, 1]])
    """
    length, t, strategy = code_options(length, t, strategy)
    code = core.BinaryCode(length, t, strategy)  # The same ValueError in a graph and outside one.
    hashes = as_tensor(hash_ids)
    if isinstance(hashes, tf.SparseTensor):
        raise TypeError("a SparseTensor has no room for an axis of blocks; pass its .values")
    if not hashes.dtype.is_integer:
        raise TypeError(
            f"hashes must be integers, but these are {hashes.dtype.name}; "
            "pass the result of bhe.hash_ids"
        )
    if isinstance(hashes, tf.RaggedTensor):
        return hashes.with_values(binary_code_hash(hashes.values, length, t, strategy))
    if in_xla():
        return stock.code_indices(to_keys(hashes), code)
    return ops.bhe_binary_code_hash(to_keys(hashes), length=length, t=t, strategy=strategy)
