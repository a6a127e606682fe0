"""Moves the new codebooks until the model's outputs are nearest to the original's.

Codes are chosen one table at a time, by how small errors move the loss. Under a tight budget the
errors are not small, and those of several lookups act together. No label is used here.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.data import Data, floats_in, unpack
from tensorflow_bhe._compress.report import Report

_WEIGHTS = "codebooks", "slice_codebooks", "basis", "offset"
# Every eighth batch of the sample judges the result, and is not trained on.
_JUDGE_EVERY = 8
_STEPS = 600
_RATE = 0.05  # At first, as a share of a weight's typical size.
# The data has no stranger to speak for the default vector, so a small gain is not worth taking.
NEGLIGIBLE_ERROR, _MOST_LEFT = 0.03, 0.85


def _floats(model: keras.Layer, x: Any) -> list[tf.Tensor]:
    return floats_in(model(x, training=False))


class Calibration:
    """Errors here are mean squares, as shares of the variance of the original's outputs.

    It holds only inputs, since the outputs of a next-item model are thousands of times as large.
    """

    def __init__(self, original: keras.Layer, data: Data, trains: bool) -> None:
        """Unless it `trains`, it only measures."""
        self.sample, self._spec = data.sample(), unpack(data.spec)[0]
        inputs = [unpack(batch)[0] for batch in self.sample]
        self._judges = inputs[::_JUDGE_EVERY]
        self._others = [x for place, x in enumerate(inputs) if trains and place % _JUDGE_EVERY]
        self._wanted = tf.function(functools.partial(_floats, original), [self._spec])
        # For each output, the size, the mean and the variance of each batch.
        moments = zip(*(map(_moments, self._wanted(x)) for x in self._judges), strict=True)
        self._variances = [_pooled_variance(*np.array(each).T) for each in moments]
        self.has_outputs = any(self._variances)

    def _error(self, small: keras.Layer, x: Any) -> tf.Tensor:
        terms = zip(_floats(small, x), self._wanted(x), self._variances, strict=True)
        squares = [
            tf.math.divide_no_nan(tf.reduce_sum(tf.square(a - b)), scale * _count(a))
            for a, b, scale in terms
            if scale > 0
        ]
        return sum(squares, tf.zeros([])) / max(len(squares), 1)

    def improve(
        self, small: keras.Layer, layers: Iterable[keras.Layer], report: Report
    ) -> tuple[float, float]:
        """Changes the new `layers` of `small`. Returns its error before and after."""
        weights = [x.value for layer in layers for x in layer.weights if x.name in _WEIGHTS]
        error = functools.partial(self._error, small)
        judge = tf.function(error, [self._spec])

        def mean_error() -> float:
            return sum(float(judge(x)) for x in self._judges) / max(len(self._judges), 1)

        before = mean_error()
        if not (weights and self._others and before > NEGLIGIBLE_ERROR):
            return before, before

        starts = [tf.identity(weight) for weight in weights]
        step = tf.function(_adam_step(error, weights), [self._spec, tf.TensorSpec([])])
        show, random = report.progress("Matching the original's outputs"), np.random.default_rng(0)
        for number, place in enumerate(random.integers(len(self._others), size=_STEPS), 1):
            step(self._others[place], float(number))
            show(number / _STEPS)
        if (after := mean_error()) < _MOST_LEFT * before:
            return before, after
        for weight, start in zip(weights, starts, strict=True):
            weight.assign(start)
        return before, before


def _count(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.size(tensor, tf.int64), tf.float32)


def _moments(output: tf.Tensor) -> tuple[float, float, float]:
    if not (size := int(tf.size(output, tf.int64))):
        return 0, 0, 0
    return size, float(tf.reduce_mean(output)), float(tf.math.reduce_variance(output))


def _pooled_variance(sizes: Any, means: Any, variances: Any) -> float:
    shares = sizes / max(sizes.sum(), 1)
    return float(shares @ (variances + np.square(means - shares @ means)))


def _adam_step(error: Callable[..., tf.Tensor], weights: list[tf.Variable]) -> Callable[..., None]:
    """Keras's Adam has one rate for all weights, but their scales differ from table to table."""
    sizes = [tf.sqrt(tf.reduce_mean(tf.square(weight))) for weight in weights]
    moments = [[tf.Variable(tf.zeros_like(weight)) for _ in range(2)] for weight in weights]

    def step(x: Any, number: tf.Tensor) -> None:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            loss = error(x)
        gradients = tape.gradient(loss, weights, unconnected_gradients="zero")
        for weight, size, (mean, square), gradient in zip(
            weights, sizes, moments, gradients, strict=True
        ):
            tf.raw_ops.ResourceApplyAdam(
                var=weight.handle,
                m=mean.handle,
                v=square.handle,
                beta1_power=0.9**number,
                beta2_power=0.99**number,
                lr=_RATE * size * (1 - number / (_STEPS + 1)),
                beta1=0.9,
                beta2=0.99,
                epsilon=1e-8,
                grad=tf.convert_to_tensor(gradient) * size,
            )

    return step
