"""Where the ops that are being made will run."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels


def in_xla() -> bool:
    """Whether XLA will compile them. It knows none of this package's ops, and drops assertions."""
    return not tf.executing_eagerly() and tf.__internal__.get_enclosing_xla_context() is not None


@cache
def has_gpu_kernels() -> bool:
    registered = kernels.get_registered_kernels_for_op("BheExpand").kernel
    return any(kernel.device_type == "GPU" for kernel in registered)


def on_gpu() -> bool:
    """Whether TensorFlow will give those that it can to a GPU."""
    if not (has_gpu_kernels() and tf.config.get_visible_devices("GPU")):
        return False
    scope = context.context().device_name if tf.executing_eagerly() else tf.constant(0).device
    return bool(tf.DeviceSpec.from_string(scope).device_type != "CPU")


def beside(variable: Any) -> AbstractContextManager[Any]:
    """Keeps ops on the host if `variable` is there, or all of it would be copied to the GPU."""
    if tf.distribute.has_strategy() or in_xla() or not on_gpu():
        return nullcontext()
    return tf.device(variable.device) if "CPU" in variable.device else nullcontext()
