"""The interface of every reader: named columns of untyped cells, in chunks of rows."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from betasets._base.arrays import Ints
from betasets._base.formatting import format_values
from betasets.readers import options as limits
from betasets.readers.codebook import Codebook
from betasets.readers.normalization import NameMatcher, normalize_name, suggest_name
from betasets.readers.options import ReadOptions, TableError, logger

type _Tables = Mapping[str, Iterable[Iterable[str]]]

# The name given to a column of row names, or to an unnamed index.
ROW_NAMES = "row_name"
_CHUNK_CELLS, _CHUNK_ROWS = 250_000, 20_000


@dataclass
class Chunk:
    """Consecutive rows of a table.

    Attributes
    ----------
    row_numbers : ndarray of int
        Each row's number in the file, as a spreadsheet shows it.
    positions : ndarray of int
        Each row's 1-based position below the header. Skipped rows count.
    columns : dict of str to pyarrow.Array
        The cells, by column name.
    """

    row_numbers: Ints
    positions: Ints
    columns: dict[str, pa.Array]


class TableSource(ABC):
    """An open table whose column names are known, and whose rows can be read once.

    Attributes
    ----------
    location : str
        The path, and the sheet if there are several, for messages.
    column_names : list of str
        Unique names, in file order. Without a header they are V1, V2 and so on.
    unnamed_columns : set of str
        The columns that have no name in the header, or that are stored as an index.
    index_columns : list of str
        The columns that the file declares as its index.
    duration_columns : set of str
        The worksheet columns that are formatted as times or durations.
    codebooks : dict of str to Codebook
        The value labels and missing-value codes, by column.
    separator : str or None
        The field separator of delimited text.
    sample_rows : list of list of str
        The first data rows as strings. Empty if the file declares column types.
    sample_texts : list of str
        The cells of `sample_rows` that the file stores as strings.
    """

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path, self.options, self.location = path, options, str(path)
        self.column_names: list[str] = []
        self.has_header = True
        self.unnamed_columns: set[str] = set()
        self.index_columns: list[str] = []
        self.duration_columns: set[str] = set()
        self.codebooks: dict[str, Codebook] = {}
        self.separator: str | None = None
        self.sample_rows: list[list[str]] = []
        self.sample_texts: list[str] = []

    @abstractmethod
    def iter_chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        """Yield the columns `names`, one chunk of rows at a time."""

    def read_columns(self, names: Sequence[str]) -> Chunk:
        """Read every row of the columns `names`, within the size limits."""
        self._check_size_before_parsing()
        chunks, row_count = [], 0
        for chunk in self.iter_chunks(names):
            row_count += len(chunk.row_numbers)
            self._check_row_count(row_count)
            chunks.append(chunk)
        if not chunks:
            raise TableError(f"{self.location} has a header but no rows of data.")
        return Chunk(
            np.concatenate([chunk.row_numbers for chunk in chunks]),
            np.concatenate([chunk.positions for chunk in chunks]),
            {name: concat_arrays([chunk.columns.pop(name) for chunk in chunks]) for name in names},
        )

    def find_column(self, name: str) -> str | None:
        """Return the column with this normalized name or 1-based number, or None."""
        return _find_name(name, self.column_names)

    def require_column(self, name: str) -> str:
        """Return `find_column(name)`, or raise TableError if there is no such column."""
        if (column := self.find_column(name)) is not None:
            return column
        hint = suggest_name(name, self.column_names)
        if not self.has_header:
            hint = f"It has no header, so its columns are V1 to V{len(self.column_names)}. "
            hint += f"If it does have one, pass {self.options.format_option('header', True)}."
        raise TableError(f"{self.location} has no column {name!r}. {hint}")

    @property
    def _rows_per_chunk(self) -> int:
        return min(max(_CHUNK_CELLS // len(self.column_names), 100), _CHUNK_ROWS)

    def _set_column_names(self, names: list[str]) -> None:
        self._check_column_count(len(names))
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            listed = format_values(duplicates)
            raise TableError(f"{self.location} has several columns named {listed}. Rename them.")
        self.column_names = names

    def _check_size_before_parsing(self) -> None:  # noqa: B027
        """Reject an oversized table early, in formats whose rows are cheap to count."""

    def _check_row_count(self, row_count: int) -> None:
        if row_count > limits.MAX_ROWS or row_count * len(self.column_names) > limits.MAX_CELLS:
            raise TableError(
                f"{self.location} is too large to load: the limits are {limits.MAX_ROWS:,} "
                f"rows and {limits.MAX_CELLS:,} cells. Use a random sample of its rows."
            )

    def _check_column_count(self, count: int) -> None:
        if count > (limit := limits.MAX_COLUMNS):
            raise TableError(f"{self.location} has {count:,} columns; the limit is {limit:,}.")


def select_table(
    path: Path, options: ReadOptions, noun: str, tables: _Tables, expected_names: Sequence[str]
) -> str:
    """Select which of a file's sheets or data frames to read.

    Parameters
    ----------
    path : Path
        The file, for messages.
    options : ReadOptions
        Its `sheet` decides, if set.
    noun : {"sheet", "data frame"}
        What messages call a table.
    tables : mapping of str to iterable
        By name, the cells of each leading row. A sheet that is not a table has no rows. They are
        consumed only if the selection needs them.
    expected_names : sequence of str
        Column names. A table that has all of them is preferred.
    """
    names = list(tables)
    if options.sheet is not None:
        sheet = str(options.sheet)
        if (name := _find_name(sheet, names)) is not None:
            return name
        hint = suggest_name(sheet, names, f"{noun}s")
        raise TableError(f"{path} has no {noun} {sheet!r}. {hint}")
    if len(names) == 1:
        return names[0]
    keys = set(map(normalize_name, expected_names))
    row_keys = {name: [set(map(normalize_name, row)) for row in tables[name]] for name in names}
    matches = [name for name in names if any(keys <= row for row in row_keys[name])]
    candidates = matches or [name for name in names if row_keys[name]] or names[:1]
    if len(candidates) > 1:
        raise TableError(
            f"{path} has tables in the {noun}s {format_values(candidates)}. Select one with "
            f"{options.format_option(options.sheet_option, candidates[0])}."
        )
    logger.info(f"{path}: reading the {noun} {candidates[0]!r}.")
    return candidates[0]


def concat_arrays(arrays: list[pa.Array]) -> pa.Array:
    """Concatenate arrays, as strings if their types differ."""
    if len({array.type for array in arrays}) > 1:
        arrays = [array.cast(pa.large_string()) for array in arrays]
    return pa.chunked_array(arrays).combine_chunks()


@contextmanager
def translate_errors(path: Path, file_format: str, hint: str = "") -> Iterator[None]:
    """Raise TableError in place of whatever a library raises for a corrupt file."""
    try:
        yield
    except TableError, PermissionError, MemoryError, ImportError:
        raise
    except Exception as error:
        raise TableError(f"{path} is not a readable {file_format} file: {hint or error}") from None


def _find_name(name: str, names: list[str]) -> str | None:
    match = NameMatcher(names, normalize_name).find_match(name)
    if match is None and name.isdecimal() and 1 <= int(name) <= len(names):
        return names[int(name) - 1]
    return match
