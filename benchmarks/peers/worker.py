"""A contestant's process. Environments differ in NumPy, so arrays come in files."""

import ctypes
import importlib
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from workload import Integers, known_vectors, resident_bytes


class Contestant:
    """Its other public methods are kinds of work, each on what `prepare` made of a batch."""

    # A dense table cannot take keys, so it is given row numbers for the same IDs.
    takes = "keys"

    def prepare(self, batch: Integers) -> Any:
        raise NotImplementedError

    def load(self, ids: Integers, vectors: Any) -> None:
        """Sets the vectors of these IDs, if it has a table of IDs."""

    def values(self, batch: Integers, vectors: Any) -> list[Any]:
        """What it reads from known vectors, and again after a step if it takes any."""
        self.load(batch, vectors)
        lookup, ids = getattr(self, "lookup"), self.prepare(batch)  # noqa: B009
        outputs = [np.array(lookup(ids))]
        if step := getattr(self, "step", None):
            step(ids)
            outputs.append(np.array(lookup(ids)))
        return outputs


def timed(work: Callable[[Any], Any], batch: Any) -> float:
    start = time.perf_counter()
    work(batch)
    return time.perf_counter() - start


def main() -> None:
    driver = Connection(int(sys.argv[1]))
    module, name, options = driver.recv()
    contestant = getattr(importlib.import_module(f"peers.{module}"), name)(**options)
    driver.send(None)
    while True:
        match driver.recv():
            case "memory":
                ctypes.CDLL(None).malloc_trim(0)  # What malloc merely keeps is not the table's.
                driver.send(resident_bytes())
            case ("values", folder):
                batch, ranks = (np.load(f"{folder}/{x}.npy") for x in (contestant.takes, "ranks"))
                np.save(f"{folder}/values.npy", contestant.values(batch, known_vectors(ranks)))
                driver.send(None)
            case (work, folder, start, stop):
                ids = np.load(f"{folder}/{contestant.takes}.npy", "r")[start:stop]
                batches = [contestant.prepare(np.array(batch)) for batch in ids]
                driver.send([timed(getattr(contestant, work), batch) for batch in batches])
                del ids, batches


if __name__ == "__main__":
    main()
