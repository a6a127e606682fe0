"""Remembers which weight an array came from, since `get_weights` has no place for a label."""

import weakref
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

# By the id of a weight or an array, for as long as that lives.
_labels: dict[int, str] = {}


def _label(owner: Any, label: str) -> None:
    _labels[id(owner)] = label
    weakref.finalize(owner, _labels.pop, id(owner), None).atexit = False


def label_in_arrays(weight: keras.Variable, label: str, check: Callable[[str], None]) -> None:
    """`weight.assign` gives `check` the label of another such weight, or of its `numpy()`.

    A copy of that array has no label.
    """
    stock = type(weight)

    def numpy() -> Any:
        if isinstance(array := stock.numpy(weight), np.ndarray):
            _label(array, label)
        return array

    def assign(value: Any) -> Any:
        if (found := _labels.get(id(value), label)) != label:
            check(found)
        return stock.assign(weight, value)

    _label(weight, label)
    weight.numpy, weight.assign = numpy, assign
