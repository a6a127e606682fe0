"""The time and the memory that compression takes, each size in a process of its own."""

import argparse
import multiprocessing
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
from shipped import draw_vectors
from workload import SKEW, WIDTH, all_keys, resident_bytes

import tensorflow_bhe as bhe


def _peak_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def measure(kind: str, count: int, memory: str) -> str:
    vectors = draw_vectors(count)
    size = vectors.nbytes
    if kind == "stock":
        embedding = keras.layers.Embedding(count, WIDTH, "zeros", weights=vectors)
        model = keras.Sequential([keras.Input((), dtype="int64"), embedding])
        del vectors
    else:
        keys, counts = all_keys(count), (count / np.arange(1.0, count + 1)) ** SKEW
    before = resident_bytes()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    start = time.perf_counter()
    layer: Any
    if kind == "stock":
        layer = bhe.compress(model, memory, verbose=0).layers[0]
    else:
        layer = bhe.layers.LearnedCodeEmbedding.from_vectors(keys, vectors, memory, counts)
    seconds, more = time.perf_counter() - start, _peak_bytes() - before
    figures = (
        f"{seconds:.0f} | {more / 1e6:,.0f} | {more / size:.2f} | {layer.stats()['error']:.1%}"
    )
    return f"| {kind} | {count:,} | {memory} | {figures} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=float, nargs="+", default=[1, 3, 10])
    parser.add_argument("--memory", nargs="+", default=["1/100", "1/10"])
    args = parser.parse_args()
    print("| table | keys | memory | seconds | more MB | of the table | error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for kind in "stock", "keys and counts":
            for memory in args.memory:
                for millions in args.millions:
                    print(pool.apply(measure, (kind, int(millions * 1e6), memory)), flush=True)


if __name__ == "__main__":
    main()
