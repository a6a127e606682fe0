"""The IDs and the timing that the benchmarks share."""

import gc
import itertools
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

NUM_KEYS, SKEW = 2_000_000, 1.05
NUM_BATCHES = 8
ROUNDS = 7

Step = Callable[[Any], Any]


def all_keys(count: int = NUM_KEYS) -> NDArray[np.int64]:
    """Random 64-bit keys, from the hottest to the coldest."""
    return np.random.default_rng(0).integers(0, 2**63, count)


def draw_ranks(size: int) -> NDArray[np.int64]:
    """Zipf-distributed positions in `all_keys`, in several batches so that no run sees only one."""
    odds = np.arange(1, NUM_KEYS + 1) ** -SKEW
    return np.random.default_rng(1).choice(NUM_KEYS, (NUM_BATCHES, size), p=odds / odds.sum())


def draw_stream(size: int, count: int) -> NDArray[np.int64]:
    """`count` batches of keys, of which none comes twice."""
    ranks = draw_ranks(size * -(-count // NUM_BATCHES))
    return all_keys()[ranks.reshape(-1, size)[:count]]


def draw_batches(size: int, kind: str) -> list[tf.Tensor]:
    batches = all_keys()[draw_ranks(size)]
    return [tf.as_string(batch) if kind == "string" else tf.constant(batch) for batch in batches]


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def traced(step: Step, **arguments: Any) -> Step:
    """As a graph over a vector of integer IDs."""
    signature = [tf.TensorSpec([None], tf.int64)]
    graph: Step = tf.function(lambda ids: step(ids, **arguments), signature).get_concrete_function()
    return graph


def race(steps: dict[str, Step], batches: list[tf.Tensor], seconds: float) -> dict[str, float]:
    """The median time of a call, in ns for each ID. Turns alternate, so that drift hits all."""
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _, (name, step) in itertools.product(range(ROUNDS), steps.items()):
        deadline = time.perf_counter() + seconds / ROUNDS
        for ids in itertools.cycle(batches):
            start = time.perf_counter()
            step(ids)
            times[name].append(time.perf_counter() - start)
            if start > deadline:
                break
    return {name: statistics.median(t) * 1e9 / len(batches[0]) for name, t in times.items()}
