"""The evaluation report: its sections, method and assumptions."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import betasets.report.evaluation_findings as findings
import betasets.report.evaluation_tables as tables
import betasets.report.plots as plots
import betasets.report.shared_text as text
from betasets._base.formatting import format_count
from betasets.document.blocks import Block, BulletList, Section
from betasets.document.figure import DEFAULT_WIDTH, Plot, compute_plot_height
from betasets.document.page import Page
from betasets.evaluation.inspection import get_calibrated_rule
from betasets.evaluation.metrics.curve import Choice, RiskCurve
from betasets.evaluation.metrics.result import Evaluation
from betasets.report.formatting import MAX_NAMED_ROWS, format_interval_name
from betasets.report.manuscript import build_manuscript_section
from betasets.report.sections import build_sizes_section, finalize_page
from betasets.report.summary_report import build_model_section
from betasets.report.tables import build_breakdown_table
from betasets.report.training_tables import build_training_blocks


def build_choice_page(choice: Choice) -> Page:
    return Page("Choice of size", [findings.describe_choice(choice)])


def build_evaluation_page(result: Evaluation) -> Page:
    sections = [*_build_overall_sections(result), *_build_diagnostic_sections(result)]
    if (model := result.model) is not None:
        order = result.by_class.index if result.is_ordered else None
        rule = get_calibrated_rule(model)
        if blocks := list(build_training_blocks(model, rule, result.classes, order)):
            sections.append(Section("What the model learned from", blocks, detail=True))
        sections += [build_model_section(model, result.size), build_manuscript_section(result)]
    row_count = format_count(result.n_rows, "labeled row")
    sample = text.describe_sample(row_count, result.n_groups, result.is_weighted)
    page = Page(
        "Evaluation of label sets",
        list(findings.list_main_findings(result)),
        sections,
        subtitle=f"Tested on {sample}; {format_count(len(result.classes), 'class', 'classes')}.",
        method=list(_describe_method(result)),
        assumptions=list(_list_assumptions(result)),
    )
    return finalize_page(page, model)


def _build_overall_sections(result: Evaluation) -> Iterator[Section]:
    """Yield the sections on risk and size over all rows."""
    blocks: list[Block] = [tables.build_summary_table(result)]
    if result.curve is not None:
        blocks.append(Plot(partial(plots.plot_curve, result), _describe_curve(result.curve)))
    yield Section("Overall", blocks)
    yield Section("Further findings", [BulletList(list(findings.list_further_findings(result)))])
    if result.baselines is not None:
        table = tables.build_baselines_table(result.baselines, result)
        yield Section("Against simpler rules", [table])
    if result.curve is not None:
        table = tables.build_curve_table(result.curve, result.size)
        yield Section("Choosing the size", [table], detail=True)
    yield build_sizes_section(result, detail=True)


def _build_diagnostic_sections(result: Evaluation) -> Iterator[Section]:
    """Yield the sections by subgroup, class, probability, feature and row."""
    intervals = f"with {format_interval_name(result.confidence)}s"
    if result.by_subgroup is not None:
        caption = f"Risk and mean size in each subgroup, {intervals}."
        height = compute_plot_height(len(result.by_subgroup), MAX_NAMED_ROWS)
        plot = Plot(partial(_draw_subgroup_panels, result), caption, (7, height), panels=2)
        table = build_breakdown_table(result.by_subgroup, result.confidence, "subgroups")
        yield Section("Subgroups", [plot, table])

    caption = f"The risk among the rows of each true class, {intervals}."
    height = compute_plot_height(result.by_class["risk"].count(), MAX_NAMED_ROWS)
    plot = Plot(partial(plots.plot_class_risk, result), caption, (DEFAULT_WIDTH, height))
    blocks = [tables.build_classes_table(result), tables.build_returned_table(result)]
    if len(result.pairs):
        blocks.append(tables.build_pairs_table(result.pairs))
    yield Section("Classes", [plot, *blocks], detail=True)

    if len(result.mistaken):
        blocks = [tables.build_confusion_table(result)]
        if result.distances is not None and len(result.distances):
            blocks.append(tables.build_distances_table(result.distances))
        yield Section("The misses", blocks, detail=True)
    if result.reliability is not None and len(result.reliability):
        caption = (
            f"Every label with a probability of 1% or more, {intervals}. Below the diagonal, the "
            "probabilities are too high."
        )
        plot = Plot(partial(plots.plot_reliability, result), caption)
        table = tables.build_reliability_table(result.reliability, result.confidence)
        yield Section("Are the probabilities calibrated?", [plot, table], detail=True)
    if result.importance is not None:
        caption = (
            "How the risk rises when one feature's values are shuffled among the rows, with the "
            "standard deviation over the shuffles."
        )
        height = compute_plot_height(min(len(result.importance), plots.MAX_PLOTTED_FEATURES))
        plot = Plot(partial(plots.plot_importance, result), caption, (DEFAULT_WIDTH, height))
        table = tables.build_importance_table(result.importance)
        yield Section("Which features matter", [plot, table])
    if result.explanation is not None:
        table = tables.build_explanation_table(result.explanation, len(result.classes))
        yield Section("Some sets, explained", [table])


def _draw_subgroup_panels(result: Evaluation, axes: Any) -> None:
    plots.plot_subgroup_risk(result, axes[0])
    plots.plot_subgroup_sizes(result, axes[1])
    if result.by_subgroup is not None and result.by_subgroup["risk"].count() <= MAX_NAMED_ROWS:
        axes[1].set(yticklabels=[], ylabel="")


def _describe_curve(curve: RiskCurve) -> str:
    caption = "Larger sets miss less often."
    if curve.top is not None:
        caption += (
            " The solid line spends more labels on the doubtful rows. The dashed line gives every "
            "row the same number, or between whole numbers one more to a random share of rows."
        )
    if curve.kind == "preview":
        caption += (
            " This model's rule has no target size, so the solid line previews what its scores "
            "would give if these rows calibrated one, and the intervals are approximate."
        )
    return caption


def _describe_method(result: Evaluation) -> Iterator[str]:
    if result.model is not None:
        yield get_calibrated_rule(result.model).describe_sets(result.size)
    is_complex_design = result.is_weighted or result.n_groups is not None
    yield (
        "The risk is the share of rows whose set lacks the true label. It has Wilson's interval"
        f"{', on the effective number of rows' if is_complex_design else ''}. The balanced risk "
        "has Wilson's interval too, with rows weighted so that every class among them counts the "
        "same."
    )
    yield text.SIZE_METHOD
    yield from text.describe_sampling_design(result)
    if result.baselines is not None:
        yield (
            "Simpler rules are tested on the same rows. The test and interval are Student's, on "
            "each row's difference in misses, with the same added term. The commonest classes are "
            "those by the model's class shares or, if it has none, among these rows."
        )
    if result.curve is not None:
        yield (
            "The curve counts, at each size, the rows whose true label has not yet entered the "
            "set. Its band is made of Clopper–Pearson intervals at a level strict enough to hold "
            "at every size at once."
        )
    if result.choice is not None:
        yield (
            "The evaluated rows chose the size for the target risk. It is an order statistic, so "
            "its interval comes from a beta distribution. The size that meets the target with "
            "confidence is the last to pass a one-sided exact test, going down from the largest."
        )
    if result.drift is not None:
        yield text.DRIFT_METHOD
    yield (
        "Each interval by class or subgroup stands alone, so among many a few will miss. A finding "
        "names a high risk only if its exact interval, adjusted by Bonferroni's method, lies above "
        "the overall risk."
    )


def _list_assumptions(result: Evaluation) -> Iterator[str]:
    yield (
        "These rows played no part in training, tuning or calibrating the model, or in choosing "
        "the rule and size that are evaluated."
    )
    yield "Future rows are drawn like these. The risk is measured, not guaranteed."
    yield text.describe_independence(result.n_groups)
    yield (
        "The intervals are for this fitted and calibrated model. Training or calibrating again on "
        "other rows would add variation of its own."
    )
    yield "The true labels are right."
