"""Parquet files."""

from datetime import datetime

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

from betasets import read_table


def test_unnamed_pandas_index_is_not_a_feature(clean_table, tmp_path):
    clean_table.iloc[::-1].iloc[[0, 1, 5]].to_parquet(tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet")
    assert table.index.tolist() == [11, 10, 6]
    assert table.columns.tolist() == clean_table.columns.tolist()


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(101, 104, name="leaf_id"),
        pd.Index([7, 3, 5], name="leaf_id"),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]], names=["tree", "leaf"]),
        pd.MultiIndex.from_arrays([["a", "a", "b"], [1, 2, 1]]),
    ],
)
def test_pandas_index_round_trips(tmp_path, index):
    pd.DataFrame({"x": [1.5, 2.5, 1.5]}, index).to_parquet(tmp_path / "a.parquet", row_group_size=2)
    table = read_table(tmp_path / "a.parquet")
    assert table.index.tolist() == index.tolist()
    assert table.columns.tolist() == ["x"]
    assert None in index.names or table.index.names == index.names


def test_categoricals_round_trip(tmp_path):
    expected = pd.DataFrame(
        {
            "grade": pd.Categorical(["high", "high", None, "low"], ["low", "mid", "high"], True),
            "site": pd.Categorical(["b", "a", "b", "a"], ["b", "a"]),
            "plot": pd.Categorical([10, 2, None, 10]),
            "stars": pd.Categorical([3, 1, 2, 1], ordered=True),
        }
    )
    expected.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.parquet"), expected)
    assert read_table(tmp_path / "a.parquet", target="stars")["stars"].equals(expected["stars"])


def test_int96_timestamp_does_not_overflow(tmp_path):
    table = pa.table({"until": pa.array([datetime(9999, 12, 31)], pa.timestamp("us"))})
    parquet.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True)
    assert read_table(tmp_path / "a.parquet")["until"].tolist() == [datetime(9999, 12, 31)]
