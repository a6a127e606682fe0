"""Bad input to the layers: each message gives the value or the fix."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tensorflow_bhe.layers import BinaryCodeHashEmbedding, HashEmbedding, QREmbedding

Code = BinaryCodeHashEmbedding
QR = {"input_dim": 10, "num_remainders": 3}
REFUSALS = (TypeError, ValueError, tf.errors.InvalidArgumentError)


@pytest.mark.parametrize(
    ("cls", "options", "message"),
    [
        (Code, {"output_dim": 0}, "output_dim = 0"),
        (Code, {"output_dim": 8.0}, "output_dim = 8.0 is a float"),
        (Code, {"length": 65}, "length = 65.*1 to 64"),
        (Code, {"t": 0}, "t = 0"),
        (Code, {"t": True}, "t = True is a bool"),
        (Code, {"length": 3, "strategy": "skip"}, "t = 3.*t below length"),
        (Code, {"strategy": "modulo"}, "'modulo' is unknown"),
        (Code, {"fusion": "max"}, "'max' is unknown.*'lstm'"),
        (Code, {"combiner": "none"}, "'none' is unknown; use None"),
        (Code, {"fusion": "concat", "length": 36}, "output_dim = 8.*multiple of 3"),
        (Code, {"t": 40}, r"1,099,511,628,032 rows by 8 float32 values takes 32\.0 TiB"),
        (Code, {"length": 64, "t": 64}, r"512\.0 EiB.*smaller t"),
        (Code, {"hashing": "no"}, "use True or False"),
        (Code, {"hashing": False, "seed": 3}, "seed = 3.*hashing=False"),
        (Code, {"hashing": False, "num_features": 2}, "num_features = 2.*hashing=False"),
        (Code, {"seed": 2**64}, "seed = 18446744073709551616"),
        (Code, {"seed": None}, "seed = None"),
        (Code, {"mask_value": 0.0}, "mask_value = 0.0"),
        (Code, {"mask_value": b"\xff"}, "use text"),
        (Code, {"num_features": 0}, "num_features = 0"),
        (Code, {"mask_zero": True}, "mask_zero"),
        (Code, {"dtype": "int64"}, "dtype = 'int64'.*keras.Input"),
        (HashEmbedding, {"num_bins": 0}, "num_bins = 0"),
        (HashEmbedding, {"num_bins": 2**62, "num_hashes": 4}, "EiB.*smaller num_bins"),
        (HashEmbedding, {"num_bins": 5, "num_hashes": 65}, "num_hashes = 65"),
        (QREmbedding, {**QR, "num_remainders": 0}, "num_remainders = 0"),
        (QREmbedding, {**QR, "num_features": 2}, "one layer for each feature"),
        (QREmbedding, {**QR, "mask_value": ""}, "IDs are integers"),
    ],
)
def test_construction(cls, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cls(**{"output_dim": 8, **options})


def sparse(indices, value=1):
    return tf.SparseTensor(indices, [value] * len(indices), [2, 2])


ragged = tf.ragged.constant
POOLED = {"combiner": "sum"}


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(
    ("options", "inputs", "message"),
    [
        ({}, [np.array([1.0])], "float64.*keras.Input defaults to float32"),
        ({}, [ragged([[1.0]])], "float32"),
        ({}, [np.array([True])], "these are bool"),
        ({"hashing": False, "length": 8}, [np.array([3, 256])], "ID 256.*0 to 255"),
        ({"hashing": False}, [np.array([-1])], "ID -1"),
        ({"hashing": False}, [tf.constant(["a"])], "must be integers"),
        ({"mask_value": 0}, [tf.constant(["a"])], "mask_value = 0.*use a string"),
        ({"mask_value": ""}, [np.array([1])], "use an integer"),
        ({}, [np.array([[1]]), np.array([[1.0]])], "weights need a combiner"),
        (POOLED, [np.array([1, 2])], r"shape \(2,\).*\[batch, IDs to pool\]"),
        (POOLED, [np.array([[1, 2]]), np.array([[1.0]])], "shape of the IDs"),
        ({**POOLED, "fusion": "lstm"}, [np.array([[1, 2]]), np.array([[1.0]])], "shape of the IDs"),
        (POOLED, [ragged([[1, 2]]), np.array([[1.0, 1.0]])], "weights are dense"),
        (POOLED, [ragged([[1], []]), ragged([[], [1.0]])], "one value for each ID"),
        (POOLED, [sparse([[0, 0]]), sparse([[0, 1]], 1.0)], "one value for each ID"),
        ({}, [sparse([[0, 1], [1, 0], [0, 1]])], "an index twice"),
        (POOLED, [sparse([[0, 0]]), tf.SparseTensor([[0, 0]], [1.0], [5, 9])], "for each ID"),
        (POOLED, [sparse([[0, 2]])], "outside their dense_shape"),
        ({"num_features": 3}, [np.array([[1, 2]])], "num_features=3"),
        ({"num_features": 3}, [sparse([[0, 0]])], "num_features ?= ?3"),
        ({"num_features": 2}, [ragged([[1, 2, 3], [4]])], "num_features = 2"),
        ({"num_features": 2, **POOLED}, [np.array([[1, 2]])], "num_features=2, IDs to pool"),
    ],
)
def test_call(options, inputs, message, graph):
    layer = Code(4, **options)
    with pytest.raises(REFUSALS, match=message):
        (tf.function(layer) if graph else layer)(*inputs)


def test_a_number_of_features_known_only_at_run_time():
    call = tf.function(Code(4, num_features=1), [tf.TensorSpec([None, None], tf.int64)])
    with pytest.raises(tf.errors.InvalidArgumentError, match="num_features = 1"):
        call(np.array([[1, 2]]))


@pytest.mark.parametrize("id_", [10, -1])
def test_quotient_remainder_range(id_):
    with pytest.raises(tf.errors.InvalidArgumentError, match=f"ID {id_} .*input_dim = 10"):
        QREmbedding(4, **QR)(np.array([0, id_]))


def test_a_float_input_is_refused_when_the_model_is_made():
    with pytest.raises(TypeError, match=r"keras\.Input defaults to float32"):
        Code(4)(keras.Input((3,)))


def test_sequential_without_an_input_never_rounds_ids():
    model = keras.Sequential([Code(4)])
    model.compile("sgd", "mse")
    with pytest.raises(REFUSALS, match="start a Sequential model with"):
        model.fit(np.array([2**24 + 1]), np.zeros((1, 4)), verbose=0)
