"""The report of `compare`, and the parts that the replication of Table 1 reuses."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

import betasets.report.formatting as fmt
from betasets._base.formatting import format_count
from betasets.document.blocks import Section
from betasets.document.figure import BLUE, GREY, Plot, set_percent_ticks, set_row_labels
from betasets.document.page import Page
from betasets.document.table import Table, format_cell
from betasets.evaluation.comparison.compare import Comparison
from betasets.evaluation.comparison.paired_tests import SIGNIFICANCE_LEVEL
from betasets.report.tables import format_columns

VARIANCE_CORRECTION_METHOD = (
    "Splits share rows, so the paired t-tests do not treat them as independent. The variance of "
    "the mean difference is the variance between splits times the sum of two terms: one over the "
    "number of splits, and the ratio of test rows to other rows. Where more than half of the rows "
    "train, that ratio is multiplied by twice their share."
)
_MAX_PLOTS = 4


def build_comparison_page(result: Comparison) -> Page:
    table, sizes = result.table, result.table["size"].unique()
    plots = [_build_risk_plot(result.runs, size) for size in sizes[:_MAX_PLOTS]]
    tables = _build_risks_table(table, result.repetitions), _build_balanced_table(table)
    sections = [Section("Risk and size", [*tables, *plots])]
    if len(result.tests):
        tests = _build_tests_table(result.tests, "risk", "tests")
        sections.append(Section("Differences in risk", [tests]))
        tests = _build_tests_table(result.balanced_tests, "balanced risk", "balanced_tests")
        sections.append(Section("Differences in balanced risk", [tests], detail=True))
    if len(result.failures):
        failures = Table(result.failures, "The first failure of each method", name="failures")
        sections.append(Section("Failures", [failures], detail=True))
    subjects = f" from {format_count(result.n_groups, 'subject')}" if result.n_groups else ""
    return Page(
        "Comparison of label sets",
        list(_list_findings(result, table)),
        sections,
        subtitle=f"{format_count(result.repetitions, 'random split')} of {result.n_rows:,} rows"
        f"{subjects}, in {result.n_classes:,} classes. Risk is the share of rows whose set misses "
        "the true label, and β is the target mean size.",
        method=_describe_method(result),
        assumptions=[
            f"The {'subjects' if result.n_groups else 'rows'} are independent of each other, and "
            "are drawn like those that the sets will be used on.",
            "The risks are those of models trained on the training part alone. With all the rows, "
            "they would usually be lower.",
            "A difference that the tests do not detect may still be real: "
            "its interval says how large it could be.",
        ],
        versions=result.versions,
        seed=result.seed,
    )


def _list_findings(result: Comparison, table: pd.DataFrame) -> Iterator[str]:
    balanced_findings = []
    for size, methods in table.set_index("method").groupby("size", sort=False):
        risks = methods["risk"].dropna().sort_values()
        balanced_risks = methods["balanced_risk"].dropna().sort_values()
        yield _describe_best_method(size, risks, result.tests)
        if balanced_risks.index[0] != risks.index[0]:
            finding = _describe_best_method(size, balanced_risks, result.balanced_tests)
            balanced_findings.append(finding)
    yield from balanced_findings
    if result.n_copies:
        yield (
            f"The rows hold {format_count(result.n_copies, 'copy', 'copies')} of others among "
            "them. A row and its copies stay in one part of every split."
        )
    yield from describe_failures(result.failures, result.repetitions)
    if result.unseen_share:
        yield (
            f"{fmt.format_percent(result.unseen_share)} of the test rows have a label that their "
            "training part lacks. They count as misses for every method."
        )


def _describe_best_method(size: float, risks: pd.Series, tests: pd.DataFrame) -> str:
    """Compare the first method in the sorted `risks`, whose name is the metric, with the others."""
    best, others, metric = risks.index[0], risks.iloc[1:], risks.name.replace("_", " ")
    subject = f"At a mean size of {size:g}, {fmt.quote_label(best)}"
    if others.empty:
        return f"{subject} has a mean {metric} of {fmt.format_percent(risks[best])}."
    finding = f"{subject} has the lowest mean {metric}, {fmt.format_percent(risks[best])}."
    significant = tests[(tests["size"] == size) & (tests["p_holm"] < SIGNIFICANCE_LEVEL)]
    first, second, difference = (significant[name] for name in ("first", "second", "difference"))
    is_worse = others.index.isin(second[(first == best) & (difference < 0)])
    is_worse |= others.index.isin(first[(second == best) & (difference > 0)])
    if is_worse.any():
        finding += f" That is significantly below {fmt.join_risks(others[is_worse].items())}."
    if not is_worse.all():
        finding += f" The data do not separate it from {fmt.join_risks(others[~is_worse].items())}."
    return finding


def describe_failures(failures: pd.DataFrame, repetitions: int, suffix: str = "") -> list[str]:
    """Describe each failed method. `suffix` follows the number of splits, as in " of Plant"."""
    splits = format_count(repetitions, "split")
    return [
        f"{fmt.quote_label(method)} failed in {count} of {splits}{suffix}"
        + (", so its figures cover only the others." if count < repetitions else ".")
        for method, count in zip(failures["method"], failures["failures"], strict=True)
    ]


def format_mean_sd(frame: pd.DataFrame, column: str, decimals: int) -> list[str]:
    """Format `column` and its `_sd` column as cells such as "0.020 (0.010)"."""
    return [
        format_cell(mean, f".{decimals}f") + ("" if pd.isna(sd) else f" ({sd:.{decimals}f})")
        for mean, sd in zip(frame[column], frame[f"{column}_sd"], strict=True)
    ]


def format_intervals(frame: pd.DataFrame, formatter: fmt.Formatter) -> list[str]:
    """Format the "low" and "high" columns as one column of intervals."""
    return [fmt.format_range(low, high, formatter) for low, high in frame[["low", "high"]].values]


def format_difference_columns(tests: pd.DataFrame) -> dict[str, Any]:
    """Format the columns of paired tests, with differences in percentage points."""
    return {
        "splits won": tests["wins"],
        "lost": tests["losses"],
        "difference": tests["difference"].map(fmt.format_points, na_action="ignore"),
        "95% interval": format_intervals(tests, fmt.format_points),
        "p (Holm)": tests["p_holm"].map(fmt.format_p_value, na_action="ignore"),
    }


def build_means_table(
    frame: pd.DataFrame, columns: dict[str, Any], repetitions: int, **table_options: Any
) -> Table:
    """Display `frame` as `columns`, with a column of failure counts if any method failed."""
    failures = {"failed": frame["failures"]} if frame["failures"].any() else {}
    title = f"Means over {format_count(repetitions, 'split')}, with standard deviations in brackets"
    return Table(frame, title, shown=pd.DataFrame(columns | failures), **table_options)


def _build_risks_table(frame: pd.DataFrame, repetitions: int) -> Table:
    columns = {
        "β": frame["size"],
        "method": frame["method"],
        "risk, %": format_mean_sd(100 * frame[["risk", "risk_sd"]], "risk", 2),
        "mean size": format_mean_sd(frame, "mean_size", 2),
        "single-label error, %": 100 * frame["single_label_error"],
    }
    formats = {"β": "g", "single-label error, %": ".2f"}
    return build_means_table(frame, columns, repetitions, name="risks", formats=formats)


def _build_balanced_table(frame: pd.DataFrame) -> Table:
    headings = {"size": "β", "method": "method", "risk": "risk", "risk_low": "95% interval"}
    headings |= {"balanced_risk": "balanced risk", "balanced_risk_low": "95% interval"}
    shown = format_columns(frame, headings, size="{:g}".format, method=str)
    note = "The balanced risk is the mean of the classes' own risks, so rare classes count in full."
    return Table(frame, "Risk and balanced risk", note=note, name="balanced", shown=shown)


def _build_tests_table(tests: pd.DataFrame, metric: str, name: str) -> Table:
    pairs = {"β": tests["size"], "first": tests["first"], "second": tests["second"]}
    shown = pd.DataFrame(pairs | format_difference_columns(tests))
    title = f"The first method's {metric} minus the second's, in percentage points"
    note = (
        "Below zero favours the first. The p-values allow for all the rows of this table; "
        "each interval stands alone."
    )
    return Table(tests, title, note=note, name=name, formats={"β": "g"}, shown=shown)


def _build_risk_plot(all_runs: pd.DataFrame, size: float) -> Plot:
    runs = all_runs[all_runs["size"] == size]

    def draw_plot(ax: Any) -> None:
        draw_split_risks(runs, ax)
        set_percent_ticks(ax.xaxis)

    legend = "Each grey dot is a split; the diamond is their mean."
    height = 0.8 + 0.28 * runs["method"].nunique()
    return Plot(draw_plot, f"The risk at a mean size of {size:g}. {legend}", (7.0, height))


def draw_split_risks(runs: pd.DataFrame, ax: Any) -> list[str]:
    """Draw a strip plot of risks by method, and return the methods from the top down."""
    by_method = dict(list(runs.dropna(subset="risk").groupby("method", sort=False)["risk"]))
    for row, risks in enumerate(by_method.values()):
        # Jitter by split index, since risks are discrete and would overlap.
        heights = [row + 0.5 * ((index + 0.5) / len(risks) - 0.5) for index in range(len(risks))]
        ax.plot(risks, heights, ".", color=GREY, alpha=0.45, markersize=4, clip_on=False)
        ax.plot(risks.mean(), row, "D", color=BLUE, markeredgecolor="white", clip_on=False)
    set_row_labels(ax, by_method)
    ax.set(xlabel="risk", xlim=(0, None))
    ax.grid(axis="y", alpha=0.3)
    return list(by_method)


def _describe_method(result: Comparison) -> list[str]:
    n_train, n_unlabeled, n_test = (f"{count:,.0f}" for count in result.counts)
    sampling = "The training rows keep the classes' proportions."
    if result.n_groups:
        sampling = "Each subject's rows stay in one part, so these counts are averages."
    return [
        f"Each split fits every method on {n_train} rows, calibrates on {n_unlabeled} others "
        f"without their labels, and tests on {n_test} more. All methods get the same splits. "
        f"{sampling}",
        f"{VARIANCE_CORRECTION_METHOD} Holm's method then adjusts over all pairs and sizes, and a "
        f"difference is called significant below {SIGNIFICANCE_LEVEL:g}.",
        "The interval of a risk uses the same variance, and is never narrower than Wilson's "
        "interval on all the rows. A split's balanced risk covers the classes among its test rows.",
    ]
