"""Times and weighs the layers beside TFRA, FBGEMM, PyTorch and stock TensorFlow."""

import argparse
from collections.abc import Callable
from typing import Any

import numpy as np
from peers.arena import Arena, Entry, Seconds, arena
from workload import (
    BATCH,
    BLOCKS,
    DIMENSION,
    FEATURES,
    LENGTH,
    NUM_KEYS,
    SKEW,
    WIDTH,
    Integers,
    T,
    all_keys,
    draw_ranks,
    draw_stream,
)

from tensorflow_bhe.numpy import binary_code_hash, hash_ids

# Enough for two folds.
STEPS = 200
FIT_BATCH, FIT_STEPS, FIT_CALLS = 4096, 20, 6
# More than a contestant grows in one turn.
WARM_BYTES = 2**30
COLUMNS = ("bhe", "TFRA", "dense", "FBGEMM")


def print_head(*names: str) -> None:
    print(f"\n| {' | '.join(names)} |\n|---|{'--:|' * (len(names) - 1)}")


def print_row(title: str, figures: dict[str, float], digits: int = 0) -> None:
    """With each peer's figure as a multiple of ours."""
    cells = [f"{figures['bhe']:,.{digits}f}"]
    for name in COLUMNS[1:]:
        theirs = figures.get(name)
        cells.append(f"{theirs:,.{digits}f} ({theirs / figures['bhe']:.1f}x)" if theirs else "")
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def summary(seconds: Seconds, statistic: Callable[..., Any], scale: float) -> dict[str, float]:
    return {name: float(statistic(each)) * scale for name, each in seconds.items()}


