"""Categories: text, whose levels are found among its values, and those with declared levels."""

from collections import defaultdict
from contextlib import suppress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, Floats
from betasets._base.formatting import format_level, format_values
from betasets.data.column_types import base
from betasets.data.column_types.base import Column, ColumnType, RInput, detect_column_type
from betasets.data.parsing import levels
from betasets.data.parsing.cells import Cells
from betasets.rbridge import values as r_values
from betasets.readers.normalization import NameMatcher
from betasets.readers.number_formats import is_number
from betasets.readers.options import TableError

MAX_STORED_LEVELS = 1000
_MAX_REPORTED_UNSEEN = 100


class Text(ColumnType):
    """Encoded as a factor. The R type "text" is a column that the model matches by name."""

    name, is_nominal = "text", True
    r_types: ClassVar[tuple[str, ...]] = ("text",)

    def parse_cells(self, cells: Cells) -> pd.Series:
        return levels.to_series(levels.merge_case_variants(cells))

    def parse_like(self, cells: Cells, column: Column) -> Any:
        if not column.levels:
            return self._build_array(levels.parse_strings(cells), column)
        matchers, unseen = cells.formats.level_matchers, cells.formats.unseen_levels[cells.name]
        if cells.name not in matchers:
            matchers[cells.name] = NameMatcher(column.levels)
        values = levels.match_levels(cells, matchers[cells.name])
        distinct = [str(value) for value in pd.unique(values[pd.notna(values)])]
        new = [name for name in distinct if matchers[cells.name].find_match(name) is None]
        if new and new == distinct:
            self._check_unseen(cells, new, column)
        unseen |= dict.fromkeys(new[: max(_MAX_REPORTED_UNSEEN - len(unseen), 0)])
        return self._build_array(values, column)

    def describe_column(self, name: object, values: pd.Series) -> Column:
        column = Column(name, self.name)
        # Values such as lists cannot be counted, and only a user's pipeline reads them.
        with suppress(TypeError, NotImplementedError):
            counts = values.value_counts()
            if (counts > 0).sum() <= min(MAX_STORED_LEVELS, max(20, len(values) // 2)):
                column.levels = counts.index.tolist()
        return column

    def generate_values(self, column: Column, numbers: Floats) -> pd.Series:
        known = column.levels or ["some words", "other words"]
        values = [known[rank % len(known)] for rank in np.argsort(numbers)]
        return pd.Series(self._build_array(np.fromiter(values, object), column))

    def describe_r_input(self, values: pd.Series) -> RInput:
        return RInput("character", sorted(set(to_level_names(values)) - {None}))

    def cast_to_r(self, values: pd.Series, expected: RInput) -> Any:
        """Return level names. A reader may have made numbers or dates of levels such as "01"."""
        names = to_level_names(values)
        if isinstance(values.dtype, pd.CategoricalDtype):
            values = values.astype(object)
        if (actual := detect_column_type(values)).is_nominal or values.isna().all():
            return names
        if not expected.levels:
            raise ValueError(f"Column {values.name!r} held text in training; read it as text.")
        by_number = defaultdict(list)
        level_numbers = actual.parse_r_levels(pd.Series(expected.levels, dtype=object))
        for number, level in zip(np.asarray(level_numbers), expected.levels, strict=True):
            if not np.isnan(number):
                by_number[number].append(level)
        numbers = pd.Series(actual.to_numbers(values))
        for number in numbers.dropna().unique():
            if len(matches := by_number[number]) > 1:
                raise ValueError(
                    f"Column {values.name!r} has the levels {matches[0]!r} and {matches[1]!r}; "
                    "read it as text, so that they stay apart."
                )
        matched = numbers.map({key: matches[0] for key, matches in by_number.items() if matches})
        return np.where(matched.isna(), names, matched.to_numpy(object))

    def _build_array(self, values: Array, column: Column) -> ArrayLike:
        return levels.to_series(values).array  # type: ignore[no-any-return]

    def _check_unseen(self, cells: Cells, values: list[str], column: Column) -> None:
        """Check a chunk in which no value is one of training's levels."""


class Category(Text):
    """A Categorical or a factor. The R type "levels" is a factor that is ordered if ours is."""

    name, r_types = "category", ("factor", "ordered", "character", "levels")

    def matches_dtype(self, dtype: Any) -> bool:
        return isinstance(dtype, pd.CategoricalDtype)

    def parse_cells(self, cells: Cells) -> pd.Series:
        return levels.build_categorical(cells, levels.merge_case_variants(cells))

    def describe_column(self, name: object, values: pd.Series) -> Column:
        column = super().describe_column(name, values)
        if column.levels or values.dtype.ordered:
            column.levels = values.dtype.categories.tolist()
            column.ordered = bool(values.dtype.ordered)
        return column

    def describe_r_input(self, values: pd.Series) -> RInput:
        names = [format_level(level) for level in values.dtype.categories]
        return RInput("ordered" if values.dtype.ordered else "factor", names)

    def cast_to_r(self, values: pd.Series, expected: RInput) -> Any:
        has_order = getattr(values.dtype, "ordered", False)
        if not expected.levels:
            if not has_order:
                raise build_unknown_levels_error(values)
            expected = RInput(expected.type, self.describe_r_input(values).levels)
        names = super().cast_to_r(values, expected)
        codes = pd.Index(expected.levels, dtype=object).get_indexer(names)
        if len(unseen := names[(codes < 0) & ~pd.isna(names)]):
            problem = f"Column {values.name!r} holds {unseen[0]!r}, which the model never saw"
            raise ValueError(f"{problem}: expected one of {format_values(expected.levels)}.")
        is_ordered = expected.type == "ordered" or (expected.type == "levels" and has_order)
        return r_values.make_factor(codes, expected.levels, is_ordered)

    def _build_array(self, values: Array, column: Column) -> pd.Categorical:
        # Training's levels keep their codes, since some estimators read nothing else.
        categories = dict.fromkeys([*column.levels, *pd.Series(values).dropna().unique()])
        return pd.Categorical(values, list(categories), column.ordered)

    def _check_unseen(self, cells: Cells, values: list[str], column: Column) -> None:
        if all(map(is_number, values)) and not any(map(is_number, map(str, column.levels))):
            raise TableError(
                f"{cells.location} holds codes such as {values[0]}, where training had "
                f"{format_values(column.levels, 3)}. Replace the codes with their labels."
            )


def to_level_names(values: pd.Series) -> Array:
    """Return an object array of level names, with None for a missing value."""
    codes, distinct = base.factorize_values(values)
    return np.asarray(np.array([*map(format_level, distinct), None], dtype=object)[codes])


def build_unknown_levels_error(values: pd.Series) -> ValueError:
    return ValueError(
        f"The R model does not record the levels of column {values.name!r}, and may read it by "
        "their codes. Pass the training frame as template=, with a factor as a factor, or the "
        "levels in R's order as levels=. Text whose order depends on the locale needs levels=."
    )
