"""A compressed click model's file and time in each runtime, beside the stock and int8 ones.

The file has a `label` and then columns of IDs, as Criteo's does.
"""

import argparse
import functools
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnxruntime
import pandas
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from quality_target import auc, parts_of, trained

import tensorflow_bhe as bhe

BATCHES = 1, 256
Server = Callable[[Any], Any]


def saved_model(model: keras.Model, path: Path) -> Server:
    model.export(path, verbose=False)
    return functools.partial(lambda held, ids: held.serve(ids), tf.saved_model.load(path))


def litert(model: keras.Model, path: Path) -> Server:
    model.export(path := path.with_suffix(".tflite"), format="litert", verbose=False)
    run = Interpreter(str(path)).get_signature_runner()
    (name,) = run.get_input_details()
    return lambda ids: next(iter(run(**{name: ids}).values()))


def onnx(model: keras.Model, path: Path) -> Server:
    model.export(path := path.with_suffix(".onnx"), format="onnx", opset_version=18, verbose=False)
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda ids: session.run(None, {session.get_inputs()[0].name: ids})[0]


def times(servers: list[Server], ids: Any) -> Any:
    """They take turns, and each figure is a median."""
    taken = np.zeros((200, len(servers)))
    for row in taken:
        for number, server in enumerate(servers):
            server(ids)
            start = time.perf_counter()
            server(ids)
            row[number] = time.perf_counter() - start
    return np.median(taken, axis=0)


def in_int8(model: keras.Model) -> keras.Model:
    """Its tables as Keras quantizes them, and the rest as it was."""
    copy = keras.models.clone_model(model)
    copy.set_weights(model.get_weights())
    for layer in copy.layers:
        if isinstance(layer, keras.layers.Embedding):
            layer.quantize("int8")
    return copy


def compare(model: keras.Model, smalls: dict[str, keras.Model], ids: Any, folder: Path) -> None:
    print("| runtime | model | KB | time of 1 row | of 256 rows |\n|---|---|--:|--:|--:|")
    rounded, most = in_int8(model), ids[: max(BATCHES)]
    for name, target, export in (
        ("SavedModel with the native op", "native", saved_model),
        ("SavedModel", "tensorflow", saved_model),
        ("LiteRT", "portable", litert),
        ("ONNX Runtime", "portable", onnx),
    ):
        small = bhe.freeze(smalls[target], target=target)
        forms = {"stock": model, "int8": rounded, "compressed": small}
        servers, sizes = [], []
        for each in forms.values():
            wanted = each(most)
            servers.append(export(each, (own := Path(tempfile.mkdtemp(dir=folder))) / "model"))
            sizes.append(sum(file.stat().st_size for file in own.rglob("*") if file.is_file()))
            np.testing.assert_allclose(servers[-1](most), wanted, atol=1e-4)
        taken = np.array([times(servers, ids[:count]) for count in BATCHES]).T
        for form, size, own in zip(forms, sizes, taken, strict=True):
            cells = name, form, f"{size / 1000:,.0f}", *(f"{x:.2f}" for x in own / taken[0])
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clicks", metavar="CSV")
    parser.add_argument("--memory", default="1/30")
    args = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    keras.utils.set_random_seed(0)
    frame = pandas.read_csv(args.clicks, dtype=str, keep_default_na=False)
    train, _, test = parts = parts_of(frame.drop(columns="label"), frame["label"] == "1", 2)
    model, smalls = trained(parts), {}
    print(f"The AUC is {auc(model, test):.4f}.")
    for target in "native", "tensorflow", "portable":
        smalls[target] = bhe.compress(model, args.memory, train, target=target, verbose=0)
        print(f"Compressed for {target}, the AUC is {auc(smalls[target], test):.4f}.")
    # Or a SavedModel would hold the optimizer's state too.
    model.compile()
    with tempfile.TemporaryDirectory() as folder:
        compare(model, smalls, test[0], Path(folder))


if __name__ == "__main__":
    main()
