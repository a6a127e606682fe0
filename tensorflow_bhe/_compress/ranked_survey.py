"""How much each error matters in a model that ranks.

A query is told apart from the candidates near it by a few directions, which differ from one region
of the vectors to another. So each table is cut into clusters, and each gets a metric of its own.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compress.data import Data, examples_in, must_fit, random_mix, unpack
from tensorflow_bhe._compress.probe import WIDEST_BY_COLUMN, Site
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.softmax import QUERIES
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._compress.views import Pruned, Viewer
from tensorflow_bhe._learned.codebooks import Book, Means, drawn_rows, nearest_sums
from tensorflow_bhe._learned.vectors import Floats, Importance, Integers, Vectors, chunks, thin

_STEPS, _FEWEST_STEPS, _MOST_QUERIES_A_KEY = 256, 16, 4
_MOST_CLUSTERS, _KEYS_PER_CLUSTER, _CLUSTER_SAMPLE, _CLUSTER_STEPS = 192, 128, 2**15, 4
# The shares of a metric that are the mean of all clusters, and alike in all directions. An error
# that the nearest queries do not see may lift a candidate for queries that are far from it.
_FROM_ALL, _EVEN = 0.25, 0.25
# The share of a candidate's weight that goes by its cluster, as the draws may have missed it.
_FROM_CLUSTER = 0.05


def _clusters(vectors: Vectors, seed: int) -> tuple[Integers, int]:
    size, width, random = len(vectors.keys), vectors.width, np.random.default_rng(seed)
    most = _MOST_CLUSTERS * min(WIDEST_BY_COLUMN**2 / width**2, 1)
    groups, count = np.zeros(size, np.uint16), int(min(size // _KEYS_PER_CLUSTER, most))
    if count < 2:
        return groups, 1
    points = vectors.read(thin(np.ones(size, np.float32), _CLUSTER_SAMPLE, random)[0])
    plain, ones, same = np.eye(width)[np.newaxis], np.ones(len(points)), groups[: len(points)]
    book = Book(drawn_rows(points, ones, count, random), plain[0])
    for _ in range(_CLUSTER_STEPS):
        means = Means(plain, count)
        means.add(points, ones, same, nearest_sums(points, same, plain, [book])[0][:, 0])
        book = Book(means.rows(book.values), book.basis)
    for places in chunks(size, width):
        groups[places] = nearest_sums(vectors.read(places), groups[places], plain, [book])[0][:, 0]
    return groups, count


class _Tally:
    def __init__(self, source: Source, seed: int) -> None:
        self._source, size, width = source, len(source.vectors.keys), source.vectors.width
        self._groups, count = _clusters(source.vectors, seed)
        self._moments = np.zeros((count, width, width))
        # Each row's weight as a candidate.
        self.scored = np.zeros(size, np.float32)
        # By site: how often it reads each key and, last, any other; and its gradients' squares.
        self._counts: dict[Site, Floats] = {}
        self._squares: dict[Site, float] = {}

    @property
    def counts(self) -> Floats:
        return (
            sum(self._counts.values(), np.zeros(len(self.scored) + 1, np.float32))[:-1]
            + self.scored.any()
        )

    def count(self, site: Site, keys: Any) -> None:
        if site not in self._counts:
            self._counts[site] = np.zeros(len(self.scored) + 1, np.float32)
        np.add.at(self._counts[site], self._source.places(keys), np.float32(1))

    def add(self, site: Site, scale: float) -> None:
        for keys, gradients in site.rows:
            squares = scale * np.einsum("ij,ij->i", gradients, gradients, dtype=float)
            places = self._source.places(keys)
            if site.is_scan:
                np.add.at(self.scored, places, squares.astype(np.float32))
            else:
                self._squares[site] = self._squares.get(site, 0) + squares.sum()
                if site.note is None:  # It has not been counted over all the data.
                    self.count(site, keys[squares > 0])
            # Most rows have next to no gradient, so they are drawn by it.
            drawn, chances = thin(squares * (places >= 0), 2048, np.random.default_rng(len(keys)))
            drawn, chances = (
                each[(places[drawn] >= 0) & (squares[drawn] > 0)] for each in (drawn, chances)
            )
            order = np.argsort(groups := self._groups[places[drawn]], kind="stable")
            rows = (gradients[drawn] * np.sqrt(scale / chances)[:, np.newaxis])[order]
            found, firsts = np.unique(groups[order], return_index=True)
            for group, own in zip(found, np.split(rows, firsts[1:]), strict=False):
                self._moments[group] += own.T @ own

    def importance(self, query_sites: Sequence[Site]) -> Importance | None:
        """None if no gradient has reached the table."""
        if not (whole := self._moments.sum(axis=0)).any():
            return None
        groups, count = self._groups, len(self._moments)
        sizes = np.maximum(np.bincount(groups, minlength=count), 1)
        means = (np.bincount(groups, self.scored, count) / sizes).astype(np.float32)
        weights = (1 - _FROM_CLUSTER) * self.scored + _FROM_CLUSTER * means[groups]
        # The candidates that the data has chosen are likely to be wanted again.
        chosen = sum(
            (x[:-1] for site, x in self._counts.items() if not self._squares.get(site)), 0 * weights
        )
        if chosen.any():
            weights = (
                weights + chosen * np.float32(weights.sum(dtype=float) / chosen.sum(dtype=float))
            ) / 2
        unseen = 0.0
        for site, counts in self._counts.items():
            # Recall is a mean over queries, however often each comes.
            each = np.append(np.minimum(counts[:-1], 1), 0) if site in query_sites else counts
            scale = self._squares.get(site, 0) / max(each.sum(dtype=float), 1)
            weights += np.float32(scale) * each[:-1]
            unseen += scale * (each[-1] + np.count_nonzero(counts[:-1] == 1))
        # A cluster that was hardly met leans on the metric of the whole.
        metrics = self._moments + 0.02 * whole / count
        metrics /= np.einsum("gii->g", metrics)[:, np.newaxis, np.newaxis]
        metrics *= 1 - _FROM_ALL - _EVEN
        metrics += _FROM_ALL * whole / np.trace(whole) + _EVEN * np.eye(len(whole)) / len(whole)
        return Importance.with_unseen(
            self._source.vectors, weights, groups, metrics, unseen * sizes / sizes.sum()
        )


class RankedSurvey:
    def __init__(self, viewer: Viewer, sources: Sequence[Source], data: Data, seed: int) -> None:
        self._viewer, self._sources, self._data, self._seed = viewer, sources, data, seed
        self._traced = Pruned(self._trace, data.spec, tf.TensorSpec([], tf.int64))
        self._note_keys = self._traced.only(self._traced.results["keys"])

    def _trace(self, batch: Any, number: tf.Tensor) -> dict[str, Any]:
        recorder, results = self._viewer.recorder, dict[str, Any](scores=[])
        recorder.sites.clear()
        with (
            tf.GradientTape(True, watch_accessed_variables=False) as tape,
            recorder.tapping(by_row=True),
        ):
            tape.watch(recorder.anchor)
            found, mixes = self._viewer.view(batch), []
            for ranking, softmax in zip(found.rankings, self._viewer.softmaxes, strict=True):
                scores = softmax.scores(ranking, draw := softmax.draw(ranking, number))
                results["scores"].append([scores, tf.convert_to_tensor(draw.corrections)])
                mixes.append(softmax.random_mix(scores, draw, number))
            mixes += [random_mix(found.others, number, self._seed)] if found.others else []
        self.sites, self._rankings = list(recorder.sites), found.rankings
        graph = tf.compat.v1.get_default_graph()
        for site in (each for each in self.sites if each.note is not None):
            # Those inside a loop or a branch cannot be computed by themselves.
            if site.note.graph is not graph or site.note.ref() in found.costly:  # type: ignore[union-attr]
                site.note = None
        notes = (site.note for site in self.sites if site.note is not None)
        results["keys"] = [examples_in(unpack(batch)[0]), *notes]
        gradients = (tape.gradient(mix, recorder.anchor) for mix in mixes)
        return results | {"gradients": [x for x in gradients if x is not None]}

    def _clear(self) -> None:
        for site in self.sites:
            site.clear()

    def read_keys(self, show: Callable[[float], None], after_batch: Callable[[], None]) -> None:
        """Goes over all the data for nothing but its keys."""
        self._data.examples = 0
        for number, batch in enumerate(self._data.in_large_batches()):
            with must_fit():
                self._data.examples += int(self._note_keys(batch, tf.constant(number, tf.int64))[0])
            after_batch()
            self._clear()
            show((number + 1) / self._data.length)
        if not self._data.examples:
            raise ValueError("data is empty: its batches have no examples; pass some, or None")
        show(1)

    def tallies(self, report: Report) -> dict[Source, tuple[Floats, Importance | None]]:
        """Each table's importance, and counts that are 0 for the keys that nothing has met."""
        tallies = {source: _Tally(source, self._seed) for source in self._sources}

        def count() -> None:
            for site in self.sites:
                for keys, masked in site.keys:
                    tallies[site.source].count(site, keys[~masked])

        self.read_keys(report.progress("Reading data"), count)
        show = report.progress("Weighing errors in the ranking")
        self.batches = self._data.mixed_sample(self._seed)
        results, softmaxes = self._traced.results, self._viewer.softmaxes
        with must_fit():
            first = self._traced.only(results["scores"])(self.batches[0], tf.constant(0, tf.int64))
        for softmax, (scores, corrections) in zip(softmaxes, first, strict=True):
            _check_finite(scores := scores.numpy())
            softmax.set_heat(scores, corrections.numpy())
        terms = [self._traced.only(each) for each in results["gradients"]]
        keys = sum(len(source.vectors.keys) for source in self._sources)
        steps = int(np.clip(_MOST_QUERIES_A_KEY * keys // QUERIES, _FEWEST_STEPS, _STEPS))
        for number, batch in zip(range(steps), itertools.cycle(self.batches)):
            for term in terms:  # Each counts alike.
                self._clear()
                with must_fit():
                    term(batch, tf.constant(number, tf.int64))
                total = sum(
                    np.square(x, dtype=float).sum() for site in self.sites for _, x in site.rows
                )
                _check_finite(total)
                for site in self.sites if total else ():
                    tallies[site.source].add(site, 1 / total)
            if number + 1 in (steps // 4, steps // 2, steps):
                for ranking, softmax in zip(self._rankings, softmaxes, strict=True):
                    if (tally := tallies.get(ranking.table)) is not None:  # type: ignore[arg-type]
                        softmax.favour(tally.scored)
            show((number + 1) / steps)
        self._clear()
        queried = [ranking.query_site for ranking in self._rankings]
        return {source: (x.counts, x.importance(queried)) for source, x in tallies.items()}


def _check_finite(values: Any) -> None:
    if np.isnan(values).any() or np.isposinf(values).any():
        raise ValueError(
            "the model's scores or gradients are not finite on data; drop or mend the "
            "examples with NaN"
        )
