"""The hashes and codes of IDs on NumPy arrays, with no graph, for offline pipelines."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tensorflow_bhe._inputs.arguments import as_64_bits, code_options
from tensorflow_bhe._inputs.keys import known_string_keys
from tensorflow_bhe._ops.native import core

__all__ = ["binary_code_hash", "hash_ids", "string_keys"]


def _to_keys(name: str, values: ArrayLike) -> NDArray[np.int64]:
    array = np.asarray(values)
    if array.dtype.kind not in "iu" and array.size > 0:
        raise TypeError(
            f"{name} must be integers that fit one 64-bit type, but NumPy holds these as "
            f"{array.dtype}; pass an int64 or uint64 array, or use bhe.hash_ids for strings"
        )
    return array.astype(np.int64, order="C", copy=False)


def string_keys(ids: ArrayLike) -> NDArray[np.int64]:
    """The key of each string ID, which a model frozen for `"portable"` takes in its place.

    It is FarmHash's Fingerprint64 of the string's UTF-8 bytes, as a signed integer, so a server
    can compute it with any FarmHash library.

    Args:
        ids: Strings or bytes, in an array of any shape.

    Example:
        >>> keys = bhe.numpy.string_keys(["jazz", "folk"])
        >>> keys.shape, keys.dtype.name
        ((2,), 'int64')
    """
    return np.asarray(known_string_keys(np.asarray(ids, object)))


def hash_ids(ids: ArrayLike, seed: int = 0) -> NDArray[np.int64]:
    """The int64 hash of each ID, as `bhe.hash_ids` gives it.

    Args:
        ids: Integers, in an array of any shape.
        seed: Chooses the hash function.

    Example:
        >>> (bhe.numpy.hash_ids([7], seed=3) == bhe.hash_ids([7], seed=3).numpy()).tolist()
        [True]
    """
    return core.hash_keys(_to_keys("ids", ids), as_64_bits("seed", seed))


def binary_code_hash(
    hash_ids: ArrayLike, length: int, t: int, strategy: str = "succession"
) -> NDArray[np.int64]:
    """Each block's index in its codebook, along a new last axis, as in `bhe.binary_code_hash`.

    Args:
        hash_ids: Integer hashes, in an array of any shape.
        length: How many of a hash's lowest bits make its code, from 1 to 64.
        t: By succession, the bits in a block. By skip, the bits between two of one block.
        strategy: `"succession"` or `"skip"`.

    Example:
        >>> bhe.numpy.binary_code_hash([0b1101], length=4, t=2).tolist()
        [[3, 1]]
    """
    code = core.BinaryCode(*code_options(length, t, strategy))
    return code.indices(_to_keys("hash_ids", hash_ids))
