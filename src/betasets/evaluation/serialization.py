"""The attributes of a result as JSON-serializable values."""

from typing import Any

import pandas as pd

from betasets.document.display import to_records


def serialize_attributes(result: object, names: list[str]) -> dict[str, Any]:
    """Return the named attributes, with tables as records and nested results as dicts."""
    return {name: _serialize_value(name, getattr(result, name)) for name in names}


def _serialize_value(name: str, value: Any) -> Any:
    if isinstance(value, pd.DataFrame | pd.Series):
        # The index of `by_subgroup` is named after the caller's column, and the key must not vary.
        return to_records(pd.DataFrame(value), key="subgroup" if name == "by_subgroup" else None)
    return value.to_dict() if hasattr(value, "to_dict") else value
