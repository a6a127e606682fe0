"""Finds named columns in a CSV or Parquet file, and reads them as text."""

import glob
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from tensorflow_bhe._tools.files import InputError, require_file

MAX_ROWS = 10_000_000
# Only the separator is guessed, since a wrong guess of quotes or comments loses rows unseen.
_CSV: dict[str, Any] = {"comment": "", "all_varchar": True, "header": False}
# The strict mode refuses mixed line ends.
_CSV |= {"hive_partitioning": False, "strict_mode": False}
# Padding, which needs a single thread, lets titles and blank lines be short. Only it gives NULL.
_CSV |= {"null_padding": True, "parallel": False, "na_values": ["\uffff"]}
_TOP_ROWS = 50  # The header is among them.
_TEXT = "CAST(#{} AS VARCHAR)"  # By position, so that no name is read as SQL.


def fold(name: str) -> str:
    return name.strip().casefold()


class Columns:
    """A file's columns. `count_names` says how many of the wanted names a row of cells has."""

    def __init__(
        self,
        path: str,
        count_names: Callable[[list[str]], int],
        separator: str | None = None,
        quote: str | None = None,
    ) -> None:
        require_file(path)
        if Path(path).stat().st_size == 0:
            raise InputError(f"{path} is empty")
        self.path = path
        self._parquet = Path(path).suffix.lower() in (".parquet", ".pq")
        pattern = glob.escape(str(Path(path).resolve()))
        with self._explaining():
            if not self._parquet:
                self._open_csv(pattern, count_names, separator, quote)
            elif (separator, quote) != (None, None):
                raise InputError(f"{path} is Parquet, so leave out --sep and --quote")
            else:
                self._rows = duckdb.read_parquet(pattern, hive_partitioning=False)
                self.header, self._start, self._quote = self._rows.columns, 0, ""

    def _open_csv(
        self,
        pattern: str,
        count_names: Callable[[list[str]], int],
        separator: str | None,
        quote: str | None,
    ) -> None:
        if separator is None and self.path.lower().endswith((".tsv", ".tsv.gz")):
            separator = "\t"
        # Files with tabs are seldom quoted, and their text often has a lone quote.
        self._quote = quote if quote is not None else "" if separator == "\t" else '"'
        options = _CSV | {"quotechar": self._quote, "escapechar": self._quote}
        options |= {"sep": separator} if separator else {}
        found = duckdb.read_csv(pattern, **options).limit(_TOP_ROWS).fetchall()
        top = [[self._clean(cell or "") for cell in row] for row in found]
        if not top:
            raise InputError(f"{self.path} is empty")
        header = max(top, key=lambda row: (count_names(row), len(row) - row.count("")))
        self._start = top.index(header) + 1
        last = max((place for place, cell in enumerate(header, 1) if cell), default=0)
        self.header = header[:last]
        # A spare column catches a cell too many, which the reader would drop unseen.
        names = [f"c{place}" for place in range(len(header) + 1)]
        self._rows = duckdb.read_csv(pattern, names=names, **options)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).split("Possible")[0].split("The search space")[0].strip()[:600]
            raise InputError(
                f"cannot read {self.path}: {cause}\nUse .parquet, or CSV in UTF-8; --sep and "
                "--quote say how it is written"
            ) from None

    def _clean(self, cell: str) -> str:
        cell = cell.strip()
        # Some writers quote whole cells between tabs too.
        if not self._quote and not self._parquet and len(cell) > 1 and cell[0] == cell[-1] == '"':
            return cell[1:-1].strip()
        return cell

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.header)

    def missing(self, what: str) -> InputError:
        header = ", ".join(repr(cell) for cell in self.header if cell)
        hint = "; if that is several names, give --sep" if len(self.header) == 1 else ""
        return InputError(f"{self.path} has {what}; its header has {header}{hint}")

    def _place(self, name: str) -> int:
        places = [k for k, cell in enumerate(self.header, 1) if fold(cell) == fold(name)]
        if len(places) != 1:
            raise self.missing(f"{'more than one' if places else 'no'} column {name.strip()!r}")
        return places[0]

    def read(self, names: Sequence[str]) -> tuple[list[int], list[list[str]], list[str]]:
        """The numbers of the rows that are not blank, those rows of the columns, and warnings."""
        places = [self._place(name) for name in names]
        width = len(self._rows.columns)
        unnamed = range(len(self.header) + 1, width + 1)
        cells = [f"coalesce({_TEXT.format(k)}, '')" for k in (*places, *unnamed)]
        if not self._parquet:
            whole = f"concat({', '.join(f'#{k + 1}' for k in range(width))})"
            cells += f"#{max(places)} IS NULL", f"len(string_split({whole}, chr(10))) - 1"
        with self._explaining():
            rows = self._rows.project(", ".join(cells)).limit(MAX_ROWS + 1, self._start)
            if rows.shape[0] > MAX_ROWS:
                raise InputError(
                    f"{self.path} has over {MAX_ROWS:,} rows; compare on a sample of it"
                )
            read = list(rows.fetchnumpy().values())
        texts = [list(map(self._clean, each)) for each in read[: len(places) + len(unnamed)]]
        columns = texts[: len(places)]
        kept = [number for number, row in enumerate(zip(*columns, strict=True)) if any(row)]
        warnings = []
        if not self._parquet:
            _refuse_extra_cells(texts[len(places) :])
            _refuse_short_rows(read[-2], kept, self.header[max(places) - 1])
            warnings = _lines_in_quotes(read[-1])
        return [k + 1 for k in kept], [[each[k] for k in kept] for each in columns], warnings


_QUOTE_IT = "put quotes around cells that hold the separator or a line end, with --quote '\"'"


def _refuse_extra_cells(unnamed: list[list[str]]) -> None:
    for column in unnamed:
        if extra := next(((k, cell) for k, cell in enumerate(column, 1) if cell), None):
            raise InputError(
                f"data row {extra[0]} has {extra[1]!r} beyond the header's last column; name that "
                f"column, or {_QUOTE_IT}"
            )


def _refuse_short_rows(short: NDArray[np.bool_], kept: list[int], name: str) -> None:
    if number := next((k + 1 for k in kept if short[k]), None):
        raise InputError(
            f"data row {number} ends before its {name}; give it every cell, or {_QUOTE_IT}"
        )


def _lines_in_quotes(line_ends: NDArray[np.int64]) -> list[str]:
    if not line_ends.any():
        return []
    return [
        f"Quoted cells hold {line_ends.sum():,} line ends, the first in data row "
        f"{np.flatnonzero(line_ends)[0] + 1}. If stray quotes have joined rows, use --quote none."
    ]
