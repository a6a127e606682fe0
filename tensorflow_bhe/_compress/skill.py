"""Warns if a budget has cost a model much of its skill."""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import loss_of
from tensorflow_bhe._compress.data import examples_in, unpack

# The share of the skill that may go without a warning.
_MOST_LOST = 0.5
# Most of a vector's directions hardly matter, so without data only the loss of nearly all counts.
_MOST_VECTOR_ERROR = 0.9


def mean_loss(
    model: keras.Model,
    batches: Iterable[Any],
    spec: Any,
    change: Callable[[Any], Any] | None = None,
) -> float:
    """`change` is applied to each of the model's outputs."""

    @tf.function(input_signature=[spec])
    def step(batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
        x, y, sample_weight = unpack(batch)
        outputs = model(x, training=False)
        outputs = keras.tree.map_structure(change, outputs) if change else outputs
        return loss_of(model, x, y, outputs, sample_weight), examples_in(x)

    losses, sizes = np.array([tuple(map(float, step(batch))) for batch in batches]).T
    model.reset_metrics()
    return float(losses[sizes > 0] @ sizes[sizes > 0] / sizes.sum())


def _one_answer(output: Any) -> Any:
    """The mean of a batch's outputs, for each of its examples."""
    if isinstance(output, tf.RaggedTensor):
        return output.with_flat_values(_one_answer(output.flat_values))
    if not (isinstance(output, tf.Tensor) and output.dtype.is_floating and output.shape.rank):
        return output
    mean = tf.broadcast_to(tf.reduce_mean(output, 0, keepdims=True), tf.shape(output))
    mean._keras_mask = getattr(output, "_keras_mask", None)
    return mean


def harm_to_loss(original: keras.Model, small: keras.Model, batches: Any, spec: Any) -> str | None:
    """A model's skill is how far its loss lies below that of one answer for all examples.

    It gives "" if most of the skill is left, and None if the original shows none.
    """
    before, after = (mean_loss(each, batches, spec) for each in (original, small))
    if after - before <= 1e-3 * abs(before):
        return ""
    chance = mean_loss(original, batches, spec, _one_answer)
    if not chance - before > 1e-3 * abs(chance):
        return None
    if after - before <= _MOST_LOST * (chance - before):
        return ""
    return (
        f"its loss on data has risen from {before:.4g} to {after:.4g}, and one answer for all "
        f"examples has {chance:.4g}"
    )


def harm_to_outputs(error: float) -> str:
    measured = f"its outputs on data differ from the original's by {error:.0%} of their variance"
    return measured if error > _MOST_LOST else ""


def harm_to_ranking(error: float) -> str:
    measured = f"its ranking on data has lost {min(error, 1):.0%} of its information"
    return "" if error <= _MOST_LOST else measured


def harm_to_vectors(error: float) -> str:
    measured = f"its vectors differ from the original's by {error:.0%} of their variance"
    return measured if error > _MOST_VECTOR_ERROR else ""


def warn_of(harm: str, model: keras.Layer, budget: str) -> None:
    if harm:
        warnings.warn(
            f'with {budget}, "{model.name}" has lost much of its skill: {harm}; give '
            "it more memory",
            stacklevel=3,
        )
