"""The sections of a page, and the block types that they contain."""

from collections.abc import Sequence
from dataclasses import dataclass

from betasets.document.escape import escape_latex, escape_markdown_block, render_template
from betasets.document.figure import Plot
from betasets.document.table import Table, wrap_text


@dataclass(frozen=True)
class BulletList:
    """An unordered list of plain-text items."""

    items: Sequence[str]

    def to_text(self) -> str:
        return "\n".join(wrap_text(item, "- ") for item in self.items)

    def to_html(self) -> str:
        return render_template("bullets.html", items=self.items)

    def to_markdown(self) -> str:
        return "\n".join(f"- {escape_markdown_block(item)}" for item in self.items)

    def to_latex(self) -> str:
        items = (rf"\item {escape_latex(item)}" for item in self.items)
        return "\n".join([r"\begin{itemize}", *items, r"\end{itemize}"])


# A string is a paragraph.
type Block = str | BulletList | Table | Plot


@dataclass(frozen=True)
class Section:
    """A heading with its paragraphs, tables and plots.

    Parameters
    ----------
    title : str
        The heading, as plain text.
    blocks : sequence of str, Table or Plot
        The content, in order. Each string is a paragraph of plain text.
    detail : bool, default=False
        Whether to omit the section from the terminal and notebook views.

    Examples
    --------
    >>> Section("Costs", ["A review takes two minutes a label."]).detail
    False
    """

    title: str
    blocks: Sequence[Block]
    detail: bool = False
