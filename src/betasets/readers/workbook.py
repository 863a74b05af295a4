"""Read a worksheet of an Excel workbook."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from itertools import chain, islice, pairwise, repeat
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from betasets.readers.grid import FormattedCell, GridSource, Row, TimeCell, UncalculatedCell
from betasets.readers.normalization import normalize_name
from betasets.readers.options import MAX_WORKBOOK_BYTES, ReadOptions, TableError
from betasets.readers.source import select_table, translate_errors

_CORRUPT_HINT = "it is empty, corrupt, password-protected or in another format. Save it as .xlsx."
_CONTROL_ESCAPE = re.compile("_x(00[01][0-9A-Fa-f])_")
_FORMAT_LITERAL = re.compile(r'"[^"]*"|[\\_*].')


def open_sheet(
    path: Path, options: ReadOptions, expected_names: Sequence[str], stack: ExitStack
) -> GridSource:
    """Open the worksheet that holds the table. `stack` closes the workbook."""
    workbook = _Workbook(path, options, stack)
    tables = {sheet.title: workbook.iter_table_head(sheet) for sheet in workbook.values.worksheets}
    name = select_table(path, options, "sheet", tables, expected_names)
    location = f"{path}, sheet {name!r}" if len(tables) > 1 else str(path)
    return GridSource(path, options, workbook.iter_rows(name), expected_names, location)


class _Workbook:
    """A workbook's stored values, and its formulas if it has any."""

    def __init__(self, path: Path, options: ReadOptions, stack: ExitStack) -> None:
        self._path, self._options, self._stack = path, options, stack
        with translate_errors(path, "Excel", _CORRUPT_HINT), ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
            if size > MAX_WORKBOOK_BYTES:
                raise TableError(
                    f"{path} is {size / 1024**3:.1f} GiB uncompressed; the limit is "
                    f"{MAX_WORKBOOK_BYTES // 1024**3} GiB. Save it as CSV or Parquet."
                )
            self.values = self._load_workbook(data_only=True)
            # openpyxl returns a cell's result or its formula, so having both takes a second pass.
            has_formulas = _search_archive(archive, "worksheets/", rb"f(?<=[<:]f)[ >]")
            self._formulas = self._load_workbook(data_only=False) if has_formulas else None
            self._is_outdated = _search_archive(archive, "workbook", rb'fullCalcOnLoad="(1|true)')

    def iter_table_head(self, sheet: Any) -> Iterator[list[str]]:
        """Yield an openpyxl sheet's leading rows, or none if it is hidden or is not a table."""
        rows = [list(map(str, cells)) for _, cells in islice(self.iter_rows(sheet.title), 50)]
        is_table = sum(len(set(map(normalize_name, row)) - {""}) > 1 for row in rows) > 1
        yield from rows if is_table and sheet.sheet_state == "visible" else ()

    def iter_rows(self, sheet: str) -> Iterator[Row]:
        """Yield the non-empty rows, without trailing empty cells."""
        start = (self._options.skip or 0) + 1
        with translate_errors(self._path, "Excel", _CORRUPT_HINT):
            # Some programs store 0 for every formula, and ask Excel to recalculate on load.
            has_placeholders = self._is_outdated and not any(
                row[index].value
                for row, formula_indices in islice(self._iter_raw_rows(sheet, start), 1000)
                for index in formula_indices
            )
            for number, (row, formulas) in enumerate(self._iter_raw_rows(sheet, start), start):
                cells = [_convert_cell(cell, self._options.decimal or ".") for cell in row]
                for index in formulas:
                    has_no_result = row[index].value is None and row[index].data_type == "n"
                    if has_no_result or (has_placeholders and row[index].value == 0):
                        cells[index] = UncalculatedCell("=")
                while cells and isinstance(cells[-1], str) and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield number, cells

    def _iter_raw_rows(self, sheet: str, start: int) -> Iterator[tuple[Any, list[int]]]:
        """Yield each row's openpyxl cells, and the indices of its formulas."""
        formulas = self._formulas[sheet].iter_rows(min_row=start) if self._formulas else repeat(())
        for row, cells in zip(self.values[sheet].iter_rows(min_row=start), formulas, strict=False):
            yield row, [index for index, cell in enumerate(cells) if cell.data_type == "f"]

    def _load_workbook(self, data_only: bool) -> Any:
        from openpyxl import load_workbook

        with warnings.catch_warnings(action="ignore"):
            book = load_workbook(self._path, read_only=True, data_only=data_only, keep_links=False)
        for sheet in book.worksheets:
            # Many programs record wrong dimensions, which would truncate the table.
            sheet.reset_dimensions()
        return self._stack.enter_context(closing(book))


def _search_archive(archive: ZipFile, name_part: str, pattern: bytes) -> bool:
    """Return whether `pattern` occurs in any member whose name contains `name_part`."""
    for name in (name for name in archive.namelist() if name_part in name):
        with archive.open(name) as member:
            blocks = chain([b""], iter(partial(member.read, 1 << 20), b""))
            if any(re.search(pattern, last[-50:] + block) for last, block in pairwise(blocks)):
                return True
    return False


def _convert_cell(cell: Any, decimal_mark: str) -> str | float:
    """Convert an openpyxl cell to a number, or to a string if its type or format matters."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return _CONTROL_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), value)
    if isinstance(value, int | float) and not isinstance(value, bool):
        number_format = cell.number_format or ""
        if "%" in number_format and "%" in _FORMAT_LITERAL.sub("", number_format):
            digits = f"{Decimal(repr(value)).scaleb(2):f}"
            if digits[-4:-3] == ".":
                digits += "0"  # The point in 1.234 could be a thousands separator.
            return FormattedCell(f"{digits.replace('.', decimal_mark)}%")
        if isinstance(value, int) and re.fullmatch("000+", number_format):
            return FormattedCell(str(value).zfill(len(number_format)))  # A code, such as 007.
        return value
    if isinstance(value, time | timedelta):
        return TimeCell(value)
    if isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return value.isoformat() if isinstance(value, date) else str(value)
