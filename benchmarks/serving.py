"""Times frozen embeddings on each target, as multiples of `tf.gather` on the dense table."""

import argparse
import gc
import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from harness import NUM_BATCHES, timings
from shipped import as_native, call, converted, draw_vectors, trained_embeddings
from workload import BATCH, FEATURES, NUM_KEYS, SKEW, all_keys, draw_ranks

import tensorflow_bhe as bhe

BAG = 16


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...] = (BATCH,)
    skew: float = SKEW
    unseen: float = 0
    # The last axis holds the IDs of a bag, or else a column for each lookup.
    pooled: bool = False


CASES = {
    "Zipf IDs": Case(),
    "uniform IDs": Case(skew=0),
    "Zipf IDs, 5% of them unseen": Case(unseen=0.05),
    f"bags of {BAG}": Case((BATCH // BAG, BAG), pooled=True),
    f"{FEATURES} features": Case((BATCH // FEATURES, FEATURES)),
    "1 ID": Case((1,)),
    "256 IDs": Case((256,)),
}


def rows_of_ranks(count: int) -> Any:
    """Hot IDs are not neighbours in a real dense table either."""
    return np.random.default_rng(3).permutation(count)


def draw(case: Case, count: int) -> list[tuple[tf.Tensor, tf.Tensor]]:
    """Batches of keys, each with the rows that the same IDs have in the dense table."""
    batches = max(NUM_BATCHES, min(BATCH // case.shape[0], 4096))
    ranks, random = draw_ranks((batches, *case.shape), count, case.skew), np.random.default_rng(2)
    keys = np.where(random.random(ranks.shape) < case.unseen, -1, 1) * all_keys(count)[ranks]
    rows = rows_of_ranks(count)[ranks]
    return list(zip(map(tf.constant, keys), map(tf.constant, rows), strict=True))


def graph(look_up: Callable[[Any], Any], case: Case, xla: bool = False) -> Any:
    def function(ids: tf.Tensor) -> Any:
        if ids.shape.rank == 1 or case.pooled:
            return look_up(ids)
        return tf.concat([look_up(column) for column in tf.unstack(ids, axis=1)], 1)

    signature = [tf.TensorSpec([None, *case.shape[1:]], tf.int64)]
    return tf.function(function, signature, False, xla).get_concrete_function()


def measure(
    case: Case, frozen: dict[str, Any], dense: tf.Tensor, batches: list[Any], seconds: float
) -> dict[str, list[float]]:
    """Also checks that all ways give the same vectors."""
    for layer in frozen.values():
        layer.combiner = "mean" if case.pooled else None
    stock, native = frozen["tensorflow"], frozen["native"]
    ways = {
        "graph": graph(lambda ids: call(stock, ids), case),
        "XLA": graph(lambda ids: call(stock, ids), case, xla=True),
        "native": graph(lambda ids: call(native, ids), case),
    }
    if case == Case() and "portable" in frozen:
        ways |= {name: converted(frozen["portable"], name) for name in ("LiteRT", "ONNX Runtime")}
    for way in ways.values():
        np.testing.assert_allclose(way(batches[0][0]), ways["graph"](batches[0][0]), atol=1e-4)
    pool: Any = (lambda vectors: tf.reduce_mean(vectors, 1)) if case.pooled else (lambda same: same)
    gather = graph(lambda rows: pool(tf.gather(dense, rows)), case)
    gather(batches[0][1])
    steps: dict[str, Any] = {k: lambda pair, way=x: way(pair[0]) for k, x in ways.items()}
    return timings({"gather": lambda pair: gather(pair[1])} | steps, batches, seconds)


def compile_seconds(layer: Any) -> float:
    """The first call under XLA with a new batch size."""
    layer.combiner = None
    compiled, seconds = graph(lambda ids: call(layer, ids), Case(), xla=True), []
    for size in range(100, 104):
        start = time.perf_counter()
        compiled(tf.zeros(size, tf.int64))
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=NUM_KEYS)
    parser.add_argument("--seconds", type=float, default=1.0, help="time for each contestant")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES), metavar="TITLE")
    parser.add_argument("--headline", action="store_true", help="only Zipf IDs, in TensorFlow")
    parser.add_argument("--first", type=int, help="only so many of the embeddings")
    args = parser.parse_args()
    cases = {name: CASES[name] for name in (["Zipf IDs"] if args.headline else args.cases)}
    batches = {name: draw(case, args.keys) for name, case in cases.items()}
    dense, lines = tf.constant(draw_vectors(args.keys)), defaultdict(list)
    for name, layer in itertools.islice(trained_embeddings(np.asarray(dense)), args.first):
        start = time.perf_counter()
        frozen = {"tensorflow": bhe.freeze(layer)}
        freezing = time.perf_counter() - start
        frozen["native"] = as_native(frozen["tensorflow"])
        if "Zipf IDs" in cases and not args.headline:
            frozen["portable"] = bhe.freeze(layer, target="portable")
        for title, case in cases.items():
            times = measure(case, frozen, dense, batches[title], args.seconds)
            medians = {way: statistics.median(each) for way, each in times.items()}
            if case.shape[0] > 256:
                each_id = medians.pop("gather") / np.prod(case.shape)
                cells = [f"{x / np.prod(case.shape) / each_id:.2f}" for x in medians.values()]
                cells.insert(0, f"{each_id * 1e9:.0f} ns")
            else:
                quantiles = (np.quantile(each, [0.5, 0.99]) * 1e6 for each in times.values())
                cells = ["{:.0f} / {:.0f}".format(*each) for each in quantiles]
                title += ", in µs at the median and the 99th percentile"
            lines[(title, *times)].append([name, *cells])
        size, compiling = frozen["native"].stats()["bytes"], compile_seconds(frozen["tensorflow"])
        cells = [f"{size / 1e6:.1f}", f"{freezing:.1f}", f"{compiling:.2f}"]
        lines["Costs", "MB", "seconds to freeze", "to compile a batch size"].append([name, *cells])
        del layer, frozen
        gc.collect()
    for (title, *columns), rows in lines.items():
        print(f"\n{title}\n\n| embedding | {' | '.join(columns)} |\n|---{'|--:' * len(columns)}|")
        print("\n".join(f"| {' | '.join(row)} |" for row in rows))


if __name__ == "__main__":
    main()
