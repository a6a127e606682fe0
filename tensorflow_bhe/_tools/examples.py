"""The examples to compare on: what a file's columns mean as IDs, labels and times."""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import duckdb
import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._tools.columns import Columns, fold
from tensorflow_bhe._tools.files import InputError

MIN_ROWS = 100
_GAPS = {"", "nan", "NaN"}
_COMPARISONS = {">=": operator.ge, "<=": operator.le, ">": operator.gt, "<": operator.lt}


@dataclass(frozen=True)
class Examples:
    # [examples, columns]. The IDs are numbered from 0, and no two columns share a number.
    ids: NDArray[np.int64]
    # Without labels, every example is a positive one, and the task is to rank.
    labels: NDArray[np.bool_] | None
    # Without times, the examples are split at random.
    times: NDArray[np.float64] | None = None
    # What the user should know about how the file was read.
    notes: tuple[str, ...] = ()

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


def read_examples(
    path: str,
    id_columns: Sequence[str],
    label: str | None,
    time: str | None = None,
    separator: str | None = None,
    quote: str | None = None,
) -> Examples:
    """`label` is a column with two values, or a column and a bar, as in `"rating>=4"`."""
    rule = re.fullmatch(r"(.+?)(>=|<=|>|<)([^<>]*)", label or "")
    wanted = [name for name in (*id_columns, label, rule[1] if rule else None, time) if name]
    file = Columns(
        path, lambda row: sum(bool(_matches(name, row)) for name in wanted), separator, quote
    )
    if label is not None and file.has(label):
        rule = None
    if rule and rule[1].endswith("="):
        raise InputError(f"the label {label} has no known sign; use >=, >, <= or <")
    label = rule[1] if rule else label
    others = [name for name in (label, time) if name is not None]
    ids = _id_names(file, id_columns, others)
    named = [*ids, *([] if label is None else [label])]
    if len(set(map(fold, named))) < len(named):
        raise InputError(f"a column is named twice in {named}; name each once")

    row_numbers, columns, notes = file.read([*ids, *others])
    if len(row_numbers) < MIN_ROWS:
        count = f"{path} has {len(row_numbers)} data rows; use at least {MIN_ROWS}"
        raise InputError(". ".join([count, *notes]))
    for name, column in zip(others, columns[len(ids) :], strict=True):
        for gap in _GAPS & set(column):
            raise InputError(
                f"data row {row_numbers[column.index(gap)]} has no {name}; fill it in or drop it"
            )
    times = None if time is None else _times(columns.pop(), row_numbers, time)
    labels = None
    if rule:
        labels = _compare(columns.pop(), row_numbers, *rule.groups())
    elif label is not None:
        labels = _two_classes(columns.pop(), label)

    columns = [["" if cell in _GAPS else cell for cell in column] for column in columns]
    if ids != list(id_columns):
        notes.append(f"The ID columns are {', '.join(ids)}.")
    counts = ((name.strip(), column.count("")) for name, column in zip(ids, columns, strict=True))
    if empty := [f"{count:,} in {name}" for name, count in counts if count]:
        notes.append(f"The empty cells of a column count as one ID: {', '.join(empty)}.")
    return replace(Examples.of(columns, labels), times=times, notes=tuple(notes))


def _matches(name: str, header: Sequence[str]) -> list[str]:
    """A column of that very name goes before those that fit it as a pattern."""
    same = [cell for cell in header if fold(cell) == fold(name)]
    return same or [cell for cell in header if cell and fnmatchcase(fold(cell), fold(name))]


def _id_names(file: Columns, given: Sequence[str], others: Sequence[str]) -> list[str]:
    """A pattern stands for the columns that fit it and that nothing else names."""
    taken = set(map(fold, [*given, *others]))
    names = []
    for name in given:
        if file.has(name) or not set(name) & set("*?["):
            names.append(name)
        elif fitting := [each for each in _matches(name, file.header) if fold(each) not in taken]:
            names += fitting
            taken.update(map(fold, fitting))
        else:
            raise file.missing(f"no further column like {name.strip()!r}")
    return names


def _times(cells: list[str], row_numbers: list[int], name: str) -> NDArray[np.float64]:
    times = np.array([_as_number(cell) for cell in cells])
    if not math.isfinite(times[0]):
        # DuckDB would take 01/02/24 for a day of the year 1.
        dates = [cell if re.match(r"\d{4}\D", cell) else "" for cell in cells]
        with duckdb.connect() as database:
            database.register("cells", {"cell": np.array(dates, object)})
            seconds = database.sql("SELECT epoch(TRY_CAST(cell AS TIMESTAMPTZ)) AS s FROM cells")
            times = np.ma.filled(seconds.fetchnumpy()["s"], np.nan)
    if len(wrong := np.flatnonzero(~np.isfinite(times))):
        raise InputError(
            f"data row {row_numbers[wrong[0]]} has {name} = {cells[wrong[0]]!r}; use numbers in "
            "all rows, or in all rows times such as 2024-01-31 or 2024-01-31 09:30:00"
        )
    if times.min() == times.max():
        raise InputError(f"{name} is {cells[0]!r} in all rows; use a column that orders them")
    return times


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
