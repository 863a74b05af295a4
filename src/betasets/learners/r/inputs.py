"""The user's columns, cast to the types that a model fitted in R expects."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import pandas as pd

from betasets.data.column_types import CATEGORY, COLUMN_TYPES, DATE, TEXT, RInput
from betasets.data.column_types.base import detect_column_type
from betasets.data.column_types.date import get_time_zone
from betasets.data.column_types.nominal import build_unknown_levels_error, to_level_names

FACTOR_TYPES = CATEGORY.r_types
TEXT_TYPES = (*FACTOR_TYPES, *TEXT.r_types)


def describe_r_input(values: pd.Series) -> RInput:
    """Describe a column of the frame that a model was trained on."""
    return detect_column_type(values).describe_r_input(values)


def merge_template(recorded: RInput, template: RInput) -> RInput:
    """Fill in the type and levels that `recorded` lacks from the training frame's `template`."""
    if recorded.levels or recorded.type not in (*TEXT_TYPES, "not text", "any"):
        return recorded
    if recorded.type == "text":
        return RInput("text", template.levels)
    if template.type != "character":
        is_usable = recorded.type not in FACTOR_TYPES or template.type in FACTOR_TYPES
    else:
        # Text does not record the order of a factor's levels, nor the locale that R sorted it in.
        is_usable = recorded.type in ("character", "any") and _is_portable_order(template.levels)
    return template if is_usable else recorded


def cast_to_r(values: pd.Series, expected: RInput) -> Any:
    """Return the column as R had it in training, or raise a ValueError if that is unknown."""
    for column_type in COLUMN_TYPES.values():
        if expected.type in column_type.r_types:
            return column_type.cast_to_r(values, expected)
    # The model did not record the type, so the column keeps its own.
    actual, is_converted_in_r = detect_column_type(values), expected.type == "as given"
    if actual is CATEGORY and (is_converted_in_r or values.dtype.ordered):
        return actual.cast_to_r(values, actual.describe_r_input(values))
    if actual.is_nominal:
        if is_converted_in_r:
            return to_level_names(values)
        are_dates = values.dropna().astype(str).str.match(r"\d{4}-\d\d-\d\d").all()
        if expected.type == "any" or not are_dates:
            raise build_unknown_levels_error(values)
        actual = DATE
    numbers, time_zone = actual.to_numbers(values), get_time_zone(values)
    if actual is DATE and time_zone is None and not is_converted_in_r and (numbers % 1 > 0).any():
        raise ValueError(
            f"Column {values.name!r} holds times of day, and the model does not record whether it "
            "had Date or POSIXct. Pass the training frame as template=, or set a time zone."
        )
    return actual.to_r(numbers, time_zone)


def _is_portable_order(texts: Sequence[str]) -> bool:
    """Whether `texts` are sorted in every locale."""
    folded = [unicodedata.normalize("NFKD", text).casefold() for text in texts]
    letters = [re.sub(r"[\W_]", "", text) for text in folded]
    return all(list(keys) == sorted(keys) for keys in (texts, folded, letters))
