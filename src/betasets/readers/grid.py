"""Extract a table from the rows of delimited text or a worksheet."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from betasets._base.formatting import format_count, format_value
from betasets.errors import emit_warning
from betasets.readers.header import find_table_start, get_cells, is_majority
from betasets.readers.normalization import normalize_text
from betasets.readers.number_formats import is_number, parse_numbers
from betasets.readers.options import ReadOptions, TableError, TableWarning, logger
from betasets.readers.source import ROW_NAMES, Chunk, TableSource, concat_arrays

# Only a worksheet has numeric cells.
type Cells = Sequence[str | float]
# The row number in the file, and the cells. A row of empty cells has an empty sequence.
type Row = tuple[int, Cells]
# The row number, the position below the header, and the cells.
type _DataRow = tuple[int, int, Cells]

_SAMPLE_ROWS, _SAMPLE_CELLS, _MAX_LISTED_ROWS = 200, 200_000, 5
_TOTALS_LABEL = re.compile(r"(?i)((grand |sub)?totals?|sum|summe|gesamt|mean|average):?")


class FormattedCell(str):
    """A worksheet's number as its number format displays it, such as 35% or 007."""


class TimeCell(FormattedCell):
    """A worksheet's time of day or duration."""


class UncalculatedCell(FormattedCell):
    """A formula with no stored result."""


