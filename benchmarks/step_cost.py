"""The time of a small training step on tables of several sizes, which take turns."""

import argparse
import time
from typing import Any

import numpy as np
import tensorflow as tf
from harness import traced, training_step
from workload import BATCH, BLOCKS, DIMENSION, SKEW, all_keys, draw_ranks

import tensorflow_bhe as bhe

IDS, FOLD = 1024, 100
KINDS: dict[str, dict[str, Any]] = {
    "the default policy": {},
    "with `steps_to_live`": {"steps_to_live": 1_000_000},
}


def filled(keys: Any, options: dict[str, Any]) -> Any:
    """The step of a table that has been trained on each key."""
    layer = bhe.layers.DynamicDimensionEmbedding(DIMENSION, BLOCKS, **options)
    step = traced(training_step(layer, layer))
    for batch in np.array_split(keys, len(keys) // BATCH + 1):
        step(tf.constant(batch))
    return step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, nargs="+", default=[10**5, 10**7, 5 * 10**7])
    parser.add_argument("--folds", type=int, default=60, help="how many are timed")
    parser.add_argument("--skew", type=float, default=SKEW)
    args = parser.parse_args()
    print("Milliseconds of a step: the mean / the slowest of a typical hundred.\n")
    print(f"| table | {' | '.join(f'{x:,} keys' for x in args.keys)} |")
    print(f"|---{'|--:' * len(args.keys)}|")
    for name, options in KINDS.items():
        keys = [all_keys(count) for count in args.keys]
        steps = [filled(each, options) for each in keys]
        # The first two folds still go at the pace of the large steps.
        shape = (args.folds + 2, FOLD, IDS)
        streams = [each[draw_ranks(shape, len(each), args.skew)] for each in keys]
        seconds = np.zeros((len(keys), *shape[:2]))
        for fold, size, number in np.ndindex(shape[0], len(keys), FOLD):
            ids, start = tf.constant(streams[size][fold, number]), time.perf_counter()
            steps[size](ids)
            seconds[size, fold, number] = time.perf_counter() - start
        timed = seconds[:, 2:] * 1e3
        cells = (f"{x.mean():.2f} / {np.median(x.max(1)):.1f}" for x in timed)
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        del steps


if __name__ == "__main__":
    main()
