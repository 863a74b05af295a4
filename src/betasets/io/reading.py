"""A whole file as a table: for `read_table`, and for the commands that train on it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from betasets._base.formatting import format_count, format_values
from betasets.data.column_types.inference import infer_column_type
from betasets.data.column_types.number import parse_weights
from betasets.data.parsing.cells import Cells
from betasets.data.parsing.file_formats import FileFormats
from betasets.data.parsing.identifiers import get_identifier_reason, is_identifier_name
from betasets.data.parsing.levels import cast_plain_integers, parse_groups, parse_labels
from betasets.data.schema import FileStyle
from betasets.errors import emit_warning
from betasets.io.matching import MISSING_SUBGROUP, ColumnSelection, FileRows, open_matched_file
from betasets.readers.dispatch import open_table
from betasets.readers.options import MAX_CLASSES, ReadOptions, TableError, TableWarning, logger
from betasets.readers.source import TableSource

if TYPE_CHECKING:
    from betasets.classifier import BetaSetClassifier

# An alias is evaluated lazily, so reading a file imports no scikit-learn.
type FittedModel = BetaSetClassifier


def read_table(
    path: str | PathLike[str],
    *,
    target: str | None = None,
    id: str | None = None,
    like: FittedModel | None = None,
    sheet: str | int | None = None,
    header: bool | None = None,
    skip: int | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dates: str | None = None,
    years_from: int | None = None,
    encoding: str | None = None,
    na: Sequence[str] = (),
    keep_na: bool = False,
    categorical: Sequence[str] = (),
    case: str | None = None,
) -> pd.DataFrame:
    """Read delimited text, or an Excel, Parquet, R, Stata, SPSS or SAS file.

    Parameters
    ----------
    path : str or path-like
        The file. Its extension gives the format.
    target : str, optional
        A column of labels, which are kept as they are written.
    id : str, optional
        The column to use as the index. The default is the file's row names, if it has any.
    like : BetaSetClassifier, optional
        A fitted model. Only its columns, and the target if present, are read, as in training.
    sheet : str or int, optional
        A worksheet's name or its number from 1, or a data frame's in an .RData file.
    header : bool, optional
        Whether a row names the columns. Without one they are V1, V2 and so on.
    skip : int, optional
        The number of rows above the table.
    separator : str, optional
        The character between the cells of a text file, or "tab".
    decimal : {".", ","}, optional
        The decimal mark.
    dates : {"dmy", "mdy"}, optional
        The order of day and month.
    years_from : int, optional
        The earliest year that two digits can mean, such as 1930.
    encoding : str, optional
        The text encoding, such as "cp1252". The default is UTF-8, or UTF-16 after its
        byte-order mark.
    na : sequence of str, default=()
        More markers of a missing value, beside an empty cell, NA, N/A, NaN and NULL.
    keep_na : bool, default=False
        Among labels and categories, read NA and the like as values.
    categorical : sequence of str, default=()
        Columns to keep as text, although they look like numbers or dates.
    case : {"merge", "keep"}, optional
        What to do with values that differ only in letter case.

    Returns
    -------
    pandas.DataFrame
        The table. Any rows that were skipped are named in a `TableWarning`.

    Raises
    ------
    TableError
        A `ValueError`, if the file is invalid or ambiguous. It names the option that resolves it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     file = pathlib.Path(directory, "leaves.csv")
    ...     _ = file.write_text("length;species\\n1,5;007\\n2,25;oak \\n")
    ...     read_table(file).to_dict("list")
    {'length': [1.5, 2.25], 'species': ['007', 'oak']}
    """
    options = ReadOptions(
        sheet=sheet,
        header=header,
        skip=skip,
        separator=separator,
        decimal=decimal,
        dates=dates,
        years_from=years_from,
        encoding=encoding,
        na=[na] if isinstance(na, str) else na,
        keep_na=keep_na,
        categorical=[categorical] if isinstance(categorical, str) else categorical,
        case=case,
    )
    names = {role: name for role, name in {"target": target, "id": id}.items() if name is not None}
    if like is not None:
        return _read_like(path, options, like, names)
    with open_table(path, options, [name for name in names.values() if name]) as source:
        roles = {role: source.require_column(str(name)) for role, name in names.items()}
        return _LoadedFile(source, roles).to_frame()


def _read_like(
    path: str | PathLike[str], options: ReadOptions, model: FittedModel, names: dict[str, str]
) -> pd.DataFrame:
    if getattr(model, "schema_", None) is None:
        raise ValueError(f"like={model!r} is invalid: expected a fitted BetaSetClassifier.")
    roles = model.schema_.file.roles
    optional = {"target": roles.get("target"), "id": roles.get("id")}
    selection = ColumnSelection(names, optional, known={"target": model.classes_.tolist()})
    with open_matched_file(path, model.schema_, options, selection) as file:
        rows = file.read_all()
    table = pd.DataFrame(rows.X)
    if rows.target is not None:
        labels = rows.target.infer_objects()
        if model.class_ranks_ is not None and labels.dropna().isin(model.classes_).all():
            labels = pd.Categorical(labels, model.class_order_, ordered=True)
        table[names.get("target") or roles["target"]] = labels
    if rows.id is not None:
        table.index = _build_index(rows.id, rows.id.name)
    return table


def _build_index(ids: Iterable[object], name: str) -> pd.Index:
    strings = np.array([None if pd.isna(id) else str(id) for id in ids], dtype=object)
    return pd.Index(cast_plain_integers(strings), name=name)


@dataclass
class TrainingFile:
    """A labeled file's rows, and how it was written, which `fit` takes as `file_style`."""

    rows: FileRows
    style: FileStyle


