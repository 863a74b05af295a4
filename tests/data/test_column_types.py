"""Files and DataFrames share the column types, and a new type is one class and one line."""

import os
import re
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from betasets import read_table, rlib
from betasets.data.column_types import COLUMN_TYPES, TEXT, RInput, detect_column_type
from betasets.data.schema import Schema

CONTRIBUTING = Path(__file__).parents[2] / "docs" / "contributing.md"
EXAMPLES = {
    "boolean": pd.Series([True, False, True, False]),
    "number": pd.Series([1.5, np.nan, 2.5, 1.5]),
    "date": pd.Series(pd.to_datetime(["2024-01-31", None, "2024-03-01", "2024-03-01"])),
    "duration": pd.Series(pd.to_timedelta([1, None, 3, 3], unit="h")),
    "category": pd.Series(pd.Categorical(["b", None, "a", "a"], ["b", "a"], ordered=True)),
    "text": pd.Series(["b", None, "a", "a"]),
}


@pytest.mark.parametrize("name", COLUMN_TYPES)
def test_file_and_frame_get_same_column(name, tmp_path):
    frame = pd.DataFrame({"x": EXAMPLES[name]})
    frame.to_parquet(tmp_path / "table.parquet")
    (expected,) = Schema.from_table(frame).columns
    assert expected.type is COLUMN_TYPES[name]
    assert Schema.from_table(read_table(tmp_path / "table.parquet")).columns == [expected]


@pytest.mark.parametrize("name", COLUMN_TYPES)
def test_generated_values_have_own_type(name):
    column = COLUMN_TYPES[name].describe_column("x", EXAMPLES[name])
    values = column.type.generate_values(column, np.array([0.5, -1.25, 2.0]))
    assert len(values) == 3
    assert detect_column_type(values) is column.type


@pytest.mark.parametrize("levels", [["01", "2", "3+"], ["01", "2", "none", "other"]])
def test_missing_number_matches_no_r_level(levels):
    names = TEXT.cast_to_r(pd.Series([1, np.nan, 2]), RInput("text", levels))
    assert names.tolist() == ["01", None, "2"]


def test_new_type_is_one_class_and_one_line(tmp_path):
    """Adds the example of docs/contributing.md to a copy of the package, and uses it there."""
    section = CONTRIBUTING.read_text().split("## A new column type")[1].split("\n## ")[0]
    definition, registration = re.findall(r"```python\n(.*?)```", section, re.DOTALL)
    assert definition.count("\nclass ") == registration.count("\n") == 1
    package = shutil.copytree(files("betasets"), tmp_path / "betasets")
    shutil.copytree(rlib.__path__[0], package / "rlib", dirs_exist_ok=True)
    (package / "data/column_types/time_of_day.py").write_text(definition)
    with (package / "data/column_types/__init__.py").open("a") as file:
        file.write(f"from betasets.data.column_types.time_of_day import TimeOfDay\n{registration}")
    process = subprocess.run(
        [sys.executable, Path(__file__).with_name("check_time_of_day.py")],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
