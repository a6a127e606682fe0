"""Learns the codebooks of the stages in which each byte picks a row."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.codebooks import Book, Means, drawn_rows, nearest_sums
from tensorflow_bhe._learned.values import share_left
from tensorflow_bhe._learned.vectors import Floats, Integers, by_group, times

MOST_BYTES = 40
_STEPS = 4
# With fewer keys for each row than this, a codebook costs more than the bytes that read it.
_KEYS_PER_ROW, _FEWEST_ROWS = 8, 16
# Another span is another stage, which slows a lookup, so it must lose this much less.
_PRICE_OF_A_SPAN = 1.003
# What a byte of a codebook gains, beside a byte of a trellis.
_EFFICIENCY = 0.95


@dataclass(frozen=True)
class Points:
    """A sample of keys, in the coordinates of a `Subspace`."""

    values: Floats
    weights: Floats
    groups: Integers
    # How many keys each stands for.
    counts: Floats
    metrics: Floats


def book_bytes(rows: int, span: int, width: int) -> int:
    return span * (rows + 4 + width * (span < width))


def _squares(points: Floats, pulls: Floats) -> Floats:
    return np.einsum("ij,ij->i", points, pulls, dtype=float)  # type: ignore[no-any-return]


def _new_book(
    points: Points, pulls: Floats, rows: int, basis: Floats, random: np.random.Generator
) -> tuple[Book, Integers, Floats]:
    """Also each point's row, and how much that lowers its squared distance."""
    metrics = basis @ points.metrics @ basis.T
    pulls, groups = times(pulls, basis.T), points.groups
    targets, weights = by_group(pulls, np.linalg.inv(metrics), groups), points.weights
    before, whole = _squares(targets, pulls), np.eye(len(basis), dtype=np.float32)
    values = drawn_rows(targets, weights * before, rows, random) * np.float32(0.7)
    for step in range(_STEPS + 1):
        codes, after = nearest_sums(targets, groups, metrics, [Book(values, whole)])
        if step < _STEPS:
            (means := Means(metrics, rows)).add(pulls, weights, groups, codes[:, 0])
            values = means.rows(values)
    return Book(values, basis.astype(np.float32)), codes[:, 0], before - after


def _directions(points: Points, pulls: Floats) -> tuple[Floats, Floats]:
    """Those in which the errors cost most, from the strongest down, and each one's share."""
    shares = np.bincount(points.groups, points.weights, len(points.metrics)) + 1e-300
    scales, axes = np.linalg.eigh(np.tensordot(shares / shares.sum(), points.metrics, 1))
    whiten, pulls = axes / np.sqrt(np.maximum(scales, 1e-12 * scales[-1])), pulls.astype(float)
    spread = whiten.T @ (pulls.T * points.weights @ pulls) @ whiten
    strengths, directions = np.linalg.eigh(spread)
    strengths = np.maximum(strengths[::-1], 0) + 1e-300
    return (whiten @ directions[:, ::-1]).T, strengths / strengths.sum()


def _outlook(strengths: Floats, span: int, gain: float, size: float) -> float:
    """The share of the loss that `size` more bytes will leave, after a book that gains this share.

    A wide book gains most at once, but leaves an error in every direction for the later ones.
    """
    left = strengths.copy()
    left[:span] *= max(1 - gain / left[:span].sum(), 0.02)
    slope = gain * min(size, 0)  # The book takes more than is left.
    return max(1 - gain - slope, 1e-9) * float(share_left(left, max(size, 0) * _EFFICIENCY))


def _wanting(errors: Floats, counts: Floats, ratio: float, room: float) -> NDArray[np.bool_]:
    """The keys that are worth another byte, if each byte leaves `ratio` of a key's error."""
    depths = np.log(errors + 1e-300) / -np.log(ratio)
    order = np.argsort(-depths, kind="stable")
    spent = np.cumsum((depths * counts)[order]) - depths[order] * np.cumsum(counts[order])
    last = max(int(np.searchsorted(spent, room)) - 1, 0)
    bar = depths[order[last]] - (room - spent[last]) / counts[order[: last + 1]].sum()
    return depths > bar - 0.5  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Chain:
    """Codebooks of which each codes what the earlier ones leave, for the keys that are worth it."""

    books: list[Book]
    # [books + 1, points]: the squared distances before the first book, and after each.
    distances: Floats
    # At a few depths, what is left of the points that went so far, and which those are.
    residuals: dict[int, tuple[Floats, Integers]]


