"""A table from elsewhere: a matrix in a .npy or .safetensors file, with its keys and counts."""

from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._tools.files import InputError, require, require_file
from tensorflow_bhe.layers import LearnedCodeEmbedding

SUFFIXES = ".npy", ".safetensors"


def is_table(path: str) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def _read(path: str, tensor: str | None = None) -> NDArray[Any]:
    require_file(path)
    if Path(path).suffix.lower() == ".safetensors":
        return _read_tensor(path, tensor)
    if tensor is not None:
        raise InputError(f"{path} has one array and no names, so no {tensor!r}; use .npy files")
    try:
        # It maps the file, and so refuses the arrays of objects that would need a pickle.
        array = np.lib.format.open_memmap(path, "r")  # type: ignore[no-untyped-call,unused-ignore]
    except (EOFError, OSError, ValueError) as error:
        raise InputError(
            f"cannot read {path}: {error}\nSave numbers with numpy.save, and strings as "
            "array.astype(str)"
        ) from None
    return np.asarray(array, array.dtype.newbyteorder("="))


def _read_tensor(path: str, name: str | None) -> NDArray[Any]:
    """Without a name, it reads the only tensor, or else the only matrix."""
    require("safetensors")
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:  # type: ignore[no-untyped-call,unused-ignore]
            shapes = {each: file.get_slice(each).get_shape() for each in file.keys()}  # noqa: SIM118
            fitting = [x for x in shapes if len(shapes) == 1 or len(shapes[x]) == 2]
            if name in shapes or (name is None and len(fitting) == 1):
                return np.asarray(file.get_tensor(fitting[0] if name is None else name))
    except (AttributeError, OSError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    known = ", ".join(f"{each} {shape}" for each, shape in list(shapes.items())[:20]) or "nothing"
    problem = "no single matrix, so name one with --tensor" if name is None else f"no {name!r}"
    raise InputError(f"{path} has {problem}; it holds {known}")


def _vector(option: str, given: str | None, table: str, rows: int, kinds: str) -> Any:
    """`given` is a file, or the name of another tensor in the table's own."""
    if given is None:
        return None
    if not is_table(given) and Path(table).suffix.lower() == ".npy":
        raise InputError(f"{option} is {given}; use a .npy file")
    array = _read(given) if is_table(given) else _read(table, given)
    if array.shape != (rows,):
        raise InputError(
            f"{option} {given} has shape {array.shape}; give a vector with one for each of the "
            f"{rows:,} rows"
        )
    if array.dtype.kind not in kinds:
        wanted = "integers or strings" if "U" in kinds else "numbers"
        raise InputError(f"{option} {given} holds {array.dtype}; use {wanted}")
    return array


def compressed_table(
    path: str,
    memory: str,
    tensor: str | None,
    keys: str | None,
    counts: str | None,
    max_strays: float,
) -> keras.Model:
    """From a vector named "ids" to a matrix named "vectors"."""
    matrix = _read(path, tensor)
    if matrix.ndim != 2 or not matrix.size:
        raise InputError(f"{path} has shape {matrix.shape}; use a matrix with a row for each ID")
    if matrix.dtype.name not in ("float16", "bfloat16", "float32", "float64"):
        raise InputError(f"{path} holds {matrix.dtype}; use floats")
    ids = _vector("--keys", keys, path, len(matrix), "iuSU")
    weights = _vector("--counts", counts, path, len(matrix), "iuf")
    if has_strings := ids is not None and ids.dtype.kind in "SU":
        ids = tf.constant(ids.tolist())
    layer = LearnedCodeEmbedding.from_vectors(
        ids, matrix, memory, weights, max_strays=max_strays, name="vectors"
    )
    inputs = keras.Input((), dtype="string" if has_strings else "int64", name="ids")
    return keras.Model(inputs, layer(inputs), name="table")
