"""Excel workbooks."""

import io
import zipfile
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest

from betasets import read_table
from betasets.io import TableError, TableWarning
from betasets.io.reading import read_training_file
from betasets.readers.options import ReadOptions


def to_list(column):
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.fixture
def write_workbook(tmp_path):
    def write_rows(rows, number_formats=None, stored_value=None):
        """`stored_value` is the XML that replaces each formula's empty result."""
        book, path = openpyxl.Workbook(), tmp_path / "a.xlsx"
        for row in rows:
            book.active.append(row)
        for letter, number_format in (number_formats or {}).items():
            for cell in book.active[letter]:
                cell.number_format = number_format
        book.save(path)
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name) for name in archive.namelist()}
        with zipfile.ZipFile(path, "w") as archive:
            for name, part in parts.items():
                for empty in (b"<v />", b"<v/>", b"<v></v>") if stored_value else ():
                    part = part.replace(empty, stored_value)
                archive.writestr(name, part)
        return path

    return write_rows


@pytest.mark.parametrize("name", ["table.xlsx", "TABLE.XLSX", "table.parquet"])
def test_workbook_and_parquet_equal_clean_table(assert_clean, clean_table, read_content, name):
    buffer = io.BytesIO()
    (clean_table.to_parquet if "parquet" in name else clean_table.to_excel)(buffer, index=False)
    assert_clean(read_content(buffer.getvalue(), name))


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.xls"])
def test_wrong_extension_is_rejected(exports, read_content, name):
    with pytest.raises(TableError, match=name):
        read_content(exports["clean"], name)


@pytest.mark.filterwarnings("ignore::betasets.io.TableWarning")
def test_sheet_selection(assert_clean, clean_table, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"Notes": ["Measured in May"]}).to_excel(book, sheet_name="Notes", index=False)
        clean_table.to_excel(book, sheet_name="Leaves", index=False, startrow=2, startcol=1)
    assert_clean(read_table(path))
    with pd.ExcelWriter(path, mode="a", engine="openpyxl") as book:
        clean_table[:4].to_excel(book, sheet_name="Later", index=False)
    with pytest.raises(TableError, match=r"'Leaves', 'Later'.*sheet="):
        read_table(path)
    assert len(read_table(path, sheet="later")) == len(read_table(path, sheet=3)) == 4
    with pytest.raises(TableError, match="Did you mean 'Leaves'"):
        read_table(path, sheet="Leafes")


def test_zero_padding_is_kept_and_error_cell_is_rejected(tmp_path):
    book = openpyxl.Workbook()
    for row in [["code", "x"], [7, 1.234], [12, 2.345], [7, 3.456]]:
        book.active.append(row)
    for cell in book.active["A"]:
        cell.number_format = "000"
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", decimal=",")
    assert table.to_dict("list") == {"code": ["007", "012", "007"], "x": [1.234, 2.345, 3.456]}
    book.active["B3"] = "#DIV/0!"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(TableError, match="row 3, column 'x': '#DIV/0!'"):
        read_table(tmp_path / "a.xlsx")


@pytest.mark.parametrize("stored_value", [None, b"<v>0</v>"])
def test_uncalculated_formula_is_rejected_only_if_used(write_workbook, stored_value):
    path = write_workbook(
        [["x", "twice", "y"], *[[2, "=A2*2", y] for y in "abab"]], stored_value=stored_value
    )
    with pytest.raises(TableError, match=r"row 2, column 'twice'.*never calculated"):
        read_table(path)
    assert len(read_training_file(path, ReadOptions(), {"target": "y"}, ["twice"]).rows) == 4


def test_calculated_formula_is_read_and_totals_formula_is_skipped(write_workbook):
    path = write_workbook([["x", "twice"], [2, "=A2*2"], [2, "=A3*2"]], stored_value=b"<v>4</v>")
    assert read_table(path)["twice"].tolist() == [4, 4]
    with pytest.warns(TableWarning, match="'Total' and is skipped"):
        table = read_table(
            write_workbook([["y", "x"], ["a", 1], ["b", 2], ["Total", "=SUM(B2:B3)"]])
        )
    assert table["x"].tolist() == [1, 2]


def test_escapes_times_and_number_formats(write_workbook):
    rows = [
        ["site", "at", "took", "month", "share", "literal"],
        ["north_x000D_", time(9, 30), timedelta(hours=30), 7, 0.01234, 35],
        ["north", time(0, 0, 1), "NA", 12, 0.1 + 0.2, 12],
    ]
    table = read_table(write_workbook(rows, {"D": "00", "E": "0.0%", "F": '0"%"'}))
    assert {name: to_list(table[name]) for name in table} == {
        "site": ["north", "north"],
        "at": [timedelta(hours=9.5), timedelta(seconds=1)],
        "took": [timedelta(hours=30), None],
        "month": [7, 12],
        "share": [0.01234, pytest.approx(0.3, abs=1e-15)],
        "literal": [35, 12],
    }
    assert np.issubdtype(table["month"].dtype, np.integer)


def test_empty_row_emits_warning(write_workbook):
    with pytest.warns(TableWarning, match="1 row of empty cells: row 3"):
        assert len(read_table(write_workbook([["x", "y"], [1, 2], [], [3, 4]]))) == 2
