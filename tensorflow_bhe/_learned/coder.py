"""Learns the codebooks and the codes of one layout, for a whole table or for a sample of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.codebooks import Sums, cheapest_rows, costs_of, starting_rows
from tensorflow_bhe._learned.layout import Layout
from tensorflow_bhe._learned.space import Subspace
from tensorflow_bhe._learned.vectors import Floats, Integers, by_group, chunk_size, thin
from tensorflow_bhe._ops.native import core, ops

# A level's codebook starts from plain k-means, which is quicker than choosing words.
_START_POINTS, _START_STEPS = 4096, 3


@dataclass(frozen=True)
class Population:
    weights: Floats
    groups: Integers
    owns: NDArray[np.bool_]
    # The coordinates of some members.
    targets: Callable[[Integers], Floats]
    # For a level: its number of words, and each member's place and salt.
    readers: Callable[[int], tuple[int, Integers, Integers]]


class Coder:
    """Each level, and then the slices, code what the others leave over."""

    def __init__(self, layout: Layout, subspace: Subspace, members: Population, seed: int) -> None:
        self.layout, self.subspace, self.members = layout, subspace, members
        self._random = np.random.default_rng(seed)
        levels = len(layout.words)
        self.codebooks = np.zeros((levels, layout.rows, layout.rank), np.float32)
        self.rows = np.zeros((levels, len(members.weights)), np.uint8)
        self.words: list[Integers] = [np.zeros(0, np.int64)] * levels
        self.slice_codebooks: Floats = np.zeros(0)  # [slices, rows, coordinates]
        self._weights = members.weights
        if layout.slices:
            # Directions are dealt to the slices back and forth, so that each gets as much to code.
            dealt = np.arange(layout.rank).reshape(-1, layout.slices)
            dealt[1::2] = dealt[1::2, ::-1]
            self.slice_coordinates = dealt.T
            # About what share of an owner's error the slices will leave.
            self._left = layout.slice_rows ** (-2 / len(dealt))
            self._weights = np.where(members.owns, np.float32(self._left), 1) * members.weights

    def _residuals(self, chosen: Integers, without: int | None = None) -> Floats:
        residuals = self.members.targets(chosen)
        for level, codebook in enumerate(self.codebooks):
            if level != without and len(self.words[level]):
                residuals -= codebook.take(self.rows[level, chosen], axis=0)
        return residuals

    def start_level(self, level: int) -> None:
        chosen, chances = thin(self._weights, _START_POINTS, self._random)
        weights = (self._weights[chosen] / chances).astype(np.float32)
        points, groups = self._residuals(chosen), self.members.groups[chosen]
        metrics = self.subspace.metrics
        codebook = starting_rows(points, weights, self.layout.rows, self._random)
        for _ in range(_START_STEPS):
            sums = Sums(len(metrics), *codebook.shape)
            rows = cheapest_rows(points, groups, costs_of(codebook, metrics))
            sums.add(points, weights, groups, rows)
            codebook[1:] = sums.shared_means(codebook, metrics)[1:]
        self.codebooks[level] = codebook

    def improve_level(self, level: int, advance: Callable[[int], None] = lambda _: None) -> None:
        """Chooses the best words for the codebook, and then the best codebook for those."""
        metrics, codebook = self.subspace.metrics, self.codebooks[level]
        costs, sums = costs_of(codebook, metrics), Sums(len(metrics), *codebook.shape)
        num_words, places, salts = self.members.readers(level)
        words = np.zeros(num_words, np.int64)
        for first, last, chosen in _by_words(places, chunk_size(self.layout.rank)):
            points, weights = self._residuals(chosen, without=level), self._weights[chosen]
            groups = self.members.groups[chosen].astype(np.int32)
            words[first : last + 1], rows = ops.bhe_encode_words(
                points,
                groups,
                costs,
                weights,
                places[chosen].astype(np.int64) - first * core.PLACES_PER_WORD,
                salts[chosen],
                self.layout.code_bits[level],
                last + 1 - first,
            )
            self.rows[level, chosen] = rows = np.asarray(rows)
            sums.add(points, weights, groups, rows)
            advance(len(chosen))
        self.words[level] = words

        # Unknown keys read rows by chance, and so pull every row towards the default.
        others = self._unknown_mean() - self._chances(level) @ codebook
        unknown = np.outer(self.subspace.unknown, self._chances(level))
        sums.weights += unknown
        sums.points += unknown[..., np.newaxis] * (self.subspace.default - others)[:, np.newaxis]
        self.codebooks[level] = sums.shared_means(codebook, metrics)

    def _chances(self, level: int) -> Floats:
        """That an unknown key reads each row."""
        layout = self.layout
        bits = layout.code_bits[level] + layout.gated * layout.tag_bits
        chances = np.full(layout.rows, 2.0**-bits)
        chances[0] += 1 - chances.sum()
        return chances

    def _unknown_mean(self) -> Floats:
        means = (self._chances(k) @ self.codebooks[k] for k, x in enumerate(self.words) if len(x))
        return sum(means, np.zeros(self.layout.rank))

    def _slice_points(self, chosen: Integers) -> Floats:
        """[members, slices, coordinates], less the directions that a member's group hardly sees."""
        points, metrics = self._residuals(chosen), self.subspace.metrics
        if len(metrics) > 1:
            seen = metrics @ np.linalg.inv(metrics + self._left * np.eye(self.layout.rank))
            points = by_group(points, seen, self.members.groups[chosen])
        return points.take(self.slice_coordinates, axis=1)

    def _slice_codes(self, points: Floats) -> Integers:
        count, slices, width = points.shape
        costs = costs_of(self.slice_codebooks, np.eye(width))
        groups = np.tile(np.arange(slices, dtype=np.int32), count)
        return cheapest_rows(points.reshape(-1, width), groups, costs).reshape(count, slices)

    def learn_slices(self, sample_size: int, steps: int) -> None:
        """Row 0 of each slice stays zeros, for the keys that own no cell."""
        owners = np.flatnonzero(self.members.owns)
        chosen, chances = thin(self.members.weights[owners], sample_size, self._random)
        weights = (self.members.weights[owners[chosen]] / chances).astype(np.float32)
        points = self._slice_points(owners[chosen])
        count, slices, width = points.shape
        self.slice_codebooks = starting_rows(points, weights, self.layout.slice_rows, self._random)
        for _ in range(steps):
            sums = Sums(*self.slice_codebooks.shape)
            groups, codes = np.tile(np.arange(slices), count), self._slice_codes(points)
            sums.add(points.reshape(-1, width), weights.repeat(slices), groups, codes.ravel())
            self.slice_codebooks[:, 1:] = sums.means(self.slice_codebooks)[:, 1:]

    def codes(self, owners: Integers) -> Integers:
        return self._slice_codes(self._slice_points(owners))

    def loss(self) -> float:
        """It holds all members at once, so it is for a sample."""
        members, subspace = self.members, self.subspace
        errors = self._residuals(np.arange(len(members.weights)))
        if self.slice_codebooks.size:
            owners = np.flatnonzero(members.owns)
            rows = self.slice_codebooks[np.arange(self.layout.slices), self.codes(owners)]
            errors[owners[:, np.newaxis, np.newaxis], self.slice_coordinates] -= rows
        pulls = by_group(errors, subspace.metrics, members.groups)
        loss = subspace.lost + members.weights @ (errors * pulls).sum(axis=1, dtype=np.float64)

        off = subspace.default - self._unknown_mean()
        loss += np.einsum("g,gi,gij,gj->", subspace.unknown, off, subspace.metrics, off)
        metric = np.tensordot(subspace.unknown, subspace.metrics, 1)
        for level, codebook in enumerate(self.codebooks):
            noise = codebook - self._chances(level) @ codebook
            loss += self._chances(level) @ (noise @ metric * noise).sum(axis=1)
        return float(loss)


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
