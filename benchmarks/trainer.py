"""Times and weighs the dynamic table beside a dense table that has no keys to find."""

import argparse
import functools
import time
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import NUM_KEYS, Step, all_keys, draw_ranks, race, resident_bytes, traced

import tensorflow_bhe as bhe

BATCH, DIMENSION, BLOCKS = 65_536, 8, 4
WIDTH = DIMENSION * BLOCKS
RATE = 0.05


class Trainer:
    """A dynamic variable, its lookup and its Adagrad step."""

    def __init__(self, policy: bhe.FrequencyPolicy | None = None, shards: int = 1) -> None:
        partitioner = tf.compat.v1.fixed_size_partitioner(shards)
        self.variable = bhe.get_dynamic_dimension_embedding_variable(
            "ids", DIMENSION, BLOCKS, partitioner=partitioner, policy=policy
        )
        self.optimizer = keras.optimizers.Adagrad(RATE)
        self.optimizer.build(self.variable.trainable_variables)

    @functools.cached_property
    def lookup(self) -> Step:
        return traced(self._lookup)

    @functools.cached_property
    def step(self) -> Step:
        return traced(self.eager_step)

    def _lookup(self, ids: tf.Tensor) -> tf.Tensor:
        return bhe.embedding_lookup(
            self.variable, ids, blocknums=None if self.variable.policy else BLOCKS
        )

    def eager_step(self, ids: tf.Tensor) -> None:
        anchors = self.variable.trainable_variables
        with tf.GradientTape() as tape:
            output = self._lookup(ids)
        # The gradient of half the sum of squares is the output itself.
        self.optimizer.apply(tape.gradient(output, anchors, output), anchors)

    def fill(self, count: int) -> "Trainer":
        keys = all_keys(count)
        for start in range(0, count, BATCH):
            self.step(tf.constant(keys[start : start + BATCH]))
        return self


def dense_steps() -> tuple[Step, Step]:
    table = tf.Variable(tf.random.uniform([NUM_KEYS, WIDTH], -0.05, 0.05))
    accumulator = tf.Variable(tf.fill([NUM_KEYS, WIDTH], 0.1))

    def step(rows: tf.Tensor) -> None:
        distinct, places = tf.unique(rows)
        gradient = tf.math.unsorted_segment_sum(tf.gather(table, rows), places, tf.size(distinct))
        tf.raw_ops.ResourceSparseApplyAdagrad(
            var=table.handle, accum=accumulator.handle, lr=RATE, grad=gradient, indices=distinct
        )

    return traced(lambda rows: tf.gather(table, rows)), traced(step)


def report_speed(seconds: float) -> None:
    # The dense table's rows are shuffled, as hot IDs are not neighbours in a real one either.
    ranks = draw_ranks(BATCH)
    shuffle = np.random.default_rng(2).permutation(NUM_KEYS)
    batches = [tf.constant(batch) for batch in ranks]
    inputs = {
        id(batch): (tf.constant(keys), tf.constant(rows))
        for batch, keys, rows in zip(batches, all_keys()[ranks], shuffle[ranks], strict=True)
    }

    def on(which: int, step: Step) -> Step:
        return lambda batch: step(inputs[id(batch)][which])

    print("| work | widths | dynamic | dense | time ratio |\n|---|---|--:|--:|--:|")
    dense = dense_steps()
    for policy in (None, bhe.FrequencyPolicy()):
        trainer = Trainer(policy).fill(NUM_KEYS)
        for batch in batches * 25:  # Past two folds.
            on(0, trainer.step)(batch)
        for work, ours, theirs in zip(
            ("lookup", "step"), (trainer.lookup, trainer.step), dense, strict=True
        ):
            times = race({"ours": on(0, ours), "dense": on(1, theirs)}, batches, seconds)
            print(
                f"| {work} | {'by policy' if policy else 'all 4 blocks'} | {times['ours']:.1f} "
                f"| {times['dense']:.1f} | {times['ours'] / times['dense']:.2f} |",
                flush=True,
            )
        if policy:
            slowest = max(_seconds(on(0, trainer.step), batch) for batch in batches * 13)
            print(f"\nThe slowest step, which folds, takes {slowest * 1e3:.0f} ms.")


def _seconds(step: Step, batch: Any) -> float:
    start = time.perf_counter()
    step(batch)
    return time.perf_counter() - start


def report_memory() -> None:
    """By the growth of the process, and by what it gives back when the table is emptied."""
    print(
        "\n| widths | blocks and slots | beyond them, by growth | by release |\n|---|--:|--:|--:|"
    )
    for policy in (None, bhe.FrequencyPolicy()):
        trainer = Trainer(policy)
        empty = trainer.variable.get_weights()
        start = resident_bytes()
        stats = trainer.fill(NUM_KEYS).variable.stats()
        full = resident_bytes()
        trainer.variable.set_weights(empty)
        own = int(stats["value_bytes"] + stats["slot_bytes"]) / NUM_KEYS
        grown, released = ((full - other) / NUM_KEYS - own for other in (start, resident_bytes()))
        widths = "by policy" if policy else "all 4 blocks"
        print(f"| {widths} | {own:.0f} | {grown:.1f} | {released:.1f} |", flush=True)


def report_growth(seconds: float) -> None:
    steps = {f"{count:,}": Trainer().fill(count).step for count in (10**4, 10**7)}
    batch = tf.constant(np.random.default_rng(3).choice(all_keys(10**4), BATCH))
    times = race(steps, [batch], seconds)
    print("\nA step on one batch:", ", ".join(f"{t:.1f} among {n} keys" for n, t in times.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.7, help="time for each contestant")
    parser.add_argument("--headline", action="store_true", help="skip the table of 10^7 keys")
    args = parser.parse_args()
    print(f"\n{NUM_KEYS:,} keys, {BLOCKS} blocks of {DIMENSION}, Adagrad.")
    print("Median ns for each ID, and resident bytes for each key.\n")
    report_speed(args.seconds)
    report_memory()
    if not args.headline:
        report_growth(args.seconds)


if __name__ == "__main__":
    main()
