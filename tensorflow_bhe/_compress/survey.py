"""Runs a model's probe: for its vocabularies, for tied matrices, and over the data."""

import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Callable, Container, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import loss_of, overrides
from tensorflow_bhe._compress.copies import DirectUseError, probe_of
from tensorflow_bhe._compress.coverage import cover_missed
from tensorflow_bhe._compress.data import (
    Data,
    bytes_of,
    examples_in,
    floats_in,
    must_fit,
    random_mix,
    unpack,
)
from tensorflow_bhe._compress.probe import Recorder
from tensorflow_bhe._compress.ranked_survey import RankedSurvey
from tensorflow_bhe._compress.rankings import Found
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.softmax import QUERIES, Softmax
from tensorflow_bhe._compress.sources import AdaptiveSource, Source, StockSource
from tensorflow_bhe._compress.tally import Tally
from tensorflow_bhe._compress.views import Viewer
from tensorflow_bhe._compress.vocabularies import (
    Vocabulary,
    lookups_in,
    reason_by_embeddings,
    reasons_by_settings,
)
from tensorflow_bhe._learned.vectors import Floats, Importance
from tensorflow_bhe._models.tracing import (
    SharedWeightError,
    check_stands_apart,
    likely_inputs,
    weights_read,
)
from tensorflow_bhe.layers._id_embedding import IdEmbedding

_NOT_ROWS = (
    "which would then hold codes and no rows. For a tied output or a penalty, use the layer's "
    ".embeddings or an embeddings_regularizer"
)


def _outputs(model: keras.Layer, x: Any, training: bool = False) -> Any:
    return model(x, training=training)


def _widest_tensor(traced: Any, unused: Container[Any] = ()) -> int:
    """In bytes for each example. `unused` has references of tensors that are not computed."""
    tensors = (
        x for op in traced.graph.get_operations() for x in op.outputs if x.ref() not in unused
    )
    batched = (x for x in tensors if x.shape.rank and x.shape[0] is None and x.dtype.is_numeric)
    return max((x.dtype.size * math.prod(filter(None, x.shape)) for x in batched), default=1)


class _Untraceable(Exception):
    """It holds what the model raised."""


def _refuse_attribute_of_embedding(error: BaseException | None) -> None:
    """Keras and AutoGraph raise their own copy of an error, which lacks the object."""
    while error is not None:
        if isinstance(error, AttributeError) and isinstance(error.obj, IdEmbedding):
            raise DirectUseError(error.obj.name, f".{error.name}") from None
        error = error.__context__


