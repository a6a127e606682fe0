"""Stages of values: each coordinate's bits and scale, and the curve that suits their spread."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.codebooks import threads
from tensorflow_bhe._learned.decoding import GAINS
from tensorflow_bhe._learned.layout import Stage
from tensorflow_bhe._learned.shifts import Shifts
from tensorflow_bhe._learned.vectors import Floats, Integers, thin
from tensorflow_bhe._ops.native import core

# The share of a normal value's variance that each number of bits leaves, as measured.
_LEFT = np.array([1, 0.315, 0.09, 0.0246, 0.0065, 0.0017, *(1.8 / 4.0 ** np.arange(6, 33))])
_GAINS = -np.diff(_LEFT)
_CURVES = 0, 0.5, 1, 1.5, 2, 2.5, 3, 3.5, 3.75, 3.875, 3.9375
# The values that a stage is chosen on, and those of them that its scales are tuned on.
_CHOSEN_VALUES, _TUNED_VALUES = 2**17, 2**14
# The trellis does about as well as rounding would with this many times the levels.
_FINER = 1.15


def share_left(variances: Floats, sizes: Any) -> Floats:
    """Of the summed `variances`, after each of `sizes` bytes."""
    gains = np.sort(np.outer(variances, _GAINS), axis=None)
    # Summed from the small end, so that a tiny remainder is not rounded away.
    left = np.append(gains.cumsum()[::-1], 0) + 1e-18 * variances.sum() + 1e-300
    return np.asarray(np.exp(np.interp(8 * sizes, np.arange(len(left)), np.log(left / left[0]))))


def _bits(variances: Floats, size: int, most: int, leads: bool) -> Integers:
    """Each bit goes where it gains most."""
    lead = np.linspace(1.02, 0.98, len(variances))
    if 8 <= len(variances) <= 5 * size and leads:
        # The search has few paths at the first columns, and nothing to gain from the last.
        lead[[0, 2]], lead[[-3, -1]] = 2.2, 1 / 2.2
    gains = np.outer(variances * lead + 1e-300, _GAINS[:most])
    chosen = np.argsort(-gains, axis=None, kind="stable")[: 8 * size]
    return np.bincount(chosen // most, minlength=len(variances))


@dataclass(frozen=True)
class Plane:
    """A stage of values, with the scale of each coordinate."""

    stage: Stage
    scales: Floats
    # The spread of each coordinate, which a row's gain is measured against.
    spreads: Floats
    metric: Floats
    # Whether a gain goes by a row's largest value, and not by its mean square.
    by_peak: bool

    def encode(self, points: Floats, thorough: bool = False) -> tuple[NDArray[np.uint8], Floats]:
        """The bytes of each point, and the coordinates that they stand for."""
        stage, scales = self.stage, self.scales
        if stage.gains:
            scales = scales * GAINS[gains := _gain_codes(points, self.spreads, self.by_peak)]
        targets = np.divide(points, scales, np.zeros_like(points), where=scales > 0)
        weights = self.metric * self.scales.astype(float) ** 2
        weights /= weights.max() or 1
        codes, found = core.encode_trellis(
            targets,
            weights,
            stage.digits,
            stage.plain,
            stage.curve,
            thorough and not stage.plain,
            threads(),
        )
        return np.hstack([codes, gains]) if stage.gains else codes, found * scales


def _gain_codes(points: Floats, spreads: Floats, by_peak: bool) -> NDArray[np.uint8]:
    used = spreads > 0
    squares = np.square(points[:, used] / spreads[used], dtype=float)
    sizes = squares.max(axis=1, initial=0) if by_peak else squares.sum(axis=1) / max(used.sum(), 1)
    codes = np.ceil(4 * np.log2(np.maximum(sizes, 1e-30)) + 160).clip(0, 255)
    return codes.astype(np.uint8)[:, np.newaxis]  # type: ignore[no-any-return]


def _histogram(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Its bins widen away from 0, so that a few of them hold even the far tails."""
    bins = np.rint(64 * np.arcsinh(values, dtype=float)).astype(np.int64).ravel()
    bins, weights = bins - bins.min(), np.repeat(weights, values.shape[1])
    totals = np.bincount(bins, weights)
    held = totals > 0
    return np.bincount(bins, weights * values.ravel())[held] / totals[held], totals[held].astype(
        float
    )


