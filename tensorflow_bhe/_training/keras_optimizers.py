"""From a Keras optimizer to the settings of a commit, and what a table cannot honour."""

from collections.abc import Sequence
from typing import Any

import keras

from tensorflow_bhe._compat import keras_internals
from tensorflow_bhe._table.update import Update

_ADAM = ("beta_1", "beta_2", "epsilon", "amsgrad")
# The attributes that each rule reads. AdamW comes before Adam, whose subclass it is.
_RULES = {
    "SGD": ("momentum", "nesterov"),
    "Adagrad": ("initial_accumulator_value", "epsilon"),
    "AdamW": _ADAM,
    "Adam": _ADAM,
    "RMSprop": ("rho", "momentum", "epsilon", "centered"),
    "Ftrl": (
        "initial_accumulator_value",
        "learning_rate_power",
        "l1_regularization_strength",
        "l2_regularization_strength",
        "l2_shrinkage_regularization_strength",
        "beta",
    ),
}


def _rule_of(optimizer: Any) -> str:
    given = repr(optimizer) if isinstance(optimizer, str) else type(optimizer).__name__
    for name in _RULES:
        cls = getattr(keras.optimizers, name)
        if not isinstance(optimizer, cls):
            continue
        changed = [
            method
            for method in keras_internals.STEP_METHODS
            if getattr(getattr(optimizer, method), "__func__", None) is not getattr(cls, method)
        ]
        if not changed:
            return name
        given += f", which has a {changed[0]} of its own"
        break
    raise ValueError(
        f"a dynamic or adaptive table, or a layer with sparse_updates, cannot be trained by "
        f"{given}; use a Keras {', '.join(_RULES)} object for the model, or give it to a dynamic "
        "or adaptive layer as optimizer="
    )


def _refuse(optimizer: keras.Optimizer, setting: str, fix: str) -> None:
    if value := getattr(optimizer, setting):
        raise ValueError(
            f"a dynamic or adaptive table, or a layer with sparse_updates, cannot honour "
            f"{type(optimizer).__name__}'s {setting} = {value}; {fix}"
        )


def _check_settings(optimizer: keras.Optimizer) -> None:
    """These concern all variables at once, whichever optimizer the table follows."""
    fix = "use clipnorm, or tf.clip_by_global_norm on the gradients in a loop of your own"
    _refuse(optimizer, "global_clipnorm", fix)
    _refuse(optimizer, "use_ema", "turn it off")


def check_own(optimizer: keras.Optimizer) -> None:
    """Of the one that a table follows, whichever is applied."""
    _rule_of(optimizer)
    _check_settings(optimizer)
    for setting in ("gradient_accumulation_steps", "loss_scale_factor"):
        _refuse(optimizer, setting, "set it on the optimizer that is applied")


def check_applied(applied: keras.Optimizer, own: keras.Optimizer | None) -> None:
    _check_settings(applied)
    if applied is own:
        # Keras would save it once, with the table, and load the model's one empty.
        raise ValueError("the table's own optimizer= is also the one applied; drop optimizer=")


def check_for_servers(
    applied: keras.Optimizer, followed: keras.Optimizer, regularized: bool
) -> None:
    _refuse(applied, "gradient_accumulation_steps", "on parameter servers, use larger batches")
    if regularized:
        fix = "on parameter servers, use clipvalue or drop the table's regularizer"
        _refuse(followed, "clipnorm", fix)


def update_of(
    optimizer: keras.Optimizer, weights: Sequence[keras.Variable], is_own: bool
) -> Update:
    """The rows decay if all `weights` would. A table's own optimizer goes by the table's step."""
    rule = _rule_of(optimizer)
    schedule = keras_internals.schedule_of(optimizer) if is_own else None
    names = [*_RULES[rule], "clipvalue", "clipnorm", *([] if schedule else ["learning_rate"])]
    if optimizer.weight_decay and all(keras_internals.decays(optimizer, w) for w in weights):
        names.append("weight_decay")
    settings = {name: getattr(optimizer, name) for name in names}
    return Update(rule.lower(), {k: v for k, v in settings.items() if v is not None}, schedule)
