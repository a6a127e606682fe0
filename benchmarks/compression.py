"""What `bhe.compress` keeps of a full table's accuracy, beside other ways to be as small.

It prints the tables of docs/results/compression.md, by the method of docs/results/accuracy.md.
"""

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import real_data
import usual_compression

from tensorflow_bhe._tools.methods import FULL, Recipe, Space, all_methods
from tensorflow_bhe._tools.trial import EMBEDDING, Score, Split, Trial, run_compression, run_trial

WIDTH, RATIOS = 16, (10, 100, 1000)
RECALL_AT, RECALL_PAIRS = 50, 5000


def recall(split: Split, model: keras.Model, numbered: bool) -> float:
    """How often a test pair's item is among its user's first of all items not met in training."""
    ids = split.examples.ids
    first_item, count = ids[:, 1].min(), ids.max() + 1
    every = split.rows if numbered else np.arange(count)
    vectors = np.asarray(model.get_layer(EMBEDDING)(np.c_[every, every]))
    users, items = vectors[:, 0], vectors[first_item:, 1]
    (train, met), (test, liked) = (split.part(part, numbered=False) for part in (0, 2))
    train, test = train[met], test[liked][:RECALL_PAIRS]
    train = train[np.argsort(train[:, 0])]
    hits = 0.0
    for pairs in np.array_split(test, 25):
        for (user, item), scores in zip(pairs, users[pairs[:, 0]] @ items.T, strict=True):
            own = scores[item - first_item]
            begin, end = train[:, 0].searchsorted([user, user + 1])
            scores[train[begin:end, 1] - first_item] = -np.inf
            # Items with equal vectors tie, and then come in a random order.
            above, tied = np.count_nonzero(scores > own), np.count_nonzero(scores == own)
            hits += min(max((RECALL_AT - int(above)) / max(int(tied), 1), 0), 1)
    return hits / len(test)


class Contest:
    """The methods on one split. Each gives its trial, and whether that takes rows for IDs."""

    def __init__(self, split: Split, saved: Path) -> None:
        self.split, self._saved = split, saved
        self.epochs = 10 if split.examples.labels is None else 4
        self.space = Space(WIDTH, split.examples.ids.shape[1], split.full_rows)

    @functools.cached_property
    def full(self) -> Trial:
        if not self._saved.exists():
            run_trial(self.split, self.space.full_table(), WIDTH, self.epochs).model.save(
                self._saved
            )
        model, split = keras.saving.load_model(self._saved), self.split
        aucs = split.auc(model, 1, numbered=True), split.auc(model, 2, numbered=True)
        return Trial(model, Score(*aucs, 4 * WIDTH * split.full_rows))

    def learned(self, memory: int, **options: Any) -> tuple[Trial, bool]:
        return run_compression(self.split, self.full.model, memory, **options), False

    def trained_small(self, memory: int, name: str) -> tuple[Trial, bool]:
        [recipe] = (x.recipe(self.space, memory) for x in all_methods(WIDTH) if x.name == name)
        assert isinstance(recipe, Recipe)
        return run_trial(self.split, recipe, WIDTH, self.epochs), False

    def usual(self, memory: int, tables: Callable[..., Iterable[Any]]) -> tuple[Trial, bool]:
        """The best of `tables` on the validation part."""
        model = keras.models.clone_model(self.full.model)
        model.set_weights(self.full.model.get_weights())
        matrix = model.get_layer(EMBEDDING).embeddings
        counts = np.bincount(self.split.part(0, numbered=True)[0].ravel())

        def validation_auc(candidate: tuple[Any, int]) -> float:
            matrix.assign(candidate[0])
            return self.split.auc(model, 1, numbered=True)

        best = max(tables(matrix.numpy(), counts, memory), key=validation_auc)
        score = Score(validation_auc(best), self.split.auc(model, 2, numbered=True), best[1])
        return Trial(model, score), True


