"""Times the adaptive layer beside the dynamic one, and weighs it over a long stream."""

import argparse
import itertools
import multiprocessing
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from harness import race, traced, training_step
from workload import BATCH, BLOCKS, NUM_KEYS, WIDTH, all_keys, draw_stream, resident_bytes

import tensorflow_bhe as bhe

FULL_BYTES = 4 * WIDTH * NUM_KEYS
RATIOS = (10, 100, 1000)
TURNS = 10
COLD_IDS = 10**8


def report_speed(stream: str, size: int, count: int, seconds: float) -> None:
    """Means over a stream that never repeats, so that squeezes and folds are in them."""
    if stream == "Zipf":
        keys = draw_stream(size, count)
    else:
        keys = np.random.default_rng(1).choice(all_keys(), (count, size))
    batches = [tf.constant(batch) for batch in keys]
    layers = {"dynamic": bhe.layers.DynamicDimensionEmbedding(WIDTH // BLOCKS, BLOCKS)}
    layers |= {str(k): bhe.layers.AdaptiveEmbedding(WIDTH, FULL_BYTES // k) for k in RATIOS}
    steps = {name: traced(training_step(layer, layer)) for name, layer in layers.items()}
    times = dict.fromkeys(steps, 0.0)
    for turn in range(TURNS):
        for name, step in steps.items():
            start = time.perf_counter()
            for batch in batches[turn::TURNS]:
                step(batch)
            times[name] += (time.perf_counter() - start) * 1e9 / keys.size

    def print_row(work: str, times: dict[str, float]) -> None:
        peer = times.pop("dynamic")
        cells = " | ".join(f"{each:.0f} ({each / peer:.2f})" for each in times.values())
        print(f"| {work} | {stream} | {size:,} | {peer:.0f} | {cells} |", flush=True)

    print_row("step", times)
    if stream == "Zipf" and size == BATCH:
        print_row("lookup", race({k: traced(x) for k, x in layers.items()}, batches, seconds))


def report_memory(memory: str, stream: str) -> None:
    """Half of each batch is hot IDs. The others never recur, or are too many for own rows."""
    layer = bhe.layers.AdaptiveEmbedding(WIDTH, memory)
    step = traced(training_step(layer, layer))
    hot, half = draw_stream(BATCH // 2, 64), BATCH // 2
    step(tf.zeros(BATCH, tf.int64))
    start, held, random = resident_bytes(), 0, np.random.default_rng(0)
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    for number, first in enumerate(range(0, COLD_IDS, half)):
        cold = np.arange(first, first + half)
        if stream == "uniform":
            cold = random.integers(0, 2 * layer.memory, half)
        step(tf.constant(np.append(hot[number % len(hot)], cold)))
        held = max(held, int(layer.stats()["training_bytes"]))
    peak = 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) - start
    frozen = bhe.freeze(layer).stats()["bytes"]
    figures = f"{frozen:,} | {held / layer.memory:.1f} | {peak / 1e6:,.0f}"
    print(f"| {memory} | {stream} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.7, help="time for each timed lookup")
    parser.add_argument("--headline", action="store_true", help="skip the memory")
    args = parser.parse_args()
    print(f"\n{NUM_KEYS:,} keys, {WIDTH} wide, Adagrad. ns for each ID, and the time ratio.\n")
    print(f"| work | IDs | batch | dynamic | {' | '.join(f'1/{k}' for k in RATIOS)} |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for stream in ("Zipf", "uniform"):
        for size, count in (BATCH, 400), (1024, 8000):
            report_speed(stream, size, count, args.seconds)
    if not args.headline:
        print("\n| memory | other IDs | frozen bytes | training bytes / memory | process's MB |")
        print("|---|---|--:|--:|--:|")
        for case in itertools.product(("1MB", "10MB"), ("new", "uniform")):
            # A process of its own, as memory that malloc has kept would hide part of the growth.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(report_memory, case)


if __name__ == "__main__":
    main()
