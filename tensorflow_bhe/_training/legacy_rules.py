"""From an optimizer of TensorFlow 1 or Keras 2 to the settings that give its own formula."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
import tensorflow as tf

from tensorflow_bhe._compat import keras_2_internals as keras_2
from tensorflow_bhe._compat import v1_internals
from tensorflow_bhe._table.update import Update
from tensorflow_bhe._training.keras_optimizers import SETTINGS, known_class, refuse_setting


def _as_float(value: Any) -> Any:
    """Rounded as TensorFlow's kernels round it, which shows in `1 - beta_2`."""
    return float(np.float32(value)) if isinstance(value, Real) else tf.cast(value, tf.float32)


def v1_update(optimizer: Any, own_class: type) -> Update:
    """`own_class` is the one that the optimizer had before it was wrapped."""
    rules = v1_internals.RULES
    rule, attributes = rules[known_class(own_class, list(rules), v1_internals.STEP_METHODS)]
    settings = {name: getattr(optimizer, attribute) for name, attribute in attributes.items()}
    settings = {name: _as_float(x() if callable(x) else x) for name, x in settings.items()}
    if rule == "adam":
        first, second = v1_internals.beta_powers(optimizer)
        settings["correction"] = tf.sqrt(1 - second) / (1 - first)
    if rule == "rmsprop":
        settings["initial_accumulator_value"] = 1
        settings["keeps_momentum"] = tf.is_tensor(settings["momentum"]) or callable(
            getattr(optimizer, attributes["momentum"])
        )
    return Update(rule, settings)


def check_keras_2(optimizer: Any) -> None:
    """These concern all variables at once, whichever optimizer the table follows."""
    clip = "use clipnorm, or tf.clip_by_global_norm on the gradients in a loop of your own"
    fixes = {"global_clipnorm": clip, "use_ema": "turn it off", "gradient_transformers": clip}
    for name, fix in fixes.items():
        if hasattr(optimizer, name):
            refuse_setting(optimizer, name, fix)


def keras_2_update(optimizer: Any, own_class: type, variables: Sequence[tf.Variable]) -> Update:
    """The rows decay if all `variables` would."""
    first = keras_2.is_first_generation(optimizer)
    module = keras_2.keras_2().optimizers.legacy if first else keras_2.keras_2().optimizers
    names = {getattr(module, name): name for name in SETTINGS if hasattr(module, name)}
    methods = keras_2.FIRST_STEP_METHODS if first else keras_2.STEP_METHODS
    name = names[known_class(own_class, list(names), methods)]
    wanted = [*SETTINGS[name], "learning_rate", "clipnorm", "clipvalue"]
    wanted += ["weight_decay"] if all(keras_2.decays(optimizer, x) for x in variables) else []
    settings = {each: keras_2.setting(optimizer, each) for each in wanted}
    settings = {each: x for each, x in settings.items() if x is not None}

    if "momentum" in settings:
        settings["keeps_momentum"] = keras_2.has_momentum(optimizer)
    if first and (name == "Adagrad" or (name == "RMSprop" and not settings["keeps_momentum"])):
        settings["outer_epsilon"] = settings.pop("epsilon")
    if "beta_2" in settings:
        step = tf.cast(optimizer.iterations + 1, tf.float32)
        root = tf.sqrt(1 - tf.pow(_as_float(settings["beta_2"]), step))
        settings["correction"] = root / (1 - tf.pow(_as_float(settings["beta_1"]), step))
        if getattr(optimizer, "adaptive_epsilon", False):
            settings["epsilon"] *= root
    return Update(name.lower(), settings)
