"""Times BinaryCodeHashEmbedding beside the same computation in stock TensorFlow ops."""

import argparse
import itertools
from typing import Any

import numpy as np
import tensorflow as tf
from harness import Step, draw_batches, race
from workload import LENGTH, T

import tensorflow_bhe as bhe
from tensorflow_bhe._ops.native import core

# (batch, width): the headline first.
SIZES = [(65_536, 32), (4_096, 32), (256, 32), (65_536, 8), (65_536, 20), (65_536, 128)]
# Two ways to write the lookup in stock ops: one gather and a sum over the blocks' axis, or a
# gather for each block and additions. XLA fuses the second into a single loop, as the op does.
FORMS = ("gather", "unrolled")


def fmix64(x: tf.Tensor) -> tf.Tensor:
    shift = tf.constant(33, tf.uint64)
    for factor in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        x = (x ^ tf.bitwise.right_shift(x, shift)) * tf.constant(factor, tf.uint64)
    return x ^ tf.bitwise.right_shift(x, shift)


def stock_lookup(table: tf.Variable, form: str) -> Step:
    salt = fmix64(fmix64(fmix64(tf.constant(0x9E3779B97F4A7C15, tf.uint64))))
    shifts = np.arange(LENGTH - T, -1, -T, dtype=np.uint64)
    offsets = np.arange(len(shifts), dtype=np.int32) << T

    def rows(hashes: tf.Tensor, shift: Any, offset: Any) -> tf.Tensor:
        index = tf.bitwise.right_shift(hashes, shift) & tf.constant(2**T - 1, tf.uint64)
        return tf.cast(index, tf.int32) + offset

    def lookup(keys: tf.Tensor) -> tf.Tensor:
        hashes = fmix64(tf.bitcast(keys, tf.uint64) + salt)
        if form == "gather":
            return tf.reduce_sum(tf.gather(table, rows(hashes[:, None], shifts, offsets)), axis=1)
        blocks = zip(shifts, offsets, strict=True)
        return tf.add_n([tf.gather(table, rows(hashes, *block)) for block in blocks])

    return lookup


def with_backward(forward: Step, table: tf.Variable, upstream: tf.Variable, densify: bool) -> Step:
    """Adds the table's gradient. `densify` is the stock ops' fastest way to sum duplicate rows."""

    def step(ids: tf.Tensor) -> Any:
        with tf.GradientTape() as tape:
            output = forward(ids)
        gradient = tape.gradient(output, table, upstream.value())
        return output, tf.convert_to_tensor(gradient) if densify else gradient

    return step


def from_ids(step: Step) -> Step:
    """Fingerprints strings first, outside `step`, since XLA takes none."""

    def run(ids: tf.Tensor) -> Any:
        return step(tf.bitcast(tf.fingerprint(ids), tf.int64) if ids.dtype == tf.string else ids)

    return run


def contestants(batches: list[tf.Tensor], width: int, backward: bool) -> dict[str, Step]:
    layer = bhe.layers.BinaryCodeHashEmbedding(width, length=LENGTH, t=T)
    layer.build()
    ours = layer.embeddings.value
    # A table of its own: a gather switches its variable to a mode in which reads copy.
    theirs = tf.Variable(ours.numpy())
    upstream = tf.Variable(tf.random.uniform([len(batches[0]), width]))

    def whole(forward: Step, table: tf.Variable) -> Step:
        return with_backward(forward, table, upstream, table is theirs) if backward else forward

    steps = {"bhe": whole(layer, ours)}
    for form in FORMS:
        step = whole(stock_lookup(theirs, form), theirs)
        steps[f"{form}, graph"] = from_ids(step)
        steps[f"{form}, XLA"] = from_ids(tf.function(step, jit_compile=True))
    return {name: tf.function(s).get_concrete_function(batches[0]) for name, s in steps.items()}


def check_agreement(steps: dict[str, Step], ids: tf.Tensor) -> None:
    expected = tf.nest.flatten(steps["bhe"](ids))
    for step in steps.values():
        for actual, wanted in zip(tf.nest.flatten(step(ids)), expected, strict=True):
            np.testing.assert_allclose(
                tf.convert_to_tensor(actual), tf.convert_to_tensor(wanted), rtol=1e-3, atol=1e-6
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.7, help="time for each contestant")
    parser.add_argument("--headline", action="store_true", help="run only the first size")
    args = parser.parse_args()

    print(f"TensorFlow {tf.__version__}, {core.active_isa()}. Median ns for each ID.")
    print("Stock ops as graph / XLA, then the speed-up over the faster of the two.\n")
    print("| pass | IDs | batch | width | bhe |", *(f"{form} | speed-up |" for form in FORMS))
    print("|---|---|" + "--:|" * 7)
    for (size, width), kind in itertools.product(
        SIZES[:1] if args.headline else SIZES, ("int64", "string")
    ):
        batches = draw_batches(size, kind)
        for backward in (False, True):
            steps = contestants(batches, width, backward)
            check_agreement(steps, batches[0])
            times = race(steps, batches, args.seconds)
            cells = ["both" if backward else "forward", kind, f"{size:,}", str(width)]
            cells.append(f"{times['bhe']:.1f}")
            for form in FORMS:
                graph, xla = times[f"{form}, graph"], times[f"{form}, XLA"]
                cells += [f"{graph:.1f} / {xla:.1f}", f"{min(graph, xla) / times['bhe']:.1f}x"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
