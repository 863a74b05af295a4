"""Validation of new rows: their columns are aligned with the training columns once."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd

from betasets._base.arrays import Ints, Keys
from betasets._base.formatting import format_values
from betasets.data.row_hashing import hash_rows
from betasets.data.schema import Schema
from betasets.data.table import (
    AnyTable,
    Rows,
    as_table,
    flatten_to_table,
    has_column_names,
    is_table,
    take_rows,
)


@dataclass(frozen=True, eq=False)
class ValidatedRows:
    """Rows that a public method has validated. This package's estimators take them as they are.

    Attributes
    ----------
    table : DataFrame, ndarray or sparse matrix
        The rows, with the columns of `schema` in its order.
    schema : Schema or None
        None for a table that was not validated against one, such as an encoded matrix.
    original : array-like or None
        The user's object, if third-party estimators must get that instead of `table`.
    is_flattened : bool
        Whether the rows are texts or images, which `table` holds only for hashing.
    duplicate_cache : dict
        The results of duplicate detection, by its parameter `is_discrete`.
    """

    table: AnyTable
    schema: Schema | None = None
    original: Rows | None = None
    is_flattened: bool = False
    duplicate_cache: dict[bool, Ints] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return int(self.table.shape[0])

    @cached_property
    def hashes(self) -> Keys:
        return hash_rows(self.table)

    @property
    def estimator_input(self) -> Rows:
        """The rows as a third-party estimator gets them."""
        return self.table if self.original is None else self.original

    def select_rows(self, indices: Ints | slice) -> Self:
        original = None if self.original is None else take_rows(self.original, indices)
        return replace(self, table=take_rows(self.table, indices), original=original)

    def is_aligned_with(self, schema: Schema) -> bool:
        if self.schema is None or self.is_flattened:
            return False
        return self.schema.names == schema.names and self.schema.n_columns == schema.n_columns


type AnyRows = Rows | ValidatedRows


def validate_rows(X: AnyRows, schema: Schema, estimator_name: str) -> ValidatedRows:
    """Align a table with `schema`, or flatten texts or images, unless that is already done."""
    if isinstance(X, ValidatedRows):
        if X.is_flattened or X.is_aligned_with(schema):
            return X
        X = X.estimator_input
    if not (schema.is_table and is_table(X)):
        return ValidatedRows(flatten_to_table(X, schema.is_table), schema, X, is_flattened=True)
    original = X if isinstance(X, list) and schema.names is None else None
    return ValidatedRows(align_table(X, schema, estimator_name), schema, original)


def align_table(X: AnyRows, schema: Schema, estimator_name: str) -> AnyTable:
    """Return X with the columns of `schema`. Texts and images are rejected."""
    if isinstance(X, ValidatedRows):
        if X.is_aligned_with(schema):
            return X.table
        X = X.estimator_input
    return align_columns(X, schema.names, schema.n_columns, estimator_name)


def align_columns(
    X: Rows, names: list[str] | None, n_columns: int, estimator_name: str
) -> AnyTable:
    """Select the training columns of X, by name if both have names and else by position."""
    table: Any = as_table(X)
    if names is not None and has_column_names(X):
        actual = [str(name) for name in table.columns]
        return table if actual == names else table.iloc[:, _find_column_indices(names, actual)]
    if table.shape[1] != n_columns:
        raise ValueError(
            f"X has {table.shape[1]} features, but {estimator_name} is expecting {n_columns} "
            "features as input."
        )
    if names is None or hasattr(table, "tocsr"):
        return table
    return pd.DataFrame(table).set_axis(names, axis=1)


def match_column_names(X: Rows, names: list[str]) -> list[str]:
    """Map `names` to X's column names, ignoring punctuation: `leaf id` matches `leaf_id`."""
    actual = [str(name) for name in as_table(X).columns] if has_column_names(X) else []  # type: ignore[union-attr]
    by_normalized_name = {re.sub(r"[\W_]", "", name): name for name in actual}
    if set(names) <= set(actual) or len(by_normalized_name) < len(actual):
        return names
    return [by_normalized_name.get(re.sub(r"[\W_]", "", name), name) for name in names]


def _find_column_indices(expected: list[str], actual: list[str]) -> list[int]:
    """Return the index in `actual` of each expected name. Duplicate names are matched in order."""
    if missing := list((Counter(expected) - Counter(actual)).elements()):
        raise ValueError(f"X lacks columns that the model was fitted on: {format_values(missing)}.")
    indices = defaultdict(list)
    for index, name in enumerate(actual):
        indices[name].append(index)
    return [indices[name].pop(0) for name in expected]
