"""A model that has been surveyed once, and can then be compressed to any size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import keras

from tensorflow_bhe._compat.keras_models import overrides
from tensorflow_bhe._compress.attempts import Task
from tensorflow_bhe._compress.calibration import Calibration
from tensorflow_bhe._compress.copies import result_of
from tensorflow_bhe._compress.data import Data
from tensorflow_bhe._compress.fine_tuning import fine_tune
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.skill import (
    harm_to_loss,
    harm_to_outputs,
    harm_to_ranking,
    harm_to_vectors,
    mean_loss,
)
from tensorflow_bhe._compress.sources import Source
from tensorflow_bhe._compress.survey import Survey
from tensorflow_bhe._compress.training import moved_matrices, readers_of
from tensorflow_bhe._learned.budget import check_room, in_bytes, least_bytes
from tensorflow_bhe._learned.encode import Settings
from tensorflow_bhe._models.optimizer_state import carry_on
from tensorflow_bhe._readers.reader import bytes_of_weight


@dataclass(frozen=True)
class Result:
    model: keras.Layer
    layers: dict[Source, keras.Layer]
    # As that of an attempt, and whether it is that of the outputs.
    error: float
    is_measured: bool
    # On the data, if fine-tuning has measured it.
    loss: float | None

    @property
    def bytes(self) -> int:
        weights = {id(x): x for layer in self.layers.values() for x in layer.weights}
        return sum(map(bytes_of_weight, weights.values()))


class Job:
    """Its sizes are the bytes of all the new layers together."""

    def __init__(
        self,
        model: keras.Layer,
        sources: Sequence[Source],
        survey: Survey,
        data: Data | None,
        memory: Any,
        epochs: int,
        settings: Settings,
        report: Report,
    ) -> None:
        trains = getattr(model, "compiled", False) and overrides(model, "train_step")
        if epochs and (data is None or not (survey.has_loss or trains)):
            raise ValueError(f"epochs = {epochs} needs a compiled model, and data with labels")
        self._model, self._sources, self._survey, self._data = model, sources, survey, data
        self._epochs, self._settings, self.report = epochs, settings, report
        self._absorbed = survey.absorb_vocabularies(report)
        survey.list_keys(report)

        tables = [source.vectors.layout for source in sources]
        self.full = sum(source.full_bytes for source in sources)
        self._other = sum(source.other_bytes for source in sources)
        # The exact rows of a stock table include that of its padding.
        self._exact = self._other + sum(table.of_exact_values().bytes for table in tables)
        padded = (source.vectors.width for source in sources if source.padding is not None)
        self._fixed = self._other + 4 * sum(padded)
        self.least = least_bytes(tables, self._fixed, settings.max_strays)
        self.ceiling = min(
            self._exact if memory is None else in_bytes(memory, self.full), self._exact
        )
        if self.ceiling < self._exact:
            check_room(memory, self.ceiling, self.least)
        self._importances = survey.importances(report)
        self._calibration: Calibration | None = None

    def at(self, size: int) -> Result:
        model, data, survey, is_exact = self._model, self._data, self._survey, size >= self._exact
        if data is not None and not is_exact and self._calibration is None:
            trains = not survey.is_partial
            self._calibration = Calibration(survey.viewer, survey.sample(), data.spec, trains)
        calibration = None if is_exact else self._calibration
        room = size - (self._other if is_exact else self._fixed)
        task = Task(self._sources, self._importances, room, self._settings, self.report)
        best = task.best(calibration, retries=not survey.ranks)
        readers = {x: reader for team in best.teams for x, reader in readers_of(*team).items()}
        layers = {source: source.layer_around(readers[source]) for source in self._sources}
        carry_on(copy := result_of(model, layers, self._absorbed), model, moved_matrices(readers))
        small, loss = copy(model), None
        if data is not None and self._epochs:
            verbose, seed = self.report.verbose, self._settings.seed
            loss = fine_tune(small, data, survey.has_loss, self._epochs, seed, verbose)
        is_measured = calibration is not None and calibration.has_outputs
        return Result(small, layers, best.error, is_measured, loss)

    def harm_to(self, result: Result) -> str:
        """What shows that much of the model's skill is gone, or else nothing."""
        harm, error, survey = None, result.error, self._survey
        if survey.ranks and result.is_measured:
            return harm_to_ranking(error)
        if self._data and self._calibration and survey.has_loss:
            sample, spec = self._calibration.sample, self._data.spec
            harm = harm_to_loss(survey.probe, result.model, sample, spec)
        if harm is None:
            return harm_to_outputs(error) if result.is_measured else harm_to_vectors(error)
        return harm

    def lines_on(self, result: Result) -> Iterator[str]:
        if self._survey.ranks and result.is_measured:
            yield f"The ranking keeps {1 - min(result.error, 1):.1%} of its information."
        if self._data and (before := self._survey.loss) is not None:
            after = result.loss or mean_loss(result.model, self._data, self._data.spec)
            yield f"The loss on the data was {before:.6g}, and is now {after:.6g}."
