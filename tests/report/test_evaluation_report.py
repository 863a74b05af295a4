import base64
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.naive_bayes import GaussianNB

from betasets import BetaSetClassifier, SizeCalibrator, SuperLearner, evaluate, report
from betasets.evaluation import Batch, check_drift

pytestmark = pytest.mark.filterwarnings("error", "ignore::betasets.errors.CalibrationWarning")

MARKUP_NAMES = ["<b>", "a_b & 5%", "$x$", "<script>alert(1)</script>", "_under", r"$\frac{$"]


@pytest.fixture(scope="module")
def results():
    """An evaluation, a batch and a drift check, with markup in every user-supplied name."""
    X, y = load_digits(n_class=len(MARKUP_NAMES), return_X_y=True)
    y, by = (
        np.array(MARKUP_NAMES)[y],
        pd.Series(np.resize(MARKUP_NAMES[::-1], len(y)), name="<i>$site$"),
    )
    learners = [("$nb$", GaussianNB(var_smoothing=0.1)), ("<u>", LinearDiscriminantAnalysis())]
    model = BetaSetClassifier(SuperLearner(learners, n_jobs=1), size=1.5, random_state=7)
    model.fit(X[:200], y[:200]).calibrate(X[200:700], by=by[200:700])
    X, y, by = X[700:], y[700:], by[700:]
    batch = Batch(model)
    batch.add(model.predict_set(X, by=by), by=by)
    return (
        evaluate(model, X, y, by=by, target_risk=0.05, explain=[0, 1]),
        batch,
        check_drift(model, X, by=by),
    )


def evaluate_random_scores(n_classes):
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(3000, n_classes)) * rng.uniform(2, 7, (3000, 1))
    scores, y = softmax(logits, axis=1), (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    classes = np.array([f"a long name, that of class number {k}" for k in range(n_classes)])
    calibrator = SizeCalibrator(max(2, n_classes // 50)).fit(scores[:500])
    by = rng.integers(n_classes, size=2500)
    return evaluate(calibrator, scores[500:], classes[y[500:]], classes=classes, by=by)


def test_html_loads_without_requests_or_errors(results, tmp_path, program):
    offline_flags = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=offline_flags
        )
        for index, result in enumerate(results):
            path, page, events = tmp_path / f"{index}.html", browser.new_page(), []
            result.to_html(path)
            for event_type in ("request", "console", "pageerror", "dialog"):
                page.on(event_type, lambda event, events=events: events.append(event))
            page.set_viewport_size({"width": 400, "height": 800})
            page.goto(path.as_uri())
            assert [getattr(event, "url", event) for event in events] == [path.as_uri()]
            assert page.locator("h2").first.inner_text() == "Findings"
            assert page.locator("b, i, u, script").count() == 0
            assert set(MARKUP_NAMES) <= set(page.locator("td").all_inner_texts())
            widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert min(widths) > 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
        browser.close()


def test_plots_escape_names(results):
    images = re.findall(r'base64,([^"]+)"', results[0].to_html())
    texts = [set(ElementTree.fromstring(base64.b64decode(svg)).itertext()) for svg in images]
    # Subgroups, classes, and the thresholds' legend.
    assert sum(set(MARKUP_NAMES) <= image_texts for image_texts in texts) == 3
    assert {"<i>$site$", "$nb$", "<u>"} <= set().union(*texts)


def test_html_section_order_and_determinism(results):
    html = results[0].to_html()
    headings = re.findall("<h2>(.*)</h2>", html)
    assert headings[0] == "Findings"
    assert headings[-3:] == ["Method", "Assumptions", "Versions and seed"]
    assert "Seed: 7." in html
    assert f"numpy\N{NBSP}{np.__version__}" in html
    assert html == results[0].to_html()


def test_latex_tables_compile_within_margins(results, tmp_path, program):
    reports = (*results, evaluate_random_scores(1000))
    tables = [result.to_latex(table="all") + r"\clearpage" for result in reports]
    (tmp_path / "main.tex").write_text(
        r"\documentclass{article}\usepackage[margin=2.5cm]{geometry}\usepackage{booktabs,longtable}"
        rf"\begin{{document}}{''.join(tables)}\end{{document}}",
        encoding="utf-8",
    )
    command = [program("pdflatex"), "-halt-on-error", "-interaction=nonstopmode", "main.tex"]
    process = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
    )
    assert process.returncode == 0, process.stdout[-1500:]
    assert "Overfull" not in process.stdout


def test_table_lookup_by_name(results):
    result = results[0]
    assert result.to_frame().loc["risk"].tolist() == [result.risk, *result.risk_interval]
    pd.testing.assert_frame_equal(result.to_frame("classes"), result.by_class)
    assert result.to_markdown(table="pairs").count("**") == 2
    with pytest.raises(ValueError, match="summary, baselines, curve"):
        result.to_frame("class")


def test_findings_match_measurements():
    result = evaluate([["a"]] * 90 + [[]] * 10, ["a"] * 95 + ["b"] * 5)
    assert result.report().findings == [
        "Each row gets a set of possible labels, on average 0.90 of the 2 classes.",
        "The set misses the true label in 10.0% of rows (95% interval 5.5% to 17.4%); "
        "that share is the risk.",
        "When rare classes count as much as common ones, the risk is 52.6%, with 1 class in no "
        "set at all.",
    ]
    assert "No set ever held “b”. That misses 5 rows here." in str(result)


@pytest.mark.parametrize("n_classes", [4, 25, 1000])
def test_plot_and_table_layout_scales_with_class_count(n_classes):
    result = evaluate_random_scores(n_classes)
    plots = [getattr(report, name) for name in report.__all__ if name.startswith("plot_")]
    for plot in set(plots) - {report.plot_weights, report.plot_cv_losses, report.plot_importance}:
        figure = Figure(layout="constrained")
        ax = figure.subplots()
        assert plot(result.model if plot is report.plot_threshold else result, ax) is ax
        figure.draw_without_rendering()
        for labels in (ax.get_xticklabels(), ax.get_yticklabels()):
            boxes = [label.get_window_extent() for label in labels]
            assert all(box.count_overlaps(boxes) == 1 for box in boxes), plot.__name__
        assert ax.get_position().width > 0.5
    assert max(len(table.columns[0].cells) for table in result.report().tables.values()) <= 25
    assert len(result.to_frame("classes")) == n_classes
    assert f"class number {n_classes - 1}<" in result.to_html()


def test_plot_data_matches_result():
    result = evaluate_random_scores(4)
    sizes, risks = report.plot_curve(result, Figure().subplots()).lines[0].get_data()
    assert risks.tolist() == result.curve.at(sizes)["risk"].tolist()
    bars = report.plot_sizes(result, Figure().subplots()).patches
    heights = {round(bar.get_center()[0]): bar.get_height() for bar in bars}
    assert heights == pytest.approx(result.sizes["share"].to_dict())

    scores = np.random.default_rng(0).random((200, 4)).round(1)
    ax = report.plot_threshold(SizeCalibrator(2).fit(scores), Figure().subplots())
    thresholds, mean_sizes = ax.lines[0].get_data()
    assert mean_sizes == pytest.approx([(scores >= t).sum() / 200 for t in thresholds])


def test_plots_reject_results_without_their_data():
    set_result = evaluate([["a"], ["b"]], ["a", "a"])
    with pytest.raises(ValueError, match="curve is None"):
        report.plot_curve(set_result)
    with pytest.raises(ValueError, match="by="):
        report.plot_subgroup_risk(set_result, Figure().subplots())
    with pytest.raises(ValueError, match="SuperLearner"):
        report.plot_weights(GaussianNB())
