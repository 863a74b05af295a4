"""Select the reader for a file by its extension."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path

from betasets.readers.delimited import DelimitedSource, apply_training_encoding
from betasets.readers.options import ReadOptions, TableError
from betasets.readers.parquet import ParquetSource
from betasets.readers.source import TableSource
from betasets.readers.statistical import READSTAT_FUNCTIONS, ReadStatSource, RSource
from betasets.readers.workbook import open_sheet

_UNSUPPORTED = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".zip", ".bsets", ".pdf", ".feather"}


@contextmanager
def open_table(
    path: str | PathLike[str],
    options: ReadOptions,
    expected_names: Sequence[str] = (),
    training_encoding: str | None = None,
) -> Iterator[TableSource]:
    """Open a file as a table.

    Parameters
    ----------
    path : path-like
        The file. An unknown extension means delimited text.
    options : ReadOptions
        The user's options.
    expected_names : sequence of str, default=()
        Column names that help to find the sheet and the header.
    training_encoding : str, optional
        The encoding of text that is not valid UTF-8, unless `options` names one.

    Yields
    ------
    TableSource
    """
    path = Path(path).expanduser()
    suffix = path.suffix.lower()
    if not path.exists():
        raise FileNotFoundError(f"The file {path} does not exist.")
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a directory: expected a file.")
    if suffix in _UNSUPPORTED:
        raise TableError(f"{path}: {suffix} is not supported. Use CSV, TSV, .xlsx or Parquet.")
    with ExitStack() as stack:
        if suffix in (".parquet", ".pq"):
            yield ParquetSource(path, options, stack)
        elif suffix in (".rds", ".rdata", ".rda"):
            yield RSource(path, options, expected_names)
        elif suffix in READSTAT_FUNCTIONS:
            yield ReadStatSource(path, options)
        elif suffix in (".xlsx", ".xlsm"):
            yield open_sheet(path, options, expected_names, stack)
        else:
            options = apply_training_encoding(path, options, training_encoding)
            yield DelimitedSource(path, options, expected_names, stack)