def read_training_file(
    path: str | PathLike[str],
    options: ReadOptions,
    roles: Mapping[str, str | None],
    ignore: Sequence[str] = (),
    keep: Sequence[str] = (),
) -> TrainingFile:
    """Read a file whose `roles` name the target, and any id, groups, by and weights columns.

    The other columns are features, but for those in `ignore` and identifiers not in `keep`.
    """
    names = {role: name for role, name in roles.items() if name is not None}
    expected = [name for name in names.values() if not name.isdecimal()]
    with open_table(path, options, expected) as source:
        columns = {role: source.require_column(name) for role, name in names.items()}
        if list(columns.values()).count(target := columns["target"]) > 1:
            raise TableError(f"The target, {target!r}, cannot have another role as well.")
        return _LoadedFile(source, columns, ignore, keep).to_training_file()


class _LoadedFile:
    """Every row of the columns that have a role or may be features."""

    def __init__(
        self,
        source: TableSource,
        roles: dict[str, str],
        ignore: Sequence[str] = (),
        keep: Sequence[str] = (),
    ) -> None:
        self._source, self._roles, self._formats = source, roles, FileFormats(source)
        # A subgroup, such as a site, may predict the class, so it stays a feature.
        excluded = {name for role, name in roles.items() if role != "by"}
        excluded |= set(map(source.require_column, ignore))
        self._kept = set(map(source.require_column, keep))
        self._categorical = set(map(source.require_column, source.options.categorical))
        excluded -= self._kept - {roles.get("target")}
        self._candidates = [name for name in source.column_names if name not in excluded]
        chunk = source.read_columns(list(dict.fromkeys([*self._candidates, *roles.values()])))
        self._cells = {name: Cells(chunk, name, self._formats) for name in chunk.columns}
        self._index = pd.RangeIndex(len(chunk.positions))
        self._unnamed = {name for name in self._candidates if name in source.unnamed_columns}

    def to_frame(self) -> pd.DataFrame:
        """Return the columns in the file's order. Identifiers stay, with a warning."""
        source, target = self._source, self._roles.get("target")
        empty = {name for name in self._unnamed if self._parse_ids(name).isna().all()}
        if "id" in self._roles:
            id_names = [self._roles["id"]]
        elif source.sample_rows:
            id_names = list(set(source.column_names[:1]) & self._unnamed - empty)
        else:
            id_names = [name for name in source.index_columns if name != target]
        columns = {}
        for name in source.column_names:
            if name == target:
                columns[name] = parse_labels(self._cells[name])
            elif name not in id_names and name not in empty:
                columns[name] = self._parse_column(name)
        table = pd.DataFrame(columns, index=self._index)
        for name in table.columns.difference([target, *self._categorical], sort=False):
            if reason := get_identifier_reason(table[name]):
                emit_warning(
                    f"{source.location}: {name!r} should probably not be a feature, since "
                    f"{reason}. id={name!r} makes it the index.",
                    TableWarning,
                )
        index = [_build_index(self._cells[name].get_texts().to_pylist(), name) for name in id_names]
        return table.set_index(index) if index else table

    def to_training_file(self) -> TrainingFile:
        """Return the features without identifiers, and a Series for each role."""
        source, target = self._source, self._roles["target"]
        parts = {role: self._parse_role(role) for role in self._roles if role != "id"}
        _check_labels(parts["target"], self._cells[target])
        columns = {name: self._parse_feature(name) for name in self._candidates}
        features = {name: values for name, values in columns.items() if values is not None}
        if not features:
            raise TableError(f"{source.location} has no column left to predict {target!r} from.")
        if id_name := self._roles.get("id"):
            parts["id"] = self._parse_ids(id_name)
            if "groups" not in parts:
                _warn_repeated_ids(parts["id"].dropna(), self._cells[id_name])
        unnamed_columns = [] if source.has_header else source.column_names
        style = FileStyle(self._roles, unnamed_columns, self._formats.to_dict())
        return TrainingFile(FileRows(pd.DataFrame(features), **parts), style)

    def _parse_column(self, name: str) -> pd.Series:
        column_type = infer_column_type(self._cells[name], name in self._categorical)
        return pd.Series(column_type.parse_cells(self._cells[name]), name=name, copy=False)

    def _parse_ids(self, name: str) -> pd.Series:
        return pd.Series(self._cells[name].get_identifiers().to_pandas(), name=name)

    def _parse_role(self, role: str) -> pd.Series:
        cells = self._cells[self._roles[role]]
        if role == "weights":
            return pd.Series(parse_weights(cells), name=cells.name)
        if role == "groups":
            return cast_plain_integers(parse_groups(cells)).rename(cells.name)
        values = parse_labels(cells)
        if role == "by" and values.hasnans:
            values = values.astype(str).where(values.notna(), MISSING_SUBGROUP)
        return values.rename(cells.name)

    def _parse_feature(self, name: str) -> pd.Series | None:
        """Return None for an empty column or an identifier. The first complete one is the id."""
        is_forced = name in self._kept or name in self._categorical or name == self._roles.get("by")
        reason = None
        # These are not parsed, since ids such as 17 and 17b would be rejected as numbers.
        if not is_forced and name in self._unnamed:
            if self._parse_ids(name).isna().all():
                return None
            reason = "it has no heading or is an index"
        elif not is_forced and is_identifier_name(name):
            reason = get_identifier_reason(self._parse_ids(name))
        if reason is None:
            values = self._parse_column(name)
            if values.isna().all():
                logger.info(f"The column {name!r} is empty, so it is left out.")
                return None
            if is_forced or (reason := get_identifier_reason(values)) is None:
                return values
        status = "not a feature"
        if "id" not in self._roles and not self._parse_ids(name).hasnans:
            self._roles["id"], status = name, "the id, not a feature"
        override = self._source.options.format_option("keep", name)
        logger.info(f"The column {name!r} is {status}, since {reason}. {override} makes it one.")
        return None


