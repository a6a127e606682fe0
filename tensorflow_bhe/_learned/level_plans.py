"""Searches for the levels that lose least in a budget, by trying layouts on a sample."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorflow_bhe._learned.cell_plans import FOR_FLOATS
from tensorflow_bhe._learned.cells import Population
from tensorflow_bhe._learned.grades import SLACK, Grader, ladder
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.levels import Levels, Readers
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.vectors import Floats, by_group, thin
from tensorflow_bhe._ops.native import core

# Each level slows every lookup, so it must lower the loss by this share.
_PRICE_OF_A_LEVEL = 0.015
# A key reads no more bits of a level than this, and the words of all levels have int32 places.
_MOST_BITS_A_LEVEL, _MOST_WORDS = 24, 2**25
_WORD_BYTES = 8
_SAMPLE_SIZE, _STEPS = 2**14, 2


@dataclass(frozen=True)
class LevelPlan:
    # It has no stages yet, but has left room for those of its owners.
    layout: Layout
    loss: float
    codebooks: Floats
    # About what share of an owner's error the stages will leave.
    left: float


@dataclass(frozen=True)
class _Knobs:
    rank: int
    rows: int
    levels: int
    # The bits by which the codes outnumber the rows, at the first level and at the others.
    first_spare_bits: int = 0
    later_spare_bits: int = 0
    # The first level's words, over those of a later one.
    first_share: float = 1
    # The share of the budget that cells take, and the mean bytes of a cell.
    own_share: float = 0
    own_bytes: int = 2


def _choices(width: int) -> dict[str, list[Any]]:
    return {
        "own_share": [0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4],
        "own_bytes": list(ladder(2 * width)),
        "rank": list(ladder(width)),
        "levels": list(range(1, core.MAX_LEVELS + 1)),
        "rows": [2**bits for bits in range(1, core.MAX_CODEBOOK_ROWS.bit_length())],
        "first_spare_bits": list(range(8)),
        "later_spare_bits": list(range(4)),
        "first_share": [1 / 2, 1, 2, 4],
    }


def _layout_of(
    knobs: _Knobs, base: Layout, budget: int, max_strays: float
) -> tuple[Layout, int] | None:
    """Also the bytes that are left for stages. None if it does not fit."""
    spare_bits = [knobs.first_spare_bits, *[knobs.later_spare_bits] * (knobs.levels - 1)]
    bits = [max(knobs.rows.bit_length() - 1 + spare, core.MIN_CODE_BITS) for spare in spare_bits]
    layout = replace(base, rank=knobs.rank, rows=knobs.rows, words=(1,) * knobs.levels)
    layout = replace(layout, code_bits=tuple(min(x, core.MAX_CODE_BITS) for x in bits))
    if (whole := replace(layout, rank=base.width)).bytes <= layout.bytes:
        layout = whole
    if (floats := replace(layout, floats=True)).bytes - layout.bytes <= FOR_FLOATS * budget / 2:
        layout = layout if knobs.own_share else floats
    room = int((budget - layout.bytes) * knobs.own_share)
    books = min(room / 4, core.MAX_CODEBOOK_ROWS * knobs.rank * knobs.own_bytes) + 8 * base.width
    owners = int((room - books) / (SLACK * (knobs.own_bytes + base.tag_bits / 8) + 0.4))
    if knobs.own_share and not 0 < owners < base.keys:
        return None
    limit, layout = layout.bytes + room, replace(layout, owners=owners if knobs.own_share else 0)
    while layout.stray_bound > max_strays:
        if layout.rows > max(knobs.rows * 0.8, 2) and layout.stray_bound < 1.25 * max_strays:
            layout = replace(layout, rows=layout.rows - 1)
        elif layout.code_bits[0] < core.MAX_CODE_BITS:
            layout = replace(layout, code_bits=(layout.code_bits[0] + 1, *layout.code_bits[1:]))
        else:
            return None
    if limit > budget:
        return None
    shares = np.array([knobs.first_share, *[1] * (knobs.levels - 1)])
    more = (budget - limit) // _WORD_BYTES * shares // shares.sum()
    if more.max() > min(base.keys * _MOST_BITS_A_LEVEL // (8 * _WORD_BYTES) + 1, _MOST_WORDS):
        return None
    return replace(layout, words=tuple(1 + int(each) for each in more)), limit - layout.bytes


class _Trials:
    """Tries layouts on pages of keys that share words, drawn so that heavy keys are among them."""

    def __init__(self, space: Space, budget: int, grader: Grader, seed: int) -> None:
        self._space, self._grader, self._seed = space, grader, seed
        random = np.random.default_rng(seed)
        keys = len(space.weights)
        # A page has a few words, so that few of them reach into the next page.
        page_size = min(max(16, keys * 4 * _WORD_BYTES // budget), _SAMPLE_SIZE // 16)
        num_pages = -(-keys // page_size)
        pages = random.integers(num_pages, size=keys, dtype=np.int32)
        weights = np.bincount(pages, space.weights, num_pages).astype(float)
        drawn, chances = thin(weights, _SAMPLE_SIZE // page_size, random)
        # Pages of like chance lie side by side, since their weights are scaled alike.
        order = np.argsort(chances, kind="stable")
        ranks = np.full(num_pages, -1, np.int32)
        ranks[drawn[order]] = np.arange(len(drawn))
        chosen = np.flatnonzero((ranks >= 0)[pages])
        ranks = ranks[pages[chosen]]
        self._share = len(drawn) / num_pages
        # Where each key's place is at each level, from 0 to 1.
        self._spots = random.random((core.MAX_LEVELS, len(chosen)))
        if self._share < 1:
            self._spots = (ranks + self._spots) / len(drawn)
        self._salts = random.integers(2**16, size=self._spots.shape)
        self._weights = (space.weights[chosen] / chances[order][ranks]).astype(np.float32)
        self._groups, self._vectors = space.groups[chosen], space.differences(chosen)
        self._squares = space.squares(self._vectors, self._groups)
        # So that the sample's loss without any code is that of the whole table.
        self._weights /= np.float32(self._weights @ self._squares / grader.total or 1)
        # About how many of the table's keys are heavier than each of these.
        descending = np.argsort(-space.weights[chosen], kind="stable")
        stands_for = 1 / chances[order][ranks][descending]
        self._heavier = np.empty(len(chosen))
        self._heavier[descending] = (np.cumsum(stands_for) - stands_for) * keys / stands_for.sum()
        self.results: dict[Layout, LevelPlan] = {}

    def score(self, layout: Layout, room: int) -> float:
        if layout not in self.results:
            self.results[layout] = self._try(layout, room)
        return _priced(self.results[layout])

    def _try(self, layout: Layout, room: int) -> LevelPlan:
        subspace = self._space.subspace(layout.rank)
        targets = subspace.of_differences(self._vectors, self._groups)

        def readers(level: int) -> Readers:
            words = max(round(layout.words[level] * self._share), 1)
            places = self._spots[level] * (words * core.PLACES_PER_WORD)
            return Readers(words, places.astype(np.int64), self._salts[level])

        owns = self._heavier < layout.owners
        left = self._grader.share_left(layout.owners, room / SLACK) if layout.owners else 1
        weights = np.where(owns, np.float32(left), 1) * self._weights
        keys = Population(targets.__getitem__, weights, self._groups)
        levels = Levels(layout, subspace, keys, owns, readers, self._seed)
        within = (targets * by_group(targets, subspace.metrics, self._groups)).sum(axis=1)
        outside = weights @ (self._squares - within)
        for level in range(len(layout.words)):
            levels.start(level)
            for _ in range(_STEPS):
                levels.improve(level)
        return LevelPlan(layout, levels.loss() + max(float(outside), 0), levels.codebooks, left)


def _priced(plan: LevelPlan) -> float:
    return plan.loss + _PRICE_OF_A_LEVEL * len(plan.layout.words) * min(
        plan.loss, abs(1 - plan.loss)
    )


def _first_guess(space: Space, budget: int, max_strays: float) -> _Knobs:
    width, keys = space.vectors.width, len(space.weights)
    bits = 8 * budget / keys
    # More bits reach weaker directions.
    floor = space.strengths[0] * max(2.0 ** (-2 - bits / 4), 1e-4)
    ranks = [rank for rank in ladder(width) if rank * width <= budget / 8] or [1]
    rank = next((rank for rank in ranks if rank >= (space.strengths > floor).sum()), ranks[-1])
    levels = min(max(round(bits / 5), 1), core.MAX_LEVELS)
    most = 2**core.MAX_CODE_BITS * (1 if space.vectors.default is None else max_strays)
    rows = int(max(min(budget / 16 / (rank * levels), core.MAX_CODEBOOK_ROWS, most), 2))
    return _Knobs(rank, 1 << rows.bit_length() - 1, levels)


def best_levels(
    space: Space, base: Layout, budget: int, grader: Grader, seed: int, max_strays: float
) -> LevelPlan | None:
    """`grader` tells what cells would do for the heaviest keys."""
    trials = _Trials(space, budget, grader, seed)

    def score(knobs: _Knobs) -> float:
        made = _layout_of(knobs, base, budget, max_strays)
        return trials.score(*made) if made else math.inf

    def climb(knobs: _Knobs) -> _Knobs:
        for name, choices in _choices(base.width).items():
            start, at = knobs, choices.index(getattr(knobs, name))
            for rungs in (choices[at + 1 :], choices[:at][::-1]):
                for rung in rungs if knobs == start else ():
                    other = replace(knobs, **{name: rung})
                    if score(other) > score(knobs):
                        break
                    knobs = other if score(other) < score(knobs) else knobs
        return knobs

    guess = _first_guess(space, budget, max_strays)
    size = next(x for x in ladder(2 * base.width) if x >= guess.rank / 2)
    guesses = [guess, replace(guess, own_share=1 / 4, own_bytes=size)]
    best = min(guesses, key=score)
    climb(climb(best if score(best) < math.inf else _Knobs(1, 2, 1)))
    return min(trials.results.values(), key=_priced, default=None)
