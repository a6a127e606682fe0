"""Puts keys through the grades of a plan: all of them, or a sample that stands for them."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorflow_bhe._learned.codebooks import Book, nearest_sums
from tensorflow_bhe._learned.decoding import values_of
from tensorflow_bhe._learned.grades import Grade, Grading
from tensorflow_bhe._learned.layout import CELLS_PER_MARK, CELLS_PER_START, Layout, Stage
from tensorflow_bhe._learned.lookup import Bytes
from tensorflow_bhe._learned.packing import Weights, rounded
from tensorflow_bhe._learned.shifts import Shifts
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.sums import Points
from tensorflow_bhe._learned.values import fit_values
from tensorflow_bhe._learned.vectors import Floats, Integers, chunks, thin, times

# The values that a stage is fitted to, and the most that get the slow search.
_VALUES_SAMPLE, _THOROUGH_VALUES = 2**21, 2**20
# With fewer bits for each value, a clipped one adds too little error to be worth a search.
_BITS_FOR_PEAKS = 4


@dataclass(frozen=True)
class Population:
    # From places among these keys to what is left to code of their vectors.
    read: Callable[[Integers], Floats]
    weights: Floats
    groups: Integers
    # How many keys each stands for, if they are a sample.
    counts: Floats | None = None

    def sample(self, size: int, seed: int) -> "Population":
        chosen, chances = thin(self.weights, size, np.random.default_rng(seed))
        # Those that were sure to be drawn stand for themselves alone.
        counts, drawn = 1 / chances, chances < 1
        counts[drawn] *= (len(self.weights) - np.count_nonzero(~drawn)) / (counts[drawn].sum() or 1)
        rows = self.read(chosen)
        return Population(rows.__getitem__, self.weights[chosen], self.groups[chosen], counts)

    def points(self, space: Space) -> Points:
        """Of a sample."""
        assert self.counts is not None
        values = space.wide.of_differences(self.read(np.arange(len(self.weights))), self.groups)
        return Points(
            values, self.weights.astype(float), self.groups, self.counts, space.wide.metrics
        )


def _runs(books: Sequence[Book]) -> Iterator[tuple[int, int, int]]:
    """The number, the rows and the span of each run of codebooks of one shape."""
    for (rows, span), run in itertools.groupby(book.values.shape for book in books):
        yield len(list(run)), rows, span


def outline(base: Layout, grading: Grading, books: Sequence[Book]) -> tuple[Layout, list[float]]:
    """The layout, whose stages of values have no bytes yet, and the bytes that each is to get."""
    owners = grading.grades[0].keys if grading.hashed and grading.grades else 0
    layout = replace(base, owners=owners, axes=grading.axes)
    stages, rooms, depth, keys, cells = [], [], 0, owners or base.keys, layout.cells
    for grade in grading.grades:
        if marked := grade.keys < keys and not grade.is_prefix:
            keys = cells = grade.keys
        if grade.values:
            stages.append(Stage(cells, 0, marked=marked))
            rooms.append(cells * grade.values)
            continue
        for size, rows, span in _runs(books[depth : grade.books]):
            count = grade.keys if grade.is_prefix else cells
            stages.append(Stage(count, size, 0, marked, rows, span))
            marked = False
        depth = grade.books
    return replace(layout, stages=tuple(stages)), rooms


@dataclass
class _Coded:
    stage: Stage
    # Its keys' places in the population, ascending, and their rows in the stage's codes.
    members: Integers
    rows: Integers
    codes: Any
    # From codes to what they add to the vectors.
    decode: Callable[[Any], Floats]
    floats: Weights


class Cells:
    """`number` gives the cells of the keys that the perfect hash is for."""

    def __init__(
        self,
        space: Space,
        population: Population,
        base: Layout,
        budget: int,
        seed: int,
        number: Callable[[Integers], Integers] | None = None,
        advance: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._space, self._keys, self._base, self._budget = space, population, base, budget
        self._seed, self._number, self._advance = seed, number, advance
        size = len(population.weights)
        self._members: Integers = np.arange(size, dtype=np.int32)
        self._cells: Integers = self._ranks(self._members)
        # The weighted squared error of each key, and the codebooks that it reads.
        self.errors, self.depths = np.empty(size, np.float32), np.zeros(size, np.uint8)
        self._coded: list[_Coded] = []
        self._index: Weights = {}
        self._is_marked = False
        # What has been taken off all vectors, besides what the population leaves out.
        self.center = np.zeros(space.vectors.width, np.float32)
        for chosen in self._chunks(self._members):
            self._note(chosen, population.read(chosen))

    def _chunks(self, members: Integers) -> Iterator[Integers]:
        return (members[places] for places in chunks(len(members), len(self.center)))

    def _note(self, chosen: Integers, left: Floats) -> None:
        squares = self._space.squares(left, self._keys.groups[chosen])
        self.errors[chosen] = squares * self._keys.weights[chosen]

    def _ranks(self, members: Integers) -> Integers:
        if (counts := self._keys.counts) is None:
            return np.arange(len(members), dtype=np.int32)
        return np.asarray(counts[members].cumsum() - counts[members], np.int32)

    def _worst(self, keys: int) -> Integers:
        """Their places among the members. Of equal errors, the first."""
        errors = self.errors[self._members]
        if (counts := self._keys.counts) is None:
            return np.flatnonzero(heaviest(errors, keys)).astype(np.int32)
        order = np.argsort(-errors, kind="stable")
        return np.sort(
            order[: max(np.searchsorted(counts[self._members[order]].cumsum(), keys + 0.5), 1)]
        )

    def _narrow(self, keys: int, cells: int) -> None:
        """Marks the `keys` members with the largest errors, among so many `cells`."""
        kept = self._worst(keys)
        self._members, old = self._members[kept], self._cells[kept]
        order, self._cells = np.argsort(old, kind="stable"), np.empty_like(old)
        self._cells[order], self._is_marked = self._ranks(self._members[order]), True
        if self._keys.counts is None:
            marks = np.zeros((cells // CELLS_PER_MARK + 1, CELLS_PER_MARK), np.uint8)
            marks.flat[old] = 1
            counts = marks.sum(axis=1, dtype=np.int64)
            before, per_start = counts.cumsum() - counts, CELLS_PER_START // CELLS_PER_MARK
            starts = before[::per_start]
            before = before - starts.repeat(per_start)[: len(before)]
            number, packed = len(self._coded), np.packbits(marks, 1, "little")
            self._index |= {f"marks_{number}": np.c_[packed, before], f"starts_{number}": starts}

    def _left(self, chosen: Integers) -> Floats:
        left = self._keys.read(chosen) - self.center
        for coded in (each for each in self._coded if len(each.members)):
            places = np.minimum(coded.members.searchsorted(chosen), len(coded.members) - 1)
            if (mine := coded.members[places] == chosen).any():
                left[slice(None) if mine.all() else mine] -= coded.decode(coded.codes[places[mine]])
        return left

    def _add(self, stage: Stage, decode: Callable[[Any], Floats], floats: Weights) -> _Coded:
        members, rows = self._members, self._cells
        if stage.first or rows.max(initial=0) >= stage.count:
            mine = (rows >= stage.first) & (rows < stage.first + stage.count)
            members, rows = members[mine], rows[mine] - stage.first
        stage, self._is_marked = replace(stage, marked=self._is_marked), False
        codes = np.zeros((len(members), stage.size), np.uint8)
        return _Coded(stage, members, rows, codes, decode, floats)

    def run(self, grading: Grading, books: Sequence[Book], beam: int, ends: bool = True) -> None:
        """`books` are in the vectors' columns. Unless it `ends`, it stops before any values."""
        self.layout, rooms = outline(self._base, grading, books)
        spare = self._budget - self.layout.bytes - sum(map(int, rooms))
        keys, cells, depth = self.layout.owners or self._base.keys, self.layout.cells, 0
        if self.layout.owners:
            self._members = self._members[self._worst(keys)]
            ranks = self._ranks(self._members)
            self._cells = self._number(self._members) if self._number else ranks
        for grade in grading.grades:
            if grade.keys < keys and not grade.is_prefix:
                self._narrow(grade.keys, cells)
                keys = cells = grade.keys
            if grade.books:
                self._add_sums(books[: grade.books], depth, grade, cells, beam)
                depth = grade.books
            elif ends:
                room = int(rooms.pop(0)) + 4 * (grading.axes or len(self.center))
                self._add_values(grading.axes, cells, room + (0 if rooms else spare))
        stages = tuple(coded.stage for coded in self._coded)
        has_values = any(stage.bits for stage in stages)
        self.layout = replace(self.layout, stages=stages, axes=grading.axes * has_values)

    def _add_sums(
        self, books: Sequence[Book], first: int, grade: Grade, cells: int, beam: int
    ) -> None:
        """The members' earlier bytes are chosen again, now that more will follow."""
        width, wide = len(self.center), self._space.wide
        for size, rows, span in _runs(books[first:]):
            own, first = books[first : first + size], first + size
            floats = {"codebooks": np.vstack([x.values for x in own])}
            floats |= {"basis": np.vstack([x.basis for x in own])} if span < width else {}
            stage = Stage(grade.keys if grade.is_prefix else cells, size, rows=rows, span=span)
            decode = functools.partial(_sum_of_rows, [book.rows() for book in own])
            self._coded.append(self._add(stage, decode, floats))
        inner = [wide.book_within(book) for book in books]
        for chosen in self._chunks(members := self._coded[-1].members):
            left, groups = self._keys.read(chosen), self._keys.groups[chosen]
            codes, _ = nearest_sums(
                wide.of_differences(left, groups), groups, wide.metrics, inner, beam
            )
            for coded in self._coded:
                mine, codes = np.hsplit(codes, [coded.stage.size])
                coded.codes[coded.members.searchsorted(chosen)] = mine
                left = left - coded.decode(mine)
            self._note(chosen, left)
            self._advance(len(chosen))
        self.depths[members] = len(books)

    def _add_shifts(self, shifts: Shifts) -> None:
        book = shifts.book
        floats = {"codebooks": book.values, "basis": book.basis}
        coded = self._add(shifts.stage, functools.partial(_sum_of_rows, [book.rows()]), floats)
        for places in chunks(len(coded.members), len(self.center)):
            left = self._left(chosen := coded.members[places])
            coded.codes[places], found = shifts.encode(left)
            self._note(chosen, left - found)
        self._coded.append(coded)

    def _peaks(self, points_of: Callable[[Integers], Floats]) -> Integers:
        """The places of the members that hold a coordinate's least or largest value.

        A sample needs them, since a stage clips what lies beyond the values that it was fitted to.
        """
        peaks, reaches = np.zeros(1, np.int64), np.full(1, -np.inf)
        for places in chunks(len(self._members), len(self.center)):
            points = points_of(places)
            own = np.r_[points.max(axis=0), -points.min(axis=0)]
            holders = places[np.r_[points.argmax(axis=0), points.argmin(axis=0)]]
            peaks, reaches = np.where(own > reaches, holders, peaks), np.maximum(own, reaches)
        return peaks

    def _add_values(self, axes: int, cells: int, room: int) -> None:
        pooled = self._space.pooled(self._keys.weights, self._keys.groups)
        basis, inward, metric = self._space.axes(axes, pooled)

        def turned(rows: Floats, matrix: Floats) -> Floats:
            return times(rows, matrix) if axes else rows

        def points_of(places: Integers) -> Floats:
            return turned(self._left(self._members[places]), inward)

        weights = self._keys.weights[self._members]
        weights = (
            weights if self._keys.counts is None else weights * self._keys.counts[self._members]
        )
        size = max(_VALUES_SAMPLE // len(self.center), 1024)
        is_fine = 8 * room > _BITS_FOR_PEAKS * cells * len(metric)
        peaks = self._peaks(points_of) if is_fine and len(weights) > size else ()
        drawn, chances = thin(weights, size, np.random.default_rng(self._seed), peaks)
        points = points_of(drawn)
        is_everyone = len(self._members) == len(self.errors) and not self._base.words
        # A stage of codebooks reads the vectors' own columns, and comes before any values.
        shiftable = not axes and len(metric) > 1 and not any(x.stage.bits for x in self._coded)
        values = fit_values(
            points,
            weights[drawn] / chances,
            metric,
            cells,
            room,
            is_everyone,
            shiftable,
            self._seed,
        )
        self.center = self.center + turned(values.center[np.newaxis], basis)[0]
        self._index |= {"axes": basis} if axes else {}
        if values.shifts:
            self._add_shifts(values.shifts)
        thorough = self._keys.counts is None and cells * len(metric) <= _THOROUGH_VALUES
        for plane in values.planes:

            def decode(codes: Any, plane: Any = plane) -> Floats:
                found = values_of([Bytes(0, plane.stage, codes)], [plane.scales])
                return turned(np.asarray(found), basis)

            coded = self._add(plane.stage, decode, {"scales": plane.scales})
            for places in chunks(len(coded.members), len(self.center)):
                left = self._left(chosen := coded.members[places])
                coded.codes[places], found = plane.encode(turned(left, inward), thorough)
                self._note(chosen, left - turned(found, basis))
                self._advance(len(chosen))
            self._coded.append(coded)

    def loss(self) -> float:
        """Of a sample."""
        assert self._keys.counts is not None
        return float(self.errors @ self._keys.counts)

    def sizes(self) -> Iterator[tuple[Integers, int]]:
        """The keys of each stage, and the bytes that each has in it."""
        return ((coded.members, coded.stage.size) for coded in self._coded)

    def weights(self) -> Weights:
        """In float32."""
        weights = dict(self._index)
        for number, coded in enumerate(self._coded):
            codes = np.zeros((coded.stage.count, coded.stage.size), np.uint8)
            codes[coded.rows], coded.codes = coded.codes, None
            weights |= {
                f"{name}_{number}": x for name, x in (coded.floats | {"codes": codes}).items()
            }
        return weights


def _sum_of_rows(books: Sequence[Floats], codes: Any) -> Floats:
    total = books[0].take(codes[:, 0], axis=0)
    for book, column in zip(books[1:], codes.T[1:], strict=True):
        total += book.take(column, axis=0)
    return np.asarray(total)


def as_stored(book: Book, space: Space) -> Book:
    """From the coordinates of `space.wide` to the vectors' columns, and rounded to int8."""
    basis = book.basis.astype(float) @ space.wide.basis
    if len(basis) == space.vectors.width:
        return Book(rounded(book.values @ basis, 0), np.eye(len(basis), dtype=np.float32))
    lengths = np.maximum(np.linalg.norm(basis, axis=1), 1e-300)
    return Book(rounded(book.values * lengths, 0), rounded(basis / lengths[:, np.newaxis], 1))


def heaviest(weights: Floats, count: int) -> Any:
    """A mask. Of equal weights, the first ones."""
    if count <= 0 or count >= len(weights):
        return np.full(len(weights), count > 0)
    bar = np.partition(weights, -count)[-count]
    chosen = weights > bar
    chosen[np.flatnonzero(weights == bar)[: count - np.count_nonzero(chosen)]] = True
    return chosen
