"""The scikit-learn estimator interface that every member of the strong library shares."""

import warnings
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import gen_batches
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from betasets._base.arrays import Array, Floats, Ints, validate_weights
from betasets.data.table import Rows
from betasets.learners.base import ProbabilisticClassifier

# Bounds the memory of a prediction.
BATCH_ROWS = 2048
_MAX_LABEL_CONFLICT_RATE = 0.2


class MatrixClassifier(ProbabilisticClassifier):
    """Base class of the classifiers whose input is a finite numeric matrix.

    Subclasses implement `_fit_codes` and `_compute_logits`. They set `accepts_sparse`, and
    `relative_cost`, by which the super learner schedules the slowest fits first.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_indices_ : ndarray of int
        The indices in `classes_` of the classes that have a row of positive weight.
    n_features_in_ : int
        The number of training columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The training columns' names, if they had any.
    """

    accepts_sparse: ClassVar[bool] = False
    relative_cost: ClassVar[float] = 1.0
    class_indices_: Ints
    n_features_in_: int
    feature_names_in_: Array

    def fit(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the classifier.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Finite numbers.
        y : array-like of shape (n_rows,)
            The labels.
        sample_weight : array-like of shape (n_rows,), default=None
            Non-negative weights. Rows of weight zero are ignored.

        Returns
        -------
        self : object
            The fitted classifier.
        """
        X, y = validate_data(self, X, y, **self._get_input_options())
        weights = validate_weights(sample_weight, np.size(y))
        weights = np.ones(np.size(y)) if weights is None else weights
        is_used = weights > 0
        with warnings.catch_warnings():
            # Many small classes are the intended use, and every tree would warn about them.
            warnings.filterwarnings("ignore", "The number of unique classes")
            check_classification_targets(y)
            self.classes_, codes = np.unique(y, return_inverse=True)
            self.class_indices_, codes = np.unique(codes[is_used], return_inverse=True)
            weights = weights[is_used] / weights[is_used].mean()
            self._fit_codes(X if is_used.all() else X[is_used], codes, weights)
        return self

    def predict_proba(self, X: Rows) -> Floats:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features)
            Finite numbers.

        Returns
        -------
        probabilities : ndarray of shape (n_rows, n_classes)
            Columns are in the order of `classes_`.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **self._get_input_options())
        probabilities = np.zeros((np.shape(X)[0], len(self.classes_)))
        for batch in gen_batches(len(probabilities), BATCH_ROWS):
            logits = self._compute_logits(X[batch])
            probabilities[batch, self.class_indices_] = softmax(logits, axis=1)
        return probabilities

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self.accepts_sparse
        return tags

    def _get_input_options(self) -> dict[str, Any]:
        return {"dtype": np.float64, "accept_sparse": "csr" if self.accepts_sparse else False}

    def _pad_binary_logits(self, logits: Floats) -> Floats:
        """Prepend a zero column if scikit-learn returned one logit for two classes."""
        return np.pad(logits, [(0, 0), (len(self.class_indices_) - logits.shape[1], 0)])

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        """Fit on validated input: `codes` covers 0 to its maximum, and `weights` has mean 1."""
        raise NotImplementedError

    def _compute_logits(self, X: Floats) -> Floats:
        """Return the (n, K) log-probabilities, up to a constant per row."""
        raise NotImplementedError


def compute_log_class_weights(codes: Ints, weights: Floats) -> Floats:
    """Return the log of each class's mean weight, which distance-based members add to logits."""
    return np.log(np.bincount(codes, weights) / np.bincount(codes))


def find_unique_rows(X: Floats, codes: Ints) -> tuple[Ints, Ints]:
    """Return the first index and the count of each unique (row, class) pair.

    Leave-one-out predicts a row with a duplicate perfectly, which would bias any tuning. If equal
    rows often differ in class, they are equal by chance, and every row counts as unique.
    """
    row_bytes = np.ascontiguousarray(X).view(f"V{X.shape[1] * X.itemsize}").ravel()
    _, row_ids, row_counts = np.unique(row_bytes, return_inverse=True, return_counts=True)
    pair_ids = row_ids * (codes.max() + 1) + codes
    _, indices, pair_counts = np.unique(pair_ids, return_index=True, return_counts=True)
    n_conflicts = np.sum(np.bincount(row_ids[indices]) > 1)
    if n_conflicts > _MAX_LABEL_CONFLICT_RATE * np.sum(row_counts > 1):
        return np.arange(len(X)), np.ones(len(X), dtype=int)
    return np.sort(indices), pair_counts[indices.argsort()]
