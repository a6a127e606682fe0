"""Plans the codes of all of a model's tables, and joins those that gain by sharing codebooks."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tensorflow_bhe._learned.budget import divide
from tensorflow_bhe._learned.cell_plans import CellPlanner
from tensorflow_bhe._learned.encode import Codes, Plan, Progress, Settings, learn_codes, planner_of
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.vectors import MAX_KEYS, Floats, Importance, Integers, Vectors

# With so many bytes for each column, a table's own codebooks cost it little.
_BYTES_TO_STAND_ALONE = 2**15
# Of more tables than this, sharing is not weighed against codebooks for each.
_MOST_COMPARED = 4
_MOST_GROUPS = 1024
# Tables whose variances are further apart than this never share.
_MOST_DOUBLINGS, _KEYS_WORTH_CODEBOOKS = 8, 1024
# The most tables whose budgets go by samples, and the share of a budget that does.
_MOST_MEASURED, _BY_SAMPLES = 8, 0.85


def _joined(spaces: Sequence[Space], settings: Settings) -> Space | None:
    """One table with the keys of all, or None if two of its keys would be the same."""
    tables, importances = [x.vectors for x in spaces], [x.importance for x in spaces]
    sizes = tuple(len(table.keys) for table in tables)
    layout, firsts = replace(tables[0].layout, members=sizes), np.cumsum([0, *sizes])
    keys = np.concatenate([x.keys + layout.shift(member) for member, x in enumerate(tables)])
    if not layout.numbered and len(np.unique(keys)) < len(keys):
        return None

    def read(places: Integers) -> Floats:
        rows = np.empty((len(places), layout.width), np.float32)
        members = firsts.searchsorted(places, "right") - 1
        for member in np.unique(members):
            rows[members == member] = tables[member].read(
                places[members == member] - firsts[member]
            )
        return rows

    counts = [len(each.metrics) for each in importances]
    starts = np.cumsum([0, *counts]).astype(np.uint16)
    importance = Importance(
        np.concatenate([each.weights for each in importances]),
        np.concatenate([x.groups + start for x, start in zip(importances, starts, strict=False)]),
        np.concatenate([each.metrics for each in importances]),
        np.concatenate([each.unknown for each in importances]),
        np.repeat(np.arange(len(counts)), counts),
    )
    default = None if layout.numbered else np.stack([table.default for table in tables])  # type: ignore[misc]
    vectors = Vectors(tables[0].name, layout.width, keys, read, default, sizes)
    return Space(vectors, importance, settings.seed, spaces[0].damping)


def _budgets(
    spaces: Sequence[Space], room: int, settings: Settings
) -> list[tuple[int, CellPlanner | None]]:
    """For a few tables it goes by what bytes gain on a sample, and then gives their planners too.

    A guess from their variances would starve a table whose rows lie in tight clusters.
    """
    shares = divide(spaces, room)
    coded = [
        number
        for number, space in enumerate(spaces)
        if space.varies and shares[number] < space.vectors.layout.of_exact_values().bytes
    ]
    if not 1 < len(coded) <= _MOST_MEASURED:
        return [(share, None) for share in shares]
    room, keys = sum(shares[x] for x in coded), sum(len(spaces[x].weights) for x in coded)
    planners = {}
    for number in coded:
        likely = max(shares[number], room * len(spaces[number].weights) // keys)
        planners[number] = planner_of(spaces[number], min(2 * likely, room), settings)
    least = np.array([spaces[x].vectors.layout.constant().bytes for x in coded])
    most = np.array([spaces[x].vectors.layout.of_exact_values().bytes for x in coded])

    def sizes_at(log_price: float) -> Floats:
        sizes = [planners[x].size_at(math.exp(log_price) / spaces[x].unit) for x in coded]
        return np.clip(sizes, least, most)

    low, high = math.log(sum(spaces[x].unit for x in coded) / room) + np.array([-45, 12])
    while high - low > 0.05:
        middle = (low + high) / 2
        low, high = (low, middle) if sizes_at(middle).sum() <= room else (middle, high)
    fewer, more = sizes_at(high), sizes_at(low)
    if fewer.sum() <= room < more.sum():
        sizes = fewer + (more - fewer) * (room - fewer.sum()) / (more.sum() - fewer.sum())
        # The samples know nothing of levels, which make use of even a few bytes.
        for number, size in zip(coded, sizes, strict=True):
            shares[number] = int(_BY_SAMPLES * size + (1 - _BY_SAMPLES) * shares[number])
    return [(share, planners.get(number)) for number, share in enumerate(shares)]


def _loss(plans: Sequence[Plan]) -> float:
    return sum(plan.loss * plan.space.unit for plan in plans)


def _alike(numbers: Sequence[int], spaces: Sequence[Space]) -> list[list[int]]:
    """Those tables, in groups whose vectors have about one mean and one spread."""
    moments: dict[int, tuple[Floats, float]] = {}
    groups: list[list[int]] = []
    for number in sorted(numbers, key=lambda each: -len(spaces[each].weights)):
        keys = len(spaces[number].weights)
        rows = spaces[number].vectors.read(np.arange(0, keys, keys // 1024 + 1)).astype(float)
        mean, variance = moments[number] = rows.mean(axis=0), float(rows.var(axis=0).sum()) + 1e-300
        for group in groups:
            their_mean, their_variance = moments[group[0]]
            square = variance + np.square(mean - their_mean).sum()
            doublings = abs(math.log2(square / their_variance))
            # Twice the bits that each value would waste, which a short table can afford.
            waste = math.log2(square / variance) + max(doublings - 3, 0)
            if doublings < _MOST_DOUBLINGS and (waste < 1 or waste * keys < _KEYS_WORTH_CODEBOOKS):
                group.append(number)
                break
        else:
            groups.append([number])
    return list(map(sorted, groups))


def _teams(
    spaces: Sequence[Space], kinds: Sequence[Hashable], room: int, settings: Settings
) -> Iterator[tuple[list[int], Space]]:
    """The tables that may gain by sharing their codes, and their space."""
    shares, candidates = divide(spaces, room), dict[Hashable, list[int]]()
    for number, (space, kind) in enumerate(zip(spaces, kinds, strict=True)):
        layout = space.vectors.layout
        is_small = shares[number] < _BYTES_TO_STAND_ALONE * layout.width
        key = (kind, layout.width, layout.numbered) if space.varies and is_small else None
        candidates.setdefault(number if key is None or kind is None else key, []).append(number)
    groups = ([x] if len(x) == 1 else _alike(x, spaces) for x in candidates.values())
    for numbers in itertools.chain.from_iterable(groups):
        own = [spaces[x] for x in numbers]
        are_exact = all(
            shares[x] >= spaces[x].vectors.layout.of_exact_values().bytes for x in numbers
        )
        keys, metrics = sum(len(x.weights) for x in own), sum(len(x.unknown) for x in own)
        can_join = len(own) > 1 and not are_exact and keys <= MAX_KEYS and metrics <= _MOST_GROUPS
        if joined := _joined(own, settings) if can_join else None:
            yield numbers, joined
        else:
            yield from (([number], spaces[number]) for number in numbers)


def learn_all(
    spaces: Sequence[Space],
    kinds: Sequence[Hashable],
    room: int,
    settings: Settings,
    progress: Callable[[Sequence[int]], Progress],
) -> Iterator[tuple[list[int], Codes]]:
    """Only tables of one kind, other than None, may share codes. Each comes with its tables."""
    teams = list(_teams(spaces, kinds, room, settings))
    budgets = _budgets([space for _, space in teams], room, settings)
    for (numbers, space), (budget, planner) in zip(teams, budgets, strict=True):
        show, own = progress(numbers), [spaces[number] for number in numbers]
        plans = [Plan(space, budget, settings, planner)]
        if (
            1 < len(own) <= _MOST_COMPARED
            and sum(x.vectors.layout.constant().bytes for x in own) <= budget
        ):
            pairs = zip(own, _budgets(own, budget, settings), strict=True)
            apart = [Plan(each, size, settings, made) for each, (size, made) in pairs]
            plans = min(apart, plans, key=_loss)
        for place, plan in enumerate(plans):
            codes = learn_codes(plan, lambda done: show((place + done) / len(plans)))  # noqa: B023
            yield numbers if len(plans) == 1 else [numbers[place]], codes
