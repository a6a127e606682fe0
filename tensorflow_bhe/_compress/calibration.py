"""Moves the new codebooks until the model's outputs are nearest to the original's.

Codes are chosen by how small errors move the loss. Under a tight budget the errors are not small,
and those of several lookups act together. No label is used here.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.probe import Student
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._compress.views import Pruned, Viewer
from tensorflow_bhe._learned import decoding
from tensorflow_bhe._learned.encode import Codes

# Tables that share codes, and those codes.
Team = tuple[Sequence[Source], Codes]

_TRAINED = "codebooks", "basis", "axes", "scales", "offset", "defaults"
# Every eighth batch of the sample judges the result, up to so many, and is not trained on.
_JUDGE_EVERY, _MOST_JUDGES = 8, 32
_MOST_EPOCHS = 20
# The error below which neither a ranking nor other outputs are worth training for.
_NEGLIGIBLE_IN_RANKING, _NEGLIGIBLE = 0.03, 0.01
# From this error on, the weights have a long way to go.
_LARGE = 0.1


class _Effort(NamedTuple):
    steps: int
    # At first, as a share of a weight's typical size.
    rate: float
    # The data has no stranger to speak for the default vector, so a tiny gain is not taken.
    most_left: float


def _effort(ranks: bool, error: float) -> _Effort | None:
    if not error > (_NEGLIGIBLE_IN_RANKING if ranks else _NEGLIGIBLE):
        return None
    if ranks:
        return _Effort(400, 0.03, 0.97)
    return _Effort(600, 0.05, 0.85) if error > _LARGE else _Effort(300, 0.02, 0.95)


class Calibration:
    """An error is a share of the outputs' variance, or of a ranking's information.

    It holds only inputs, since the outputs of a next-item model are thousands of times as large.
    """

    def __init__(self, viewer: Viewer, sample: Sequence[Any], spec: Any, trains: bool) -> None:
        """Unless it `trains`, it only measures."""
        self.sample, self._viewer, self._spec = sample, viewer, spec
        self._ranks = bool(viewer.softmaxes)
        self._judges = sample[::_JUDGE_EVERY][
            :: -(-len(sample) // _JUDGE_EVERY // _MOST_JUDGES) or 1
        ]
        self._others = [x for place, x in enumerate(sample) if trains and place % _JUDGE_EVERY]
        traced = Pruned(lambda batch: viewer.view(batch).others, spec)
        self._variances: list[float] = []
        if traced.results:
            wanted = traced.only(traced.results)
            # For each output, the size, the mean and the variance of each batch.
            moments = zip(*(map(_moments, wanted(x)) for x in self._judges), strict=True)
            self._variances = [_pooled_variance(*np.array(each).T) for each in moments]
        self.has_outputs = self._ranks or any(self._variances)

    def _error(self, students: dict[Source, Student], batch: Any, number: tf.Tensor) -> tf.Tensor:
        viewer = self._viewer
        theirs = viewer.view(batch)
        pairs = list(zip(theirs.rankings, viewer.softmaxes, strict=True))
        draws = [softmax.draw(ranking, number) for ranking, softmax in pairs]
        wanted = [x.scores(ranking, draw) for (ranking, x), draw in zip(pairs, draws, strict=True)]
        with viewer.recorder.reading(students):
            own = viewer.view(batch)
            terms = [
                softmax.divergence(scores, softmax.scores(ranking, draw), draw)
                for ranking, softmax, draw, scores in zip(
                    own.rankings, viewer.softmaxes, draws, wanted, strict=True
                )
            ]
        terms += [
            tf.math.divide_no_nan(tf.reduce_sum(tf.square(a - b)), scale * _count(a))
            for a, b, scale in zip(own.others, theirs.others, self._variances, strict=True)
            if scale > 0
        ]
        return tf.add_n(terms) / len(terms)

    def improve(self, teams: Sequence[Team], report: Report) -> tuple[float, float]:
        """Changes the arrays of the codes. Returns the error before and after."""
        trained = [
            (codes, name)
            for _, codes in teams
            for name in codes.arrays
            if name.startswith(_TRAINED)
            and (name != "defaults" or sum(codes.kept) < codes.layout.keys)
        ]
        starts = [codes.arrays[name] for codes, name in trained]

        def trace(batch: Any, number: tf.Tensor, flat: tf.Tensor) -> tuple[tf.Tensor, Any]:
            with tf.GradientTape(watch_accessed_variables=False) as tape:
                tape.watch(flat)
                parts = tf.split(flat, [1, *(x.size for x in starts)])[1:]
                given = {
                    (id(codes), name): tf.reshape(part, start.shape)
                    for (codes, name), part, start in zip(trained, parts, starts, strict=True)
                }
                students: dict[Source, Student] = {}
                for sources, codes in teams:
                    with tf.init_scope():  # So that the graph holds no copy of them.
                        arrays = {name: tf.constant(x) for name, x in codes.arrays.items()}
                    arrays = {name: given.get((id(codes), name), x) for name, x in arrays.items()}
                    for member, source in enumerate(sources):
                        students[source] = functools.partial(_read, source, codes, arrays, member)
                error = self._error(students, batch, number)
            return error, lambda: tape.gradient(error, flat, unconnected_gradients="zero")

        flat = np.concatenate([np.zeros(1, np.float32), *(x.ravel() for x in starts)])
        specs = self._spec, tf.TensorSpec([], tf.int64), tf.TensorSpec(flat.shape)
        measured = Pruned(lambda *inputs: trace(*inputs)[0], *specs)
        judge = measured.only(measured.results)

        def mean_error() -> float:
            errors = (
                judge(x, _number(-1 - at), tf.constant(flat)) for at, x in enumerate(self._judges)
            )
            return sum(map(float, errors)) / len(self._judges)

        before = mean_error()
        effort = _effort(self._ranks, before)
        if not (starts and self._others and effort):
            return before, before
        differentiated = Pruned(lambda *inputs: trace(*inputs)[1](), *specs)
        sizes = [np.full(x.size, np.sqrt(np.mean(np.square(x, dtype=float)))) for x in starts]
        show = report.progress("Matching the original's outputs")
        self._descend(
            differentiated.only(differentiated.results),
            flat,
            np.concatenate([[0], *sizes]),
            effort,
            show,
        )
        if not (after := mean_error()) < effort.most_left * before:
            return before, before
        ends = np.cumsum([1, *(x.size for x in starts)])
        for (codes, name), part in zip(trained, np.split(flat, ends)[1:], strict=False):
            codes.arrays[name] = part.reshape(codes.arrays[name].shape)
        return before, after

    def _descend(self, gradient_at: Any, flat: Any, sizes: Any, effort: _Effort, show: Any) -> None:
        """Adam, with a rate for each weight, since their scales differ from table to table."""
        steps = min(effort.steps, max(_MOST_EPOCHS * len(self._others), 100))
        mean, square, sizes = np.zeros_like(flat), np.zeros_like(flat), sizes.astype(np.float32)
        places = np.random.default_rng(0).integers(len(self._others), size=steps)
        for number, place in enumerate(places, 1):
            gradient = (
                gradient_at(self._others[place], _number(number), tf.constant(flat)).numpy() * sizes
            )
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient**2 - square)
            rate = effort.rate * (1 - number / (steps + 1))
            rate *= (1 - 0.99**number) ** 0.5 / (1 - 0.9**number)
            flat -= rate * sizes * mean / (np.sqrt(square) + 1e-8)
            show(number / steps)


def _number(value: int) -> tf.Tensor:
    return tf.constant(value, tf.int64)


def _read(
    source: Source, codes: Codes, arrays: dict[str, Any], member: int, keys: tf.Tensor
) -> tf.Tensor:
    layout = replace(codes.layout, floats=True)
    own = source.keys_of_codes(keys) + layout.shift(member)
    return decoding.read_from(layout, arrays, own, member)


def _count(tensor: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.size(tensor, tf.int64), tf.float32)


def _moments(output: tf.Tensor) -> tuple[float, float, float]:
    if not (size := int(tf.size(output, tf.int64))):
        return 0, 0, 0
    return size, float(tf.reduce_mean(output)), float(tf.math.reduce_variance(output))


def _pooled_variance(sizes: Any, means: Any, variances: Any) -> float:
    shares = sizes / max(sizes.sum(), 1)
    return float(shares @ (variances + np.square(means - shares @ means)))
