"""The summary of a fitted model, as its own page or as a section of another report."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import betasets.report.formatting as fmt
from betasets._base.formatting import format_count
from betasets.document.blocks import Block, Section
from betasets.document.figure import DEFAULT_WIDTH, Plot, compute_plot_height
from betasets.document.page import Page
from betasets.document.table import Table
from betasets.errors import NotCalibratedError
from betasets.evaluation import inspection
from betasets.evaluation.statistics.intervals import Interval, compute_size_columns
from betasets.evaluation.statistics.sampling_design import SubgroupSums
from betasets.evaluation.statistics.size_interval import CalibratedSize
from betasets.report.plots import plot_cv_losses, plot_threshold, plot_weights
from betasets.report.sections import finalize_page
from betasets.report.shared_text import describe_sample
from betasets.report.tables import format_columns
from betasets.report.training_tables import build_training_blocks
from betasets.sets import Rule

# The item and the value of one row of the "model" table.
type ModelFact = tuple[str, str]

_CONFIDENCE = 0.95


def summarize(model: Any) -> Page:
    """Summarize a BetaSetClassifier, a SuperLearner, an R learner or a rule, without running it.

    Parameters
    ----------
    model : BetaSetClassifier, SuperLearner, R learner or rule
        A fitted object. It need not have a `summary` method; `TopRule`, for one, has none.

    Returns
    -------
    Page
        Sample sizes, thresholds, learner weights and losses, failures and R versions.

    Raises
    ------
    NotCalibratedError
        If `model` is not fitted.

    Examples
    --------
    >>> from betasets import SizeCalibrator
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(10), size=400)
    >>> page = summarize(SizeCalibrator(size=2).fit(scores))
    >>> page.to_frame().loc["Calibration rows", "Value"]
    '400'
    """
    name = type(model).__name__
    if not getattr(model, "is_fitted", True):
        raise NotCalibratedError(f"A summary requires a fitted {name}. Call fit first.")
    rule, findings = None, []
    if isinstance(model, Rule) or inspection.is_set_classifier(model):
        try:
            rule = inspection.get_calibrated_rule(model)
            findings = [rule.describe_sets()]
        except NotCalibratedError:
            findings = ["It is fitted but not calibrated. Call calibrate before asking for sets."]
    blocks = [*_build_model_blocks(model, rule, None), *build_training_blocks(model, rule)]
    return finalize_page(Page(name, findings, [Section("The model", blocks)]), model)


def build_model_section(model: inspection.SetModel, size: float | None) -> Section:
    """Build the summary's tables as a section of another report, at that report's `size`."""
    blocks = _build_model_blocks(model, inspection.get_calibrated_rule(model), size)
    return Section("The model", list(blocks), detail=True)


def _build_model_blocks(model: Any, rule: Rule | None, size: float | None) -> Iterator[Block]:
    ensemble = inspection.find_ensemble(model)
    calibrated = None if rule is None else CalibratedSize.from_rule(rule, size)
    thresholds = {} if rule is None else rule.get_thresholds(size)
    facts = list(_list_training_facts(model, ensemble))
    if calibrated:
        facts += _list_size_facts(calibrated, thresholds.get(None))
    if rule is not None:
        facts += rule.describe_calibration()
    if r_versions := inspection.get_r_versions(model):
        facts.append(("Fitted with", ", ".join(map(" ".join, r_versions.items()))))
    frame = pd.DataFrame(facts, columns=["Item", "Value"]).set_index("Item")
    yield Table(frame, "What was fitted", name="model")
    if ensemble is not None:
        yield from _build_ensemble_blocks(ensemble)
    if calibrated and calibrated.by_subgroup:
        yield _build_thresholds_table(calibrated.by_subgroup, thresholds, calibrated.limits)
    if rule is not None and thresholds:
        caption = (
            "A lower threshold lets more labels into the calibration rows' sets. The one in use "
            "is where their mean size meets the target."
        )
        yield Plot(partial(plot_threshold, rule, size=size), caption, (DEFAULT_WIDTH, 2.4))


def _list_training_facts(model: Any, ensemble: Any) -> Iterator[ModelFact]:
    if isinstance(model, Rule):
        yield "Rule", type(model).__name__
        if model.n_classes is not None:
            yield "Classes", f"{model.n_classes:,}"
        return
    attributes = vars(model)
    estimator = model.estimator_ if inspection.is_set_classifier(model) else model
    if estimator is ensemble:
        yield "Estimator", f"SuperLearner of {len(ensemble.weights_)} learners"
    else:
        yield "Estimator", textwrap.shorten(repr(estimator), 76, placeholder=" …")
    order = getattr(model, "class_order_", None)
    classes = model.classes_ if order is None else order
    names = fmt.join_words(map(str, classes), max_items=4)
    yield "Classes", f"{len(classes):,}: {names}" if len(names) < 70 else f"{len(classes):,}"
    if "schema_" in attributes:
        yield "Features", f"{model.n_features_in_:,}"
    n_rows = attributes.get("n_training_rows_")
    yield "Training rows", "unknown: it was fitted elsewhere" if n_rows is None else f"{n_rows:,}"
    if ensemble is not None:
        yield "Loss", ensemble.loss_.name
        yield "Cross-validation", _describe_folds(ensemble.cv)
        if ensemble.temperature_ != 1:
            yield "Temperature", f"{ensemble.temperature_:.3g}"
    if attributes.get("model_") is not None:
        yield "R model", f"{len(attributes['model_']) / 1000:,.0f} kB serialised"
    if "seed_" in attributes:
        yield "Seed", str(attributes["seed_"])


def _describe_folds(cv: Any) -> str:
    if isinstance(cv, int | np.integer):
        return format_count(int(cv), "fold")
    return type(cv).__name__ if hasattr(cv, "split") else "given folds"


def _list_size_facts(calibrated: CalibratedSize, threshold: float | None) -> Iterator[ModelFact]:
    design, is_weighted = calibrated.design, calibrated.design.weights is not None
    yield "Target size β", f"{calibrated.size:g}"
    yield "Calibration rows", describe_sample(f"{design.n_rows:,}", design.n_groups, is_weighted)
    if threshold is not None:
        yield "Threshold on the score", f"{threshold:.4g}"
    mean = Interval.from_mean(calibrated.overall, _CONFIDENCE, calibrated.limits)
    interval = fmt.format_interval(mean, _CONFIDENCE, fmt.format_decimal)
    yield "Mean size to expect", f"{mean.estimate:.2f} {interval}"


def _build_thresholds_table(
    by_subgroup: SubgroupSums, thresholds: dict[Any, float], limits: tuple[int, int]
) -> Table:
    sums, labels = by_subgroup
    columns = {"rows": sums.row_count, "threshold": list(map(thresholds.get, labels))}
    frame = pd.DataFrame(columns | compute_size_columns(sums, _CONFIDENCE, limits), labels)
    rows, note = frame, ""
    if len(frame) > fmt.MAX_NAMED_ROWS:
        rows = frame.nsmallest(fmt.MAX_NAMED_ROWS, "rows")
        note = f"The {len(rows)} of {len(frame):,} subgroups with the fewest rows."
    headings = {"rows": "Rows", "threshold": "Threshold", "mean_size": "Mean size"}
    headings["size_low"] = fmt.format_interval_name(_CONFIDENCE)
    shown = format_columns(rows, headings, threshold="{:.4g}".format).rename_axis("Subgroup")
    return Table(frame, "Calibration by subgroup", note=note, name="thresholds", shown=shown)


def _build_ensemble_blocks(ensemble: Any) -> Iterator[Block]:
    def draw_panels(axes: Any) -> None:
        plot_weights(ensemble, axes[0])
        plot_cv_losses(ensemble, axes[1])

    frame = pd.DataFrame({"cv_loss": ensemble.cv_loss_}).rename_axis("learner")
    frame.insert(0, "weight", ensemble.weights_)
    shown = frame.set_axis(["Weight", "CV loss"], axis="columns").rename_axis("Learner")
    note = (
        "CV loss is the cross-validated loss; lower is better. The weights minimise the "
        "ensemble's, so that figure is a little optimistic."
    )
    formats = {"CV loss": "#.4g"}
    yield Table(frame, "Learners", note=note, name="learners", formats=formats, shown=shown)
    for name, reason in ensemble.failures_.items():
        yield f"Failure of {name}: {reason}"
    for reason, names in _group_learners(ensemble.left_out_).items():
        yield f"Left out of the library: {names}, since {reason}."
    for shortcut, names in _group_learners(ensemble.shortcuts_).items():
        yield f"Shortcut for {names}: {shortcut}."
    caption = "Each learner's weight in the ensemble, and its loss on held-out training rows."
    yield Plot(draw_panels, caption, (DEFAULT_WIDTH, compute_plot_height(len(frame))), panels=2)


def _group_learners(notes: dict[str, str]) -> dict[str, str]:
    """Invert a mapping from learner to note, and join the learners that share a note."""
    learners = defaultdict(list)
    for name, note in notes.items():
        learners[note].append(name)
    return {note: fmt.join_words(names, max_items=None) for note, names in learners.items()}
