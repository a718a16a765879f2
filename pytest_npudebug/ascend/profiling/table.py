"""A profile's CSV tables, by the names in their headers.

People open these in a spreadsheet and save them again. What is unambiguous then is read, and the
rest is an error that names the line.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple, TextIO

from pytest_npudebug.core import files
from pytest_npudebug.core.errors import FormatError
from pytest_npudebug.system.unpatched import Path, csv

_DELIMITERS = ",;\t|"
#: The header must be among this many first lines.
_HEADER_LINES = 20
_NO_VALUE = ("", "N/A", "#N/A", "NA")
_LONGEST_NUMBER = 40
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\d*[.,]\d+)(?:[eE][-+]?\d{1,2})?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


class Row(NamedTuple):
    """One row of a `Table`."""

    #: By the caller's names for the columns.
    cells: dict[str, str]
    line: int
    #: Set if the row lacks a cell, which makes all that follows the gap slip into other columns.
    gap: str | None


class _HeaderRow(NamedTuple):
    """The row that names a table's columns."""

    cells: list[str]
    line: int
    #: The caller's name for each column that it wants, by position.
    names: dict[int, str]
    #: Without the empty cells that a spreadsheet may add at the end.
    width: int


class Table:
    """One CSV file. Iterate over it for its rows, and ask it for their numbers.

    `columns` gives, for each name that the caller uses, the headers that it may have in the file.
    The header is the first line that has all that are `required`.
    """

    def __init__(
        self, path: Path, columns: Mapping[str, Sequence[str]], required: Sequence[str]
    ) -> None:
        self._path = path
        self._columns = columns
        self._required = required
        self._delimiter = ","
        self._last_line_was_whole = True
        #: The first decimal mark, and its line.
        self._decimal_mark: tuple[str, int] | None = None

    def __iter__(self) -> Iterator[Row]:
        line = 0
        with files.open_text(self._path, newline="") as text:
            lines = self._lines(text)
            try:
                header = self._find_header(lines)
                reader = csv.reader(lines, delimiter=self._delimiter, strict=True)
                for cells in reader:
                    line = header.line + reader.line_num
                    if _has_text(cells) and cells != header.cells:
                        yield self._row(cells, line, header)
            except (csv.Error, UnicodeError) as error:
                message = f"{self._path}: cannot be read as CSV after line {line}: {error}"
                raise FormatError(message) from None

    def number(self, row: Row, name: str) -> float | None:
        """A cell as a number. None if it is absent, empty or N/A."""
        if row.gap:
            raise self._error(row.line, f"{row.gap}, so its numbers may be in the wrong columns")
        cell = row.cells.get(name, "")
        if cell.upper() in _NO_VALUE:
            return None
        if len(cell) > _LONGEST_NUMBER or not _NUMBER.fullmatch(cell):
            raise self._error(
                row.line,
                f"has {cell[:_LONGEST_NUMBER]!r} where a number belongs. "
                "Save numbers plain, with no grouping or unit.",
            )
        if self._delimiter == "," and _MAYBE_THOUSANDS.fullmatch(cell):
            raise self._error(
                row.line,
                f"has {cell!r}, whose comma may be decimal or for thousands. "
                "Save with decimal points.",
            )
        self._check_decimal_mark(cell, row.line)
        return float(cell.replace(",", "."))

    def _check_decimal_mark(self, cell: str, line: int) -> None:
        """If a file has both marks, one of them groups thousands."""
        mark = re.search("[.,]", cell)
        if mark is None:
            return
        if self._decimal_mark is None:
            self._decimal_mark = (mark[0], line)
        first_mark, first_line = self._decimal_mark
        if mark[0] != first_mark:
            raise self._error(
                line, f"has {cell!r}, but line {first_line} uses the other decimal mark"
            )

    def _lines(self, text: TextIO) -> Iterator[str]:
        """With a limit on their length, as a damaged file may have no line break at all."""
        while line := text.readline(files.MAX_LINE):
            self._last_line_was_whole = line.endswith(("\n", "\r"))
            yield line

    def _find_header(self, lines: Iterator[str]) -> _HeaderRow:
        """The header also settles the delimiter. `csv.Sniffer` may take a decimal comma for it."""
        for number, line in enumerate(islice(lines, _HEADER_LINES), 1):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader([line], delimiter=delimiter), [])
                names = self._names_of(cells)
                if set(self._required) <= set(names.values()):
                    self._delimiter = delimiter
                    width = max(index for index, cell in enumerate(cells, 1) if cell.strip())
                    return _HeaderRow(cells, number, names, width)
        wanted = ", ".join(self._columns[name][0] for name in self._required)
        raise FormatError(f"{self._path}: has no header with the columns {wanted}")

    def _names_of(self, cells: Sequence[str]) -> dict[int, str]:
        known = {}
        for name, headers in self._columns.items():
            known.update({_fold(header): name for header in headers})
        return {
            index: known[_fold(cell)] for index, cell in enumerate(cells) if _fold(cell) in known
        }

    def _row(self, cells: list[str], line: int, header: _HeaderRow) -> Row:
        if _has_text(cells[header.width :]):
            raise self._error(
                line,
                f"has more cells than the header's {header.width}: is a number's comma not quoted?",
            )
        gap = None
        if len(cells) < header.width:
            gap = f"has {len(cells)} cells where the header has {header.width}"
            lacks_wanted_cell = len(cells) <= max(header.names)
            if lacks_wanted_cell or not self._last_line_was_whole:
                raise self._error(line, f"{gap}: the file is cut short, or a row was added")
        return Row({name: cells[index].strip() for index, name in header.names.items()}, line, gap)

    def _error(self, line: int, text: str) -> FormatError:
        return FormatError(f"{self._path}: line {line} {text}")


def read_rows(path: Path) -> list[dict[str, str]]:
    """Every row of a table whose columns are not known beforehand, by the titles in its first line.

    The cells stay text, without the tab that the vendor puts after a long number.
    """
    with files.open_text(path, newline="") as text:
        first_line = text.readline(files.MAX_LINE)
    delimiter = max(_DELIMITERS, key=first_line.count)
    try:
        cells = next(csv.reader([first_line], delimiter=delimiter), [])
    except csv.Error as error:
        raise FormatError(f"{path}: cannot be read as CSV: {error}") from None
    titles = [cell.strip() for cell in cells if cell.strip()]
    if not titles:
        raise FormatError(f"{path}: has no header in its first line")
    return [row.cells for row in Table(path, {title: [title] for title in titles}, titles)]


def _fold(header: str) -> str:
    return re.sub(r"[\s_]+", "", header).lower()


def _has_text(cells: Iterable[str]) -> bool:
    return any(cell.strip() for cell in cells)
