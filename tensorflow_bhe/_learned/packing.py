"""Codebooks and bases in int8. Their scales go to small arrays of floats, which can be trained."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.decoding import UNIT
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.vectors import Floats

Weights = dict[str, NDArray[Any]]


def _split(matrix: Floats, axis: int) -> tuple[NDArray[np.int8], Floats]:
    """Integers, and the step of each line along `axis`."""
    steps = np.abs(matrix).max(axis=axis, keepdims=True).astype(float) / 127
    return np.rint(matrix / np.where(steps > 0, steps, 1)).astype(np.int8), steps


def rounded(matrix: Floats, axis: int) -> Floats:
    """As `packed` will store it: a codebook along axis 0, or a basis along axis 1."""
    integers, steps = _split(matrix, axis)
    return np.asarray(integers * steps, np.float32)


def packed(layout: Layout, arrays: Weights) -> Weights:
    """The weights of `layout`, from those that it would have with `floats`."""
    weights, shapes = dict(arrays), layout.shapes()
    for name in () if layout.floats else (x for x in shapes if x.startswith("codebooks")):
        suffix = name.removeprefix("codebooks")
        (books, span), _ = shapes[f"scales{suffix}"]
        weights[name], scales = _split(arrays[name].reshape(books, -1, span), 1)
        scales = scales.ravel() / UNIT
        if f"basis{suffix}" in shapes:
            weights[f"basis{suffix}"], steps = _split(arrays[f"basis{suffix}"], 1)
            scales *= steps.ravel() / UNIT
        weights[f"scales{suffix}"] = scales
    if layout.axes and not layout.floats:
        weights["axes"], steps = _split(arrays["axes"], 1)
        for number in (number for number, stage in enumerate(layout.stages) if stage.bits):
            weights[f"scales_{number}"] = arrays[f"scales_{number}"] * steps.ravel() / UNIT
    return {
        name: np.asarray(weights[name], dtype).reshape(shape)
        for name, (shape, dtype) in shapes.items()
    }