def _rounded(bits: int) -> Any:
    tables = functools.partial(usual_compression.rounded_rows, bits=bits)
    return functools.partial(Contest.usual, tables=tables)


METHODS: dict[str, Callable[[Contest, int], tuple[Trial, bool]]] = {
    "learned codes": Contest.learned,
    "the same, with `max_strays=1`": functools.partial(Contest.learned, max_strays=1),
    "the same, without data": functools.partial(Contest.learned, with_data=False),
    "frequent IDs, Faiss PQ": functools.partial(
        Contest.usual, tables=usual_compression.product_codes
    ),
    "frequent IDs, 4-bit": _rounded(4),
    "adaptive layer": functools.partial(Contest.trained_small, name="adaptive"),
    "hashing trick": functools.partial(Contest.trained_small, name="hashing trick"),
}


def run(split: Split, path: Path, methods: list[str]) -> None:
    """Adds to the results in `path` those that it lacks."""
    results = json.loads(path.read_text()) if path.exists() else {}
    contest = Contest(split, path.with_suffix(".keras"))

    def note(key: str, trial: Trial, numbered: bool) -> None:
        results[key] = {"auc": trial.score.test_auc, "bytes": trial.score.bytes}
        if split.examples.labels is None:
            results[key]["recall"] = recall(split, trial.model, numbered)
        path.write_text(json.dumps(results))
        print(path.stem, key, results[key], flush=True)

    if FULL not in results:
        note(FULL, contest.full, True)
    for name in methods:
        for ratio in RATIOS:
            if (key := f"{name} at {ratio}") not in results:
                memory = results[FULL]["bytes"] // ratio
                note(key, *METHODS[name](contest, memory))
                assert results[key]["bytes"] <= memory


def print_table(title: str, runs: dict[str, list[Any]], field: str, figure: Any) -> None:
    """`figure` takes a method's mean of `field` over the seeds, and the full table's."""
    runs = {name: seeds for name, seeds in runs.items() if field in seeds[0][FULL]}
    if not runs:
        return

    def mean(seeds: list[Any], key: str) -> float:
        return float(np.mean([each[key][field] for each in seeds]))

    print(f"\n{title}\n\n| method | {' | '.join(runs)} |\n{'|---' * (len(runs) + 1)}|")
    print(f"| {FULL} | {' | '.join(f'{mean(x, FULL):.4f}' for x in runs.values())} |")
    for name in METHODS:
        cells = (
            " / ".join(
                f"{100 * figure(mean(x, f'{name} at {r}'), mean(x, FULL)):.1f}" for r in RATIOS
            )
            if all(f"{name} at {r}" in each for each in x for r in RATIOS)
            else ""
            for x in runs.values()
        )
        print(f"| {name} | {' | '.join(cells)} |")


def main() -> None:
    parser = real_data.make_parser(__doc__)
    about = "keeps each result, so that a run can be resumed (%(default)s)"
    parser.add_argument("--out", type=Path, default=Path("build/compression"), help=about)
    parser.add_argument("--methods", type=int, nargs="*", help="by their numbers, from 0 up")
    args = parser.parse_args()
    methods = [x for n, x in enumerate(METHODS) if args.methods is None or n in args.methods]
    args.out.mkdir(parents=True, exist_ok=True)
    runs = {}
    for name, title in real_data.TITLES.items():
        if source := getattr(args, name):
            examples = real_data.read(name, source)
            paths = [args.out / f"{name}_{seed}.json" for seed in range(args.seeds)]
            for seed, path in enumerate(paths):
                run(Split(examples, seed), path, methods)
            runs[title] = [json.loads(path.read_text()) for path in paths]
    if not runs:
        parser.error("name at least one data set")
    print_table("Share of the AUC", runs, "auc", lambda auc, full: auc / full)
    print_table("Share above 0.5", runs, "auc", lambda auc, full: (auc - 0.5) / (full - 0.5))
    print_table(f"Share of recall@{RECALL_AT}", runs, "recall", lambda own, full: own / full)


if __name__ == "__main__":
    main()
