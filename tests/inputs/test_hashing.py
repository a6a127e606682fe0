import numpy as np
import pytest
import reference
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tensorflow_bhe as bhe

int64s = st.integers(-(2**63), 2**63 - 1)
both_apis = pytest.mark.parametrize("api", [bhe, bhe.numpy], ids=["tensorflow", "numpy"])


@st.composite
def codes(draw):
    if draw(st.booleans()):
        return draw(st.integers(1, 64)), draw(st.integers(1, 64)), "succession"
    length = draw(st.integers(2, 64))
    return length, draw(st.integers(1, length - 1)), "skip"


# Saved weights depend on these. They must never change.
@pytest.mark.parametrize(
    ("id_", "seed", "expected"),
    [
        (0, 0, -8041786289986345451),
        (7, 0, -4884895214567903421),
        (-1, 0, -1324331390305384351),
        (2**63 - 1, 0, 8705269690281054489),
        (2**64 - 1, 0, -1324331390305384351),
        (7, 1, -8261851865614616932),
        (7, 2**64 - 1, -5470553275805075371),
        ("", 0, -7278072415055003550),
        ("7", 0, -5041702809536762479),
        ("hello", 42, 2509507901001532002),
    ],
)
def test_golden_hashes(id_, seed, expected):
    assert int(bhe.hash_ids(id_, seed)) == expected


@both_apis
@given(ids=st.lists(int64s, max_size=40), seed=st.integers(-(2**63), 2**64 - 1))
def test_integer_hashes(api, ids, seed):
    hashes = np.asarray(api.hash_ids(ids, seed))
    assert hashes.dtype == np.int64
    assert hashes.tolist() == [reference.signed(reference.hash_id(i, seed)) for i in ids]


@given(st.lists(st.binary(max_size=300), min_size=1, max_size=20))
def test_string_hashes(ids):
    expected = [reference.signed(reference.hash_id(i)) for i in ids]
    assert bhe.hash_ids(ids).numpy().tolist() == expected


@both_apis
@pytest.mark.parametrize("dtype", [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)])
def test_integers_hash_by_value(api, dtype):
    ids = [np.iinfo(dtype).min, 7, np.iinfo(dtype).max]
    expected = [reference.signed(reference.hash_id(i)) for i in ids]
    assert np.asarray(api.hash_ids(np.array(ids, dtype))).tolist() == expected


@both_apis
@pytest.mark.parametrize(
    ("t", "succession", "skip"),
    [(1, [1, 1, 0, 1], [2, 3]), (2, [3, 1], [3, 1, 0]), (3, [6, 1], [1, 1, 0, 1])],
)
def test_golden_codes(api, t, succession, skip):
    assert np.asarray(api.binary_code_hash(13, 4, t)).tolist() == succession
    assert np.asarray(api.binary_code_hash(13, 4, t, "skip")).tolist() == skip


@both_apis
@given(hashes=st.lists(int64s, max_size=10), code=codes())
def test_codes(api, hashes, code):
    expected = [[reference.signed(int(b, 2)) for b in reference.blocks(h, *code)] for h in hashes]
    assert np.asarray(api.binary_code_hash(hashes, *code)).tolist() == expected


def test_large_strided_arrays_agree():
    ids = np.random.default_rng(0).integers(0, 2**63, (600, 900)).T[::2]
    hashes = bhe.numpy.hash_ids(ids, 3)
    np.testing.assert_array_equal(hashes, bhe.hash_ids(ids, 3))
    np.testing.assert_array_equal(
        bhe.numpy.binary_code_hash(hashes.T, 40, 2, "skip"),
        bhe.binary_code_hash(hashes.T, 40, 2, "skip"),
    )


def test_ragged_and_sparse_keep_their_layout():
    ragged = tf.ragged.constant([["a", "b"], [], ["c"]])
    flat = bhe.hash_ids(ragged.values).numpy().tolist()
    assert bhe.hash_ids(ragged).to_list() == [flat[:2], [], flat[2:]]
    assert bhe.hash_ids(ragged.to_sparse()).values.numpy().tolist() == flat
    assert bhe.binary_code_hash(tf.ragged.constant([[13], []]), 4, 2).to_list() == [[[3, 1]], []]


def test_static_shapes_in_a_dataset():
    dataset = tf.data.Dataset.from_tensor_slices([["a", "b"], ["c", "d"]]).batch(2)
    dataset = dataset.map(lambda ids: bhe.binary_code_hash(bhe.hash_ids(ids), 20, 8))
    assert dataset.element_spec == tf.TensorSpec([None, 2, 3], tf.int64)
    expected = [int(b, 2) for b in reference.blocks(reference.hash_id("d"), 20, 8, "succession")]
    assert next(iter(dataset))[1, 1].numpy().tolist() == expected


@both_apis
@pytest.mark.parametrize("ids", [[1.0], [True], np.array([1.5]), np.array([True])])
def test_other_types_are_refused(api, ids):
    with pytest.raises(TypeError, match="must be integers"):
        api.hash_ids(ids)
    with pytest.raises(TypeError, match="must be integers"):
        api.binary_code_hash(ids, 8, 4)


@both_apis
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ((0, 1), "length = 0"),
        ((65, 1), "length = 65"),
        ((8, 0), "t = 0"),
        ((8, 8, "skip"), "t = 8"),
        ((8, 2, "hop"), "'hop'"),
        ((2**70, 2), "length = 1180"),
    ],
)
def test_impossible_codes_are_refused(api, code, message):
    with pytest.raises(ValueError, match=message):
        api.binary_code_hash([1], *code)
