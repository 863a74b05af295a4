"""Delimited text: the dialect, the header, and the rows that are not data."""

import gzip
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from betasets import read_table
from betasets.io import TableError, TableWarning
from betasets.rbridge.installation import r_home

pytestmark = pytest.mark.filterwarnings("ignore::betasets.io.TableWarning")


def test_export_variant_equals_clean_table(read_content, assert_clean, exported_text):
    assert_clean(read_content(exported_text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows"),
        (
            "400.5,402,403,407,411,412,420,431\n" + "0.5,0.1,0.3,0.2,0.5,0.1,0.3,0.2\n" * 3,
            "names or data",
        ),
        ("x,x,y\n1,2,a\n", "several columns named 'x'"),
        ("x,z,y\n1,2,a\n1,5,2,b\n3,4,a\n", "row 3: 4 values"),
        ("x,z,y\n1,2,a\n1,5,2,\n3,4,a\n", "row 3: 4 values"),
        ("x,z,y\n1,2,a\n3,4,a\n1,5", "row 4: 2 values"),
        ('x,y\n1,a\n2,"b\n3,a\n', "row 3: a quotation mark"),
        ("x,z,y\n1,2,a\n\nPart two\n3,4,b\n", "row 4: 1 value"),
    ],
)
def test_malformed_text_is_rejected_with_row_number(read_content, text, message):
    with pytest.raises(TableError, match=message):
        read_content(text)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"decimal": ";"}, "decimal=';' is invalid: expected '.' or ','"),
        ({"years_from": 30}, "years_from=30 is invalid"),
        ({"separator": "ab"}, "separator='ab' is invalid"),
    ],
)
def test_invalid_option_is_named_with_its_value(read_content, options, message):
    with pytest.raises(TableError, match=message):
        read_content("x,y\n1,a\n", **options)


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("blank rows", "2 rows of empty cells: row 6, 17"),
        ("concatenated files", "1 row with a repeated header: row 6"),
        ("notes below", "2 rows of notes below the table: row 15, 16"),
        ("title", "starts at row 3"),
        ("totals", "last row, 14"),
    ],
)
def test_skipped_rows_emit_warning(read_content, exports, variant, message):
    with pytest.warns(TableWarning, match=message):
        read_content(exports[variant])


def test_empty_lines_in_single_column_emit_warning(read_content):
    with pytest.warns(TableWarning, match="2 rows of empty cells: row 3, 5"):
        read_content('x\n1\n\n2\n""\n')


@pytest.mark.parametrize("writer", ["write.csv", "write.csv2", "write.table"])
def test_r_row_names_become_index(tmp_path, writer):
    code = f"x <- iris[c(1:20, 51:70), ]; x[2, 1] <- NA; {writer}(x, 'iris.txt')"
    subprocess.run([r_home() / "bin" / "Rscript", "-e", code], cwd=tmp_path, check=True)
    table = read_table(tmp_path / "iris.txt")
    assert table.index.tolist() == [*range(1, 21), *range(51, 71)]
    assert table.columns[0] == "Sepal.Length"
    assert table.iloc[0].tolist() == [5.1, 3.5, 1.4, 0.2, "setosa"]
    assert np.isnan(table.iloc[1, 0])


def test_forest_and_plant_match_pandas(data_dir):
    forest = next(data_dir.rglob("training.csv"))
    expected = pd.read_csv(forest)
    expected["class"] = expected["class"].str.strip()
    pd.testing.assert_frame_equal(read_table(forest), expected, check_exact=True)
    plant = next(data_dir.rglob("data_Sha_64.txt"))
    names = [f"V{number}" for number in range(1, 66)]
    expected = pd.read_csv(plant, names=names)
    pd.testing.assert_frame_equal(read_table(plant), expected, check_exact=True)


