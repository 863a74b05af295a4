"""Why each label is, or is not, in a row's set."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats, Ints, validate_row_values
from betasets.data.alignment import AnyRows, validate_rows
from betasets.data.labels import get_class_codes
from betasets.data.table import count_rows, get_row_index
from betasets.evaluation.inspection import SetClassifier, find_ensemble, require_classifier


def explain(
    model: SetClassifier,
    X: AnyRows,
    *,
    rows: ArrayLike | None = None,
    size: float | None = None,
    by: ArrayLike | None = None,
) -> pd.DataFrame:
    """Tabulate each label's probability, the cutoff that it must exceed, and its entry size.

    Parameters
    ----------
    model : BetaSetClassifier
        A calibrated classifier.
    X : array-like or DataFrame of shape (n_rows, n_features)
        The rows.
    rows : array-like of int, default=None
        The positional indices of the rows to explain. None means all.
    size : float, default=None
        The target mean size β. None means the model's.
    by : array-like of shape (n_rows,), default=None
        Each row's subgroup, if the calibration was by subgroup.

    Returns
    -------
    DataFrame
        Indexed by X's index and the label, most probable first; ordered classes keep their order.

        - `in_set`, `reason`: whether the set holds the label, and what decided that.
        - `probability`: corrected for any `class_shares`.
        - `smoothed`: for interval sets, the probability pooled with those of adjacent classes.
          It is compared with `to_beat` in place of `probability`.
        - `to_beat`: the cutoff as a probability, so a class with a higher cost has a lower one.
          Where `min_size` or `max_size` decides, it comes from the competing label.
        - `entry_size`: the smallest β whose set holds the label; NaN for a rule without β.

    Raises
    ------
    TypeError
        If `model` is not a BetaSetClassifier.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from betasets import BetaSetClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = BetaSetClassifier(GaussianNB(), rule="cost", cost=0.1).fit(X[::2], y[::2])
    >>> explain(model, X, rows=[77])[["in_set", "to_beat", "reason"]]  # doctest: +ELLIPSIS
               in_set  to_beat               reason
    row label...
    77  0       False      0.1  below the threshold
        1        True      0.1  above the threshold
        2        True      0.1  above the threshold
    """
    rule = require_classifier(model, "explain").calibrator_
    by = None if by is None else validate_row_values("by", by, count_rows(X))
    if rows is not None:
        validated = validate_rows(X, model.schema_, type(model).__name__)
        indices = validate_row_indices("rows", rows, len(validated))
        row_index = get_row_index(validated.estimator_input, len(validated))[indices]
        X, by = validated.select_rows(indices), None if by is None else by[indices]
    scored = model.score_rows(X)
    row_index = scored.index if rows is None else row_index
    sets, uncorrected = model.sets_for(scored, size, by=by), scored.uncorrected
    inputs = rule.select_scores(uncorrected.scores, uncorrected.probabilities)
    selection = rule.explain_selection(inputs, sets, size, row_keys=scored.keys, by=by)
    scores, cutoffs, by_rank = selection
    reasons = {
        "tied, and drawn": (scores == cutoffs) & sets,
        "tied, and not drawn": scores == cutoffs,
        "among the row's best": sets & by_rank,
        "not among the row's best": ~sets & by_rank,
        "above the threshold": sets,
    }
    columns: dict[str, Any] = {"in_set": sets, "probability": scored.probabilities}
    costs = 1 if rule.class_factors.costs is None else rule.class_factors.costs
    with np.errstate(divide="ignore", invalid="ignore"):
        if rule.get_interval_order(sets.shape[1]) is not None:
            columns["smoothed"] = scores / costs
        if np.array_equal(inputs, uncorrected.probabilities):
            columns["to_beat"] = cutoffs.clip(0) / costs
        else:
            columns["to_beat"] = _invert_link(model, scores, cutoffs)
    has_size = rule.has_entry_sizes
    columns["entry_size"] = model.entry_size(scored, by=by) if has_size else scores * np.nan
    columns["reason"] = np.select(list(reasons.values()), list(reasons), "below the threshold")

    order = np.argsort(-scores, axis=1, kind="stable")
    if model.class_order_ is not None:
        order[:] = get_class_codes(model.class_order_, model.classes_)
    labels = pd.Index(model.classes_, tupleize_cols=False)[order.ravel()]
    levels = [row_index.to_flat_index().repeat(sets.shape[1]), labels]
    return pd.DataFrame(
        {name: np.take_along_axis(values, order, 1).ravel() for name, values in columns.items()},
        pd.MultiIndex.from_arrays(levels, names=["row", "label"]),
    )


def mark_true_labels(explanation: pd.DataFrame, codes: Ints, classes: Any, order: Any) -> Any:
    """Add `is_true`, given the explained rows' class `codes`, and sort by any class `order`."""
    labels = explanation.index.get_level_values("label").to_numpy()
    rows = np.arange(len(explanation)) // len(classes)
    marked = explanation.assign(is_true=get_class_codes(labels, classes) == codes[rows])
    if order is None:
        return marked
    return marked.iloc[np.lexsort((get_class_codes(labels, order), rows))]


def validate_row_indices(name: str, rows: ArrayLike, n_rows: int) -> Ints:
    indices = np.atleast_1d(rows)
    is_integer_vector = indices.ndim == 1 and indices.dtype.kind in "iu"
    if not is_integer_vector or not np.isin(indices, range(n_rows)).all():
        raise ValueError(f"{name}={rows!r} is invalid: expected row indices, 0 to {n_rows - 1}.")
    return indices


def _invert_link(model: object, scores: Floats, cutoffs: Floats) -> Floats:
    """Convert cutoffs on a super learner's scores to probabilities, normalized as in their row."""
    is_infinite, loss = np.isinf(cutoffs), find_ensemble(model).loss_
    stacked = loss.to_probabilities(np.c_[scores, np.where(is_infinite, 0, cutoffs)])
    label_probabilities, cutoff_probabilities = np.hsplit(stacked, 2)
    row_totals = label_probabilities.sum(axis=1, keepdims=True)
    return np.where(is_infinite, cutoffs.clip(0), cutoff_probabilities / row_totals)
