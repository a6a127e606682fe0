"""Times a training step on named features beside one on a stacked tensor of as many IDs."""

import argparse
import statistics
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf
from harness import timings
from workload import RATE, draw_stream

import tensorflow_bhe as bhe

FEATURES, BATCH, WIDTH = 26, 4096, 16
NAMES = [f"c{number}" for number in range(FEATURES)]
LAYERS: dict[str, Callable[..., keras.Layer]] = {
    "adaptive": lambda **options: bhe.layers.AdaptiveEmbedding(WIDTH, "8MB", **options),
    "dynamic": lambda **options: bhe.layers.DynamicDimensionEmbedding(WIDTH // 4, 4, **options),
    "binary code": lambda **options: bhe.layers.BinaryCodeHashEmbedding(WIDTH, **options),
}


def step_of(layer: keras.Layer, batches: list[Any], with_model: bool) -> Callable[[Any], Any]:
    """It takes its batch from `tf.data` inside the graph, as a step of `fit` does.

    With the model, all vectors go side by side into a linear layer, as in a click model.
    """
    stacks = tf.nest.map_structure(lambda *each: tf.stack(each), *batches)
    # Without a fixed size, as Keras has it.
    data = iter(tf.data.Dataset.from_tensor_slices(stacks).rebatch(BATCH).cache().repeat())
    head, optimizer = keras.layers.Dense(1), keras.optimizers.Adagrad(RATE)
    head.build((None, FEATURES * WIDTH))
    layer(batches[0])
    weights = layer.trainable_variables + head.trainable_variables * with_model
    optimizer.build(weights)

    @tf.function
    def step() -> None:
        with tf.GradientTape() as tape:
            output = tf.nest.flatten(layer(next(data)))
            if with_model:
                output = head(tf.reshape(tf.concat(output, 1), [BATCH, -1]))
        optimizer.apply(tape.gradient(output, weights, output), weights)

    graph = step.get_concrete_function()
    return lambda _: graph()


def ratio(name: str, with_model: bool, seconds: float) -> str:
    """A dynamic table has no `num_features`, so both get IDs that differ between columns."""
    columns = [
        draw_stream(BATCH, 8 + place)[place:] * FEATURES + place for place in range(FEATURES)
    ]
    batches = [
        dict(zip(NAMES, map(tf.constant, x), strict=True)) for x in zip(*columns, strict=True)
    ]
    stacks = [tf.stack(list(each.values()), 1) for each in batches]
    options = {} if name == "dynamic" else {"num_features": FEATURES}
    steps = {
        "stacked": step_of(LAYERS[name](**options), stacks, with_model),
        "named": step_of(LAYERS[name](features=NAMES), batches, with_model),
    }
    timings(steps, [None], seconds / 4)
    before, after = map(statistics.median, timings(steps, [None], seconds).values())
    return f"{before * 1e3:.1f} | {after * 1e3:.1f} ({after / before:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2, help="time for each timed step")
    args = parser.parse_args()
    print(f"\n{FEATURES} features of {BATCH:,} IDs, {WIDTH} wide. ms a step, and the time ratio.\n")
    print("| layer | alone: stacked | named | in a model: stacked | named |\n|---|--:|--:|--:|--:|")
    for name in LAYERS:
        cells = (ratio(name, with_model, args.seconds) for with_model in (False, True))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
