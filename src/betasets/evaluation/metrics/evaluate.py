"""`evaluate`: the miss rate and the size of sets on labeled rows."""

import copy
from collections.abc import Collection, Hashable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Array, validate_fraction
from betasets.calibration.inputs import check_evaluation_overlap, find_new_subjects
from betasets.data.labels import get_class_codes, validate_nonmissing
from betasets.data.table import Rows, count_rows
from betasets.evaluation import explanation, inspection
from betasets.evaluation.drift.check import measure_drift
from betasets.evaluation.inputs import parse_sets, predict_output, resolve_classes
from betasets.evaluation.inspection import SetModel, get_class_order, is_set_classifier
from betasets.evaluation.metrics.importance import feature_importance
from betasets.evaluation.metrics.result import Evaluation
from betasets.evaluation.metrics.score_metrics import ScoreEvaluator
from betasets.evaluation.metrics.set_metrics import count_miss_distances, evaluate_sets
from betasets.evaluation.statistics.sampling_design import SamplingDesign
from betasets.evaluation.statistics.size_interval import CalibratedSize


def evaluate(
    model: SetModel | ArrayLike | Iterable[Collection[Hashable]],
    X: Rows,
    y: ArrayLike | None = None,
    *,
    size: float | None = None,
    by: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    target_risk: float | None = None,
    confidence: float = 0.95,
    classes: Iterable[Hashable] | None = None,
    row_keys: ArrayLike | None = None,
    importance: bool = False,
    explain: ArrayLike | None = None,
) -> Evaluation:
    """Measure risk and size on labeled rows that the model was not trained on.

    There are three forms: `evaluate(model, X, y)`, `evaluate(rule, scores, y)` and
    `evaluate(sets, y)`.

    Parameters
    ----------
    model : BetaSetClassifier, rule or array-like
        A calibrated classifier; a rule such as SizeCalibrator; or precomputed sets, as booleans
        of shape (n_rows, n_classes) or as a collection of labels for each row.
    X : array-like or DataFrame
        The rows for a classifier, the (n_rows, n_classes) scores for a rule, or the true labels
        for precomputed sets.
    y : array-like of shape (n_rows,), default=None
        The true labels. A label unseen in training counts as a miss, with a warning.
    size : float, default=None
        The target mean size β. None means the model's.
    by : array-like of shape (n_rows,), default=None
        The subgroups to report on, such as sites. The name of a Series labels them.
    groups : array-like of shape (n_rows,), default=None
        Each row's subject. Intervals and tests treat a subject's rows as dependent, as they do
        a classifier's duplicate rows.
    sample_weight : array-like of shape (n_rows,), default=None
        Sampling weights, on any scale.
    target_risk : float, default=None
        Also choose the smallest β with at most this risk.
    confidence : float, default=0.95
        The level of every interval and test.
    classes : iterable, default=None
        The class of each column of scores or sets. None means a DataFrame's column names, or
        else that `y` holds column indices.
    row_keys : array-like of shape (n_rows,), default=None
        The row keys, for a rule that was calibrated with keys.
    importance : bool, default=False
        Also compute `betasets.evaluation.feature_importance`.
    explain : array-like of int, default=None
        The positional indices of the rows for which to run `betasets.evaluation.explain`.

    Returns
    -------
    Evaluation
        The metrics, which print as a report.

    Raises
    ------
    NotCalibratedError
        If the model is not calibrated.
    ValueError
        If the rows are the training sample, or an option does not apply to the form of the call.

    Examples
    --------
    >>> result = evaluate([["cat"], ["cat", "dog"], ["fox"], []], ["cat", "dog", "dog", "fox"])
    >>> result.risk, result.mean_size, result.empty_share
    (0.5, 1.0, 0.25)
    >>> [round(bound, 2) for bound in result.risk_interval]
    [0.15, 0.85]
    """
    validate_fraction("confidence", confidence)
    if target_risk is not None:
        validate_fraction("target_risk", target_risk)
    if importance or explain is not None:
        inspection.require_classifier(model, "importance=" if importance else "explain=")
    if not hasattr(model, "predict_set") and not hasattr(model, "fit"):
        if X is not None and y is not None:
            raise TypeError("X and y were both given with precomputed sets: use evaluate(sets, y).")
        if size is not None or target_risk is not None or row_keys is not None:
            raise ValueError("size, target_risk and row_keys need a model, not precomputed sets.")
        y = X if y is None else y
        labels = _validate_labels(y, model)
        sets, names = parse_sets(model, labels, classes)
        design = SamplingDesign.from_inputs(len(labels), sample_weight, groups, by)
        order = _resolve_order(None, y, labels)
        return evaluate_sets(sets, labels, names, order, design, confidence, (0, len(names)))

    rule = inspection.get_calibrated_rule(model)
    if y is None:
        raise TypeError("evaluate requires the true labels y. Without y, use check_drift.")
    labels = _validate_labels(y, X)
    design = SamplingDesign.from_inputs(len(labels), sample_weight, groups, by)
    if explain is not None:
        explain = explanation.validate_row_indices("explain", explain, len(labels))
    output = predict_output(model, X, size, by, row_keys)
    n_duplicates = 0
    if is_set_classifier(model) and output.rows is not None:
        if classes is not None:
            raise ValueError("classes is invalid for a BetaSetClassifier, which has its classes_.")
        check_evaluation_overlap(model, validated := output.rows.validated)
        classes, subjects = model.classes_, find_new_subjects(model, validated, groups)
        subjects.warn_duplicates("evaluated")
        if n_duplicates := subjects.n_duplicates:
            design = replace(design, groups=subjects.codes)
    sets, size = output.sets, rule.resolve_size(size)
    names = resolve_classes(classes, labels, sets.shape[1], X)
    codes, limits = get_class_codes(labels, names), rule.get_size_limits(len(names), size)
    order = _resolve_order(get_class_order(model, names), y, labels)
    evaluator = ScoreEvaluator(rule, output, codes, design, confidence)
    design, class_prior = evaluator.design, getattr(model, "class_shares_", None)
    result = evaluate_sets(sets, labels, names, order, design, confidence, limits)

    optional: dict[str, Any] = {}
    if (columns := rule.get_interval_order(len(names))) is not None:
        ranks = get_class_codes(labels, names[columns])
        optional["distances"] = count_miss_distances(sets[:, columns], ranks, design.weights)
    if is_set_classifier(model) and importance:
        options: dict[str, Any] = {"size": size, "by": output.by, "sample_weight": sample_weight}
        optional["importance"] = feature_importance(model, validated, labels, **options)
    if is_set_classifier(model) and explain is not None:
        table = explanation.explain(model, validated, rows=explain, size=size, by=output.by)
        optional["explanation"] = explanation.mark_true_labels(table, codes[explain], names, order)
    if calibrated := CalibratedSize.from_rule(rule, size):
        n_labels = sets.sum(axis=1)
        sums = design.sum_values(n_labels), design.sum_by_subgroup(n_labels)
        optional["drift"] = measure_drift(calibrated, *sums, confidence)
    return replace(
        result,
        size=size,
        n_copies=n_duplicates,
        baselines=evaluator.compare_baselines(size or result.mean_size, labels, class_prior),
        reliability=evaluator.compute_reliability(),
        curve=evaluator.curve,
        choice=None if target_risk is None else evaluator.curve.smallest_size(target_risk),
        # A later fit or calibration must not change this result's report.
        model=copy.copy(model) if is_set_classifier(model) else copy.deepcopy(rule),
        **optional,
    )


def _validate_labels(y: Any, rows: Any) -> Array:
    if (n_rows := count_rows(rows)) == 0:
        raise ValueError("X or sets has no rows: expected at least 1 row to evaluate.")
    return validate_nonmissing("y", y, n_rows)


def _resolve_order(model_order: pd.Index | None, y: Any, labels: Array) -> pd.Index | None:
    """Return the model's class order, or y's if it agrees, since y's also ranks unseen labels."""
    y_order = y.dtype.categories if getattr(getattr(y, "dtype", None), "ordered", False) else None
    if model_order is None:
        return y_order
    if y_order is None and {model_order.dtype.kind, labels.dtype.kind} <= set("iuf"):
        y_order = pd.Index(np.union1d(model_order, labels))
    if y_order is None:
        return model_order
    ranks = get_class_codes(model_order.to_numpy(), y_order)
    return y_order if (np.diff(ranks, prepend=-1) > 0).all() else model_order
