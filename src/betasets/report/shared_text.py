"""Findings, method notes and assumptions that the evaluation, batch and drift reports share."""

from collections.abc import Iterator

import pandas as pd

import betasets.report.formatting as fmt
from betasets._base.formatting import format_count
from betasets.evaluation.drift.batch import Batch
from betasets.evaluation.drift.check import Drift
from betasets.evaluation.metrics.result import Evaluation

# With fewer groups, the intervals did not reach their nominal coverage in simulation.
_MIN_RELIABLE_GROUPS = 30

DRIFT_METHOD = (
    "Drift is Welch's t test of these rows' mean size against that of the calibration rows, so it "
    "allows for chance in both. Tests of subgroups are adjusted by Holm's method."
)
SIZE_METHOD = (
    "A mean size has Student's interval with the variance (s² + 2/n)/n. The added term keeps the "
    "interval wide enough when sizes seldom vary."
)


def describe_sampling_design(result: Evaluation | Batch) -> Iterator[str]:
    if result.n_groups is not None:
        yield (
            f"The rows form {format_count(result.n_groups, 'group')}. Variances are "
            "cluster-robust, with degrees of freedom from the number of groups."
        )
    if result.is_weighted:
        yield (
            "Shares and means are weighted, and their intervals take the weights as sampling "
            "weights. Counts of rows are not weighted."
        )


def describe_independence(n_groups: int | None) -> str:
    if n_groups is not None:
        return "Different groups are independent; the rows within one need not be."
    return (
        "The rows are independent. If several come from one subject, the intervals are too narrow "
        "unless the subjects are given as groups."
    )


def describe_sample(row_count: str, n_groups: int | None, is_weighted: bool) -> str:
    """Extend a formatted `row_count` to, for example, "300 rows in 100 groups, weighted"."""
    groups = "" if n_groups is None else f" in {format_count(n_groups, 'group')}"
    return f"{row_count}{groups}{', weighted' if is_weighted else ''}"


def describe_few_groups(n_groups: int | None) -> Iterator[str]:
    if n_groups is not None and n_groups < _MIN_RELIABLE_GROUPS:
        yield f"With only {format_count(n_groups, 'group')} of rows, the intervals are rough."


def describe_drift(drift: Drift) -> str:
    verdict = "There is no clear drift from the target size"
    if drift.size_drifted:
        verdict = "The sizes appear to have drifted from the target"
    bounds = fmt.format_range(drift.difference.low, drift.difference.high, fmt.format_decimal)
    return (
        f"{verdict}: the mean size is {fmt.format_decimal(drift.mean_size)}, against "
        f"{fmt.format_decimal(drift.expected_size)} on the calibration rows "
        f"({fmt.format_interval_name(drift.confidence)} for the difference {bounds}; "
        f"{fmt.format_p_clause(drift.p_value)})."
    )


def describe_subgroup_sizes(by_subgroup: pd.DataFrame, drift: Drift | None) -> str:
    means = by_subgroup["mean_size"].dropna()
    low, high = map(fmt.format_decimal, (means.min(), means.max()))
    smallest, largest = map(fmt.quote_label, (means.idxmin(), means.idxmax()))
    spread = f"runs from {low} ({smallest}) to {high} ({largest})"
    if low == high:
        spread = f"is {low} throughout"
    finding = f"By {by_subgroup.index.name}, the mean size {spread}."
    if drift is None or drift.by_subgroup is None:
        return finding
    drifted = drift.by_subgroup[drift.by_subgroup["drifted"]].sort_values("p_value", kind="stable")
    if drifted.empty:
        return f"{finding} No subgroup differs clearly from the target."
    names = fmt.join_labels(drifted.index)
    if drift.per_subgroup:
        return f"{finding} It has drifted from the target in {names}."
    return (
        f"{finding} It differs clearly from the target in {names}. One threshold holds only "
        "the overall mean; calibrating by subgroup would hold it in each."
    )
