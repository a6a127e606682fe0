"""A click model, from a table of raw columns to a compressed export.

    pip install keras-rs pandas
    python examples/click_model.py                     # on generated clicks
    python examples/click_model.py --csv clicks.csv    # or on your own

The file has a `click` of 0 or 1, a number `price`, the integers `user`, `item` and `hour`, the text
`city`, and a `history` of items such as `17|4|250`. Any cell but `click` may be empty. The rows are
in the order of time.
"""

import argparse
from pathlib import Path
from typing import Any

import keras
import keras_rs
import numpy as np
import pandas
import tensorflow as tf

import tensorflow_bhe as bhe

# A missing value gets an ID that never occurs, and that reads as zeros.
NO_NUMBER, NO_TEXT = -1, ""
INTEGERS = ["user", "item", "hour"]
FEATURES = {
    **{name: bhe.Feature(mask_value=NO_NUMBER) for name in INTEGERS},
    "city": bhe.Feature(mask_value=NO_TEXT),
    # The items of the history have the same vectors as the candidate, and are averaged.
    "history": bhe.Feature(space="item", combiner="mean", mask_value=NO_NUMBER),
}
HISTORY, BATCH = 8, 512


def generated_clicks(rows: int) -> pandas.DataFrame:
    """Users click on popular items, on cheap ones, and on those of the genre of their history."""
    random, genres = np.random.default_rng(0), 4
    user, item = random.zipf(1.1, (2, rows)) % [[50_000], [5_000]]
    price = random.lognormal(size=rows)
    seen = random.zipf(1.5, (rows, HISTORY)) % 1000 * genres + user[:, np.newaxis] % genres
    logits = (
        random.normal(size=5_000)[item] + 2 * (item % genres == user % genres) - np.log1p(price)
    )
    frame = pandas.DataFrame(
        {
            "user": pandas.array(user, "Int64"),
            "item": item,
            "hour": np.arange(rows) * 240 // rows % 24,
            "city": random.choice(["Oslo", "Lagos", "São Paulo"], rows),
            "history": ["|".join(map(str, x[: random.integers(HISTORY + 1)])) for x in seen],
            "price": price,
            "click": (random.logistic(size=rows) < logits).astype(int),
        }
    )
    for name in ("user", "city", "price"):
        frame[name] = frame[name].mask(random.random(rows) < 0.05)
    return frame


def read_clicks(path: Path) -> pandas.DataFrame:
    # Without "Int64", pandas makes floats of a column with gaps, and floats round large IDs.
    types = dict.fromkeys(INTEGERS, "Int64") | {"city": str, "history": str}
    return pandas.read_csv(path, dtype=types, keep_default_na=False, na_values=[""])


def batches(frame: pandas.DataFrame) -> tf.data.Dataset:
    """Each history keeps its last items, and is padded to one length."""
    texts = tf.constant(frame["history"].fillna("").to_numpy(object), tf.string)
    items = tf.strings.split(texts, "|")
    items = tf.strings.to_number(tf.ragged.boolean_mask(items, items != ""), tf.int64)
    inputs = {
        **{name: frame[name].fillna(NO_NUMBER).to_numpy(np.int64) for name in INTEGERS},
        "city": frame["city"].fillna(NO_TEXT).to_numpy(object),
        "history": items[:, -HISTORY:].to_tensor(NO_NUMBER, [None, HISTORY]),
        "price": np.log1p(frame[["price"]].fillna(0).to_numpy(np.float32)),
    }
    labels = frame[["click"]].to_numpy(np.float32)
    return tf.data.Dataset.from_tensor_slices((inputs, labels)).batch(BATCH).cache()


def make_model(data: tf.data.Dataset, memory: str) -> keras.Model:
    """A deep and cross network."""
    inputs = {
        name: keras.Input(spec.shape[1:], dtype=spec.dtype.name, name=name)
        for name, spec in data.element_spec[0].items()
    }
    embed = bhe.layers.AdaptiveEmbedding(16, memory, features=FEATURES, name="ids")
    vectors = embed({name: inputs[name] for name in FEATURES})
    joined = keras.layers.Concatenate()([*vectors.values(), inputs["price"]])
    crossed = keras_rs.layers.FeatureCross()(joined)
    hidden = keras.layers.Dense(32, "relu")(crossed)
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=["auc"])
    return model


def report(title: str, model: keras.Model, test: tf.data.Dataset) -> None:
    auc = model.evaluate(test, verbose=0, return_dict=True)["auc"]
    print(f"{title}: test AUC {auc:.3f} in {int(model.get_layer('ids').stats()['bytes']):,} bytes")


def main(arguments: Any = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--csv", type=Path, help="by default, clicks are generated")
    parser.add_argument("--rows", type=int, default=200_000, help="to generate (%(default)s)")
    parser.add_argument("--memory", default="4MB", help="to train in (%(default)s)")
    parser.add_argument("--compressed", default="40KB", help="to serve in (%(default)s)")
    parser.add_argument("--out", default="build/click_model", help="the export (%(default)s)")
    args = parser.parse_args(arguments)
    keras.utils.set_random_seed(0)

    frame = read_clicks(args.csv) if args.csv else generated_clicks(args.rows)
    cut = len(frame) * 9 // 10
    train, test = batches(frame[:cut]), batches(frame[cut:])
    model = make_model(train, args.memory)
    model.fit(train, shuffle=False, verbose=2)
    report("Trained", model, test)
    for name, stats in model.get_layer("ids").stats()["features"].items():
        print(f"  {name}: {int(stats['keys']):,} IDs with a row of their own")

    small = bhe.compress(model, args.compressed, train, verbose=0)
    report("Compressed", small, test)

    # The export has only TensorFlow's own ops, so a server needs nothing of this package.
    bhe.freeze(small).export(args.out, verbose=False)
    server = tf.saved_model.load(args.out)
    inputs, _ = next(iter(test))
    print(f"Served from {args.out}:", server.serve(inputs)[:3, 0].numpy().round(3))


if __name__ == "__main__":
    main()
