"""Dates, with or without a time of day and a time zone."""

from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from betasets._base.arrays import Array, Floats
from betasets.data.column_types.base import Column, ColumnType, RInput, detect_column_type
from betasets.data.parsing.cells import Cells, is_dominant, match_pattern, parse_codes
from betasets.data.parsing.date_formats import DEFAULT_YEARS_FROM, convert_serial_dates, parse_dates
from betasets.rbridge import values as r_values

_EPOCH = pd.Timestamp(0, unit="s", tz="UTC")
# From this year on, a two-digit year is as likely a birth year as a future one.
_FIRST_AMBIGUOUS_YEAR = np.datetime64("2040")


class Date(ColumnType):
    """Encoded as days since 1970, in UTC."""

    name, value_classes, r_types = "date", (date, np.datetime64), ("Date", "POSIXct")
    drift_phrase = "holds a date far earlier than those of training"

    def matches_dtype(self, dtype: Any) -> bool:
        return isinstance(dtype, pd.PeriodDtype) or dtype.kind == "M"

    def matches_texts(self, texts: pa.Array) -> bool:
        is_invalid = np.isnat(parse_dates(texts, "dmy")) & np.isnat(parse_dates(texts, "mdy"))
        return is_dominant(texts, ~is_invalid)

    def parse_cells(self, cells: Cells) -> Array:
        if pa.types.is_timestamp(cells.array.type) or pa.types.is_date(cells.array.type):
            return np.asarray(cells.array.to_numpy(zero_copy_only=False), dtype="datetime64[us]")
        texts, years_from = cells.get_value_texts(), cells.formats.years_from
        if match_pattern(texts, r"^\d{5}([.,]\d+)?$").sum() == len(texts.drop_null()) > 0:
            note = "numbers are read as a spreadsheet's dates, 45292 as 2024-01-01"
            cells.log_once("serial", note)
            return convert_serial_dates(parse_codes(texts))
        parse = partial(parse_dates, years_from=years_from or DEFAULT_YEARS_FROM)
        needs_order = match_pattern(texts, r"^\d\d?[-/ ]").any()
        dates = cells.parse_ambiguous("dates", texts, parse) if needs_order else parse(texts, "dmy")
        cells.check_parsed(texts, np.isnat(dates), "a date such as 2024-01-31")
        if years_from is None and (is_late := dates >= _FIRST_AMBIGUOUS_YEAR).any():
            is_ambiguous = is_late & ~match_pattern(texts, r"^([^:]*\D)?\d{4}")
            example = cells.options.format_option("years_from", 1930)
            hint = f"Pass the earliest year that is possible, such as {example}"
            cells.reject_cells(is_ambiguous, f"could be in either century. {hint}")
        return dates

    def parse_like(self, cells: Cells, column: Column) -> Any:
        dates = self.parse_cells(cells)
        if column.time_zone is None:
            return dates
        return pd.DatetimeIndex(dates, tz="UTC").tz_convert(column.time_zone).array

    def describe_column(self, name: object, values: pd.Series) -> Column:
        return replace(super().describe_column(name, values), time_zone=get_time_zone(values))

    def convert_values(self, values: pd.Series) -> pd.Series:
        if detect_column_type(values).is_numeric:
            raise ValueError("it now holds numbers")
        if isinstance(values.dtype, pd.PeriodDtype):
            values = values.dt.to_timestamp()
        elif isinstance(values.dtype, pd.ArrowDtype):
            values = values.astype(object)
        return (pd.to_datetime(values, utc=True, format="ISO8601") - _EPOCH) / pd.Timedelta(days=1)

    def get_drift_numbers(self, values: pd.Series, column: Column) -> Floats:
        # New rows are expected to be later.
        return np.minimum(self.to_numbers(values), column.center)

    def generate_values(self, column: Column, numbers: Floats) -> pd.Series:
        dates = pd.Series(np.round(numbers * 86400).astype("datetime64[s]"))
        return dates if column.time_zone is None else dates.dt.tz_localize("UTC")

    def to_r(self, numbers: Floats, time_zone: str | None) -> Any:
        if time_zone is None:
            return r_values.make_dates(numbers)
        return r_values.make_datetimes(numbers, time_zone)

    def describe_r_input(self, values: pd.Series) -> RInput:
        time_zone = get_time_zone(values)
        return RInput("Date") if time_zone is None else RInput("POSIXct", [time_zone])

    def cast_to_r(self, values: pd.Series, expected: RInput) -> Any:
        days = self.to_numbers(values)
        time_zone = expected.levels[0] if expected.type == "POSIXct" else None
        if time_zone is not None and values.notna().any():
            times = pd.to_datetime(values, format="ISO8601")
            if times.dt.tz is None:
                # As in R: the training data's zone, or this machine's if that had none.
                days = self.to_numbers(times.dt.tz_localize(time_zone or "tzlocal()"))
        return self.to_r(days, time_zone)

    def parse_r_levels(self, levels: pd.Series) -> Floats:
        return self.to_numbers(pd.to_datetime(levels, errors="coerce", format="ISO8601", utc=True))


def get_time_zone(values: pd.Series) -> str | None:
    time_zone = getattr(values.dtype, "tz", None)
    return None if time_zone is None else str(time_zone)
