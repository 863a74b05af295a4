"""Fitting and scoring of any classifier: this package's, a third party's, or a wrapped one."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn import get_config
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from betasets._base.arrays import Array, Floats
from betasets._base.nested_estimators import list_parameter_estimators, unwrap_estimator
from betasets.data.alignment import AnyRows, ValidatedRows
from betasets.data.labels import align_class_columns, to_sklearn_labels
from betasets.data.training import TrainingData
from betasets.learners.base import Estimator, ProbabilisticClassifier, TableClassifier


class LabelEncodedClassifier(ProbabilisticClassifier):
    """Encodes the labels as 0..K−1, for a classifier that accepts no others, such as xgboost's."""

    estimator_: Estimator

    def __init__(self, estimator: Estimator) -> None:
        self.estimator = estimator

    def fit(self, X: AnyRows, y: ArrayLike, **metadata: ArrayLike) -> Self:
        self.classes_, codes = np.unique(np.asarray(y), return_inverse=True)
        self.estimator_ = clone(self.estimator)
        self.estimator_.fit(X, codes, **metadata)
        return self

    def predict_proba(self, X: AnyRows) -> Floats:
        return predict_class_probabilities(self.estimator_, X, np.arange(len(self.classes_)))


def accepts_validated_rows(estimator: Estimator) -> bool:
    """Test for this package's own classes. A user's subclass may override a method to read X."""
    is_builtin = type(estimator).__module__.startswith("betasets.")
    return is_builtin and isinstance(estimator, TableClassifier)


def get_estimator_input(estimator: Estimator, X: AnyRows) -> Any:
    """Return X in the form that the fitted `estimator` accepts."""
    # An RModel has no schema, and aligns the columns itself.
    is_accepted = accepts_validated_rows(estimator) and hasattr(estimator, "schema_")
    return X.estimator_input if isinstance(X, ValidatedRows) and not is_accepted else X


def fit_estimator(estimator: Estimator, training: TrainingData) -> Estimator:
    """Fit and return `estimator`; in a `LabelEncodedClassifier` if it rejects the labels."""
    rows, metadata = training.rows, _get_fit_metadata(estimator, training)
    can_reuse = accepts_validated_rows(estimator) and hasattr(estimator, "fit_validated")
    if can_reuse and rows.schema and (estimator.accepts_non_tabular or not rows.is_flattened):
        return estimator.fit_validated(training.to_learner_input())
    X, labels = rows.estimator_input, training.labels
    if any(isinstance(nested, TableClassifier) for nested in list_parameter_estimators(estimator)):
        estimator.fit(X, training.ordered_labels, **metadata)
        return estimator
    try:
        # The labels are tried before their codes, since parameters such as class_weight name them.
        estimator.fit(X, labels, **metadata)
    except Exception as label_error:
        if np.array_equal(np.unique(labels), np.arange(len(training.present_codes))):
            raise
        try:
            return LabelEncodedClassifier(estimator).fit(X, labels, **metadata)
        except Exception as error:
            raise error from label_error
    return estimator


def accepts_raw_rows(estimator: Estimator) -> bool:
    """Test whether `estimator` does its own encoding, and so must get the rows unencoded."""
    if isinstance(estimator, TableClassifier | Pipeline | FrozenEstimator):
        return True
    if (inner := getattr(estimator, "estimator", None)) is not None and accepts_raw_rows(inner):
        return True
    return any(map(_handles_raw_columns, list_parameter_estimators(estimator)))


def _handles_raw_columns(step: Estimator) -> bool:
    if isinstance(step, TableClassifier | FunctionTransformer) or hasattr(step, "transformers"):
        return True
    if not hasattr(step, "predict") and hasattr(step, "__sklearn_tags__"):
        tags = get_tags(step).input_tags
        return bool(tags.categorical or tags.string or tags.dict)
    params = step.get_params(deep=False) if hasattr(step, "get_params") else {}
    prefixes = "categorical_feature", "cat_features", "text_features"
    return any(name.startswith(prefixes) and np.ndim(value) for name, value in params.items())


def find_fit_keyword(estimator: Estimator, metadata_name: str) -> str | None:
    """Return the keyword by which `fit` takes "sample_weight" or "groups", or None."""
    if metadata_name == "sample_weight" and hasattr(estimator, "takes_weights"):
        return metadata_name if estimator.takes_weights() else None
    inner = getattr(estimator, "estimator", None)
    if isinstance(estimator, TableClassifier) and inner is not None:
        return metadata_name if find_fit_keyword(inner, metadata_name) else None
    # A frozen estimator ignores the arguments of `fit`.
    if isinstance(estimator, FrozenEstimator) or has_fit_parameter(estimator, metadata_name):
        return metadata_name
    if get_config()["enable_metadata_routing"]:
        router = get_routing_for_object(estimator)
        return metadata_name if router.consumes("fit", [metadata_name]) else None
    # Without routing, scikit-learn forwards metadata by fixed conventions.
    if isinstance(estimator, Pipeline):
        step_name, final_step = estimator.steps[-1]
        keyword = find_fit_keyword(final_step, metadata_name)
        return keyword and f"{step_name}__{keyword}"
    is_search = hasattr(estimator, "refit") and hasattr(estimator, "cv")
    if metadata_name == "groups":
        return metadata_name if is_search and hasattr(estimator.cv, "split") else None
    if is_search and inner is not None:
        return find_fit_keyword(inner, metadata_name)
    members = [member for _, member in getattr(estimator, "estimators", ()) if member != "drop"]
    keywords = {find_fit_keyword(member, metadata_name) for member in members}
    return metadata_name if keywords == {metadata_name} else None


def _get_fit_metadata(estimator: Estimator, training: TrainingData) -> dict[str, Any]:
    metadata: dict[str, Any] = {}
    if training.weights is not None:
        if (keyword := find_fit_keyword(estimator, "sample_weight")) is None:
            is_routed = get_config()["enable_metadata_routing"]
            hint = " Request it with set_fit_request(sample_weight=True)." if is_routed else ""
            raise ValueError(f"{type(estimator).__name__} cannot use sample_weight.{hint}")
        metadata[keyword] = training.weights
    if training.groups is not None and (keyword := find_fit_keyword(estimator, "groups")):
        metadata[keyword] = training.groups
    return metadata


def predict_probabilities(estimator: Estimator, X: AnyRows) -> Floats:
    """Return (n, K) probabilities, or the softmax of the margins of a classifier without any."""
    X = get_estimator_input(estimator, X)
    if hasattr(estimator, "predict_proba"):
        return np.asarray(estimator.predict_proba(X), dtype=np.float64)
    if not hasattr(estimator, "decision_function"):
        name = type(estimator).__name__
        raise ValueError(f"{name} has neither predict_proba nor decision_function to score with.")
    if getattr(unwrap_estimator(estimator), "decision_function_shape", None) == "ovo":
        # Its margins are for pairs of classes. The same fit can give them by class.
        estimator = deepcopy(estimator)
        unwrap_estimator(estimator).decision_function_shape = "ovr"
    margins = np.asarray(estimator.decision_function(X), dtype=np.float64)
    if margins.ndim == 1:
        margins = np.column_stack([np.zeros_like(margins), margins])
    return np.asarray(softmax(margins, axis=1))


def predict_class_probabilities(estimator: Estimator, X: AnyRows, classes: Array) -> Floats:
    """Return a column of probabilities for each of `classes`: zeros for one absent in training."""
    probabilities = predict_probabilities(estimator, X)
    return align_class_columns(probabilities, estimator.classes_, to_sklearn_labels(classes))
