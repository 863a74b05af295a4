"""The report on section 4.3 of the paper: Table 1, the ensemble, and the single-label error."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.formatting import format_count
from betasets.document.figure import ORANGE
from betasets.evaluation.comparison.paired_tests import SIGNIFICANCE_LEVEL
from betasets.evaluation.comparison.repeated_splits import count_failures
from betasets.paper.printed import ENSEMBLE, EXPERIMENTS, TOLERANCE, printed_table1
from betasets.paper.table1 import Table1
from betasets.report import Page, Plot, Section, Table, comparison_report
from betasets.report.comparison_report import build_means_table, draw_split_risks, format_mean_sd
from betasets.report.dispatch import build_page
from betasets.report.formatting import format_percent, format_points, join_words

METHOD = (
    "Each split has training, unlabeled and test rows: 200, 100 and 223 for Forest, and 1,000, "
    "200 and 400 for Plant. The training rows hold the same count of each class.",
    "The learners are R's randomForest (rforest), polspline's polyclass (softmax), e1071's svm "
    "and kknn with k = 11, otherwise at their defaults. The ensemble (cv) weighs them by the "
    "boosting loss over 5 folds.",
    comparison_report.VARIANCE_CORRECTION_METHOD,
)
ASSUMPTIONS = (
    "The paper does not say on what scale the learners' probabilities enter the loss. We use the "
    "loss's own minimiser, half the logit, with its tails compressed to keep 0 and 1 finite.",
    "The paper assumes that scores never tie, but those of kknn and rforest do. We break ties at "
    "the threshold by a seeded hash of the row.",
    "The paper's folds are any equal partition. Ours are stratified by class.",
    "The paper keeps one of Plant's three sets of features without naming it. We use shape.",
    "polyclass gets standardised features, since it works in single precision.",
)


@dataclass(frozen=True)
class Claim:
    """A claim as `stated` in the paper, its `measured` result, and the `section` of evidence."""

    topic: str
    stated: str
    measured: str
    section: Section


@build_page.register
def build_table1_page(result: Table1) -> Page:
    claims = build_claims(result)
    findings = [f"{item.topic}: {item.measured[0].lower()}{item.measured[1:]}" for item in claims]
    return Page(
        "Table 1, replicated",
        findings + describe_failures(result),
        [claim.section for claim in claims],
        subtitle="Denis and Hebiri, “Confidence Sets with Expected Sizes for Multiclass "
        f"Classification”, JMLR 18 (2017), on {format_count(result.repetitions, 'random split')}. "
        "Risk is the share of rows whose set misses the true label, and β is the target mean size.",
        method=METHOD,
        assumptions=ASSUMPTIONS,
        versions=result.versions,
        seed=result.seed,
    )


def build_claims(result: Table1) -> list[Claim]:
    return [_build_table_claim(result), _build_ensemble_claim(result), _build_error_claim(result)]


def describe_failures(result: Table1) -> list[str]:
    """Return one sentence per data set and learner that failed."""
    findings = []
    for name, runs in result.runs.groupby("dataset", sort=False):
        failures, suffix = count_failures(runs), f" of {name.title()}"
        findings += comparison_report.describe_failures(failures, result.repetitions, suffix)
    return findings


def _build_table_claim(result: Table1) -> Claim:
    keys = ["dataset", "size", "method"]
    joined = result.table.join(printed_table1().set_index(keys).add_prefix("paper_"), on=keys)
    joined["difference"] = joined["risk"] - joined["paper_risk"]
    cells = _format_key_columns(joined) | {
        "method": joined["method"],
        "risk": format_mean_sd(joined, "risk", 3),
        "paper's risk": format_mean_sd(joined, "paper_risk", 2),
        "difference": joined["difference"],
        "mean size": format_mean_sd(joined, "information", 2),
        "paper's size": format_mean_sd(joined, "paper_information", 2),
    }
    note = f"{ENSEMBLE} is the cross-validated ensemble of the other four."
    options = {"name": "table1", "note": note, "formats": {"β": "g", "difference": "+z.3f"}}
    table = build_means_table(joined, cells, result.repetitions, **options)
    legend = "Each grey dot is a split, the diamond is their mean, and the bar is the paper's risk."
    n_panels = len(joined.groupby(["dataset", "size"]))
    plot = Plot(partial(_draw_risks, result.runs, joined), legend, (7.5, 2.4), panels=n_panels)
    blocks: list[Table | Plot] = [table, plot]
    failures = result.runs[["dataset", "repetition", "method", "failure"]].dropna()
    if len(failures):
        blocks.append(Table(failures.drop_duplicates(), "Learners that failed", name="failures"))

    distance = joined["difference"].abs()
    largest = joined.loc[distance.idxmax()]
    size_error = (joined["information"] / joined["size"] - 1).abs().max()
    return Claim(
        "Table 1",
        "On Forest and Plant, the sets of every learner and of the ensemble have mean size β, "
        "and the risks printed below.",
        f"Every mean size is within {format_percent(size_error)} of β. Of the {len(joined)} risks, "
        f"{(distance <= TOLERANCE).sum()} are within {TOLERANCE} of the paper's. The furthest is "
        f"{largest['method']} on {_format_experiment(largest)}: {largest['risk']:.3f} against "
        f"{largest['paper_risk']:.2f}.",
        Section("Table 1", blocks),
    )


def _draw_risks(runs: pd.DataFrame, joined: pd.DataFrame, axes: Any) -> None:
    """Draw one panel per data set and size, with each split's risk and the paper's."""
    experiments = joined.groupby(["dataset", "size"], sort=False)
    for ax, ((name, size), rows) in zip(np.atleast_1d(axes), experiments, strict=True):
        methods = draw_split_risks(runs[(runs["dataset"] == name) & (runs["size"] == size)], ax)
        printed = rows.set_index("method")["paper_risk"][methods]
        ax.plot(printed, range(len(methods)), "|", color=ORANGE, markersize=18, markeredgewidth=2)
        ax.set_xlim(0, max(ax.get_xlim()[1], 1.05 * printed.max()))
        ax.set_title(f"{name.title()}, β = {size:g}")


def _build_ensemble_claim(result: Table1) -> Claim:
    tests = result.headline
    cells = _format_key_columns(tests) | {"best learner": tests["best_learner"]}
    table = Table(
        tests,
        "The ensemble's risk minus its best learner's, in percentage points",
        note="Below zero favours the ensemble. The best learner is picked on these same splits, "
        "which favours the learner.",
        name="headline",
        formats={"β": "g"},
        shown=pd.DataFrame(cells | comparison_report.format_difference_columns(tests)),
    )
    stated = "It is at least as good as its best learner in every experiment."
    section = Section("The ensemble against its best learner", [table])
    return Claim("The ensemble", stated, _describe_tests(tests), section)


def _describe_tests(tests: pd.DataFrame) -> str:
    differences, verdicts = [], []
    for _, test in tests.iterrows():
        differences.append(f"{format_points(test['difference'])} on {_format_experiment(test)}")
        if test["p_holm"] < SIGNIFICANCE_LEVEL:
            direction = "better" if test["difference"] < 0 else "worse"
            verdicts.append(f"It is significantly {direction} on {_format_experiment(test)}.")
    text = f"Its risk minus the best learner's, in percentage points, is {join_words(differences)}."
    if tests["p_holm"].isna().all():
        return f"{text} One split is too few for a test."
    bound = f"By the 95% intervals, none is above {format_points(tests['high'].max())}."
    return " ".join([text, *(verdicts or ["No difference is significant."]), bound])


def _build_error_claim(result: Table1) -> Claim:
    """Compare the best learner's single-label error with the paper's."""
    errors = result.table.drop_duplicates(["dataset", "method"])
    wide = errors.pivot_table("single_label_error", "dataset", "method", sort=False, dropna=False)
    wide = wide.rename(index=str.title).rename_axis(index="data", columns=None)
    learners = wide.drop(columns=ENSEMBLE)
    wide["paper's best"] = [EXPERIMENTS[name.lower()].single_label_error for name in wide.index]
    title = "The error of the single most probable label"
    table = Table(wide, title, name="single_label", formats={"paper's best": ".2f"})
    printed = (f"{error:.2f} on {name}" for name, error in wide["paper's best"].items())
    measured = (f"{row.min():.3f} on {name} ({row.idxmin()})" for name, row in learners.iterrows())
    return Claim(
        "The single label",
        f"The best learner's error is {join_words(printed)}.",
        f"The best learner's error is {join_words(measured)}.",
        Section("The single label", [table]),
    )


def _format_key_columns(frame: pd.DataFrame) -> dict[str, Any]:
    return {"data": frame["dataset"].str.title(), "β": frame["size"]}


def _format_experiment(row: pd.Series) -> str:
    return f"{row['dataset'].title()} at β = {row['size']:g}"
