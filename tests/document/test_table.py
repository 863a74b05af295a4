import subprocess
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from betasets.report import Page, Section, Table
from betasets.report.formatting import format_percent

SPECIAL_TEXTS = [
    "<b>",
    "a_b & 5%",
    "$x$",
    r"\input{x}",
    "[a]|*b*",
    "~^#",
    "a--b",
    "β ≤ φ",
    "é\nü",
    "`'\"",
]


class CellParser(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.texts, self.tags, self.is_in_cell = [], set(), False
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.is_in_cell = tag in ("th", "td")
        if self.is_in_cell:
            self.texts.append("")

    def handle_endtag(self, tag):
        self.is_in_cell = False

    def handle_data(self, text):
        if self.is_in_cell:
            self.texts[-1] += text


@given(st.text(st.sampled_from(list("<>&|*_`\\[]()!#$~\"' ;:aβ1")), min_size=1).map(str.strip))
def test_cells_round_trip_through_html_and_markdown(text):
    table = Table(pd.DataFrame({text: [text, "x"]}))
    markdown = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    for html in (table.to_html(), markdown.render(table.to_markdown())):
        cells = CellParser(html)
        assert cells.texts == [text, text, "x"]
        assert cells.tags <= {"div", "table", "thead", "tbody", "tr", "th", "td"}


def test_latex_compiles_within_margins(tmp_path, program):
    short = pd.DataFrame(
        {"[label]_$": SPECIAL_TEXTS, "risk %": np.linspace(0, 1, len(SPECIAL_TEXTS))}
    )
    long = pd.DataFrame({"why": ["a reason of many words " * 8] * 70, "n": range(70)})
    tables = [
        Table(frame, " ".join(SPECIAL_TEXTS), note=" ".join(SPECIAL_TEXTS))
        for frame in (short, long)
    ]
    Page("", [], [Section("", tables)]).to_latex(tmp_path / "tables.tex", table="all")
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,longtable}"
        r"\begin{document}\input{tables}\end{document}"
    )
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "main.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]
    assert "Overfull" not in process.stdout


def test_formats_apply_to_values_but_not_to_index():
    frame = pd.DataFrame(
        {"rows": [12000, 3], "risk": [-1e-9, np.nan], "share": [0.5, 1.0], "ok": [True, False]},
        pd.Index([2024, 2025], name="year"),
    )
    table = Table(frame, formats={"share": ".0%"})
    assert str(table).splitlines()[2:] == [
        "2024  12,000  0.000    50%  yes",
        "2025       3      –   100%  no",
    ]
    pd.testing.assert_frame_equal(table.to_frame(), frame)


@given(st.floats(1e-9, 1 - 1e-9))
def test_format_percent_never_rounds_to_0_or_100(share):
    percentage = float(format_percent(share).rstrip("%"))
    assert 0 < percentage < 100
    assert percentage == pytest.approx(100 * share, abs=0.0501)
