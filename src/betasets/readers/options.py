"""The options, size limits, errors and warnings of reading a file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from betasets.errors import BetasetsWarning

# `predict` streams, so the limits on rows and cells apply only to a table that is loaded whole.
MAX_ROWS = 10_000_000
MAX_CELLS = 200_000_000
MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
MAX_LINE_CHARACTERS = 10_000_000
MAX_WORKBOOK_BYTES = 2 * 1024**3

MISSING_MARKERS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "<NA>", "NULL")

# Logs the unambiguous decisions made while reading. The commands print these records.
logger = logging.getLogger("betasets.io")


class TableError(ValueError):
    """A file is malformed or ambiguous. The message gives the location and the fix."""


class TableWarning(BetasetsWarning):
    """A file was read, but rows were skipped or some values need checking."""


@dataclass(frozen=True)
class ReadOptions:
    """The keyword arguments of `read_table`, which are also options of the commands."""

    sheet: str | int | None = None
    header: bool | None = None
    skip: int | None = None
    separator: str | None = None
    decimal: str | None = None
    dates: str | None = None
    years_from: int | None = None
    encoding: str | None = None
    na: Sequence[str] = ()
    keep_na: bool = False
    categorical: Sequence[str] = ()
    case: str | None = None
    # Whether messages name options in command-line syntax.
    from_command_line: bool = False
    # The name of the option that sets `sheet`, for messages.
    sheet_option: str = "sheet"

    def __post_init__(self) -> None:
        choices = {"decimal": (".", ","), "dates": ("dmy", "mdy"), "case": ("merge", "keep")}
        for name, (first, second) in choices.items():
            if getattr(self, name) not in (None, first, second):
                self._reject_option(name, f"{first!r} or {second!r}")
        if self.years_from is not None and not 1000 <= self.years_from <= 9900:
            self._reject_option("years_from", "a four-digit year, such as 1930")
        if self.separator not in (None, "tab") and len(str(self.separator)) != 1:
            self._reject_option("separator", "one character or 'tab'")

    def format_option(self, name: str, value: object) -> str:
        """Format an option as a keyword argument, or in command-line syntax."""
        if not self.from_command_line:
            return f"{name}={[value] if name in ('na', 'categorical') else value!r}"
        name = name.replace("_", "-")
        if isinstance(value, bool):
            return ("--" if value else "--no-") + name
        needs_quotes = not str(value).replace("_", "").replace("-", "").isalnum()
        return f'--{name} "{value}"' if needs_quotes else f"--{name} {value}"

    def _reject_option(self, name: str, expected: str) -> None:
        option = self.format_option(name, getattr(self, name))
        raise TableError(f"{option} is invalid: expected {expected}.")
