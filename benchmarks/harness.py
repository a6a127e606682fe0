"""Steps and timing, for contestants that share a process."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from workload import RATE, draw_stream

NUM_BATCHES = 8
ROUNDS = 7

Step = Callable[[Any], Any]


def draw_batches(size: int, kind: str) -> list[tf.Tensor]:
    batches = draw_stream(size, NUM_BATCHES)
    return [tf.as_string(batch) if kind == "string" else tf.constant(batch) for batch in batches]


def training_step(layer: keras.Layer, lookup: Step, kind: Any = keras.optimizers.Adagrad) -> Step:
    """Adagrad on half the sum of squares, whose gradient is the output itself."""
    optimizer = kind(RATE)
    optimizer.build(layer.trainable_variables)

    def step(ids: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            output = lookup(ids)
        gradients = tape.gradient(output, layer.trainable_variables, output)
        optimizer.apply(gradients, layer.trainable_variables)

    return step


def traced(step: Step, **arguments: Any) -> Step:
    """As a graph over a vector of integer IDs."""
    signature = [tf.TensorSpec([None], tf.int64)]
    graph: Step = tf.function(lambda ids: step(ids, **arguments), signature).get_concrete_function()
    return graph


def timings(steps: dict[str, Step], batches: list[Any], seconds: float) -> dict[str, list[float]]:
    """The seconds of each call. Turns alternate, so that drift hits all."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _, (name, step) in itertools.product(range(ROUNDS), steps.items()):
        deadline = time.perf_counter() + seconds / ROUNDS
        for ids in itertools.cycle(batches):
            start = time.perf_counter()
            step(ids)
            times[name].append(time.perf_counter() - start)
            if start > deadline:
                break
    return times


def race(steps: dict[str, Step], batches: list[tf.Tensor], seconds: float) -> dict[str, float]:
    """The median time of a call, in ns for each ID."""
    times = timings(steps, batches, seconds)
    return {name: statistics.median(t) * 1e9 / len(batches[0]) for name, t in times.items()}
