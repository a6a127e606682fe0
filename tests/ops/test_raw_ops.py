"""The ops themselves, with none of the Python checks in front."""

import gpu
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tensorflow_bhe._ops.native import ops

GOOD = {
    "table": np.ones((8, 3), np.float32),
    "keys": np.arange(4),
    "weights": [],
    "row_splits": [],
    "features": [],
    "mask_key": [],
    "scheme": "succession",
    "length": 4,
    "t": 2,
}


def splits(*values):
    return {"combiner": "sum", "row_splits": [np.array(values, np.int64)]}


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"table": np.ones((7, 3), np.float32)}, "needs 8 rows"),
        ({"table": np.ones((8, 0), np.float32)}, "at least one column"),
        ({"table": np.ones(8, np.float32)}, "must be a matrix"),
        ({"length": 64, "t": 64}, "needs 9223372036854775807 rows"),
        ({"scheme": "other"}, "is unknown"),
        ({"scheme": "modulo"}, "num_bins = 0"),
        ({"fusion": "lstm"}, "is unknown"),
        ({"hashing": False, "keys": np.array([0, 1, 2, 16])}, "ID 16"),
        ({"weights": [np.ones(4, np.float32)]}, "needs a combiner"),
        ({"combiner": "sum", "weights": [np.ones(3, np.float32)]}, "shape of the IDs"),
        ({"combiner": "sum", "keys": np.int64(1)}, "an axis to pool"),
        (splits(), "not empty"),
        (splits(0, 5), "from 0 to 4"),
        (splits(-1, 4), "from 0 to 4"),
        (splits(0, 9, 4), "never decrease"),
        ({**splits(0, 4), "keys": np.zeros((2, 2), np.int64)}, "be a vector"),
        ({"features": [np.zeros(3, np.int32)]}, "last axes"),
        ({"features": [np.zeros(0, np.int32)]}, "last axes"),
        ({"mask_key": [np.zeros(0, np.int64)]}, "a scalar"),
        ({"mask_key": [np.int64(0), np.int64(1)]}, "one tensor or none"),
    ],
)
def test_bad_inputs(change, message, backward):
    if gpu.kind and backward and message in ("ID 16", "from 0 to 4", "never decrease"):
        pytest.skip("on a GPU the forward pass alone looks at the values")
    op = ops.bhe_lookup_grad if backward else ops.bhe_lookup
    upstream = {"upstream": np.ones((4, 3), np.float32)} if backward else {}
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        op(**{**GOOD, **change}, **upstream)


def test_upstream_of_the_wrong_shape():
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"output, \[4,3\]"):
        ops.bhe_lookup_grad(**GOOD, upstream=np.ones((3, 4), np.float32))


def test_an_impossible_code():
    with pytest.raises(tf.errors.InvalidArgumentError, match="length = 99"):
        ops.bhe_binary_code_hash(np.arange(3), length=99, t=2)


def arrays(dtype):
    shapes = st.lists(st.integers(0, 2), max_size=2)
    return shapes.map(lambda shape: np.arange(np.prod(shape), dtype=dtype).reshape(shape))


@settings(max_examples=500)
@given(
    st.fixed_dictionaries(
        {"keys": arrays(np.int64)},
        optional={
            "weights": st.lists(arrays(np.float32), max_size=1),
            "row_splits": st.lists(arrays(np.int64), max_size=1),
            "features": st.lists(arrays(np.int32), max_size=1),
            "mask_key": st.lists(arrays(np.int64), max_size=1),
            "fusion": st.sampled_from(["product", "concat"]),
            "combiner": st.sampled_from(["sum", "mean"]),
        },
    )
)
def test_any_shapes_are_refused_or_match_the_shape_functions(change):
    arguments = {**GOOD, **change}
    try:
        output = ops.bhe_lookup(**arguments)
    except tf.errors.InvalidArgumentError:
        return
    rows, values = ops.bhe_lookup_grad(**arguments, upstream=output)
    assert values.shape == (len(rows), 3)
    with tf.Graph().as_default():
        symbolic = ops.bhe_lookup(**arguments)
        assert symbolic.shape == output.shape
        assert ops.bhe_lookup_grad(**arguments, upstream=symbolic)[1].shape.as_list() == [None, 3]
