"""The slowest steps of tables that grow, fold, evict and squeeze, beside their median step."""

import argparse
import multiprocessing
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from harness import traced, training_step
from workload import BATCH, BLOCKS, DIMENSION, WIDTH, draw_stream

import tensorflow_bhe as bhe

HALF = BATCH // 2
# Between two lookups of the other thread, which stands for a server.
PAUSE = 0.02


def dynamic(**options: Any) -> Any:
    return bhe.layers.DynamicDimensionEmbedding(DIMENSION, BLOCKS, **options)


# Each comes to hold about so many keys.
LAYERS: dict[str, Callable[[int], Any]] = {
    "growing": lambda keys: dynamic(policy=None),
    "folding": lambda keys: dynamic(),
    "max_keys": lambda keys: dynamic(policy=None, max_keys=keys),
    "folding, max_keys": lambda keys: dynamic(max_keys=keys),
    "folding, steps_to_live": lambda keys: dynamic(steps_to_live=keys // HALF),
    "adaptive": lambda keys: bhe.layers.AdaptiveEmbedding(WIDTH, 2 * keys),
}


def report(name: str, keys: int) -> None:
    """Half of each batch is Zipf IDs, and half is new. With no limit, new IDs start over."""
    layer = LAYERS[name](keys)
    arguments = {"blocknums": BLOCKS} if name in ("growing", "max_keys") else {}
    step = traced(training_step(layer, lambda ids: layer(ids, **arguments)))
    lookup = traced(layer, **arguments)
    count = max((keys if name == "growing" else 3 * keys // 2) // HALF, 210 * ("fold" in name))
    hot = draw_stream(HALF, count)
    served = tf.constant(hot[:2].ravel())
    step(served * 0)  # The first calls compile.
    lookup(served)
    # A virtual machine's host takes back idle memory, and is slow to give it again.
    np.ones(320 * keys if arguments else 128 * keys, np.uint8)

    steps: list[float] = []
    lookups: list[float] = []
    done = threading.Event()

    def timed(work: Callable[[tf.Tensor], Any], ids: tf.Tensor) -> float:
        start = time.perf_counter()
        work(ids)
        return 1e3 * (time.perf_counter() - start)

    def serve() -> None:
        while not done.wait(PAUSE):
            lookups.append(timed(lookup, served))

    server = threading.Thread(target=serve)
    server.start()
    for i in range(count):
        cold = (np.arange(HALF) + i * HALF) % (keys if name == "folding" else 2**62)
        steps.append(timed(step, tf.constant(np.append(hot[i], cold))))
    done.set()
    server.join()
    median, (*_, third, _, slowest) = np.median(steps), sorted(steps)
    ratios = " | ".join(f"{each / median:.1f}" for each in (third, slowest, max(lookups)))
    held = int(np.sum(getattr(layer, "variable", layer).stats()["keys_by_width"]))
    print(f"| {name} | {held / 1e6:.1f}M | {median:.1f} | {ratios} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS))
    args = parser.parse_args()
    print("The last three are multiples of the median step.\n")
    print("| table | keys | median step, ms | third slowest step | slowest step | slowest lookup |")
    print("|---|--:|--:|--:|--:|--:|", flush=True)
    for keys in args.keys:
        for name in args.layers:
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(report, (name, keys))


if __name__ == "__main__":
    main()
