"""Permutation importance of the features, for the risk and the mean size."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base.arrays import validate_weights
from betasets.calibration.inputs import check_evaluation_overlap
from betasets.data.alignment import AnyRows, validate_rows
from betasets.data.labels import get_class_codes, validate_nonmissing
from betasets.evaluation.inspection import SetClassifier, require_classifier
from betasets.sets.rules import find_misses


def feature_importance(
    model: SetClassifier,
    X: AnyRows,
    y: ArrayLike,
    *,
    size: float | None = None,
    by: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    n_repeats: int = 5,
    random_state: int | None = 0,
) -> pd.DataFrame:
    """Measure the increase in risk and in mean size when one feature is permuted.

    Parameters
    ----------
    model : BetaSetClassifier
        A calibrated classifier.
    X : array-like or DataFrame of shape (n_rows, n_features)
        Dense rows that the model was not trained on.
    y : array-like of shape (n_rows,)
        The true labels.
    size : float, default=None
        The target mean size β. None means the model's.
    by : array-like of shape (n_rows,), default=None
        Each row's subgroup, if the calibration was by subgroup.
    sample_weight : array-like of shape (n_rows,), default=None
        Sampling weights, on any scale.
    n_repeats : int, default=5
        The number of permutations of each feature.
    random_state : int or None, default=0
        The seed of the permutations.

    Returns
    -------
    DataFrame
        By feature, in descending order of `risk_increase`: that mean, its standard deviation over
        the permutations (`risk_increase_sd`), and `size_increase`.

    Raises
    ------
    TypeError
        If `model` is not a BetaSetClassifier.
    ValueError
        If `X` is not a dense table, or is the training sample.

    Notes
    -----
    The threshold is fixed, so a feature can also matter by keeping the sets small. Correlated
    features mask each other. The rows are predicted `n_features * n_repeats` times.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from betasets import BetaSetClassifier
    >>> X, y = load_iris(return_X_y=True, as_frame=True)
    >>> model = BetaSetClassifier(GaussianNB(), size=1, rule="top").fit(X[::2], y[::2])
    >>> sorted(feature_importance(model, X[1::2], y[1::2]).index[:2])
    ['petal length (cm)', 'petal width (cm)']
    """
    from sklearn.inspection import permutation_importance

    schema = require_classifier(model, "feature_importance").schema_
    rows = validate_rows(X, schema, type(model).__name__)
    if rows.is_flattened or hasattr(rows.table, "tocsr"):
        raise ValueError("X must be a dense table: feature_importance permutes its columns.")
    check_evaluation_overlap(model, rows)
    codes = get_class_codes(validate_nonmissing("y", y, len(rows)), model.classes_)
    weights = validate_weights(sample_weight, len(codes))

    def score_sets(_model: object, permuted: Any, _codes: object) -> dict[str, float]:
        sets = model.predict_set(permuted, size, by=by)
        metrics = {"risk": find_misses(sets, codes), "size": sets.sum(axis=1)}
        # Negated, because scikit-learn reports the decrease of a score.
        return {name: -np.average(values, weights=weights) for name, values in metrics.items()}

    importances = permutation_importance(
        model, rows.table, codes, scoring=score_sets, n_repeats=n_repeats, random_state=random_state
    )
    columns = {
        "risk_increase": importances["risk"].importances_mean,
        "risk_increase_sd": importances["risk"].importances_std,
        "size_increase": importances["size"].importances_mean,
    }
    names = [feature.name for feature in schema.features]
    frame = pd.DataFrame(columns, pd.Index(names, name="feature", tupleize_cols=False))
    return frame.sort_values("risk_increase", ascending=False, kind="stable")
