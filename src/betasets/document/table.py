"""A table, rendered as text, HTML, LaTeX or Markdown."""

import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from betasets.document import escape

MISSING_CELL = "–"
_TERMINAL_WIDTH = 100
# Limits of a LaTeX page: the lines in a floating table, and widths in characters.
_MAX_FLOAT_LINES = 30
_LINE_WIDTH, _COMPACT_LINE_WIDTH, _MIN_WRAP_WIDTH = 68, 84, 20

type CellFormat = str | Callable[[Any], str]


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    r"""A DataFrame with a title. Every cell and heading is escaped for each output format.

    Parameters
    ----------
    frame : DataFrame
        The data that `to_frame` returns. Named index levels are displayed as columns.
    title : str, default=""
        Plain text above the table.
    note : str, default=""
        Plain text below the table.
    name : str, default=""
        The table's key in `Page.tables`.
    formats : mapping, optional
        By column, a format specification such as ".1%", or a function from value to text.
        Other floats get three decimals.
    shown : DataFrame, optional
        The frame to display instead of `frame`, such as a subset of its rows.

    Examples
    --------
    >>> table = Table(pd.DataFrame({"class": ["a_b", "c"], "risk": [0.25, None]}))
    >>> print(table)
    class   risk
    -----  -----
    a_b    0.250
    c          –
    >>> print(table.to_markdown())
    | class | risk |
    | :-- | --: |
    | a\_b | 0.250 |
    | c | – |
    """

    frame: pd.DataFrame
    title: str = ""
    _: KW_ONLY
    note: str = ""
    name: str = ""
    formats: Mapping[Any, CellFormat] = field(default_factory=dict)
    shown: pd.DataFrame | None = None

    @cached_property
    def columns(self) -> list[TextColumn]:
        frame = self.frame if self.shown is None else self.shown
        index_columns = [
            self._format_column(name, frame.index.get_level_values(level), is_index=True)
            for level, name in enumerate(frame.index.names)
            if name is not None
        ]
        return index_columns + [self._format_column(*column) for column in frame.items()]

    def to_frame(self) -> pd.DataFrame:
        """Return the table's data.

        Returns
        -------
        DataFrame
            A copy of `frame`: all rows, with unformatted values.
        """
        return self.frame.copy()

    def to_text(self) -> str:
        """Render the table for a terminal.

        Returns
        -------
        str
            The title, the aligned columns and the note.
        """
        padded_rows = zip(*(column.pad_cells() for column in self.columns), strict=True)
        header, *rows = ("  ".join(row).rstrip() for row in padded_rows)
        separator = "  ".join("-" * column.width for column in self.columns)
        lines = [wrap_text(self.title), header, separator, *rows, wrap_text(self.note)]
        return "\n".join(filter(None, lines))

    def to_html(self) -> str:
        """Render the table as HTML.

        Returns
        -------
        str
            A `<div>` element with the `<table>` and its note.
        """
        return escape.render_template("table.html", table=self, rows=self._escape_rows(str)[1:])

    def to_markdown(self) -> str:
        """Render the table as Markdown.

        Returns
        -------
        str
            The title in bold, a pipe table and the note.
        """
        header, *rows = self._escape_rows(escape.escape_markdown)
        alignments = ["--:" if column.is_numeric else ":--" for column in self.columns]
        body = "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *rows])
        title = self.title and f"**{escape.escape_markdown(self.title.strip())}**"
        return "\n\n".join(filter(None, [title, body, escape.escape_markdown(self.note)]))

    def to_latex(self, *, placement: str = "htbp") -> str:
        """Render the table as LaTeX, for the booktabs package.

        Parameters
        ----------
        placement : str, default="htbp"
            The float's placement specifier.

        Returns
        -------
        str
            A `table` environment, or a `longtable` if it is too long for one page.
        """
        header, *rows = (" & ".join(row) + r" \\" for row in self._escape_rows(escape.escape_latex))
        head = [r"\toprule", header, r"\midrule"]
        title, note = map(escape.escape_latex, (self.title, self.note))
        caption = [rf"\caption{{{title}}}"] if title else []
        footer = [rf"\par\smallskip{{\footnotesize {note}\par}}"] if note else []
        font, column_spec = self._compute_latex_layout()
        lines_per_row = 3 if "p{" in column_spec else 1
        if len(rows) * lines_per_row > _MAX_FLOAT_LINES:
            begin = [rf"\begingroup{font}", rf"\begin{{longtable}}{{{column_spec}}}"]
            begin += [line + r" \\" for line in caption]
            begin += [*head, r"\endfirsthead", *head, r"\endhead"]
            end = [r"\end{longtable}", *footer, r"\endgroup"]
        else:
            begin = [rf"\begin{{table}}[{placement}]", rf"\centering{font}", *caption]
            begin += [r"\smallskip", rf"\begin{{tabular}}{{{column_spec}}}", *head]
            end = [r"\end{tabular}", *footer, r"\end{table}"]
        return "\n".join([*begin, *rows, r"\bottomrule", *end])

    def _compute_latex_layout(self) -> tuple[str, str]:
        """Return the font commands and column specification. A wide table shrinks, then wraps."""
        specs = ["r" if column.is_numeric else "l" for column in self.columns]
        text_columns = (column.texts for column in self.columns)
        widths = [max(map(escape.estimate_latex_width, texts)) + 2 for texts in text_columns]
        if sum(widths) <= _LINE_WIDTH:
            return r"\small", "".join(specs)
        text_widths = {index: widths[index] for index, spec in enumerate(specs) if spec == "l"}

        def fits_line(wrap_width: int) -> bool:
            saved_width = sum(max(width - wrap_width, 0) for width in text_widths.values())
            return sum(widths) - saved_width <= _COMPACT_LINE_WIDTH

        candidates = range(max(widths), _MIN_WRAP_WIDTH, -1)
        wrap_width = next(filter(fits_line, candidates), _MIN_WRAP_WIDTH)
        for index, width in text_widths.items():
            if width > wrap_width:
                specs[index] = rf"p{{{(wrap_width - 2) / _COMPACT_LINE_WIDTH:.2f}\linewidth}}"
        return r"\footnotesize\setlength{\tabcolsep}{3pt}", "".join(specs)

    def _format_column(self, key: Any, values: Iterable[Any], is_index: bool = False) -> TextColumn:
        # An index value identifies its row, so it is not rounded.
        cell_format = self.formats.get(key) or (str if is_index else None)
        cells = [escape.to_single_line(format_cell(value, cell_format)) for value in values]
        heading = " ".join(map(str, key)) if isinstance(key, tuple) else key
        is_numeric = not is_index and all(map(_is_numeric_text, cells))
        return TextColumn(escape.to_single_line(heading), cells, is_numeric)

    def _escape_rows(self, escape_text: Callable[[str], str]) -> list[list[str]]:
        """Return the escaped header row, then the data rows."""
        rows = zip(*(column.texts for column in self.columns), strict=True)
        return [list(map(escape_text, row)) for row in rows]

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return escape.render_template("fragment.html", blocks=[self], title="")


