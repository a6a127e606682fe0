"""Times and weighs the deltas of a dynamic table."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensorflow as tf
from trainer import Trainer
from workload import BATCH, NUM_KEYS, draw_stream

import tensorflow_bhe as bhe


def timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(*arguments), (time.perf_counter() - start) * 1e3


def report_deltas(trainer: Trainer, batches: list[tf.Tensor]) -> None:
    """The copy is asked for 256 IDs, again and again, while another thread applies the delta."""
    print("\n| change | MB | ms to export | to apply | slowest lookup |\n|---|--:|--:|--:|--:|")
    live, server, ids = trainer.variable, Trainer(trainer.variable.policy), batches[0][:256]
    server.lookup(ids)
    for steps in (None, 1, len(batches)):
        runs = []
        for _ in range(3):
            for batch in batches[: steps or 0]:
                trainer.step(batch)
            delta, exporting = timed(live.export_delta, steps and server.variable.stats()["step"])
            with ThreadPoolExecutor(1) as thread:
                applying, slowest = thread.submit(timed, server.variable.apply_delta, delta), 0.0
                while not applying.done():
                    slowest = max(slowest, timed(server.lookup, ids)[1])
            size = int(tf.strings.length(delta.data)) / 1e6
            runs.append((size, exporting, applying.result()[1], slowest))
        cells = " | ".join(f"{statistics.median(each):.0f}" for each in zip(*runs, strict=True))
        print(f"| {f'{steps} x {BATCH:,} IDs' if steps else 'everything'} | {cells} |", flush=True)


def main() -> None:
    stream = [tf.constant(batch) for batch in draw_stream(BATCH, 208)]
    trainer = Trainer(bhe.FrequencyPolicy()).fill(NUM_KEYS)
    for batch in stream[:200]:  # Past two folds.
        trainer.step(batch)
    report_deltas(trainer, stream[200:])


if __name__ == "__main__":
    main()
