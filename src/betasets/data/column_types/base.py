"""The interface of a column type, and the description of one column."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats, Ints
from betasets.data.parsing.cells import Cells

# By name, in the order in which they are tried.
COLUMN_TYPES: dict[str, ColumnType] = {}


@dataclass
class Column:
    """The metadata that a model stores for one feature."""

    name: Any
    type_name: str = "number"
    # Of the type's numbers. They are rounded, so that they disclose no row.
    center: float = 0.0
    spread: float = 1.0
    # As declared, or most frequent first. Empty for free text, which a model must not store.
    levels: list[Any] = field(default_factory=list)
    ordered: bool = False
    time_zone: str | None = None
    # None in a model of format 1.
    missing_share: float | None = None

    @property
    def type(self) -> ColumnType:
        return COLUMN_TYPES[self.type_name]


class RInput(NamedTuple):
    """A column as a model that was fitted in R expects it.

    Attributes
    ----------
    type : str
        One of a column type's `r_types`. Otherwise "as given" (the model converts the column
        itself), "not text" (it is a number or a date) or "any" (nothing is known).
    levels : sequence of str
        Empty if they are unknown. For a POSIXct its time zone, and for a difftime its unit.
    """

    type: str
    levels: Sequence[str] = ()


class ColumnType:
    """How columns of one type are recognised, parsed, encoded, sent to R and monitored.

    A subclass needs `name`, a matching rule, `parse_cells`, `convert_values` and
    `generate_values`. With the other defaults, learners and R get its values as numbers.
    """

    # Saved models store it.
    name: ClassVar[str]
    # The Python classes of its values in a column of objects.
    value_classes: ClassVar[tuple[type, ...]] = ()
    # The `kind` codes of its dtypes.
    dtype_kinds: ClassVar[tuple[str, ...]] = ()
    # The R types that `cast_to_r` builds.
    r_types: ClassVar[tuple[str, ...]] = ()
    # Numeric values need no conversion. Nominal values are levels, and have no numeric form.
    is_numeric: ClassVar[bool] = False
    is_nominal: ClassVar[bool] = False
    # The drift check's text for outliers, which replaces their range.
    drift_phrase: ClassVar[str | None] = None

    def register(self) -> Self:
        COLUMN_TYPES[self.name] = self
        return self

    def matches_dtype(self, dtype: Any) -> bool:
        """Whether a column with this pandas dtype has the type."""
        return dtype.kind in self.dtype_kinds

    def matches_texts(self, texts: pa.Array) -> bool:
        """Whether a sample of a file's non-missing cells has the type."""
        return False

    def parse_cells(self, cells: Cells) -> ArrayLike:
        """Parse a file's cells into values, or raise a TableError for the first invalid one."""
        raise NotImplementedError

    def parse_like(self, cells: Cells, column: Column) -> ArrayLike:
        """Parse the cells of a later file as the training `column`."""
        return self.parse_cells(cells)

    def describe_column(self, name: object, values: pd.Series) -> Column:
        ((center, spread),) = summarize_numbers(self.to_numbers(values)[:, None])
        return Column(name, self.name, center, spread)

    def convert_values(self, values: pd.Series) -> pd.Series:
        """Convert values, of which some are present, to a Series that casts to float."""
        return values

    def to_numbers(self, values: pd.Series) -> Floats:
        """Return the floats for learners and row hashes, with NaN for a missing value."""
        if values.isna().all():
            return np.full(len(values), np.nan)
        try:
            numbers = self.convert_values(values)
            if not pd.api.types.is_numeric_dtype(numbers.dtype):
                numbers = numbers.astype(object).where(numbers.notna(), np.nan)
            return np.asarray(numbers.to_numpy(np.float64, na_value=np.nan))
        except (TypeError, ValueError) as error:
            reason = str(error).splitlines()[0]
            message = f"Column {values.name!r} held {self.name}s in training: {reason}"
            raise ValueError(message) from None

    def get_drift_numbers(self, values: pd.Series, column: Column) -> Floats | None:
        """Return the floats to compare with `column.center`, or None to skip that check."""
        return self.to_numbers(values)

    def generate_values(self, column: Column, numbers: Floats) -> pd.Series:
        """Turn random numbers near `column.center` into values, for a saved model's probe."""
        return pd.Series(numbers)

    def to_r(self, numbers: Floats, time_zone: str | None) -> Any:
        """Return `to_numbers` as an R vector of the type's own class."""
        return numbers

    def describe_r_input(self, values: pd.Series) -> RInput:
        """Return the R type of `values`."""
        return RInput(self.r_types[0] if self.is_numeric and self.r_types else "any")

    def cast_to_r(self, values: pd.Series, expected: RInput) -> Any:
        """Cast values of any type to one of `r_types`, or raise a ValueError."""
        raise NotImplementedError

    def parse_r_levels(self, levels: pd.Series) -> ArrayLike:
        """Return the numbers that this type gives to an R factor's levels, or NaN."""
        return np.asarray(pd.to_numeric(levels, errors="coerce"))


def detect_column_type(values: pd.Series) -> ColumnType:
    """Return the type of a DataFrame's column, from its dtype or the classes of its objects.

    >>> [detect_column_type(pd.Series(values)).name for values in ([1.5], [True, None], ["a"])]
    ['number', 'boolean', 'text']
    """
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in column {values.name!r}.")
    is_object = pd.api.types.is_object_dtype(values.dtype)
    classes = (set(map(type, values.dropna())) or {float}) if is_object else set()
    for column_type in COLUMN_TYPES.values():
        if is_object and all(issubclass(cls, column_type.value_classes) for cls in classes):
            return column_type
        if not is_object and column_type.matches_dtype(values.dtype):
            return column_type
    return COLUMN_TYPES["text"]


def is_numpy_number(dtype: Any) -> bool:
    """Whether columns of this dtype can be cast to float all at once."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def factorize_values(values: pd.Series) -> tuple[Ints, list[Any]]:
    """Like `pandas.factorize`, but an unhashable value counts as its text."""
    try:
        codes, distinct = pd.factorize(values)
    except TypeError, NotImplementedError:
        hashable = [value if isinstance(value, Hashable) else str(value) for value in values]
        codes, distinct = pd.factorize(pd.Series(hashable, dtype=object))
    return codes, distinct.tolist()


def summarize_numbers(numbers: Floats) -> list[tuple[float, float]]:
    """Return each column's mean and standard deviation, rounded to two digits of the latter."""
    is_finite = np.isfinite(numbers)
    counts = np.maximum(is_finite.sum(axis=0), 1)
    with np.errstate(all="ignore"):
        centers = numbers.sum(axis=0, where=is_finite) / counts
        spreads = np.sqrt(np.square(numbers - centers).sum(axis=0, where=is_finite) / counts)
        steps = 10.0 ** (np.floor(np.log10(spreads)) - 1)
        centers = np.where(spreads > 0, np.round(centers / steps) * steps, centers)
    summaries = np.nan_to_num([centers, spreads], posinf=0, neginf=0).T.tolist()
    return [(center, float(f"{spread:.2g}")) for center, spread in summaries]
