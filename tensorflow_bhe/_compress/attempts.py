"""Learns the codes of all of a model's tables, and tries again where the outputs show the need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import keras

from tensorflow_bhe._compress.calibration import NEGLIGIBLE_ERROR, Calibration
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._learned.budget import Division
from tensorflow_bhe._learned.encode import learn_codes
from tensorflow_bhe._learned.space import DAMPING, Space
from tensorflow_bhe._learned.vectors import Importance
from tensorflow_bhe.layers import LearnedCodeEmbedding

# If the outputs are off by this many times what the metrics foretold, they are trusted less.
_SURPRISE, _DAMPINGS = 1.5, (DAMPING, 0.2, 0.5)
Layers = Mapping[Source, keras.Layer]


@dataclass(frozen=True)
class Task:
    sources: Sequence[Source]
    importances: Sequence[Importance]
    room: int
    seed: int
    report: Report

    def _coded(self, damping: float) -> tuple[Layers, float]:
        """Also the error that the metrics foretell, as a share of that of constant layers."""
        pairs = zip(self.sources, self.importances, strict=True)
        spaces = [Space(source.vectors, each, self.seed, damping) for source, each in pairs]
        made, division, loss = {}, Division(spaces, self.room), 0.0
        for number, budget in division:
            source, space = self.sources[number], spaces[number]
            progress = self.report.progress(f'Learning codes for "{source.layer.name}"')
            codes = learn_codes(space, budget, self.seed, progress, budget / max(self.room, 1))
            division.spend(codes.layout.bytes)
            loss += codes.error * space.unit
            reader = LearnedCodeEmbedding._of(codes, source.padding, **source.reader_options())
            made[source] = source.around(reader)
        return made, loss / (sum(space.unit for space in spaces) or 1)

    def best(
        self, assemble: Callable[[Layers], keras.Layer], calibration: Calibration | None
    ) -> tuple[keras.Layer, Layers]:
        """The model that `assemble` makes of the best layers, and those layers."""
        attempts = []
        for damping in _DAMPINGS:
            made, foretold = self._coded(damping)
            small = assemble(made)
            if calibration is None:
                return small, made
            before, after = calibration.improve(small, made.values(), self.report)
            attempts.append((after, small, made))
            if len(attempts) == 1 and before <= max(_SURPRISE * foretold, NEGLIGIBLE_ERROR):
                break
        return min(attempts, key=lambda attempt: attempt[0])[1:]
