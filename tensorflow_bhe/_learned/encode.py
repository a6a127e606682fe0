"""The weights of a layout, for every key of a table."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from tensorflow_bhe._learned import lookup
from tensorflow_bhe._learned.coder import Coder, Population
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.plans import best_layout
from tensorflow_bhe._learned.space import Space
from tensorflow_bhe._learned.vectors import Floats, Integers, chunks
from tensorflow_bhe._ops import stock
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._ops.quantize import nearest_levels

Weights = dict[str, NDArray[Any]]
# Gets the share of a table's work that is done.
Progress = Callable[[float], None]

_SAMPLE_SIZE = 2**14
# Each round improves all levels. A small table gets several, as they cost it little.
_MOST_ROUNDS, _KEYS_TIMES_ROUNDS = 8, 1_500_000
_SLICE_SAMPLE, _SLICE_STEPS = 2**16, 12
_CACHED_VALUES = 2**23
_PLANNED = 0.2  # The share of the work that is shown as done once the layout is chosen.


@dataclass(frozen=True)
class Codes:
    layout: Layout
    weights: Weights
    # The keys that read anything but the default vector.
    kept: int
    # The loss, as a share of that of one vector for all keys.
    error: float


def learn_codes(
    space: Space, budget: int, seed: int, progress: Progress, share: float = 1
) -> Codes:
    """A table with a small `share` of a model's budget has its layouts tried on fewer keys."""
    sample_size = int(_SAMPLE_SIZE * min(max(4 * share, 1 / 4), 1))
    with tf.device("CPU"):
        layout, codebooks = best_layout(space, budget, sample_size, seed)
        progress(_PLANNED)
        encoder = _Encoder(space, layout, seed, progress)
        if layout.value_bits:
            kept = encoder.store_values()
        elif layout.rank:
            kept = encoder.store_codes(codebooks)
        else:
            kept, encoder.weights["offset"] = 0, space.mean
        weights = {
            name: np.asarray(encoder.weights[name], dtype).reshape(shape)
            for name, (shape, dtype) in layout.shapes().items()
        }
        error = 0.0
        if space.varies and layout.value_bits != 32:
            keys = tf.constant(space.vectors.keys[space.sample])
            vectors = lookup.read(
                layout,
                lambda name: tf.constant(weights[name]),
                lambda name: functools.partial(tf.gather, weights[name]),
                keys,
            )
            error = space.loss(np.asarray(vectors))
    progress(1)
    return Codes(layout, weights, kept, error)


