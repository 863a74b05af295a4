"""The type of a file's column, where no fitted model dictates it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from betasets._base.formatting import format_value
from betasets.data import column_types
from betasets.data.column_types import ColumnType, detect_column_type
from betasets.data.parsing.cells import Cells, match_pattern
from betasets.readers.options import TableError

_SAMPLE_SIZE = 2000
_NUMBER_WITH_UNIT = r"^-?\d+([.,]\d+ ?| )[\pL°][\pL/²³]{0,4}$"


def infer_column_type(cells: Cells, is_categorical: bool = False) -> ColumnType:
    """Return the type that the file or the user declares, or else the one that the texts match."""
    if cells.levels:
        return column_types.CATEGORY
    if is_categorical:
        return column_types.TEXT
    if cells.name in cells.formats.source.duration_columns or pa.types.is_time(cells.array.type):
        return column_types.DURATION
    if not cells.is_text:
        return detect_column_type(pd.Series(pd.arrays.ArrowExtensionArray(cells.array[:0])))
    texts = cells.get_value_texts().drop_null()
    if len(texts) == 0:
        is_empty = cells.get_texts(cells.formats.missing_markers).null_count == len(cells.array)
        return column_types.NUMBER if is_empty else column_types.TEXT
    # 007 is a code. The first test is only faster.
    if pc.any(pc.starts_with(texts, "0")).as_py() and match_pattern(texts, r"^0\d+$").any():
        return column_types.TEXT
    if len(texts) > _SAMPLE_SIZE:
        texts = texts.take(np.linspace(0, len(texts) - 1, _SAMPLE_SIZE).astype(int))
    for column_type in column_types.COLUMN_TYPES.values():
        if column_type.matches_texts(texts):
            return column_type
    has_unit = match_pattern(texts, _NUMBER_WITH_UNIT)
    if has_unit.sum() >= 0.8 * len(texts) and len(texts.unique()) > 10:
        raise TableError(
            f"{cells.location}: values such as {format_value(texts.filter(has_unit)[0].as_py())} "
            "are numbers with a unit. Remove the units, or pass "
            f"{cells.options.format_option('categorical', cells.name)}."
        )
    return column_types.TEXT
