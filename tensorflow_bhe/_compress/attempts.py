"""Learns the codes of all of a model's tables, and tries again where the outputs show the need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import keras

from tensorflow_bhe._compress.calibration import NEGLIGIBLE_ERROR, Calibration
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._compress.training import reader_of
from tensorflow_bhe._learned.budget import Division
from tensorflow_bhe._learned.encode import learn_codes
from tensorflow_bhe._learned.space import DAMPING, Space
from tensorflow_bhe._learned.vectors import Importance
from tensorflow_bhe._models.copier import Copier
from tensorflow_bhe._readers.learned import LearnedCodes

# If the outputs are off by this many times what the metrics foretold, they are trusted less.
_SURPRISE, _DAMPINGS = 1.5, (DAMPING, 0.2, 0.5)
Layers = Mapping[Source, keras.Layer]


@dataclass
class Attempt:
    copy: Copier
    readers: Mapping[Source, LearnedCodes]
    layers: Layers
    # Of the outputs or, without data, of the vectors, as a share of their variance.
    error: float


@dataclass(frozen=True)
class Task:
    sources: Sequence[Source]
    importances: Sequence[Importance]
    room: int
    seed: int
    report: Report

    def _coded(self, damping: float) -> tuple[dict[Source, LearnedCodes], float]:
        """Also the error that the metrics foretell, as a share of that of constant layers."""
        pairs = zip(self.sources, self.importances, strict=True)
        spaces = [Space(source.vectors, each, self.seed, damping) for source, each in pairs]
        made, division, loss = {}, Division(spaces, self.room), 0.0
        for number, budget in division:
            source, space = self.sources[number], spaces[number]
            progress = self.report.progress(f'Learning codes for "{source.name}"')
            codes = learn_codes(space, budget, self.seed, progress, budget / max(self.room, 1))
            division.spend(codes.layout.bytes)
            loss += codes.error * space.unit
            made[source] = reader_of(source, codes)
        return made, loss / (sum(space.unit for space in spaces) or 1)

    def best(
        self,
        assemble: Callable[[Layers], Copier],
        model: keras.Layer,
        calibration: Calibration | None,
    ) -> Attempt:
        """`assemble` makes the copy of `model` that has the new layers."""
        best = None
        for damping in _DAMPINGS:
            readers, foretold = self._coded(damping)
            layers = {source: source.layer_around(reader) for source, reader in readers.items()}
            attempt = Attempt(assemble(layers), readers, layers, foretold)
            if calibration is None or not calibration.has_outputs:
                return attempt
            before, attempt.error = calibration.improve(
                attempt.copy(model), layers.values(), self.report
            )
            if best is None and before <= max(_SURPRISE * foretold, NEGLIGIBLE_ERROR):
                return attempt
            best = attempt if best is None or attempt.error < best.error else best
        assert best is not None
        return best