@dataclass(frozen=True)
class TextColumn:
    """A formatted column, not yet escaped."""

    heading: str
    cells: list[str]
    is_numeric: bool

    @property
    def texts(self) -> list[str]:
        return [self.heading, *self.cells]

    @property
    def width(self) -> int:
        return max(map(len, self.texts))

    def pad_cells(self) -> list[str]:
        """Pad the heading and the cells to one width, with numbers aligned right."""
        pad, width = str.rjust if self.is_numeric else str.ljust, self.width
        return [pad(text, width) for text in self.texts]


def format_cell(value: Any, cell_format: CellFormat | None) -> str:
    """Format one value. A missing value is a dash under every `cell_format`."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return MISSING_CELL
    if callable(cell_format):
        return cell_format(value)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Real):
        return format(value, cell_format or ("," if isinstance(value, Integral) else "z.3f"))
    return str(value)


def _is_numeric_text(cell: str) -> bool:
    """Match a number, and compound cells such as "0.02 (0.01)" and "1.2% to 3.4%"."""
    return not cell.replace(" to ", "").strip("0123456789.,%+-−–±<>≤≥()[]e ")


def wrap_text(text: str, prefix: str = "") -> str:
    """Wrap a paragraph for a terminal, with a hanging indent after `prefix`."""
    return textwrap.fill(
        escape.to_single_line(text),
        _TERMINAL_WIDTH,
        initial_indent=prefix,
        subsequent_indent=" " * len(prefix),
        break_long_words=False,
        break_on_hyphens=False,
    )
