"""The schema of a table, shared by the file readers, the encoder, R and saved models."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from betasets.data.column_types import BOOLEAN, NUMBER, Column, detect_column_type, is_numpy_number
from betasets.data.column_types.base import summarize_numbers
from betasets.data.table import AnyTable

_SUMMARY_CELLS, _MIN_SUMMARY_ROWS = 200_000, 50


@dataclass(frozen=True)
class FileStyle:
    """The column roles and value formats of a training file, for parsing later files."""

    # The file's names for the target, id, groups, by and weights columns.
    roles: dict[str, str] = field(default_factory=dict)
    # Its columns in order, if it had no header.
    unnamed_columns: list[str] = field(default_factory=list)
    # `FileFormats.to_dict()`.
    formats: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Schema:
    """A table's columns. `names` is None if they are matched by position."""

    form: Literal["frame", "array", "sparse"]
    n_columns: int
    names: list[str] | None
    # For a sparse matrix, and an array in a model of format 1, one column describes every cell.
    columns: list[Column]
    file: FileStyle = field(default_factory=FileStyle)
    # False for a list of documents or the like, which is described as a table of one column.
    is_table: bool = True

    @classmethod
    def from_table(cls, table: AnyTable, has_names: bool = True) -> Schema:
        """Describe a DataFrame, an array or a sparse matrix.

        >>> table = pd.DataFrame({"length": [1.5, 2.5], "site": ["north", "south"]})
        >>> [column.type.name for column in Schema.from_table(table).columns]
        ['number', 'text']
        """
        n_rows, n_columns = table.shape
        if hasattr(table, "tocsr"):
            (summary,) = summarize_numbers(np.asarray(table.data[:_SUMMARY_CELLS], float)[:, None])
            return cls("sparse", n_columns, None, [Column("", NUMBER.name, *summary)])
        if not isinstance(table, pd.DataFrame):
            return replace(
                cls.from_table(pd.DataFrame(table, copy=False)), form="array", names=None
            )
        # The numpy columns are summarized together, since there may be thousands.
        dtypes = table.dtypes.tolist()
        numeric = [index for index, dtype in enumerate(dtypes) if is_numpy_number(dtype)]
        sample = table.iloc[:: max(n_rows // get_summary_size(n_columns), 1), numeric]
        summaries = dict(zip(numeric, summarize_numbers(sample.to_numpy(float)), strict=True))
        missing_shares = (table.isna().sum().to_numpy() / max(n_rows, 1)).tolist()
        columns = []
        for index, name in enumerate(table.columns.tolist()):
            if index in summaries:
                column_type = BOOLEAN if BOOLEAN.matches_dtype(dtypes[index]) else NUMBER
                column = Column(name, column_type.name, *summaries[index])
            else:
                values = table.iloc[:, index]
                column = detect_column_type(values).describe_column(name, values)
            column.missing_share = missing_shares[index]
            columns.append(column)
        names = [str(column.name) for column in columns] if has_names else None
        return cls("frame", n_columns, names, columns)

    @property
    def features(self) -> list[Column]:
        """One column for each feature, whatever the form."""
        if self.form == "frame":
            return self.columns
        return [Column(f"V{index + 1}") for index in range(self.n_columns)]

    def with_role(self, role: str, name: str | None) -> Schema:
        """Return a copy in which the column `name`, or no column, has the `role`."""
        roles = {key: column for key, column in self.file.roles.items() if key != role}
        return replace(self, file=replace(self.file, roles=roles | ({role: name} if name else {})))


def get_summary_size(n_columns: int) -> int:
    """Return the minimum sample size for a column's `center` and `spread`."""
    return max(_SUMMARY_CELLS // n_columns, _MIN_SUMMARY_ROWS)
