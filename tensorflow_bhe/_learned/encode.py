"""Plans a table's codes, and then makes the weights for every key."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._inputs.arguments import as_float
from tensorflow_bhe._learned import decoding, lookup
from tensorflow_bhe._learned.cell_plans import CellPlan, CellPlanner
from tensorflow_bhe._learned.cells import Cells, Population, heaviest
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.level_plans import LevelPlan, best_levels
from tensorflow_bhe._learned.levels import Levels, Readers
from tensorflow_bhe._learned.packing import Weights, packed, rounded
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.speed import Option, lookup_time, quickest
from tensorflow_bhe._learned.vectors import Floats, Integers, chunks, times
from tensorflow_bhe._ops.native import core

# Gets the share of a table's work that is done.
Progress = Callable[[float], None]

# With more bits for each key than this, levels have not been seen to beat stages.
_MOST_BITS_FOR_LEVELS = {True: 16, False: 40}
# Each round improves all levels. A small table gets several, as they cost it little.
_MOST_ROUNDS, _KEYS_TIMES_ROUNDS = 8, 1_500_000
_CACHED_VALUES = 2**23
_PLANNED = 0.2  # The share of the work that is shown as done once the layout is chosen.


def as_strays(max_strays: Any) -> float:
    if not 2**-16 <= (share := as_float("max_strays", max_strays)) <= 1:
        raise ValueError(
            f"max_strays = {max_strays!r}; use a share from 1/65536 to 1, such as 1/16. For no "
            "strays at all, keep the vocabulary"
        )
    return share


@dataclass(frozen=True)
class Settings:
    seed: int
    max_strays: float
    target: str = "tensorflow"


@dataclass(frozen=True)
class Codes:
    layout: Layout
    # The weights that the layout would have with `floats`.
    arrays: Weights
    # For each member: the keys that read a code, the loss as a share of that of one vector for all
    # its keys, and its share of the bytes.
    kept: list[int]
    errors: list[float]
    shares: list[float]
    # Of all members together, in units that all tables of a model share.
    loss: float

    def weights(self) -> Weights:
        return packed(self.layout, self.arrays)


def _base(space: Space, settings: Settings) -> Layout:
    return replace(space.vectors.layout, tag_bits=8 if settings.max_strays >= 2**-8 else 16)


def planner_of(space: Space, budget: int, settings: Settings) -> CellPlanner:
    whole = Population(space.differences, space.weights, space.groups)
    return CellPlanner(space, whole, _base(space, settings), budget, settings.seed, settings.target)


class Plan:
    """The best layout that was found for a budget. `loss` is what a sample foretells."""

    def __init__(
        self, space: Space, budget: int, settings: Settings, planner: CellPlanner | None = None
    ) -> None:
        """A `planner` that was made for about this budget saves time."""
        self.space, self.budget, self.settings = space, budget, settings
        self.base = base = _base(space, settings)
        self.levels: LevelPlan | None = None
        self.cells: CellPlan | None = None
        self.is_exact = (
            bool(base.keys) and not base.members and base.of_exact_values().bytes <= budget
        )
        self.loss = float(not self.is_exact)
        if self.is_exact or not space.varies or base.smallest(settings.max_strays).bytes > budget:
            return
        seed, target = settings.seed, settings.target
        self.planner = planner or planner_of(space, budget, settings)
        self.planner.budget = budget
        options: list[Option[Any]] = []
        if cells := self.planner.best():
            options.append(Option(cells.loss, cells.time, cells))
        if 8 * budget <= _MOST_BITS_FOR_LEVELS[base.numbered] * base.keys or not cells:
            grader = self.planner.grader
            if levels := best_levels(space, base, budget, grader, seed, settings.max_strays):
                options.append(Option(levels.loss, lookup_time(levels.layout, target), levels))
        if options:
            self.loss, _, best = quickest(options, 0.01, 1)
            self.levels, self.cells = (None, best) if best is cells else (best, None)


def learn_codes(plan: Plan, progress: Progress = lambda _: None) -> Codes:
    progress(_PLANNED)
    with tf.device("CPU"):
        encoder = _Encoder(plan, progress)
        if plan.is_exact:
            encoder.store_values()
        elif plan.levels:
            encoder.store_levels(plan.levels)
        elif plan.cells:
            encoder.store_cells(plan.planner, plan.cells, None)
        codes = encoder.finish()
    progress(1)
    return codes


class _Encoder:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._space, self._progress = plan, plan.space, progress
        self._layout, self._keys = plan.base.constant(), plan.space.vectors.keys
        self._random = np.random.default_rng(plan.settings.seed)
        self._arrays: dict[str, Any] = {"seed": self._random.integers(2**63)}
        self._arrays["offset"] = plan.space.mean
        # For each key, about how many bytes it has.
        self._sizes = np.zeros(len(self._keys), np.float32)
        self._done, self._work = 0.0, 2.0 * len(self._keys)

    def _advance(self, keys: float) -> None:
        self._done += keys
        self._progress(min(_PLANNED + (1 - _PLANNED) * self._done / self._work, 0.99))

    def _hashes(self, chosen: Any) -> tf.Tensor:
        return lookup.hashes_of(tf.constant(self._keys[chosen]), self._arrays["seed"])

    def _give_cells(self, owners: Integers, tag_bits: int) -> Integers:
        """It may change the seed."""
        layout = replace(self._layout, owners=len(owners), tag_bits=tag_bits)
        hashes, cells = np.empty(len(owners), np.int64), np.empty(len(owners), np.int32)
        while True:
            for places in chunks(len(owners), 1):
                hashes[places] = self._hashes(owners[places])
            if (pilots := core.find_pilots(hashes.view(np.uint64))) is not None:
                break
            self._arrays["seed"] = self._random.integers(2**63)
        # No key has the tag of an empty cell.
        tags = np.full(layout.cells, 2 ** (tag_bits - 1) - 1, f"int{tag_bits}")
        gather = functools.partial(tf.gather, tf.constant(pilots))
        for places in chunks(len(owners), 1):
            cells[places], own = lookup.cells_of(layout, tf.constant(hashes[places]), gather)
            tags[cells[places]] = own
        self._arrays |= {"pilots": pilots, "tags": tags}
        return cells

    def store_values(self) -> None:
        self._layout = layout = self._layout.of_exact_values()
        vectors = self._space.vectors
        cells: Integers = np.arange(layout.keys)
        # Zeros in the spare cells add nothing to a regularizer's penalty.
        values = self._arrays["values"] = np.zeros(*layout.shapes()["values"])
        if layout.owners:
            cells, values[-1] = self._give_cells(cells, layout.tag_bits), vectors.default
        for chosen in chunks(layout.keys, layout.width):
            values[cells[chosen]] = vectors.read(chosen)
            self._advance(2 * len(chosen))
        self._sizes += 1

    def store_cells(self, planner: CellPlanner, plan: CellPlan, owners: Integers | None) -> None:
        """Those of `owners` have been given, if there are levels."""

        def number(members: Integers) -> Integers:
            return (
                self._give_cells(members, self._plan.base.tag_bits)
                if owners is None
                else self._cells
            )

        self._work = self._done + sum(grade.keys for grade in plan.grading.grades)
        cells = planner.encode(plan, functools.partial(Cells, number=number, advance=self._advance))
        self._layout, self._arrays["offset"] = cells.layout, self._arrays["offset"] + cells.center
        for members, size in cells.sizes():
            self._sizes[members if owners is None else owners[members]] += size
        self._arrays |= cells.weights()

    def _readers(self, level: int) -> Readers:
        layout = self._layout
        places, salts = np.empty(layout.keys, np.uint32), np.empty(layout.keys, np.uint16)
        for chosen in chunks(layout.keys, 1):
            hashes = tf.constant(self._keys[chosen]) if layout.numbered else self._hashes(chosen)
            places[chosen], salts[chosen] = (x[level] for x in lookup.spots_of(layout, hashes))
        return Readers(layout.words[level], places, salts)

    def store_levels(self, plan: LevelPlan) -> None:
        self._layout, space, settings = plan.layout, self._space, self._plan.settings
        layout, subspace = plan.layout, space.subspace(plan.layout.rank)
        owns = heaviest(space.weights, layout.owners)
        if (owners := np.flatnonzero(owns)).size:
            self._cells = self._give_cells(owners, layout.tag_bits)

        def targets(chosen: Integers) -> Floats:
            return subspace.of_differences(space.differences(chosen), space.groups[chosen])

        read: Callable[[Integers], Floats] = targets
        if layout.keys * layout.rank <= _CACHED_VALUES:
            read = np.concatenate(
                [targets(x) for x in chunks(layout.keys, layout.width)]
            ).__getitem__
        weights = np.where(owns, np.float32(plan.left), 1) * space.weights
        population = Population(read, weights, space.groups)
        levels = Levels(layout, subspace, population, owns, self._readers, settings.seed)
        levels.codebooks[:] = plan.codebooks
        rounds = min(max(_KEYS_TIMES_ROUNDS // layout.keys, 1), _MOST_ROUNDS)
        self._work = rounds * len(layout.words) * layout.keys + 2 * len(owners)
        for _ in range(rounds):
            for level in range(len(layout.words)):
                levels.improve(level, self._advance)

        # With rows of length 1 in the basis, the codebooks train at the scale of the vectors.
        lengths = np.maximum(np.linalg.norm(subspace.basis, axis=1), 1e-300)
        rows = levels.codebooks.reshape(-1, layout.rank) * lengths
        basis = subspace.basis / lengths[:, np.newaxis]
        if layout.rank == layout.width:
            rows, basis = rows @ basis, np.eye(layout.width)
        if not layout.floats:
            rows, basis = rounded(rows, 0), rounded(basis, 1)
        words = np.concatenate(levels.words).astype("<u8").view(np.uint8)
        self._arrays |= {"codebooks": rows, "basis": basis, "words": words}
        self._sizes += levels.reads_code() * np.float32(words.size / layout.keys)
        if not owners.size:
            return
        widened = times(rows, basis).reshape(len(layout.words), -1, layout.width)

        def left(places: Integers) -> Floats:
            chosen = owners[places]
            found = (book[row[chosen]] for book, row in zip(widened, levels.rows, strict=True))
            return space.differences(chosen) - sum(found)

        population = Population(left, space.weights[owners], space.groups[owners])
        self._layout = base = replace(layout, owners=0)
        planner = CellPlanner(
            space, population, base, self._plan.budget, settings.seed, settings.target
        )
        if cells := planner.best():
            self.store_cells(planner, cells, owners)

    def finish(self) -> Codes:
        layout, space, arrays = self._layout, self._space, self._arrays
        if not (layout.numbered or layout.exact):
            arrays["defaults"] = space.defaults(self._sizes[space.sample] == 0)
        shapes = replace(layout, floats=True).shapes()
        arrays = {
            x: np.asarray(arrays[x], dtype).reshape(shape) for x, (shape, dtype) in shapes.items()
        }
        ends = np.cumsum(layout.members or [layout.keys])
        errors, loss = [0.0] * len(ends), 0.0
        if space.varies and not layout.exact:
            whole = functools.cache(lambda name: tf.constant(arrays[name]))
            members = ends.searchsorted(space.sample, "right").astype(np.int32)
            keys, floats = tf.constant(self._keys[space.sample]), replace(layout, floats=True)
            found = decoding.read(floats, whole, lookup.gatherer_of(whole), keys, members)
            errors, loss = space.losses(np.asarray(found), members, len(ends))
        sizes = np.split(self._sizes, ends[:-1])
        shares = np.array([each.sum(dtype=float) + 1 for each in sizes])
        kept = [int(np.count_nonzero(each)) for each in sizes]
        return Codes(layout, arrays, kept, errors, list(shares / shares.sum()), loss * space.unit)
