"""Lets the optimizers of a copy carry on where the original's stand.

A new optimizer takes its longest steps first, and would start a schedule again.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._compat.keras_models import overrides, slots_of, weights_of
from tensorflow_bhe._compat.keras_training import decays
from tensorflow_bhe._models.copier import Copier


@dataclass(frozen=True)
class Moved:
    """A new matrix that holds the rows of an old one."""

    matrix: keras.Variable
    # The old row of each new one, or -1. It is None if no row has moved.
    rows: NDArray[np.int64] | None
    # Whether they were the old one's columns.
    transposed: bool


def carry_on(copy: Copier, model: keras.Layer, moved: Mapping[int, Moved]) -> None:
    """`moved` goes by the id of the old matrix. Any other new weight gets fresh slots."""
    made = copy(model)
    places = {id(weight): place for place, weight in enumerate(made.trainable_variables)}
    for old, new in copy.optimizers:
        weights = weights_of(old) if old.built else model.trainable_weights
        if (inner := getattr(old, "inner_optimizer", old)).weight_decay:
            spared = [
                x for weight in weights if not decays(inner, weight) for x in copy.heirs(weight)
            ]
            getattr(new, "inner_optimizer", new).exclude_from_weight_decay(spared)
        # Loading builds a model's optimizer, and warns if the file has one that was not built.
        is_plain = old is getattr(model, "optimizer", None) and not overrides(model, "train_step")
        if old.built or is_plain:
            heirs = {id(x): x for weight in weights for x in copy.heirs(weight)}.values()
            new.build(sorted(heirs, key=lambda weight: places.get(id(weight), len(places))))
        if old.built:
            _take_state(copy, old, new, moved)


def _take_state(
    copy: Copier, old: keras.Optimizer, new: keras.Optimizer, moved: Mapping[int, Moved]
) -> None:
    for name, value in vars(old).items():
        if isinstance(value, keras.Variable):
            getattr(new, name).assign(value)
        elif all(isinstance(each, keras.Optimizer) for each in tf.nest.flatten(value)):
            inner = map(tf.nest.flatten, (value, getattr(new, name, ())))
            for old_inner, new_inner in zip(*inner, strict=False):
                _take_state(copy, old_inner, new_inner, moved)

    places = {id(weight): place for place, weight in enumerate(weights_of(new))}
    old_slots, new_slots = slots_of(old), slots_of(new)
    for place, weight in enumerate(weights_of(old)):
        move = moved.get(id(weight))
        if (new_place := places.get(id(move.matrix if move else copy.made_of(weight)))) is None:
            continue
        for name in old_slots.keys() & new_slots.keys():
            before, after = old_slots[name][place], new_slots[name][new_place]
            if before is not None and after is not None:
                before = tf.transpose(before) if move and move.transposed else before
                _take_slot(before, after, move.rows if move else None)


def _take_slot(old: keras.Variable, new: keras.Variable, rows: NDArray[np.int64] | None) -> None:
    if rows is not None and new.shape[:1] == rows.shape and old.shape[0] > rows.max():
        kept = np.flatnonzero(rows >= 0)
        new.assign(tf.tensor_scatter_nd_update(new, kept[:, None], tf.gather(old, rows[kept])))
    else:
        new.assign(old)
