"""Random hashed layers, and IDs for them."""

import keras
import reference
import tensorflow as tf
from hypothesis import strategies as st

import tensorflow_bhe as bhe

FUSIONS = ["sum", "mean", "product", "concat", "lstm"]
INTEGERS = [0, 1, -1, 7, 2**24, 2**24 + 1, 2**53 + 1, 2**63 - 1, -(2**63)]
STRINGS = ["", "7", "a", "é", "x" * 100]


@st.composite
def layers_and_ids(draw, fusion):
    """A layer, and the IDs that it takes."""
    options = {"fusion": fusion, "combiner": draw(st.sampled_from([None, "sum", "mean", "sqrtn"]))}
    kind = draw(st.sampled_from(["code", "ready", "hash", "qr"]))
    if kind in ("code", "hash"):
        pool = draw(st.sampled_from([INTEGERS, STRINGS]))
        options |= {"seed": draw(st.integers(0, 2**64 - 1))}
        options |= {"num_features": draw(st.sampled_from([None, 1, 3]))}
    else:
        pool = [0, 1, 7, 100, 255]
    if kind == "hash":
        cls, blocks = bhe.layers.HashEmbedding, draw(st.integers(1, 3))
        options |= {"num_bins": draw(st.integers(1, 500)), "num_hashes": blocks}
    elif kind == "qr":
        cls, blocks = bhe.layers.QREmbedding, 2
        options |= {"input_dim": 256, "num_remainders": draw(st.integers(1, 300))}
    else:
        cls = bhe.layers.BinaryCodeHashEmbedding
        strategy = draw(st.sampled_from(["succession", "skip"]))
        length, t = draw(st.integers(8, 24)), draw(st.integers(2, 7))
        blocks = len(reference.blocks(0, length, t, strategy))
        options |= {"length": length, "t": t, "strategy": strategy, "hashing": kind == "code"}
        options |= {"shared_table": draw(st.booleans())}
    width = draw(st.integers(1, 20)) * (blocks if fusion == "concat" else 1)
    mask_value = draw(st.sampled_from([None, pool[0], pool[2]]))
    initializer = keras.initializers.RandomUniform(-1, 1, seed=0)
    return cls(width, mask_value=mask_value, embeddings_initializer=initializer, **options), pool


def with_unknown_sizes(tensor):
    if isinstance(tensor, tf.RaggedTensor):
        return tf.RaggedTensorSpec([None] * tensor.shape.rank, tensor.dtype, tensor.ragged_rank)
    spec = tf.SparseTensorSpec if isinstance(tensor, tf.SparseTensor) else tf.TensorSpec
    return spec([None] * tensor.shape.rank, tensor.dtype)
