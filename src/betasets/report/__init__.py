"""Plots of results and models, and the classes for building a custom page."""

from betasets.document.blocks import Section
from betasets.document.figure import Plot
from betasets.document.page import Page
from betasets.document.table import Table

# Not public: `betasets` binds it to `hooks.build_page`.
from betasets.report.dispatch import build_page as build_page
from betasets.report.plots import (
    plot_class_risk,
    plot_curve,
    plot_cv_losses,
    plot_importance,
    plot_reliability,
    plot_sizes,
    plot_subgroup_risk,
    plot_subgroup_sizes,
    plot_threshold,
    plot_weights,
)
from betasets.report.summary_report import summarize

__all__ = [
    "Page",
    "Plot",
    "Section",
    "Table",
    "plot_class_risk",
    "plot_curve",
    "plot_cv_losses",
    "plot_importance",
    "plot_reliability",
    "plot_sizes",
    "plot_subgroup_risk",
    "plot_subgroup_sizes",
    "plot_threshold",
    "plot_weights",
    "summarize",
]
