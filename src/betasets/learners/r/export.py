"""Describes a learner's encoding as data, for rlib/export.R to repeat in plain R."""

from collections import Counter
from typing import Any

import numpy as np

from betasets._base.arrays import Ints
from betasets.data.encoder import MISSING_LEVEL, TableEncoder
from betasets.data.schema import Schema
from betasets.learners.r.frames import get_column_names, get_r_levels
from betasets.rbridge.values import RValue, make_strings


def export_columns(
    encoder: TableEncoder, schema: Schema, example: RValue, frame: bool | str
) -> dict[str, Any]:
    """Describe how to build an `x` like `example` from the user's columns."""
    r_names = get_column_names(schema, keep_unsafe=bool(frame))
    user_names = get_column_names(schema, keep_unsafe=True)
    attributes = example.attributes
    headers = attributes["names"] if "names" in attributes else attributes["dimnames"][1]
    for names in (user_names, headers):
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"Duplicate column name {duplicates[0]!r}: R matches columns by name.")
    columns = {
        name: _export_column(encoder, index, r_names[index], frame)
        for index, name in enumerate(user_names)
    }
    inputs = {
        name: {"type": "text" if "levels" in column else "as given", "levels": column.get("levels")}
        for name, column in columns.items()
    }
    # The derived columns have no source.
    positions = {name: position for position, name in enumerate(r_names, 1)}
    return {
        "columns": columns,
        "inputs": None if schema.names is None else inputs,
        "x": example,
        "sources": np.array([positions.get(header, np.nan) for header in headers], dtype=float),
        "raw": frame == "raw",
    }


def _export_column(encoder: TableEncoder, index: int, name: str, frame: bool | str) -> Any:
    column = {
        "name": name,
        "kind": encoder.type_names[index],
        "median": encoder.medians[index],
        "varies": encoder.varies[index],
    }
    if (factor := encoder.factors.get(index)) is None:
        return column
    codes: Ints = np.arange(len(factor.levels) + 1)
    if frame and factor.varies:
        codes = get_r_levels(factor, raw=frame == "raw")[1]
    ranks = encoder.ranks.get(index, {})
    return column | {
        "levels": make_strings(factor.levels),
        "missing": MISSING_LEVEL,
        "codes": np.where(codes < 0, np.nan, codes + 1),
        "ranks": RValue(np.array(list(ranks.values())), {"names": make_strings(list(ranks))}),
    }
