"""Format result frames for display, truncate long tables, and build the shared tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import betasets.report.formatting as fmt
from betasets.document.table import Table, format_cell

# The rows that a truncated table keeps.
N_TOP_ROWS = 10
_MAX_SIZE_ROWS = 12
# By column name. Every other column is a proportion, formatted as a percentage.
_FORMATTERS: dict[str, fmt.Formatter] = {
    **dict.fromkeys(["rows", "misses", "returned", "labels", "below", "above"], "{:,.0f}".format),
    **dict.fromkeys(["mean_size", "size_low", "size_increase"], fmt.format_decimal),
    **dict.fromkeys(["difference", "difference_low", "risk_increase"], fmt.format_points),
    "p_value": fmt.format_p_value,
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class TruncatedTable(Table):
    """Some rows of a long table. `full_table` goes in the appendix."""

    full_table: Table


def format_columns(
    frame: pd.DataFrame, headings: Mapping[str, str], **formatters: Callable[[Any], str]
) -> pd.DataFrame:
    """Format the columns named in `headings` as text, and skip those that `frame` lacks.

    A column whose name ends in "low" is joined with its "high" column into one interval.
    `formatters` overrides the default formatter of a column.
    """
    cells = pd.DataFrame(index=frame.index)
    for name in (name for name in headings if name in frame):
        formatter = (_FORMATTERS | formatters).get(name, fmt.format_percent)
        if name.endswith("low") and (high := f"{name.removesuffix('low')}high") in frame:
            bounds = frame[[name, high]].to_numpy()
            cells[name] = [fmt.format_range(lower, upper, formatter) for lower, upper in bounds]
        else:
            cells[name] = [format_cell(value, formatter) for value in frame[name]]
    return cells.rename(columns=headings)


def truncate_table(
    table: Table, rank: pd.Series, selection: str, keep_order: bool = False
) -> Table:
    """Reduce a long table to its rows of lowest `rank`, which `selection` describes in the note."""
    if table.shown is None or len(rank) <= fmt.MAX_NAMED_ROWS:
        return table
    indices = np.argsort(rank.to_numpy(), kind="stable")[:N_TOP_ROWS]
    note = f"The {N_TOP_ROWS} of {len(rank):,} {selection}. {table.note}".strip()
    shown = table.shown.iloc[np.sort(indices) if keep_order else indices]
    return TruncatedTable(
        table.frame, table.title, note=note, name=table.name, shown=shown, full_table=table
    )


def build_sizes_table(frame: pd.DataFrame) -> Table:
    """Tabulate sets by size. Many distinct sizes are merged into bins of about equal share."""
    sizes = bins = frame.index.to_numpy()
    if len(frame) > _MAX_SIZE_ROWS:
        share_below = frame["share"].cumsum() - frame["share"]
        bins = np.where(sizes == 0, -1, np.floor(share_below * (_MAX_SIZE_ROWS - 1)))
    missed = frame["share"] * frame.get("risk", np.nan)
    grouped = frame.assign(missed=missed, size=sizes).groupby(bins)
    merged = grouped[["rows", "share", "missed"]].sum()
    if "risk" in frame:
        merged["risk"] = merged["missed"] / merged["share"]
    bounds = zip(grouped["size"].min(), grouped["size"].max(), strict=True)
    names = [f"{low} to {high}" if low < high else str(low or "0 (empty)") for low, high in bounds]
    merged.index = pd.Index(names, name="Labels in the set")
    shown = format_columns(merged, {"rows": "Rows", "share": "Share", "risk": "Risk"})
    return Table(frame, "Sets by size", name="sizes", shown=shown)


def build_breakdown_table(
    frame: pd.DataFrame, confidence: float, name: str, keep_order: bool = False
) -> Table:
    """Tabulate mean size by class or subgroup, with the risk and p-value if `frame` has them."""
    interval = fmt.format_interval_name(confidence)
    headings = {"rows": "Rows", "misses": "Misses", "risk": "Risk", "risk_low": interval}
    headings |= {"mean_size": "Mean size", "size_low": interval, "p_value": "p"}
    # A single row gives no estimate of the variance of the size.
    rows = frame.assign(size_low=frame["size_low"].where(frame["rows"] > 1))
    index_heading = "Class" if name == "classes" else str(frame.index.name)
    shown = format_columns(rows, headings).rename_axis(index_heading)
    title = f"{'Risk and size' if 'risk' in frame else 'Size'} by {frame.index.name}"
    note, rank, selection = "", -frame["mean_size"], "the largest sets"
    if "p_value" in frame:
        note = "p tests each mean against the target, allowing for the number of tests."
        rank, selection = frame["p_value"], "the strongest evidence of drift"
    if "risk" in frame:
        rank, selection = -frame["risk_low"], "the strongest evidence of a high risk"
    table = Table(frame, title, note=note, name=name, shown=shown)
    return truncate_table(table, rank, f"{name} with {selection}", keep_order)
