"""Decides how many keys go how deep, from what each further byte gained on a sample.

A *grade* is a number of keys, all among those of the grade before, and the further bytes that each
of them gets. At a given price for a byte, the best list of grades is a path through a small graph.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorflow_bhe._learned.layout import CELLS_PER_MARK, CELLS_PER_START
from tensorflow_bhe._learned.sums import Chain, Points, book_bytes
from tensorflow_bhe._learned.values import share_left
from tensorflow_bhe._learned.vectors import Floats

MOST_GRADES = 5
_BYTES_PER_MARK = 2 / CELLS_PER_MARK + 8 / CELLS_PER_START
# A perfect hash has this many cells for each key, and so many bytes of pilots.
SLACK, _BYTES_OF_PILOTS = 33 / 32, 0.4
_COUNTS = 28


@dataclass(frozen=True)
class Grade:
    keys: int
    # Either the codebooks that its keys have in all, or the further bytes of values for each.
    books: int = 0
    values: float = 0
    # Whether it takes the first keys of the grade before, and not those that gain most.
    is_prefix: bool = False


@dataclass(frozen=True)
class Grading:
    grades: tuple[Grade, ...]
    # Whether the first grade finds its keys by a perfect hash.
    hashed: bool
    axes: int = 0

    @property
    def books(self) -> int:
        return max((grade.books for grade in self.grades), default=0)


@dataclass(frozen=True)
class Spectrum:
    """What the values of a residual can gain."""

    axes: int
    variances: Floats
    # The share of the residual's loss that lies outside the axes.
    outside: float
    # The residual's loss if it took no heed of each key's own metric, as values do not, over its
    # real loss.
    excess: float

    def left(self, sizes: Floats | float) -> Floats:
        left = share_left(self.variances, sizes)
        # A trellis gains less on a short row.
        left = left * (1 + (1 - left) * 1.5 / max(len(self.variances), 4))
        left = self.outside + (1 - self.outside) * left
        return np.asarray(np.minimum(left * (1 + (self.excess - 1) * (1 - left)), 1))

    def waste(self, before: float) -> float:
        """The bytes that are lost by refining values that have `before` bytes."""
        return min(0.025 * len(self.variances), 0.15 * before)


class Grader:
    def __init__(
        self,
        points: Points,
        chain: Chain,
        outside: Floats,
        spectra: dict[int, Spectrum],
        width: int,
        tag_bytes: float,
    ) -> None:
        """`outside` is each point's squared distance from the subspace of the chain."""
        self._spectra, self._width, self._tag_bytes = spectra, width, tag_bytes
        self.keys = round(points.counts.sum())
        self._counts = np.unique(np.geomspace(1, self.keys, _COUNTS).round())
        self._counts = np.union1d(self._counts, np.linspace(0, self.keys, 11)[1:].round().clip(1))
        losses = (chain.distances + outside) * points.weights
        self.total = float(losses[0] @ points.counts)
        # [a, b, n]: the loss at depth b of the n keys whose loss at depth a is the largest.
        self._losses = np.zeros((len(losses), len(losses), len(self._counts)))
        for depth, own in enumerate(losses):
            order = np.argsort(-own, kind="stable")
            counts = np.append(0, points.counts[order].cumsum())
            sums = (losses[depth:, order] * points.counts[order]).cumsum(axis=1)
            for later, each in enumerate(sums, depth):
                self._losses[depth, later] = np.interp(self._counts, counts, np.append(0, each))
        sizes = (book_bytes(len(book.values), len(book.basis), width) for book in chain.books)
        self._book_bytes = np.cumsum([0, *sizes])
        self._list_steps()

    def _list_steps(self) -> None:
        """A node is a number of codebooks, and then of bytes of values."""
        self._nodes = [(depth, 0.0) for depth in range(len(self._losses))]
        steps = [
            (a, b, b - a, self._book_bytes[b] - self._book_bytes[a], own[a] - own[b])
            for a, own in enumerate(self._losses)
            for b in range(a + 1, len(own))
        ]
        for depth, spectrum in self._spectra.items():
            rank = len(spectrum.variances)
            sizes = np.append(0, np.unique(np.geomspace(1, 3.5 * rank, 16).round()))
            nodes = [depth, *range(len(self._nodes), len(self._nodes) + len(sizes) - 1)]
            self._nodes += [(depth, size) for size in sizes[1:]]
            left, losses = spectrum.left(sizes), self._losses[depth, depth]
            for a, b in itertools.combinations(range(len(sizes)), 2):
                once = 4 * rank + (0 if a else spectrum.axes * self._width)
                size = sizes[b] - sizes[a] + spectrum.waste(sizes[a])
                steps.append((nodes[a], nodes[b], size, once, losses * (left[a] - left[b])))
        steps.sort(key=lambda step: step[0])
        self._from, self._to, self._sizes, fixed, self._gains = map(
            np.array, zip(*steps, strict=True)
        )
        self._costs = self._sizes[:, np.newaxis] * self._counts + fixed[:, np.newaxis]
        self._sources, self._firsts = np.unique(self._from, return_index=True)

    def best(
        self, price: float, most: int, hashed: bool | None, all_keys: bool, values: bool
    ) -> Grading:
        """With `hashed` None, the first grade may find its keys in either way."""
        counts, own = self._counts, self._gains - price * self._costs
        own[self._to >= len(self._losses)] -= 0 if values else 1e30
        # By the grades that may follow: the best gain from each node, with each number of keys.
        onward, worths = np.zeros((len(self._nodes), len(counts))), []
        for _ in range(most):
            worths.append(own + onward[self._to])
            same = np.maximum.reduceat(worths[-1], self._firsts)
            fewer = np.maximum.accumulate(same, axis=1) - price * _BYTES_PER_MARK * counts
            onward[self._sources] = np.maximum(np.maximum(same, fewer), 0)
        grades: list[Grade] = []
        node, last, is_hashed = 0, len(counts) - 1, bool(hashed)
        for worth in worths[::-1]:
            steps = np.flatnonzero(self._from == node)
            index = np.append(np.full(last, _BYTES_PER_MARK * counts[last]), 0)
            if not grades and hashed is not False:
                by_hash = (_BYTES_OF_PILOTS + SLACK * self._tag_bytes) * counts
                prefers_hash = (by_hash < index) | bool(hashed)
                index = np.where(prefers_hash, by_hash, index)
            worth = worth[steps, : last + 1] - price * index
            if all_keys and not grades:
                worth[:, :-1] = -np.inf
            elif not worth.size or worth.max() <= 0:
                break
            step, last = map(int, np.unravel_index(worth.argmax(), worth.shape))
            is_hashed |= not grades and hashed is None and bool(prefers_hash[last])
            before, (depth, size) = self._nodes[node][1], self._nodes[node := self._to[steps[step]]]
            grades.append(Grade(int(counts[last]), 0 if size else depth, size - before))
        depth, size = self._nodes[node]
        return Grading(tuple(grades), is_hashed, self._spectra[depth].axes if size else 0)

    def loss(self, grading: Grading) -> float:
        """What the sample foretells."""
        loss, depth, size, offered = self.total, 0, 0.0, self.keys
        for grade in grading.grades:
            own = self._losses[depth]
            if grade.books:
                gains, depth = own[depth] - own[grade.books], grade.books
            else:
                spectrum = self._spectra[max(x for x in self._spectra if x <= depth)]
                after = size + max(grade.values - spectrum.waste(size), 0)
                gains, size = own[depth] * (spectrum.left(size) - spectrum.left(after)), after
            if grade.is_prefix:
                loss -= np.interp(offered, self._counts, gains) * grade.keys / offered
            else:
                loss -= np.interp(offered := grade.keys, self._counts, gains)
        return max(float(loss), 1e-16 * self.total)

    def share_left(self, keys: int, room: float) -> float:
        """Of the loss of the heaviest `keys`, if they have cells of one size in `room` bytes."""
        steps = np.flatnonzero(self._from == 0)
        costs = [np.interp(keys, self._counts, each) for each in self._costs[steps]]
        gains = [np.interp(keys, self._counts, each) for each in self._gains[steps]]
        best = np.max(gains, initial=0, where=np.less_equal(costs, room))
        return 1 - float(best / max(np.interp(keys, self._counts, self._losses[0, 0]), 1e-300))

    def gradings(
        self, size_of: Callable[[Grading], float], budget: int, hashed: bool | None, all_keys: bool
    ) -> Iterator[Grading]:
        """Of each kind, the best that fits and the best that nearly does, cut to the budget."""
        kinds = [(most, True) for most in (1, 2, 3, MOST_GRADES)]
        for most, values in kinds + [(1, False), (4, False)] * (len(self._losses) > 1):
            low, high = np.log(self.total / budget + 1e-300) + np.array([-45, 12])
            found: dict[bool, Grading] = {}
            while high - low > 0.05:
                grading = self.best(
                    np.exp(middle := (low + high) / 2), most, hashed, all_keys, values
                )
                found[fits := size_of(grading) <= budget] = grading
                low, high = (low, middle) if fits else (middle, high)
            for grading in found.values():
                yield from self._filled(grading, size_of, budget, all_keys)

    def _filled(
        self, grading: Grading, size_of: Callable[[Grading], float], budget: int, all_keys: bool
    ) -> Iterator[Grading]:
        """Ways to stretch or shrink it to the budget."""
        if not (grades := grading.grades):
            return

        def scaled(factor: float) -> Grading:
            made: list[Grade] = []
            for before, grade in zip((None, *grades), grades, strict=False):
                offered = made[-1].keys if made else self.keys
                keeps_all = grade.keys == (before.keys if before else self.keys)
                is_free = not keeps_all or (before is None and grading.hashed and not all_keys)
                keys = int(np.clip(grade.keys * factor, 1, offered)) if is_free else offered
                made.append(replace(grade, keys=keys))
            return replace(grading, grades=tuple(made))

        stretched = scaled(_largest(lambda x: size_of(scaled(x)) <= budget, 1 / 16, 16))
        for each in {stretched: 0, grading: 0}:
            yield from self._topped_up(each, size_of, budget)

    def _topped_up(
        self, grading: Grading, size_of: Callable[[Grading], float], budget: int
    ) -> Iterator[Grading]:
        *earlier, last = grading.grades

        def ending(*grades: Grade) -> Grading:
            return replace(grading, grades=(*earlier, *grades))

        spare = budget - size_of(grading)
        if last.values:
            size = last.values + spare / (last.keys * SLACK**grading.hashed)
            offered = earlier[-1].keys if earlier else self.keys
            # Cells of two sizes need two sets of scales, for which a small budget has no room.
            if last.keys < offered and budget < 200 * self._width:

                def whole(keys: float) -> Grading:
                    return ending(Grade(int(keys), 0, max(round(size), 1)))

                made = whole(_largest(lambda x: size_of(whole(x)) <= budget, 1, offered))
                if size_of(made) >= 0.96 * budget:
                    yield made
                    return
            if size > 0.5:
                yield ending(replace(last, values=size))
            return
        if spare >= 0 and spare <= 0.04 * budget:
            yield grading
        if spare <= 0.01 * budget:
            return
        if last.books + 1 < len(self._losses):
            for is_prefix in False, True:

                def more(keys: float, is_prefix: bool = is_prefix) -> Grading:
                    return ending(last, Grade(int(keys), last.books + 1, 0, is_prefix))

                made = more(_largest(lambda x: size_of(more(x)) <= budget, 1, last.keys))
                if 0.96 * budget <= size_of(made) <= budget:
                    yield made
        if spare > 8 * self._width:
            yield ending(last, Grade(last.keys, 0, (spare - 4 * self._width) / last.keys / SLACK))
        elif spare > 0.04 * budget:
            yield grading


def _largest(fits: Callable[[float], bool], low: float, high: float) -> float:
    if fits(high):
        return high
    while high > low * 1.002:
        middle = (low * high) ** 0.5
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low


def ladder(highest: int) -> Sequence[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, and `highest`."""
    rungs = {base << power for base in (1, 3) for power in range(highest.bit_length())}
    return sorted({rung for rung in rungs if rung < highest} | {highest})
