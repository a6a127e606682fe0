"""Times one compressed table beside the stock one in each runtime, and beside PyTorch's 4 bits."""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
from harness import timings
from peers.arena import Entry, arena
from serving import BAG, Case, draw, graph, rows_of_ranks
from shipped import converted, draw_vectors
from workload import BATCH, NUM_KEYS, SKEW, WIDTH, all_keys

import tensorflow_bhe as bhe

RUNTIMES = "LiteRT", "ONNX Runtime"


def compressed(vectors: Any, keyed: bool, memory: str, counted: bool) -> keras.Layer:
    """With `counted`, the codes know how often each ID is read, as they do from `data`."""
    count = len(vectors)
    counts = (count / np.arange(1.0, count + 1)) ** SKEW
    counts = counts if keyed else counts[np.argsort(rows_of_ranks(count))]
    keys, known = all_keys(count) if keyed else None, counts if counted else None
    return bhe.layers.LearnedCodeEmbedding.from_vectors(keys, vectors, memory, known)


def servers(layer: keras.Layer, frozen: Any) -> dict[str, Any]:
    native, stock, portable = (frozen(layer, x) for x in ("native", "tensorflow", "portable"))
    return {
        "native": graph(native, Case()),
        "TensorFlow": graph(stock, Case()),
        "XLA": graph(stock, Case(), xla=True),
    } | {name: converted(portable, name) for name in RUNTIMES}


def against_stock(layer: keras.Layer, stock: dict[str, Any], pairs: list[Any]) -> list[float]:
    """Each pair has the IDs for the layer, and the same ones as rows."""
    ratios, wanted = [], layer(pairs[0][0])
    for name, ours in servers(layer, lambda x, target: bhe.freeze(x, target=target)).items():
        np.testing.assert_allclose(ours(pairs[0][0]), wanted, atol=1e-4)
        ways: dict[str, Any] = {
            "ours": lambda x, f=ours: f(x[0]),
            "stock": lambda x, f=stock[name]: f(x[1]),
        }
        times = {way: statistics.median(x) for way, x in timings(ways, pairs, 1.0).items()}
        ratios.append(times["ours"] / times["stock"])
    return ratios


def against_pytorch(layer: keras.Layer, rows: int, pairs: list[Any]) -> list[float]:
    ids, ratios = np.array(pairs), []
    with tempfile.TemporaryDirectory() as folder:
        model = keras.Sequential([keras.Input((), dtype="int64"), layer])
        bhe.freeze(model, target="native").save(path := str(Path(folder, "codes.keras")))
        for bag in 0, BAG:
            entries: dict[str, Entry] = {
                "ours": ("ours.Saved", {"path": path, "batch": BATCH, "bag": bag}),
                "theirs": ("pytorch.FourBits", {"rows": rows, "batch": BATCH, "bag": bag or 1}),
            }
            with arena(entries) as ring:
                forms = {"keys": ids[:, 0].repeat(20, 0), "rows": ids[:, 1].repeat(20, 0)}
                order = np.random.default_rng(0).permutation(len(forms["keys"]))
                times = ring.race("lookup", **{name: x[order] for name, x in forms.items()})
            ratios.append(statistics.median(times["ours"]) / statistics.median(times["theirs"]))
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=NUM_KEYS)
    args = parser.parse_args()
    vectors, batches = draw_vectors(args.keys), draw(Case(), args.keys)
    table = keras.layers.Embedding(args.keys, WIDTH, weights=[vectors])
    stock = servers(table, lambda layer, _: layer)
    names = "IDs", "memory", "counts", *stock, "native / 4 bits", f"in bags of {BAG}"
    print(f"| {' | '.join(names)} |\n|---|---|---{'|--:' * (len(names) - 3)}|")
    for counted, keyed, memory in itertools.product(
        (False, True), (False, True), ("1/100", "1/10")
    ):
        layer = compressed(vectors, keyed, memory, counted)
        pairs = [(keys if keyed else rows, rows) for keys, rows in batches]
        ratios = against_stock(layer, stock, pairs) + against_pytorch(layer, args.keys, pairs)
        cells = "keys" if keyed else "rows", memory, "Zipf" if counted else "none"
        print(f"| {' | '.join([*cells, *(f'{x:.2f}' for x in ratios)])} |", flush=True)


if __name__ == "__main__":
    main()
