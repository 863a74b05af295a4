"""Durations."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Floats
from betasets.data.column_types.base import Column, ColumnType, RInput, detect_column_type
from betasets.data.parsing.cells import Cells
from betasets.rbridge.values import RValue

_DAYS_PER_R_UNIT = {"secs": 1 / 86400, "mins": 1 / 1440, "hours": 1 / 24, "days": 1, "weeks": 7}


class Duration(ColumnType):
    """Encoded as days."""

    name, r_types = "duration", ("difftime",)
    value_classes, dtype_kinds = (timedelta,), ("m",)

    def parse_cells(self, cells: Cells) -> pd.TimedeltaIndex:
        if pa.types.is_duration(cells.array.type):
            return pd.TimedeltaIndex(cells.array.to_numpy(zero_copy_only=False))
        texts = cells.get_value_texts()
        # A bare number has no unit.
        with_units = pc.if_else(pc.match_substring_regex(texts, "[a-zA-Z:]"), texts, None)
        with_seconds = pc.replace_substring_regex(with_units, r"^(\d+:\d\d)$", r"\1:00")
        durations = pd.to_timedelta(with_seconds.to_pylist(), errors="coerce")
        cells.check_parsed(texts, durations.isna(), "a duration such as 1:30:00")
        return durations

    def convert_values(self, values: pd.Series) -> pd.Series:
        return pd.to_timedelta(values.astype(object)) / pd.Timedelta(days=1)

    def generate_values(self, column: Column, numbers: Floats) -> pd.Series:
        return pd.Series(np.round(numbers * 86400).astype("timedelta64[s]"))

    def cast_to_r(self, values: pd.Series, expected: RInput) -> RValue:
        actual, unit = detect_column_type(values), expected.levels[0]
        if actual.is_numeric:  # Bare numbers are in the model's unit.
            amounts = actual.to_numbers(values)
        else:
            amounts = self.to_numbers(values) / _DAYS_PER_R_UNIT[unit]
        return RValue(amounts, {"class": "difftime", "units": unit})