class GridSource(TableSource):
    """A table among rows that may also hold titles, notes and totals.

    `separator` is None for a worksheet.
    """

    # The chunks retained to verify a totals row. The bound keeps streaming in constant memory.
    _max_retained_chunks: int | None = 8

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        rows: Iterator[Row],
        expected_names: Sequence[str],
        location: str,
        separator: str | None = None,
    ) -> None:
        super().__init__(path, options)
        self.location, self.separator = location, separator
        head: list[Row] = []
        empty_rows: list[Row] = []
        for number, cells in rows:
            self._check_column_count(len(cells))
            (head if cells else empty_rows).append((number, cells))
            if cells and len(head) >= max(10, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(cells))):
                break
        if not head:
            raise TableError(f"{location} is empty.")
        texts = [[normalize_text(str(cell)) for cell in cells] for _, cells in head]
        header, body = find_table_start(texts, expected_names, options, location)
        if start := (body if header is None else header):
            self._emit_warning(f"the table starts at row {head[start][0]}; rows above are skipped.")
        self.has_header = header is not None
        if not self.has_header and options.header is None:
            logger.info(f"{location} has no header, so its columns are V1, V2 and so on.")
        self.sample_rows = texts[body:]
        sample_cells = (cell for _, cells in head[body:] for cell in cells)
        pairs = zip(sample_cells, chain.from_iterable(self.sample_rows), strict=True)
        self.sample_texts = [text for cell, text in pairs if type(cell) is str]
        self._header_cells = None if header is None else head[header][1]
        self._first_row_number = head[body][0] if header is None else head[header][0] + 1
        first_rows = sorted(row for row in head + empty_rows if row[0] >= self._first_row_number)
        self._rows = chain(first_rows, rows)
        # By reason: the first few numbers of skipped rows, and their total count.
        self._skipped_numbers: dict[str, list[int]] = defaultdict(list)
        self._skipped_counts: Counter[str] = Counter()
        self._name_columns([] if header is None else texts[header])
        if separator is None:
            for name, index in self._indices.items():
                if any(index < len(row) and type(row[index]) is TimeCell for _, row in first_rows):
                    self.duration_columns.add(name)

    def _name_columns(self, header: list[str]) -> None:
        """Set the table's width, its column names and each name's index in a row."""
        rows = self.sample_rows
        modal_width = Counter(map(len, rows or [header])).most_common(1)[0][0]
        used = {index for row in rows for index, cell in enumerate(row) if cell}
        has_row_names = len(set(get_cells(rows, min(used, default=0))) - {""}) == len(rows)
        lacks_one_name = modal_width == len(header) + 1 and len(header) in used
        if self.has_header and self.separator and lacks_one_name:
            if not has_row_names or len(header) == 1:
                number, format_option = self._first_row_number, self.options.format_option
                raise TableError(
                    f"{self.location}: the header has {format_count(len(header), 'name')}, but row "
                    f"{number} and most others have {modal_width} values. Add the missing name, or "
                    f"pass {format_option('header', False)} and {format_option('skip', number - 1)}"
                    f". Quote any value that contains {self.separator!r}."
                )
            header = ["", *header]  # R's write.table omits the header cell of the row names.
        self._max_row_length = max(len(header), modal_width)
        if self.separator is not None:
            used = {index for index in used if index < (len(header) or modal_width)}
        used |= {index for index, name in enumerate(header) if name}
        start = min(used) if self.has_header or self.separator is None else 0
        self._width = max(used) + 1
        names = []
        for index in range(start, self._width):
            name = header[index] if index < len(header) else ""
            if name in ("", "Unnamed: 0"):
                is_row_names = self.has_header and index == start and has_row_names
                name = ROW_NAMES if is_row_names else f"V{index - start + 1}"
                while name in header:
                    name += "_"
                if self.has_header:
                    self.unnamed_columns.add(name)
            names.append(name)
        self._set_column_names(names)
        self._indices = {name: index for index, name in enumerate(names, start)}

    def read_columns(self, names: Sequence[str]) -> Chunk:
        self._max_retained_chunks = None
        return super().read_columns(names)

    def iter_chunks(self, names: Sequence[str]) -> Iterator[Chunk]:
        rows = self._iter_data_rows()
        retained: deque[Chunk] = deque(maxlen=self._max_retained_chunks)
        next_row = next(rows, None)
        while next_row:
            batch = [next_row, *islice(rows, self._rows_per_chunk - 1)]
            next_row = next(rows, None)
            # A last row that may hold totals is withheld until it has been checked.
            label = None if next_row else _find_totals_label(batch[-1][2])
            last_row = batch.pop() if label else batch[-1]
            if batch:
                retained.append(self._build_chunk(batch, names))
                yield retained[-1]
            if label and not self._is_totals_row(last_row, label, retained):
                yield self._build_chunk([last_row], names)
        for reason, numbers in self._skipped_numbers.items():
            count = self._skipped_counts[reason]
            listed = ", ".join(map(str, numbers)) + (" and so on" if count > len(numbers) else "")
            self._emit_warning(f"skipped {format_count(count, 'row')} {reason}: row {listed}.")

    def _build_chunk(self, rows: list[_DataRow], names: Sequence[str]) -> Chunk:
        numbers, positions, cells = zip(*rows, strict=True)
        columns = list(zip(*cells, strict=False))
        arrays = {key: self._to_array(key, columns[self._indices[key]], numbers) for key in names}
        return Chunk(np.array(numbers), np.array(positions), arrays)

    def _iter_data_rows(self) -> Iterator[_DataRow]:
        # An empty line counts as a row only in a worksheet or in a single column.
        counts_empty_lines = self.separator is None or len(self.column_names) == 1
        position, previous_number, last_nonempty = 0, self._first_row_number - 1, None
        # Single cells after an empty row, such as "Source: ...", are notes if they end the file.
        footnotes: list[_DataRow] = []
        for number, cells in self._rows:
            if number > previous_number + 1 and counts_empty_lines:
                self._record_skipped("of empty cells", range(previous_number + 1, number))
                position += number - previous_number - 1
            position, previous_number = position + 1, number
            if not cells:
                self._record_skipped("of empty cells", [number])
                continue
            is_detached = footnotes or (last_nonempty is not None and number > last_nonempty + 1)
            last_nonempty = number
            if is_detached and len(self.column_names) > 2 and len(cells) - cells.count("") == 1:
                footnotes.append((number, position, cells))
                continue
            if footnotes:
                yield from (self._conform_row(*row) for row in footnotes)
                footnotes = []
            if cells == self._header_cells:  # As in concatenated files.
                self._record_skipped("with a repeated header", [number])
            elif len(cells) == self._width:
                yield number, position, cells
            else:
                yield self._conform_row(number, position, cells)
        if footnotes:
            self._record_skipped("of notes below the table", [number for number, _, _ in footnotes])

    def _record_skipped(self, reason: str, numbers: Sequence[int]) -> None:
        self._skipped_counts[reason] += len(numbers)
        listed = self._skipped_numbers[reason]
        listed += numbers[: _MAX_LISTED_ROWS - len(listed)]

    def _conform_row(self, number: int, position: int, cells: Cells) -> _DataRow:
        """Pad a worksheet's row to the table's width, or reject a text row of another width."""
        if self.separator is None:
            return number, position, [*cells, *[""] * (self._width - len(cells))]
        has_surplus = any(str(cell).strip() for cell in cells[self._width :])
        if self._width <= len(cells) <= max(self._max_row_length, self._width) and not has_surplus:
            return number, position, cells
        hint = "Complete or delete the row"
        if len(cells) > self._width:
            hint = f"Quote any value that contains {self.separator!r}"
        raise TableError(
            f"{self.location}, row {number:,}: {format_count(len(cells), 'value')}, starting with "
            f"{format_value(cells[0])}; expected {self._width}. {hint}."
        )

    def _is_totals_row(self, row: _DataRow, label: str, chunks: Sequence[Chunk]) -> bool:
        """Return whether `label` is in a numeric column, or most cells aggregate `chunks`."""
        if not chunks or not chunks[0].columns:
            return False
        number, _, cells = row
        texts = [normalize_text(str(cell)) for cell in cells]
        sample = [cell for cell in get_cells(self.sample_rows, texts.index(label)) if cell]
        is_category, matches = label in sample[:-1], []
        for name in chunks[0].columns:
            index = self._indices[name]
            column = concat_arrays([chunk.columns[name] for chunk in chunks]).cast("large_string")
            if texts[index] == label:
                is_category |= label in column.to_pylist()
            elif str(cells[index]).strip():
                is_formula = isinstance(cells[index], UncalculatedCell)
                matches.append(is_formula or _is_sum_or_mean(texts[index], column))
        if is_category:
            return False  # Such as Average, between Good and Poor.
        is_totals = is_majority(list(map(is_number, sample))) or is_majority(matches)
        as_data = (
            "but is read as data: it holds no column sums or means. Delete it if it is a total"
        )
        outcome = "and is skipped" if is_totals else as_data
        self._emit_warning(f"the last row, {number:,}, is labeled {label!r} {outcome}.")
        return is_totals

    def _to_array(self, name: str, cells: Cells, row_numbers: Sequence[int]) -> pa.Array:
        """Convert a column's cells to floats if all are worksheet numbers, or else to strings."""
        if self.separator is not None:
            return pa.array(cells, pa.large_string())
        if all(cell == "" or not isinstance(cell, str) for cell in cells):
            return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
        for number, cell in zip(row_numbers, cells, strict=True):
            if type(cell) is UncalculatedCell:
                raise TableError(
                    f"{self.location}, row {number:,}, column {name!r}: the formula was never "
                    "calculated. Open the workbook in a spreadsheet, recalculate and save it."
                )
        mark = self.options.decimal or "."
        texts = [cell if isinstance(cell, str) else str(cell).replace(".", mark) for cell in cells]
        return pa.array(texts, pa.large_string())

    def _emit_warning(self, message: str) -> None:
        emit_warning(f"{self.location}: {message}", TableWarning)


def _find_totals_label(cells: Cells) -> str | None:
    """Return a row's first cell if it is a label such as Total, and only numbers follow it."""
    values = [cell for cell in cells if str(cell).strip() and type(cell) is not UncalculatedCell]
    label, *rest = [normalize_text(str(cell)) for cell in values] or [""]
    return label if _TOTALS_LABEL.fullmatch(label) and all(map(is_number, rest)) else None


def _is_sum_or_mean(text: str, column: pa.Array) -> bool:
    """Return whether `text` equals the column's sum or mean, up to rounding."""
    for mark in ".,":
        value, numbers = parse_numbers(pa.array([text]), mark)[0], parse_numbers(column, mark)
        aggregates = [] if np.isnan(numbers).all() else [np.nansum(numbers), np.nanmean(numbers)]
        precision = 10.0 ** -len(np.format_float_positional(value).partition(".")[2])
        if np.isclose(aggregates, value, rtol=1e-3, atol=precision / 2).any():
            return True
    return False
