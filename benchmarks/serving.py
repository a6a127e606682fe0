"""Times and weighs frozen embeddings beside the native ops, and deltas beside snapshots."""

import argparse
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import tensorflow as tf
from harness import draw_batches, race, traced
from trainer import Trainer
from workload import BATCH, NUM_KEYS, WIDTH, draw_stream

import tensorflow_bhe as bhe

DTYPES = ("float32", "float16", "int8")
SIZES = (BATCH, 256)


def report_frozen(name: str, layer: Any, size: int, seconds: float, **arguments: Any) -> None:
    frozen = {dtype: bhe.freeze(layer, dtype) for dtype in DTYPES}
    steps = {way: traced(each, **arguments) for way, each in {"native": layer, **frozen}.items()}
    times = [race(steps, draw_batches(count, "int64"), seconds) for count in SIZES]
    for way in steps:
        stats = frozen[way].stats() if way in frozen else {"bytes": size, "max_error": 0}
        cells = [f"{each[way]:.0f} | {each[way] / each['native']:.1f}" for each in times]
        print(
            f"| {name} | {way} | {stats['bytes'] / 1e6:.1f} | {stats['max_error']:.1g} "
            f"| {' | '.join(cells)} |",
            flush=True,
        )
        name = ""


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.7, help="time for each contestant")
    parser.add_argument("--headline", action="store_true", help="skip the deltas")
    args = parser.parse_args()
    print(f"\n{NUM_KEYS:,} keys, {WIDTH} wide. Median ns for each ID.\n")
    sizes = " | ".join(f"{count:,} IDs | time ratio" for count in SIZES)
    print(f"| embedding | as | MB | largest error | {sizes} |\n|---|---|" + "--:|" * 6)

    stream = [tf.constant(batch) for batch in draw_stream(BATCH, 208)]
    code = bhe.layers.BinaryCodeHashEmbedding(WIDTH)
    code.build()
    report_frozen("binary code", code, np.asarray(code.embeddings).nbytes, args.seconds)
    for name, policy, arguments in (
        ("all 4 blocks", None, {"blocknums": 4}),
        ("by policy", bhe.FrequencyPolicy(), {}),
    ):
        trainer = Trainer(policy).fill(NUM_KEYS)
        for batch in stream[:200]:  # Past two folds.
            trainer.step(batch)
        stats = trainer.variable.stats()
        size = sum(int(stats[f"{part}_bytes"]) for part in ("value", "slot", "index"))
        report_frozen(name, trainer.variable, size, args.seconds, **arguments)
    if not args.headline:
        report_deltas(trainer, stream[200:])


if __name__ == "__main__":
    main()