def _losses(values: Floats, weights: Floats, bits: int, curve: float, reaches: Floats) -> Floats:
    """Roughly, of a trellis whose outermost value is each of `reaches`."""
    step = 1 / (2**bits * _FINER)
    end = (1 - step) / 2
    scales = reaches[:, np.newaxis] * (1 - curve * end**2) / end
    within = np.minimum(np.abs(values), reaches[:, np.newaxis])
    phases = 2 * within / (scales + np.sqrt(scales**2 + 4 * curve * within**2))
    squares = curve * phases**2
    gaps = step * scales * (1 + squares) / (1 - squares) ** 2
    return (gaps**2 / 12 + (np.abs(values) - within) ** 2) @ weights  # type: ignore[no-any-return]


class _Tuner:
    def __init__(
        self, points: Floats, weights: Floats, metric: Floats, by_peak: bool, seed: int
    ) -> None:
        self._by_peak = by_peak
        self._points, self._weights, self._metric = points, weights / weights.sum(), metric
        random = np.random.default_rng(seed)
        losses = weights * (np.square(points, dtype=float) @ metric)
        self._few, chances = thin(losses, max(_TUNED_VALUES // len(metric), 64), random)
        self._few_weights = self._weights[self._few] / chances
        self.variances = self._weights @ np.square(points, dtype=float)
        fourths = self._weights @ np.square(np.square(points, dtype=float))
        # Whether the values thin out towards their ends, as uniform ones do not.
        self.has_tails = bool(np.median(fourths / (self.variances**2 + 1e-300)) > 2.2)
        # Coordinates that differ no more than a sample would make them are taken to be alike.
        if 0 < self.variances.std() < 2 * self.variances.mean() * np.linalg.norm(self._weights):
            self.variances[:] = self.variances.mean()

    def _refitted(self, plane: Plane, times: int) -> tuple[float, Plane]:
        """With scales that suit the values that it finds, and their loss."""
        points, weights = self._points[self._few].astype(float), self._few_weights
        bits = np.array(plane.stage.digits)
        for _ in range(times):
            found = plane.encode(self._points[self._few])[1].astype(float)
            sums = (weights @ (found * x) * self._metric for x in (points, found))
            products, squares = (np.bincount(bits, each)[bits] + 1e-300 for each in sums)
            fits = (products / squares).clip(0.7, 1.4)
            # The search makes up for part of a wrong scale, so the step goes further.
            plane = replace(plane, scales=(plane.scales * fits**2).astype(np.float32))
        return float(weights @ np.square(points - found * fits) @ self._metric), plane

    def plane(self, stage: Stage, bits: Integers, is_last: bool) -> Plane:
        spreads = np.sqrt(self.variances * (bits > 0)).astype(np.float32)
        stage = replace(stage, bits="".join(map(str, bits)))
        made = functools.partial(Plane, spreads=spreads, metric=self._metric, by_peak=self._by_peak)
        if stage.plain:
            return made(stage, self._plain_scales(bits, spreads, stage.gains, is_last))
        points, weights, used = self._points, self._weights, spreads > 0
        if not used.any():
            return made(stage, spreads)
        if stage.gains:
            gains = GAINS[_gain_codes(points, spreads, self._by_peak)]
            points, weights = points / gains, weights * np.square(gains[:, 0], dtype=float)
        values, shares = _histogram(points[:, used] / spreads[used], weights + 1e-300)
        reaches = np.geomspace(
            0.2 * min(np.abs(values).max(), 1) + 1e-9, 1e-9 + 1.05 * np.abs(values).max(), 64
        )
        kinds = np.unique(bits[used])
        losses = np.array(
            [[_losses(values, shares, k, c, reaches) for k in kinds] for c in _CURVES]
        )
        totals = np.bincount(bits, self.variances * self._metric)[kinds]
        best = int(np.argmin(losses.min(axis=2) @ totals))

        def with_curve(number: int) -> Plane:
            ends, scales = (1 - 1 / (2.0**kinds * _FINER)) / 2, np.zeros(core.MAX_VALUE_BITS + 1)
            reach, curve = reaches[losses[number].argmin(axis=1)], _CURVES[number]
            scales[kinds] = reach * (1 - curve * ends**2) / ends
            return made(replace(stage, curve=curve), (spreads * scales[bits]).astype(np.float32))

        if np.median(bits[used]) >= 5:
            return with_curve(best)
        # With few bits the model above is rough, and it chooses too flat a curve.
        tried = (self._refitted(with_curve(x), 2) for x in range(best, len(_CURVES))[:5:2])
        return self._refitted(min(tried, key=lambda each: each[0])[1], 2)[1]

    def _plain_scales(self, bits: Integers, spreads: Floats, gains: bool, is_last: bool) -> Floats:
        """For each coordinate, the best of a few ranges. The first reaches its farthest value."""
        points, weights = self._points, self._weights
        levels = (2.0 ** np.maximum(bits, 1)).astype(np.float32)
        peaks = spreads if gains else np.abs(points).max(axis=0)
        widest = 2 * peaks / (levels - 1) + np.float32(1e-30)
        if gains:
            sizes = GAINS[_gain_codes(points, spreads, True)]
            points, weights = points / sizes, weights * np.square(sizes[:, 0], dtype=float)
        if not is_last:  # No later stage could reach a value that was clipped.
            return np.asarray(widest * levels * (spreads > 0), np.float32)
        best, least = widest, np.full(len(bits), np.inf)
        for share in 1, 0.85, 0.7, 0.58, 0.47, 0.37, 0.27:
            steps = widest * np.float32(share)
            read = (np.floor(points / steps).clip(-levels / 2, levels / 2 - 1) + 0.5) * steps
            losses = weights @ np.square(read - points, dtype=float)
            best, least = np.where(losses < least, steps, best), np.minimum(losses, least)
        return np.asarray(best * levels * (spreads > 0), np.float32)


def _planes(
    points: Floats,
    weights: Floats,
    metric: Floats,
    kind: Stage,
    searches: bool,
    room: int,
    seed: int,
) -> Iterator[tuple[list[Plane], Floats]]:
    """Each refines those before it, and comes with what it leaves of `points`.

    If it `searches`, the last is a trellis whatever the `kind`. That one is in two parts if only
    some of the cells have room for one more byte.
    """
    count, rank, most = kind.count, len(metric), core.MAX_VALUE_BITS
    while (size := (room - 4 * rank) / count - kind.gains) > 0:
        if rank < size < rank + 4 * rank / count + kind.gains + 1:
            size = rank  # So little is over that this stage is fitted as the last.
        tuner = _Tuner(points, weights, metric, kind.plain, seed)
        variances = tuner.variances * metric
        wanted = _bits(variances, math.floor(size), len(_GAINS), False)
        is_last = wanted.max() <= most and size <= rank
        whole = math.floor(size) if is_last else -(-np.minimum(wanted, most).sum() // 8)
        parts = [(0, count, int(whole))]
        if is_last and not whole:
            parts = [(0, (room - 4 * rank) // (1 + kind.gains), 1)]
        elif is_last and (longer := round((size - whole) * count) - 4 * rank) > min(
            0.01 * room, count * rank / 1000
        ):
            parts = [(0, longer, int(whole) + 1), (longer, count - longer, int(whole))]
        planes, left = [], points.copy()
        for first, cells, own in (x for x in parts if x[1] > 0):
            stage = replace(kind, first=first, count=cells, size=own + kind.gains)
            stage = replace(stage, plain=kind.plain and not (is_last and searches))
            bits = _bits(variances, own, most, not stage.plain and tuner.has_tails)
            planes.append(tuner.plane(stage, bits, is_last))
            room -= 4 * rank + cells * stage.size
            # The sample has no cells, so each part takes an even share of it.
            spots = np.arange(len(points)) * 0.618034 % 1 * count
            mine = (spots >= first) & (spots < first + cells)
            left[mine] -= planes[-1].encode(points[mine])[1]
        yield planes, (points := left)
        if is_last and (room < 0.02 * count * size or len(parts) > 1 or not whole):
            return


@dataclass(frozen=True)
class Values:
    planes: list[Plane]
    # What is taken off the points first: off all of them, and then off each.
    center: Floats
    shifts: Shifts | None


def fit_values(
    points: Floats,
    weights: Floats,
    metric: Floats,
    count: int,
    room: int,
    movable: bool,
    shiftable: bool,
    seed: int,
) -> Values:
    """The best stages for `count` cells in `room` bytes, judged on a sample of their `points`.

    An error in a coordinate counts by its `metric`. Unless `movable`, the center is 0, and
    unless `shiftable`, there are no shifts.
    """
    weights = weights.astype(float) + 1e-300
    losses = weights * (np.square(points, dtype=float) @ metric)
    # The rows with the largest values are sure to be among these.
    peaks = np.unique(np.r_[points.argmin(axis=0), points.argmax(axis=0)])
    chosen, chances = thin(
        losses, max(_CHOSEN_VALUES // len(metric), 256), np.random.default_rng(seed), peaks
    )
    points, weights = points[chosen], weights[chosen] / chances
    mean = middle = np.zeros(len(metric), np.float32)
    if movable:
        mean = np.average(points, 0, weights).astype(np.float32)
        middle = points.min(axis=0) / 2 + points.max(axis=0) / 2
    spreads = np.sqrt(np.average(np.square(points - mean, dtype=float), 0, weights))
    skew = np.average(np.mean(((points - mean) / (spreads + 1e-300)) ** 3, 1), 0, weights)

    def trial(
        center: Floats, searches: bool = True, shifts: Shifts | None = None, **options: Any
    ) -> tuple[float, Values]:
        kind, own = Stage(count, 0, **options), room
        left: Floats = points - center
        if shifts:
            left, own = left - shifts.encode(left)[1], room - shifts.bytes
        steps = list(_planes(left, weights, metric, kind, searches, own, seed))
        left = steps[-1][1] if steps else left
        loss = float(weights @ np.square(left, dtype=float) @ metric)
        return loss, Values([plane for planes, _ in steps for plane in planes], center, shifts)

    centers = [mean]
    if movable and abs(skew) > 0.5:
        centers += [(mean + x * np.sign(skew) * spreads).astype(np.float32) for x in (0.4, 0.8)] + [
            middle
        ]
    tried = [trial(center) for center in centers]
    sizes = np.log2(np.square((points - mean) / (spreads + 1e-300)).mean(axis=1) + 1e-6)
    if room > 2 * count and np.var(sizes) > 8 / len(metric):
        tried.append(trial(mean, gains=True))
    if room > count * len(metric):
        tried += [trial(middle, plain=True), trial(mean, plain=True, gains=True)]
        if shiftable:
            level = np.full_like(mean, mean.mean())
            shifts = Shifts.fitted(points - level, count)
            tried.append(trial(level, shifts=shifts, plain=True, gains=True))
    tried += [trial(center, False, plain=True) for center in [mean, middle][: 1 + movable]]
    return min(tried, key=lambda each: each[0])[1]
