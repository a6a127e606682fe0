"""The trained embeddings that the serving benchmark freezes, and the runtimes that it calls."""

import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from harness import traced, training_step
from numpy.typing import NDArray
from workload import BATCH, BLOCKS, DIMENSION, WIDTH, all_keys, draw_ranks

import tensorflow_bhe as bhe

# Past two folds of a policy.
STEPS = 200


def trained_embeddings(vectors: NDArray[np.float32]) -> Iterator[tuple[str, keras.Layer]]:
    """One at a time, each for the keys that have `vectors`."""
    count = len(vectors)
    keys = all_keys(count)
    stream = keys[draw_ranks((STEPS, BATCH), count)]

    def trained(layer: keras.Layer) -> keras.Layer:
        step = traced(training_step(layer, layer))
        for batch in *np.array_split(keys, count // BATCH), *stream:
            step(tf.constant(batch))
        return layer

    def filled(layer: keras.Layer) -> keras.Layer:
        for at in range(0, count, 2**20):
            layer.variable.upsert(keys[at : at + 2**20], vectors[at : at + 2**20])
        return layer

    dynamic = bhe.layers.DynamicDimensionEmbedding
    yield "binary code", bhe.layers.BinaryCodeHashEmbedding(WIDTH)
    yield "dynamic table, all blocks", filled(dynamic(DIMENSION, BLOCKS, policy=None))
    yield "dynamic table, by policy", trained(dynamic(DIMENSION, BLOCKS))
    budget = vectors.nbytes // 100
    yield "adaptive layer at 1/100", trained(bhe.layers.AdaptiveEmbedding(WIDTH, budget))


def draw_vectors(count: int) -> NDArray[np.float32]:
    """Normal vectors, whose directions weaken as those of a trained table do."""
    vectors = np.random.default_rng(0).standard_normal((count, WIDTH), np.float32)
    vectors *= np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.5
    return vectors


def call(layer: keras.Layer, ids: Any) -> Any:
    explicit = hasattr(layer, "variable") and layer.variable.policy is None
    return layer(ids, blocknums=BLOCKS) if explicit else layer(ids)


def as_native(frozen: keras.Layer) -> keras.Layer:
    """What `freeze` would make for that target, but sharing the memory of the weights."""
    config = json.dumps(keras.saving.serialize_keras_object(frozen))
    config = config.replace('"target": "tensorflow"', '"target": "native"')
    native = keras.saving.deserialize_keras_object(json.loads(config))
    for weight, original in zip(native.weights, frozen.weights, strict=True):
        weight.assign(tf.convert_to_tensor(original))
    return native


def converted(layer: keras.Layer, runtime: str) -> Callable[[Any], Any]:
    """A call of the layer's export in "LiteRT" or "ONNX Runtime", on a vector of IDs."""
    ids = keras.Input((), dtype="int64", name="ids")
    model = keras.Model(ids, call(layer, ids))
    model(np.zeros(1, np.int64))
    with tempfile.TemporaryDirectory() as folder:
        if runtime == "ONNX Runtime":
            import onnxruntime

            model.export(path := Path(folder, "model.onnx"), "onnx", False, opset_version=18)
            options = onnxruntime.SessionOptions()
            # Spinning threads would slow the contestant whose turn is next.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            session = onnxruntime.InferenceSession(path, options)
            return lambda ids: session.run(None, {"ids": np.asarray(ids)})[0]
        from ai_edge_litert.interpreter import Interpreter

        model.export(path := Path(folder, "model.tflite"), "litert", False)
        run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
        return lambda ids: next(iter(run(ids=np.asarray(ids)).values()))
