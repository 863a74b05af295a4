"""Select the page builder for a model or a result."""

from functools import singledispatch

from betasets.document.display import SummaryMixin
from betasets.document.page import Page
from betasets.report.batch_report import build_batch_page, build_drift_page
from betasets.report.evaluation_report import build_choice_page, build_evaluation_page
from betasets.report.summary_report import summarize


@singledispatch
def build_page(subject: object) -> Page:
    """Build the page of a model or a result. Later layers add types by `build_page.register`."""
    # Comparison is not registered, since importing it loads scikit-learn and the learners.
    from betasets.evaluation.comparison.compare import Comparison
    from betasets.report.comparison_report import build_comparison_page

    if not isinstance(subject, Comparison):
        raise TypeError(f"No page builder is registered for type {type(subject).__name__}.")
    return build_comparison_page(subject)


build_page.register(SummaryMixin, summarize)
for _builder in (build_batch_page, build_choice_page, build_drift_page, build_evaluation_page):
    build_page.register(_builder)
