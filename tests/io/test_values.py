"""The values and column types that `read_table` infers from text."""

from datetime import datetime

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from betasets import read_table
from betasets.io import TableError, TableWarning

pytestmark = pytest.mark.filterwarnings("ignore::betasets.io.TableWarning")


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,y\n" + "".join(f"{i}.5 cm,a\n" for i in range(12)), "numbers with a unit"),
        ("x,y\n12%,a\n15,b\n13%,a\n", "row 3.*'15' has no percent sign"),
        ("x,y\n12,a\n15%,b\n13,a\n", "row 3.*'15%' has a percent sign"),
        ("x,y\n1.2,a\n<0.5,b\n<0.1,a\n3,b\n>9,a\n", "row 3.*'<0.5' is not a number"),
        ("x,y\n1,a\n-inf,b\n", "row 3.*infinite"),
        ("x;y\n1,5;a\n2,5;a\n3.25;b\n", "row 4.*'3.25' is not a number"),
        ("x,y\n13/01/2024,a\n14/01/2024,a\n01/15/2024,b\n", "row 4.*not a date"),
        ("x,z,y\nmm,kg,\n1,2,a\n3,4,b\n5,6,a\n", "row 2.*'mm'.*may hold units"),
    ],
)
def test_invalid_value_is_rejected_with_row_number(read_content, text, message):
    with pytest.raises(TableError, match=message):
        read_content(text)


@pytest.mark.parametrize(
    ("text", "message", "options", "expected"),
    [
        ("x;y\n1.234;a\n2.500;b\n", "row 2.*'1.234'.*two ways", {"decimal": ","}, [1234, 2500]),
        ('x,y\n"1,234",a\n12,b\n', "row 2.*'1,234'.*two ways", {"decimal": "."}, [1234, 12]),
        (
            "x,y\n03/03/2024,a\n01/02/2024,b\n",
            "row 3.*'01/02/2024'.*dates='dmy' or dates='mdy'",
            {"dates": "dmy"},
            [datetime(2024, 3, 3), datetime(2024, 2, 1)],
        ),
        ("x,y\n1,a\n\nlow,b\n3,b\n", "row 4, column 'x': 'low'", {"na": "low"}, [1, -1, 3]),
        ("x,y\n1,a\n2,b\n3+,b\n", "categorical=", {"categorical": "x"}, ["1", "2", "3+"]),
        ("x,y\nA,1\na,2\nA,1\na,5\n", "'A' is on 2 rows", {"case": "keep"}, list("AaAa")),
        ("x,y\nA,1\na,2\nA,1\na,5\n", "case='merge'", {"case": "merge"}, list("AAAA")),
        ("x,y\nť,1\nb,2\n".encode("cp1250"), "not valid UTF-8", {"encoding": "cp1250"}, ["ť", "b"]),
        (
            "x,y\n3/31/69,a\n1/31/45,b\n",
            "row 3.*'1/31/45'.*either century.*years_from=1930",
            {"years_from": 1930},
            [datetime(1969, 3, 31), datetime(1945, 1, 31)],
        ),
        ("x,1,2,3\na,5,1,9\nb,4,4,1\n", "names or data", {"header": True}, ["a", "b"]),
    ],
)
def test_ambiguity_error_names_working_option(read_content, text, message, options, expected):
    with pytest.raises(TableError, match=message):
        read_content(text)
    assert [-1 if pd.isna(x) else x for x in read_content(text, **options)["x"]] == expected


def test_mixed_date_formats_in_one_column(read_content):
    timestamps = {
        "9999-12-31": datetime(9999, 12, 31),
        "1 Sept 1500 12:05 AM": datetime(1500, 9, 1, 0, 5),
        "2024-01-31T23:30:00.2500000-05:30": datetime(2024, 2, 1, 5, 0, 0, 250_000),
    }
    table = read_content("x,y\n" + "".join(f"{text},1\n" for text in timestamps))
    assert table["x"].tolist() == list(timestamps.values())


def test_other_column_resolves_decimal_mark_and_date_order(read_content):
    table = read_content("a;b;c;d\n1.234;0,5;01/02/2024;31/01/2024\n")
    assert table.iloc[0].tolist() == [1234, 0.5, datetime(2024, 2, 1), datetime(2024, 1, 31)]


def test_labels_keep_format_and_integers_are_parsed(read_content):
    assert read_content("x,y\n1,1.10\n2,1.1\n", target="Y")["y"].tolist() == ["1.10", "1.1"]
    assert read_content("x,y\n1,10\n2,2\n", target="y")["y"].tolist() == [10, 2]
    assert read_content("x,y\n1,None\n2,NA\n", target="y")["y"].isna().tolist() == [False, True]
    assert read_content("x,y\n1,None\nNA,NA\n", keep_na=True).isna().sum().tolist() == [1, 0]


@pytest.mark.parametrize("template", ["({})", "{}-", "(${})", "$ ({})", "−{}"])
def test_accounting_negatives(read_content, template):
    cells = [template.format("0.13"), "2.5", template.format("1,234.5")]
    table = read_content(pd.DataFrame({"x": cells, "y": 1}).to_csv(index=False))
    assert table["x"].tolist() == [-0.13, 2.5, -1234.5]


def test_ranges_are_categories_and_zero_needs_no_percent_sign(read_content):
    table = read_content("x,y\n<5,0\n5-10,5%\n>10,20%\n")
    assert table.to_dict("list") == {"x": ["<5", "5-10", ">10"], "y": [0, 0.05, 0.2]}


def test_two_digit_years_near_2000_are_unambiguous(read_content):
    table = read_content("x,y\n12/31/98,a\n1/31/03,b\n1/31/2045,b\n")
    assert table["x"].dt.year.tolist() == [1998, 2003, 2045]


def test_possible_serial_dates_emit_warning(read_content):
    with pytest.warns(TableWarning, match="45292 may be a spreadsheet's 2024-01-01"):
        read_content("x,y\n" + "45292,a\n45400,b\n" * 10)


def test_identifier_emits_warning_or_becomes_index(read_content):
    text = "leaf,x\n" + "".join(f"{100 + i},{i % 3}\n" for i in range(30))
    with pytest.warns(TableWarning, match="'leaf' should probably not be a feature"):
        read_content(text)
    assert read_content(text, id="leaf").index[0] == 100


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.sampled_from([(",", "."), (";", ","), ("\t", ","), ("\t", "."), ("|", ".")]),
)
def test_floats_round_trip_exactly(tmp_path_factory, numbers, dialect):
    path = tmp_path_factory.getbasetemp() / "numbers.csv"
    table = pd.DataFrame({"x": numbers, "half": 0.5, "label": "a"})
    table.to_csv(path, index=False, sep=dialect[0], decimal=dialect[1])
    assert read_table(path, id="label")["x"].tolist() == numbers
