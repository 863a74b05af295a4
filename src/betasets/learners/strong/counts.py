"""Linear models of indicators and counts, which keep a sparse matrix sparse."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from betasets._base.arrays import Floats, Ints
from betasets.learners.strong.base import MatrixClassifier


class CountClassifier(MatrixClassifier):
    """Base class for logits linear in ±log(1 + |x|). Subclasses implement `_fit_coefficients`."""

    accepts_sparse = True
    column_indices_: Ints
    coefficients_: Floats
    intercepts_: Floats

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        matrix = _apply_signed_log(X)
        self.column_indices_ = np.unique(matrix.indices)
        self.coefficients_ = np.zeros((len(self.column_indices_), len(self.class_indices_)))
        self.intercepts_ = np.log(np.bincount(codes, weights))
        if len(self.column_indices_) and len(self.class_indices_) > 1:
            matrix = matrix[:, self.column_indices_]
            # Scale so that no column's maximum exceeds an indicator's.
            scales = 1 / np.maximum(abs(matrix).max(axis=0).toarray().ravel(), np.log(2))
            self._fit_coefficients(matrix @ sparse.diags_array(scales), codes, weights)
            self.coefficients_ *= scales[:, None]

    def _fit_coefficients(self, X: sparse.csr_array, codes: Ints, weights: Floats) -> None:
        """Set `coefficients_` from `X`, whose values are in [−1, 1]."""
        raise NotImplementedError

    def _compute_logits(self, X: Floats) -> Floats:
        matrix = _apply_signed_log(X)[:, self.column_indices_]
        return np.asarray(matrix @ self.coefficients_ + self.intercepts_)


class NaiveBayes(CountClassifier):
    """Multinomial naive Bayes, on the columns whose minimum is zero.

    Examples
    --------
    >>> NaiveBayes().fit([[1, 0], [1, 0], [0, 1]], list("aab")).predict([[0, 1]]).tolist()
    ['b']
    """

    relative_cost = 0.02

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # It ignores columns that are not counts.
        return tags

    def _fit_coefficients(self, X: sparse.csr_array, codes: Ints, weights: Floats) -> None:
        is_count = X.min(axis=0).toarray().ravel() == 0
        if not is_count.any():
            return
        X = X[:, is_count]
        counts = (X.T @ sparse.csr_array((weights, (np.arange(len(codes)), codes)))).toarray()
        # Smooth by one mean entry per column: half uniform, half proportional to the totals.
        totals = counts.sum(axis=1, keepdims=True)
        counts += X.data.mean() * (1 + totals / totals.mean()) / 2
        self.coefficients_[is_count] = np.log(counts / counts.sum(axis=0))


class Logistic(CountClassifier):
    """scikit-learn's `LogisticRegression`, on ±log(1 + abs(x)).

    Parameters
    ----------
    C : float, default=30.0
        The inverse strength of the L2 penalty, for rows scaled to a mean squared norm of 1.

    Examples
    --------
    >>> Logistic().fit([[1, 0], [1, 0], [0, 1]], list("aab")).predict([[0, 1]]).tolist()
    ['b']
    """

    relative_cost = 0.3

    def __init__(self, C: float = 30.0) -> None:
        self.C = C

    def _fit_coefficients(self, X: sparse.csr_array, codes: Ints, weights: Floats) -> None:
        from sklearn.linear_model import LogisticRegression

        rms_norm = max(np.sqrt(X.data @ X.data / len(codes)), 1e-12)
        matrix = X.toarray() if X.nnz > np.prod(X.shape) / 4 else X
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            # Multiplying the weights by C is equivalent to dividing the penalty by C.
            model = LogisticRegression(max_iter=60).fit(matrix / rms_norm, codes, self.C * weights)
        self.coefficients_ = self._pad_binary_logits(model.coef_.T / rms_norm)
        self.intercepts_ = self._pad_binary_logits(model.intercept_[None])[0]


def _apply_signed_log(X: Floats | sparse.csr_array) -> sparse.csr_array:
    """Return sign(X) · log(1 + |X|) in canonical CSR format."""
    matrix = sparse.csr_array(X, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    matrix.data = np.copysign(np.log1p(np.abs(matrix.data)), matrix.data)
    return matrix
