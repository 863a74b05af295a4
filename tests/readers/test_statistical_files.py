"""The data files of R, Stata, SPSS and SAS."""

import subprocess
from datetime import datetime, timedelta

import pandas as pd
import pytest

from betasets import read_table
from betasets.io import TableError, TableWarning
from betasets.io.reading import read_training_file
from betasets.rbridge.installation import r_home
from betasets.readers import options as limits
from betasets.readers.options import ReadOptions

WRITE_FILES_SCRIPT = """
d <- data.frame(
  x = c(1.5, NA, 3, 3), n = c(1L, NA, 3L, 3L), s = c("Z\\u00fcrich", NA, "b", "b"),
  f = factor(c("b", NA, "a", "a"), c("b", "z", "a")),
  o = ordered(c("low", "high", NA, "mid"), c("low", "mid", "high")),
  day = as.Date(c("2024-01-31", NA, "1900-01-01", "2024-01-31")),
  at = as.POSIXct("2024-01-31 10:30", tz = "UTC") + c(0, NA, 0, 0)
)
d$span <- hms::hms(c(90, NA, 3600, 0))
spss <- d
spss$answer <- haven::labelled_spss(c(2, 1, 9, 1), c(yes = 1, no = 2, refused = 9), na_values = 9)
spss$age <- haven::labelled_spss(c(30, 998, 41, 85), c(older = 85), na_range = c(900, Inf))
haven::write_sav(spss, "d.sav")
saveRDS(tibble::as_tibble(spss), "d.rds")
saveRDS(spss, "old.rds", version = 2, compress = "xz")
fit <- lm(x ~ n, d)
save(spss, fit, file = "d.RData")
save(spss, iris, file = "two.rda")
saveRDS(fit, "fit.rds")
stata <- d
tagged <- haven::tagged_na("a")
stata$answer <- haven::labelled(c(2, 1, tagged, 1), c(yes = 1, no = 2, refused = tagged))
stata$age <- haven::labelled(c(30, tagged, 41, 85), c(older = 85))
haven::write_dta(stata, "d.dta")
haven::write_xpt(d, "d.xpt")
suppressWarnings(haven::write_sas(d, "d.sas7bdat"))

special <- data.frame(ok = c(TRUE, NA, FALSE), row.names = c("Fiat", "Volvo", "Audi"))
special$scaled <- scale(1:3)
special$wait <- as.difftime(c(1, NA, 3), units = "hours")
special$region <- addNA(factor(c("NA", "EU", NA)))
special$digits <- as.character(c(10, 2, 2))
special$sex <- haven::labelled(c("f", "m", "f"), c(female = "f", male = "m"))
special$day <- structure(c(0L, NA, 1L), class = "Date")
special$as_is <- I(c("a", "b", "a"))
saveRDS(special, "special.rds")
saveRDS(iris[c(3, 60), ], "subset.rds")
saveRDS(setNames(iris[1:2], c("x", "x")), "duplicate.rds")
nested <- iris
nested$notes <- as.list(1:150)
saveRDS(nested, "nested.rds")
saveRDS(iris[0, ], "empty.rds")
lazy <- new.env()
delayedAssign("d", {file.create("ran"); iris}, assign.env = lazy)
save("d", envir = lazy, file = "promise.RData", eval.promises = FALSE)
"""


@pytest.fixture(scope="module")
def r_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("r")
    (directory / "write.R").write_text(WRITE_FILES_SCRIPT, encoding="utf-8")
    subprocess.run([r_home() / "bin" / "Rscript", "write.R"], cwd=directory, check=True)
    return directory


def to_list(column):
    return [None if pd.isna(cell) else cell for cell in column]


