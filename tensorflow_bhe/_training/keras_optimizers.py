"""From a Keras optimizer to the settings of a commit, and what a table cannot honour."""

from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

import keras

from tensorflow_bhe._compat import keras_training
from tensorflow_bhe._table.update import Update
from tensorflow_bhe._training.callers import Applied
from tensorflow_bhe._training.rowwise_adagrad import RowwiseAdagrad

_ADAM = ("beta_1", "beta_2", "epsilon", "amsgrad")
# The attributes that each rule reads. AdamW comes before Adam, whose subclass it is.
SETTINGS = {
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
    "RowwiseAdagrad": ("initial_accumulator_value", "epsilon"),
}


def _refuse_optimizer(given: str, names: Iterable[str]) -> NoReturn:
    raise ValueError(
        f"a dynamic or adaptive table, or a layer with sparse_updates, cannot be trained by "
        f"{given}; use a {', '.join(names)} object for the model, or give a Keras 3 one to a "
        "dynamic or adaptive layer as optimizer="
    )


def known_class(cls: type, known: Sequence[type], methods: Sequence[str], of: Any = None) -> type:
    """The first of `known` that `cls`, or its object `of`, is, with these `methods` unchanged."""
    given = cls.__name__
    for each in known:
        if not issubclass(cls, each):
            continue
        own = {name: getattr(cls if of is None else of, name) for name in methods}
        changed = [k for k, x in own.items() if getattr(x, "__func__", x) is not getattr(each, k)]
        if not changed:
            return each
        given += f", which has a {changed[0]} of its own"
        break
    _refuse_optimizer(given, (each.__name__ for each in known))


def _rule_of(optimizer: Any) -> str:
    if isinstance(optimizer, str):
        _refuse_optimizer(repr(optimizer), SETTINGS)
    known = [getattr(keras.optimizers, name) for name in SETTINGS if name != "RowwiseAdagrad"]
    known.append(RowwiseAdagrad)
    return known_class(type(optimizer), known, keras_training.STEP_METHODS, optimizer).__name__


def refuse_setting(optimizer: keras.Optimizer, setting: str, fix: str) -> None:
    if value := getattr(optimizer, setting):
        raise ValueError(
            f"a dynamic or adaptive table, or a layer with sparse_updates, cannot honour "
            f"{type(optimizer).__name__}'s {setting} = {value}; {fix}"
        )


def _check_settings(optimizer: keras.Optimizer) -> None:
    """These concern all variables at once, whichever optimizer the table follows."""
    fix = "use clipnorm, or tf.clip_by_global_norm on the gradients in a loop of your own"
    refuse_setting(optimizer, "global_clipnorm", fix)
    refuse_setting(optimizer, "use_ema", "turn it off")


def check_own(optimizer: keras.Optimizer) -> None:
    """Of the one that a table follows, whichever is applied."""
    _rule_of(optimizer)
    _check_settings(optimizer)
    for setting in ("gradient_accumulation_steps", "loss_scale_factor"):
        refuse_setting(optimizer, setting, "set it on the optimizer that is applied")


def check_applied(applied: keras.Optimizer, own: keras.Optimizer | None) -> None:
    _check_settings(applied)
    if applied is own:
        # Keras would save it once, with the table, and load the model's one empty.
        raise ValueError("the table's own optimizer= is also the one applied; drop optimizer=")


def check_for_servers(applied: Applied, update: Update, regularized: bool) -> None:
    if applied.accumulation_steps > 1:
        fix = "on parameter servers, use larger batches"
        refuse_setting(applied.optimizer, "gradient_accumulation_steps", fix)
    if regularized and (clipnorm := update.settings.get("clipnorm")):
        raise ValueError(
            f"on parameter servers, a table with a regularizer cannot honour clipnorm = "
            f"{clipnorm}; use clipvalue, or drop the regularizer"
        )


def as_applied(optimizer: keras.Optimizer) -> Applied:
    steps = optimizer.gradient_accumulation_steps or 1
    return Applied(optimizer, optimizer.name, keras_training.calls_of(optimizer), steps)


def update_of(
    optimizer: keras.Optimizer, weights: Sequence[keras.Variable], is_own: bool
) -> Update:
    """The rows decay if all `weights` would. A table's own optimizer goes by the table's step."""
    rule = _rule_of(optimizer)
    schedule = keras_training.schedule_of(optimizer) if is_own else None
    names = [*SETTINGS[rule], "clipvalue", "clipnorm", *([] if schedule else ["learning_rate"])]
    if optimizer.weight_decay and all(keras_training.decays(optimizer, w) for w in weights):
        names.append("weight_decay")
    settings = {name: getattr(optimizer, name) for name in names}
    return Update(rule.lower(), {k: v for k, v in settings.items() if v is not None}, schedule)
