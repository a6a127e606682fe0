"""Which device the tests use. Without --gpu it is the CPU, even where there is a GPU."""

import os
from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf

from tensorflow_bhe._ops import placement

SIMULATOR = Path(__file__).parents[1] / "build/libbhe_simulated_gpu.so"

kind = None  # Or "real", or "simulated".


def seen_by_keras(count):
    """Keras turns XLA on by itself when this list has a GPU."""
    devices = [tf.config.PhysicalDevice(f"/{name}:0", name) for name in ["CPU", *["GPU"] * count]]
    return mock.patch.object(
        tf.config,
        "list_physical_devices",
        lambda device_type=None: [d for d in devices if device_type in (None, d.device_type)],
    )


def set_up(wanted):
    global kind
    # In the environment, so that new processes do the same.
    os.environ.update(TF_FORCE_GPU_ALLOW_GROWTH="true", NVIDIA_TF32_OVERRIDE="0")
    if not wanted:
        os.environ["CUDA_VISIBLE_DEVICES"] = "-1"
    elif tf.config.list_physical_devices("GPU"):
        if not placement.has_gpu_kernels():
            raise pytest.UsageError("this build has no CUDA kernels; rebuild it with BHE_CUDA=1")
        kind = "real"
    else:
        tf.load_op_library(str(SIMULATOR))
        mock.patch.object(placement, "on_gpu", return_value=True).start()
        seen_by_keras(1).start()
        kind = "simulated"
