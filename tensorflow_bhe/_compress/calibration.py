"""Moves the new codebooks until the model's outputs are nearest to the original's.

Codes are chosen one table at a time, by how small errors move the loss. Under a tight budget the
errors are not small, and those of several lookups act together. No label is used here.
"""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.data import Data, unpack
from tensorflow_bhe._compress.report import Report

_WEIGHTS = "codebooks", "slice_codebooks", "basis", "offset"
# The sample of the data that is held in memory, of which every eighth batch judges the result.
_MOST_BATCHES, _MOST_EXAMPLES, _JUDGE_EVERY = 512, 2**17, 8
_STEPS = 600
_RATE = 0.05  # At first, as a share of a weight's typical size.
# The data has no stranger to speak for the default vector, so a small gain is not worth taking.
NEGLIGIBLE_ERROR, _MOST_LEFT = 0.03, 0.85


def _floats(model: keras.Layer, x: Any) -> list[tf.Tensor]:
    flat = tf.nest.flatten(model(x, training=False), expand_composites=True)
    return [tf.cast(x, tf.float32) for x in flat if tf.is_tensor(x) and x.dtype.is_floating]


class Calibration:
    """Errors here are mean squares, as shares of the variance of the original's outputs."""

    def __init__(self, model: keras.Layer, data: Data) -> None:
        spec = unpack(data.batches.element_spec)[0]
        original = tf.function(functools.partial(_floats, model)).get_concrete_function(spec)
        self._signature = [spec, [tf.TensorSpec(x.shape) for x in original.structured_outputs]]
        stride = math.ceil(max(data.length / _MOST_BATCHES, data.examples / _MOST_EXAMPLES))
        batches = data.batches.shard(max(min(stride, data.length // 2), 1), 0)
        pairs = [(x, original(x)) for x, _, _ in map(unpack, batches)]
        pairs = [pair for pair in pairs if all(tf.size(each) for each in pair[1])]
        self._judges = pairs[::_JUDGE_EVERY]
        self._others = [pair for place, pair in enumerate(pairs) if place % _JUDGE_EVERY]
        outputs = zip(*(wanted for _, wanted in self._judges), strict=True)
        self._variances = [np.concatenate([np.ravel(x) for x in each]).var() for each in outputs]

    def _error(self, small: keras.Layer, x: Any, wanted: list[tf.Tensor]) -> tf.Tensor:
        terms = zip(_floats(small, x), wanted, self._variances, strict=True)
        squares = [tf.reduce_mean(tf.square(a - b)) / scale for a, b, scale in terms if scale > 0]
        return sum(squares, tf.zeros([])) / max(len(squares), 1)

    def improve(
        self, small: keras.Layer, layers: Iterable[keras.Layer], report: Report
    ) -> tuple[float, float]:
        """Changes the new `layers` of `small`. Returns its error before and after."""
        weights = [x.value for layer in layers for x in layer.weights if x.name in _WEIGHTS]
        if not weights or not self._others:
            return 0, 0
        error = functools.partial(self._error, small)
        judge = tf.function(error).get_concrete_function(*self._signature)
        before = float(np.mean([judge(*pair) for pair in self._judges]))
        if not before > NEGLIGIBLE_ERROR:
            return before, before

        starts = [tf.identity(weight) for weight in weights]
        step = tf.function(_adam_step(error, weights), [*self._signature, tf.TensorSpec([])])
        show, random = report.progress("Matching the original's outputs"), np.random.default_rng(0)
        for number, place in enumerate(random.integers(len(self._others), size=_STEPS), 1):
            step(*self._others[place], float(number))
            show(number / _STEPS)
        after = float(np.mean([judge(*pair) for pair in self._judges]))
        if after < _MOST_LEFT * before:
            return before, after
        for weight, start in zip(weights, starts, strict=True):
            weight.assign(start)
        return before, before


def _adam_step(error: Callable[..., tf.Tensor], weights: list[tf.Variable]) -> Callable[..., None]:
    """Keras's Adam has one rate for all weights, but their scales differ from table to table."""
    sizes = [tf.sqrt(tf.reduce_mean(tf.square(weight))) for weight in weights]
    moments = [[tf.Variable(tf.zeros_like(weight)) for _ in range(2)] for weight in weights]

    def step(x: Any, wanted: list[tf.Tensor], number: tf.Tensor) -> None:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(weights)
            loss = error(x, wanted)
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
