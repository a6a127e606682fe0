"""Adds up, batch by batch, how often each key is read and how its errors move the loss.

The metric of a group of keys is the mean outer product of their gradients, which stands for the
loss's curvature. A group is one column of one lookup.
"""

import numpy as np

from tensorflow_bhe._compress.probe import MOST_COLUMNS, WIDEST_BY_COLUMN, Site
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._learned.vectors import Floats, Importance, Integers

# Group 0 is for keys that several groups read, or none, and has the metric of all together.
_MIXED, _UNSEEN = 0, 255


class Tally:
    def __init__(self, source: Source) -> None:
        self._source, size = source, len(source.vectors.keys)
        self.counts, self._weights = np.zeros(size), np.zeros(size)
        self._groups = np.full(size, _UNSEEN, np.uint16)
        self._most = 2 * MOST_COLUMNS if source.vectors.width <= WIDEST_BY_COLUMN else 0
        # By site, the group of each column.
        self._numbers: dict[int, list[int]] = {}
        self._moments: list[Floats] = [np.zeros((source.vectors.width,) * 2)]
        # By group, its lookups, and the weight of those of keys that the table lacks.
        self._lookups, self._unknown = np.zeros((2, self._most + 1))

    def _groups_of(self, number: int, columns: int) -> list[int]:
        if number not in self._numbers:
            first = len(self._moments)
            groups = range(first, first + columns)
            self._numbers[number] = [x if x <= self._most else _MIXED for x in groups]
            self._moments += [np.zeros_like(self._moments[0]) for x in groups if x <= self._most]
        return self._numbers[number]

    def add(self, number: int, site: Site, scale: float) -> None:
        if site.scored:
            (group,) = self._groups_of(number, 1)
            self._moments[group] += scale * sum(each[0] for each in site.moments)
            for rows, squares in site.scored:
                self._add_keys(self._source.places(rows), scale * squares, group)
        if not site.keys:
            return
        keys, masked = (np.concatenate(each, axis=1) for each in zip(*site.keys, strict=True))
        moments = scale * sum(site.moments, np.zeros((site.columns, *self._moments[0].shape)))
        for column, group in enumerate(self._groups_of(number, site.columns)):
            places = self._source.places(keys[column][~masked[column]])
            weight = np.trace(moments[column]) / max(len(places), 1)
            self._moments[group] += moments[column]
            self._add_keys(places, np.full(len(places), weight), group)

    def _add_keys(self, places: Integers, weights: Floats, group: int) -> None:
        self._lookups[group] += len(places)
        self._unknown[group] += weights[places < 0].sum()
        places, weights = places[places >= 0], weights[places >= 0]
        np.add.at(self.counts, places, 1.0)
        np.add.at(self._weights, places, weights)
        before = self._groups[places]
        self._groups[places] = np.where((before == group) | (before == _UNSEEN), group, _MIXED)

    def importance(self) -> Importance | None:
        """None if no gradient has reached the table."""
        moments, size = np.stack(self._moments), len(self._moments)
        traces = np.einsum("gii->g", moments)
        if not self._weights.any():
            return None
        groups = np.where(self._groups == _UNSEEN, np.uint16(_MIXED), self._groups)
        # Where columns share their IDs, as a history and a candidate do, a rare ID that one has
        # read may next turn up in the other.
        alone = np.bincount(groups, self.counts, size)
        own = (alone > self._lookups[:size] / 2) & (traces > 0)
        own[_MIXED] = False
        numbers = (np.cumsum(own) * own).astype(np.uint16)
        groups = numbers[groups]
        metrics = np.concatenate([moments.sum(axis=0, keepdims=True), moments[own]])
        metrics /= np.einsum("gii->g", metrics)[:, np.newaxis, np.newaxis]
        if len(metrics) == 2 and traces[own][0] == traces.sum():  # The two are the same.
            groups, numbers, metrics = groups * 0, numbers * 0, metrics[:1]

        once = self.counts == 1
        unknown = np.bincount(groups[once], self._weights[once], len(metrics)).astype(float)
        unknown += np.bincount(numbers, self._unknown[:size], len(metrics))
        weights = self._weights.astype(np.float32)
        return Importance.with_unseen(self._source.vectors, weights, groups, metrics, unknown)
