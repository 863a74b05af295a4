"""Render a page's sections as a Markdown or LaTeX document, with figures as separate files.

The first section is the document's header. Without a `FigureWriter`, plots are omitted.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from betasets._base.atomic import replace_atomically
from betasets.document.blocks import Block, Section
from betasets.document.escape import escape_latex, escape_markdown_block
from betasets.document.figure import Plot
from betasets.document.table import Table

_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=2.5cm]{geometry}
\usepackage{booktabs,longtable,graphicx,float,iftex}
\setlength{\parindent}{0pt}
\setlength{\parskip}{0.6em}
\sloppy
\raggedbottom
\ifPDFTeX
  % Letters that the default font lacks come from a second one.
  \usepackage[T1,OT1]{fontenc}
  \DeclareTextAccentDefault{\k}{T1}
  \makeatletter
  \@tfor\letter:=\dh\DH\th\TH\dj\DJ\ng\NG\guillemetleft\guillemetright
    \guilsinglleft\guilsinglright\quotedblbase\quotesinglbase\do{%
    \expandafter\DeclareTextSymbolDefault\letter{T1}}
  % A character of another script shows as its code.
  \def\UTFviii@undefined@err#1{\expandafter\code@of\string#1\relax}
  \def\code@of#1:#2\relax{[\UTFviii@hexcodepoint{\the\numexpr\decode@UTFviii#2\relax}]}
  \makeatother
\fi"""


class FigureWriter:
    """Writes STEM-figure-1, -2 and so on, and skips files that this report did not write."""

    def __init__(self, report_path: Path, image_format: str) -> None:
        self._image_format, self._numbers = image_format, count(1)
        # The stem must need no escaping in Markdown or LaTeX.
        self._stem = re.sub(r"[^A-Za-z0-9]+", "-", report_path.stem).strip("-")[:100] or "report"
        self._directory = report_path.parent
        self._marker = f"betasets {hashlib.sha256(os.fsencode(report_path.name)).hexdigest()[:16]}"

    def write_figure(self, plot: Plot) -> str:
        """Write the next figure file, and return its name."""
        names = (f"{self._stem}-figure-{number}.{self._image_format}" for number in self._numbers)
        path = next(filter(self._is_replaceable, map(self._directory.joinpath, names)))
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(plot.to_image(self._image_format, creator=self._marker))
        return path.name

    def _is_replaceable(self, path: Path) -> bool:
        if not os.path.lexists(path):
            return True
        return path.is_file() and self._marker.encode() in path.read_bytes()


def render_markdown(sections: Sequence[Section], writer: FigureWriter | None) -> str:
    def render_block(block: Block) -> str:
        if isinstance(block, Plot):
            caption = escape_markdown_block(block.caption)
            return f"![{caption}]({writer.write_figure(block)})" if writer else ""
        return escape_markdown_block(block) if isinstance(block, str) else block.to_markdown()

    parts = []
    for index, section in enumerate(sections):
        parts.append(f"{'##' if index else '#'} {escape_markdown_block(section.title)}")
        parts += map(render_block, section.blocks)
    return "\n\n".join(filter(None, parts)) + "\n"


def render_latex(sections: Sequence[Section], writer: FigureWriter | None) -> str:
    def render_block(block: Block) -> str:
        if isinstance(block, Plot):
            return _render_latex_figure(block, writer.write_figure(block)) if writer else ""
        if isinstance(block, Table):
            return block.to_latex(placement="H")
        return escape_latex(block) if isinstance(block, str) else block.to_latex()

    parts = [_PREAMBLE, r"\begin{document}"]
    for index, section in enumerate(sections):
        title = escape_latex(section.title)
        heading = rf"\section*{{{title}}}"
        parts.append(heading if index else rf"{{\LARGE\bfseries\raggedright {title}\par}}")
        parts += map(render_block, section.blocks)
    return "\n\n".join(filter(None, [*parts, r"\end{document}"])) + "\n"


def _render_latex_figure(plot: Plot, file_name: str) -> str:
    size = rf"width={min(plot.size[0] / 7, 1):.2f}\linewidth,height=0.8\textheight,keepaspectratio"
    lines = [r"\begin{figure}[H]", r"\centering", rf"\includegraphics[{size}]{{{file_name}}}"]
    return "\n".join([*lines, rf"\caption{{{escape_latex(plot.caption)}}}", r"\end{figure}"])
