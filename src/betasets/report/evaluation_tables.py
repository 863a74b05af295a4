"""The tables of an evaluation report."""

from dataclasses import replace

import numpy as np
import pandas as pd

import betasets.report.formatting as fmt
from betasets._base.formatting import format_confidence, join_truncated
from betasets.document.table import MISSING_CELL, Table
from betasets.evaluation.metrics.curve import RiskCurve
from betasets.evaluation.metrics.result import Baseline, Evaluation
from betasets.report.tables import N_TOP_ROWS, build_breakdown_table, format_columns, truncate_table

_BASELINE_NAMES = {
    Baseline.TOP: "Fixed number of labels",
    Baseline.SINGLE_LABEL: "Single best label",
    Baseline.MOST_FREQUENT: "Commonest classes",
}
_MAX_CONFUSED_LABELS = 3


def build_summary_table(result: Evaluation) -> Table:
    metrics = {
        "risk": ("Risk", result.risk_interval, fmt.format_percent),
        "mean_size": ("Mean size", result.size_interval, fmt.format_decimal),
        "empty_share": ("Empty sets", result.empty_interval, fmt.format_percent),
        "balanced_risk": ("Balanced risk", result.balanced_risk_interval, fmt.format_percent),
    }
    records = [interval.to_dict() for _, interval, _ in metrics.values()]
    frame = pd.DataFrame(records, pd.Index(metrics, name="measure"))
    rows = [
        (name, formatter(value.estimate), fmt.format_range(value.low, value.high, formatter))
        for name, value, formatter in metrics.values()
    ]
    headings = ["Measure", "Estimate", fmt.format_interval_name(result.confidence)]
    shown = pd.DataFrame(rows, columns=headings)
    target = "" if result.size is None else f"The target for the mean size is {result.size:g}. "
    unseen = ", with those that training never saw" if len(result.unseen) else ""
    note = f"{target}The balanced risk is the mean of the classes' own risks{unseen}."
    return Table(frame, "Risk and size", note=note, name="summary", shown=shown)


def build_baselines_table(frame: pd.DataFrame, result: Evaluation) -> Table:
    rows = frame.copy()
    if not result.empty_share:
        # Non-empty sets almost always contain the best label, so this test is uninformative.
        rows.loc[Baseline.SINGLE_LABEL, "difference":"p_value"] = np.nan
    interval = fmt.format_interval_name(result.confidence)
    headings = {"mean_size": "Mean size", "risk": "Risk", "balanced_risk": "Balanced"}
    headings |= {"difference": "Difference", "difference_low": interval, "p_value": "p"}
    shown = format_columns(rows, headings).rename(index=_BASELINE_NAMES).rename_axis("Rule")
    note = (
        "The difference is the sets' risk minus the rule's, in percentage points, on the same "
        "rows. Below zero favours the sets. The commonest classes are the same for every row, "
        "whatever its features."
    )
    return Table(frame, "Simpler rules on the same rows", note=note, name="baselines", shown=shown)


def build_curve_table(curve: RiskCurve, size: float | None) -> Table:
    frame, level = curve.at(curve.round_sizes(size)), format_confidence(curve.confidence)
    headings = {"risk": "Risk", "low": f"{level} interval", "band_low": f"{level} band"}
    headings["top_risk"] = "Fixed number"
    shown = format_columns(frame, headings).rename(index="{:g}".format).rename_axis("Mean size")
    note = (
        "The interval is for a size fixed beforehand. If you pick a size from this table, quote "
        "the band. The last column is the risk when every row gets that many labels."
    )
    return Table(frame, "Risk at other sizes", note=note, name="curve", shown=shown)


def build_classes_table(result: Evaluation) -> Table:
    table = build_breakdown_table(result.by_class, result.confidence, "classes", result.is_ordered)
    if len(result.unseen):
        note = f"{table.note} Training never saw {fmt.join_labels(result.unseen.index)}."
        table = replace(table, note=note.strip())
    return table


def build_pairs_table(frame: pd.DataFrame) -> Table:
    rows = frame.head(N_TOP_ROWS).set_index(["first", "second"]).rename_axis(["Class", "With"])
    shown = format_columns(rows, {"rows": "Rows", "share": "Share", "overlap": "Overlap"})
    title = "Classes most often returned together"
    note = "Overlap: of the sets that hold either class, the share that hold both."
    return Table(frame, title, note=note, name="pairs", shown=shown)


def build_returned_table(result: Evaluation) -> Table:
    headings = {"returned": "Sets that hold it", "returned_share": "Share of sets"}
    headings["precision"] = "Right in"
    frame = result.by_class.loc[~result.by_class.index.isin(result.unseen.index), list(headings)]
    shown = format_columns(frame, headings).rename_axis("Class")
    title = "How often each class is returned"
    note = "Right in: of the sets that hold the class, the share in which it is the true label."
    table = Table(frame, title, note=note, name="returned", shown=shown)
    selection = "classes returned least often"
    return truncate_table(table, frame["returned"], selection, result.is_ordered)


