"""A hash of each row, which breaks ties and identifies duplicates. Saved models depend on it."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from betasets._base.arrays import Keys
from betasets._base.hashing import get_column_salts, hash_texts, mix_bits
from betasets.data import column_types
from betasets.data.table import Rows, as_table

_CHUNK_CELLS = 2**18


def hash_rows(X: Rows) -> Keys:
    """Hash each row's values, whatever their dtype and however the table is stored."""
    table = as_table(X)
    salts = get_column_salts(table.shape[1])
    if sparse.issparse(table):
        table = sparse.csr_array(table, copy=True)
        table.sum_duplicates()
        parts = _hash_numbers(table.data), table.indices, table.indptr
        return mix_bits(sparse.csr_array(parts, table.shape) @ salts)
    hashes = np.zeros(table.shape[0], dtype=np.uint64)
    if isinstance(table, pd.DataFrame):
        is_numpy = np.array([column_types.is_numpy_number(dtype) for dtype in table.dtypes])
        for index in np.flatnonzero(~is_numpy):
            hashes += _hash_column(table.iloc[:, index]) * salts[index]
        table = (table if is_numpy.all() else table.iloc[:, is_numpy]).to_numpy(np.float64)
        salts = salts[is_numpy]
    step = max(_CHUNK_CELLS // max(len(salts), 1), 1)
    for start in range(0, len(hashes), step):
        hashes[start : start + step] += _hash_numbers(table[start : start + step]) @ salts
    return mix_bits(hashes)


def _hash_numbers(values: Any) -> Keys:
    """Zero hashes to zero, so that a sparse matrix equals its dense form."""
    exact = np.asarray(values, dtype=np.float64) + 0.0  # Adding 0 turns -0.0 into 0.0.
    # Single precision, so that a float32 copy is the same row; but it would merge large counts.
    is_small = np.abs(exact) < 2**24
    rounded = np.where(is_small, np.where(is_small, exact, 0).astype(np.float32) + 0.0, exact)
    rounded[np.isnan(exact)] = np.nan
    return mix_bits(rounded.view(np.uint64)) - mix_bits(np.zeros(1))


def _hash_column(values: pd.Series) -> Keys:
    if values.dtype != object:
        column_type = column_types.detect_column_type(values)
        if not column_type.is_nominal:
            return _hash_numbers(column_type.to_numbers(values))
    # Value by value, since a row's hash must not depend on what else is in the column.
    codes, distinct = column_types.factorize_values(values)
    hashes = np.append(hash_texts(distinct), _hash_numbers([np.nan]))
    for column_type in column_types.COLUMN_TYPES.values():
        classes = column_type.value_classes
        if classes and any(matches := [isinstance(value, classes) for value in distinct]):
            typed = pd.Series(distinct, dtype=object)[matches]
            hashes[typed.index] = _hash_numbers(column_type.to_numbers(typed))
    return hashes[codes]
