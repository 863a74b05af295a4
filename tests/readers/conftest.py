"""One table, and the ways in which programs and users export it as text."""

import csv

import numpy as np
import pandas as pd
import pytest

from betasets import read_table

TABLE = pd.DataFrame(
    {
        "length": [1234.5, 2.25, np.nan, 40.125] * 3,
        "veins": [3, 12, 7, 3] * 3,
        "site": ["Zürich, east", "north", "north", "it's"] * 3,
        "seen": pd.to_datetime(["2024-01-31", "2024-02-01", "2024-12-03", "2023-05-06"] * 3),
        "hairy": [True, False, False, True] * 3,
        "species": ["oak", "pine", "007", "oak"] * 3,
    }
)
TEXT = TABLE.to_csv(index=False)
LINES = TEXT.splitlines()


def reformat_column(column, formatter, **options):
    values = TABLE[column].map(formatter, na_action="ignore")
    return TABLE.assign(**{column: values}).to_csv(index=False, **options)


EXPORTS = {
    "clean": TEXT,
    "bom and crlf": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "cr": TEXT.replace("\n", "\r"),
    "tabs": TABLE.to_csv(index=False, sep="\t"),
    "semicolons and decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "all quoted": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL),
    "title": "Leaves, 2024\n\n" + TEXT,
    "padded title and metadata": "Leaves,,,,,\nExported,2024-03-01,,,,\n,,,,,\n" + TEXT,
    "numeric metadata": "Year,2024,12\n" + TEXT,
    "comments": "# by a, b, c, d, e, f, g\n# in May\n" + TEXT,
    "group names": "size,,where,,,\n" + TEXT,
    "declared separator": "sep=;\n" + TABLE.to_csv(index=False, sep=";"),
    "blank rows": "\n".join([*LINES[:3], "", "  ", ",,,,,", *LINES[3:], ",,,,,", ""]),
    "trailing separator": "".join(line + ",\n" for line in LINES),
    "concatenated files": "\n".join([*LINES[:5], LINES[0], *LINES[5:]]),
    "totals": TEXT + "Total,75,,,,\n",
    "notes below": TEXT + "\nSource: the 2024 survey\nChecked in May\n",
    "spaces": reformat_column("species", lambda label: f" {label}\u00a0"),
    "decomposed accents": TEXT.replace("ü", "u\u0308"),
    "thousands commas": reformat_column("length", "{:,}".format),
    "thousands points": reformat_column(
        "length", lambda x: f"{x:,}".translate({44: ".", 46: ","}), sep=";"
    ),
    "percentages": reformat_column("length", lambda x: f"{x * 100:g}%"),
    "full-width digits": TEXT.replace("2.25", "２．２５"),
    "currency": reformat_column("length", "${:,}".format),
    "NA": TABLE.to_csv(index=False, na_rep="NA"),
    "question mark": TABLE.to_csv(index=False, na_rep="?"),
    "upper-case booleans": reformat_column("hairy", lambda value: str(value).upper()),
    **{
        date_format: TABLE.to_csv(index=False, date_format=date_format)
        for date_format in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y",
            "%d %b %Y",
            "%B %d, %Y",
            "%Y/%m/%d %H:%M",
        )
    },
}


@pytest.fixture
def clean_table():
    return TABLE.copy()


@pytest.fixture
def exports():
    return EXPORTS


@pytest.fixture(params=EXPORTS)
def exported_text(request):
    return EXPORTS[request.param]


@pytest.fixture
def assert_clean():
    def assert_equals_clean_table(table):
        pd.testing.assert_frame_equal(table, TABLE, check_dtype=False, check_exact=True)
        assert [dtype.kind for dtype in table.dtypes] == list("fiOMbO")

    return assert_equals_clean_table


@pytest.fixture
def read_content(tmp_path):
    """Write text or bytes to a file, and read it with `read_table`."""

    def write_and_read(content, name="table.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(tmp_path / name, **options)

    return write_and_read