def test_short_header_error_names_working_options(read_content):
    text = "length,width\n" + "ash,1.5,2\nelm,2.5,3\n" * 3
    with pytest.raises(TableError, match=r"2 names.*header=False and skip=1"):
        read_content(text)
    assert read_content(text, header=False, skip=1).iloc[0].tolist() == ["ash", 1.5, 2]


def test_truncated_gzip_is_rejected(exports, read_content):
    with pytest.raises(TableError, match="truncated or invalid gzip file"):
        read_content(gzip.compress(exports["clean"].encode())[:-20], "a.csv.gz")


@pytest.mark.parametrize("last_row", ["Average,5", "Total,5", "Mean,"])
def test_totals_label_without_aggregate_is_kept(read_content, last_row):
    rows = "Good,1\nPoor,2\n" * 150
    with pytest.warns(TableWarning, match="is read as data"):
        assert len(read_content(f"grade,x\n{rows}{last_row}\n")) == 301


def test_totals_label_that_is_a_category_is_kept(read_content):
    rows = "Good,1\nPoor,3\n" * 150 + "Average,2\nGood,2\nAverage,2\n"
    assert len(read_content("grade,x\n" + rows)) == 303


@pytest.mark.parametrize("last_row", ["Total;450;600,0", "Average;1,5;2", "Sum;;600"])
def test_totals_row_is_skipped_with_warning(read_content, last_row, monkeypatch):
    monkeypatch.setattr("betasets.readers.source._CHUNK_ROWS", 10)
    with pytest.warns(TableWarning, match=r"last row, 302, is labeled '.*' and is skipped"):
        assert len(read_content("grade;x;z\n" + "Good;1;0,5\nPoor;2;3,5\n" * 150 + last_row)) == 300


def test_empty_lines_are_ignored_without_warning(assert_clean, exports, read_content, recwarn):
    assert_clean(read_content(exports["clean"].replace("\n", "\r\r\n")))
    assert not recwarn


def test_rare_case_variant_is_merged_with_warning(assert_clean, exports, read_content):
    with pytest.warns(TableWarning, match="read 'OAK' as 'oak'"):
        assert_clean(read_content(exports["clean"].replace("oak", "OAK", 1)))


def test_header_detection_with_numeric_names_or_text_columns(read_content):
    rows = "".join(f"{'ab'[i % 2]},0.{i}1,{i % 3},0.{i}5\n" for i in range(12))
    assert read_content("kind,400,402,404\n" + rows).columns.tolist() == [
        "kind",
        "400",
        "402",
        "404",
    ]
    assert read_content("kind,0.5,7,2.5\n" + rows, target="kind").shape == (12, 4)
    assert read_content("A title\n" + rows).shape == (12, 4)
    words = "red,big,yes\nblue,small,no\nred,small,no\nblue,big,yes\n"
    assert read_content(words).shape == read_content("colour,size,ripe\n" + words).shape == (4, 3)


def test_unnamed_column_keeps_all_rows(read_content):
    table = read_content("x,,y\n" + "1,checked,a\n2,,b\n" * 3)
    assert table.columns.tolist() == ["x", "V2", "y"]
    assert len(table) == 6
    assert len(read_content("x,,,y\n" + "1,2,3,a\n4,5,7,b\n" * 3)) == 6


def test_single_column_is_not_split_at_spaces(read_content):
    assert read_content("leaf length\n1.5\n2.5\n").to_dict("list") == {"leaf length": [1.5, 2.5]}
    assert read_content("kind\nAcer rubrum\nAcer negundo\nAcer rubrum\n").shape == (3, 1)
    assert read_content("species name\nAcer rubrum\nAcer negundo\nAcer rubrum\n").shape == (3, 1)


def test_read_table_imports_no_estimator_library(exports, tmp_path):
    (tmp_path / "a.csv").write_text(exports["clean"], encoding="utf-8")
    code = (
        "import sys, betasets; betasets.read_table('a.csv');"
        "assert not {'sklearn', 'skops', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
