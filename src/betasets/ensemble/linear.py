"""The linear scores that minimise the empirical φ-risk (Eq. 7 of the paper)."""

from numbers import Real
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler

from betasets._base.arrays import Floats
from betasets.data.encoder import TableEncoder
from betasets.data.table import Rows
from betasets.data.training import TrainingData
from betasets.ensemble.losses import Objective, resolve_loss
from betasets.learners.base import TableClassifier
from betasets.learners.encoded import pad_empty_matrix
from betasets.workers import relay_warning

_MAX_ITERATIONS = 2000
_GRADIENT_TOLERANCE = 1e-4


class LinearMinimizer(TableClassifier):
    """Fit the scores f_k(x) = a_k·x + b_k that minimise (1/n) Σ_i Σ_k φ(Z_ik f_k(x_i)).

    The features are imputed, one-hot encoded and standardised first.

    Parameters
    ----------
    loss : {"boosting", "logistic", "squared"} or Loss, default="boosting"
        The surrogate φ.
    penalty : float, default=1
        Adds penalty·‖a‖²/(2n), which keeps the scores bounded, as the theory assumes, when a
        class is separable. 0 is Eq. 7 alone.

    Attributes
    ----------
    coef_ : ndarray of shape (K, encoded features)
        The slopes, in the features' own units.
    intercept_ : ndarray of shape (K,)
        The intercepts.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> model = LinearMinimizer("logistic").fit(X[::2], y[::2])
    >>> model.class_scores(X[1::2]).shape, model.score(X[1::2], y[1::2]) > 0.9
    ((89, 3), True)
    """

    relative_cost = 0.05
    coef_: Floats
    intercept_: Floats
    encoder_: TableEncoder
    loss_: Objective

    def __init__(self, loss: str | Objective = "boosting", penalty: float = 1.0) -> None:
        self.loss = loss
        self.penalty = penalty

    def fit(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:  # type: ignore[override]
        """Minimise the empirical φ-risk.

        Parameters
        ----------
        X : array-like of shape (n, d)
            The training table.
        y : array-like of shape (n,)
            The labels.
        sample_weight : array-like of shape (n,), default=None
            Row weights.

        Returns
        -------
        self
        """
        return self.fit_validated(TrainingData.from_rows(X, y, sample_weight))

    def fit_validated(self, training: TrainingData) -> Self:
        loss = resolve_loss(self.loss)
        if not isinstance(self.penalty, Real) or not 0 <= self.penalty < np.inf:
            raise ValueError(f"penalty={self.penalty!r} is invalid: expected a finite number >= 0.")
        weights = np.ones(len(training.codes)) if training.weights is None else training.weights
        encoder = TableEncoder.from_table(training.table, training.schema)
        features = encoder.encode_dense(training.table, keep_constant=True)
        padded = pad_empty_matrix(features)
        scaler = StandardScaler().fit(padded, sample_weight=weights)
        scaled, ridge = scaler.transform(padded), self.penalty / weights.sum()
        slopes, intercepts = _minimize_risk(scaled, training, weights / weights.sum(), loss, ridge)
        coefficients = slopes.T / scaler.scale_
        self.coef_ = coefficients[:, : features.shape[1]]
        self.intercept_ = intercepts - coefficients @ scaler.mean_
        self.encoder_, self.loss_ = encoder, loss
        self._store_training_metadata(training)
        return self

    def class_scores(self, X: Rows) -> Floats:
        """Compute the scores f.

        Parameters
        ----------
        X : array-like of shape (n, d)
            A table with the training columns.

        Returns
        -------
        ndarray of shape (n, K)
            Scores, whose columns follow `classes_`.
        """
        table = self._align_table(X)
        features = self.encoder_.encode_dense(table, keep_constant=True)
        return self.loss_.normalize_scores(features @ self.coef_.T + self.intercept_)

    def predict_proba(self, X: Rows) -> Floats:
        """Predict probabilities: `class_scores` through the inverse link, normalised.

        Parameters
        ----------
        X : array-like of shape (n, d)
            A table with the training columns.

        Returns
        -------
        ndarray of shape (n, K)
            Probabilities, whose columns follow `classes_`.
        """
        scores = self.class_scores(X)
        return self.loss_.to_probabilities(scores)


def _minimize_risk(
    features: Floats, training: TrainingData, weights: Floats, loss: Objective, ridge: float
) -> tuple[Floats, Floats]:
    """Return the (p, K) slopes and (K,) intercepts, for centred features and normalised weights."""
    n_classes = len(training.classes)
    # L-BFGS converges slowly on correlated features, so it works along their scaled principal axes.
    _, sds, axes = np.linalg.svd(np.sqrt(weights)[:, None] * features, full_matrices=False)
    is_nonzero = sds > 1e-7 * sds[0]
    scales = 1 / np.sqrt(sds[is_nonzero] ** 2 + ridge)
    basis = axes[is_nonzero].T * scales
    design = np.column_stack([features @ basis, np.ones(len(features))])
    ridges = np.r_[ridge * scales**2, 0][:, None]

    def compute_objective(parameters: Floats) -> tuple[float, Floats]:
        coefficients = parameters.reshape(-1, n_classes)
        losses, gradient = loss.compute_loss_gradient(design @ coefficients, training.codes)
        shrinkage = ridges * coefficients
        value = weights @ losses + (shrinkage * coefficients).sum() / 2
        return value, (design.T @ (weights[:, None] * gradient) + shrinkage).ravel()

    initial = np.zeros(design.shape[1] * n_classes)
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-14, "gtol": 1e-7}
    with np.errstate(over="ignore", invalid="ignore"):  # A trial step may overflow exp.
        result = minimize(compute_objective, initial, jac=True, method="L-BFGS-B", options=options)
    if not np.abs(result.jac).max() <= _GRADIENT_TOLERANCE:
        message = f"LinearMinimizer did not converge ({result.message}). Try a larger penalty."
        relay_warning(message, ConvergenceWarning)
    solution = result.x.reshape(-1, n_classes)
    return basis @ solution[:-1], solution[-1]
