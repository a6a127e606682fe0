"""Weighs and times the exports of frozen adaptive layers, beside those of stock `Embedding`."""

import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import traced, training_step
from workload import draw_stream

import tensorflow_bhe as bhe

WIDTH, MEMORY, ROUNDS = 16, 100_000, 3


def model_of(layers: list[keras.Layer], lookups: int) -> keras.Model:
    ids = keras.Input((lookups,), dtype="int64")
    vectors = [layers[k % len(layers)](ids[:, k]) for k in range(lookups)]
    return keras.Model(ids, keras.layers.Dense(1)(keras.layers.Concatenate()(vectors)))


def ship(model: keras.Model, target: str | None) -> tuple[float, float, float]:
    """The seconds to freeze and to export, and the graph's KB."""
    start = time.perf_counter()
    model = bhe.freeze(model, target=target) if target else model
    frozen = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        model.export(folder, verbose=False)
        size = Path(folder, "saved_model.pb").stat().st_size
        return frozen - start, time.perf_counter() - frozen, size / 1000


def main() -> None:
    trained = bhe.layers.AdaptiveEmbedding(WIDTH, MEMORY)
    step = traced(training_step(trained, trained))
    for batch in draw_stream(4096, 200):
        step(tf.constant(batch))

    def adaptive() -> Any:
        layer = bhe.layers.AdaptiveEmbedding(WIDTH, MEMORY)
        layer.set_weights(trained.get_weights())
        return layer

    print("\n| layers | lookups | as | seconds to freeze | to export | KB of graph |")
    print("|--:|--:|---|--:|--:|--:|")
    for count, lookups in (1, 6), (6, 6), (100, 100):
        rows = MEMORY // (4 * WIDTH)
        stock = model_of([keras.layers.Embedding(rows, WIDTH) for _ in range(count)], lookups)
        ours = model_of([adaptive() for _ in range(count)], lookups)
        ways = {None: stock, "tensorflow": ours, "native": ours}
        runs = np.array([[ship(x, way) for way, x in ways.items()] for _ in range(ROUNDS)])
        for way, figures in zip(ways, runs.transpose(1, 2, 0), strict=True):
            cells = "{:.1f} | {:.1f} | {:.0f}".format(*map(statistics.median, figures))
            print(f"| {count} | {lookups} | {way or 'stock'} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
