"""Compresses saved models, looks inside them, and compares embeddings on your own data."""

import argparse
import logging
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from fractions import Fraction
from importlib.util import find_spec
from pathlib import Path

import keras

from tensorflow_bhe._compress.compress import compress
from tensorflow_bhe._inputs.arguments import as_bytes
from tensorflow_bhe._learned.budget import as_budget
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._tools.files import InputError, load_model
from tensorflow_bhe._tools.inspection import print_summaries, summarize
from tensorflow_bhe._tools.methods import FAMILIES, all_methods

_COMPARE_NEEDS = ("duckdb", "matplotlib")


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


def _character(**words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in words and not (len(text) == 1 and text.isascii()):
            raise argparse.ArgumentTypeError(
                f"{text!r} is not one ASCII character; use one, or {' or '.join(words)}"
            )
        return words.get(text, text)

    return parse


def _budget(text: str) -> str:
    try:
        as_budget(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text


def _writable(text: str) -> str:
    path = Path(text)
    if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
        raise argparse.ArgumentTypeError(f"cannot write {text}; use a file in a writable folder")
    return text


def _plot_path(text: str) -> str:
    if Path(text).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise argparse.ArgumentTypeError(f"{text} is no picture; use a .png, .svg or .pdf file")
    return _writable(text)


def _model_path(text: str) -> str:
    if not text.endswith(".keras"):
        raise argparse.ArgumentTypeError(f"{text} is no .keras file; use a name that ends so")
    return _writable(text)


def _add_model(parser: argparse.ArgumentParser, about: str) -> None:
    parser.add_argument("model", help=about)
    parser.add_argument(
        "--import",
        dest="modules",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module that registers the model's own classes",
    )


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensorflow-bhe", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    about = "shrink a trained model's embeddings to a budget, with learned codes"
    shrink = commands.add_parser("compress", help=about, description=about)
    _add_model(shrink, "a .keras file")
    add = shrink.add_argument
    add("--memory", type=_budget, required=True, help="a size such as 64MB, or a share: 1/100")
    add("-o", "--output", type=_model_path, required=True, help="the .keras file to write")
    add("--layers", metavar="A,B", help="the names of the embeddings to compress (all)")
    add("--keep-vocabularies", action="store_true", help="leave every lookup in the model")

    about = "train one small model on each embedding at equal bytes, and name the best"
    compare = commands.add_parser("compare", help=about, description=about)
    add = compare.add_argument
    add("file", help="CSV with a header, which may be gzipped, or .parquet")
    add("--ids", required=True, metavar="A,B", help="the columns of IDs, or patterns: 'C*'")
    task = compare.add_mutually_exclusive_group(required=True).add_argument
    task("--label", help="a column with two values, or one with a bar, as in 'rating>=4'")
    task("--ranking", action="store_true", help="all rows are positive; the last ID is the item")
    add("--time", metavar="COLUMN", help="train on the early rows and test on the late (at random)")
    add("--sep", type=_character(**{"tab": "\t", r"\t": "\t"}), help="a character, or tab")
    add("--quote", type=_character(none=""), help='a character, or none (", or none with tabs)')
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
    inspect = commands.add_parser("inspect", help=about, description=about)
    _add_model(inspect, "a .keras file, frozen or not")
    inspect.add_argument(
        "--distinct-ids", type=_up_to(2**63), metavar="N", help="how many IDs each embedding serves"
    )
    return parser


def _compress(args: argparse.Namespace) -> None:
    source, output = Path(args.model), Path(args.output)
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"{output} is the model itself, which would be lost; use another name")
    model = load_model(args.model, args.modules, compiled=True)
    layers = None if args.layers is None else [name.strip() for name in args.layers.split(",")]
    try:
        small = compress(
            model, args.memory, keep_vocabularies=args.keep_vocabularies, layers=layers
        )
        # A failed save must not leave half a file.
        with tempfile.TemporaryDirectory(dir=output.parent) as folder:
            keras.saving.save_model(small, whole := Path(folder, "small.keras"))
            whole.replace(output)
    except (OSError, ValueError) as error:
        raise InputError(str(error).replace("layers=", "--layers")) from None
    print(
        f"{output} takes {output.stat().st_size:,} bytes, and {source} {source.stat().st_size:,}."
    )


def _compare(args: argparse.Namespace) -> None:
    if missing := [name for name in _COMPARE_NEEDS if find_spec(name) is None]:
        raise InputError(f"this needs {', '.join(missing)}; run pip install {' '.join(missing)}")
    from tensorflow_bhe._tools.comparison import compare
    from tensorflow_bhe._tools.examples import read_examples
    from tensorflow_bhe._tools.report import print_report, save_plot

    # TensorFlow takes many short trainings for needless retracing, and warns.
    logging.getLogger("tensorflow").addFilter(lambda note: "retracing" not in note.getMessage())
    columns = args.ids.split(",")
    examples = read_examples(args.file, columns, args.label, args.time, args.sep, args.quote)
    if args.ranking and examples.ids.shape[1] < 2:
        raise InputError(f"--ids is {args.ids}, but --ranking needs a user's column and an item's")
    positive = "" if examples.labels is None else f", {examples.labels.mean():.1%} positive"
    print(f"{len(examples.ids):,} rows, {examples.ids.max() + 1:,} distinct IDs{positive}")
    print(*examples.notes, "", sep="\n")
    methods = [method for method in all_methods(args.width) if method.family in args.methods]
    comparison = compare(examples, methods, args.memory, args.width, range(args.seeds), args.epochs)
    print_report(comparison)
    save_plot({Path(args.file).name: comparison}, args.plot)
    print(f"The plot is in {args.plot}")


def _inspect(args: argparse.Namespace) -> None:
    if summaries := list(summarize(load_model(args.model, args.modules))):
        print_summaries(summaries, args.distinct_ids)
    else:
        print(f"{args.model} has no embedding.")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _make_parser()
    args = parser.parse_args(arguments)
    try:
        {"compress": _compress, "compare": _compare, "inspect": _inspect}[args.command](args)
    except InputError as error:
        parser.exit(2, f"{parser.prog}: error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)
