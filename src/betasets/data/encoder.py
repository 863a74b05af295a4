"""Encodes a table as finite numbers, and factors with fixed levels."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import sparse

from betasets._base.arrays import Array, Bools, Floats, Ints
from betasets._base.formatting import format_level
from betasets.data.column_types import CATEGORY, COLUMN_TYPES, Column, is_numpy_number
from betasets.data.column_types.base import factorize_values
from betasets.data.schema import Schema
from betasets.data.table import AnyTable, take_rows

MISSING_LEVEL = "(missing)"
MAX_CELLS = 500_000_000
_CHUNK_CELLS = 2**23
_ROUNDING_ERROR = 64 * np.finfo(np.float64).eps


@dataclass
class Factor:
    """A nominal column. Rare and unseen levels share the code `len(levels)`."""

    levels: list[str]
    ordered: bool
    has_rare: bool
    mode_code: int

    @classmethod
    def from_values(cls, column: Column, values: pd.Series) -> Factor:
        codes, names = _factorize_levels(values)
        counts: Counter[str] = Counter()
        for name, count in zip(names, np.bincount(codes, minlength=len(names)), strict=True):
            counts[name] += int(count)
        # A level that occurs once cannot generalize. This also drops identifiers.
        kept = {name for name, count in counts.items() if count > 1}
        declared = map(format_level, column.levels) if column.type is CATEGORY else []
        levels = [name for name in dict.fromkeys([*declared, *sorted(kept)]) if name in kept]
        level_counts = [counts[name] for name in levels]
        n_rare = len(codes) - sum(level_counts)
        return cls(levels, column.ordered, bool(n_rare), int(np.argmax([*level_counts, n_rare])))

    @property
    def varies(self) -> bool:
        return len(self.levels) + self.has_rare > 1


@dataclass
class TableEncoder:
    """The encoding of each column, by column index, as fitted on the training rows."""

    type_names: list[str]
    medians: Floats
    varies: Bools
    factors: dict[int, Factor]
    # These get a derived column: an indicator of missing values, or an ordered level's rank.
    na_columns: list[int] = field(default_factory=list)
    ranks: dict[int, dict[str, float]] = field(default_factory=dict)

    @classmethod
    def from_table(cls, table: AnyTable, schema: Schema) -> TableEncoder:
        columns = schema.features
        type_names = [column.type.name for column in columns]
        numbers = _convert_table(table, type_names, np.ones(len(columns), dtype=bool))
        high, low = np.fmax.reduce(numbers), np.fmin.reduce(numbers)
        # Scaling would amplify a column that is constant but for rounding.
        varies = high - low > _ROUNDING_ERROR * np.maximum(np.abs(high), np.abs(low))
        factors, ranks = {}, {}
        for index, column in enumerate(columns):
            if column.type.is_nominal:
                values = _get_column(table, index)
                factors[index] = Factor.from_values(column, values)
                varies[index] = factors[index].varies
                if level_ranks := _rank_levels(column, values):
                    ranks[index] = level_ranks
        medians = np.median(numbers, axis=0)
        first_by_pattern: dict[bytes, int] = {}
        for index in np.flatnonzero(np.isnan(medians)).tolist():
            is_missing = np.isnan(numbers[:, index])
            medians[index] = 0 if is_missing.all() else np.median(numbers[~is_missing, index])
            # A single missing value cannot generalize, and equal patterns share one indicator.
            if 1 < is_missing.sum() < len(numbers):
                first_by_pattern.setdefault(is_missing.tobytes(), index)
        return cls(type_names, medians, varies, factors, list(first_by_pattern.values()), ranks)

    @property
    def n_encoded(self) -> int:
        """The width of `encode_dense`. It is 0 if no column varies."""
        n_numbers = int(self.varies.sum()) - len(self.factor_indices)
        return n_numbers + len(self.na_columns) + len(self.ranks) + self.n_levels

    @property
    def n_levels(self) -> int:
        """The number of level indicators, which are the last columns of `encode_dense`."""
        return sum(len(factor.levels) for factor in self.factors.values() if factor.varies)

    @property
    def factor_indices(self) -> list[int]:
        return [index for index, factor in self.factors.items() if factor.varies]

    def get_numeric_indices(self, keep_constant: bool) -> list[int]:
        indices = np.flatnonzero(self.varies | keep_constant).tolist()
        return [index for index in indices if index not in self.factors]

    def get_derived_names(self, names: list[str]) -> list[str]:
        rank_names = [f"{names[index]}..rank" for index in self.ranks]
        return rank_names + [f"{names[index]}..missing" for index in self.na_columns]

    def score_in_chunks(self, table: AnyTable, score: Callable[[AnyTable], Floats]) -> Floats:
        return score_in_chunks(table, score, max(self.n_encoded, len(self.type_names)))

    def encode_numbers(self, table: AnyTable) -> Floats:
        """Return (n, p) finite numbers. A nominal or constant column holds one constant."""
        numbers = _convert_table(table, self.type_names, self.varies)
        np.copyto(numbers, self.medians, where=np.isnan(numbers) | ~self.varies)
        return numbers

    def encode_levels(self, table: AnyTable, index: int) -> Ints:
        """Return the codes of the factor in column `index`."""
        codes = {level: code for code, level in enumerate(self.factors[index].levels)}
        return _map_levels(_get_column(table, index), codes, default=len(codes))

    def encode_derived(self, table: AnyTable) -> Floats:
        """Return the ranks of the ordered levels, then the indicators of missing numbers."""
        parts = [np.empty((table.shape[0], 0))]
        for index, ranks in self.ranks.items():
            parts.append(_map_levels(_get_column(table, index), ranks, ranks[MISSING_LEVEL]))
        if self.na_columns:
            is_needed = np.isin(np.arange(len(self.type_names)), self.na_columns)
            numbers = _convert_table(table, self.type_names, is_needed)
            parts.append(np.isnan(numbers[:, self.na_columns]))
        return np.column_stack(parts)

    def encode_dense(self, table: AnyTable, keep_constant: bool = False) -> Floats:
        """Return the numbers, the derived columns, then the levels' indicators (0 if rare)."""
        _check_cell_limit(table.shape[0], self.n_encoded)
        numbers = self._encode_numeric_part(table, keep_constant)
        if not self.n_levels:
            return np.ascontiguousarray(numbers)
        encoded = np.zeros((len(numbers), numbers.shape[1] + self.n_levels))
        encoded[:, : numbers.shape[1]] = numbers
        encoded[:, numbers.shape[1] :][self._locate_indicators(table)] = 1
        return encoded

    def encode_sparse(self, table: AnyTable) -> sparse.csr_array:
        """Like `encode_dense` with `keep_constant`, for any number of levels."""
        rows, columns = np.array(self._locate_indicators(table), dtype=np.int32)
        shape = table.shape[0], self.n_levels
        indicators = sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)
        numbers = sparse.csr_array(self._encode_numeric_part(table, keep_constant=True))
        return sparse.hstack([numbers, indicators], format="csr")

    def _encode_numeric_part(self, table: AnyTable, keep_constant: bool) -> Floats:
        numbers, indices = self.encode_numbers(table), self.get_numeric_indices(keep_constant)
        if len(indices) < numbers.shape[1]:
            numbers = numbers[:, indices]
        has_derived = self.na_columns or self.ranks
        return np.c_[numbers, self.encode_derived(table)] if has_derived else numbers

    def _locate_indicators(self, table: AnyTable) -> tuple[Ints, Ints]:
        """Return the rows and columns of the ones among the levels' indicators."""
        rows, columns, offset = [], [], 0
        for index in self.factor_indices:
            codes, n_levels = self.encode_levels(table, index), len(self.factors[index].levels)
            rows.append(np.flatnonzero(codes < n_levels))
            columns.append(offset + codes[rows[-1]])
            offset += n_levels
        return np.concatenate(rows), np.concatenate(columns)