def binary_code() -> None:
    entries: dict[str, tuple[str, dict[str, Any]]] = {
        "bhe": ("ours.BinaryCode", {}),
        "stock ops: gather, then sum": ("stock.BinaryCode", {"form": "gather", "xla": False}),
        "the same under XLA": ("stock.BinaryCode", {"form": "gather", "xla": True}),
        "stock ops, unrolled under XLA": ("stock.BinaryCode", {"form": "unrolled", "xla": True}),
        "`embedding_bag`, on ready indices": ("pytorch.BinaryCode", {}),
        "Keras `Hashing` with `Embedding`, one row": ("stock.Hashing", {}),
    }

    def microseconds(batch: int) -> dict[str, float]:
        keys = draw_stream(batch, STEPS)
        rows = binary_code_hash(hash_ids(keys), LENGTH, T) + (np.arange(LENGTH // T) << T)
        with arena({k: (cls, {"batch": batch} | x) for k, (cls, x) in entries.items()}) as ring:
            ring.only(*list(entries)[:-1]).check(keys=keys[0], rows=rows[0], ranks=keys[0, :1])
            return summary(ring.race("lookup", keys=keys, rows=rows), np.median, 1e6)

    whole, empty = microseconds(BATCH), microseconds(1)
    net = {name: time - empty[name] for name, time in whole.items()}
    print_head("forward", "ns for each ID", "a call with one ID, µs", "ns less that call")
    for name in entries:
        gross, less = (
            f"{x[name] * 1e3 / BATCH:.1f} ({x[name] / x['bhe']:.1f}x)" for x in (whole, net)
        )
        print(f"| {name} | {gross} | {empty[name]:.0f} | {less} |", flush=True)


def tables(keys: int | None = None, ours: dict[str, Any] | None = None, **options: Any) -> Any:
    """With `keys`, also the dense tables of that many rows."""
    options = {"batch": BATCH} | options
    entries: dict[str, Entry] = {
        "bhe": ("ours.Table", options | (ours or {})),
        "TFRA": ("addons.Table", options),
    }
    if keys:
        entries["dense"] = "stock.Table", options | {"rows": keys}
        entries["FBGEMM"] = "pytorch.Table", options | {"rows": keys}
    return entries


def whole_batches(keys: Integers, batch: int) -> Integers:
    """The last is filled up with the first keys."""
    return np.resize(keys, (-(-len(keys) // batch), batch))


def check_values(ring: Arena, batch: int = BATCH) -> None:
    """Before any other step, all read the same vectors, and move them alike."""
    ranks = draw_ranks((batch,), 2000)
    ring.check(keys=all_keys()[ranks], rows=ranks, ranks=ranks)


def fill(
    ring: Arena, work: str, keys: Integers, batch: int = BATCH, warm: bool = True
) -> tuple[Seconds, dict[str, float]]:
    """The times of the batches, and the bytes that each process grew by for each key."""
    ring = ring.only("bhe", "TFRA")
    ring.race(work, 1, keys=np.full((2, batch), keys[0]))  # The first calls compile.
    before = ring.memory()
    seconds = ring.race(
        work, 5 * len(keys) // NUM_KEYS, WARM_BYTES * warm, keys=whole_batches(keys, batch)
    )
    return seconds, {k: (after - before[k]) / len(keys) for k, after in ring.memory().items()}


def race_tables(
    ring: Arena, title: str, count: int = NUM_KEYS, batch: int = BATCH, skew: float = SKEW
) -> Seconds:
    """Returns the times of the steps."""
    ranks = draw_ranks((STEPS * (1 if batch == BATCH else 10), batch), count, skew)
    # Hot IDs are not neighbours in a real dense table either.
    ids = {
        "keys": all_keys(count)[ranks],
        "rows": np.random.default_rng(2).permutation(count)[ranks],
    }
    for work in ("lookup", "step"):
        ring.race(work, 1, **{form: batches[-1:] for form, batches in ids.items()})
        seconds = ring.race(work, 10, **ids)
        print_row(f"{work}{title}", summary(seconds, np.median, 1e9 / batch))
    return seconds


def whole_life(title: str, count: int, entries: dict[str, Entry]) -> None:
    with arena(entries) as ring:
        if not entries["bhe"][1].get("policy"):  # Which gives most keys fewer values.
            check_values(ring)
        filling, memory = fill(ring, "step", all_keys(count))
        print_row(f"step on new keys{title}", summary(filling, np.mean, 1e9 / BATCH))
        steps = race_tables(ring, title, count)
    print_row(f"slowest step while growing{title}, ms", summary(filling, max, 1e3))
    print_row(f"slowest step afterwards{title}, ms", summary(steps, max, 1e3))
    print_row(f"bytes for each key{title}", memory)


def headline() -> None:
    print_head("ns for each ID", *COLUMNS)
    whole_life("", NUM_KEYS, tables(NUM_KEYS))
    with arena(tables()) as ring:
        seconds, _ = fill(ring, "upsert", all_keys())
    print_row("upsert of new keys", summary(seconds, np.mean, 1e9 / BATCH))
    with arena(tables()) as ring:
        seconds, _ = fill(ring, "step", all_keys(), warm=False)
    print_row("step on new keys, cold memory", summary(seconds, np.mean, 1e9 / BATCH))
    with arena(tables(ours={"narrow": 97})) as ring:
        print_row("bytes for each key, 97% at one block", fill(ring, "step", all_keys())[1])


def rowwise() -> None:
    print_head("ns for each ID", *COLUMNS)
    entries = tables(NUM_KEYS, rowwise=True)
    whole_life(", row-wise", NUM_KEYS, {name: entries[name] for name in ("bhe", "FBGEMM")})


def policy() -> None:
    print_head("ns for each ID", *COLUMNS)
    whole_life(", by policy", NUM_KEYS, tables(ours={"policy": True}))


def variations() -> None:
    print_head("ns for each ID", *COLUMNS)
    for title, entries, cores, skew in (
        ("uniform", tables(NUM_KEYS), 2, 0),
        ("strings", tables(strings=True), 2, SKEW),
        ("bags of 16", tables(NUM_KEYS, bag=16), 2, SKEW),
        ("batches of 256", tables(NUM_KEYS, batch=256), 2, SKEW),
        ("one thread", tables(NUM_KEYS), 1, SKEW),
    ):
        batch = entries["bhe"][1]["batch"]
        with arena(entries, cores) as ring:
            check_values(ring, batch)
            fill(ring, "step", all_keys(), batch)
            race_tables(ring, f", {title}", batch=batch, skew=skew)


def large() -> None:
    print_head("ns for each ID", *COLUMNS)
    whole_life(", 20 million keys", 10 * NUM_KEYS, tables())
    with arena({"bhe": tables(rowwise=True)["bhe"]}) as ring:
        _, memory = fill(ring, "step", all_keys(10 * NUM_KEYS), warm=False)
    print_row("bytes for each key, 20 million keys, row-wise", memory)


def fit() -> None:
    def ours(layer: str, *arguments: int, **options: Any) -> Entry:
        return "ours.Model", {"layer": layer, "arguments": arguments, **options}

    dynamic = "DynamicDimensionEmbedding"
    # The last of each group is the peer.
    groups: dict[str, dict[str, Entry]] = {
        title: {
            f"`{dynamic}(32, 1)`": ours(dynamic, WIDTH, 1, tables=count),
            f"`{dynamic}(8, 4)`": ours(dynamic, DIMENSION, BLOCKS, tables=count),
            "TFRA": ("addons.Model", {"tables": count}),
        }
        for title, count in ((f"{FEATURES} tables", FEATURES), ("one table", 1))
    }
    for blocks, bits in (4, 12), (2, 19):
        rows = blocks << bits
        sizes: dict[str, dict[str, int]] = {
            "BinaryCodeHashEmbedding": {"length": blocks * bits, "t": bits},
            "HashEmbedding": {"num_bins": rows},
        }
        groups[f"{rows:,} rows"] = {
            f"`{layer}`{', sparse' * sparse}": ours(
                layer, WIDTH, num_features=FEATURES, sparse_updates=sparse, **size
            )
            for layer, size in sizes.items()
            for sparse in (False, True)
        } | {"`Hashing` with `Embedding`": ("stock.Model", {"num_bins": rows})}

    # Each feature has its share of the keys.
    ranks = draw_ranks((FIT_CALLS + 1, FIT_STEPS, FIT_BATCH, FEATURES), NUM_KEYS // FEATURES)
    keys = all_keys()[ranks * FEATURES + np.arange(FEATURES)]
    print_head("size", "layer", "ms for each step", "speed-up")
    for title, group in groups.items():
        with arena(group) as ring:
            ring.race("fit", 1, keys=keys[:1, :2])
            times = summary(ring.race("fit", FIT_CALLS, keys=keys[1:]), np.mean, 1e3 / FIT_STEPS)
        *_, peer = times.values()
        for name, time in times.items():
            print(f"| {title} | {name} | {time:.1f} | {peer / time:.1f}x |", flush=True)


PARTS = {
    part.__name__: part for part in (binary_code, headline, rowwise, policy, variations, large, fit)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--headline", action="store_true", help="only the first two parts")
    args = parser.parse_args()
    for name in list(PARTS)[:2] if args.headline else args.parts:
        PARTS[name]()


if __name__ == "__main__":
    main()