@pytest.mark.parametrize(
    "name", ["d.rds", "old.rds", "d.RData", "d.sav", "d.dta", "d.xpt", "d.sas7bdat"]
)
def test_values_round_trip(r_directory, name):
    table = read_table(r_directory / name)
    assert table.index.tolist() == [0, 1, 2, 3]
    assert to_list(table["x"]) == [1.5, None, 3, 3]
    assert to_list(table["n"]) == [1, None, 3, 3]
    assert to_list(table["s"]) == ["Zürich", None, "b", "b"]
    assert to_list(table["day"])[:3] == [datetime(2024, 1, 31), None, datetime(1900, 1, 1)]
    assert to_list(table["at"])[:2] == [datetime(2024, 1, 31, 10, 30), None]
    if name != "d.dta":  # Stata has no such type.
        assert to_list(table["span"])[:3] == [timedelta(seconds=90), None, timedelta(hours=1)]


@pytest.mark.parametrize("name", ["d.rds", "old.rds", "d.RData", "d.sav", "d.dta"])
def test_factors_value_labels_and_missing_codes(r_directory, name):
    table = read_table(r_directory / name)
    assert to_list(table["f"]) == ["b", None, "a", "a"]
    assert table["f"].cat.categories.tolist() == ["b", "z", "a"]
    assert not table["f"].cat.ordered
    assert to_list(table["answer"]) == ["no", "yes", None, "yes"]
    assert table["answer"].cat.categories.tolist() == ["yes", "no"]
    assert to_list(table["age"]) == [30, None, 41, 85]
    with pytest.warns(TableWarning, match="once"):
        target = read_training_file(r_directory / name, ReadOptions(), {"target": "o"}).rows.target
    for column in (table["o"], read_table(r_directory / name, target="o")["o"], target):
        assert to_list(column) == ["low", "high", None, "mid"]
        assert column.cat.categories.tolist() == ["low", "mid", "high"]
        assert column.cat.ordered == (name != "d.dta")


def test_r_row_names_and_special_column_classes(r_directory):
    table = read_table(r_directory / "special.rds")
    assert table.index.tolist() == ["Fiat", "Volvo", "Audi"]
    assert {name: to_list(table[name]) for name in table} == {
        "ok": [True, None, False],
        "scaled": [-1, 0, 1],
        "wait": [timedelta(hours=1), None, timedelta(hours=3)],
        "region": ["NA", "EU", None],
        "digits": [10, 2, 2],
        "sex": ["f", "m", "f"],
        "day": [datetime(1970, 1, 1), None, datetime(1970, 1, 2)],
        "as_is": ["a", "b", "a"],
    }
    assert read_table(r_directory / "subset.rds").index.tolist() == [3, 60]


def test_data_frame_is_selected_by_name_or_columns(r_directory):
    assert len(read_table(r_directory / "two.rda", sheet="iris")) == 150
    assert len(read_table(r_directory / "two.rda", target="Species")) == 150


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("two.rda", "data frames 'spss', 'iris'.*sheet="),
        ("fit.rds", "no data frame"),
        ("duplicate.rds", "several columns named 'x'"),
        ("nested.rds", "'notes' has the type list"),
        ("empty.rds", "no rows"),
        ("promise.RData", "promise.RData"),
    ],
)
def test_invalid_r_file_is_rejected_without_running_code(r_directory, name, message, monkeypatch):
    monkeypatch.chdir(r_directory)
    with pytest.raises(TableError, match=message):
        read_table(name)
    assert not (r_directory / "ran").exists()


@pytest.mark.parametrize("name", ["d.rds", "d.sav", "d.dta", "d.sas7bdat"])
def test_truncated_or_oversized_file_is_rejected(r_directory, tmp_path, name, monkeypatch):
    content = (r_directory / name).read_bytes()
    (tmp_path / name).write_bytes(content[: len(content) // 2])
    with pytest.raises(TableError, match="not a readable"):
        read_table(tmp_path / name)
    monkeypatch.setattr(limits, "MAX_ROWS", 3)
    with pytest.raises(TableError, match="too large"):
        read_table(r_directory / name)
