"""Lets the optimizers of TensorFlow 1 and Keras 2 commit to tables."""

import functools
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from tensorflow_bhe._compat import keras_2_internals as keras_2
from tensorflow_bhe._compat.v1_internals import DivertingOptimizer, in_v1_graph
from tensorflow_bhe._table.update import Update
from tensorflow_bhe._training import legacy_rules, strategies
from tensorflow_bhe._training.callers import Applied
from tensorflow_bhe._training.weights import Anchor, anchor_of


def _variable(weight: Any) -> Any:
    return weight.value if isinstance(weight, keras.Variable) else weight


def _variables(given: Any) -> Any:
    """TensorFlow's variables for a list that may also hold this package's layers and weights."""
    if given is None or (callable(given) and not isinstance(given, keras.Layer)):
        return given
    items = tf.nest.flatten(given)
    groups = (x.trainable_variables if isinstance(x, keras.Layer) else [x] for x in items)
    return [_variable(weight) for group in groups for weight in group]


def _only(variables: list[Any]) -> Any:
    if len(variables) != 1:
        raise ValueError(
            f"a gradient is paired with a layer of {len(variables)} variables; use one"
        )
    return variables[0]


def _pairs(grads_and_vars: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return [(gradient, _only(_variables([weight]))) for gradient, weight in grads_and_vars]


def _commit(anchor: Anchor, gradient: Any, applied: Applied, rule: Callable[[], Update]) -> Any:
    """In a graph of TensorFlow 1, it returns a tensor that comes after the commit."""
    update = anchor.update_for(applied, rule)

    def commit() -> tf.Tensor:
        anchor.commit(tf.convert_to_tensor(gradient), update)
        return tf.constant(0)

    # Such a graph neither runs nor orders ops by itself, but a function in it does.
    return tf.function(commit, autograph=False)() if in_v1_graph() else commit()


class _OfVersion1(DivertingOptimizer):
    _own_class: type

    def is_table(self, variable: tf.Variable) -> bool:
        return anchor_of(variable) is not None

    def compute_gradients(self, loss: Any, var_list: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().compute_gradients(loss, _variables(var_list), *args, **kwargs)

    def apply_gradients(self, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = _pairs(grads_and_vars)
        if tf.distribute.has_strategy() and any(self.is_table(each) for _, each in pairs):
            raise ValueError(
                f"{type(self).__name__} cannot train a table under "
                f"{type(tf.distribute.get_strategy()).__name__}; use a Keras optimizer"
            )
        return super().apply_gradients(pairs, *args, **kwargs)

    def apply_to_table(self, gradient: tf.Tensor, variable: tf.Variable, calls: tf.Variable) -> Any:
        anchor = anchor_of(variable)
        assert anchor is not None
        applied = Applied(self, self.get_name(), calls.read_value())
        rule = functools.partial(legacy_rules.v1_update, self, self._own_class)
        committed = _commit(anchor, gradient, applied, rule)
        variable.constraint.allow_once()
        return committed


class _OfKeras2:
    _own_class: type
    iterations: tf.Variable

    def build(self, var_list: Any) -> None:
        others = [each for each in _variables(var_list) if anchor_of(each) is None]
        super().build(others)  # type: ignore[misc]

    def apply_gradients(self, grads_and_vars: Any, *args: Any, **kwargs: Any) -> Any:
        pairs = _pairs(grads_and_vars)
        others = [pair for pair in pairs if anchor_of(pair[1]) is None]
        summed = kwargs.get("skip_gradients_aggregation") or not kwargs.get(
            "experimental_aggregate_gradients", True
        )
        commits = []
        for gradient, variable in pairs:
            if gradient is not None and (anchor := anchor_of(variable)) is not None:
                legacy_rules.check_keras_2(self)
                if summed:  # Each replica has the sum of all, and the commit sums them again.
                    gradient /= tf.distribute.get_strategy().num_replicas_in_sync
                applied = Applied(self, keras_2.name_of(self), keras_2.iterations(self))
                variables = [weight.value for weight in anchor.row_weights()]
                rule = functools.partial(
                    legacy_rules.keras_2_update, self, self._own_class, variables
                )
                commits.append(_commit(anchor, gradient, applied, rule))
        with tf.control_dependencies(commits) if in_v1_graph() else nullcontext():
            if commits and all(gradient is None for gradient, _ in others):
                return strategies.once(lambda: self.iterations.assign_add(1))
            return super().apply_gradients(others, *args, **kwargs)  # type: ignore[misc]


@functools.cache
def _wrapped_class(first: type, own: type) -> type:
    # Keras 2 saves an optimizer by these names, and so loads the plain one.
    return type(own)(own.__name__, (first, own), {"_own_class": own, "__module__": own.__module__})


def legacy_optimizer(optimizer: Any) -> Any:
    """Makes an optimizer of TensorFlow 1 or Keras 2 train this package's tables too.

    Ordinary variables train as before. A table follows the optimizer's own formula on the rows that
    were read. That is known for gradient descent, momentum, Adagrad, Adam, AdamW, RMSProp and Ftrl.

    Args:
        optimizer: One of `tf.compat.v1.train`, `tf_keras.optimizers` or its `legacy` module. It is
            changed in place, and returned. One of Keras 3 needs no change, and gets none.

    Example:
        >>> with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        ...     items = bhe.get_dynamic_dimension_embedding_variable("t", 1, 1, initializer="ones")
        ...     loss = tf.reduce_sum(bhe.embedding_lookup(items, [7], blocknums=1))
        ...     optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.25)
        ...     train_op = bhe.legacy_optimizer(optimizer).minimize(loss)
        ...     session.run(tf.compat.v1.global_variables_initializer())
        ...     session.run(train_op)
        ...     print(session.run(loss))
        0.75
    """
    if isinstance(optimizer, keras.Optimizer | _OfVersion1 | _OfKeras2):
        return optimizer
    module = keras_2.keras_2()
    if module and isinstance(optimizer, module.mixed_precision.LossScaleOptimizer):
        legacy_optimizer(optimizer.inner_optimizer)
        return optimizer
    first: type
    if isinstance(optimizer, tf.compat.v1.train.Optimizer):
        first = _OfVersion1
    elif module and isinstance(
        optimizer, module.optimizers.Optimizer | module.optimizers.legacy.Optimizer
    ):
        first = _OfKeras2
    else:
        raise TypeError(
            f"optimizer = {optimizer!r}; pass an optimizer object of tf.compat.v1.train or tf_keras"
        )
    own: type = type(optimizer)
    object.__setattr__(optimizer, "__class__", _wrapped_class(first, own))
    return optimizer
