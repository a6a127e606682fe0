"""Learns the codebooks and the words of the levels, for a whole table or for a sample of it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.cells import Population
from tensorflow_bhe._learned.codebooks import (
    Book,
    Means,
    costs_of,
    drawn_rows,
    nearest_sums,
    threads,
)
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.space import Subspace
from tensorflow_bhe._learned.vectors import Floats, Integers, by_group, chunk_size, thin
from tensorflow_bhe._ops.native import core

# A level's codebook starts from plain k-means, which is quicker than choosing words.
_START_POINTS, _START_STEPS = 4096, 3


class Readers(NamedTuple):
    """A level's number of words, and each key's place and salt."""

    words: int
    places: Integers
    salts: Integers


class Levels:
    """Each codes what the others leave over. The population gives coordinates in `subspace`.

    In a table with keys, one that owns no cell and reads row 0 of the first level reads the default
    vector and nothing else. Here that row stands for the default vector.
    """

    def __init__(
        self,
        layout: Layout,
        subspace: Subspace,
        keys: Population,
        owns: NDArray[np.bool_],
        readers: Callable[[int], Readers],
        seed: int,
    ) -> None:
        self._layout, self._subspace, self._keys = layout, subspace, keys
        self._owns, self._readers, self._random = owns, readers, np.random.default_rng(seed)
        levels = len(layout.words)
        self.codebooks = np.zeros((levels, layout.rows, layout.rank), np.float32)
        self.rows = np.zeros((levels, len(owns)), np.uint8)
        self.words: list[Integers] = [np.zeros(0, np.uint64)] * levels

    def reads_code(self, chosen: Integers | slice = slice(None)) -> NDArray[np.bool_]:
        return (self.rows[0, chosen] > 0) | self._owns[chosen] | self._layout.numbered

    def _residuals(self, chosen: Integers, without: int | None = None) -> Floats:
        residuals, reads = self._keys.read(chosen), self.reads_code(chosen)[:, np.newaxis]
        for level, codebook in enumerate(self.codebooks):
            if level != without and len(self.words[level]):
                rows = codebook.take(self.rows[level, chosen], axis=0)
                residuals -= rows * reads if level else rows
        return residuals

    def _weights(self, level: int, chosen: Integers | slice) -> Floats:
        weights = self._keys.weights[chosen]
        return weights * self.reads_code(chosen) if level else weights

    def start(self, level: int) -> None:
        chosen, chances = thin(self._weights(level, slice(None)), _START_POINTS, self._random)
        weights, metrics = self._weights(level, chosen) / chances, self._subspace.metrics
        points, groups = self._residuals(chosen), self._keys.groups[chosen]
        pulls, whole = by_group(points, metrics, groups), np.eye(self._layout.rank)
        losses = weights * (points * pulls).sum(axis=1)
        codebook = drawn_rows(points, losses, self._layout.rows, self._random)
        codebook[0] = 0
        for _ in range(_START_STEPS):
            rows = nearest_sums(points, groups, metrics, [Book(codebook, whole)])[0][:, 0]
            (means := Means(metrics, len(codebook))).add(pulls, weights, groups, rows)
            codebook[1:] = means.rows(codebook)[1:]
        self.codebooks[level] = codebook

    def improve(self, level: int, advance: Callable[[int], None] = lambda _: None) -> None:
        """Chooses the best words for the codebook, and then the best codebook for those."""
        subspace, codebook = self._subspace, self.codebooks[level]
        costs, means = costs_of(codebook, subspace.metrics), Means(subspace.metrics, len(codebook))
        num_words, places, salts = self._readers(level)
        words = np.zeros(num_words, np.uint64)
        for first, last, chosen in _by_words(places, chunk_size(self._layout.rank)):
            weights = self._weights(level, chosen)
            points, groups = self._residuals(chosen, without=level), self._keys.groups[chosen]
            words[first : last + 1], rows = core.encode_words(
                points,
                groups,
                costs,
                weights,
                places[chosen].astype(np.int64) - first * core.PLACES_PER_WORD,
                salts[chosen].astype(np.uint32) << 12,
                self._layout.code_bits[level],
                last + 1 - first,
                threads(),
            )
            self.rows[level, chosen] = rows
            means.add(by_group(points, subspace.metrics, groups), weights, groups, rows)
            advance(len(chosen))
        self.words[level] = words
        if not level:  # Unknown keys read rows by chance, and so pull each towards the default.
            means.weights += np.outer(self._chances(), subspace.unknown)
            pulls = np.einsum("g,gij,gj->i", subspace.unknown, subspace.metrics, subspace.default)
            means.pulls += np.outer(self._chances(), pulls)
        self.codebooks[level] = means.rows(codebook)

    def _chances(self) -> Floats:
        """That an unknown key reads each row of the first level."""
        chances = np.full(self._layout.rows, 2.0 ** -self._layout.code_bits[0])
        chances[0] += 1 - chances.sum()
        return chances

    def loss(self) -> float:
        """Within the subspace. It holds all keys at once, so it is for a sample."""
        keys, subspace = self._keys, self._subspace
        errors = self._residuals(np.arange(len(keys.weights)))
        squares = (errors * by_group(errors, subspace.metrics, keys.groups)).sum(
            axis=1, dtype=float
        )
        # What strays lose beyond what they would with the default vector.
        offs = self.codebooks[0] - subspace.default[:, np.newaxis]
        costs = subspace.unknown @ (offs @ subspace.metrics * offs).sum(axis=2)
        metric = np.tensordot(subspace.unknown, subspace.metrics, 1)
        noise = (self.codebooks[1:] @ metric * self.codebooks[1:]).sum() / self._layout.rows
        strays = self._chances()[1:] @ (np.maximum(costs[1:] - costs[0], 0) + noise)
        if self._owns.any():  # A key whose tag matches by chance gets what is left of an owner.
            by_chance = keys.weights[~self._owns].sum() / 2**self._layout.tag_bits
            strays += by_chance * squares[self._owns].mean()
        return float(keys.weights @ squares + strays)


def _by_words(places: Integers, size: int) -> Iterator[tuple[int, int, Integers]]:
    """Runs of whole words with about `size` readers: the first and last word, and the readers."""
    # Sorting each place with its reader leaves no tie to the algorithm.
    order = places.astype(np.uint64)
    order <<= np.uint64(32)
    order |= np.arange(len(places), dtype=np.uint32)
    order.sort()

    def word_at(index: int) -> int:
        return (int(order[index]) >> 32) // core.PLACES_PER_WORD

    begin = 0
    while begin < len(order):
        last = word_at(min(begin + size, len(order)) - 1)
        end = int(order.searchsorted(np.uint64((last + 1) * core.PLACES_PER_WORD << 32)))
        yield word_at(begin), last, order[begin:end].astype(np.uint32)
        begin = end
