"""A comparison as tables and as a plot."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from rich import box
from rich.console import Console
from rich.table import Column, Table

from tensorflow_bhe._tools.comparison import Comparison
from tensorflow_bhe._tools.methods import FAMILIES, FULL
from tensorflow_bhe._tools.trial import Score

_ONE_SCALE = "* One scale for the whole table, which freeze does not offer, so it cannot win."


def print_report(comparison: Comparison) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    full = comparison.full

    def cells(score: Score) -> list[str]:
        return [
            f"{score.test_auc:.4f}",
            f"{score.test_auc / full.test_auc:.1%}" if full.test_auc else "",
            f"{score.bytes:,.0f}",
            f"{full.bytes / score.bytes:,.1f}x",
        ]

    for budget, results in comparison.results.items():
        size = f"{budget:,} bytes" if isinstance(budget, int) else f"{budget} of the full table"
        figures = ("test AUC", "of full", "bytes", "smaller")
        columns = (Column(name, justify="right", no_wrap=True) for name in figures)
        table = Table("method", *columns, title=f"Frozen, in {size}", box=box.SIMPLE_HEAD)
        table.add_row(FULL, *cells(full))
        for each in sorted(results, key=lambda each: -each.score.test_auc):
            table.add_row(each.method.name, *cells(each.score))
        console.print(table)
        if any(each.recipe.one_scale for each in results):
            console.print(_ONE_SCALE)
        if winner := comparison.winner(budget):
            console.print(f"Best on the validation part: {winner.method.name}")
            console.print(f"    {winner.recipe.code()}\n", soft_wrap=True)
        else:
            console.print("No layer fits; use more memory.\n")


def save_plot(panels: Mapping[str, Comparison], path: str) -> None:
    """Draws AUC against bytes, with a panel for each title."""
    across = min(len(panels), 2)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(1.6 + 4.4 * across, 0.6 + 3.4 * down), layout="constrained")
    legend: dict[str, Artist] = {}
    for place, (title, comparison) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(down, across, place)
        axes.set_title(title, parse_math=False)
        _draw(axes, comparison)
        lines, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, lines, strict=True))
    figure.legend(
        legend.values(),
        legend.keys(),
        loc="outside lower center",
        ncols=4,
        title="A line is a family's best variant; dots are its others",
        frameon=False,
    )
    figure.savefig(path, dpi=110)


def _draw(axes: Axes, comparison: Comparison) -> None:
    full = comparison.full
    axes.axhline(full.test_auc, color="black", linewidth=0.6, linestyle=":")
    axes.plot(full.bytes, full.test_auc, "k*", markersize=11, label=FULL)
    for number, family in enumerate(FAMILIES):
        color, best = f"C{number}", []
        for results in comparison.results.values():
            scores = [each.score for each in results if each.method.family == family]
            points = [(score.bytes, score.test_auc) for score in scores]
            axes.scatter([x for x, _ in points], [y for _, y in points], 7, color, alpha=0.4)
            best += sorted(points, key=lambda point: point[1])[-1:]
        if best:
            sizes, aucs = zip(*sorted(best), strict=True)
            axes.plot(
                sizes, aucs, marker="osD^vPX"[number], color=color, label=family, markersize=5
            )
    axes.set(xscale="log", xlabel="bytes of the frozen embedding", ylabel="test AUC")
    axes.xaxis.set_major_formatter(EngFormatter("B"))
    axes.grid(alpha=0.25)