def score_in_chunks(table: AnyTable, score: Callable[[AnyTable], Floats], width: int) -> Floats:
    """Apply `score`, which needs `width` numbers for each row, in chunks of bounded memory."""
    step = max(_CHUNK_CELLS // width, 1)
    if table.shape[0] <= step:
        return score(table)
    starts = range(0, table.shape[0], step)
    return np.concatenate([score(take_rows(table, slice(start, start + step))) for start in starts])


def _get_column(table: AnyTable, index: int) -> pd.Series:
    return (table if isinstance(table, pd.DataFrame) else pd.DataFrame(table)).iloc[:, index]


def _factorize_levels(values: pd.Series) -> tuple[Ints, list[str]]:
    """Return each value's index into the level names, which may repeat. The last is missing."""
    codes, distinct = factorize_values(values)
    return np.where(codes < 0, len(distinct), codes), [*map(format_level, distinct), MISSING_LEVEL]


def _map_levels(values: pd.Series, mapping: Mapping[str, float], default: float) -> Array:
    codes, names = _factorize_levels(values)
    return np.array([mapping.get(name, default) for name in names])[codes]


def _rank_levels(column: Column, values: pd.Series) -> dict[str, float]:
    """Return each level's rank, with the median for missing; empty if the ranks are redundant."""
    if not column.ordered or len(column.levels) <= 2:
        return {}
    ranks = {format_level(level): float(rank) for rank, level in enumerate(column.levels)}
    observed = pd.Series(_map_levels(values, ranks, np.nan)[values.notna()])
    return ranks | {MISSING_LEVEL: float(observed.median())} if observed.nunique() > 1 else {}


def _convert_table(table: AnyTable, type_names: list[str], is_needed: Bools) -> Floats:
    """Return (n, p) numbers, with NaN where missing. Columns that are not needed may be 0."""
    _check_cell_limit(*table.shape)
    if hasattr(table, "toarray"):
        table = table.toarray()
    # Dates and extension dtypes cannot be cast in bulk, so they are converted one by one.
    column_types = [COLUMN_TYPES[name] for name in type_names]
    is_castable = np.array([item.is_numeric or item.is_nominal for item in column_types])
    if isinstance(table, pd.DataFrame):
        is_castable &= [is_numpy_number(dtype) for dtype in table.dtypes]
    if not is_castable.all():
        table, numbers = pd.DataFrame(table), np.zeros(table.shape)
        numbers[:, is_castable] = table.iloc[:, is_castable].to_numpy(np.float64)
        for index in np.flatnonzero(is_needed & ~is_castable).tolist():
            if not column_types[index].is_nominal:
                numbers[:, index] = column_types[index].to_numbers(table.iloc[:, index])
    else:
        numbers = np.array(table, dtype=np.float64)
    if np.isinf(numbers).any():
        row, index = np.argwhere(np.isinf(numbers))[0].tolist()
        name = table.columns[index] if isinstance(table, pd.DataFrame) else index
        raise ValueError(f"Column {name!r} holds an infinite value (inf), in row {row}.")
    return numbers


def _check_cell_limit(n_rows: int, n_columns: int) -> None:
    if n_rows * n_columns > MAX_CELLS:
        problem = f"X has {n_rows:,} rows of {n_columns:,} encoded columns"
        hint = "Reduce the columns first, in a Pipeline."
        raise ValueError(f"{problem}, above the limit of {MAX_CELLS:,} cells. {hint}")
