"""Runs a model's probe: for its vocabularies, for tied matrices, and over the data."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import all_layers, loss_of
from tensorflow_bhe._compress.copies import DirectUseError, is_vocabulary, probe_of
from tensorflow_bhe._compress.data import Data, must_fit, unpack
from tensorflow_bhe._compress.probe import Recorder
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.sources import AdaptiveSource, Source, StockSource, Vocabulary
from tensorflow_bhe._compress.tally import Tally
from tensorflow_bhe._frozen.signatures import likely_inputs
from tensorflow_bhe._learned.vectors import Importance
from tensorflow_bhe.layers._id_embedding import IdEmbedding


def overrides(model: keras.Model, method: str) -> bool:
    return getattr(type(model), method) is not getattr(keras.Model, method)


def _outputs(model: keras.Layer, x: Any, training: bool = False) -> Any:
    return model(x, training=training)


def _examples(x: Any) -> tf.Tensor:
    return tf.cast(tf.shape(tf.nest.flatten(x)[0])[0], tf.int64)


def mean_loss(model: keras.Model, data: Data) -> float:
    @tf.function(input_signature=[data.batches.element_spec])
    def step(batch: Any) -> tuple[tf.Tensor, tf.Tensor]:
        x, y, sample_weight = unpack(batch)
        return loss_of(model, x, y, _outputs(model, x), sample_weight), _examples(x)

    losses, sizes = np.array([tuple(map(float, step(batch))) for batch in data]).T
    return float(losses[sizes > 0] @ sizes[sizes > 0] / sizes.sum())


class Survey:
    def __init__(
        self, model: keras.Layer, sources: Sequence[Source], data: Data | None, seed: int
    ) -> None:
        self._model, self._sources, self._data, self._seed = model, sources, data, seed
        self._recorder = Recorder()
        self.probe = probe_of(model, sources, self._recorder)
        # The mean loss, once `importances` has gone over labelled data.
        self.loss: float | None = None
        self.has_loss = False
        self._traced = self._trace_on_guesses() if data is None else self._trace_on(data)

    def _trace_on(self, data: Data) -> Any:
        spec, model = data.batches.element_spec, self._model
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
        self._recorder.reset()
        try:
            self._trace(functools.partial(_outputs, self.probe, training=True), inputs)
        except DirectUseError:
            raise
        except Exception:  # Training may need other inputs. What was seen until then still counts.
            pass
        self._recorder.sites.clear()
        return self._trace(function, *specs)

    def _trace(self, function: Callable[..., Any], *specs: Any) -> Any:
        try:
            traced = tf.function(function).get_concrete_function(*specs)
        except AttributeError as error:
            # Keras and AutoGraph raise their own copy, which lacks the object.
            cause: BaseException | None = error
            while cause and not isinstance(getattr(cause, "obj", None), IdEmbedding):
                cause = cause.__context__
            if not isinstance(cause, AttributeError):
                raise
            raise DirectUseError(cause.obj.name, f".{cause.name}") from None  # type: ignore[attr-defined]
        # It reaches the original by a global, or by an argument that a functional model keeps.
        read = {id(each.handle) for each in traced.variables}
        for source in self._sources:
            if any(id(weight.value.handle) in read for weight in source.matrices()):
                raise DirectUseError(source.layer.name, "the matrix")
        return traced

    def _trace_on_guesses(self) -> Any:
        self._recorder.guessing = True
        for signature in likely_inputs(self._model):
            try:
                return self._examine(signature, functools.partial(_outputs, self.probe), signature)
            except DirectUseError:
                raise
            except Exception:  # A wrong guess.
                continue
        self._recorder.reset()
        if any(map(is_vocabulary, all_layers(self._model))):
            warnings.warn(
                f'"{self._model.name}" cannot be traced without data, so its vocabularies stay; '
                "pass data",
                stacklevel=4,
            )
        return None

    def _step(self, batch: Any, number: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, list[Any]]:
        x, y, sample_weight = unpack(batch)
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(self._recorder.anchor)
            outputs = _outputs(self.probe, x)
            if self.has_loss:
                loss = loss_of(self.probe, x, y, outputs, sample_weight)
            else:
                loss = self._random_mix(outputs, number)
        return loss, _examples(x), tape.gradient(loss, [self._recorder.anchor])

    def _random_mix(self, outputs: Any, number: tf.Tensor) -> tf.Tensor:
        """On average, the outer product of its gradient is the sum of those of all outputs."""
        total = tf.zeros([])
        for place, output in enumerate(tf.nest.flatten(outputs, expand_composites=True)):
            if tf.is_tensor(output) and output.dtype.is_floating:
                seed = tf.stack([number, (self._seed + place) % 2**63])
                signs = tf.sign(tf.random.stateless_normal(tf.shape(output), seed))
                total += tf.reduce_sum(signs * tf.cast(output, tf.float32))
        return total

    def absorb_vocabularies(self, report: Report) -> dict[int, Vocabulary]:
        """Of each lookup whose rows go only to embeddings that get no others, by its id."""
        recorder, absorbed = self._recorder, {}
        entered = {id(op): source for source, op in recorder.entries}
        for lookup in filter(is_vocabulary, all_layers(self._model)):
            users = {id(op) for given in recorder.given[id(lookup)] for op in given.consumers()}
            fed = [entered[each] for each in users if each in entered]
            sources = [source for source in self._sources if source in fed]
            if not sources:
                continue
            stock = [source for source in sources if isinstance(source, StockSource)]
            vocabulary = Vocabulary.of(lookup)
            if len(fed) < len(users) or id(lookup) in recorder.asked or stock != sources:
                report.kept(lookup, "the model has other uses for it")
            elif any(source in sources and op not in users for op, source in entered.items()):
                report.kept(lookup, "its embedding also gets rows from elsewhere")
            elif any(each.layer.input_dim < lookup.vocabulary_size() for each in stock):
                report.kept(lookup, "it has more IDs than its embedding has rows")
            elif vocabulary.first_token is None and (
                None in fed or any(each.layer.mask_zero for each in stock)
            ):
                report.kept(lookup, "the model masks the IDs that it does not know")
            else:
                absorbed[id(lookup)] = vocabulary
                for source in stock:
                    source.absorb(vocabulary)
        return absorbed

    def _run(self, title: str, report: Report, after_batch: Callable[[int], None]) -> float:
        assert self._data is not None
        total, examples = 0.0, 0
        show = report.progress(title)
        for number, batch in enumerate(self._data):
            with must_fit():
                loss, size, _ = self._traced(batch, tf.constant(number, tf.int64))
            moments = [each for site in self._recorder.sites for each in site.moments]
            if size and not all(np.isfinite(each).all() for each in [loss, *moments]):
                raise ValueError(
                    f"the model's loss, output or gradient is not finite on batch {number} of "
                    "data; drop or mend the examples with NaN"
                )
            after_batch(int(size))
            for site in self._recorder.sites:
                site.keys.clear()
                site.moments.clear()
            total, examples = total + (float(loss) * int(size) if size else 0), examples + int(size)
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

        self._run("Listing IDs", report, after_batch)
        for source in sources:
            merge(source)

    def importances(self, report: Report) -> list[Importance]:
        tallies = {source: Tally(source) for source in self._sources if self._data}

        def after_batch(examples: int) -> None:
            sites = self._recorder.sites
            # Each batch counts by its size, whether the loss is a sum or a mean.
            total = sum(np.einsum("cii->", each) for site in sites for each in site.moments)
            for number, site in enumerate(sites):
                tallies[site.source].add(number, site, examples / total if total else 0)

        if self._data:
            loss = self._run("Reading data", report, after_batch)
            self.loss = loss if self.has_loss else None
        found = {source: tally.importance() for source, tally in tallies.items()}
        # A table that no gradient has reached may still matter, so it weighs as much as the others.
        totals = [each.weights.sum(dtype=float) for each in found.values() if each]
        usual = float(np.mean(totals)) if totals else 1.0

        def by_counts(source: Source) -> Importance:
            counts = tallies[source].counts if source in tallies else np.zeros(0)
            counted = counts if counts.any() else source.counts()
            return Importance.of_counts(source.vectors, counted, usual)

        return [found.get(source) or by_counts(source) for source in self._sources]
