"""Long runs and faults. Each has a process of its own, to weigh, starve or kill."""

import ctypes
import gc
import os
import resource
import signal
from pathlib import Path

import keras
import numpy as np
import pytest
import tables
import tensorflow as tf
from workload import resident_bytes

import tensorflow_bhe as bhe

pytestmark = pytest.mark.cpu_only("the work is done in other processes")


def run(python, call):
    return python(f"import test_stress; test_stress.{call}")


def megabytes():
    resident_bytes()  # Collects garbage, so that it can be trimmed.
    ctypes.CDLL(None).malloc_trim(0)
    return resident_bytes() / 1e6


def stepper(variable):
    optimizer = keras.optimizers.Adagrad()
    optimizer.build(variable.trainable_variables)
    blocknums = None if variable.policy else 4
    return tf.function(
        lambda first, count: tables.train(
            variable, optimizer, tf.range(first, first + count, dtype=tf.int64), blocknums
        ),
        [tf.TensorSpec([], tf.int64)] * 2,
    )


def soak(steps, **limit):
    variable = tables.make(8, 4, policy=bhe.FrequencyPolicy(), **limit)
    step, sizes = stepper(variable), []
    for number in range(1, steps + 1):
        step(number * 2048, 2048)
        if number % (steps // 5) == 0:
            sizes.append(megabytes())
    assert variable.stats()["evictions"] > steps * 2048 * 9 // 10
    print(*sizes)


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["steps_to_live=50", "max_keys=100_000"])
def test_memory_is_flat_under_ever_new_ids(python, limit):
    """Kept, the 8 million IDs after the first reading would take 900 MB."""
    first, *later = map(float, run(python, f"soak(5000, {limit})").split())
    assert max(later) - first < 10


def build_and_drop(count):
    ids = tf.range(2000, dtype=tf.int64)
    kinds = [
        lambda: bhe.layers.DynamicDimensionEmbedding(32, 1),
        lambda: bhe.layers.AdaptiveEmbedding(32, "1MB"),
        lambda: bhe.layers.HashEmbedding(32, num_bins=2000, sparse_updates=True),
        lambda: bhe.layers.BinaryCodeHashEmbedding(8),
    ]
    gc.freeze()  # So that a collection takes no time.
    for number in range(1, count + 1):
        model = keras.Sequential([keras.Input((), dtype="int64"), kinds[number % 4]()])
        with tf.GradientTape() as tape:
            output = model(ids)
        weights = model.trainable_weights
        keras.optimizers.Adagrad().apply(tape.gradient(output, weights), weights)
        # Without this TensorFlow keeps 150 KB of kernels for each new name, of any layer.
        keras.utils.clear_session(free_memory=False)
        # Any Keras model is in a cycle. Left to Python, a hundred may be waiting at once, and
        # TensorFlow's allocator never gives back what it took at that peak.
        gc.collect()
        if number in (count // 5, count):
            print(megabytes())


@pytest.mark.slow
def test_a_thousand_models_leave_nothing_behind(python):
    """Kept, the last 200 of any kind would take 80 MB."""
    early, late = map(float, run(python, "build_and_drop(1000)").split())
    assert late - early < 10


def starve():
    variable = tables.make(64, 4)
    step = stepper(variable)
    for number in range(3):
        step(number * 4096, 4096)
    mapped = int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE")
    _, hard = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (400 << 20), hard))
    with pytest.raises(tf.errors.ResourceExhaustedError, match="max_keys"):  # noqa: PT012
        for number in range(3, 1000):
            step(number * 4096, 4096)
    resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
    assert (variable.stats()["step"], variable.size()) == (number, number * 4096)

    step(number * 4096, 4096)
    unbroken = tables.make(64, 4)
    again = stepper(unbroken)
    for each in range(number + 1):
        again(each * 4096, 4096)
    np.testing.assert_array_equal(variable.export().values, unbroken.export().values)
    print("whole")


@pytest.mark.slow
def test_a_step_that_finds_no_memory_raises_and_can_be_taken_again(python):
    assert run(python, "starve()") == "whole\n"


def make_model():
    model = keras.Sequential(
        [keras.Input((), dtype="int64"), bhe.layers.DynamicDimensionEmbedding(8, 4)]
    )
    return model, model.layers[0].variable


def save_until(fault):
    """Saves 100 keys, and then 50,000 on a disk that has room for a megabyte."""
    model, variable = make_model()
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model), "checkpoints", 1)
    variable.upsert(np.arange(100), np.ones((100, 32)))
    manager.save()
    variable.upsert(np.arange(50_000), np.zeros((50_000, 32)))
    before = tables.snapshot(model)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))
    if fault == "kill":
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # In the middle of a write.
    with pytest.raises(tf.errors.OpError, match="too large"):
        manager.save()
    with pytest.raises(OSError, match="too large"):
        model.save("model.keras")
    assert tables.snapshot(model) == before
    variable.remove([7])  # No failed save still holds off writers.
    print(int(variable.size()))


@pytest.mark.parametrize("fault", ["full disk", "kill"])
@pytest.mark.slow
def test_a_failed_save_leaves_the_last_checkpoint(python, tmp_path, fault):
    if fault == "kill":
        python(f"import test_stress; test_stress.save_until({fault!r})", -signal.SIGXFSZ)
    else:
        assert run(python, f"save_until({fault!r})") == "49999\n"
    model, variable = make_model()
    tf.train.Checkpoint(model).restore(tf.train.latest_checkpoint(tmp_path / "checkpoints"))
    np.testing.assert_array_equal(variable.export().values, np.ones((100, 32)))
