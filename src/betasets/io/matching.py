"""Read a file for a fitted model: its columns by name, each as the type it had in training."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike

import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array
from betasets._base.formatting import format_count, format_values
from betasets.data.column_types.number import parse_weights
from betasets.data.parsing.cells import Cells
from betasets.data.parsing.file_formats import FileFormats
from betasets.data.parsing.levels import match_levels, parse_groups
from betasets.data.schema import Schema
from betasets.errors import emit_warning
from betasets.readers.dispatch import open_table
from betasets.readers.normalization import NameMatcher, normalize_name, suggest_name
from betasets.readers.options import ReadOptions, TableError, TableWarning, logger
from betasets.readers.source import Chunk, TableSource

MISSING_SUBGROUP = "(missing)"


@dataclass
class FileRows:
    """Features, and a Series for each role that the file has, named after its column."""

    X: pd.DataFrame | Array
    target: pd.Series | None = None
    id: pd.Series | None = None
    groups: pd.Series | None = None
    by: pd.Series | None = None
    weights: pd.Series | None = None
    # Each row's position below the header, from 1. Skipped rows keep theirs.
    row_numbers: pd.Series | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def labels(self) -> pd.Series:
        if self.target is None:
            raise ValueError("labels is unavailable: the rows were read with target=None.")
        return self.target

    def select_rows(self, indices: Array) -> FileRows:
        parts = {name: part for name, part in vars(self).items() if part is not None}
        return FileRows(**{name: part.take(indices, axis=0) for name, part in parts.items()})


@dataclass
class ColumnSelection:
    """The columns to read beside the features, as a mapping from role to column name."""

    required: Mapping[str, str | None] = field(default_factory=dict)
    if_present: Mapping[str, str | None] = field(default_factory=dict)
    # The model's labels and subgroups, by role.
    known: Mapping[str, Iterable[object]] = field(default_factory=dict)


@contextmanager
def open_matched_file(
    path: str | PathLike[str], schema: Schema, options: ReadOptions, selection: ColumnSelection
) -> Iterator[MatchedFile]:
    """Open a file whose columns are to be read as `schema` has them, at once or in chunks."""
    expected = [str(column.name) for column in schema.features]
    expected += [name for name in selection.required.values() if name and not name.isdecimal()]
    with open_table(path, options, expected, schema.file.formats.get("encoding")) as source:
        yield MatchedFile(source, schema, selection)


class MatchedFile:
    """A file whose columns have been matched with a model's. `roles` names its other columns."""

    def __init__(self, source: TableSource, schema: Schema, selection: ColumnSelection) -> None:
        self.source, self._schema = source, schema
        self._formats = FileFormats(source, schema.file.formats)
        self._by_position = _match_headerless(source, schema)
        self.roles: dict[str, str] = {}
        for role, name in selection.if_present.items():
            if name is not None and (match := self._find_column(name)) is not None:
                self.roles[role] = match
        for role, name in selection.required.items():
            if name is not None:
                self.roles[role] = self._find_column(name) or self._require_column(name)
        self._features = dict(zip(self._match_features(), schema.features, strict=True))
        # The file's columns to read, each with its name in the training file.
        self._training_names = {name: str(column.name) for name, column in self._features.items()}
        self._matchers: dict[str, NameMatcher[object]] = {}
        for role, name in self.roles.items():
            # A subgroup that is also a feature has that feature's name and levels.
            if (feature := self._features.get(name)) is None:
                self._training_names[name] = schema.file.roles.get(role, name)
            levels = [] if feature is None else feature.levels
            self._matchers[role] = NameMatcher(selection.known.get(role, levels))
        self._missing_counts: Counter[str] = Counter()
        self._n_rows = 0

    def read_chunks(self) -> Iterator[FileRows]:
        yield from map(self._parse_chunk, self.source.iter_chunks(list(self._training_names)))
        self._report_anomalies()

    def read_all(self) -> FileRows:
        rows = self._parse_chunk(self.source.read_columns(list(self._training_names)))
        self._report_anomalies()
        return rows

    def _find_column(self, name: str) -> str | None:
        if self._by_position is None or (name.isdecimal() and name not in self._by_position):
            return self.source.find_column(name)
        match = NameMatcher(self._by_position, normalize_name).find_match(name)
        return None if match is None else self._by_position[match]

    def _require_column(self, name: str) -> str:
        if self._by_position is None:
            return self.source.require_column(name)
        raise TableError(
            f"{self.source.location} has no column {name!r}: its {len(self._by_position)} columns "
            f"stand for the training file's {format_values(list(self._by_position), 3)}."
        )

    def _match_features(self) -> list[str]:
        """Return the file's column for each of the model's features."""
        source, features = self.source, self._schema.features
        names = [str(column.name) for column in features]
        if self._by_position is not None:
            return [self._by_position[name] for name in names]
        matcher = NameMatcher(source.column_names, normalize_name)
        matches = {name: match for name in names if (match := matcher.find_match(name)) is not None}
        if len(set(matches.values())) == len(names) and source.has_header:
            return list(matches.values())
        has_names = self._schema.form == "frame" and isinstance(features[0].name, str)
        if not has_names or source.options.header is False:
            excluded = {name for role, name in self.roles.items() if role != "by"}
            excluded |= source.unnamed_columns
            remaining = [name for name in source.column_names if name not in excluded]
            if len(remaining) == len(names):
                return remaining
            raise TableError(
                f"{source.location} has {format_count(len(remaining), 'column')} beside any id and "
                f"target, but the model expects {len(names):,}, matched by position."
            )
        if not source.has_header:
            raise TableError(
                f"{source.location} has no header that names the model's columns, "
                f"{format_values(names, 3)}. Add one, or pass "
                f"{source.options.format_option('header', False)} if the file has just those "
                "columns, in that order."
            )
        # Two of the model's columns, such as x and X, cannot share one of the file's.
        shared = {name for name, match in matches.items() if match != name and match in names}
        missing = [name for name in names if name not in matches or name in shared]
        unused = [name for name in source.column_names if name not in matches.values()]
        hint = "Add it."
        if unused and missing:
            hint = suggest_name(missing[0], unused, "other columns")
        subject = f"{'columns' if len(missing) > 1 else 'column'} {format_values(missing or names)}"
        raise TableError(f"{source.location} lacks the model's {subject}. {hint}")

    def _parse_chunk(self, chunk: Chunk) -> FileRows:
        index = pd.RangeIndex(self._n_rows, self._n_rows + len(chunk.positions))
        self._n_rows += len(index)
        training_names = self._training_names.items()
        cells = {name: Cells(chunk, name, self._formats, alias) for name, alias in training_names}
        columns, roles = {}, {}
        for name, column in self._features.items():
            columns[column.name] = column.type.parse_like(cells[name], column)
            self._missing_counts[name] += int(pd.isna(columns[column.name]).sum())
        for role, name in self.roles.items():
            roles[role] = pd.Series(self._parse_role(cells[name], role), index, name=name)
        frame = pd.DataFrame(columns, index=index)
        X = frame if self._schema.form == "frame" else frame.to_numpy()
        return FileRows(X, **roles, row_numbers=pd.Series(chunk.positions, index))

    def _parse_role(self, cells: Cells, role: str) -> ArrayLike | pd.api.extensions.ExtensionArray:
        if role == "id":
            return pd.arrays.ArrowExtensionArray(cells.get_identifiers())
        if role == "weights":
            return parse_weights(cells)
        if role == "groups":
            values = parse_groups(cells)
            matches = {group: self._matchers[role].find_match(group) for group in set(values)}
            values[:] = [group if matches[group] is None else matches[group] for group in values]
        else:
            values = match_levels(cells, self._matchers[role])
        if role == "by":
            values[pd.isna(values)] = MISSING_SUBGROUP
        return pd.Series(values, dtype=object).array

    def _report_anomalies(self) -> None:
        location, counts = self.source.location, +self._missing_counts
        for name, unseen in self._formats.unseen_levels.items():
            if unseen:
                problem = f"has values that training did not: {format_values(list(unseen))}"
                emit_warning(f"{location}: {name!r} {problem}.", TableWarning)
        if empty := [name for name, count in counts.items() if count == self._n_rows]:
            problem = f"there are no values at all in {format_values(empty)}"
            emit_warning(f"{location}: {problem}.", TableWarning)
        if counts:
            total = format_count(counts.total(), "missing value")
            logger.info(f"{location}: {total}, in {format_values(list(counts))}.")


def _match_headerless(source: TableSource, schema: Schema) -> dict[str, str] | None:
    """If the training file had no header, map each of its columns to one of this file's."""
    training_names, names = schema.file.unnamed_columns, source.column_names
    features = [str(column.name) for column in schema.features]
    if not training_names or (source.has_header and set(features) <= set(names)):
        return None
    without_target = [name for name in training_names if name != schema.file.roles.get("target")]
    for layout in (training_names, without_target, features):
        if len(layout) == len(names):
            return dict(zip(layout, names, strict=True))
    raise TableError(
        f"{source.location} has {format_count(len(names), 'column')}. The training file had no "
        f"header, so it needs those {len(training_names)} in order, with or without the target."
    )
