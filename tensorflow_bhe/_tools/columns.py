"""Finds named columns in a CSV or Parquet file, and reads them as text."""

import csv
import glob
import gzip
import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from tensorflow_bhe._tools.files import InputError, require_file

MAX_ROWS = 10_000_000
_SEPARATORS = ",;|\t"
_TOP_ROWS = 50  # The header is among them.
_END = "\uffff"  # A line after the file's last, which a quote that is left open swallows.
_QUOTE_IT = "put quotes around cells that hold the separator or a line end, with --quote '\"'"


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
        with self._explaining():
            if not self._parquet:
                self._open_csv(count_names, separator, quote)
            elif (separator, quote) != (None, None):
                raise InputError(f"{path} is Parquet, so leave out --sep and --quote")
            else:
                pattern = glob.escape(str(Path(path).resolve()))
                self._table = duckdb.read_parquet(pattern, hive_partitioning=False)
                self.header = self._table.columns

    def _open_csv(
        self, count_names: Callable[[list[str]], int], separator: str | None, quote: str | None
    ) -> None:
        if separator is None and self.path.lower().endswith((".tsv", ".tsv.gz")):
            separator = "\t"
        # Only the separator is guessed, since a wrong guess of quotes loses rows unseen. Files with
        # tabs are seldom quoted, and their text often has a lone quote.
        self._quote = quote if quote is not None else "" if separator == "\t" else '"'
        top = [
            (each, start, list(map(self._clean, row)))
            for each in separator or _SEPARATORS
            for start, row in enumerate(itertools.islice(self._csv_rows(each), _TOP_ROWS), 1)
        ]
        self._separator, self._start, header = max(
            top, key=lambda found: (count_names(found[2]), sum(map(bool, found[2])))
        )
        if header == [_END]:
            raise InputError(f"{self.path} is empty")
        if header[-1].endswith(_END):
            raise InputError(
                f"the header of {self.path} opens a quote that is never closed; close it, or use "
                "--quote none"
            )
        self.header = header[: max((k for k, cell in enumerate(header, 1) if cell), default=0)]

    def _csv_rows(self, separator: str) -> Iterator[list[str]]:
        """Text after a closing quote stays in its cell, as in a spreadsheet."""
        csv.field_size_limit(2**31 - 1)
        opener = gzip.open if self.path.lower().endswith(".gz") else open
        with opener(self.path, "rt", encoding="utf-8-sig", newline="") as lines:
            yield from csv.reader(
                itertools.chain(lines, [_END]),
                delimiter=separator,
                quotechar=self._quote or None,
                quoting=csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE,
                skipinitialspace=separator != " ",
            )

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, csv.Error, ValueError, OSError, EOFError, zlib.error) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"cannot read {self.path}: {str(error)[:600]}\nUse .parquet, or CSV in UTF-8; "
                "--sep and --quote say how it is written"
            ) from None

    def _clean(self, cell: str) -> str:
        cell = cell.strip()
        # Some writers quote whole cells between tabs too.
        if not self._parquet and not self._quote and len(cell) > 1 and cell[0] == cell[-1] == '"':
            return cell[1:-1].strip()
        return cell

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.header)

    def missing(self, what: str) -> InputError:
        header = ", ".join(repr(cell) for cell in self.header if cell)
        hint = "; if that is several names, give --sep" if len(self.header) == 1 else ""
        return InputError(f"{self.path} has {what}; its header has {header}{hint}")

    def _place(self, name: str) -> int:
        places = [k for k, cell in enumerate(self.header) if fold(cell) == fold(name)]
        if len(places) != 1:
            raise self.missing(f"{'more than one' if places else 'no'} column {name.strip()!r}")
        return places[0]

    def read(self, names: Sequence[str]) -> tuple[list[int], list[list[str]], list[str]]:
        """The numbers of the rows that are not blank, those rows of the columns, and warnings."""
        places = [self._place(name) for name in names]
        numbers: list[int] = []
        columns: list[list[str]] = [[] for _ in places]
        warnings: list[str] = []
        rows = self._parquet_cells(places) if self._parquet else self._csv_cells(places, warnings)
        with self._explaining():
            for number, row in enumerate(rows, 1):
                if number > MAX_ROWS:
                    raise InputError(
                        f"{self.path} has over {MAX_ROWS:,} rows; compare on a sample of it"
                    )
                if any(cells := list(map(self._clean, row))):
                    numbers.append(number)
                    for column, cell in zip(columns, cells, strict=True):
                        column.append(cell)
        return numbers, columns, warnings

    def _parquet_cells(self, places: list[int]) -> Iterator[Sequence[str]]:
        # By position, so that no name is read as SQL.
        texts = ", ".join(f"coalesce(CAST(#{k + 1} AS VARCHAR), '')" for k in places)
        columns = self._table.project(texts).limit(MAX_ROWS + 1).fetchnumpy()
        yield from zip(*columns.values(), strict=True)

    def _csv_cells(self, places: list[int], warnings: list[str]) -> Iterator[Sequence[str]]:
        width, last, line_ends, first = len(self.header), max(places), 0, 0
        rows = itertools.islice(self._csv_rows(self._separator), self._start, None)
        for number, row in enumerate(rows, 1):
            if row == [_END]:
                break
            if row and row[-1].endswith(_END):
                raise InputError(
                    f"data row {number} opens a quote that is never closed; close it, or use "
                    "--quote none"
                )
            if len(row) > width and (extra := next(filter(self._clean, row[width:]), None)):
                raise InputError(
                    f"data row {number} has {extra.strip()!r} beyond the header's last column; "
                    f"name that column, or {_QUOTE_IT}"
                )
            cells = [row[k] if k < len(row) else "" for k in places]
            if len(row) <= last and any(map(self._clean, cells)):
                raise InputError(
                    f"data row {number} ends before its {self.header[last]}; give it every cell, "
                    f"or {_QUOTE_IT}"
                )
            if count := "".join(row).count("\n"):
                line_ends, first = line_ends + count, first or number
            yield cells
        if line_ends:
            warnings.append(
                f"Quoted cells hold {line_ends:,} line ends, the first in data row {first}. If "
                "stray quotes have joined rows, use --quote none."
            )
