"""Starts contestants, each in its environment, and gives them turns on the same IDs."""

import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from workload import Integers

BENCHMARKS = Path(__file__).parents[1]
# The modules that need an environment of their own, which `make bench` sets up.
ENVIRONMENTS = {"addons": "tfra", "pytorch": "torch"}

# "module.Class", and its arguments.
Entry = tuple[str, dict[str, Any]]
Seconds = dict[str, list[float]]

_order = random.Random(0)


class Runner:
    def __init__(self, entry: Entry, cores: int) -> None:
        module, name = entry[0].split(".")
        python = sys.executable
        if module in ENVIRONMENTS:
            python = str(BENCHMARKS.parent / "build/peers" / ENVIRONMENTS[module] / "bin/python")
        variables = {"PYTHONPATH": os.pathsep.join([str(BENCHMARKS), os.getenv("PYTHONPATH", "")])}
        if module == "addons":
            variables["TF_USE_LEGACY_KERAS"] = "1"
        self._name = entry[0]
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115  close() closes it.
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [python, "-m", "peers.worker", str(theirs.fileno())],
                env=os.environ | variables,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores]),
            )
        self._pipe.send((module, name, entry[1]))

    def answer(self) -> Any:
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            self._log.seek(0)
            raise RuntimeError(f"{self._name} failed:\n{self._log.read()}") from None

    def ask(self, request: Any) -> Any:
        self._pipe.send(request)
        return self.answer()

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._log.close()


class Arena:
    def __init__(self, runners: dict[str, Runner], folder: str) -> None:
        self._runners, self._folder = runners, folder

    def race(self, work: str, turns: int = 10, warm: int = 0, /, **forms: Integers) -> Seconds:
        """The time of each batch. `forms` has the batches as `keys`, as `rows`, or both.

        Before each turn, `warm` bytes are written and freed. A virtual machine's host may take
        back idle memory, and fetching that again takes 40 times as long as clearing it.
        """
        for form, batches in forms.items():
            np.save(f"{self._folder}/{form}.npy", batches)
        ends = np.linspace(0, len(batches), turns + 1).astype(int).tolist()
        seconds: Seconds = {name: [] for name in self._runners}
        for turn in range(turns):
            # Whoever goes first, or follows a given peer, finds the caches in another state.
            for name, runner in _order.sample(list(self._runners.items()), len(self._runners)):
                np.ones(warm, np.uint8)
                seconds[name] += runner.ask((work, self._folder, ends[turn], ends[turn + 1]))
        return seconds

    def check(self, **forms: Integers) -> None:
        """Stops unless all give the same values for one batch. `ranks` picks each ID's vector."""
        for form, batch in forms.items():
            np.save(f"{self._folder}/{form}.npy", batch)
        first = None
        for name, runner in self._runners.items():
            runner.ask(("values", self._folder))
            values = np.load(f"{self._folder}/values.npy").ravel()
            first = values if first is None else first
            np.testing.assert_allclose(values, first, 1e-3, 1e-4, err_msg=f"{name} differs")

    def memory(self) -> dict[str, int]:
        return {name: runner.ask("memory") for name, runner in self._runners.items()}

    def only(self, *names: str) -> "Arena":
        return Arena({k: v for k, v in self._runners.items() if k in names}, self._folder)


@contextmanager
def arena(entries: Mapping[str, Entry], cores: int = 2) -> Iterator[Arena]:
    with ExitStack() as stack:
        runners = {}
        for name, entry in entries.items():
            runners[name] = Runner(entry, cores)
            stack.callback(runners[name].close)
        for runner in runners.values():
            runner.answer()
        yield Arena(runners, stack.enter_context(tempfile.TemporaryDirectory()))
