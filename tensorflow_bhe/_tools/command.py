"""Compares embeddings on your own data, and looks inside saved models."""

import argparse
import logging
import os
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

from tensorflow_bhe._inputs.arguments import as_bytes
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._tools.methods import FAMILIES, all_methods

_NEEDS = ("duckdb", "matplotlib", "rich")


def _up_to(highest: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and 1 <= int(text) <= highest):
            raise argparse.ArgumentTypeError(f"{text!r} is impossible; use 1 to {highest:,}")
        return int(text)

    return parse


def _budgets(text: str) -> list[int | Fraction]:
    if number := re.search(r"(?<![/\d])\d+,\d+(?![/\d])", text):
        raise argparse.ArgumentTypeError(
            f"{number[0]} may be one number or two; write it without a comma, as in 1500 or 1.5KB, "
            "or give each size a unit, as in 1000B,600B"
        )
    budgets: list[int | Fraction] = []
    for each in text.split(","):
        try:
            budgets.append(Fraction(each) if "/" in each else as_bytes(each))
        except (ValueError, ZeroDivisionError):
            budgets.append(0)
        if budgets[-1] <= 0:
            raise argparse.ArgumentTypeError(
                f"{each!r} is not a budget; use sizes such as 64KB, or shares of a full table such "
                "as 1/100"
            )
    return list(dict.fromkeys(budgets))


def _families(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if unknown := [name for name in names if name not in FAMILIES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is unknown; use {','.join(FAMILIES)}")
    return names


def _plot_path(text: str) -> str:
    path = Path(text)
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text} is no picture; use a .png, .svg or .pdf file")
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {text}; use a file in a writable folder")
    return text


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensorflow-bhe", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    about = "train one small model on each embedding at equal bytes, and name the best"
    compare = commands.add_parser("compare", help=about, description=about)
    add = compare.add_argument
    add("file", help="CSV with a header, which may be gzipped, or .parquet")
    add("--ids", required=True, metavar="A,B", help="the columns of IDs")
    task = compare.add_mutually_exclusive_group(required=True).add_argument
    task("--label", help="a column with two values, or one with a bar, as in 'rating>=4'")
    task("--ranking", action="store_true", help="all rows are positive; the last ID is the item")
    add(
        "--memory",
        type=_budgets,
        default="1/10,1/100,1/1000",
        help="sizes such as 64KB, or shares of a full table (%(default)s)",
    )
    add("--methods", type=_families, default=",".join(FAMILIES), help="(%(default)s)")
    add("--width", type=_up_to(core.MAX_TABLE_WIDTH), default=16, help="of the vectors (16)")
    add("--epochs", type=_up_to(1000), help="(4, or 10 with --ranking)")
    add("--seeds", type=_up_to(100), default=1, help="how many splits to average over (1)")
    add("--plot", type=_plot_path, default="compare.png", help="where to draw (%(default)s)")

    about = "print each embedding's keys, widths, bytes and compression"
    add = commands.add_parser("inspect", help=about, description=about).add_argument
    add("model", help="a .keras file, frozen or not")
    add(
        "--distinct-ids", type=_up_to(2**63), metavar="N", help="how many IDs each embedding serves"
    )
    add(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that registers the model's own classes",
    )
    return parser


def _compare(args: argparse.Namespace) -> None:
    from tensorflow_bhe._tools.comparison import compare
    from tensorflow_bhe._tools.examples import InputError, read_examples
    from tensorflow_bhe._tools.report import print_report, save_plot

    # TensorFlow takes many short trainings for needless retracing, and warns.
    logging.getLogger("tensorflow").addFilter(lambda note: "retracing" not in note.getMessage())
    columns = args.ids.split(",")
    if args.ranking and len(columns) < 2:
        raise InputError(f"--ids is {args.ids}, but --ranking needs a user's column and an item's")
    examples = read_examples(args.file, columns, args.label)
    positive = "" if examples.labels is None else f", {examples.labels.mean():.1%} positive"
    print(f"{len(examples.ids):,} rows, {examples.ids.max() + 1:,} distinct IDs{positive}\n")
    methods = [method for method in all_methods(args.width) if method.family in args.methods]
    comparison = compare(examples, methods, args.memory, args.width, range(args.seeds), args.epochs)
    print_report(comparison)
    save_plot({Path(args.file).name: comparison}, args.plot)
    print(f"The plot is in {args.plot}")


def _inspect(args: argparse.Namespace) -> None:
    from tensorflow_bhe._tools.inspection import load_model, print_summaries, summarize

    if summaries := list(summarize(load_model(args.model, args.modules))):
        print_summaries(summaries, args.distinct_ids)
    else:
        print(f"{args.model} has no embedding.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _make_parser()
    args = parser.parse_args(arguments)
    if missing := [name for name in _NEEDS if find_spec(name) is None]:
        fix = "pip install 'tensorflow-bhe[tools]'"
        parser.exit(2, f"{parser.prog}: error: this needs {', '.join(missing)}; run {fix}\n")
    from tensorflow_bhe._tools.examples import InputError

    try:
        (_compare if args.command == "compare" else _inspect)(args)
    except InputError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)
