"""A later file is read as the training file was, or it is rejected."""

import logging
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from sklearn.dummy import DummyClassifier

from betasets import BetaSetClassifier, load, read_table
from betasets.io import TableError, TableWarning
from betasets.io.matching import ColumnSelection, open_matched_file
from betasets.io.reading import read_training_file
from betasets.readers.options import ReadOptions


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_csv(text, encoding="utf-8"):
    Path("a.csv").write_text(text, encoding=encoding)
    return "a.csv"


def write_column(*cells):
    lines = (f"{cell},{'ab'[index % 2]}\n" for index, cell in enumerate(cells))
    return write_csv("x,y\n" + "".join(lines))


def fit_and_reload(path, **options):
    file = read_training_file(path, ReadOptions(**options), {"target": "y"})
    model = BetaSetClassifier(DummyClassifier(), size=1, rule="top")
    model.fit(file.rows.X, file.rows.labels, file_style=file.style).save("m.bsets")
    return load("m.bsets", trust=True)


PERCENT, POINTS, FRACTIONS = ["35%", "50%"] * 2, [35, 50] * 2, [0.35, 0.5] * 2


@pytest.mark.parametrize(("training", "later"), [(PERCENT, POINTS), (POINTS, PERCENT)])
def test_changed_percent_scale_is_rejected(training, later):
    model = fit_and_reload(write_column(*training))
    with pytest.raises(TableError, match=r"row 2, column 'x'.*percent sign.*in training"):
        read_table(write_column(*later), like=model)


@pytest.mark.parametrize("training", [PERCENT, FRACTIONS])
@pytest.mark.parametrize("later", [PERCENT, FRACTIONS])
def test_percentages_equal_their_fractions(training, later):
    model = fit_and_reload(write_column(*training))
    assert read_table(write_column(*later), like=model)["x"].tolist() == FRACTIONS


def test_worksheet_percent_format_counts_as_sign():
    pd.DataFrame({"x": FRACTIONS, "y": list("abab")}).to_excel("a.xlsx", index=False)
    book = openpyxl.load_workbook("a.xlsx")
    for cell in book.active["A"]:
        cell.number_format = "0%"
    book.save("a.xlsx")
    model = fit_and_reload("a.xlsx")
    assert read_table(write_column("2%"), like=model)["x"].tolist() == [0.02]
    with pytest.raises(TableError, match="no percent sign"):
        read_table(write_column(*POINTS), like=model)


def test_stored_encoding_applies_only_to_non_utf8_files():
    text = "x,y\n" + "Łódź,a\nPlzeň,b\n" * 2
    model = fit_and_reload(write_csv(text, "cp1250"), encoding="windows-1250")
    assert read_table(write_csv(text), like=model)["x"][0] == "Łódź"
    with pytest.warns(TableWarning, match="read as windows-1250"):
        assert read_table(write_csv(text, "cp1250"), like=model)["x"][0] == "Łódź"


def test_years_from_is_stored_and_defaults_in_format_1():
    model = fit_and_reload(write_column(*["1/31/45", "3/31/69"] * 2), years_from=1920)
    assert read_table(write_column("1/31/25"), like=model)["x"][0].year == 1925
    del model.schema_.file.formats["years_from"]
    assert read_table(write_column("1/31/45"), like=model)["x"][0].year == 2045


def test_serial_numbers_parse_as_dates_in_date_column(caplog):
    model = fit_and_reload(write_column(*["2024-01-31", "2024-03-01"] * 2))
    with caplog.at_level(logging.INFO, "betasets.io"):
        later = read_table(write_column(45322, 45322.75), like=model)
    assert later["x"].tolist() == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-01-31 18:00")]
    assert "spreadsheet's dates" in caplog.text


def test_typography_and_lost_leading_zero_match_levels():
    model = fit_and_reload(write_column(*["Côte d'Or", "07"] * 2))
    assert read_table(write_column("Côte d’Or", 7), like=model)["x"].tolist() == ["Côte d'Or", "07"]


def test_row_numbers_count_skipped_rows(monkeypatch):
    monkeypatch.setattr("betasets.readers.source._CHUNK_ROWS", 2)
    schema = fit_and_reload(write_column(1, 2, 1, 2)).schema_
    path = write_csv("x,y\n,\n1,a\n,\n\n2,b\n3,a\n,\n")
    with (
        pytest.warns(TableWarning, match="3 rows of empty cells: row 2, 4, 8"),
        open_matched_file(path, schema, ReadOptions(), ColumnSelection()) as file,
    ):
        numbers = np.concatenate([chunk.row_numbers for chunk in file.read_chunks()])
    assert numbers.tolist() == (pd.read_csv(path).dropna().index + 1).tolist() == [2, 4, 5]


CODES = pd.DataFrame({"x": [2, 1, 9, 2] * 2, "age": [30, 999, 41.5, 50] * 2, "y": [3, 1, 2, 3] * 2})
LABELS = {"x": {1: "yes", 2: "no", 9: "refused"}, "y": {1: "low", 2: "mid", 3: "high"}}


def write_survey(labels=LABELS):
    pyreadstat.write_sav(
        CODES,
        "a.sav",
        variable_value_labels=labels,
        missing_ranges={"x": [9], "age": [{"lo": 900, "hi": np.inf}]},
        variable_measure={"y": "ordinal"},
    )
    return "a.sav"


@pytest.mark.parametrize(
    "export",
    [
        CODES.to_csv(index=False),
        CODES.astype(float).to_csv(index=False, sep=";", decimal=",", float_format="%.2f"),
        CODES.replace(LABELS).to_csv(index=False),
    ],
)
def test_csv_export_matches_labelled_file(export):
    model = fit_and_reload(write_survey())
    assert model.class_order_.tolist() == ["low", "mid", "high"]
    expected = read_table("a.sav", target="y")
    assert expected[["x", "age"]].isna().sum().tolist() == [2, 2]
    pd.testing.assert_frame_equal(read_table(write_csv(export), like=model), expected)
    pd.testing.assert_frame_equal(read_table("a.sav", like=model), expected)


def test_model_fitted_on_codes_reads_labelled_file_as_codes():
    model = fit_and_reload(write_csv(CODES.to_csv(index=False)))
    later = read_table(write_survey(), like=model)
    assert later["x"].tolist()[:2] == [2, 1]
    assert later["y"].tolist() == CODES["y"].tolist()


def test_codes_equal_to_labels_are_resolved_or_rejected():
    model = fit_and_reload(write_survey({"x": {1: "0", 2: "1"}}))
    for text in ("x,age\n1,30\n0,30\n", "x,age\n2,30\n1,30\n"):
        assert read_table(write_csv(text), like=model)["x"].tolist() == ["1", "0"]
    with pytest.raises(TableError, match=r"row 2.*both a code and a value label"):
        read_table(write_csv("x,age\n1,30\n"), like=model)


def test_codes_are_rejected_without_codebook():
    table = read_table(write_survey())
    model = BetaSetClassifier(DummyClassifier(), size=1, rule="top").fit(table[["x"]], table["y"])
    with pytest.raises(TableError, match=r"'x' holds codes such as 2.*'yes', 'no'"):
        read_table(write_csv(CODES.to_csv(index=False)), like=model)
