import re
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from sklearn.datasets import load_iris
from sklearn.naive_bayes import GaussianNB
from sklearn.utils import shuffle

from betasets import BetaSetClassifier, SuperLearner, evaluate
from betasets.learners import LDA
from betasets.rbridge.installation import r_home
from betasets.report import Page, Plot, Section, Table
from betasets.report.manuscript import R_REFERENCES

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")

MARKUP_NAMES = np.array(["<b>$x$ & 5%", r"\input{x} þą«", "猫 кот 🙂"])
PLOT_PAGE = Page("A line", [], [Section("Plot", [Plot(lambda ax: ax.plot([1, 2]), "A line.")])])


@pytest.fixture(scope="module")
def result():
    X, y = shuffle(*load_iris(return_X_y=True), random_state=0)
    X, y = pd.DataFrame(X, columns=[*MARKUP_NAMES, "d"]), MARKUP_NAMES[y]
    learners = SuperLearner([("lda", LDA()), ("$b_", GaussianNB())], n_jobs=1)
    model = BetaSetClassifier(learners, 1.05, class_weight="sqrt", random_state=0)
    model.fit(X[:50], y[:50]).calibrate(X[50:100])
    return evaluate(model, X[100:], y[100:], importance=True, explain=[0])


def test_latex_document_compiles(result, tmp_path, program):
    path = tmp_path / "my 100% report.v2.tex"
    characters = " ".join(map(chr, [*range(0x20, 0x500), *range(0x1E00, 0x2700), 0xFB01, 0xFEFF]))
    result.to_latex(
        path, title=" ".join(MARKUP_NAMES), description=f"{characters}\n\n\\end{{document}}"
    )
    path.rename(tmp_path / "main.tex")
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "main.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]
    assert "Overfull" not in process.stdout
    figures = list(tmp_path.glob("*-figure-*.pdf"))
    assert len(figures) == result.to_html().count("<img")
    assert all(figure.name in process.stdout.replace("\n", "") for figure in figures)


def test_markdown_content_matches_html(result, tmp_path):
    header = {"title": MARKUP_NAMES[0], "description": "# One\n\n- two"}
    result.to_markdown(tmp_path / "report.md", **header)
    rendered = MarkdownIt().enable("table").render((tmp_path / "report.md").read_text("utf-8"))

    def extract_texts(html, tags):
        return [unescape(text) for _, text in re.findall(rf"<({tags})\b[^>]*>(.*?)</\1>", html)]

    page = result.to_html(**header)
    assert extract_texts(rendered, "h1|h2|li|td") == extract_texts(page, "h1|h2|li|td")
    assert (
        extract_texts(rendered, "h1|p")[:3]
        == extract_texts(page, "h1|p")[:3]
        == [MARKUP_NAMES[0], "# One", "- two"]
    )
    images = re.findall('<img src="([^"]+)"', rendered)
    assert len(images) == page.count("<img")
    assert all((tmp_path / name).read_bytes().startswith(b"\x89PNG") for name in images)
    assert re.findall("<img", MarkdownIt().render(result.to_markdown())) == []


@given(st.text(st.sampled_from(list("<>&|*_`\\[]()!#$~=-+.:{} a1")), min_size=1).map(str.strip))
@example("1. a")
@example("- - -")
@example("===")
def test_markdown_escapes_title_findings_and_description(text):
    markdown = Page(text, [text], description=text).to_markdown()
    html = MarkdownIt().enable(["table", "strikethrough"]).render(markdown)
    assert set(re.findall(r"<(\w+)", html)) <= {"h1", "h2", "p", "ul", "li"}
    lines = unescape(re.sub("<[^>]*>", "", html)).splitlines()
    assert not text or lines.count(text) == 3


@pytest.mark.parametrize(("method", "suffix"), [("to_markdown", "png"), ("to_latex", "pdf")])
def test_figure_export_preserves_unrelated_files(tmp_path, method, suffix):
    unrelated_file = tmp_path / f"a-b-figure-1.{suffix}"
    unrelated_file.write_text("a year's work")
    for name in ("a b.txt", "a_b.txt", "a b.txt"):
        getattr(PLOT_PAGE, method)(tmp_path / name)
    assert unrelated_file.read_text() == "a year's work"
    assert len(list(tmp_path.glob(f"*.{suffix}"))) == 3
    assert f"a-b-figure-2.{suffix}" in (tmp_path / "a b.txt").read_text()
    assert f"a-b-figure-3.{suffix}" in (tmp_path / "a_b.txt").read_text()


def test_table_option_exports_only_tables(result, tmp_path):
    tables = result.report().tables
    assert result.to_latex(table="classes") == tables["classes"].to_latex() + "\n"
    result.to_markdown(tmp_path / "tables.md", table="all")
    (path,) = tmp_path.iterdir()
    assert path.read_text("utf-8") == "\n\n".join(map(Table.to_markdown, tables.values())) + "\n"
    with pytest.raises(ValueError, match="whole report"):
        result.to_latex(table="classes", title="Pilot")


def test_report_opens_with_four_findings_without_symbols(result):
    page = result.report()
    assert len(re.findall(r"\.( |$)", " ".join(page.findings))) == 4
    assert [type(block) for block in page.sections[0].blocks] == [Table, Plot]
    assert "β" not in result.to_markdown().partition("## The model")[0]


def test_methods_paragraph_cites_used_software(result):
    paragraph, *references = result.report().sections[-1].blocks
    cited = dict(re.findall(r"(\w+)(?: [\d.-]+)? (\[\d\])", paragraph))
    entries = dict(reference.split(" ", 1) for reference in references)
    assert set(cited.values()) == set(entries)
    for name, author in (("Hebiri", "Denis"), ("MASS", "Venables"), ("R", "R Core Team")):
        assert entries[cited[name]].startswith(author)
    for fact in ("50 observations of 4 features", "1.05", "square root"):
        assert fact in paragraph
    assert set(cited) == {"Hebiri", "learner", "learn", "R", "MASS"}
    assert "randomForest" in R_REFERENCES and "randomForest" not in paragraph


def test_references_match_r_citations():
    code = (
        "for (name in commandArgs(TRUE)) for (work in citation(sub('^R$', 'base', name))) cat("
        "name, work$year, work$volume, work$pages, gsub('[[:space:]]+', ' ', work$title), '|', "
        "paste(format(work$author, include = 'family'), collapse = ' '), '\\n')"
    )
    rscript = r_home() / "bin" / "Rscript"
    output = subprocess.check_output([rscript, "-e", code, *R_REFERENCES], text=True)

    def extract_words(text):
        return set(re.findall(r"\w+", text.casefold()))

    for name, reference in R_REFERENCES.items():
        entries = [
            line.split(" ", 2)[1:] for line in output.splitlines() if line.split()[0] == name
        ]
        assert any(
            extract_words(fields) <= extract_words(reference)
            and (year in reference or "{}" in reference)
            for year, fields in entries
        ), (name, entries)
