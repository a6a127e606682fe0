"""A dynamic table on two local parameter servers: its traffic, its memory, its policy's error."""

import argparse
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow as tf
from local_cluster import LocalCluster, connect, new_process
from numpy.typing import NDArray
from trainer import Trainer
from workload import BATCH, BLOCKS, DIMENSION, NUM_KEYS, all_keys, draw_stream

import tensorflow_bhe as bhe

SHARDS_OF_A_SERVER = 8
WIDTHS = {"all 4 blocks": None, "by policy": bhe.FrequencyPolicy()}


class Remote:
    """A `Trainer` whose table is on the servers, and whose steps run on the worker."""

    def __init__(
        self,
        coordinator: tf.distribute.coordinator.ClusterCoordinator,
        shards: int,
        policy: bhe.FrequencyPolicy | None,
    ) -> None:
        strategy = coordinator.strategy
        with strategy.scope():
            self.trainer = Trainer(policy, shards)
        self.variable, self._coordinator = self.trainer.variable, coordinator
        self._step = tf.function(lambda ids: strategy.run(self.trainer.eager_step, [ids]))

    def train(self, batches: NDArray[np.int64]) -> None:
        for batch in batches:
            self._coordinator.schedule(self._step, [tf.constant(batch)])
        self._coordinator.join()


def loopback_bytes() -> int:
    return int(Path("/proc/net/dev").read_text().partition("lo:")[2].split()[0])


def memory(pids: list[int], field: str) -> NDArray[np.int64]:
    reports = (Path(f"/proc/{pid}/status").read_text() for pid in pids)
    return np.array([int(re.findall(rf"{field}:\s*(\d+)", each)[0]) * 1024 for each in reports])


def coordinator_of(jobs: dict[str, list[str]]) -> tf.distribute.coordinator.ClusterCoordinator:
    return tf.distribute.coordinator.ClusterCoordinator(connect(jobs))


def measure_table(jobs: dict[str, list[str]], pids: list[int], widths: str, count: int) -> str:
    """Prints rows about the traffic, and returns one about the memory."""
    remote = Remote(coordinator_of(jobs), SHARDS_OF_A_SERVER * len(pids), WIDTHS[widths])
    keys = all_keys(count)
    remote.train(keys[np.newaxis, :BATCH])
    empty = memory(pids, "VmRSS")
    remote.train(np.resize(keys, (-(-count // BATCH), BATCH)))
    stream = draw_stream(BATCH, 216)
    remote.train(stream[:200])  # Past two folds.
    full = memory(pids, "VmRSS")

    for size, fresh in zip((BATCH, 4096), np.split(stream[200:], 2), strict=True):
        batches = fresh[1:, :size]
        remote.train(fresh[:1, :size])  # Traces the step.
        distinct = np.concatenate([np.unique(batch) for batch in batches])
        blocks = np.sum(remote.variable.blocknums(distinct)) / len(batches)
        before, start = loopback_bytes(), time.perf_counter()
        remote.train(batches)
        seconds = time.perf_counter() - start
        # The coordinator hands the worker its IDs, which a real worker reads for itself.
        sent = (loopback_bytes() - before - batches.nbytes) / len(batches)
        print(
            f"| {widths} | {size:,} | {len(distinct) // len(batches):,} | {blocks:,.0f} "
            f"| {sent / 1e3:,.0f} | {size * BLOCKS * DIMENSION * 4 * 2 / sent:.1f}x "
            f"| {seconds / len(batches) * 1e3:.0f} |",
            flush=True,
        )

    with tempfile.TemporaryDirectory() as folder:
        tf.train.Checkpoint(table=remote.variable).write(f"{folder}/table")
        on_disk = sum(file.stat().st_size for file in Path(folder).iterdir())
    sizes = (
        " / ".join(f"{each / 1e6:.0f}" for each in column)
        for column in (empty, full, memory(pids, "VmHWM"))
    )
    return (
        f"| {widths} | {' | '.join(sizes)} | {np.sum(full - empty) / (count - BATCH):.0f} "
        f"| {on_disk / count:.0f} |"
    )


def report_thresholds(jobs: dict[str, list[str]]) -> None:
    """The widths that shards with thresholds of their own give, against those of one table."""
    batches = draw_stream(4096, 400)
    keys, policy = np.unique(batches), bhe.FrequencyPolicy()
    whole = Trainer(policy)
    for batch in batches:
        whole.step(tf.constant(batch))
    expected = whole.variable.blocknums(keys).numpy()
    print(f"\n{len(batches)} steps of {batches.shape[1]:,} IDs.\n")
    print("| shards | keys in each | of another width | by 2 or more | all blocks |")
    print("|--:|--:|--:|--:|--:|")
    coordinator = coordinator_of(jobs)
    for shards in (2, 16, 64):
        remote = Remote(coordinator, shards, policy)
        remote.train(batches)
        errors = remote.variable.blocknums(keys).numpy() - expected
        print(
            f"| {shards} | {len(keys) // shards:,} | {np.mean(errors != 0):.2%} "
            f"| {np.mean(abs(errors) > 1):.2%} | {errors.sum() / expected.sum():+.2%} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=5 * NUM_KEYS, help=f"at least {NUM_KEYS}")
    count = parser.parse_args().keys
    if count < NUM_KEYS:
        parser.error(f"--keys is {count}, but the batches need {NUM_KEYS}; use at least that")
    print(f"{count:,} keys, {BLOCKS} blocks of {DIMENSION}, Adagrad.\n")
    print("| widths | IDs | distinct | their blocks | kB | less than whole vectors by | ms |")
    print("|---|" + "--:|" * 6, flush=True)
    rows = []
    for widths in WIDTHS:
        with LocalCluster(workers=1) as cluster, new_process() as process:
            pids = [each.pid for (job, _), each in cluster.processes.items() if job == "ps"]
            rows.append(process.submit(measure_table, cluster.jobs, pids, widths, count).result())
    print("\n| widths | MB at the start | full | peak | bytes for each key | in a checkpoint |")
    print("|---|" + "--:|" * 5, *rows, sep="\n", flush=True)
    with LocalCluster(workers=1) as cluster, new_process() as process:
        process.submit(report_thresholds, cluster.jobs).result()


if __name__ == "__main__":
    main()
