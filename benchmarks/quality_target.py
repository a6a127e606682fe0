"""What `compress(max_drop=)` finds on a click log, and what a partial sample of data costs.

The first file has a `label` and then columns of IDs, as Criteo's does. The second has `user_id`,
`item_id` and `rating`. The rows are split 80/10/10: in the file's order for clicks, and at random
for ratings.
"""

import argparse
import time
from typing import Any

import keras
import numpy as np
import pandas

import tensorflow_bhe as bhe

WIDTH = 16


def parts_of(frame: pandas.DataFrame, labels: Any, fewest: int) -> list[tuple[Any, Any]]:
    """An ID that training has fewer than `fewest` times gets row 0."""
    ends = [len(frame) * 8 // 10, len(frame) * 9 // 10]
    columns = []
    for _, column in frame.items():
        counts = column[: ends[0]].value_counts()
        columns.append(counts.index[counts >= fewest].get_indexer(column) + 1)
    split = (np.split(each, ends) for each in (np.stack(columns, 1), np.float32(labels)))
    return list(zip(*split, strict=True))


def trained(parts: list[tuple[Any, Any]]) -> keras.Model:
    """A table for each column, under an MLP, stopped at its best epoch."""
    sizes = parts[0][0].max(axis=0) + 1
    ids = keras.Input(sizes.shape, dtype="int64")
    tables = [keras.layers.Embedding(int(size), WIDTH)(ids[:, x]) for x, size in enumerate(sizes)]
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Concatenate()(tables))
    model = keras.Model(ids, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.002), "binary_crossentropy", metrics=["auc"])
    stop = keras.callbacks.EarlyStopping("val_auc", mode="max", restore_best_weights=True)
    model.fit(*parts[0], 1024, 10, verbose=0, callbacks=[stop], validation_data=parts[1])
    return model


def auc(model: keras.Model, part: tuple[Any, Any]) -> float:
    return float(model.evaluate(*part, 8192, verbose=0)[1])


def search(path: str, max_drop: float, seed: int) -> None:
    frame = pandas.read_csv(path, dtype=str, keep_default_na=False)
    train, valid, later = parts = parts_of(frame.drop(columns="label"), frame["label"] == "1", 2)
    model = trained(parts)
    start = time.perf_counter()
    small = bhe.compress(
        model,
        data=train,
        validation_data=valid,
        monitor="auc",
        max_drop=max_drop,
        seed=seed,
        verbose=0,
    )
    searched = time.perf_counter() - start
    tables = [x for x in model.layers if isinstance(x, keras.layers.Embedding)]
    full = sum(4 * x.count_params() for x in tables)
    size = sum(small.get_layer(x.name).stats()["bytes"] for x in tables)
    start = time.perf_counter()
    bhe.compress(model, size, train, seed=seed, verbose=0)
    once = time.perf_counter() - start
    drops = [auc(model, part) - auc(small, part) for part in (valid, later)]
    print(
        f"seed {seed}: AUC {auc(model, later):.4f}; {full:,} bytes, {full / size:.0f} times fewer; "
        f"drop {drops[0]:.4f} on validation and {drops[1]:.4f} on later rows; {searched:.0f} s, "
        f"{searched / once:.1f} times one compress",
        flush=True,
    )


def partial(path: str, seed: int) -> None:
    frame = pandas.read_csv(path, dtype=str).sample(frac=1, random_state=seed)
    parts = parts_of(frame[["user_id", "item_id"]], frame["rating"].astype(float) >= 8, 1)
    model, (x, y) = trained(parts), parts[0]
    users = np.random.default_rng(seed).permutation(x[:, 0].max() + 1)
    first = np.argsort(users[x[:, 0]], kind="stable")[: len(x) // 10]
    samples = {
        "none": None,
        "the first tenth by user": (x[first], y[first]),
        "a random tenth": (x[::10], y[::10]),
        "all": (x, y),
    }
    for share in "1/30", "1/100", "1/300":
        smalls = (bhe.compress(model, share, each, verbose=0) for each in samples.values())
        cells = (f"{name} {auc(x, parts[2]):.4f}" for name, x in zip(samples, smalls, strict=True))
        print(
            f"seed {seed}, AUC {auc(model, parts[2]):.4f}, {share}:", *cells, sep="  ", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clicks", help="a CSV file, to search for a size")
    parser.add_argument("--ratings", help="a CSV file, to try samples of it")
    parser.add_argument("--max-drop", type=float, default=0.002)
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    for seed in range(args.seeds):
        keras.utils.set_random_seed(seed)
        if args.clicks:
            search(args.clicks, args.max_drop, seed)
        if args.ratings:
            partial(args.ratings, seed)


if __name__ == "__main__":
    main()
