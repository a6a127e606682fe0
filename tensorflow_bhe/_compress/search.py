"""Finds the smallest size at which a model's monitor drops by no more than is allowed."""

import math
from dataclasses import dataclass
from typing import Any

from tensorflow_bhe._compress.job import Job, Result
from tensorflow_bhe._compress.monitor import Monitor

# The search goes on past this many sizes only while none has met the drop.
_TRIALS = 4
_FIRST_SHARE = 1 / 64
# The most that one step multiplies and divides the size by, and a ratio too small to pursue.
_MOST_UP, _MOST_DOWN, _CLOSE = 8, 4, 1.15


@dataclass(frozen=True)
class _Trial:
    budget: int
    bytes: int
    value: float
    drop: float


def smallest(job: Job, monitor: Monitor, max_drop: float, memory: Any) -> Result:
    """It holds only the best model so far, and the one that is being tried."""
    trials: list[_Trial] = []
    best = passed = failed = None
    size = _allowed(job, job.full * _FIRST_SHARE)
    while True:
        job.report.say(f"Size {len(trials) + 1}: trying {size:,} bytes")
        result = job.at(size)
        value = monitor.of(result.model)
        trials.append(trial := _Trial(size, result.bytes, value, monitor.drop_to(value)))
        job.report.say(f"{monitor.name} is {value:.6g}, a drop of {trial.drop:.3g}")
        if trial.drop > max_drop:
            failed = trial
        else:
            best, passed = result, trial
        if passed is None and size >= job.ceiling:
            raise _unmet(trials, monitor, max_drop, memory)
        size = _allowed(job, _next_size(passed, failed, max_drop))
        if passed is not None and best is not None:
            floor = failed.budget if failed else job.least
            is_new = (failed.budget if failed else 0) < size < passed.bytes
            if len(trials) >= _TRIALS or passed.bytes <= _CLOSE * floor or not is_new:
                _list(trials, passed, monitor, job)
                monitor.keep(best.model, passed.value)
                return best
        elif failed is not None and size <= failed.budget:
            size = job.ceiling


def _allowed(job: Job, size: float) -> int:
    return min(max(int(size), job.least), job.ceiling)


def _next_size(passed: _Trial | None, failed: _Trial | None, max_drop: float) -> float:
    """A drop is taken to fall as a power of the size. The aim is a little within the limit."""
    aim = 0.8 * max_drop
    if passed is None:
        assert failed is not None
        return failed.budget * min(max(failed.drop / aim if aim else math.inf, 2), _MOST_UP)
    # A drop that is far below the limit is mostly noise.
    low = max(passed.drop, aim / _MOST_DOWN)
    if failed is None:
        return passed.bytes * (min(low / aim, 1 / 2) if aim else 1 / _MOST_DOWN)
    way = 0.5
    if aim and math.isfinite(failed.drop):
        way = min(max(math.log(failed.drop / aim) / math.log(failed.drop / low), 0.2), 0.8)
    return float(failed.budget ** (1 - way) * passed.bytes**way)


def _list(trials: list[_Trial], chosen: _Trial, monitor: Monitor, job: Job) -> None:
    rows = [["size tried", "bytes", "share", monitor.name, "drop", ""]]
    for number, each in enumerate(trials, 1):
        share, mark = f"1/{job.full / each.bytes:,.1f}", "chosen" if each is chosen else ""
        rows.append(
            [str(number), f"{each.bytes:,}", share, f"{each.value:.6g}", f"{each.drop:.3g}", mark]
        )
    job.report.table(rows)


def _unmet(trials: list[_Trial], monitor: Monitor, max_drop: float, memory: Any) -> ValueError:
    best = min(trials, key=lambda each: each.drop)
    limit = "even with exact values" if memory is None else f"within memory = {memory!r}"
    return ValueError(
        f"max_drop = {max_drop} cannot be met {limit}: at best {monitor.name} went from "
        f"{monitor.before:.6g} to {best.value:.6g}, a drop of {best.drop:.3g}, in {best.bytes:,} "
        f"bytes; allow a larger drop{'' if memory is None else ' or more memory'}"
    )