def learn_chain(points: Points, width: int, room: float, seed: int) -> Chain:
    random, rank = np.random.default_rng(seed), points.values.shape[1]
    left = points.values.copy()
    distances = [_squares(left, by_group(left, points.metrics, points.groups))]
    # A codebook seems better on the keys that it was fitted to than on the others. Once it has been
    # fitted to many more, it is about halfway between.
    unseen = (points.counts > 1.5) & (np.arange(len(left)) % 4 == 0)
    spans = [rank, *(span for span in (16, 8, 4, 2) if span <= rank / 2)]
    books: list[Book] = []
    chosen: Integers = np.arange(len(left))
    residuals = {0: (points.values, chosen)}
    # If the vectors lie in clusters, even a light key gains much from its first byte.
    ratio = 0.25
    while len(books) < MOST_BYTES and room > 0:
        wanting = _wanting(
            (points.weights * distances[-1])[chosen], points.counts[chosen], ratio, room
        )
        chosen = chosen[wanting]
        keys = points.counts[chosen].sum()
        rows = next((x for x in (256, 64, _FEWEST_ROWS) if keys >= _KEYS_PER_ROW * x), 0)
        if len(chosen) < 2 * rows or not rows:
            break
        weights = (points.weights * points.counts)[chosen]
        judged = np.where(points.counts > 1.5, np.where(unseen, 2, 2 / 3), 1)[chosen] * weights
        mine = Points(
            left[chosen], weights * ~unseen[chosen], points.groups[chosen], weights, points.metrics
        )
        pulls = by_group(mine.values, points.metrics, mine.groups)
        directions, strengths = _directions(mine, pulls)
        before = distances[-1][chosen]
        tried: list[tuple[float, int, Book, Integers, Floats]] = []
        total = float(judged @ before) + 1e-300
        for span in spans[: None if not books else 2 if len(books) in (1, 2, 3, 5, 8, 16) else 1]:
            basis = np.eye(rank) if span == rank else directions[:span]
            made = _new_book(mine, pulls, rows, basis, random)
            gain = float(judged @ made[2]) / total
            size = (room - book_bytes(rows, span, width)) / keys - 1
            outlook = _outlook(strengths, span, gain, size) * _PRICE_OF_A_SPAN ** bool(tried)
            tried.append((outlook, span, *made))
            if len(tried) > 2 and outlook > tried[-2][0]:
                break
        _, span, book, codes, gains = min(tried, key=lambda each: each[0])
        spans = spans[spans.index(span) :]
        ratio = float(np.clip(1 - judged @ gains / total, 1e-3, 0.999))
        seeming = max(float(weights @ gains / (weights @ before + 1e-300)), 1e-9)
        distances.append(distances[-1] * ratio)
        distances[-1][chosen] = np.maximum(before - gains * min((1 - ratio) / seeming, 1), 0)
        left[chosen] -= book.rows()[codes]
        books.append(book)
        room -= keys + book_bytes(rows, span, width)
        if len(books) in (1, 2, 4, 8, 16, 32):
            residuals[len(books)] = left[chosen], chosen
    return Chain(books, np.array(distances), residuals)


def beam_for(books: Sequence[Book], readers: Sequence[float], work: float) -> int:
    """The widest that takes at most so many multiplications, if each book has so many readers."""
    costs = (x.values.size + 2 * x.basis.size + 1000 for x in books)
    return int(np.clip(work / max(np.dot(list(costs), readers), 1), 1, 8))


def improve(books: list[Book], points: Points, depths: Integers, beam: int) -> None:
    """Codes each point with its first `depths` books, and then refits each book."""
    codes = np.zeros((len(depths), len(books)), np.uint8)
    left, metrics = points.values.copy(), points.metrics
    for depth in np.unique(depths[depths > 0]):
        own = np.flatnonzero(depths == depth)
        found = nearest_sums(left[own], points.groups[own], metrics, books[:depth], beam)
        codes[own, :depth] = found[0]
    readers = [np.flatnonzero(depths > number) for number in range(len(books))]
    for number, (book, own) in enumerate(zip(books, readers, strict=True)):
        left[own] -= book.rows()[codes[own, number]]
    for number, (book, own) in enumerate(zip(books, readers, strict=True)):
        rows, groups, basis = codes[own, number], points.groups[own], book.basis.astype(float)
        targets = left[own] + book.rows()[rows]
        means = Means(basis @ metrics @ basis.T, len(book.values))
        weights = (points.weights * points.counts)[own]
        means.add(by_group(targets, metrics @ basis.T, groups), weights, groups, rows)
        books[number] = Book(means.rows(book.values), book.basis)
        left[own] = targets - books[number].rows()[rows]
