"""Numbers, in any of the formats of `readers.number_formats`."""

from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.arrays import Array, Bools, Floats
from betasets._base.formatting import format_value
from betasets.data.column_types.base import Column, ColumnType, RInput, detect_column_type
from betasets.data.parsing.cells import Cells, is_dominant, match_pattern
from betasets.data.parsing.date_formats import convert_serial_dates, map_distinct
from betasets.errors import emit_warning
from betasets.readers.number_formats import ACCOUNTING_NEGATIVE, cast_numbers, parse_numbers
from betasets.readers.options import TableWarning

_INEQUALITY = r"^(?:[<>]=?|[≤≥]) ?"
# A spreadsheet's serial numbers for the days from 1990 to 2039.
_MIN_SERIAL, _MAX_SERIAL = 32874, 51135
_MIN_SERIAL_ROWS = 20


class Number(ColumnType):
    """Encoded as floats."""

    name, r_types, is_numeric = "number", ("number",), True
    value_classes = (Real, Decimal, np.bool_)

    def matches_dtype(self, dtype: Any) -> bool:
        return bool(pd.api.types.is_numeric_dtype(dtype))

    def matches_texts(self, texts: pa.Array) -> bool:
        if cast_numbers(texts) is not None:
            return True
        # Censored values such as <0.5 do not make categories of the numbers beside them.
        uncensored = pc.replace_substring_regex(texts, _INEQUALITY, "")
        return bool(_is_number(texts).any()) and is_dominant(texts, _is_number(uncensored))

    def parse_cells(self, cells: Cells) -> Array:
        numbers = parse_floats(cells)
        low, high = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
        if _MIN_SERIAL <= low < high <= _MAX_SERIAL and len(numbers) >= _MIN_SERIAL_ROWS:
            day = convert_serial_dates(np.array([low]))[0].astype("datetime64[D]")
            emit_warning(
                f"{cells.location} is read as numbers, though {low:g} may be a spreadsheet's "
                f"{day}. If these are dates, format them as dates and save again.",
                TableWarning,
            )
        is_integer = (numbers == np.round(numbers)).all() and max(-low, high) < 2**53
        return numbers.astype(np.int64) if is_integer else numbers

    def parse_like(self, cells: Cells, column: Column) -> Floats:
        """Reject 35 for 35%, and the reverse. 0.35 passes if it has training's magnitude."""
        numbers, formats = parse_floats(cells), cells.formats
        is_percent = formats.is_percent.get(cells.name)
        # None if the model was not fitted from a file.
        percent_columns = formats.training.get("percent")
        if is_percent is None or percent_columns is None or cells.name in formats.rescaled_columns:
            return numbers
        if is_percent != (cells.training_name in percent_columns):
            expected = np.hypot(column.center, column.spread)
            if not expected / 2 <= np.sqrt(np.nanmean(numbers**2)) <= expected * 2:
                sign = "a percent sign" if is_percent else "no percent sign"
                problem = f"has {sign}, unlike this column in training, and 35% is read as 0.35"
                cells.reject_cells(np.abs(numbers) > 0, f"{problem}. Use the training format")
            formats.rescaled_columns.add(cells.name)
            cells.log_once("scale", "35% and 0.35 are read alike; training had the other format")
        return numbers

    def cast_to_r(self, values: pd.Series, expected: RInput) -> Floats:
        actual = detect_column_type(values)
        if not (actual.is_numeric or actual.is_nominal):
            name = values.name
            raise ValueError(f"Column {name!r} held numbers in training, but holds {actual.name}s.")
        return self.to_numbers(values)


def parse_weights(cells: Cells) -> Floats:
    weights = parse_floats(cells)
    cells.reject_cells(~(weights >= 0), "is not a weight: expected a number >= 0")
    return weights


def parse_floats(cells: Cells) -> Floats:
    """Parse finite numbers on one scale, with NaN for a missing value."""
    has_percent_sign = np.zeros(len(cells.array), dtype=bool)
    if (numbers := _cast_cells(cells)) is None:
        texts = cells.get_value_texts()
        numbers, has_percent_sign = _parse_formatted(cells, texts), match_pattern(texts, "%$")
    if cells.training_codebook is not None:
        numbers = np.where(cells.training_codebook.is_missing_code(numbers), np.nan, numbers)
    # Zero is the same on both scales.
    if (is_nonzero := np.abs(numbers) > 0).any():
        majority = bool(has_percent_sign[is_nonzero].mean() > 0.5)
        is_percent = cells.formats.is_percent.setdefault(cells.name, majority)
        is_invalid = is_nonzero & (has_percent_sign != is_percent)
        problem = f"has {'no' if is_percent else 'a'} percent sign, unlike others in its column"
        cells.reject_cells(is_invalid, f"{problem}. Use one format for all of them")
    cells.reject_cells(np.isinf(numbers), "is infinite. Correct it or empty the cell")
    return numbers


def _cast_cells(cells: Cells) -> Floats | None:
    """The fast paths, for codes, typed numbers and plain text. None if they do not apply."""
    array, formats = cells.array, cells.formats
    if cells.levels and cells.codebook is not None:
        codes = {label: code for code, label in cells.codebook.labels.items()}
        return cast_numbers(pa.array(map_distinct(array, codes.get), pa.string()))
    numeric_tests = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    if any(is_numeric(array.type) for is_numeric in numeric_tests):
        numbers = array.cast(pa.float64(), safe=False)
        if formats.na:
            numbers = pc.if_else(cells.get_texts(formats.missing_markers).is_null(), None, numbers)
        return np.asarray(numbers)
    is_plain = formats.has_decimal_point and cells.is_text and not formats.na
    return cast_numbers(array) if is_plain else None


def _parse_formatted(cells: Cells, texts: pa.Array) -> Floats:
    has_point = cells.formats.has_decimal_point
    if has_point and (numbers := cast_numbers(texts)) is not None:
        return numbers
    if has_point and not pc.any(pc.match_substring(texts, ",")).as_py():
        numbers = parse_numbers(texts, ".")
    else:
        numbers = cells.parse_ambiguous("decimal", texts, parse_numbers)
    cells.check_parsed(texts, np.isnan(numbers), "a number")
    if (numbers < 0).any() and (is_accounting := match_pattern(texts, ACCOUNTING_NEGATIVE)).any():
        example = format_value(texts.filter(is_accounting)[0].as_py())
        cells.log_once("sign", f"{example} is read as negative")
    return numbers


def _is_number(texts: pa.Array) -> Bools:
    return ~np.isnan(parse_numbers(texts, ".")) | ~np.isnan(parse_numbers(texts, ","))
