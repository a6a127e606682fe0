"""From a Keras optimizer to one commit of the table."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe import _keras_internals as keras_internals
from tensorflow_bhe._dynamic.lookup_ops import Taken
from tensorflow_bhe._dynamic.server_table import ServerTable
from tensorflow_bhe._dynamic.strategies import current_strategy, from_all_workers, once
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


@dataclass(frozen=True)
class Updater:
    table: Table | ServerTable
    strategy: Any  # That of several hosts under which the table was made, or None.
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
        """Updates the table by the parked gradients that `receipts` stand for, on all replicas."""
        self._check(applied)
        divisor = (applied.gradient_accumulation_steps or 1) * (applied.loss_scale_factor or 1)
        receipts = receipts if divisor == 1 else receipts / divisor
        update = functools.partial(self._update, self.own_optimizer or applied, anchor)
        table = self.table

        def take(parking: tf.Tensor, receipts: Sequence[tf.Tensor]) -> Taken:
            return Taken(*ops.bhe_table_take(parking, _total(receipts)))

        def send(table: ServerTable, receipts: Sequence[tf.Tensor]) -> None:
            gradient = take(table.parking(), receipts)
            # No shard can know the norm of the whole.
            if clipnorm := (self.own_optimizer or applied).clipnorm:
                gradient = gradient._replace(values=tf.clip_by_norm(gradient.values, clipnorm))
            for shard, share in table.scatter(gradient):
                with tf.device(shard.device):
                    update(shard, share, clipped=True)

        if isinstance(table, ServerTable):
            once(functools.partial(send, table), receipts)
        elif current_strategy() is None:
            once(lambda each: update(table, _total(each)), receipts)
        else:
            own = once(functools.partial(take, table.resource_handle), receipts)
            once(lambda each: update(table, each[0]), from_all_workers(own))

    def checkpointed(self) -> dict[str, Any]:
        """What a commit changes."""
        return {"table": self.table}

    def _decays(self, optimizer: keras.Optimizer, anchor: keras.Variable) -> bool:
        return keras_internals.decays(optimizer, anchor)

    def _check(self, applied: keras.Optimizer) -> None:
        _check_settings(applied)
        if applied is self.own_optimizer:
            # Keras would save it once, with the table, and load the model's one empty.
            raise ValueError("the table's own optimizer= is also the one applied; drop optimizer=")
        if (strategy := current_strategy()) not in (None, self.strategy):
            raise ValueError(
                f"the table was made outside this {type(strategy).__name__}, so its workers do not "
                "share it; make it inside strategy.scope()"
            )
        if isinstance(self.table, ServerTable):
            fix = "on parameter servers, use larger batches"
            _refuse(applied, "gradient_accumulation_steps", fix)
            if self.regularizer is not None:
                fix = "on parameter servers, use clipvalue or drop the table's regularizer"
                _refuse(self.own_optimizer or applied, "clipnorm", fix)

    def _rule(
        self, optimizer: keras.Optimizer, anchor: keras.Variable, table: Table, clipped: bool
    ) -> dict[str, Any]:
        """The arguments that the ops of an update share."""
        if optimizer is self.own_optimizer:
            rate = keras_internals.learning_rate_at(optimizer, lambda: table.stats()["step"])
        else:
            rate = optimizer.learning_rate
        rule = _rule_of(optimizer)
        names = [*_RULES[rule], "clipvalue", *([] if clipped else ["clipnorm"])]
        if optimizer.weight_decay and self._decays(optimizer, anchor):
            names.append("weight_decay")
        settings = {name: getattr(optimizer, name) for name in names} | {"learning_rate": rate}
        settings = {name: value for name, value in settings.items() if value is not None}
        return {
            "table": table.resource_handle,
            "settings": [
                float(value) if isinstance(value, int | float) else tf.cast(value, tf.float64)
                for value in settings.values()
            ],
            "setting_names": list(settings),
            "rule": rule.lower(),
            "extra_gradient": [],
        }

    def _update(
        self,
        optimizer: keras.Optimizer,
        anchor: keras.Variable,
        table: Table,
        gradient: tf.Tensor | Taken,
        clipped: bool = False,
    ) -> None:
        update = self._rule(optimizer, anchor, table, clipped)
        if isinstance(gradient, Taken):
            update |= gradient._asdict()
            preview, commit = ops.bhe_table_preview_taken, ops.bhe_table_commit_taken
        else:
            update["receipts"] = gradient
            preview, commit = ops.bhe_table_preview, ops.bhe_table_commit

        if self.regularizer is not None:
            rows = preview(**update).before
            with tf.GradientTape() as tape:
                tape.watch(rows)
                penalty = tf.convert_to_tensor(self.regularizer(rows))
            update["extra_gradient"] = [tape.gradient(penalty, rows, unconnected_gradients="zero")]
        constrained = []
        if self.constraint is not None:
            rows = preview(**update).after
            constrained = [tf.stack([rows, self.constraint(rows)])]
        commit(**update, constrained=constrained)


def _total(receipts: Sequence[tf.Tensor]) -> tf.Tensor:
    return functools.reduce(tf.add, receipts)
