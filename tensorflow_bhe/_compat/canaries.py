"""What training assumes of Keras, as checks that run on a Keras newer than the tested ones."""

import functools
import re
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat import converters, keras_internals, keras_training, tf_internals


class _Spy(keras_training.GradientReceiver):
    def __init__(self) -> None:
        super().__init__("zeros", (2,), "float32", name="spy")
        self.received: list[tuple[list[float], keras.Optimizer]] = []
        self.calls: list[int] = []
        self.child = tf.Variable(0.0)

    def receive(self, gradient: tf.Tensor, optimizer: keras.Optimizer, accumulator: Any) -> None:
        self.received.append((gradient.numpy().tolist(), optimizer))
        self.calls.append(int(keras_training.calls_of(optimizer)))

    def checkpoint_children(self) -> dict[str, tf.Variable]:
        return {"child": self.child}


def hands_over_the_gradient() -> bool:
    """Unscaled and unclipped, from the inner optimizer, which leaves the weight as it is."""
    spy, inner = _Spy(), keras.optimizers.Adam(clipnorm=0.125, weight_decay=0.5)
    outer = keras.optimizers.LossScaleOptimizer(inner, initial_scale=2.0)
    outer.apply([tf.constant([6.0, -8.0])], [spy])
    return spy.received == [([3, -4], inner)] and not spy.numpy().any()


def hands_over_each_accumulated_batch() -> bool:
    spy, optimizer = _Spy(), keras.optimizers.SGD(gradient_accumulation_steps=2)
    for gradient in ([3.0, -4.0], [1.0, -1.0]):
        optimizer.apply([tf.constant(gradient)], [spy])
    return [gradient for gradient, _ in spy.received] == [[3, -4], [1, -1]] and spy.calls == [0, 1]


def takes_a_step_by_the_same_methods() -> bool:
    return all(hasattr(keras.Optimizer, name) for name in keras_training.STEP_METHODS)


def tells_which_weights_decay() -> bool:
    spared, other, optimizer = _Spy(), _Spy(), keras.optimizers.AdamW()
    optimizer.exclude_from_weight_decay([spared])
    optimizer.build([spared, other])
    return [keras_training.decays(optimizer, spy) for spy in (spared, other)] == [False, True]


def gives_its_schedule() -> bool:
    optimizer = keras.optimizers.SGD(keras.optimizers.schedules.PolynomialDecay(1.0, 4, 0.0))
    schedule = keras_training.schedule_of(optimizer)
    return schedule is not None and float(schedule(3)) == 0.25


def checkpoints_a_weights_children() -> bool:
    spy = _Spy()
    with tempfile.TemporaryDirectory() as folder:
        path = tf.train.Checkpoint(spy=spy).write(f"{folder}/spy")
        return any(name.startswith("spy/child/") for name, _ in tf.train.list_variables(path))


def exports_from_the_same_modules() -> bool:
    """Keras 3.12 has no export to LiteRT."""
    modules = converters.KERAS_MODULES
    return all(map(find_spec, modules[1:] if keras.__version__.startswith("3.12.") else modules))


CANARIES = (
    hands_over_the_gradient,
    hands_over_each_accumulated_batch,
    takes_a_step_by_the_same_methods,
    tells_which_weights_decay,
    gives_its_schedule,
    checkpoints_a_weights_children,
    exports_from_the_same_modules,
)


def _run_all() -> None:
    for canary in CANARIES:
        refusal = RuntimeError(
            f"tensorflow_bhe cannot train tables under Keras {keras.__version__}, which no longer "
            f"{canary.__name__.replace('_', ' ')} as it expects; use Keras "
            f"{keras_internals.TESTED_VERSIONS}, or upgrade tensorflow_bhe"
        )
        try:
            with tf_internals.eager_mode(), tf.device("CPU"):
                holds = canary()
        except Exception as error:
            raise refusal from error
        if not holds:
            raise refusal


@functools.cache
def check_keras() -> None:
    """Raises if this Keras is untested and has changed. Once it has passed, it does nothing."""
    version = tuple(int(number) for number in re.findall(r"\d+", keras.__version__)[:2])
    if version > keras_internals.NEWEST_TESTED:
        # A new thread is outside the caller's graph, strategy and Keras's scopes.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(_run_all).result()
