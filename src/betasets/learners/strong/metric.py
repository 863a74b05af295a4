"""A supervised linear embedding, in which Euclidean distance separates the classes."""

from dataclasses import field
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils.extmath import randomized_svd

from betasets._base.arrays import Floats, Ints
from betasets.learners.base import generate_init
from betasets.learners.strong import geometry
from betasets.learners.strong.base import MatrixClassifier, find_unique_rows
from betasets.learners.strong.marginal_likelihood import fit_linear_map, fit_relevance
from betasets.learners.strong.scaling import Scaler

MAX_DIMENSIONS = 200
MAX_PCA_ROWS = 5000
MAX_GRAM_SIZE = 600


@generate_init
class Metric(BaseEstimator):  # type: ignore[misc]
    """The distance of a member. Its stages run in the order of the parameters.

    Parameters
    ----------
    ranks : bool, default=False
        Replace each column by its normal scores.
    relevance_steps : int, default=0
        The number of gradient steps on a weight per column.
    shrinkage : float, default=None
        Whiten the within-class covariance, after adding this multiple of its mean variance. None
        skips the whitening. Wide data are first reduced to 200 principal components.
    stretch_steps : int, default=0
        The number of gradient steps on a full linear map.
    sample_rows : int, default=1000
        The maximum number of random rows in a step, whose time is cubic in its rows.

    Attributes
    ----------
    linear_map_ : ndarray of shape (n_features, n_components)
        The map that is applied to the scaled columns.
    """

    ranks: bool = False
    relevance_steps: int = 0
    shrinkage: float | None = None
    stretch_steps: int = 0
    sample_rows: int = 1000

    scaler_: Scaler = field(init=False)
    linear_map_: Floats = field(init=False)

    def fit(self, X: Floats, codes: Ints, rng: np.random.RandomState) -> Self:
        """Fit the embedding. Duplicate rows count once.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)
            Finite numbers.
        codes : ndarray of shape (n_rows,)
            Class indices, from 0.
        rng : RandomState
            Draws the subsamples.

        Returns
        -------
        self : Metric
            The fitted metric.
        """
        rows, _ = find_unique_rows(X, codes)
        X, codes = X[rows], codes[rows]
        self.scaler_ = Scaler(self.ranks).fit(X)
        X = self.scaler_.transform(X)

        def sample_batches(n_steps: int) -> list[Ints]:
            return [geometry.sample_indices(len(X), self.sample_rows, rng) for _ in range(n_steps)]

        relevance = fit_relevance(X, codes, sample_batches(self.relevance_steps))
        if X.shape[1] > MAX_DIMENSIONS:
            sample = X[geometry.sample_indices(len(X), MAX_PCA_ROWS, rng)] * relevance
            projection = _compute_principal_axes(sample, rng) * relevance[:, None]
        else:
            projection = np.diag(relevance)
        points = X @ projection
        mixing: Floats = np.eye(projection.shape[1])
        if self.shrinkage is not None:
            scatter = geometry.compute_within_scatter(points, codes)
            mixing = geometry.compute_whitening(scatter, self.shrinkage)
        mixing = mixing @ fit_linear_map(points @ mixing, codes, sample_batches(self.stretch_steps))
        mean_sq_distance = max(2 * (points @ mixing).var(axis=0).sum(), geometry.MIN_VARIANCE)
        self.linear_map_ = projection @ mixing / np.sqrt(mean_sq_distance)
        return self

    def transform(self, X: Floats) -> Floats:
        """Embed rows, so that the training rows have a mean squared distance of 1.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)
            Finite numbers.

        Returns
        -------
        points : ndarray of shape (n_rows, n_components)
            At most 200 columns.
        """
        return np.asarray(self.scaler_.transform(X) @ self.linear_map_)


class MetricClassifier(MatrixClassifier):
    """Base class of the members with a `metric` parameter, whose fitted clone is `metric_`."""

    metric_: Metric

    def _fit_metric(self, X: Floats, codes: Ints, rng: np.random.RandomState) -> Floats:
        """Fit `metric_`, and return the embedded rows."""
        self.metric_ = Metric() if self.metric is None else clone(self.metric)
        return self.metric_.fit(X, codes, rng).transform(X)


def _compute_principal_axes(X: Floats, rng: np.random.RandomState) -> Floats:
    """Return at most 200 axes as columns. A small Gram matrix is several times faster than SVD."""
    n, p = X.shape
    if min(n, p) > MAX_GRAM_SIZE:
        return np.asarray(randomized_svd(X, MAX_DIMENSIONS, n_iter=2, random_state=rng)[2].T)
    variances, axes = np.linalg.eigh(X.T @ X if p <= n else X @ X.T)
    variances, axes = variances[-MAX_DIMENSIONS:], axes[:, -MAX_DIMENSIONS:]
    if p <= n:
        return np.asarray(axes)
    # An axis without variance becomes zero.
    return np.asarray(X.T @ axes / np.sqrt(np.where(variances > 1e-6, variances, np.inf)))
