"""The examples to compare on, from a CSV or Parquet file."""

import glob
import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._tools.files import InputError, require_file

MIN_ROWS, MAX_ROWS = 100, 10_000_000
# Only the separator is guessed, since a wrong guess of quotes or comments loses rows unseen.
_CSV: dict[str, Any] = {"quotechar": '"', "escapechar": '"', "comment": ""}
_CSV |= {"all_varchar": True, "header": False, "hive_partitioning": False}
# Padding, which needs a single thread, lets titles and blank lines be short.
_CSV |= {"null_padding": True, "parallel": False}
_TOP_ROWS = 50  # The header is among them.
_GAPS = {"", "nan", "NaN"}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Examples:
    # [examples, columns]. The IDs are numbered from 0, and no two columns share a number.
    ids: NDArray[np.int64]
    # Without labels, every example is a positive one, and the task is to rank.
    labels: NDArray[np.bool_] | None

    @classmethod
    def of(
        cls, columns: Sequence[Sequence[object]], labels: NDArray[np.bool_] | None
    ) -> "Examples":
        numbers: dict[tuple[int, object], int] = {}
        ids = [
            [numbers.setdefault((place, each), len(numbers)) for each in column]
            for place, column in enumerate(columns)
        ]
        return cls(np.array(ids, np.int64).T, labels)


def read_examples(path: str, id_columns: Sequence[str], label: str | None) -> Examples:
    """`label` is a column with two values, or a column and a bar, as in `"rating>=4"`."""
    rule = re.fullmatch(r"(.+?)(>=|<=|>|<)([^<>]*)", label or "")
    if rule and rule[1].endswith("="):
        raise InputError(f"the label {label} has no known sign; use >=, >, <= or <")
    label_column = [rule[1] if rule else label] if label is not None else []
    names = [*id_columns, *label_column]
    row_numbers, columns = _read_columns(path, names)
    for name, column in zip(names, columns, strict=True):
        for gap in _GAPS & set(column):
            raise InputError(
                f"data row {row_numbers[column.index(gap)]} has no {name}; fill it in or drop it"
            )
    labels = None
    if rule:
        labels = _compare(columns.pop(), row_numbers, *rule.groups())
    elif label is not None:
        labels = _two_classes(columns.pop(), label)
    if len(row_numbers) < MIN_ROWS:
        raise InputError(f"{path} has {len(row_numbers)} data rows; use at least {MIN_ROWS}")
    return Examples.of(columns, labels)


def _read_columns(path: str, names: Sequence[str]) -> tuple[list[int], list[list[str]]]:
    """The numbers of the rows that are not blank, and those rows of the named columns, as text."""
    require_file(path)
    if Path(path).stat().st_size == 0:
        raise InputError(f"{path} is empty")
    pattern = glob.escape(str(Path(path).resolve()))
    try:
        if Path(path).suffix.lower() in (".parquet", ".pq"):
            table, start = duckdb.read_parquet(pattern, hive_partitioning=False), 0
            _, places, unnamed = _find_header([table.columns], names, path)
        else:
            table = duckdb.read_csv(pattern, **_CSV)
            start, places, unnamed = _find_header(table.limit(_TOP_ROWS).fetchall(), names, path)
        # By position, so that no name is read as SQL.
        cells = ", ".join(f"coalesce(CAST(#{k} AS VARCHAR), '')" for k in (*places, *unnamed))
        rows = table.project(cells).limit(MAX_ROWS + 1, start)
        if rows.shape[0] > MAX_ROWS:
            raise InputError(f"{path} has over {MAX_ROWS:,} rows; compare on a sample of it")
        columns = [[cell.strip() for cell in each] for each in rows.fetchnumpy().values()]
    except duckdb.Error as error:
        cause = str(error).split("Possible")[0].split("The search space")[0].strip()[:600]
        raise InputError(
            f"cannot read {path}: {cause}\nUse .parquet, or CSV in UTF-8 with one kind of line "
            "end and closed quotes"
        ) from None
    while len(columns) > len(places):
        if extra := next(((k, cell) for k, cell in enumerate(columns.pop(), 1) if cell), None):
            raise InputError(
                f"data row {extra[0]} has {extra[1]!r} beyond the header's last column; name that "
                "column, or put quotes around cells that hold the separator"
            )
    kept = [number for number, row in enumerate(zip(*columns, strict=True)) if any(row)]
    return [number + 1 for number in kept], [[each[k] for k in kept] for each in columns]


def _find_header(
    top: Sequence[Sequence[str | None]], names: Sequence[str], path: str
) -> tuple[int, list[int], range]:
    """The rows to skip, and the places, from 1, of the named columns and those past the header."""
    wanted = [name.strip().casefold() for name in names]
    if len(set(wanted)) < len(wanted):
        raise InputError(f"a column is named twice in {list(names)}; name each once")
    rows = [[(cell or "").strip().casefold() for cell in row] for row in top]
    if not rows:
        raise InputError(f"{path} is empty")
    best = max(rows, key=lambda row: (len(set(wanted) & set(row)), len(row) - row.count("")))
    number = rows.index(best)
    for name, folded in zip(names, wanted, strict=True):
        if best.count(folded) != 1:
            header = ", ".join(repr(cell) for cell in top[number] if cell)
            count = "more than one" if folded in best else "no"
            raise InputError(f"{path} has {count} column {name.strip()!r}; its header has {header}")
    last = max(place for place, cell in enumerate(best, 1) if cell)
    return number + 1, [best.index(name) + 1 for name in wanted], range(last + 1, len(best) + 1)


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _compare(
    cells: list[str], row_numbers: list[int], name: str, sign: str, bar: str
) -> NDArray[np.bool_]:
    if not math.isfinite(_as_number(bar)):
        raise InputError(f"the label compares {name} with {bar!r}; use a number")
    values = np.array([_as_number(cell) for cell in cells])
    if len(wrong := np.flatnonzero(~np.isfinite(values))):
        raise InputError(
            f"data row {row_numbers[wrong[0]]} has {name} = {cells[wrong[0]]!r}; use a plain "
            "number, such as 4.5"
        )
    labels: NDArray[np.bool_] = _COMPARISONS[sign](values, float(bar))
    if len(set(labels)) == 1:
        raise InputError(
            f"the label {name}{sign}{bar} has one class, as {name} runs from {values.min():g} to "
            f"{values.max():g}; use a bar that divides the rows"
        )
    return labels


def _two_classes(cells: list[str], name: str) -> NDArray[np.bool_]:
    def meaning(cell: str) -> tuple[float, str]:
        number = _as_number(cell)
        return (number, "") if math.isfinite(number) else (math.inf, cell.casefold())

    meanings = {cell: meaning(cell) for cell in dict.fromkeys(cells)}
    classes = sorted(set(meanings.values()))
    if len(classes) == 1:
        raise InputError(
            f"the label {name} has one class, {cells[0]!r}; add rows of the other class, or use "
            "--ranking if all rows are positive"
        )
    if len(classes) > 2:
        raise InputError(
            f"the label {name} has {len(classes):,} values, such as {list(meanings)[:5]}; use a "
            f"column with two, or give a bar in quotes, as in --label '{name}>=4'"
        )
    # Of 0 and 1, false and true, or no and yes, the later is the positive class.
    return np.array([meanings[cell] == classes[-1] for cell in cells], bool)