class Survey:
    def __init__(
        self,
        model: keras.Layer,
        sources: Sequence[Source],
        data: Data | None,
        seed: int,
        keep_vocabularies: bool,
    ) -> None:
        self._model, self._sources, self._data, self._seed = model, sources, data, seed
        self._recorder = Recorder()
        self._lookups = lookups_in(model)
        self._recorder.staying |= reasons_by_settings(model)
        if keep_vocabularies:
            self._recorder.staying |= dict.fromkeys(map(id, self._lookups), "you asked to keep it")
        # The mean loss, once `importances` has gone over labelled data.
        self.loss: float | None = None
        self.has_loss = False
        self._found = Found([], [], set())
        self._make_probe()
        self._traced = self._trace_on_guesses() if data is None else self._trace_on(data)
        # Whether the data misses many of the keys that a table was trained on.
        self.is_partial = False
        if data is not None:
            self.fit(data)
        if data is not None and self.ranks:
            counts = (ranking.count for ranking in self._found.rankings)
            self.viewer.softmaxes = [Softmax(count, self._recorder, seed) for count in counts]
            # It has its own batches, since the model's logits may make those of `data` tiny.
            self._data = copy.copy(data)
            self._data.fit_to(_widest_tensor(self._traced, self._found.costly), QUERIES)
            self._ranked = RankedSurvey(self.viewer, sources, self._data, seed)

    @property
    def ranks(self) -> bool:
        """Whether the model was seen to rank candidates."""
        return bool(self._found.rankings)

    def sample(self) -> list[Any]:
        """Batches to hold in memory, once `importances` has gone over the data."""
        assert self._data is not None
        return self._ranked.batches if self.ranks else self._data.sample()

    def fit(self, data: Data) -> None:
        """Gives it batches that suit the model."""
        if self._traced is not None:
            data.fit_to(_widest_tensor(self._traced))

    def _candidates(self) -> list[keras.Layer]:
        return [each for each in self._lookups if id(each) not in self._recorder.staying]

    def _make_probe(self) -> None:
        self._probed = self._candidates()
        self.probe = probe_of(self._model, self._sources, self._probed, self._recorder)

    def _trace_on(self, data: Data) -> Any:
        spec, model = data.spec, self._model
        trace = functools.partial(
            self._examine, unpack(spec)[0], self._step, spec, tf.TensorSpec([], tf.int64)
        )
        if getattr(model, "compiled", False):
            own = overrides(model, "compute_loss")
            self.has_loss = own or (data.has_labels and model.loss is not None)
        if self.has_loss and not data.has_labels:
            with contextlib.suppress(ValueError, AttributeError), must_fit():
                return trace()
            self.has_loss = False  # Its own loss needs labels too.
        with must_fit():
            return trace()

    def _examine(self, inputs: Any, function: Callable[..., Any], *specs: Any) -> Any:
        """Traces `function`, and before it the model as it trains on `inputs`."""
        with contextlib.suppress(_Untraceable):  # Training may need other inputs.
            self._trace(lambda x: _outputs(self.probe, x, training=True), inputs)
        try:
            return self._trace(function, *specs)
        except _Untraceable as error:
            raise error.args[0] from None

    def _trace(self, function: Callable[..., Any], *specs: Any) -> Any:
        """Each lookup whose rows turn out to be needed stays, and the trace starts again."""
        while True:
            failure, before = None, len(self._recorder.staying)
            self._recorder.sites.clear()
            self._recorder.best.clear()
            try:
                traced = tf.function(function).get_concrete_function(*specs)
            except DirectUseError:
                raise
            except Exception as error:
                _refuse_attribute_of_embedding(failure := error)
            if source := self._recorder.weights_read:
                raise DirectUseError(source.name, "the list of weights", _NOT_ROWS)
            if len(self._recorder.staying) == before:
                break
            if any(
                x.mask_token is not None and id(x) in self._recorder.staying for x in self._probed
            ):
                self._make_probe()  # Its masks compare IDs, and must now compare rows.
        if failure is not None:
            raise _Untraceable(failure)
        # It reaches the original by a global.
        for source in self._sources:
            if weights_read(traced, source.matrices()):
                raise DirectUseError(
                    source.name, "the matrix", "by a global name. Reach it through self"
                )
        own = {id(weight) for source in self._sources for weight in source.weights()}
        check_stands_apart(traced, (x for x in self._model.weights if id(x) not in own))
        return traced

    def _trace_on_guesses(self) -> Any:
        for signature in likely_inputs(self._model):
            try:
                return self._examine(signature, lambda x: _outputs(self.probe, x), signature)
            except (DirectUseError, SharedWeightError):
                raise
            except Exception:  # A wrong guess.
                continue
        for feeders in self._recorder.feeders.values():
            feeders.clear()
        if self._candidates():
            warnings.warn(
                f'"{self._model.name}" cannot be traced without data, so its vocabularies stay; '
                "pass data",
                stacklevel=4,
            )
        return None

    def _step(self, batch: Any, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, list[Any]]:
        x, y, sample_weight = unpack(batch)
        results: dict[str, Any] = {}

        def call() -> Any:
            outputs = results["outputs"] = _outputs(self.probe, x)
            if self.has_loss:
                results["loss"] = loss_of(self.probe, x, y, outputs, sample_weight)
            return outputs

        with tf.GradientTape(watch_accessed_variables=False) as tape, self._recorder.tapping():
            tape.watch(self._recorder.anchor)
            self.viewer = Viewer(self.probe, self._recorder, self.has_loss)
            self._found = self.viewer.find(call)
            loss = results.get("loss")
            if loss is None:
                # A model that gives only the best IDs is judged by their scores.
                best = [each for each in self._recorder.best if each.graph is number.graph]
                loss = random_mix(
                    floats_in(results["outputs"]) or floats_in(best), number, self._seed
                )
        gradients = [] if self.ranks else tape.gradient(loss, [self._recorder.anchor])
        return loss, examples_in(x), gradients

    def absorb_vocabularies(self, report: Report) -> dict[int, Vocabulary]:
        """Of each lookup whose rows go only to embeddings that get no others, by its id."""
        recorder, absorbed = self._recorder, {}
        for lookup in self._lookups:
            fed = [source for source, feeders in recorder.feeders.items() if id(lookup) in feeders]
            reason = recorder.staying.get(id(lookup))
            if not reason and any(len(recorder.feeders[source]) > 1 for source in fed):
                reason = "its embedding also gets rows from elsewhere"
            if not reason and any(source.place or source.used_whole for source in fed):
                reason = "the model uses the rows of its embedding by number"
            if reason := reason or reason_by_embeddings(lookup, (source.layer for source in fed)):
                report.kept(lookup, reason)
            elif not fed:
                report.kept(lookup, "it was not seen to feed a compressed embedding")
            else:
                absorbed[id(lookup)] = vocabulary = Vocabulary.of(lookup)
                report.absorbed(lookup)
                for source in fed:
                    assert isinstance(source, StockSource)
                    source.absorb(vocabulary)
        return absorbed

    def _run(self, title: str, report: Report, after_batch: Callable[[int], None]) -> float:
        assert self._data is not None
        total, examples, self._data.bytes = 0.0, 0, 0
        show = report.progress(title)
        for number, batch in enumerate(self._data):
            with must_fit():
                results = self._traced(batch, tf.constant(number, tf.int64))
            # NumPy must get no tensor: it crashes if Ctrl-C comes while it asks one for a wrapper.
            loss, size = float(results[0]), int(results[1])
            self._data.bytes += bytes_of(batch)
            moments = [each for site in self._recorder.sites for each in site.moments]
            if size and not (math.isfinite(loss) and all(np.isfinite(x).all() for x in moments)):
                raise ValueError(
                    f"the model's loss, output or gradient is not finite on batch {number} of "
                    "data; drop or mend the examples with NaN"
                )
            after_batch(size)
            for site in self._recorder.sites:
                site.clear()
            total, examples = total + (loss * size if size else 0), examples + size
            show((number + 1) / self._data.length)
        if not examples:
            raise ValueError("data is empty: its batches have no examples; pass some, or None")
        self._data.examples = examples
        return total / examples

    def list_keys(self, report: Report) -> None:
        """Adds the keys of the data to the sources that cannot list all of theirs."""
        sources = [each for each in self._sources if isinstance(each, AdaptiveSource)]
        if self._data is None or not sources:
            return
        waiting: dict[AdaptiveSource, list[Any]] = {source: [] for source in sources}
        sizes = dict.fromkeys(sources, 0)

        def merge(source: AdaptiveSource) -> None:
            source.add_keys(np.concatenate([source.vectors.keys[:0], *waiting[source]]))
            waiting[source], sizes[source] = [], 0

        def after_batch(_: int) -> None:
            for site in self._recorder.sites:
                if isinstance(source := site.source, AdaptiveSource):
                    waiting[source] += (found := [keys[~masked] for keys, masked in site.keys])
                    sizes[source] += sum(map(len, found))
                    if sizes[source] > len(source.vectors.keys):
                        merge(source)

        if self.ranks:
            self._ranked.read_keys(report.progress("Listing IDs"), lambda: after_batch(0))
        else:
            self._run("Listing IDs", report, after_batch)
        for source in sources:
            merge(source)

    def _tallies(self, report: Report) -> dict[Source, tuple[Floats, Importance | None]]:
        """Each table's counts and importance."""
        tallies = {source: Tally(source) for source in self._sources}

        def after_batch(examples: int) -> None:
            sites = self._recorder.sites
            # Each batch counts by its size, whether the loss is a sum or a mean.
            total = sum(np.einsum("cii->", each) for site in sites for each in site.moments)
            for number, site in enumerate(sites):
                tallies[site.source].add(number, site, examples / total if total else 0)

        loss = self._run("Reading data", report, after_batch)
        self.loss = loss if self.has_loss else None
        return {source: (tally.counts, tally.importance()) for source, tally in tallies.items()}

    def importances(self, report: Report) -> list[Importance]:
        tally = self._ranked.tallies if self.ranks else self._tallies
        tallies = tally(report) if self._data else {}
        found = {source: importance for source, (_, importance) in tallies.items()}
        # A table that no gradient has reached may still matter, so it weighs as much as the others.
        totals = [each.weights.sum(dtype=float) for each in found.values() if each]
        usual = float(np.mean(totals)) if totals else 1.0

        def by_counts(source: Source) -> Importance:
            counts = tallies[source][0] if source in tallies else np.zeros(0)
            counted = counts if counts.any() else source.counts()
            return Importance.of_counts(source.vectors, counted, usual)

        chosen = [found.get(source) or by_counts(source) for source in self._sources]
        for source, importance in zip(self._sources, chosen, strict=True):
            if source in tallies:
                self.is_partial |= cover_missed(source, tallies[source][0] > 0, importance)
        return chosen
