"""The reports that need no labels: a batch of predictions, and a drift check."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

import betasets.report.formatting as fmt
import betasets.report.shared_text as text
from betasets._base.formatting import format_count
from betasets.data.labels import get_class_codes
from betasets.document.blocks import Section
from betasets.document.figure import Plot, compute_plot_height
from betasets.document.page import Page
from betasets.document.table import Table
from betasets.evaluation.drift.batch import Batch
from betasets.evaluation.drift.check import Drift
from betasets.evaluation.drift.columns import summarize_moved_columns
from betasets.evaluation.inspection import is_set_classifier
from betasets.report.plots import plot_subgroup_sizes
from betasets.report.sections import build_sizes_section, finalize_page
from betasets.report.summary_report import build_model_section
from betasets.report.tables import N_TOP_ROWS, build_breakdown_table, format_columns, truncate_table
from betasets.report.training_tables import build_training_blocks

_BATCH_TITLE = "Label sets of a batch"
_NO_LABELS_ASSUMPTION = (
    "Without labels the risk is unknown. It can rise while the sizes stay as they were, so "
    "evaluate on labeled rows from time to time."
)
_CLASS_PRIOR_METHOD = (
    "The class mix is estimated from the model's probabilities for up to 2,000 of the rows. If "
    "only the mix has changed, weighting the rows back to the old mix restores the mean and spread "
    "of every numeric column. Changes that leave those as they were cannot be told from it."
)
_COUNT_HEADINGS = {"rows": "Rows", "share": "Share"}


def build_batch_page(batch: Batch) -> Page:
    if batch.is_empty:
        section = Section("Sizes", [Table(batch.sizes, name="sizes")], detail=True)
        return Page(_BATCH_TITLE, ["The batch has no rows that count."], [section])
    drift, by_subgroup, frequent_sets = batch.drift(), batch.by_subgroup, batch.commonest_sets
    sections = [
        build_sizes_section(batch, detail=False),
        *_build_subgroup_sections(batch, by_subgroup),
        *_build_class_prior_sections(drift),
        Section("Commonest sets", [_build_sets_block(frequent_sets, batch.undercount)]),
        Section("Classes", [_build_classes_table(batch)], detail=True),
        build_model_section(batch.model, batch.size),
    ]
    if is_set_classifier(batch.model):
        blocks = list(build_training_blocks(batch.model, batch.rule))
        sections += [Section("Features and classes", blocks, detail=True)] if blocks else []
    method = [batch.rule.describe_sets(batch.size), text.SIZE_METHOD]
    page = Page(
        _BATCH_TITLE,
        list(_describe_batch(batch, drift, by_subgroup, frequent_sets)),
        sections,
        subtitle=f"{format_count(batch.n_rows, 'row')} without labels",
        method=[*method, *text.describe_sampling_design(batch), *_describe_drift_method(drift)],
        assumptions=[_NO_LABELS_ASSUMPTION, text.describe_independence(batch.n_groups)],
    )
    return finalize_page(page, batch.model)


def build_drift_page(drift: Drift) -> Page:
    findings = [*summarize_moved_columns(drift.moved_columns), text.describe_drift(drift)]
    findings += _recommend_actions(drift)
    if drift.by_subgroup is not None:
        findings.append(text.describe_subgroup_sizes(drift.by_subgroup, drift))
    overall = {"rows": drift.n_rows, "mean_size": drift.mean_size}
    overall |= {"size_low": drift.size_interval.low, "size_high": drift.size_interval.high}
    frame = pd.DataFrame(overall | {"p_value": drift.p_value}, pd.Index(["all rows"], name="batch"))
    table = build_breakdown_table(frame, drift.confidence, "summary")
    sections = [Section("Overall", [table], detail=True)]
    sections += _build_subgroup_sections(drift, drift.by_subgroup)
    sections += _build_class_prior_sections(drift)
    page = Page(
        "Drift check",
        findings,
        sections,
        subtitle=format_count(drift.n_rows, "row"),
        method=[text.SIZE_METHOD, *_describe_drift_method(drift)],
        assumptions=[_NO_LABELS_ASSUMPTION],
    )
    return finalize_page(page, model=None)


def _describe_batch(
    batch: Batch, drift: Drift | None, by_subgroup: pd.DataFrame | None, frequent_sets: pd.DataFrame
) -> Iterator[str]:
    yield from summarize_moved_columns(batch.moved_columns)
    share = batch.sizes["share"].get(0, 0.0)
    empty_sets = f"Empty sets make up {fmt.format_percent(share)}." if share else "No set is empty."
    yield f"{_describe_mean_size(batch)} {empty_sets}"
    if drift:
        yield text.describe_drift(drift)
        yield from _recommend_actions(drift)
    if by_subgroup is not None:
        yield text.describe_subgroup_sizes(by_subgroup, drift)
    if len(frequent_sets) and frequent_sets["share"].iloc[0] > batch.undercount:
        labels, share = frequent_sets[["labels", "share"]].iloc[0]
        name = fmt.format_label_set(labels) if labels else "the empty one"
        yield f"The commonest set is {name}, in {fmt.format_percent(share)} of rows."
    yield from text.describe_few_groups(batch.n_groups)


def _describe_mean_size(batch: Batch) -> str:
    mean = batch.size_interval
    if mean.low == mean.high:
        return f"Every set holds {format_count(round(mean.estimate), 'label')}."
    interval = fmt.format_interval(mean, batch.confidence, fmt.format_decimal)
    target = "" if batch.size is None else f", for a target of {batch.size:g}"
    return f"A set holds {fmt.format_decimal(mean.estimate)} labels on average {interval}{target}."


def _recommend_actions(drift: Drift) -> Iterator[str]:
    """Name the type of shift before its correction, which is harmful under any other type."""
    prior, condition = drift.class_mix, "If rows like these are to be expected,"
    if drift.moved_columns:
        yield (
            "Check the units and the codes for missing values first. If the rows are right, the "
            "model has not seen their like: fit it again."
        )
    elif prior is not None and prior.unexplained:
        action = "evaluate on labeled ones, and fit again if the risk has risen"
        if drift.size_drifted:
            action = "calibrate again on such rows to restore the size, or fit again"
        yield (
            "The rows themselves have changed: no mix of the training classes explains the values "
            f"of {fmt.join_labels(prior.unexplained)}. {condition} {action}. "
            "Correcting for the class mix is likely to do harm here."
        )
    elif prior is not None and prior.has_changed:
        index = int((prior.shares["estimated"] - prior.shares["in_use"]).argmax())
        shares = prior.shares.iloc[index].map(fmt.format_percent)
        yield (
            f"The class mix seems to have changed: {fmt.quote_label(prior.shares.index[index])} "
            f"makes up about {shares['estimated']} of these rows, and the sets allow for "
            f"{shares['in_use']}. Calibrating again without a correction can raise the risk."
        )
        yield (
            f'{condition} calibrate on them with class_shares="estimate" (--class-shares '
            "estimate). That assumes that each class looks as it did in training. The check found "
            "nothing against that, but only labels can confirm it. If a class that has grown had "
            "few training rows, fit again."
        )
    elif drift.size_drifted and prior is not None:
        yield f"The class mix shows little change. {condition} calibrate again on such rows."
    elif drift.size_drifted:
        yield (
            f"{condition} calibrate again on such rows. If it is the class mix that has "
            "changed, give class_shares as well, or the risk can rise."
        )


def _describe_drift_method(drift: Drift | None) -> Iterator[str]:
    if drift is not None:
        yield text.DRIFT_METHOD
        if drift.class_mix is not None:
            yield _CLASS_PRIOR_METHOD


def _build_class_prior_sections(drift: Drift | None) -> list[Section]:
    if drift is None or drift.class_mix is None:
        return []
    frame, note = drift.class_mix.shares, ""
    headings = {"training": "Training", "in_use": "In use", "estimated": "Estimated now"}
    if frame["in_use"].equals(frame["training"]):
        del headings["in_use"]
    if frame["estimated"].equals(frame["training"]):
        note = "The rows show no change of mix, so the estimate stays at the training shares."
    elif drift.change == "rows":
        note = "The rows themselves have changed, so this estimate may be far off."
    shown = format_columns(frame, headings).rename_axis("Class")
    table = Table(frame, "The shares of the classes", note=note, name="class_mix", shown=shown)
    change = (frame["estimated"] - frame["training"]).abs()
    table = truncate_table(table, -change, "classes whose shares changed most")
    return [Section("Class mix", [table], detail=drift.change != "mix")]


def _build_subgroup_sections(result: Batch | Drift, frame: pd.DataFrame | None) -> list[Section]:
    if frame is None:
        return []
    interval_name = fmt.format_interval_name(result.confidence)
    caption = f"The mean size in each subgroup, with {interval_name}s."
    height = compute_plot_height(len(frame), fmt.MAX_NAMED_ROWS)
    plot = Plot(partial(plot_subgroup_sizes, result), caption, (7, height))
    table = build_breakdown_table(frame, result.confidence, "subgroups")
    return [Section("Subgroups", [plot, table])]


def _build_sets_block(frame: pd.DataFrame, undercount: float) -> Table | str:
    if frame.empty:
        return "No set is common enough to count."
    headings = {"labels": "Set", **_COUNT_HEADINGS}
    shown = format_columns(frame.head(N_TOP_ROWS), headings, labels=fmt.format_label_set)
    note = (
        "There were too many different sets to count them all, so a share may be as much as "
        f"{fmt.format_percent(undercount)} of the rows too low."
    )
    title = "The sets returned most often"
    return Table(frame, title, note=note if undercount else "", name="sets", shown=shown)


def _build_classes_table(batch: Batch) -> Table:
    frame, note = batch.by_class, ""
    order = batch.model.class_order_ if is_set_classifier(batch.model) else None
    rows = frame.sort_values("share", ascending=False, kind="stable")
    if len(frame) > fmt.MAX_NAMED_ROWS:
        rows = rows.head(N_TOP_ROWS)
        note = f"The {len(rows)} of {len(frame):,} classes returned most often."
    elif order is not None:
        rows = frame.iloc[get_class_codes(order, frame.index)]
    shown = format_columns(rows, _COUNT_HEADINGS).rename_axis("Class")
    return Table(frame, "The sets that hold each class", note=note, name="classes", shown=shown)
