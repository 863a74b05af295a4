"""True or false."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats
from betasets.data.column_types.base import Column, ColumnType, RInput
from betasets.data.column_types.nominal import to_level_names
from betasets.data.parsing.cells import Cells
from betasets.data.parsing.date_formats import map_distinct
from betasets.rbridge import values as r_values

_FILE_VALUES = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True)
_FILE_VALUES |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False)
# The strings that R's `as.logical` accepts.
_R_VALUES = dict.fromkeys(("TRUE", "True", "true", "T", "1"), 1.0)
_R_VALUES |= dict.fromkeys(("FALSE", "False", "false", "F", "0"), 0.0)


class Boolean(ColumnType):
    """Encoded as 0 and 1."""

    name, r_types, is_numeric = "boolean", ("logical",), True
    value_classes, dtype_kinds = (bool, np.bool_), ("b",)

    def matches_texts(self, texts: pa.Array) -> bool:
        matches = pc.is_in(pc.utf8_lower(texts), pa.array(["true", "false"], texts.type))
        return bool(matches.true_count >= 0.8 * len(texts))

    def parse_cells(self, cells: Cells) -> ArrayLike:
        texts = cells.get_value_texts()
        values = map_distinct(texts, lambda text: _FILE_VALUES.get(text.lower()))
        is_missing = pd.isna(values)
        cells.check_parsed(texts, is_missing, "true or false")
        return pd.array(values, dtype="boolean") if is_missing.any() else values.astype(bool)

    def get_drift_numbers(self, values: pd.Series, column: Column) -> None:
        return None

    def generate_values(self, column: Column, numbers: Floats) -> pd.Series:
        return pd.Series(numbers > column.center)

    def to_r(self, numbers: Floats, time_zone: str | None) -> Any:
        return r_values.make_logical(numbers)

    def cast_to_r(self, values: pd.Series, expected: RInput) -> Any:
        numbers = self.parse_r_levels(pd.Series(to_level_names(values)))
        if len(invalid := values[np.isnan(numbers)].dropna()):
            raise ValueError(f"Column {values.name!r} was logical, but holds {invalid.iloc[0]!r}.")
        return self.to_r(numbers, None)

    def parse_r_levels(self, levels: pd.Series) -> Floats:
        return np.asarray(levels.map(_R_VALUES), dtype=float)