def _check_labels(labels: pd.Series, cells: Cells) -> None:
    location, name, counts = cells.formats.source.location, cells.name, labels.value_counts()
    subject = f"{location}: the target {name!r}"
    if len(counts) < 2:
        content = f"only {format_values(counts.index.tolist())}" if len(counts) else "no labels"
        raise TableError(f"{subject} holds {content}. It needs two classes or more.")
    if len(counts) > MAX_CLASSES:
        raise TableError(f"{subject} has {len(counts):,} classes; the limit is {MAX_CLASSES:,}.")
    if len(counts) > max(10, 0.8 * counts.sum()):
        raise TableError(
            f"{subject} has {len(counts):,} distinct values in {counts.sum():,} rows, so it looks "
            "like a measurement or an id. Name a column of class labels."
        )
    if singletons := counts.index[counts == 1].tolist():
        row = cells.row_numbers[np.flatnonzero(labels.isin(singletons[:1]))[0]]
        verb = "occurs" if len(singletons) == 1 else "occur"
        problem = f"{format_values(singletons)} in {name!r} {verb} once only (see row {row:,})"
        emit_warning(f"{location}: {problem}. Check the spelling.", TableWarning)
    markers = cells.get_texts().filter(labels.isna().to_numpy()).drop_null()
    if len(markers) and not cells.options.keep_na:
        logger.info(
            f"{format_values(markers.unique().to_pylist())} in {name!r} counts as no label, on "
            f"{format_count(len(markers), 'row')}. If it is a class, pass "
            f"{cells.options.format_option('keep_na', True)}."
        )


def _warn_repeated_ids(ids: pd.Series, cells: Cells) -> None:
    if repeated := ids[ids.duplicated()].unique().tolist():
        emit_warning(
            f"{cells.formats.source.location}: ids repeat in {ids.name!r} "
            f"({format_values(repeated, 3)}). If such rows come from one subject, pass "
            f"{cells.options.format_option('groups', ids.name)}, or the model is overconfident.",
            TableWarning,
        )
