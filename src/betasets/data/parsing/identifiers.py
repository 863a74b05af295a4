"""Detects the columns that identify rows or subjects, and so are no features."""

import re

import numpy as np
import pandas as pd

_IDENTIFIER_NAME = re.compile(
    r"(?i:(.*[ _.\-])?(id|uuid|guid|nr|idx)|id[ _.\-].*|index|row([ _.]?(names?|num(ber)?|no))?"
    r"|no\.?|#|obs|serial)|.*[a-z]I[dD]"
)
_MIN_ROWS = 20


def is_identifier_name(name: str) -> bool:
    """Whether a column's name is typical of an identifier.

    >>> [is_identifier_name(name) for name in ("PassengerId", "leaf_id", "acid")]
    [True, True, False]
    """
    return _IDENTIFIER_NAME.fullmatch(name) is not None


def get_identifier_reason(column: pd.Series) -> str | None:
    """Return why a column seems to be an identifier, or None if it does not."""
    is_text = not pd.api.types.is_numeric_dtype(column) and column.dtype.kind not in "Mm"
    if not is_text and column.dtype.kind not in "iuf":
        return None
    if column.dtype.kind == "f" and (column.to_numpy(dtype=float) % 1 > 0).any():
        return None
    values = column.dropna()
    n_rows, n_distinct = len(values), values.nunique()
    is_unique = n_distinct == n_rows > 1
    has_many_values = is_unique or n_distinct > max(_MIN_ROWS, n_rows / 20)
    if has_many_values and is_identifier_name(str(column.name)):
        return "its name and values are those of an identifier"
    if not is_unique or n_rows < len(column) / 2:
        return None
    if is_text:
        return "its text differs on every row" if n_rows >= _MIN_ROWS / 2 else None
    numbers = values.to_numpy(dtype=float)
    is_consecutive = n_rows >= 5 and (np.diff(numbers) == 1).all()
    # Measurements in so narrow a range would repeat in all but one table of 20,000.
    is_dense = n_rows >= _MIN_ROWS and np.ptp(numbers) < n_rows**2 / 20
    return "it numbers the rows" if is_consecutive or is_dense else None
