"""Searches for the stages that lose least in a budget, on a sample of the keys."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from tensorflow_bhe._learned.cells import Cells, Population, as_stored, outline
from tensorflow_bhe._learned.codebooks import Book
from tensorflow_bhe._learned.grades import (
    MOST_GRADES,
    SLACK,
    Grade,
    Grader,
    Grading,
    Spectrum,
    ladder,
)
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.speed import Option, lookup_time, quickest
from tensorflow_bhe._learned.sums import beam_for, improve, learn_chain
from tensorflow_bhe._learned.vectors import Floats, Integers, times

# The keys that plans are tried on and that codebooks are fitted to, and the most values of each.
_TRIAL_KEYS, _TRIAL_VALUES, _FITTED_KEYS, _FITTED_VALUES = 2**14, 2**20, 2**17, 2**23
# The multiplications for a trial, for a round of fitting, and for the codes of all keys.
_TRIAL_WORK, _ROUND_WORK, _FINAL_WORK = 2e9, 8e9, 4e10
_ROUNDS = 3
# The error that a plan may add to be simpler, and what it may add besides to be much quicker. From
# so many bits a value on, there is too little lead over rounding for the second.
_FOR_FEW_GRADES, _FOR_SPEED, _WORTH_AN_ERROR, _BITS_TO_BE_EXACTING = 0.02, 0.06, 1.3, 1.6
# Codebooks stay in float32, which trains and is read sooner, if it takes this share of the budget.
FOR_FLOATS = 0.01


@dataclass(frozen=True)
class CellPlan:
    grading: Grading
    loss: float
    time: float


class CellPlanner:
    """`base` has any levels. With those, all of the population is to own cells."""

    def __init__(
        self,
        space: Space,
        population: Population,
        base: Layout,
        budget: int,
        seed: int,
        target: str,
    ) -> None:
        self._space, self._population, self._base = space, population, base
        self.budget, self._seed, self._target = budget, seed, target
        size = min(_TRIAL_KEYS, max(_TRIAL_VALUES // base.width, 2048))
        self._sample = sample = population.sample(size, seed)
        points = sample.points(space)
        chain = learn_chain(points, base.width, self._room, seed)
        self._books, self._stored = chain.books, [as_stored(x, space) for x in chain.books]
        rows = sample.read(np.arange(len(sample.weights)))
        outside = np.maximum(space.squares(rows, sample.groups) - chain.distances[0], 0)
        outside *= len(space.wide.basis) < base.width
        spectra = {}
        for depth, (left, own) in chain.residuals.items():
            found = times(points.values[own] - left, space.wide.basis)
            keys = points.counts[own].sum()
            size_left = max(self._room / keys - depth, 1)
            weights = (points.weights * points.counts)[own]
            spectra[depth] = self._spectrum(rows[own] - found, weights, own, keys, size_left)
        self.grader = Grader(points, chain, outside, spectra, base.width, base.tag_bits / 8)

    @property
    def _room(self) -> int:
        return self.budget - self._base.bytes

    @property
    def _hashed(self) -> bool | None:
        return True if self._base.words or not self._base.numbered else None

    def size_at(self, price: float) -> float:
        """Of the best plan, if a byte must lower the loss by `price`."""
        return self._size_of(self.grader.best(price, MOST_GRADES, self._hashed, False, True))

    def _spectrum(
        self, left: Floats, weights: Floats, own: Integers, keys: float, size: float
    ) -> Spectrum:
        """In the axes that do best with about `size` bytes for each of the `keys`."""
        space, width, groups = self._space, self._base.width, self._sample.groups[own]
        pooled, left = space.pooled(weights, groups), left.astype(float)
        real = weights @ space.squares(left, groups) + 1e-300
        plain = weights @ np.square(left) * np.diagonal(pooled)
        made = Spectrum(0, plain, 0, plain.sum() / real)
        options = [(float(made.left(size)), made)]
        ranks = [x for x in ladder(width) if x * width <= self._room / 2]
        if ranks and width > 1:
            _, inward, metric = space.axes(ranks[-1], pooled)
            variances = weights @ np.square(left @ inward) * metric
            total = weights @ (left @ pooled * left).sum(axis=1) + 1e-300
            for rank in ranks:
                outside = max(1 - variances[:rank].sum() / total, 0) * (rank < width)
                made = Spectrum(rank, variances[:rank], outside, total / real)
                options.append((1.03 * float(made.left(max(size - rank * width / keys, 0))), made))
        return min(options, key=lambda option: option[0])[1]

    def _size_of(self, grading: Grading, floats: bool = False) -> float:
        layout, rooms = outline(replace(self._base, floats=floats), grading, self._stored)
        return layout.bytes + sum(rooms)

    def _time_of(self, grading: Grading) -> float:
        return lookup_time(outline(self._base, grading, self._stored)[0], self._target)

    def _tried(self, grading: Grading) -> CellPlan:
        cells = Cells(self._space, self._sample, self._base, self.budget, self._seed)
        cells.run(
            grading, self._stored, self._beam(grading, len(self._sample.weights), _TRIAL_WORK)
        )
        return CellPlan(grading, cells.loss(), lookup_time(cells.layout, self._target))

    def _beam(self, grading: Grading, most_keys: int, work: float) -> int:
        readers = [
            sum(min(x.keys, most_keys) for x in grading.grades if x.books > number)
            for number in range(grading.books)
        ]
        return beam_for(self._books[: grading.books], readers, work)

    def best(self) -> CellPlan | None:
        """None if nothing fits."""
        base, keys = self._base, self.grader.keys
        hashed = self._hashed
        found = self.grader.gradings(self._size_of, self.budget, hashed, bool(base.words))
        fitting = [x for x in dict.fromkeys(found) if self._size_of(x) <= self.budget + 1]
        options = [Option(self.grader.loss(x), self._time_of(x), x) for x in fitting]
        whole, finalists = self.grader.total, []
        share = _FOR_SPEED if 8 * self._room < _BITS_TO_BE_EXACTING * keys * base.width else 0
        if options:
            best, quick = (
                quickest(options, each, whole)
                for each in (_FOR_FEW_GRADES, share + _FOR_FEW_GRADES)
            )
            finalists = [best.choice, *[quick.choice] * (quick.time < best.time / _WORTH_AN_ERROR)]
        # What is foretold of values is rough, so the best plan without any is tried if it is near.
        if sums := [x for x in options if not x.choice.grades[-1].values]:
            near = quickest(sums, _FOR_FEW_GRADES, whole)
            finalists += [near.choice] * (near.loss < 1.2 * best.loss)
        finalists = list(dict.fromkeys(finalists))
        # The plainest plan is always tried, so that no result loses to it.
        even = Grading((Grade(keys, 0, 1e-9),), bool(hashed))
        if (size := (self.budget - self._size_of(even)) / (keys * SLACK**even.hashed)) > 0.5:
            even = replace(even, grades=(Grade(keys, 0, size),))
            foretold = min((option.loss for option in options), default=np.inf)
            is_known = any(
                len(x.grades) == 1 and x.grades[0].keys == keys and not x.books + x.axes
                for x in finalists
            )
            if not is_known and (size >= base.width / 8 or self.grader.loss(even) < 1.5 * foretold):
                finalists.append(even)
        if not finalists:
            return None
        # With few bytes for each key, what is foretold is too rough to weigh against levels.
        if len(finalists) == 1 and not finalists[0].books and self._room > 6 * keys:
            return CellPlan(
                finalists[0], self.grader.loss(finalists[0]), self._time_of(finalists[0])
            )
        plans = map(self._tried, finalists)
        return quickest([Option(x.loss, x.time, x) for x in plans], share, whole).choice

    def encode(self, plan: CellPlan, make: functools.partial[Cells]) -> Cells:
        """`make` takes the arguments of `Cells` up to the seed."""
        grading, space, base = plan.grading, self._space, self._base
        books = self._books[: grading.books]
        if books:
            size = min(_FITTED_KEYS, _FITTED_VALUES // base.width)
            sample = self._population.sample(size, self._seed)
            cells = Cells(space, sample, base, self.budget, self._seed)
            cells.run(grading, self._stored, 1, ends=False)
            points, beam = sample.points(space), self._beam(grading, size, _ROUND_WORK)
            for _ in range(_ROUNDS):
                improve(books, points, cells.depths, beam)
        stored: list[Book] = [as_stored(book, space) for book in books]
        more = self._size_of(grading, True) - self._size_of(grading)
        if not base.words and more <= FOR_FLOATS * self.budget:
            base, grading = replace(base, floats=True), self._within(grading)
        cells = make(space, self._population, base, self.budget, self._seed)
        cells.run(grading, stored, self._beam(grading, self.grader.keys, _FINAL_WORK))
        return cells

    def _within(self, grading: Grading) -> Grading:
        """With room for floats. Values make room by themselves."""
        *earlier, last = grading.grades
        while not last.values and self._size_of(grading, True) > self.budget and last.keys > 1:
            last = replace(last, keys=int(last.keys * 0.99))
            grading = replace(grading, grades=(*earlier, last))
        return grading
