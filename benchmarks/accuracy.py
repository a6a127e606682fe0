"""AUC against bytes for each family of small embeddings, as in docs/results/accuracy.md.

It runs the code of `tensorflow-bhe compare` on each file that it is given, and on synthetic data in
which all IDs are equally frequent.
"""

import pickle
from fractions import Fraction
from pathlib import Path

import numpy as np
import real_data

from tensorflow_bhe._tools.comparison import Budget, Comparison, compare
from tensorflow_bhe._tools.examples import Examples
from tensorflow_bhe._tools.methods import FULL, all_methods
from tensorflow_bhe._tools.report import save_plot

WIDTH = 16
BUDGETS: list[Budget] = [Fraction(1, ratio) for ratio in (10, 100, 1000)]
# Of each family that trains small, one or two forms. compression.py has learned codes.
NAMES = (
    "adaptive",
    "dynamic dimension",
    "hashing trick",
    "hashing trick, 1 wide",
    "hashing trick, 1 wide, 8-bit*",
    "multi-hash",
    "multi-hash, 1 wide, 8-bit*",
    "Q-R",
    "binary code, succession, sum",
    "binary code, succession, concat",
)
METHODS = [method for method in all_methods(WIDTH) if method.name in NAMES]
TITLES = real_data.TITLES | {"flat": "Flat (synthetic)"}


def flat_examples(rows: int = 300_000, ids: int = 10_000) -> Examples:
    """Users and items are drawn uniformly, and each adds a bias of its own to the log-odds."""
    random = np.random.default_rng(0)
    columns = random.integers(0, ids, (2, rows))
    logits = np.take_along_axis(random.normal(size=(2, ids)), columns, axis=1).sum(axis=0)
    return Examples.of(columns.tolist(), random.random(rows) < 1 / (1 + np.exp(-logits)))


def print_markdown(panels: dict[str, Comparison]) -> None:
    """A cell has the AUC at each budget, with the best of its column in bold."""
    print(f"| method | {' | '.join(panels)} |\n{'|---' * (len(panels) + 1)}|")
    print(f"| {FULL} | {' | '.join(f'{each.full.test_auc:.4f}' for each in panels.values())} |")

    def figure(comparison: Comparison, budget: Budget, name: str) -> str:
        aucs = {each.method.name: each.score.test_auc for each in comparison.results[budget]}
        if name not in aucs:
            return "-"
        text = f"{aucs[name]:.3f}".lstrip("0")
        return f"**{text}**" if aucs[name] == max(aucs.values()) else text

    for method in METHODS:
        cells = (" ".join(figure(x, at, method.name) for at in BUDGETS) for x in panels.values())
        print(f"| {method.name} | {' | '.join(cells)} |".replace("8-bit*", r"8-bit\*"))


def main() -> None:
    parser = real_data.make_parser(__doc__)
    parser.add_argument("--flat", action="store_true")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("build/accuracy"),
        help="keeps each data set's results, so that they can be run apart (%(default)s)",
    )
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    for name in TITLES:
        if source := getattr(args, name):
            examples = flat_examples() if name == "flat" else real_data.read(name, source)
            comparison = compare(examples, METHODS, BUDGETS, WIDTH, range(args.seeds))
            (args.out / f"{name}.pickle").write_bytes(pickle.dumps(comparison))
    files = {title: args.out / f"{name}.pickle" for name, title in TITLES.items()}
    panels = {title: pickle.loads(x.read_bytes()) for title, x in files.items() if x.exists()}
    if not panels:
        parser.error("name at least one data set")
    print_markdown(panels)
    save_plot(panels, str(args.out / "accuracy.png"))


if __name__ == "__main__":
    main()
