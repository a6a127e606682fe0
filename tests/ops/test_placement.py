"""Which kernels a call reaches."""

from unittest import mock

import gpu
import pytest
import tables
import tensorflow as tf

import tensorflow_bhe as bhe
from tensorflow_bhe._ops import placement


def test_the_lookup_runs_on_the_device_under_test():
    layer = bhe.layers.HashEmbedding(2, num_bins=100)
    with tf.GradientTape() as tape:
        output = layer(tf.constant(["a"]))
    assert ("GPU" in output.device) == (gpu.kind == "real")
    # Only the GPU's kernel gives all rows of a small table.
    assert len(tape.gradient(output, layer.embeddings).indices) == (100 if gpu.kind else 1)


HOST_TABLE = """
from unittest import mock
import keras, tensorflow as tf, tensorflow_bhe as bhe
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
mock.patch.object(bhe._ops.placement, "on_gpu", return_value=True).start()
layer = bhe.layers.HashEmbedding(2, num_bins=100, combiner="sum")
with tf.device("CPU:1"):
    layer.build()

def step():
    with tf.GradientTape() as tape:
        tape.watch(weights := tf.ones([1, 1]))
        output = layer(tf.constant([[1]]), weights)
    return tape.gradient(output, [layer.embeddings, weights])[0].values

graph = tf.function(step).get_concrete_function().graph
print(step().device, *(op.device for op in graph.get_operations() if op.type.startswith("Bhe")))

model = keras.Sequential([keras.Input((1,), dtype="int64"), layer])
gpus = [tf.config.PhysicalDevice("", "GPU")]
with mock.patch.object(tf.config, "list_physical_devices", return_value=gpus):
    model.compile("adam", "mse")
assert not model.jit_compile
"""


def test_a_table_on_the_host_is_read_there(python):
    assert [device[-5:] for device in python(HOST_TABLE).split()] == ["CPU:1"] * 4


@pytest.mark.parametrize(("kernels", "gpus", "count"), [(False, 1, 1), (True, 1, 0), (False, 0, 0)])
def test_a_build_without_kernels_warns_once_beside_a_gpu(kernels, gpus, count, recwarn):
    placement.warn_if_a_gpu_goes_unused.cache_clear()
    with (
        mock.patch.object(placement, "has_gpu_kernels", return_value=kernels),
        mock.patch.object(tf.config, "get_visible_devices", return_value=["GPU"] * gpus),
    ):
        bhe.layers.HashEmbedding(2, num_bins=4)
        bhe.layers.AdaptiveEmbedding(2, 1000)
    assert sum("pip install --force-reinstall" in str(each.message) for each in recwarn) == count


def test_a_gpu_gets_packed_blocks():
    variable = tables.make()
    lookup = tf.function(lambda: bhe.embedding_lookup(variable, [1], blocknums=1))
    used = [op.type for op in lookup.get_concrete_function().graph.get_operations()]
    expected = ["BheTableGather", "BheExpand"] if gpu.kind else ["BheTableLookup"]
    assert [name for name in used if name.startswith("Bhe")] == expected


@pytest.mark.cpu_only("the simulation replaces on_gpu")
@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(
    ("kernels", "gpus", "scope", "expected"),
    [
        (True, 1, None, True),
        (True, 1, "CPU", False),
        (True, 0, None, False),
        (False, 1, None, False),
    ],
)
def test_when_the_gpu_is_used(kernels, gpus, scope, expected, graph):
    def ask():
        with tf.device(scope):
            return placement.on_gpu()

    with (
        mock.patch.object(placement, "has_gpu_kernels", return_value=kernels),
        mock.patch.object(tf.config, "get_visible_devices", return_value=["GPU"] * gpus),
    ):
        assert (tf.function(ask)() if graph else ask()) == expected
