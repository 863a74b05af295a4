"""Sections that several reports share, and their assembly into a page."""

from dataclasses import replace
from functools import partial

from betasets.document.blocks import Section
from betasets.document.figure import DEFAULT_WIDTH, Plot
from betasets.document.page import Page
from betasets.evaluation.drift.batch import Batch
from betasets.evaluation.inspection import get_model_versions, get_seed
from betasets.evaluation.metrics.result import Evaluation
from betasets.report.plots import plot_sizes
from betasets.report.tables import TruncatedTable, build_sizes_table


def build_sizes_section(result: Evaluation | Batch, *, detail: bool) -> Section:
    """Tabulate the set sizes, and plot them if they vary."""
    plot = Plot(partial(plot_sizes, result), "How many labels the sets hold.", (DEFAULT_WIDTH, 2.3))
    table = build_sizes_table(result.sizes)
    return Section("Sizes", [plot, table] if len(result.sizes) > 1 else [table], detail)


def finalize_page(page: Page, model: object) -> Page:
    """Add the versions and seed of `model`, and an appendix with each truncated table in full."""
    tables, versions = page.tables.values(), get_model_versions(model)
    appendix = [table.full_table for table in tables if isinstance(table, TruncatedTable)]
    return replace(page, versions=versions, seed=get_seed(model), appendix=appendix)
