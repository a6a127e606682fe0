"""Compresses saved models, looks inside them, and compares embeddings on your own data."""

import argparse
import os
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path

import keras

from tensorflow_bhe._compress.compress import compress
from tensorflow_bhe._compress.report import Report
from tensorflow_bhe._compress.skill import harm_to_vectors, warn_of
from tensorflow_bhe._inputs.arguments import as_bytes
from tensorflow_bhe._learned.budget import as_budget
from tensorflow_bhe._learned.encode import as_strays
from tensorflow_bhe._ops.native import core
from tensorflow_bhe._tools import tables
from tensorflow_bhe._tools.files import InputError, load_model, require
from tensorflow_bhe._tools.inspection import print_summaries, summarize
from tensorflow_bhe._tools.methods import FAMILIES, all_methods
from tensorflow_bhe._tools.outputs import bytes_in, check_output, write

# The options of compress that suit only one kind of input, each with its name among the arguments.
_FOR_TABLES = {"--tensor": "tensor", "--keys": "keys", "--counts": "counts"}
_FOR_MODELS = {
    "--layers": "layers",
    "--keep-vocabularies": "keep_vocabularies",
    "--import": "modules",
}


def _share(text: str) -> float:
    try:
        return as_strays(float(Fraction(text)))
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"{text!r} is no share from 1/65536 to 1") from None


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

    about = "shrink a trained model's embeddings, or a bare table, to a budget, with learned codes"
    shrink = commands.add_parser("compress", help=about, description=about)
    _add_model(shrink, "a .keras file, or a matrix in a .npy or .safetensors file")
    add = shrink.add_argument
    add("--memory", type=_budget, required=True, help="a size such as 64MB, or a share: 1/100")
    add("-o", "--output", required=True, help="a .keras, .onnx or .tflite file, or a folder")
    add("--layers", metavar="A,B", help="the names of the embeddings to compress (all)")
    add("--keep-vocabularies", action="store_true", help="leave every lookup in the model")
    about = "the share of unseen IDs that may read another ID's vector (1/16)"
    add("--max-strays", type=_share, default=1 / 16, metavar="SHARE", help=about)
    add("--tensor", metavar="NAME", help="the matrix, if a .safetensors file has several")
    add("--keys", help="each row's ID: a .npy file, or the name of a tensor (the row's number)")
    add("--counts", help="how often each row is read: a .npy file, or the name of a tensor")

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
    source, output, is_table = Path(args.model), Path(args.output), tables.is_table(args.model)
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"{output} is the model itself, which would be lost; use another name")
    check_output(output)
    for option, name in (_FOR_MODELS if is_table else _FOR_TABLES).items():
        if getattr(args, name):
            kind = "a .keras file" if is_table else "a .npy or .safetensors file"
            raise InputError(f"{option} is for {kind}, which {source} is not; drop it")
    try:
        write(small := (_small_table if is_table else _small_model)(args), output)
    except (OSError, TypeError, ValueError) as error:
        raise InputError(str(error).replace("layers=", "--layers")) from None
    print(f"{output} takes {bytes_in(output):,} bytes, and {source} {bytes_in(source):,}.")
    inputs = getattr(small, "inputs", None) or ()
    if output.suffix in (".onnx", ".tflite") and any(each.dtype == "string" for each in inputs):
        print("In place of each string it takes the string's 64-bit FarmHash fingerprint.")


def _small_model(args: argparse.Namespace) -> keras.Layer:
    if not args.model.endswith(".keras"):
        raise InputError(f"{args.model} is no .keras, .npy or .safetensors file; save it as one")
    model = load_model(args.model, args.modules, compiled=True)
    if not (args.output.endswith(".keras") or getattr(model, "inputs", None)):
        raise InputError(
            f"{args.model} does not say what types its inputs have, so it cannot be exported here; "
            "write a .keras file, and call its export() with an input_signature"
        )
    layers = None if args.layers is None else [name.strip() for name in args.layers.split(",")]
    target = "portable" if args.output.endswith((".onnx", ".tflite")) else "tensorflow"
    return compress(
        model,
        args.memory,
        max_strays=args.max_strays,
        keep_vocabularies=args.keep_vocabularies,
        target=target,
        layers=layers,
    )


def _small_table(args: argparse.Namespace) -> keras.Model:
    small = tables.compressed_table(
        args.model, args.memory, args.tensor, args.keys, args.counts, args.max_strays
    )
    layer = small.layers[-1]
    Report(2).layers([(layer.name, 4 * layer.stats()["keys"] * layer.output_dim, layer)])
    warn_of(harm_to_vectors(layer.stats()["error"]), small, f"--memory {args.memory}")
    return small


def _compare(args: argparse.Namespace) -> None:
    require("duckdb", "matplotlib")
    from tensorflow_bhe._tools.comparison import compare
    from tensorflow_bhe._tools.examples import read_examples
    from tensorflow_bhe._tools.report import print_report, save_plot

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
