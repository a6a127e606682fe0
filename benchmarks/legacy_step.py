"""A training step under `bhe.legacy_optimizer`, beside the same step under Keras 3."""

import argparse
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from harness import Step, race
from workload import BATCH, BLOCKS, DIMENSION, NUM_KEYS, RATE, WIDTH, all_keys, draw_stream

import tensorflow_bhe as bhe

v1 = tf.compat.v1


def make_table() -> Any:
    return bhe.get_dynamic_dimension_embedding_variable("items", DIMENSION, BLOCKS)


def loss_of(table: Any, ids: tf.Tensor) -> tf.Tensor:
    return tf.nn.l2_loss(bhe.embedding_lookup(table, ids, blocknums=BLOCKS))


def in_a_function(optimizer: Any) -> Step:
    table = make_table()

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)])
    def step(ids: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = loss_of(table, ids)
        weights = table.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    return lambda ids: step(ids)


def in_a_session(make_optimizer: Callable[[float], Any]) -> Step:
    with tf.Graph().as_default():
        ids = v1.placeholder(tf.int64, [None])
        train_op = bhe.legacy_optimizer(make_optimizer(RATE)).minimize(loss_of(make_table(), ids))
        session = v1.Session()
        session.run(v1.global_variables_initializer())
    return lambda batch: session.run(train_op, {ids: batch})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="time for each contestant")
    args = parser.parse_args()
    print(f"\n{NUM_KEYS:,} keys, {WIDTH} wide. The time of a step, over that under Keras 3.\n")
    print("| rule | IDs | Keras 3, in µs | session | Keras 2 |\n|---|--:|--:|--:|--:|")
    for rule in "Adagrad", "Adam":
        steps = {
            "keras": in_a_function(getattr(keras.optimizers, rule)(RATE)),
            "session": in_a_session(getattr(v1.train, f"{rule}Optimizer")),
            "tf_keras": in_a_function(
                bhe.legacy_optimizer(getattr(tf_keras.optimizers, rule)(RATE))
            ),
        }
        for step in steps.values():
            for keys in np.array_split(all_keys(), NUM_KEYS // BATCH):
                step(keys)
        for size in BATCH, 256:
            times = race(steps, list(draw_stream(size, 16)), args.seconds)
            ratios = (f"{times[name] / times['keras']:.2f}" for name in ("session", "tf_keras"))
            print(
                f"| {rule} | {size:,} | {times['keras'] * size / 1e3:,.0f} | {' | '.join(ratios)} |"
            )


if __name__ == "__main__":
    main()
