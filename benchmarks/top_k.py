"""The top k of a compressed catalogue, beside a dense product and Faiss's approximate fast scan."""

import argparse
import statistics
from typing import Any

import faiss
import numpy as np
import tensorflow as tf
from harness import timings

import tensorflow_bhe as bhe

WIDTH, K = 64, 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--memory", default="1/30")
    args = parser.parse_args()
    random = np.random.default_rng(0)
    # As in a trained catalogue, the items lie in clusters.
    centers = random.standard_normal((1000, WIDTH), np.float32)
    items = centers[random.integers(len(centers), size=args.items)]
    items += random.standard_normal(items.shape, np.float32)
    queries = items[:64] + random.standard_normal((64, WIDTH), np.float32)
    dense = tf.constant(items)
    layer = bhe.layers.LearnedCodeEmbedding.from_vectors(None, items, args.memory)
    native, stock = (bhe.freeze(layer, target=target) for target in ("native", "tensorflow"))
    index = faiss.index_factory(WIDTH, "PQ16x4fs", faiss.METRIC_INNER_PRODUCT)
    index.train(items[:50_000])
    index.add(items)
    ways: dict[str, Any] = {
        "dense": tf.function(lambda x: tf.math.top_k(tf.matmul(x, dense, transpose_b=True), K)[1]),
        "native": tf.function(lambda x: native.top_k(x, K)[1]),
        "stock ops": tf.function(lambda x: stock.top_k(x, K)[1]),
        "Faiss's fast scan": lambda x: index.search(np.asarray(x), K)[1],
    }
    wanted, medians = np.asarray(ways["dense"](queries)), []
    for count in 1, len(queries):
        times = timings(ways, [tf.constant(queries[:count])], 1.0)
        medians.append({name: statistics.median(each) for name, each in times.items()})
    print("| way | recall | times as fast, 1 query | 64 queries |\n|---|--:|--:|--:|")
    for name, way in ways.items():
        pairs = zip(wanted, np.asarray(way(queries)), strict=True)
        recall = np.mean([len(np.intersect1d(*pair)) for pair in pairs]) / K
        cells = (f"{each['dense'] / each[name]:.2f}" for each in medians)
        print(f"| {name} | {recall:.2f} | {' | '.join(cells)} |")
    print("\nMilliseconds of the dense way:", *(round(x["dense"] * 1e3) for x in medians))


if __name__ == "__main__":
    main()
