"""R values, described in plain Python so that they can be built without R."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from os import PathLike, fspath
from typing import Any

import numpy as np

from betasets._base.arrays import Array, Floats, Ints
from betasets.errors import LearnerSetupError

# A request to, or a response from, a `handle_*` function of rlib/: a named list in R.
type Payload = dict[str, Any]

NA_INTEGER = -(2**31)


@dataclass
class RValue:
    """An R vector or list with its attributes."""

    data: Any
    attributes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class RFunction:
    """A serialised object from the user's R session. A function includes the globals it uses."""

    serialized: bytes = field(repr=False)


def make_strings(strings: Sequence[str]) -> Array:
    """Make a character vector."""
    return np.array(strings, dtype=object)


def make_factor(codes: Ints, levels: Sequence[str], ordered: bool = False) -> RValue:
    """Make a factor from zero-based `codes`. A negative code is NA."""
    classes = ["ordered", "factor"] if ordered else ["factor"]
    r_codes = np.where(codes < 0, NA_INTEGER, codes.astype(np.int32) + 1).astype(np.int32)
    return RValue(r_codes, {"levels": make_strings(levels), "class": make_strings(classes)})


def make_logical(numbers: Floats) -> RValue:
    """Make a logical vector from 0, 1 and NaN, which is NA."""
    return RValue(numbers, {"storage.mode": "logical"})


def make_dates(days: Floats) -> RValue:
    """Make a `Date` vector from days since the Unix epoch."""
    return RValue(days, {"class": "Date"})


def make_datetimes(days: Floats, time_zone: str) -> RValue:
    """Make a `POSIXct` vector from days since the Unix epoch."""
    return RValue(days * 86400, {"class": make_strings(["POSIXct", "POSIXt"]), "tzone": time_zone})


def make_matrix(values: Floats, column_names: Sequence[str]) -> RValue:
    return RValue(values, {"dimnames": [None, make_strings(column_names)]})


def make_data_frame(columns: Sequence[Any], column_names: Sequence[str], n_rows: int) -> RValue:
    # R's compact form of the row names 1:n_rows.
    row_names = np.array([NA_INTEGER, -n_rows], dtype=np.int32)
    names = make_strings(column_names)
    return RValue(list(columns), {"names": names, "class": "data.frame", "row.names": row_names})


def convert_argument(name: str, value: Any) -> Any:
    """Convert the parameter `name`: lists of scalars become vectors, and dicts named lists."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | bool | RFunction):
        return value
    if isinstance(value, Real):
        # R's numeric literals are doubles.
        return float(value)
    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, Mapping):
        return {str(key): convert_argument(name, item) for key, item in value.items()}
    # A Series. Workers import this module, and importing pandas would slow their start.
    if hasattr(value, "to_list") and hasattr(value, "index"):
        labels = make_strings([str(label) for label in value.index])
        return RValue(convert_argument(name, value.to_list()), {"names": labels})
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        return value.astype(np.float64)
    if isinstance(value, list | tuple | range | np.ndarray):
        items = [convert_argument(name, item) for item in value]
        item_types = {type(item) for item in items}
        if item_types == {str}:
            return make_strings(items)
        return np.array(items) if item_types in ({float}, {bool}) else items
    problem = f"Parameter {name!r} has type {type(value).__name__}, which cannot be converted to R"
    expected = "a number, string, boolean or None, or a list or dict of those"
    raise LearnerSetupError(f"{problem}: expected {expected}.")
