"""Both dialects of 64-bit arithmetic, against Python's integers."""

import numpy as np
import pytest
import shipping
import tensorflow as tf

from tensorflow_bhe._ops import dialects
from tensorflow_bhe._readers.quantized_ops import float32_of, gather_floats

SIGNED = np.r_[shipping.KNOWN, -(2 ** np.arange(63)), 2 ** np.arange(63) - 1]
UNSIGNED = [int(x) % 2**64 for x in SIGNED]


@pytest.fixture(params=["unsigned", "portable", "portable, as in ONNX", "portable, with XOR"])
def w(request, monkeypatch):
    if "ONNX" in request.param:
        monkeypatch.setattr(type(tf.constant(0)), "__mod__", tf.truncatemod)
        assert tf.constant(-3) % 2 == -1
    portable = dialects.PortableDialect(has_xor="XOR" in request.param)
    return dialects.Dialect() if request.param == "unsigned" else portable


def listed(tensor):
    return [x % 2**64 for x in tensor.numpy().tolist()]


def test_every_run_of_bits(w):
    x = w.of(tf.constant(SIGNED))
    for count in range(1, 33):
        for lowest in {0, 1, 7, 31, 32, 63 - count, 64 - count}:
            expected = [each >> lowest & 2**count - 1 for each in UNSIGNED]
            assert listed(w.bits(x, lowest, count)) == expected, (lowest, count)


def test_the_other_operations(w):
    x = w.of(tf.constant(SIGNED))
    assert listed(w.fold(x)) == [each ^ each >> 33 for each in UNSIGNED]
    assert w.bytes(x).numpy().tolist() == [list(each.to_bytes(8, "little")) for each in UNSIGNED]
    for n in 1, 2, 7, 96, 2**32 + 1, 3 * 2**40, 2**61 - 1:
        assert listed(w.remainder(x, w.of(n))) == [each % n for each in UNSIGNED]
        assert listed(w.minimum(x, w.of(n))) == [min(each, n) for each in UNSIGNED]
        assert listed(w.at_most(x, n)) == [each <= n for each in UNSIGNED]
        small = [each % min(n * 2**32, 2**63) for each in UNSIGNED]
        assert listed(w.quotient(w.of(small), n)) == [each // n for each in small]


@pytest.mark.parametrize("storage", ["float16", "bfloat16"])
def test_every_16_bit_float_is_read_from_its_bits(storage):
    bits = np.arange(-(2**15), 2**15, dtype=np.int16)
    expected = bits.view(tf.as_dtype(storage).as_numpy_dtype).astype(np.float32)
    with dialects.using(dialects.PortableDialect()):
        read = gather_floats(tf.constant(bits[:, None]), tf.range(2**16), storage).numpy()
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(read), finite)
    np.testing.assert_allclose(read[finite], expected[finite], 0, 2e-38)


def test_a_float32_is_read_from_its_halves(w):
    values = np.float32([0, 1, -1, 0.1, -255.99999, 1e37, -3e-30, 1 - 2**-24])
    with dialects.using(w):
        read = float32_of(tf.constant(values.view(np.int16).reshape(-1, 2)))
    np.testing.assert_array_equal(read, values)
