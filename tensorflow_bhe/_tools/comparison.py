"""Every method at every budget, on the same splits."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from fractions import Fraction

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tensorflow_bhe._compat.tf_internals import retracing_allowed
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._tools.examples import Examples
from tensorflow_bhe._tools.files import InputError
from tensorflow_bhe._tools.methods import FULL, Compression, Method, Recipe, Space
from tensorflow_bhe._tools.trial import Score, Split, Trial, run_compression, run_trial

# Bytes, or a share of the full table's.
Budget = int | Fraction
_FEW_TESTED = 2000


@dataclass(frozen=True)
class Result:
    method: Method
    recipe: Recipe | Compression  # That of the first seed.
    score: Score  # The mean over the seeds.


@dataclass(frozen=True)
class Comparison:
    full: Score
    # A method that cannot be so small has no result.
    results: dict[Budget, list[Result]]

    def winner(self, budget: Budget) -> Result | None:
        """The best on the validation part, of those that fit and that `freeze` can make."""
        limit = _bytes(budget, self.full.bytes)
        eligible = [
            each
            for each in self.results[budget]
            if not each.recipe.one_scale and each.score.bytes <= limit
        ]
        return max(eligible, key=lambda each: each.score.validation_auc, default=None)


def _bytes(budget: Budget, full_bytes: float) -> float:
    return budget if isinstance(budget, int) else budget * full_bytes


def compare(
    examples: Examples,
    methods: Sequence[Method],
    budgets: Sequence[Budget],
    width: int = 16,
    seeds: Sequence[int] = (0,),
    epochs: int | None = None,
) -> Comparison:
    epochs = epochs or (10 if examples.labels is None else 4)
    splits = [Split(examples, seed) for seed in seeds]
    spaces = [Space(width, examples.ids.shape[1], split.full_rows) for split in splits]
    full_bytes = [4 * width * space.full_rows for space in spaces]
    if full_bytes[0] > core.MAX_MEMORY:
        raise InputError(
            f"a full table would take {full_bytes[0]:,} bytes, over the limit of "
            f"{core.MAX_MEMORY:,}; use fewer rows or a smaller --width"
        )
    plan = []
    for budget in budgets:
        if _bytes(budget, full_bytes[0]) > full_bytes[0]:
            raise InputError(
                f"a full table of these IDs takes only {full_bytes[0]:,} bytes, so --memory "
                f"{budget} saves nothing; use less, or a share such as 1/100"
            )
        for method in methods:
            sizes = (int(_bytes(budget, each)) for each in full_bytes)
            recipes = [recipe for recipe in map(method.recipe, spaces, sizes) if recipe]
            if len(recipes) == len(splits):
                plan.append((budget, method, recipes))
    if not plan:
        raise InputError(f"no method fits in --memory {budgets[0]}; use more")

    console = Console(stderr=True, markup=False, highlight=False)
    if (tested := len(examples.ids) // 10) < _FEW_TESTED:
        console.print(f"Only {tested} rows are left to test on, so differences may be chance.")
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with retracing_allowed(), Progress(*columns, console=console, transient=True) as progress:
        task = progress.add_task("", total=(len(plan) + 1) * len(splits))

        fulls: dict[Split, Trial] = {}

        def run(split: Split, recipe: Recipe | Compression) -> Trial:
            if isinstance(recipe, Compression):
                return run_compression(split, fulls[split].model, recipe.memory)
            trial = run_trial(split, recipe, width, epochs)
            fulls.setdefault(split, trial)  # The full table comes first.
            return trial

        def mean_score(name: str, recipes: Sequence[Recipe | Compression]) -> Score:
            progress.update(task, description=name)
            scores = []
            for split, recipe in zip(splits, recipes, strict=True):
                scores.append(astuple(run(split, recipe).score))
                progress.advance(task)
            score = Score(*np.mean(scores, axis=0).tolist())
            if not console.is_terminal:  # Where the bar is not shown.
                [state] = progress.tasks
                console.print(f"{state.percentage:3.0f}%  {name}: AUC {score.test_auc:.4f}")
            return score

        comparison = Comparison(
            mean_score(FULL, [space.full_table() for space in spaces]),
            {budget: [] for budget in budgets},
        )
        for budget, method, recipes in plan:
            score = mean_score(f"{method.name} at {budget}", recipes)
            comparison.results[budget].append(Result(method, recipes[0], score))
    return comparison
