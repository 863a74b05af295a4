"""The `x` and `y` that an R learner is given."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Bools, Ints
from betasets._base.formatting import format_level, format_values
from betasets.data.encoder import MISSING_LEVEL, Factor, TableEncoder
from betasets.data.schema import Schema
from betasets.data.table import AnyTable
from betasets.rbridge.values import NA_INTEGER, RValue, make_data_frame, make_factor, make_matrix

_OTHER_LEVEL = "(other)"
# What a formula takes without quoting. `y` is the response.
_SAFE_NAME = re.compile(
    r"(?!(if|else|repeat|while|function|for|in|next|break|y|TRUE|FALSE|NULL|Inf|NaN|NA|NA_.*)$)"
    r"[A-Za-z][A-Za-z0-9_.]{0,60}"
)


def get_level_names(classes: Array) -> list[str]:
    """Return the labels as text, so that R code and arguments can name them."""
    names = [format_level(label) for label in classes.tolist()]
    # R cannot select an element by an empty name.
    return [name if name and name.isprintable() else repr(name) for name in names]


def filter_class_argument(value: Any, all_names: Sequence[str], fit_names: Sequence[str]) -> Any:
    """Restrict an argument keyed by class to the classes of one fit, in their order."""
    if not isinstance(value, Mapping | pd.Series):
        return value
    by_name = {format_level(label): item for label, item in value.items()}
    if not by_name or not set(by_name) <= set(all_names):
        return value
    kept = {name: by_name[name] for name in fit_names if name in by_name}
    return pd.Series(kept) if isinstance(value, pd.Series) else kept or None


def get_column_names(schema: Schema, keep_unsafe: bool = False) -> list[str]:
    """Return the user's names, or generated ones if any would break a formula."""
    names = schema.names
    if names and (keep_unsafe or len(set(filter(_SAFE_NAME.fullmatch, names))) == len(names)):
        return names
    return [f"x{index + 1}" for index in range(schema.n_columns)]


def get_indicator_mask(encoder: TableEncoder) -> Bools:
    """Return which columns of `build_matrix` indicate a missing value or a factor's level."""
    n_numbers = len(encoder.get_numeric_indices(keep_constant=False)) + len(encoder.ranks)
    return np.arange(encoder.n_encoded) >= n_numbers


def build_matrix(encoder: TableEncoder, table: AnyTable, schema: Schema) -> RValue:
    """Build a numeric matrix, with factors one-hot encoded and constant columns left out."""
    names = get_column_names(schema)
    headers = [names[index] for index in encoder.get_numeric_indices(keep_constant=False)]
    headers += encoder.get_derived_names(names)
    for index in encoder.factor_indices:
        n_levels = len(encoder.factors[index].levels)
        headers += [f"{names[index]}..{level + 1}" for level in range(n_levels)]
    return make_matrix(encoder.encode_dense(table), headers)


def build_factor_frame(encoder: TableEncoder, table: AnyTable, schema: Schema) -> RValue:
    """Build `x` for a model that handles factors and constants: a data.frame if it has a factor."""
    names, numbers = get_column_names(schema), encoder.encode_numbers(table)
    numeric = encoder.get_numeric_indices(keep_constant=True)
    if derived_names := encoder.get_derived_names(names):
        numeric += range(len(names), len(names) + len(derived_names))
        names, numbers = [*names, *derived_names], np.c_[numbers, encoder.encode_derived(table)]
    if not encoder.factor_indices:
        return make_matrix(numbers[:, numeric], [names[index] for index in numeric])
    columns: dict[int, Any] = {index: numbers[:, index] for index in numeric}
    for index in encoder.factor_indices:
        levels = [str(code + 1) for code in range(len(encoder.factors[index].levels) + 1)]
        columns[index] = make_factor(encoder.encode_levels(table, index), levels)
    order = sorted(columns)
    return make_data_frame([columns[i] for i in order], [names[i] for i in order], len(numbers))


def build_named_frame(encoder: TableEncoder, table: AnyTable, schema: Schema, raw: bool) -> RValue:
    """Build a data.frame with the user's names and levels; if `raw`, with missing values too."""
    names = get_column_names(schema, keep_unsafe=True)
    if len(set(names)) < len(names) or "" in names:
        problem = "frame=True needs column names that are distinct and not empty"
        raise ValueError(f"{problem}, but X has {format_values(names)}.")
    numbers = encoder.encode_numbers(table)
    columns: list[Any] = list(numbers.T)
    # A factor of one level would break a formula, so it stays a constant number.
    for index in encoder.factor_indices:
        levels, r_codes = get_r_levels(factor := encoder.factors[index], raw)
        codes = r_codes[encoder.encode_levels(table, index)]
        columns[index] = make_factor(codes, levels, factor.ordered)
    if not raw:
        n_ranks = len(encoder.ranks)  # Left out, since the ordered factors carry their order.
        columns += list(encoder.encode_derived(table).T[n_ranks:])
        names = [*names, *encoder.get_derived_names(names)[n_ranks:]]
        return make_data_frame(columns, names, len(numbers))
    frame = pd.DataFrame(table.toarray() if hasattr(table, "toarray") else table)
    for index, column in enumerate(schema.features):
        values = frame.iloc[:, index]
        if index not in encoder.factors:
            columns[index] = column.type.to_r(column.type.to_numbers(values), column.time_zone)
        elif encoder.factors[index].varies:
            columns[index].data[values.isna().to_numpy()] = NA_INTEGER
    return make_data_frame(columns, names, len(numbers))


def get_r_levels(factor: Factor, raw: bool) -> tuple[list[str], Ints]:
    """Return the levels that R sees, and the index among them of each of the encoder's codes."""
    other = _OTHER_LEVEL + "_" * sum(level.startswith(_OTHER_LEVEL) for level in factor.levels)
    # A level with no training rows would have no coefficient.
    by_code = [*factor.levels, other if factor.has_rare else factor.levels[factor.mode_code]]
    levels = [level for level in dict.fromkeys(by_code) if not (raw and level == MISSING_LEVEL)]
    return levels, pd.Index(levels, dtype=object).get_indexer(by_code)
