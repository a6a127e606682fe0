"""Learns the codes of all of a model's tables, and tries again where the outputs show the need."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorflow_bhe._compress.calibration import Calibration, Team
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._learned.encode import Progress, Settings
from tensorflow_bhe._learned.sharing import learn_all
from tensorflow_bhe._learned.space import DAMPING, Space
from tensorflow_bhe._learned.vectors import Importance

# If the outputs are off by this many times what the metrics foretold, they are trusted less.
_SURPRISE, _SMALL_ERROR, _DAMPINGS = 1.5, 0.03, (DAMPING, 0.2, 0.5)


@dataclass
class Attempt:
    teams: list[Team]
    # Of the outputs or, without data, of the vectors, as a share of their variance.
    error: float


@dataclass(frozen=True)
class Task:
    sources: Sequence[Source]
    importances: Sequence[Importance]
    room: int
    settings: Settings
    report: Report

    def _progress(self, numbers: Sequence[int]) -> Progress:
        others = f" and {len(numbers) - 1} more" if len(numbers) > 1 else ""
        return self.report.progress(f'Learning codes for "{self.sources[numbers[0]].name}"{others}')

    def _coded(self, damping: float) -> Attempt:
        """Its error is what the metrics foretell, as a share of that of constant layers."""
        pairs = zip(self.sources, self.importances, strict=True)
        spaces = [
            Space(x.vectors, importance, self.settings.seed, damping) for x, importance in pairs
        ]
        kinds = [source.kind() for source in self.sources]
        learned = learn_all(spaces, kinds, self.room, self.settings, self._progress)
        teams: list[Team] = [
            ([self.sources[x] for x in numbers], codes) for numbers, codes in learned
        ]
        loss = sum(codes.loss for _, codes in teams)
        return Attempt(teams, loss / (sum(space.unit for space in spaces) or 1))

    def best(self, calibration: Calibration | None, retries: bool) -> Attempt:
        best = None
        for damping in _DAMPINGS:
            attempt = self._coded(damping)
            if calibration is None or not calibration.has_outputs:
                return attempt
            foretold = attempt.error
            before, attempt.error = calibration.improve(attempt.teams, self.report)
            if not retries or (best is None and before <= max(_SURPRISE * foretold, _SMALL_ERROR)):
                return attempt
            if best is not None and attempt.error >= best.error:
                break
            best = attempt
        assert best is not None
        return best
