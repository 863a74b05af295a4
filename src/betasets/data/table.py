"""Conversion of a user's table to a DataFrame, an array or a sparse matrix."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Ints

if TYPE_CHECKING:
    from scipy import sparse

# What a user may pass: any frame, array, sparse matrix or list of rows; or texts or images.
type Rows = ArrayLike | pd.DataFrame | sparse.sparray | sparse.spmatrix
type AnyTable = pd.DataFrame | Array | sparse.csr_array
# reticulate passes R's integer NA as its sentinel value.
_R_INTEGER_NA = -(2**31)


def as_table(X: Rows) -> AnyTable:
    """Convert numeric data to a 2-D array or a CSR matrix, and anything else to a DataFrame."""
    if hasattr(X, "to_pandas"):
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        if X.shape[1] == 0:
            raise ValueError(f"X has no columns: its shape is {X.shape}.")
        return _mask_r_integer_na(X)
    if not hasattr(X, "tocsr"):
        array = np.asarray(X)
        if array.dtype == np.int32 and (array == _R_INTEGER_NA).any():
            array = np.where(array == _R_INTEGER_NA, np.nan, array)
        if array.ndim == 2 and array.dtype.kind in "OUSMm":
            # numpy would cast the numbers of a mixed list to strings.
            return as_table(pd.DataFrame(X if isinstance(X, list) else array))
        X = array
    # Imported here, since reading a file needs no scikit-learn.
    from sklearn.utils import check_array

    return check_array(
        X, accept_sparse="csr", dtype=None, ensure_all_finite=False, ensure_min_samples=0
    )


def _mask_r_integer_na(frame: pd.DataFrame) -> pd.DataFrame:
    for index in np.flatnonzero(frame.dtypes.to_numpy() == np.dtype(np.int32)):
        if (is_missing := frame.iloc[:, index] == _R_INTEGER_NA).any():
            frame = frame.copy(deep=False)
            frame.isetitem(index, frame.iloc[:, index].astype(np.float64).mask(is_missing))
    return frame


def take_rows(X: Any, indices: Ints | slice) -> Any:
    """Select rows by position from a frame, a Series, an array, a sparse matrix or a list."""
    if isinstance(X, list) and not isinstance(indices, slice):
        return [X[index] for index in indices]
    return X.iloc[indices] if hasattr(X, "iloc") else X[indices]


def count_rows(X: Any) -> int:
    return int(X.shape[0]) if hasattr(X, "shape") else len(X)


def has_column_names(X: Rows) -> bool:
    return hasattr(X, "columns")


def is_table(X: Rows) -> bool:
    if has_column_names(X):
        return True
    return len(X.shape) == 2 if hasattr(X, "shape") else np.asarray(X, object).ndim == 2


def flatten_to_table(X: Rows, may_be_table: bool = True) -> AnyTable:
    """Convert X to a table, flattening each text or image to one row."""
    if isinstance(X, list) and not may_be_table:
        # Token lists of equal length would be mistaken for a table.
        return pd.DataFrame(np.fromiter(X, object, len(X)))
    if is_table(X):
        return as_table(X)
    cells = np.asarray(X, dtype=object if isinstance(X, list) else None)
    if cells.ndim == 0:
        raise ValueError(f"X must be a collection of rows; got a {type(X).__name__}.")
    return as_table(cells.reshape(len(cells), int(np.prod(cells.shape[1:]))))


def get_row_index(X: Rows, n_rows: int) -> pd.Index:
    return X.index if isinstance(X, pd.DataFrame | pd.Series) else pd.RangeIndex(n_rows)