class _Encoder:
    def __init__(self, space: Space, layout: Layout, seed: int, progress: Progress) -> None:
        self._space, self._layout, self._seed, self._progress = space, layout, seed, progress
        self._keys, self._done = space.vectors.keys, 0
        self._owns = _heaviest(space.weights, layout.owners)
        random = np.random.default_rng(seed)
        self.weights: dict[str, Any] = {"seed": random.integers(2**63)}
        while layout.tagged and not self._find_pilots():
            self.weights["seed"] = random.integers(2**63)

    def _hashes(self, chosen: Any) -> NDArray[np.int64]:
        return core.hash_keys(self._keys[chosen], int(self.weights["seed"]))

    def _find_pilots(self) -> bool:
        self.weights["pilots"] = pilots = core.find_pilots(self._hashes(self._owns))
        return pilots is not None

    def _fill_cells(self, cells: NDArray[Any], contents: Callable[[Integers], Any]) -> None:
        layout = self._layout
        tags = self.weights["tags"] = np.zeros(layout.tagged * layout.cells, np.uint16)
        pilots = tf.constant(self.weights.get("pilots", 0))
        for chosen in chunks(layout.keys, layout.width):
            places = owners = chosen[self._owns[chosen]]
            if layout.tagged:
                hashes = tf.bitcast(self._hashes(owners), tf.uint64)
                places = np.asarray(stock.own_cells(hashes, pilots, layout.cells))
                tags[places] = stock.own_tags(hashes, layout.tag_bits)
            cells[places] = contents(owners)
            self._advance(len(chosen))

    def _advance(self, keys: int) -> None:
        self._done += keys
        passes = len(self._layout.words) * self._rounds() + bool(self._layout.owners)
        self._progress(_PLANNED + (1 - _PLANNED) * self._done / (passes * self._layout.keys))

    def _rounds(self) -> int:
        return min(max(_KEYS_TIMES_ROUNDS // self._layout.keys, 1), _MOST_ROUNDS)

    def store_values(self) -> int:
        layout, vectors = self._layout, self._space.vectors
        default = vectors.read(np.arange(1))[0] if vectors.default is None else vectors.default
        low = high = default
        for chosen in chunks(layout.keys * (layout.value_bits == 8), layout.width):
            rows = vectors.read(chosen)
            low, high = np.minimum(low, rows.min(axis=0)), np.maximum(high, rows.max(axis=0))
        steps = np.maximum((high - low) / 255, np.finfo(np.float32).tiny)

        def stored(rows: Floats) -> Any:
            return nearest_levels(rows, low, steps, (0, 255)) if layout.value_bits == 8 else rows

        shape, dtype = layout.shapes()["values"]
        # Zeros in the spare cells add nothing to a regularizer's penalty.
        values = np.full(shape, stored(default if layout.value_bits == 8 else 0 * default), dtype)
        values[-1] = stored(default)
        self._fill_cells(values, lambda owners: stored(vectors.read(owners)))
        self.weights |= {"values": values, "steps": steps, "offset": low}
        return layout.keys

    def _readers(self, level: int) -> tuple[int, Integers, Integers]:
        layout = self._layout
        places, salts = np.empty(layout.keys, np.uint32), np.empty(layout.keys, np.int32)
        for chosen in chunks(layout.keys, 1):
            keys, seed = tf.constant(self._keys[chosen]), tf.constant(self.weights["seed"])
            hashes = tf.bitcast(lookup.level_hashes(layout, keys, seed), tf.uint64)
            spots = stock.windows(hashes, core.LEVEL_FACTORS[level], layout.words[level])
            word, place, salt = map(np.asarray, spots)
            places[chosen] = word * core.PLACES_PER_WORD + place.view(np.int64)
            salts[chosen] = salt.astype(np.int32)
        return layout.words[level], places, salts

    def store_codes(self, codebooks: Floats) -> int:
        layout, space = self._layout, self._space
        subspace = space.subspace(layout.rank)

        def targets(chosen: Integers) -> Floats:
            return subspace.coordinates(space.vectors.read(chosen), space.groups[chosen])

        cached = None
        if layout.keys * layout.rank <= _CACHED_VALUES:
            cached = np.concatenate([targets(x) for x in chunks(layout.keys, layout.width)])
        read = targets if cached is None else cached.__getitem__
        members = Population(space.weights, space.groups, self._owns, read, self._readers)
        coder = Coder(layout, subspace, members, self._seed)
        coder.codebooks[:] = codebooks
        for _ in range(self._rounds()):
            for level in range(len(layout.words)):
                coder.improve_level(level, self._advance)

        # With rows of length 1 in the basis, the codebooks fine-tune at the scale of the vectors.
        lengths = np.linalg.norm(subspace.basis, axis=1)
        basis = subspace.basis / np.where(lengths > 0, lengths, 1)[:, np.newaxis]
        order = np.arange(layout.rank)
        if layout.slices:
            coder.learn_slices(_SLICE_SAMPLE, _SLICE_STEPS)
            self.weights["codes"] = np.zeros(*layout.shapes()["codes"])
            self._fill_cells(self.weights["codes"], coder.codes)
            scales = lengths[coder.slice_coordinates][:, np.newaxis]
            self.weights["slice_codebooks"] = coder.slice_codebooks * scales
            order = coder.slice_coordinates.ravel()
        rows = (coder.codebooks * lengths)[..., order]
        if not layout.has_basis:
            rows = rows @ basis
            rows[0] += space.mean
        self.weights |= {"codebooks": rows, "basis": basis[order], "offset": space.mean}
        self.weights["words"] = np.concatenate([np.zeros(0, np.int64), *coder.words])
        return int(np.count_nonzero(coder.rows.any(axis=0) | self._owns))


def _heaviest(weights: Floats, count: int) -> NDArray[np.bool_]:
    """Of equal weights, the first ones."""
    if count in (0, len(weights)):
        return np.full(len(weights), count > 0)
    bar = np.partition(weights, -count)[-count]
    chosen: NDArray[np.bool_] = weights > bar
    chosen[np.flatnonzero(weights == bar)[: count - np.count_nonzero(chosen)]] = True
    return chosen
