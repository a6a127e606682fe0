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
    """
    return np.asarray(known_string_keys(np.asarray(ids, object)))


def hash_ids(ids: ArrayLike, seed: int = 0) -> NDArray[np.int64]:
    """`bhe.hash_ids`, from an array of integers to an array."""
    return core.hash_keys(_to_keys("ids", ids), as_64_bits("seed", seed))


def binary_code_hash(
    hash_ids: ArrayLike, length: int, t: int, strategy: str = "succession"
) -> NDArray[np.int64]:
    """`bhe.binary_code_hash`, from an array of integers to an array."""
    code = core.BinaryCode(*code_options(length, t, strategy))
    return code.indices(_to_keys("hash_ids", hash_ids))
