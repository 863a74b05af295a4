"""The limits on a file's size."""

import gzip
import io
import zipfile

import pytest

from betasets import read_table
from betasets.io import TableError
from betasets.readers import options as limits

pytestmark = pytest.mark.filterwarnings("ignore::betasets.io.TableWarning")


@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_ROWS", "too large"), ("MAX_CELLS", "too large"), ("MAX_COLUMNS", "6 columns")],
)
@pytest.mark.parametrize("name", ["a.csv", "a.xlsx", "a.parquet"])
def test_limit_is_enforced_in_each_format(clean_table, tmp_path, monkeypatch, limit, message, name):
    write_table = {
        "a.csv": clean_table.to_csv,
        "a.xlsx": clean_table.to_excel,
        "a.parquet": clean_table.to_parquet,
    }[name]
    write_table(tmp_path / name, index=False)
    monkeypatch.setattr(limits, limit, 5)
    with pytest.raises(TableError, match=message):
        read_table(tmp_path / name)


def test_cell_length_limit(read_content):
    assert len(read_content(f"x,y\n{'a' * 200_000},1\nb,2\n")["x"][0]) == 200_000
    lines = ("a" * 999_999 + "\n") * 11
    with pytest.raises(TableError, match=r"row 2.*limit of 10,000,000 characters"):
        read_content(f'x,y\n"{lines}",1\n')


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_row_limit_is_checked_before_parsing(read_content, name):
    # A parser would stop at the short row.
    text = b"x,y\n" + b"1,2\n" * 300 + b"1\n" + b"1,2\n" * (limits.MAX_ROWS - 300)
    with pytest.raises(TableError, match="too large"):
        read_content(gzip.compress(text, 1) if name.endswith("gz") else text, name)


def test_row_count_at_limit_is_accepted(
    assert_clean, clean_table, exports, read_content, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_ROWS", len(clean_table))
    assert_clean(read_content(exports["clean"] + "\n"))


def test_long_line_and_large_workbook_are_rejected(read_content, monkeypatch):
    with pytest.raises(TableError, match="line that exceeds the limit"):
        read_content("x" * (limits.MAX_LINE_CHARACTERS + 1))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("sheet.xml", " " * 100)
    monkeypatch.setattr("betasets.readers.workbook.MAX_WORKBOOK_BYTES", 99)
    with pytest.raises(TableError, match="GiB uncompressed; the limit"):
        read_content(buffer.getvalue(), "a.xlsx")
