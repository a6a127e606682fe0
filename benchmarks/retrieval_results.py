"""The recall and NDCG that `bhe.compress` keeps, beside what a user could do in the same bytes.

It prints the tables of retrieval in docs/results/compression.md, and draws their plot.
"""

import argparse
import functools
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import matplotlib.pyplot as plt
import numpy as np
import usual_compression
from retrievers import WIDTH, Pairs, Sequences

import tensorflow_bhe as bhe

RATIOS, FULL = (10, 30, 100), "full tables"


class Contest:
    """The methods on one trained model. Each gives a model whose tables fit in 1/`ratio`."""

    def __init__(self, task: Pairs | Sequences, saved: Path) -> None:
        """The model's weights are `saved`, so that a run can be resumed."""
        self.task, self.seed = task, 0
        keras.utils.set_random_seed(0)
        self.full = task.model()
        if saved.exists():
            self.full.set_weights(list(np.load(saved).values()))
        else:
            task.fit(self.full)
            np.savez(saved, *self.full.get_weights())

    def _tables(self, model: keras.Model) -> list[keras.Layer]:
        return [model.users, model.items] if isinstance(self.task, Pairs) else [model.items]

    def _compressed(self, model: keras.Model, ratio: int, data: Any) -> keras.Model:
        memory = sum(4 * table.count_params() for table in self._tables(self.full)) // ratio
        small = bhe.compress(model, memory, data, seed=self.seed, verbose=0)
        weights = {id(x): x for table in self._tables(small) for x in table.weights}
        assert sum(weight.numpy().nbytes for weight in weights.values()) <= memory
        return small

    def learned(self, ratio: int) -> keras.Model:
        return self._compressed(self.full, ratio, self.task.data)

    def without_data(self, ratio: int) -> keras.Model:
        return self._compressed(self.full, ratio, None)

    def in_batch(self, ratio: int) -> keras.Model:
        assert isinstance(self.task, Pairs)
        model = self.task.model(retrieves=False)
        model.set_weights(self.full.get_weights())
        return self._compressed(model, ratio, self.task.data)

    @functools.cached_property
    def _adaptive(self) -> keras.Model:
        assert isinstance(self.task, Pairs)
        tables = [bhe.layers.AdaptiveEmbedding(WIDTH, size * WIDTH) for size in self.task.sizes]
        keras.utils.set_random_seed(self.seed)
        self.task.fit(model := self.task.model(False, tables))
        return model

    def adaptive(self, ratio: int) -> keras.Model:
        return self._compressed(self._adaptive, ratio, self.task.data)

    def usual(self, ratio: int, candidates: Callable[..., Any]) -> keras.Model:
        """The best of `candidates` by the test metric itself, which flatters them."""
        tables = [table.embeddings.numpy() for table in self._tables(self.full)]
        # The tables share one quantizer, and a user's row is never dropped.
        whole, model = np.vstack(tables), self.task.model()
        counts = np.bincount(self.task.data[1].ravel(), minlength=len(tables[-1]))
        counts = np.r_[np.full(len(whole) - len(counts), counts.max() + 1), counts]
        model.set_weights(self.full.get_weights())

        def assign(read: Any) -> float:
            for table, rows in zip(
                self._tables(model), np.split(read, [len(tables[0])]), strict=False
            ):
                table.embeddings.assign(rows)
            return self.task.metrics(model)[0]

        assign(max(candidates(whole, counts, whole.nbytes // ratio), key=assign))
        return model


METHODS: dict[str, Callable[[Contest, int], keras.Model]] = {
    "learned codes": Contest.learned,
    "the same, with only an in-batch softmax": Contest.in_batch,
    "the same, without data": Contest.without_data,
    "adaptive layers at 1/4, then learned codes": Contest.adaptive,
    "the best of Faiss": functools.partial(Contest.usual, candidates=usual_compression.faiss_codes),
    "rounding": functools.partial(Contest.usual, candidates=usual_compression.rounded_tables),
}
_ONLY_FOR_PAIRS = Contest.in_batch, Contest.adaptive


def run(contest: Contest, path: Path, methods: list[str]) -> None:
    """Adds to the results in `path` those that it lacks."""
    results = json.loads(path.read_text()) if path.exists() else {}
    results[FULL] = results.get(FULL) or contest.task.metrics(contest.full)
    for name in methods:
        for ratio in RATIOS:
            suits = isinstance(contest.task, Pairs) or METHODS[name] not in _ONLY_FOR_PAIRS
            if suits and (key := f"{name} at {ratio}") not in results:
                start = time.perf_counter()
                model = METHODS[name](contest, ratio)
                results[key] = *contest.task.metrics(model), time.perf_counter() - start
                path.write_text(json.dumps(results))
                print(
                    path.stem,
                    key,
                    np.divide(results[key][:2], results[FULL]),
                    results[key][2],
                    flush=True,
                )


def report(title: str, runs: list[Any], metric: int, axes: Any) -> None:
    full = np.mean([run[FULL] for run in runs], 0)
    print(f"\n{title}: recall {full[0]:.4f}, NDCG {full[1]:.4f}\n")
    print(f"| method | seeds | {' | '.join(f'1/{x}' for x in RATIOS)} |\n|---|{'--:|' * 4}")
    for name in METHODS:
        if done := [run for run in runs if all(f"{name} at {x}" in run for x in RATIOS)]:
            own = np.mean([[run[f"{name} at {x}"][:2] for x in RATIOS] for run in done], 0)
            shares = 100 * own / np.mean([run[FULL] for run in done], 0)
            print(
                f"| {name} | {len(done)} | {' | '.join(f'{a:.1f} / {b:.1f}' for a, b in shares)} |"
            )
            axes.plot(
                RATIOS, shares[:, metric], "o-", label=name, color=f"C{list(METHODS).index(name)}"
            )
    axes.set(title=title, xscale="log", xlabel="bytes of the tables", ylim=(0, 105))
    axes.set_ylabel(f"{('recall@20', 'NDCG@10')[metric]}, % of the full model's")
    axes.set_xticks(RATIOS, [f"1/{ratio}" for ratio in RATIOS])
    axes.minorticks_off()
    axes.grid(alpha=0.3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=Path, help="a CSV file of users and items, as Gowalla's")
    parser.add_argument("--sequences", type=Path, help="one with positions, as MovieLens-1M's")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--methods", type=int, nargs="*", help="by their numbers, from 0 up")
    parser.add_argument("--out", type=Path, default=Path("build/retrieval"))
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    methods = [x for n, x in enumerate(METHODS) if args.methods is None or n in args.methods]
    tasks: list[tuple[str, Pairs | Sequences]] = []
    tasks += [("Two towers", Pairs.read(args.pairs))] if args.pairs else []
    tasks += [("Next item", Sequences.read(args.sequences))] if args.sequences else []
    if not tasks:
        parser.error("name at least one file")
    figure, all_axes = plt.subplots(
        1, len(tasks), figsize=(10, 4.6), layout="constrained", squeeze=False
    )
    for (title, task), axes in zip(tasks, all_axes[0], strict=True):
        stems = [args.out / f"{type(task).__name__.lower()}_{x}" for x in range(args.seeds)]
        contest = Contest(task, Path(f"{stems[0]}_full.npz"))
        for seed, stem in enumerate(stems):
            contest.seed = seed
            run(contest, stem.with_suffix(".json"), methods)
        runs = [json.loads(stem.with_suffix(".json").read_text()) for stem in stems]
        report(title, runs, int(isinstance(task, Sequences)), axes)
    figure.legend(*all_axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(args.out / "retrieval.png", dpi=90)


if __name__ == "__main__":
    main()
