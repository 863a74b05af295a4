"""Read CSV and other delimited text, plain or gzipped."""

import csv
import gzip
import re
import zlib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from io import TextIOWrapper
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from betasets.errors import emit_warning
from betasets.readers.grid import GridSource, Row
from betasets.readers.options import MAX_LINE_CHARACTERS, ReadOptions, TableError, TableWarning

_SEPARATORS = [",", ";", "\t", "|"]
_SNIFFED_LINES, _SNIFFED_LINE_LENGTH = 40, 1000
_BLOCK_SIZE = 1 << 20
_LENGTH_LIMIT = f"the limit of {MAX_LINE_CHARACTERS:,} characters"


class DelimitedSource(GridSource):
    """Delimited text, in UTF-8 unless a UTF-16 byte-order mark or an option says otherwise."""

    def __init__(
        self, path: Path, options: ReadOptions, expected_names: Sequence[str], stack: ExitStack
    ) -> None:
        lines = stack.enter_context(closing(_iter_lines(path, options)))
        # Skipped lines become empty lines, which keeps the row numbers.
        head = ["\n" for _ in islice(lines, options.skip or 0)]
        head += islice(lines, _SNIFFED_LINES)
        separator = "\t" if options.separator == "tab" else options.separator
        if head and (declaration := re.fullmatch(r"sep=(.)\s*", head[0])):
            head[0], separator = "\n", separator or declaration[1]
        separator = separator or _detect_separator(head)
        rows = _parse_rows(path, chain(head, lines), separator)
        super().__init__(path, options, rows, expected_names, str(path), separator)

    def _check_size_before_parsing(self) -> None:
        if self.path.is_file():
            row_count = 1 - self._first_row_number
            with _open_text(self.path, self.options) as file:
                while block := file.read(_BLOCK_SIZE):
                    row_count += block.count("\n") - block.count("\n\n")
                    self._check_row_count(row_count)


def apply_training_encoding(path: Path, options: ReadOptions, encoding: str | None) -> ReadOptions:
    """Return `options` with the training file's legacy `encoding`, if the file is not Unicode.

    An encoding in `options` takes precedence. A pipe cannot be read twice, so it is not tested.
    """
    if options.encoding or not encoding or encoding.lower().startswith("utf") or not path.is_file():
        return options
    with _open_text(path, options) as file:
        try:
            while file.read(_BLOCK_SIZE):
                pass
        except UnicodeError:
            message = f"{path} is not UTF-8, and is read as {encoding}, as in training."
            emit_warning(message, TableWarning)
            return replace(options, encoding=encoding)
    return options


def _iter_lines(path: Path, options: ReadOptions) -> Generator[str]:
    with _open_text(path, options, newline="") as file:
        while line := file.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise TableError(f"{path} has a line that exceeds {_LENGTH_LIMIT}.")
            yield line


@contextmanager
def _open_text(path: Path, options: ReadOptions, newline: str | None = None) -> Iterator[TextIO]:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            is_utf16 = file.peek(2).startswith((BOM_UTF16_LE, BOM_UTF16_BE))
            encoding = options.encoding or ("UTF-16" if is_utf16 else "UTF-8")
            codec = "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding
            yield TextIOWrapper(file, codec, newline=newline)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise TableError(f"{path} is a truncated or invalid gzip file: {error}.") from None
    except UnicodeError, LookupError:
        raise TableError(
            f"{path} is not valid {encoding} text. Save it as CSV UTF-8, or pass its encoding, "
            f"such as {options.format_option('encoding', 'cp1252')} for Western European Windows."
        ) from None


def _detect_separator(lines: list[str]) -> str:
    import clevercsv

    sample = "\n".join(line.rstrip("\r\n")[:_SNIFFED_LINE_LENGTH] for line in lines if line.strip())
    # Spaces separate the columns of R's write.table, but also the words of a single column.
    n_spaced = len(re.findall(r'^.*[\d"] +\S|^.*\S +[-\d"]', sample, re.MULTILINE))
    separators = [*_SEPARATORS, " "] if 2 * n_spaced > sample.count("\n") else _SEPARATORS
    dialect = clevercsv.Sniffer().sniff(sample.replace("\0", ""), separators)
    return dialect.delimiter if dialect and dialect.delimiter else ","


def _parse_rows(path: Path, lines: Iterable[str], separator: str) -> Iterator[Row]:
    """Yield the rows, with no cells for a row of empty fields. Empty lines are omitted."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    row_number, width = 0, 2
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
        for row_number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                width = len(cells)
                yield row_number, cells
            elif len(cells) >= min(width, 2):
                yield row_number, []
    except csv.Error as error:
        reason = "a quotation mark is misplaced or not closed"
        if "field limit" in str(error):
            reason = f"a cell exceeds {_LENGTH_LIMIT}, or {reason}"
        raise TableError(
            f"{path}, row {row_number + 1:,}: {reason}. Inside a quoted value, double it."
        ) from None
