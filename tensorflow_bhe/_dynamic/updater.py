"""From a Keras optimizer to one commit of the table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe import _keras_internals as keras_internals
from tensorflow_bhe._dynamic.table import Table
from tensorflow_bhe._native import ops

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
    for name in _RULES:
        cls = getattr(keras.optimizers, name)
        if isinstance(optimizer, cls) and type(optimizer).update_step is cls.update_step:
            return name
    given = repr(optimizer) if isinstance(optimizer, str) else type(optimizer).__name__
    raise ValueError(
        f"a dynamic table cannot be trained by {given}; use a Keras "
        f"{', '.join(_RULES)} object, for the model or as the variable's own optimizer="
    )


def _refuse(optimizer: keras.Optimizer, setting: str, fix: str) -> None:
    if value := getattr(optimizer, setting):
        raise ValueError(
            f"a dynamic table cannot honour {type(optimizer).__name__}'s {setting} = {value}; {fix}"
        )


def _check_settings(optimizer: keras.Optimizer) -> None:
    """These concern all variables at once, whichever optimizer the table follows."""
    fix = "use clipnorm, or tf.clip_by_global_norm on the gradients in a loop of your own"
    _refuse(optimizer, "global_clipnorm", fix)
    _refuse(optimizer, "use_ema", "turn it off")


@dataclass(frozen=True)
class Updater:
    table: Table
    own_optimizer: keras.Optimizer | None
    regularizer: Callable[[tf.Tensor], tf.Tensor] | None
    constraint: Callable[[tf.Tensor], tf.Tensor] | None

    def __post_init__(self) -> None:
        if self.own_optimizer is not None:
            _rule_of(self.own_optimizer)
            _check_settings(self.own_optimizer)
            for setting in ("gradient_accumulation_steps", "loss_scale_factor"):
                _refuse(self.own_optimizer, setting, "set it on the optimizer that is applied")

    def commit(self, receipts: tf.Tensor, applied: keras.Optimizer, anchor: keras.Variable) -> None:
        """Updates the table by the parked gradients that `receipts` stand for."""
        strategy = tf.distribute.get_strategy()
        if strategy.num_replicas_in_sync > 1 or isinstance(
            strategy, tf.distribute.ParameterServerStrategy
        ):
            raise ValueError(
                f"a dynamic table cannot be trained under {type(strategy).__name__}; "
                "use one replica"
            )
        handle = self.table.resource_handle
        _check_settings(applied)
        if applied is self.own_optimizer:
            # Keras would save it once, with the table, and load the model's one empty.
            raise ValueError("the table's own optimizer= is also the one applied; drop optimizer=")
        if self.own_optimizer is None:
            optimizer, rate = applied, applied.learning_rate
        else:
            optimizer = self.own_optimizer
            rate = keras_internals.learning_rate_at(
                optimizer, lambda: ops.bhe_table_stats(handle).step
            )

        rule = _rule_of(optimizer)
        decays = optimizer.weight_decay and keras_internals.decays(optimizer, anchor)
        names = [*_RULES[rule], "clipnorm", "clipvalue", *(["weight_decay"] if decays else [])]
        settings = {name: getattr(optimizer, name) for name in names} | {"learning_rate": rate}
        settings = {name: value for name, value in settings.items() if value is not None}
        divisor = (applied.gradient_accumulation_steps or 1) * (applied.loss_scale_factor or 1)
        update = {
            "table": handle,
            "receipts": receipts if divisor == 1 else receipts / divisor,
            "settings": [
                float(value) if isinstance(value, int | float) else tf.cast(value, tf.float64)
                for value in settings.values()
            ],
            "setting_names": list(settings),
            "rule": rule.lower(),
            "extra_gradient": [],
        }

        if self.regularizer is not None:
            rows = ops.bhe_table_preview(**update).before
            with tf.GradientTape() as tape:
                tape.watch(rows)
                penalty = tf.convert_to_tensor(self.regularizer(rows))
            update["extra_gradient"] = [tape.gradient(penalty, rows, unconnected_gradients="zero")]
        constrained = []
        if self.constraint is not None:
            rows = ops.bhe_table_preview(**update).after
            constrained = [tf.stack([rows, self.constraint(rows)])]
        ops.bhe_table_commit(**update, constrained=constrained)
