"""A byte for each row that moves all its values alike, so that they lie evenly around 0.

With a gain for each row as well, a stage of values does what rounding does with a scale and an
offset for each row. It is stored as a stage with one codebook, whose basis is all ones.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._learned.codebooks import Book
from tensorflow_bhe._learned.layout import Stage
from tensorflow_bhe._learned.packing import rounded
from tensorflow_bhe._learned.vectors import Floats

_ROWS = 256


def _middles(points: Floats) -> Floats:
    return np.asarray(points.min(axis=1) / 2 + points.max(axis=1) / 2)


@dataclass(frozen=True)
class Shifts:
    stage: Stage
    book: Book

    @classmethod
    def fitted(cls, points: Floats, count: int) -> "Shifts":
        """For `count` cells, of which `points` are a sample."""
        middles = _middles(points)
        steps = rounded(np.linspace([middles.min()], [middles.max()], _ROWS), 0)
        book = Book(steps, np.ones((1, points.shape[1]), np.float32))
        return cls(Stage(count, 1, rows=_ROWS, span=1), book)

    @property
    def bytes(self) -> int:
        """At most."""
        return int(self.stage.count + self.book.values.nbytes + self.book.basis.nbytes)

    def encode(self, points: Floats) -> tuple[NDArray[np.uint8], Floats]:
        """The byte of each point, and the shift that it stands for, each in one column."""
        steps = self.book.values[:, 0]
        codes = np.searchsorted(steps[:-1] / 2 + steps[1:] / 2, _middles(points))[:, np.newaxis]
        return codes.astype(np.uint8), steps[codes]
