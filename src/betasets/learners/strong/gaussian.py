"""Linear and quadratic discriminants, with shrinkage for classes of few rows."""

import numpy as np
from scipy.special import fdtrc
from sklearn.utils import check_random_state

from betasets._base.arrays import Floats, Ints
from betasets.learners.strong import geometry
from betasets.learners.strong.base import MatrixClassifier, find_unique_rows
from betasets.learners.strong.metric import Metric, MetricClassifier
from betasets.learners.strong.scaling import Scaler

DEGREES_OF_FREEDOM = 8
FALSE_DISCOVERY_RATE = 0.05


class LinearDiscriminant(MatrixClassifier):
    """Gaussian classes with one covariance, shrunk toward its diagonal by Ledoit and Wolf's rule.

    Unlike scikit-learn's, it accepts classes of one row, and forms no p × p matrix when p > n.

    Parameters
    ----------
    ranks : bool, default=False
        Replace each column by its normal scores.
    screen : bool, default=False
        Use only the columns that pass an F test at a false discovery rate of 5%.

    Examples
    --------
    >>> LinearDiscriminant().fit([[0], [1], [5], [6]], list("aabb")).predict([[2], [4]]).tolist()
    ['a', 'b']
    """

    relative_cost = 0.02
    scaler_: Scaler
    coefficients_: Floats
    intercepts_: Floats

    def __init__(self, ranks: bool = False, screen: bool = False) -> None:
        self.ranks = ranks
        self.screen = screen

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        self.scaler_ = Scaler(self.ranks).fit(X)
        X = self.scaler_.transform(X)
        self.coefficients_ = np.zeros((X.shape[1], len(self.class_indices_)))
        columns = screen_columns(X, codes) if self.screen else slice(None)
        X = X[:, columns]
        means = geometry.compute_class_means(X, codes, weights)
        residuals = (X - means[codes]) * np.sqrt(weights)[:, None]
        # The offset bounds the coefficient of a column that is constant within classes.
        scales = np.sqrt(np.mean(residuals**2, axis=0) + 0.01)
        directions = _solve_ledoit_wolf(residuals / scales, (means / scales).T) / scales[:, None]
        self.coefficients_[columns] = directions
        self.intercepts_ = np.log(np.bincount(codes, weights)) - np.vecdot(means, directions.T) / 2

    def _compute_logits(self, X: Floats) -> Floats:
        return np.asarray(self.scaler_.transform(X) @ self.coefficients_ + self.intercepts_)


class QuadraticDiscriminant(MetricClassifier):
    """Student's t classes, each with its own covariance, shrunk toward the metric's identity.

    The identity has the weight of one row per dimension, so small classes stay nearly isotropic.

    Parameters
    ----------
    metric : Metric, default=None
        The distance. None scales the columns.
    random_state : int, default=None
        Seeds the metric's subsampling.

    Examples
    --------
    >>> X, y = [[-0.1], [0], [0.1], [-4], [1], [4]], ["narrow"] * 3 + ["wide"] * 3
    >>> QuadraticDiscriminant().fit(X, y).predict([[0], [-5]]).tolist()
    ['narrow', 'wide']
    """

    relative_cost = 0.05
    map_: Floats
    means_: Floats
    axes_: list[Floats]
    isotropic_variances_: Floats
    intercepts_: Floats

    def __init__(self, metric: Metric | None = None, random_state: int | None = None) -> None:
        self.metric = metric
        self.random_state = random_state

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        points = self._fit_metric(X, codes, check_random_state(self.random_state))
        n_dims, scatter = points.shape[1], geometry.compute_within_scatter(points, codes)
        self.map_ = geometry.normalize_map(np.eye(n_dims), scatter) * np.sqrt(n_dims)
        points = points @ self.map_
        self.means_ = geometry.compute_class_means(points, codes, weights)
        totals = np.bincount(codes, weights)
        # Class k's covariance is isotropic_variances_[k] · (I + R'R / n_dims), for its residuals R.
        self.isotropic_variances_ = n_dims / (n_dims + totals)
        self.intercepts_ = np.log(totals) - n_dims / 2 * np.log(self.isotropic_variances_)
        self.axes_ = []
        residuals = (points - self.means_[codes]) * np.sqrt(weights / n_dims)[:, None]
        for code, class_residuals in enumerate(geometry.split_by_class(residuals, codes)):
            _, singular_values, axes = np.linalg.svd(class_residuals, full_matrices=False)
            self.axes_.append(axes.T * (singular_values / np.sqrt(1 + singular_values**2)))
            self.intercepts_[code] -= np.log1p(singular_values**2).sum() / 2

    def _compute_logits(self, X: Floats) -> Floats:
        points = self.metric_.transform(X) @ self.map_
        sq_distances = np.empty((len(points), len(self.means_)))
        for code, (mean, axes) in enumerate(zip(self.means_, self.axes_, strict=True)):
            offsets = points - mean
            projected = offsets @ axes
            sq_distances[:, code] = np.vecdot(offsets, offsets) - np.vecdot(projected, projected)
        scaled = np.maximum(sq_distances, 0) / self.isotropic_variances_
        decay = np.log1p(scaled / DEGREES_OF_FREEDOM)
        return np.asarray(self.intercepts_ - (DEGREES_OF_FREEDOM + points.shape[1]) / 2 * decay)


def screen_columns(X: Floats, codes: Ints) -> Ints:
    """Return the columns that pass the F test under Benjamini-Hochberg, or else the best one."""
    rows, _ = find_unique_rows(X, codes)
    X, codes = X[rows], codes[rows]
    means = geometry.compute_class_means(X, codes)[codes]
    n_classes = int(codes.max()) + 1
    df_between, df_within = max(n_classes - 1, 1), max(len(X) - n_classes, 1)
    within = np.maximum(np.mean((X - means) ** 2, axis=0), geometry.MIN_VARIANCE)
    p_values = fdtrc(df_between, df_within, means.var(axis=0) / df_between / (within / df_within))
    order = np.argsort(p_values, kind="stable")
    passed = p_values[order] <= FALSE_DISCOVERY_RATE * np.arange(1, len(order) + 1) / len(order)
    return order[: np.flatnonzero(passed).max(initial=0) + 1]


def _solve_ledoit_wolf(residuals: Floats, rhs: Floats) -> Floats:
    """Return Σ⁻¹·rhs for Ledoit and Wolf's Σ, through the smaller of the two Gram matrices."""
    n, p = residuals.shape
    gram = (residuals.T @ residuals if p <= n else residuals @ residuals.T) / n
    variance, sq_norm = np.trace(gram) / p, np.vdot(gram, gram)
    noise = (np.mean(np.vecdot(residuals, residuals) ** 2) - sq_norm) / n
    shrinkage = np.clip(noise / max(sq_norm - p * variance**2, geometry.MIN_VARIANCE), 1e-4, 1)
    ridge = max(shrinkage * variance, 1e-6)
    shrunk = (1 - shrinkage) * gram + ridge * np.eye(len(gram))
    if p <= n:
        return np.linalg.solve(shrunk, rhs)
    # Woodbury's identity.
    correction = residuals.T @ np.linalg.solve(shrunk, residuals @ rhs) * (1 - shrinkage) / n
    return np.asarray((rhs - correction) / ridge)
