"""Which of several layouts is read soonest, among those that lose about as little as the best."""

from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

from tensorflow_bhe._learned.layout import Layout

Choice = TypeVar("Choice")
# For each target, roughly the nanoseconds of: a hash, a level, marks, a row of a codebook, each
# value of such a row, each product with a basis, and each value of a trellis.
_TIMES = {
    "tensorflow": (30, 60, 30, 8, 0.6, 0.05, 4),
    "portable": (80, 120, 50, 10, 0.8, 0.05, 6),
    "native": (10, 10, 5, 1, 0.08, 0.01, 0.8),
}


class Option(NamedTuple, Generic[Choice]):
    loss: float
    time: float
    choice: Choice


def lookup_time(layout: Layout, target: str) -> float:
    hashing, level, marks, row, value, product, trellis = _TIMES[target]
    width = layout.width

    def of_rows(count: int, span: int, bases: int) -> float:
        return count * (row + span * value) + bases * span * width * product * (span < width)

    time: float = hashing * (bool(layout.owners) + (not layout.numbered))
    time += level * len(layout.words) + of_rows(len(layout.words), layout.rank, 1)
    for stage in layout.stages:
        time += marks * stage.marked + row + width * value
        time += of_rows(stage.size, stage.span, stage.size) if stage.rows else 0
        time += 0 if stage.rows else trellis * (layout.axes or width) * (1 - stage.plain / 4)
        # Numbered rows may be scored, and only codebooks are scored without decoding them.
        time += width * 2 * (layout.numbered and not stage.rows)
    return time + layout.axes * width * product


def quickest(options: Sequence[Option[Choice]], share: float, whole: float) -> Option[Choice]:
    """It may lose a `share` more than the best or, near the `whole` loss, gain that much less."""
    least = min(option.loss for option in options)
    allowed = least + share * max(min(least, whole - least), 0)
    return min((x for x in options if x.loss <= allowed), key=lambda x: (x.time, x.loss))
