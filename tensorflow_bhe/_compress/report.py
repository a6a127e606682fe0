"""What compression prints."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import all_layers
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._inputs.arguments import one_of
from tensorflow_bhe._models.loadable import arrays_in_config
from tensorflow_bhe._readers.reader import bytes_of_weight

_STEPS = 100
_COLUMNS = [
    "layer",
    "bytes before",
    "bytes after",
    "IDs",
    "IDs kept",
    "bits per ID",
    "error",
    "strays",
]
# A weight is named as large if it has this share of the result's bytes, and is not tiny.
_LARGE_SHARE, _LARGE_BYTES = 0.1, 2**14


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

    def absorbed(self, lookup: keras.Layer) -> None:
        size = lookup.vocabulary_size()
        self._notes.append(f'The vocabulary of "{lookup.name}", of {size:,} IDs, is gone.')

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        for name, *cells in rows:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            self.say("  ".join([name.ljust(widths[0]), *padded]).rstrip())

    def layers(self, layers: Iterable[tuple[str, int, keras.Layer]]) -> None:
        """Each new layer comes after the name and the bytes of its table."""
        rows = [_COLUMNS]
        for name, before, layer in layers:
            stats = layer.stats()
            sizes = before, stats["bytes"], stats["keys"], stats["kept"]
            shares = (f"{stats[x]:.2%}" for x in ("error", "stray_share"))
            bits = f"{stats['bits_per_key']:.2f}"
            rows.append([name, *(f"{size:,}" for size in sizes), bits, *shares])
        self.table(rows)

    def finish(
        self, model: keras.Layer, small: keras.Layer, made: Mapping[Source, keras.Layer]
    ) -> None:
        for note in self._notes:
            self.say(note)
        after = _bytes_of(small)
        new = {id(weight) for layer in made.values() for weight in layer.weights}
        for weight in small.weights:
            size = bytes_of_weight(weight)
            if id(weight) not in new and size >= max(_LARGE_BYTES, _LARGE_SHARE * after):
                self.say(f'The weight "{weight.path}" is left as it is, with {size:,} bytes.')
        for layer in all_layers(small):
            for shape in arrays_in_config(layer):
                self.say(
                    f'The config of "{layer.name}" keeps an array of shape {shape}, since more '
                    "than the compressed layers may use it."
                )
        # A table of this package keeps its rows outside the weights.
        hidden = sum(x.full_bytes for x in made if not x.matrices() and not x.place)
        before = _bytes_of(model) + hidden
        self.say(
            f"The model's weights and vocabularies took {before:,} bytes, and now take {after:,}: "
            f"{before / after:,.1f} times fewer."
        )


def _bytes_of(model: keras.Layer) -> int:
    """A string counts by its length."""
    kinds = keras.layers.StringLookup | keras.layers.IntegerLookup
    tokens = (x.lookup_table.export()[0] for x in all_layers(model) if isinstance(x, kinds))
    sizes = (np.sum(tf.strings.length(x)) if x.dtype == tf.string else 8 * len(x) for x in tokens)
    return int(sum(sizes)) + sum(map(bytes_of_weight, model.weights))
