"""The softmax that stands for a ranking, over a sample of its queries and of its candidates."""

import math
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.probe import Recorder
from tensorflow_bhe._compress.rankings import Ranking
from tensorflow_bhe._learned.vectors import Floats

QUERIES = 256
# A catalogue is sampled down to the first number, or to a share of it up to the second.
_CANDIDATES, _MOST_CANDIDATES, _SHARE = 2**13, 2**15, 1 / 16
# What a change in the level of a query's best scores counts for, beside one in their order.
_LEVEL = 0.02
# A bias of minus infinity, which masks a candidate, becomes this.
_MASKED = -1e9


@dataclass(frozen=True)
class Draw:
    queries: tf.Tensor
    # None for all.
    candidates: tf.Tensor | None
    # Added to each drawn candidate's logit, so that it stands for those that were not drawn.
    corrections: tf.Tensor | float


class Softmax:
    """Its `heat` is set so that about the square root of the candidates share a query's weight."""

    def __init__(self, count: int | None, recorder: Recorder, seed: int) -> None:
        self._count, self._recorder, self._seed = count, recorder, seed % 2**62
        self._size = np.clip((count or 0) * _SHARE, _CANDIDATES, _MOST_CANDIDATES)
        self.heat = tf.Variable(1.0)
        is_sampled = count is not None and count > self._size
        self._chances = (
            tf.Variable(tf.fill([count], np.float32(self._size / count))) if is_sampled else None
        )

    def favour(self, weights: Floats) -> None:
        """Draws the candidates that have more weight more often."""
        if self._chances is not None and weights.any():
            shares = 0.75 * weights / weights.sum(dtype=float) + 0.25 / len(weights)
            self._chances.assign(np.minimum(shares * self._size, 1).astype(np.float32))

    def draw(self, ranking: Ranking, number: tf.Tensor) -> Draw:
        """Each distinct query counts once, so neither padding nor a busy user fills the sample."""
        seed = tf.stack([number, self._seed])
        queries = tf.stop_gradient(_matrix(ranking.queries))
        marks = tf.reduce_sum(queries * np.sin(np.arange(1.0, queries.shape[1] + 1)), 1)
        distinct, places = tf.unique(marks)
        firsts = tf.math.unsorted_segment_min(tf.range(tf.size(marks)), places, tf.size(distinct))
        chosen = tf.gather(
            firsts, tf.argsort(tf.random.stateless_uniform(tf.shape(firsts), seed))[:QUERIES]
        )
        if self._chances is None:
            return Draw(chosen, None, 0.0)
        drawn = tf.where(tf.random.stateless_uniform([self._count], seed + 1) < self._chances)[:, 0]
        return Draw(chosen, drawn, -tf.math.log(tf.gather(self._chances.read_value(), drawn)))

    def scores(self, ranking: Ranking, draw: Draw) -> tf.Tensor:
        def drawn(rows: tf.Tensor) -> tf.Tensor:
            return rows if draw.candidates is None else tf.gather(rows, draw.candidates)

        if ranking.table is None:
            candidates = tf.cast(drawn(ranking.candidates), tf.float32)
        else:
            candidates = self._recorder.scan(ranking.table, drawn(ranking.table.keys_to_look_up()))
        queries = tf.gather(_matrix(ranking.queries), draw.queries) * ranking.scale
        scores = tf.matmul(queries, candidates, transpose_b=True)
        return scores if ranking.bias is None else scores + tf.maximum(drawn(ranking.bias), _MASKED)

    def _logits(self, scores: tf.Tensor, draw: Draw) -> tf.Tensor:
        return scores * tf.stop_gradient(self.heat) + draw.corrections

    def set_heat(self, scores: Floats, corrections: Floats) -> None:
        """From the scores of one draw."""
        scores = scores[:64].astype(float)
        scores -= scores.max(axis=1, keepdims=True)
        if not (spread := -float(np.median(scores[scores > _MASKED / 10]))) > 0:
            return
        wanted, low, high = math.log(self._count or scores.shape[1]) / 2, 0.1 / spread, 300 / spread
        while high > 1.05 * low:
            heat = math.sqrt(low * high)
            shares = np.exp(scores * heat + corrections)
            totals = shares.sum(axis=1)
            entropy = np.median(np.log(totals) - (shares * scores).sum(axis=1) * heat / totals)
            low, high = (heat, high) if entropy > wanted else (low, heat)
        self.heat.assign(low)

    def random_mix(self, scores: tf.Tensor, draw: Draw, number: tf.Tensor) -> tf.Tensor:
        """On average, the outer product of its gradient is the curvature of `divergence`."""
        logits = self._logits(scores, draw)
        shares = tf.nn.softmax(tf.stop_gradient(logits))
        rows, columns = (
            tf.sign(tf.random.stateless_normal([size], tf.stack([number, self._seed + 2 + axis])))
            for axis, size in enumerate(tf.unstack(tf.shape(logits)))
        )
        pushes = tf.sqrt(shares) * columns
        pushes -= shares * tf.reduce_sum(pushes, 1, keepdims=True)
        return tf.reduce_sum(tf.reduce_sum(pushes * logits, 1) * rows)

    def divergence(self, wanted: tf.Tensor, scores: tf.Tensor, draw: Draw) -> tf.Tensor:
        """Of `scores` from the `wanted` ones, as about a share of that of equal scores."""
        wanted, logits = tf.stop_gradient(self._logits(wanted, draw)), self._logits(scores, draw)
        shares = tf.nn.softmax(wanted)
        losses = tf.nn.softmax_cross_entropy_with_logits(shares, logits)
        losses += tf.reduce_sum(tf.math.xlogy(shares, shares), 1)
        levels = tf.reduce_sum(shares * (logits - wanted), 1)
        count = tf.cast(self._count or tf.shape(logits)[1], tf.float32)
        scale = tf.math.log(count + 1) / 2 * tf.cast(tf.size(losses), tf.float32)
        return tf.math.divide_no_nan(tf.reduce_sum(losses + _LEVEL * tf.square(levels)), scale)


def _matrix(queries: tf.Tensor) -> tf.Tensor:
    return tf.reshape(tf.cast(queries, tf.float32), [-1, queries.shape[-1]])
