"""Stream a table to CSV, TSV, Excel, Parquet or JSON Lines. No string becomes a formula."""

import csv
import io
import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa

from betasets._base.atomic import replace_atomically
from betasets.io.predictions import FORMULA

_FORMATS = ("csv", "tsv", "xlsx", "parquet", "jsonl")
_MAX_SHEET_ROWS, _MAX_SHEET_COLUMNS, _MAX_CELL_LENGTH = 1_048_576, 16_384, 32_767
_NEEDS_XML_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,10}")


def get_output_format(path: Path) -> str:
    """Return the format that the extension of `path` names, such as "csv"."""
    if (file_format := path.suffix.lower()[1:]) not in _FORMATS:
        raise ValueError(f"Cannot write {path}: its name must end in .{', .'.join(_FORMATS)}.")
    return file_format


def write_tables(tables: Iterator[pa.Table], path: Path | None, file_format: str) -> None:
    """Write one or more chunks of a table to `path` atomically, or else to standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        _write_text(tables, sys.stdout, file_format)
        return
    with replace_atomically(path) as temporary_path:
        if file_format == "xlsx":
            _write_workbook(tables, temporary_path)
        elif file_format == "parquet":
            _write_parquet(tables, temporary_path)
        else:
            with temporary_path.open("w", encoding="utf-8", newline="") as file:
                _write_text(tables, file, file_format)


def _write_text(tables: Iterator[pa.Table], file: TextIO, file_format: str) -> None:
    writer = csv.writer(file, delimiter="\t" if file_format == "tsv" else ",", lineterminator="\n")
    for index, table in enumerate(tables):
        if file_format == "jsonl":
            file.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in table.to_pylist())
            continue
        if index == 0:
            writer.writerow(_escape_formulas(pa.array(table.column_names)))
        writer.writerows(zip(*map(_escape_formulas, table.columns), strict=True))
    file.flush()


def _escape_formulas(column: pa.Array | pa.ChunkedArray) -> list[object]:
    """Return a column's values, with an apostrophe before each string that looks like a formula."""
    values: list[Any] = column.to_pylist()
    if column.type not in (pa.string(), pa.large_string()):
        return values
    return [f"'{text}" if text and FORMULA.match(text) else text for text in values]


def _write_parquet(tables: Iterator[pa.Table], path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    first = next(tables)
    with ParquetWriter(path, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)


def _write_workbook(tables: Iterator[pa.Table], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("sets")
    sheet.freeze_panes = "A2"

    def to_cell(value: object) -> object:
        if isinstance(value, int) and abs(value) >= 10**15:
            return str(value)  # Excel keeps 15 significant digits.
        if not isinstance(value, str):
            return value
        if len(value) > _MAX_CELL_LENGTH:
            limit = f"Excel's limit is {_MAX_CELL_LENGTH:,}. Write .csv or .parquet"
            raise ValueError(f"A cell has {len(value):,} characters, and {limit}.")
        text = _NEEDS_XML_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", value)
        if not (FORMULA.match(text) or text.startswith("#")):
            return text
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.quotePrefix = "s", True
        return cell

    with closing(sheet):
        row_count = 1
        for index, table in enumerate(tables):
            if index == 0:
                sheet.append([to_cell(name) for name in table.column_names])
            row_count += table.num_rows
            if row_count > _MAX_SHEET_ROWS or table.num_columns > _MAX_SHEET_COLUMNS:
                limits = f"{_MAX_SHEET_ROWS:,} rows or {_MAX_SHEET_COLUMNS:,} columns"
                raise ValueError(f"The output exceeds Excel's {limits}. Write .csv or .parquet.")
            ids, *columns = (column.to_pylist() for column in table.columns)
            # An id such as 17 is a number in the user's own sheet, whose lookups must match it.
            ids = [int(id) if _PLAIN_INTEGER.fullmatch(str(id)) else id for id in ids]
            for row in zip(ids, *columns, strict=True):
                sheet.append([to_cell(value) for value in row])
    workbook.save(path)