def build_confusion_table(result: Evaluation) -> Table:
    frame = result.mistaken
    labels = frame["returned"].map(lambda label: "empty set" if label is None else str(label))
    entries = (labels + frame["rows"].map(" ({:,})".format)).groupby(frame["true"], sort=False)
    confused = entries.agg(lambda group: join_truncated(list(group), _MAX_CONFUSED_LABELS))
    misses = result.by_class["misses"].reindex(confused.index)
    shown = pd.DataFrame({"Misses": misses, "The sets held": confused}).rename_axis("True class")
    title = "What was returned when the true label was missed"
    note = "In brackets, how many of those sets held it. A set can hold several labels."
    table = Table(frame, title, note=note, name="mistaken", shown=shown)
    return truncate_table(table, -misses, "missed classes that were missed most", result.is_ordered)


def build_distances_table(frame: pd.DataFrame) -> Table:
    headings = {"below": "Below the set", "above": "Above the set"}
    headings["share"] = "Share of these misses"
    shown = format_columns(frame, headings).rename_axis("Steps outside")
    title = "How far outside its interval a missed label fell"
    note = "A step is one class. Empty sets, and labels that training never saw, are not counted."
    return Table(frame, title, note=note, name="distances", shown=shown)


def build_reliability_table(frame: pd.DataFrame, confidence: float) -> Table:
    headings = {"labels": "Labels", "probability": "Mean probability", "observed": "True"}
    headings["low"] = fmt.format_interval_name(confidence)
    bin_names = [f"{low:.0%} to {high:.0%}" for low, high in frame["to"].items()]
    shown = format_columns(frame, headings).set_axis(pd.Index(bin_names, name="Probability"))
    return Table(frame, "Probabilities against outcomes", name="reliability", shown=shown)


def build_importance_table(frame: pd.DataFrame) -> Table:
    headings = {"risk_increase": "Rise in risk", "risk_increase_sd": "Standard deviation"}
    headings["size_increase"] = "Rise in mean size"
    rows = frame.rename_axis("Feature")
    shown = format_columns(rows, headings, risk_increase_sd=lambda sd: f"{100 * sd:.1f}")
    note = (
        "Risks are in percentage points. The threshold stays as it is, so the sets can also "
        "grow or shrink. Features that stand in for each other hide each other."
    )
    title = "Shuffling one feature at a time"
    table = Table(frame, title, note=note, name="importance", shown=shown)
    return truncate_table(table, -frame["risk_increase"], "features that matter most")


def build_explanation_table(frame: pd.DataFrame, n_classes: int) -> Table:
    """Tabulate each row's set, its true label, and the most probable excluded label."""
    excluded = np.where(frame["in_set"], -1, frame["probability"]).reshape(-1, n_classes)
    is_best_excluded = (excluded.argmax(axis=1)[:, None] == np.arange(n_classes)).ravel()
    rows = frame[frame["in_set"] | frame["is_true"] | is_best_excluded]
    entries = rows["is_true"].items()
    keys = [(row, f"{label} (true)" if is_true else label) for (row, label), is_true in entries]
    rows = rows.set_axis(pd.MultiIndex.from_tuples(keys, names=["Row", "Label"]))
    headings = {"in_set": "In set", "probability": "Probability", "smoothed": "Smoothed"}
    headings |= {"to_beat": "To beat", "entry_size": "Enters at"}
    shown = format_columns(
        rows.dropna(axis="columns", how="all"),
        headings,
        in_set=lambda is_in_set: "yes" if is_in_set else "no",
        entry_size=lambda size: fmt.format_decimal(size) if size < np.inf else MISSING_CELL,
        **dict.fromkeys(["probability", "smoothed", "to_beat"], _format_probability),
    )
    if not rows["reason"].str.endswith("threshold").all():
        shown["Reason"] = rows["reason"].to_numpy()
    note = (
        "Each row's set, its true label, and the likeliest label left out. A label is in the set "
        f"if its {'smoothed ' if 'smoothed' in frame else ''}probability beats the next column."
    )
    if "Enters at" in shown:
        note += " It enters at the mean size from which the set would hold it."
    return Table(frame, "Why these labels", note=note, name="explanation", shown=shown)


def _format_probability(probability: float) -> str:
    """Use three significant digits, since thresholds can be small."""
    if 0 < probability < 1e-5:
        return "< 0.001%"
    return "> 100%" if probability > 1 + 1e-9 else f"{100 * probability:.3g}%"
