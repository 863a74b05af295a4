"""Detect the header and the first data row among a file's leading rows."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from betasets.readers.normalization import normalize_name
from betasets.readers.number_formats import is_number
from betasets.readers.options import MISSING_MARKERS, ReadOptions, TableError

_MAX_HEADER_INDEX, _MAX_PROFILED_COLUMNS = 50, 300
_MISSING_CELLS = {"", *MISSING_MARKERS}


def find_table_start(
    rows: list[list[str]], expected_names: Sequence[str], options: ReadOptions, location: str
) -> tuple[int | None, int]:
    """Return the indices in the non-empty `rows` of the header, if any, and of the first data row.

    `expected_names` are column names that the header may contain.
    """
    cell_counts = [sum(map(bool, row)) for row in rows]
    max_count = max(cell_counts[len(rows) // 2 :])
    # Titles and notes are narrower than the table.
    min_count = max(max_count / 2, min(max_count, 2))
    candidates = [i for i, n in enumerate(cell_counts[:_MAX_HEADER_INDEX]) if n >= min_count]
    if options.skip is not None or not candidates:
        candidates = [0]

    if options.header is not False:
        header = _find_expected_header(rows, candidates, expected_names)
        if header is not None:
            return header, header + 1
        profile, preamble = _ColumnProfile(rows), []
        for index in candidates:
            # Metadata such as "Year, 2024" looks like data, but is short and precedes the names.
            is_metadata = cell_counts[index] < max_count and any(
                profile.names_numeric_columns(rows[later]) for later in candidates if later > index
            )
            if profile.is_data_row(rows[index]) and not is_metadata:
                break
            preamble.append(index)
        header = max(preamble or candidates[:1], key=lambda index: profile.count_names(rows[index]))
        if preamble or options.header or profile.is_numeric_header(rows[header], options, location):
            return header, header + 1
    if options.skip is not None:
        return None, 0
    return None, next((index for index, count in enumerate(cell_counts) if count > 1), 0)


def _find_expected_header(
    rows: list[list[str]], candidates: list[int], expected_names: Sequence[str]
) -> int | None:
    """Return the index of the candidate row with the most expected names, if any has one."""
    keys = set(map(normalize_name, expected_names))
    text_keys = {key for key in keys if not is_number(key)}
    best_index, best_score = None, (0, 0)
    for index in candidates if keys else ():
        cells = {normalize_name(cell) for cell in rows[index] if cell}
        # A numeric name may equal a value by chance, so it counts only if every name is present.
        match_count = len(keys) if len(keys) > 2 and keys <= cells else len(text_keys & cells)
        if match_count and (match_count, len(cells)) > best_score:
            best_index, best_score = index, (match_count, len(cells))
            if match_count == len(keys) and len(cells) == len(rows[index]):
                break
    return best_index


class _ColumnProfile:
    """Which columns are numeric and which categorical, judged by the second half of the rows."""

    def __init__(self, rows: list[list[str]]) -> None:
        self.rows = rows
        self.numeric_columns: set[int] = set()
        self.value_counts: dict[int, Counter[str]] = {}
        second_half = rows[len(rows) // 2 :]
        self.width = max(map(len, second_half))
        for column in range(min(self.width, _MAX_PROFILED_COLUMNS)):
            values = [cell for cell in get_cells(second_half, column) if cell not in _MISSING_CELLS]
            if is_majority(list(map(is_number, values))):
                self.numeric_columns.add(column)
            elif values:
                self.value_counts[column] = Counter(get_cells(rows, column))

    def is_data_row(self, row: list[str]) -> bool:
        """Return whether a row resembles the columns' values more than their names."""
        votes = 0.0
        for column, cell in enumerate(row):
            if cell in _MISSING_CELLS:
                continue
            if column in self.numeric_columns:
                votes += 1 if is_number(cell) else -1
            elif column in self.value_counts:
                # Categorical columns only break ties between numeric columns.
                votes += 1e-3 if self.value_counts[column][cell] > 1 else -1e-4
        return votes > 0

    def names_numeric_columns(self, row: list[str]) -> bool:
        """Return whether a row has a name in every numeric column."""
        cells = self._get_numeric_cells(row)
        return bool(cells) and all(map(_is_name, cells))

    def count_names(self, row: list[str]) -> int:
        """Score a row as a header, by its number of distinct non-numeric cells."""
        if row[0].startswith("# ") and len(row) != self.width:
            return 0  # A comment.
        # A valid header has an empty cell above the row names.
        return len({cell for cell in row if cell and not is_number(cell)}) + (not row[0])

    def is_numeric_header(self, row: list[str], options: ReadOptions, location: str) -> bool:
        """Return whether a row that resembles data holds names, such as years. Raise if unclear."""
        integers = [int(cell) for cell in row if re.fullmatch(r"\d{1,9}", cell)]
        steps = {second - first for first, second in pairwise(integers)}
        is_sequence = len(integers) >= 3 and len(steps) == 1 and min(steps) > 0
        is_sequence |= _is_increasing(row) and not _is_increasing(self.rows[-1])
        has_only_singleton = len(self.rows) >= 10 and any(
            column < len(row) and counts[row[column]] == 1 and list(counts.values()).count(1) == 1
            for column, counts in self.value_counts.items()
        )
        has_name = has_only_singleton or any(map(_is_name, self._get_numeric_cells(row)))
        is_zero_based = len(integers) == len(row) and integers[0] == 0
        if is_sequence and (has_name or not row[0] or is_zero_based):
            return True
        if is_sequence or has_name:
            choices = " or ".join(options.format_option("header", value) for value in (True, False))
            raise TableError(f"{location}: the first row could be names or data. Pass {choices}.")
        return False

    def _get_numeric_cells(self, row: list[str]) -> list[str]:
        return [row[column] for column in self.numeric_columns if column < len(row)]


def get_cells(rows: list[list[str]], column: int) -> list[str]:
    """Return a column's cells from the rows that are long enough to have one."""
    return [row[column] for row in rows if column < len(row)]


def is_majority(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _is_name(cell: str) -> bool:
    return cell not in _MISSING_CELLS and not is_number(cell)


def _is_increasing(row: list[str]) -> bool:
    """Return whether a row has eight or more numbers that strictly increase, like wavelengths."""
    numbers = [float(cell) for cell in row if re.fullmatch(r"\d+\.?\d*", cell)]
    return len(numbers) >= 8 and all(left < right for left, right in pairwise(numbers))
