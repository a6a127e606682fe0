"""Searches for the layout that loses least in a budget, by trying layouts on a sample."""

import bisect
import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorflow_bhe._learned.coder import Coder, Population
from tensorflow_bhe._learned.layout import MAX_LEVELS, Layout
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.vectors import Floats, thin
from tensorflow_bhe._ops.native import core

# Each pass slows every lookup, so it must lower the loss by this much. A level is one, and so is
# the basis; a slice takes about half as long.
_PRICE_OF_A_PASS = 1.04
# Beyond this, more words no longer help a level.
_MOST_BITS_A_LEVEL = 24
_WORD_BYTES = 8
_STEPS = 2


@dataclass(frozen=True)
class _Plan:
    rank: int
    rows: int
    levels: int
    # The bits by which the codes outnumber the rows, at the first level and at the others.
    first_spare_bits: int = 0
    later_spare_bits: int = 0
    # The first level's words, over those of a later one.
    first_share: float = 1
    # The most of the budget that cells may take.
    own_share: float = 0
    slices: int = 1


def _ladder(highest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12 and so on, and `highest`."""
    rungs = {base << power for base in (1, 3) for power in range(highest.bit_length())}
    return sorted({rung for rung in rungs if rung < highest} | {highest})


def _choices(width: int) -> dict[str, list[Any]]:
    return {
        "slices": sorted({-(-width // size) for size in range(1, width + 1)} | {*_ladder(width)}),
        "own_share": [1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 7 / 8, 1],
        "rank": _ladder(width),
        "levels": list(range(MAX_LEVELS + 1)),
        "rows": [2**bits for bits in range(1, core.MAX_CODEBOOK_ROWS.bit_length())],
        "first_spare_bits": list(range(6)),
        "later_spare_bits": list(range(4)),
        "first_share": [1 / 2, 1, 2],
    }


def _with_owners(layout: Layout, plan: _Plan, budget: int) -> Layout:
    """As many cells as fit in the plan's share of what `layout` leaves of the budget."""
    slices = min(plan.slices, plan.rank)
    layout = replace(layout, rank=-(-plan.rank // slices) * slices)
    room = max(budget - layout.bytes, 0) * plan.own_share
    limit = layout.bytes + room
    # The slices' codebooks take at most a quarter of that.
    rows = int(min(core.MAX_CODEBOOK_ROWS, max(room / 4 / (4 * layout.rank), 2), layout.keys + 1))
    layout = replace(layout, slices=slices, slice_rows=rows)

    def size(owners: int) -> int:
        return replace(layout, owners=owners).bytes

    if size(layout.keys) <= limit:  # That may need no tags, and so fit where fewer do not.
        return replace(layout, owners=layout.keys)
    owners = bisect.bisect_right(range(1, layout.keys), limit, key=size)
    return replace(layout, owners=owners, slice_rows=min(rows, owners + 1))


def _layout_of(plan: _Plan, table: Layout, budget: int) -> Layout | None:
    """None if the plan does not fit."""
    spare_bits = [plan.first_spare_bits, *[plan.later_spare_bits] * MAX_LEVELS][: plan.levels]
    bits = (plan.rows.bit_length() - 1 + spare for spare in spare_bits)
    layout = replace(
        table,
        rank=plan.rank,
        has_basis=True,
        words=(1,) * plan.levels,
        code_bits=tuple(min(max(x, core.MIN_CODE_BITS), core.MAX_CODE_BITS) for x in bits),
        rows=plan.rows if plan.levels else 0,
    )
    if plan.own_share:
        layout = _with_owners(layout, plan, budget)
        if not layout.owners:
            return None
    elif not plan.levels:
        return None
    elif (plain := replace(layout, rank=table.width, has_basis=False)).bytes <= layout.bytes:
        layout = plain
    if layout.bytes > budget:
        return None
    shares = np.array([plan.first_share, *[1] * MAX_LEVELS][: plan.levels])
    more = (budget - layout.bytes) // _WORD_BYTES * shares // max(shares.sum(), 1 / 2)
    most = table.keys * _MOST_BITS_A_LEVEL // (8 * _WORD_BYTES)
    return replace(layout, words=tuple(1 + min(int(each), most) for each in more))


class _Trials:
    """Tries layouts on pages of keys that share words, drawn so that heavy keys are among them."""

    def __init__(self, space: Space, budget: int, sample_size: int, seed: int) -> None:
        self._space, self._seed = space, seed
        random = np.random.default_rng(seed)
        keys = len(space.weights)
        # A page has a few words, so that few of them reach into the next page.
        page_size = min(max(16, keys * 4 * _WORD_BYTES // budget), sample_size // 16)
        num_pages = -(-keys // page_size)
        pages = random.integers(num_pages, size=keys, dtype=np.int32)
        weights = np.bincount(pages, space.weights, num_pages).astype(float)
        drawn, chances = thin(weights, sample_size // page_size, random)
        # Pages of like chance lie side by side, since their weights are scaled alike.
        order = np.argsort(chances, kind="stable")
        ranks = np.full(num_pages, -1, np.int32)
        ranks[drawn[order]] = np.arange(len(drawn))
        chosen = np.flatnonzero((ranks >= 0)[pages])
        ranks = ranks[pages[chosen]]
        self._share = len(drawn) / num_pages
        # Where each key's place is at each level, from 0 to 1.
        self._spots = random.random((MAX_LEVELS, len(chosen)))
        if self._share < 1:
            self._spots = (ranks + self._spots) / len(drawn)
        self._salts = random.integers(-(2**31), 2**31, self._spots.shape, np.int32)
        self._weights = (space.weights[chosen] / chances[order][ranks]).astype(np.float32)
        self._groups, self._vectors = space.groups[chosen], space.vectors.read(chosen)
        # About how many of the table's keys are heavier than each of these.
        descending = np.argsort(-space.weights[chosen], kind="stable")
        stands_for = 1 / chances[order][ranks][descending]
        self._heavier = np.empty(len(chosen))
        self._heavier[descending] = (np.cumsum(stands_for) - stands_for) * keys / stands_for.sum()
        self.results: dict[Layout, tuple[float, Floats]] = {}

    def score(self, layout: Layout | None) -> float:
        if layout is None:
            return math.inf
        if layout not in self.results:
            self.results[layout] = self._try(layout)
        return self.results[layout][0]

    def _try(self, layout: Layout) -> tuple[float, Floats]:
        subspace = self._space.subspace(layout.rank)
        targets = subspace.coordinates(self._vectors, self._groups)

        def readers(level: int) -> tuple[int, Any, Any]:
            words = max(round(layout.words[level] * self._share), 1)
            places = self._spots[level] * (words * core.PLACES_PER_WORD)
            return words, places.astype(np.int64), self._salts[level]

        owns = self._heavier < layout.owners
        members = Population(self._weights, self._groups, owns, targets.__getitem__, readers)
        coder = Coder(layout, subspace, members, self._seed)
        for level in range(len(layout.words)):
            coder.start_level(level)
            for _ in range(_STEPS):
                coder.improve_level(level)
        if layout.slices:
            # Codebooks that had seen all of a sample would seem better than they will be.
            sampled = int(owns.sum())
            coder.learn_slices(sampled if self._share == 1 else sampled // 3 + 8, _STEPS)
        passes = len(layout.words) + layout.has_basis + layout.slices / 2
        return coder.loss() * _PRICE_OF_A_PASS**passes, coder.codebooks


def _first_guesses(space: Space, budget: int) -> list[_Plan]:
    """One without cells, and one with."""
    width, keys = space.vectors.width, len(space.weights)
    bits = 8 * budget / keys
    # More bits reach weaker directions.
    floor = space.strengths[0] * max(2.0 ** (-2 - bits / 4), 1e-4)
    ranks = [rank for rank in _ladder(width) if 4 * rank * width <= budget / 4] or [1]
    rank = next((rank for rank in ranks if rank >= (space.strengths > floor).sum()), ranks[-1])
    levels = min(max(round(bits / 5), 1), MAX_LEVELS)
    rows = min(max(int(budget / 8 / (4 * rank * levels)), 2), core.MAX_CODEBOOK_ROWS)
    shared = _Plan(rank, 1 << rows.bit_length() - 1, levels)
    # Cells for all keys if the budget allows, or else for the heaviest.
    spare = (bits * 3 / 4 - (0 if space.vectors.default is None else 12)) / 8
    slices = [x for x in _choices(width)["slices"] if x <= (spare if spare >= 1 else rank / 4)]
    owning = replace(shared, levels=min(levels, 2), slices=max(slices, default=1))
    return [shared, replace(owning, own_share=1 if spare >= 1 else 1 / 4)]


def best_layout(space: Space, budget: int, sample_size: int, seed: int) -> tuple[Layout, Floats]:
    """Also gives the codebooks that its levels had in the trial."""
    table = space.vectors.layout
    if table.of_values(32).bytes <= budget:
        return table.of_values(32), np.zeros(0)
    if not space.varies or table.smallest().bytes > budget:
        return table.constant(), np.zeros(0)
    trials = _Trials(space, budget, sample_size, seed)

    def score(plan: _Plan) -> float:
        return trials.score(_layout_of(plan, table, budget))

    def climb(plan: _Plan) -> _Plan:
        for name, choices in _choices(table.width).items():
            if name in ("slices", "own_share") and not plan.own_share:
                continue
            start, at = plan, choices.index(getattr(plan, name))
            for rungs in (choices[at + 1 :], choices[:at][::-1]):
                for rung in rungs if plan == start else ():
                    other = replace(plan, **{name: rung})
                    if score(other) > score(plan):
                        break
                    plan = other if score(other) < score(plan) else plan
        return plan

    guesses = [*_first_guesses(space, budget), _Plan(1, 2, 1)]
    plans = [climb(each) for each in guesses[:2] if score(each) < 2 * min(map(score, guesses))]
    climb(min([*plans, guesses[2]], key=score))
    if not trials.results:
        trials.score(table.smallest())
    layout = min(trials.results, key=trials.score)
    if table.of_values(8).bytes <= budget and space.rounding_loss(256) < trials.score(layout):
        return table.of_values(8), np.zeros(0)
    return layout, trials.results[layout][1]
