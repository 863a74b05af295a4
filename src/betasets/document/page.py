"""A report page: findings, then sections of evidence, the method, assumptions and versions."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import pandas as pd

from betasets._base.atomic import Destination, replace_atomically, write_text
from betasets.document.blocks import BulletList, Section
from betasets.document.escape import render_template, to_single_line
from betasets.document.export import FigureWriter, render_latex, render_markdown
from betasets.document.figure import Plot
from betasets.document.formats import ExportMixin
from betasets.document.table import Table, wrap_text

# By output format: the document's renderer, and the format of its figure files.
_DOCUMENT_FORMATS = {"latex": (render_latex, "pdf"), "markdown": (render_markdown, "png")}


@dataclass(frozen=True, repr=False)
class Page(ExportMixin):
    """A report. All its strings are plain text, and are escaped for each output format.

    Parameters
    ----------
    title : str
        The main heading.
    findings : sequence of str, default=()
        The sentences that open the report.
    sections : sequence of Section, default=()
        The body.
    description : str, default=""
        Text below the title. A blank line starts a paragraph.
    subtitle : str, default=""
        A paragraph below the description.
    method : sequence of str, default=()
        The items of the "Method" section.
    assumptions : sequence of str, default=()
        The items of the "Assumptions" section.
    versions : mapping of str to str, optional
        Software versions by name.
    seed : int, optional
        The random seed, printed with the versions.
    appendix : sequence of Table, default=()
        Tables that come last. The HTML page collapses them.

    Examples
    --------
    >>> sizes = Table(pd.DataFrame({"labels": [1, 2], "rows": [30, 10]}), name="sizes")
    >>> page = Page("A batch", ["Most sets hold one label."], [Section("Sizes", [sizes])])
    >>> print(page)
    A batch
    =======
    - Most sets hold one label.
    <BLANKLINE>
    labels  rows
    ------  ----
         1    30
         2    10
    >>> page.to_frame("sizes").shape
    (2, 2)
    """

    title: str
    findings: Sequence[str] = ()
    sections: Sequence[Section] = ()
    _: KW_ONLY
    description: str = ""
    subtitle: str = ""
    method: Sequence[str] = ()
    assumptions: Sequence[str] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    seed: int | None = None
    appendix: Sequence[Table] = ()

    @property
    def tables(self) -> dict[str, Table]:
        """The sections' tables by name, in order. Unnamed ones are "table_1" and so on."""
        blocks = (block for section in self.sections for block in section.blocks)
        tables = [block for block in blocks if isinstance(block, Table)]
        return {table.name or f"table_{number}": table for number, table in enumerate(tables, 1)}

    def to_frame(self, table: str | None = None) -> pd.DataFrame:
        """Return the data of one table.

        Parameters
        ----------
        table : str, optional
            The table's name. By default, the first table.

        Returns
        -------
        DataFrame
            All its rows, with unformatted values.

        Raises
        ------
        ValueError
            If `table` is unknown.
        """
        return self._get_table(next(iter(self.tables), "") if table is None else table).to_frame()

    def to_text(self) -> str:
        """Render the page for a terminal.

        Returns
        -------
        str
            The findings, and the text and tables of the sections that are not marked `detail`.
        """
        title = to_single_line(self.title)
        paragraphs = map(wrap_text, self._split_header(self.description))
        header = [title, "=" * len(title), *paragraphs, BulletList(self.findings).to_text()]
        blocks = self._select_preview_blocks()
        body = [wrap_text(block) if isinstance(block, str) else block.to_text() for block in blocks]
        return "\n\n".join(["\n".join(filter(None, header)), *body])

    def _select_preview_blocks(self) -> list[str | BulletList | Table]:
        """Select the blocks of the terminal and notebook views."""
        sections = (section for section in self.sections if not section.detail)
        blocks = (block for section in sections for block in section.blocks)
        return [block for block in blocks if not isinstance(block, Plot)]

    def _get_table(self, name: str) -> Table:
        if name not in self.tables:
            names = ", ".join(self.tables)
            raise ValueError(f"table={name!r} is invalid: expected one of {names}.")
        return self.tables[name]

    def _split_header(self, description: str) -> list[str]:
        """Split the text below the title into paragraphs."""
        return list(filter(str.strip, [*re.split(r"\n\s*\n", description), self.subtitle]))

    def _build_outline(self, title: str | None, description: str | None) -> list[Section]:
        """List every section but the appendix. The first is the header."""

        def build_list_section(heading: str, items: Sequence[str]) -> list[Section]:
            return [Section(heading, [BulletList(items)])] if items else []

        versions = ", ".join(f"{name}\N{NBSP}{number}" for name, number in self.versions.items())
        footer = [f"{versions}."] if versions else []
        footer += [] if self.seed is None else [f"Seed: {self.seed}."]
        footer_heading = "Versions" if self.seed is None else "Versions and seed"
        return [
            Section(title or self.title, self._split_header(description or self.description)),
            *build_list_section("Findings", self.findings),
            *self.sections,
            *build_list_section("Method", self.method),
            *build_list_section("Assumptions", self.assumptions),
            *([Section(footer_heading, footer)] if footer else []),
        ]

    def _export(self, path: Destination, output_format: str, **options: str | None) -> str | None:
        title, description = options["title"], options["description"]
        if (name := options.get("table")) is not None:
            if title or description:
                raise ValueError(
                    f"title and description need the whole report, not table={name!r}."
                )
            return _write_or_return(self._render_tables(name, output_format), path)
        sections = self._build_outline(title, description)
        if output_format == "html":
            html = render_template("page.html", page=self, sections=sections)
            return _write_or_return(html, path)
        if self.appendix:
            sections.append(Section("The full tables", self.appendix))
        render_document, image_format = _DOCUMENT_FORMATS[output_format]
        if path is None:
            return render_document(sections, None)
        with replace_atomically(path) as temporary_path:
            writer = FigureWriter(Path(path).expanduser(), image_format)
            # A pipe has no directory for figure files.
            text = render_document(sections, writer if temporary_path.is_file() else None)
            temporary_path.write_text(text, encoding="utf-8")
        return None

    def _render_tables(self, name: str, output_format: str) -> str:
        """Render the table `name`, or every table for "all", as LaTeX or Markdown."""
        is_all = name == "all" and name not in self.tables
        tables = self.tables.values() if is_all else [self._get_table(name)]
        render_table = Table.to_latex if output_format == "latex" else Table.to_markdown
        return "\n\n".join(map(render_table, tables)) + "\n"

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        findings = [BulletList(self.findings)] if self.findings else []
        blocks = [*findings, *self._select_preview_blocks()]
        return render_template("fragment.html", title=self.title, blocks=blocks)


def _write_or_return(text: str, path: Destination) -> str | None:
    if path is None:
        return text
    write_text(path, text)
    return None
