"""Where the ops that are being made will run."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import tensorflow as tf

from tensorflow_bhe._compat.tf_internals import device_scope, in_xla, kernel_devices


@cache
def has_gpu_kernels() -> bool:
    return "GPU" in kernel_devices("BheExpand")


@cache
def warn_if_a_gpu_goes_unused() -> None:
    """Only the first call looks."""
    if not has_gpu_kernels() and tf.config.get_visible_devices("GPU"):
        warnings.warn(
            "TensorFlow sees a GPU, but tensorflow_bhe was built without its CUDA kernels, so its "
            "ops run on the CPU. Rebuild it on this machine:\n"
            "    pip install --force-reinstall --no-deps --no-cache-dir -v <path or URL>\n"
            "With a driver older than 580, or a GPU older than Turing, install the toolkit of "
            "CUDA 12 first.",
            stacklevel=2,
        )


def on_gpu() -> bool:
    """Whether TensorFlow will give those that it can to a GPU."""
    if not (has_gpu_kernels() and tf.config.get_visible_devices("GPU")):
        return False
    return bool(tf.DeviceSpec.from_string(device_scope()).device_type != "CPU")


def beside(variable: Any) -> AbstractContextManager[Any]:
    """Keeps ops on the host if `variable` is there, or all of it would be copied to the GPU."""
    if tf.distribute.has_strategy() or in_xla() or not on_gpu():
        return nullcontext()
    return tf.device(variable.device) if "CPU" in variable.device else nullcontext()


def is_kept_on_host(variable: Any) -> bool:
    """Whether it is on a CPU although new tensors go elsewhere."""
    with tf.init_scope():
        return on_gpu() and "CPU" in variable.device and variable.device != tf.zeros([1]).device
