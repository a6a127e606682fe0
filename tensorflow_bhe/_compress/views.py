"""Runs a probe for what it ranks and for its other outputs, and for nothing else."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat.keras_models import loss_of
from tensorflow_bhe._compress.data import floats_in, unpack
from tensorflow_bhe._compress.probe import Recorder
from tensorflow_bhe._compress.rankings import Found, find_rankings
from tensorflow_bhe._compress.softmax import Softmax


class Pruned:
    """Traces `function` once. Each of its results can then be computed without the others.

    A `tf.function` would keep every assertion and metric, and with them all of a model's logits.
    """

    def __init__(self, function: Callable[..., Any], *specs: Any) -> None:
        def flat(*tensors: tf.Tensor) -> None:
            self._inputs = list(tensors)
            self.results = function(
                *tf.nest.pack_sequence_as(specs, tensors, expand_composites=True)
            )

        self._whole = tf.compat.v1.wrap_function(
            flat, tf.nest.flatten(specs, expand_composites=True)
        )

    def only(self, results: Any) -> Callable[..., Any]:
        return functools.partial(self._call, self._whole.prune(self._inputs, results))

    def _call(self, pruned: Any, *arguments: Any) -> Any:
        return pruned(*tf.nest.flatten(arguments, expand_composites=True))


def _run(probe: keras.Layer, batch: Any, with_loss: bool) -> Any:
    x, y, sample_weight = unpack(batch)
    outputs = probe(x, training=False)
    if with_loss:  # It may rank what the model does not.
        loss_of(probe, x, y, outputs, sample_weight)
    return outputs


@functools.cache
def _converted() -> Any:
    """The user's code may count on AutoGraph."""
    return tf.autograph.to_graph(_run)


class Viewer:
    def __init__(self, probe: keras.Layer, recorder: Recorder, has_loss: bool) -> None:
        self._probe, self.recorder, self._has_loss = probe, recorder, has_loss
        # One for each ranking, once those are known.
        self.softmaxes: Sequence[Softmax] = ()

    def find(self, call: Callable[[], Any]) -> Found:
        """In what `call` adds to the graph. It gives the probe's outputs."""
        graph = tf.compat.v1.get_default_graph()
        before, self.recorder.reads, self.recorder.scorings = len(graph.get_operations()), [], []
        outputs = floats_in(call())
        found: Found = find_rankings(
            self.recorder, graph.get_operations()[before:], outputs, self._has_loss
        )
        return found

    def view(self, batch: Any) -> Found:
        if not self.softmaxes:
            return Found([], floats_in(_converted()(self._probe, batch, False)), set())
        return self.find(lambda: _converted()(self._probe, batch, self._has_loss))
