import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

from betasets.data.encoder import TableEncoder
from betasets.data.row_hashing import hash_rows
from betasets.data.schema import Schema
from betasets.data.table import as_table

DAYS = [dt.date(1970, 1, 2), None, dt.date(1970, 1, 4), dt.date(1970, 1, 10)]


def fit_encoder(table):
    return TableEncoder.from_table(table, Schema.from_table(table))


def encode_table(train, new=None):
    return fit_encoder(as_table(train)).encode_dense(as_table(train if new is None else new))


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, np.nan, 3, 9]),
        pd.Series([1, None, 3, 9], dtype="Int64"),
        pd.Series([1, None, 3, 9], dtype="float32[pyarrow]"),
        pd.Series([1, pd.NA, Decimal(3), 9.0], dtype=object),
        pd.Series(
            [Decimal(1), None, Decimal(3), Decimal(9)], dtype=pd.ArrowDtype(pa.decimal128(5))
        ),
        pd.Series([1, np.nan, 3, 9], dtype="Sparse[float]"),
        pd.Series(DAYS),
        pd.Series(DAYS, dtype="date32[pyarrow]"),
        pd.Series(pd.to_datetime(DAYS)),
        pd.Series(pd.to_datetime(DAYS, utc=True).tz_convert("Asia/Tokyo")),
        pd.Series(pd.to_datetime(DAYS)).dt.to_period("D"),
        pd.Series(pd.to_timedelta([1, None, 3, 9], unit="D")),
    ],
    ids=lambda column: str(column.dtype),
)
def test_encoding_and_hash_ignore_dtype(column):
    assert encode_table(column.to_frame()).ravel().tolist() == [1, 3, 3, 9]
    assert np.array_equal(hash_rows(column.to_frame()), hash_rows([[1], [np.nan], [3], [9]]))


@pytest.mark.parametrize(
    "dtype", [object, "str", "category", "string[pyarrow]", pd.ArrowDtype(pa.string())]
)
def test_missing_is_a_level_and_rare_levels_are_pooled(dtype):
    train = pd.DataFrame({"site": ["a", "a", "b", "b", None, None, "once"]}, dtype=dtype)
    new = pd.DataFrame({"site": ["b", None, "once", "unseen"]}, dtype=dtype)
    assert encode_table(train, new).sum(axis=1).tolist() == [1, 1, 0, 0]
    assert encode_table(train).sum(axis=0).tolist() == [2, 2, 2]
    assert np.array_equal(hash_rows(new), hash_rows(new.astype(object)))


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]"])
def test_booleans_are_numbers(dtype):
    frame = pd.DataFrame({"flag": [True, False, None, False]}, dtype=dtype)
    assert encode_table(frame).ravel().tolist() == [1, 0, 0, 0]


def test_only_repeated_levels_add_columns():
    ids = pd.DataFrame({"row": [f"r{i}" for i in range(5000)], "subject": np.arange(5000) // 2})
    assert encode_table(ids.astype(str)).shape == (5000, 2500)


def test_encoding_and_hash_ignore_container():
    rows = [[1.0, "a"], [2.0, "a"], [None, "b"], [4.0, "b"]]
    for other in (
        np.array(rows, dtype=object),
        pd.DataFrame(rows),
        pl.DataFrame(rows, orient="row"),
    ):
        assert np.array_equal(encode_table(other), encode_table(rows))
        assert np.array_equal(hash_rows(other), hash_rows(rows))


@given(arrays(np.float64, (6, 3), elements=st.sampled_from([0, -0.0, 1, 0.1, -7.3, np.nan])))
def test_row_hash_depends_only_on_values(X):
    hashes = hash_rows(X)
    for other in (X.astype(np.float32), sparse.csc_array(X), pd.DataFrame(X).astype(object)):
        assert np.array_equal(hash_rows(other), hashes)
    assert np.array_equal(hash_rows(X[::-1])[::-1], hashes)
    assert len(set(hashes)) == len(pd.DataFrame(X + 0.0).drop_duplicates())


def test_mixed_column_hash_ignores_batch():
    frame = pd.DataFrame({"code": [1, "a", dt.date(2020, 1, 1), [2]]})
    assert hash_rows(frame).tolist() == [hash_rows(frame[i : i + 1])[0] for i in range(4)]


@pytest.mark.parametrize(
    ("new", "message"),
    [({"dose": ["high"]}, "'dose' held numbers.*high"), ({"dose": [np.inf]}, "'dose'.*infinite")],
)
def test_invalid_value_error_names_column(new, message):
    with pytest.raises(ValueError, match=message):
        encode_table(pd.DataFrame({"dose": [1, 2]}), pd.DataFrame(new))


def test_table_above_cell_limit_is_rejected():
    with pytest.raises(ValueError, match="limit"):
        encode_table(sparse.eye_array(100_000))


def test_missing_indicators_and_level_ranks_are_added():
    grades = pd.Categorical(["low", "high", "mid", None] * 2, ["low", "mid", "high"], ordered=True)
    table = pd.DataFrame({"dose": [1, 1, np.nan, np.nan] * 2, "grade": grades})
    encoded = fit_encoder(table).encode_dense(table)
    assert encoded[:4, :2].tolist() == [[0, 0], [2, 0], [1, 1], [1, 1]]
    clean = np.random.default_rng(0).normal(size=(20, 3))
    np.testing.assert_array_equal(fit_encoder(clean).encode_dense(clean), clean)


def test_many_levels_are_kept_and_scored_in_chunks():
    table, chunk_sizes = pd.DataFrame({"code": [f"p{row % 2000}" for row in range(10_000)]}), []
    encoder = fit_encoder(table)

    def score_chunk(chunk):
        chunk_sizes.append((encoded := encoder.encode_dense(chunk)).size)
        return encoded.argmax(axis=1)

    assert len(set(encoder.score_in_chunks(table, score_chunk))) == 2000
    assert max(chunk_sizes) <= 2**23
