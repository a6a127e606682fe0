"""The number that a model is judged by."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np

from tensorflow_bhe._compat.keras_models import all_metrics, direction_of
from tensorflow_bhe._compat.tf_internals import retracing_allowed
from tensorflow_bhe._compress.data import Data, must_fit
from tensorflow_bhe._inputs.arguments import as_float

_OWN_FUNCTION = "pass a function from a model to a number of which more is better"
# Exact values may still be summed in another order.
_ROUNDING = 1e-6
# So few batches take less time without a graph than it takes to trace one.
_EAGER_BATCHES = 32


def as_drop(max_drop: Any) -> float:
    if not 0 <= (drop := as_float("max_drop", max_drop)) < math.inf:
        raise ValueError(f"max_drop = {max_drop!r}; use a finite number from 0 up, such as 0.002")
    return drop


class Monitor:
    """It measures the original at once, so that a wrong argument is refused before any work."""

    def __init__(
        self, model: keras.Layer, monitor: Any, data: Any, fit: Callable[[Data], None]
    ) -> None:
        if not (callable(monitor) or isinstance(monitor, str)) or isinstance(monitor, keras.Metric):
            raise TypeError(
                f"monitor = {monitor!r}; name a metric of the model, or {_OWN_FUNCTION}"
            )
        self._function = monitor if callable(monitor) else None
        self.name = getattr(monitor, "__name__", "monitor") if self._function else monitor
        if data is None and self._function is None:
            raise ValueError(
                f"monitor = {monitor!r} needs validation_data; pass it, or {_OWN_FUNCTION}"
            )
        self._data = self._logs = None
        if data is not None:
            if not getattr(model, "compiled", False):
                raise ValueError(
                    f'validation_data is for evaluate(), but "{model.name}" is not a compiled '
                    "model; compile it, or drop validation_data and pass a function as monitor"
                )
            if isinstance(data, list) and len(data) in (2, 3):  # As fit() takes it.
                data = tuple(data)
            self._data = data if isinstance(data, Data) else Data.of(data, "validation_data")
            fit(self._data)
            self._logs = self._evaluate(model)
        # 1 if more is better, and -1 if less is.
        self._sign = 1 if self._function else self._find(model, self._logs or {})
        self._last: tuple[keras.Layer, float] | None = None
        self.before = self._of(model, self._logs)
        if not math.isfinite(self.before):
            raise ValueError(
                f'monitor = "{self.name}" is {self.before} for the original model, so no drop can '
                "be measured; mend it or the validation data"
            )

    def _evaluate(self, model: keras.Model) -> dict[str, Any]:
        assert self._data is not None
        usual = model.run_eagerly, model.test_function
        if self._data.length <= _EAGER_BATCHES:
            model.run_eagerly, model.test_function = True, None
        try:
            with must_fit("validation_data"), retracing_allowed():
                return dict(model.evaluate(self._data.in_order(), verbose=0, return_dict=True))
        finally:
            model.run_eagerly, model.test_function = usual

    def _find(self, model: keras.Model, logs: dict[str, Any]) -> int:
        self.name = self.name if self.name in logs else self.name.removeprefix("val_")
        if self.name not in logs:
            raise ValueError(
                f"monitor = {self.name!r} is not among what evaluate() gives; use "
                f"{', '.join(map(repr, logs))}, or {_OWN_FUNCTION}"
            )
        # Keras puts the name of an output before those of its metrics.
        metrics = [x for x in all_metrics(model) if f"_{self.name}".endswith(f"_{x.name}")]
        metric = max(metrics, key=lambda each: len(each.name), default=None)
        if sign := direction_of(metric) or -f"_{self.name}".endswith("_loss"):
            return sign
        raise ValueError(
            f"monitor = {self.name!r} does not say whether more or less is better; {_OWN_FUNCTION}"
        )

    def _of(self, model: keras.Layer, logs: dict[str, Any] | None = None) -> float:
        value = (
            self._function(model) if self._function else (logs or self._evaluate(model))[self.name]
        )
        array = np.asarray(value)
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise ValueError(f'monitor = "{self.name}" gave {value!r}; it must give one number')
        return float(array.item())

    def of(self, model: keras.Layer) -> float:
        if self._last is None or self._last[0] is not model:
            self._last = model, self._of(model)
        return self._last[1]

    def keep(self, model: keras.Layer, value: float) -> None:
        """So that the report need not measure `model` again."""
        self._last = model, value

    def drop_to(self, value: float) -> float:
        drop = self._sign * (self.before - value)
        if not math.isfinite(drop):
            return math.inf
        return 0.0 if abs(drop) <= _ROUNDING * abs(self.before) else drop

    def lines_on(self, model: keras.Layer) -> Iterator[str]:
        change = "was {:.6g}, and is now {:.6g}.".format
        if self._function and self._logs and "loss" in self._logs:
            losses = self._logs["loss"], self._evaluate(model)["loss"]
            yield f"On the validation data, loss {change(*losses)}"
        place = "The monitor" if self._function else "On the validation data,"
        yield f"{place} {self.name} {change(self.before, self.of(model))}"
