"""What compression prints."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import keras

from tensorflow_bhe._inputs.arguments import one_of

_STEPS = 100


class Report:
    """As in `fit`, 0 is silent, 1 draws bars and 2 prints a line for each stage."""

    def __init__(self, verbose: Any) -> None:
        one_of("verbose", verbose, ("auto", 0, 1, 2))
        self.verbose = (1 if sys.stdout.isatty() else 2) if verbose == "auto" else int(verbose)
        self._notes: list[str] = []

    def say(self, text: str) -> None:
        if self.verbose:
            print(text, flush=True)

    def progress(self, title: str) -> Callable[[float], None]:
        """Gives a function that takes the share of the stage that is done."""
        self.say(title)
        bar = keras.utils.Progbar(_STEPS, verbose=int(self.verbose == 1), unit_name="%")
        shown = 0

        def show(share: float) -> None:
            nonlocal shown
            if (step := min(int(share * _STEPS), _STEPS)) > shown:
                bar.update(shown := step)

        return show

    def kept(self, lookup: keras.Layer, reason: str) -> None:
        self._notes.append(f'The vocabulary of "{lookup.name}" stays, since {reason}.')

    def finish(
        self, layers: Sequence[tuple[str, int, dict[str, Any]]], losses: tuple[float, float] | None
    ) -> None:
        """Each layer has its name, its bytes before, and its `stats()`."""
        rows = [("layer", "bytes before", "bytes after", "IDs", "IDs kept", "bits per ID", "error")]
        for name, before, stats in layers:
            sizes = before, stats["bytes"], stats["keys"], stats["kept"]
            figures = f"{stats['bits_per_key']:.2f}", f"{stats['error']:.2%}"
            rows.append((name, *(f"{size:,}" for size in sizes), *figures))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            self.say("  ".join([name.ljust(widths[0]), *padded]))
        if losses:
            self.say("The loss on the data was {:.6g}, and is now {:.6g}.".format(*losses))
        for note in self._notes:
            self.say(note)
