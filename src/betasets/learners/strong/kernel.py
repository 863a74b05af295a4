"""Kernel ridge regression on the class indicators, tuned by closed-form leave-one-out."""

from dataclasses import field

import numpy as np
from sklearn.utils import check_random_state, gen_batches

from betasets._base.arrays import Floats, Ints
from betasets.learners.base import generate_init
from betasets.learners.strong import geometry
from betasets.learners.strong.base import BATCH_ROWS, compute_log_class_weights, find_unique_rows
from betasets.learners.strong.geometry import compute_sq_distances, sample_indices
from betasets.learners.strong.hull import compute_hull_logits
from betasets.learners.strong.metric import Metric, MetricClassifier

# The ridges to try for each (power, width) of the kernel exp(−(distance / width)^power).
RIDGE_GRID = {(1, 1.0): (0.001, 0.1), (2, 1.0): (0.01, 0.3), (2, 2.0): (0.003, 0.1)}
LOGIT_SCALE = 2.0


@generate_init
class KernelRidge(MetricClassifier):
    """Kernel ridge regression of the class indicators, followed by a smooth positive part.

    Parameters
    ----------
    metric : Metric, default=None
        The distance. None scales the columns.
    n_centres : int, default=None
        The number of random rows in Nyström's approximation. None gives the exact fit, which
        takes O(n³) time and O(n²) memory.
    random_state : int, default=None
        Seeds the subsampling.

    Attributes
    ----------
    power_ : int
        The selected exponent of the kernel exp(−(distance / width)^power).
    width_, ridge_ : float
        The selected kernel width and ridge penalty.

    Examples
    --------
    >>> KernelRidge().fit([[0], [1], [5], [6]], list("aabb")).predict([[1.5], [4]]).tolist()
    ['a', 'b']
    """

    relative_cost = 0.4

    metric: Metric | None = None
    n_centres: int | None = None
    random_state: int | None = None

    centres_: Floats = field(init=False)
    dual_coef_: Floats = field(init=False)
    class_prior_: Floats = field(init=False)
    log_class_weights_: Floats = field(init=False)
    power_: int = field(init=False)
    width_: float = field(init=False)
    ridge_: float = field(init=False)
    noise_: float = field(init=False)

    def _fit_codes(self, X: Floats, codes: Ints, weights: Floats) -> None:
        rng = check_random_state(self.random_state)
        points = self._fit_metric(X, codes, rng)
        self.log_class_weights_ = compute_log_class_weights(codes, weights)
        self.class_prior_ = np.bincount(codes) / len(codes)
        targets = (codes[:, None] == np.arange(len(self.class_prior_))) - self.class_prior_
        unique, counts = find_unique_rows(X, codes)
        sample = unique[sample_indices(len(unique), self.metric_.sample_rows, rng)]
        self.power_, self.width_, self.ridge_ = _tune_kernel(points[sample], targets[sample])
        if self.n_centres is None:
            # Duplicates are one row with a smaller ridge, so they are left out together.
            self.centres_, targets, codes = points[unique], targets[unique], codes[unique]
            kernel = self._compute_kernel(self.centres_)
            self.dual_coef_, errors = solve_leave_one_out(kernel, targets, self.ridge_ / counts)
        else:
            self.centres_ = points[unique[sample_indices(len(unique), self.n_centres, rng)]]
            self.dual_coef_, errors = self._solve_nystrom(points, targets)
        self._fit_link(targets - errors + self.class_prior_, codes)

    def _compute_kernel(self, points: Floats) -> Floats:
        return _apply_kernel(compute_sq_distances(points, self.centres_), self.power_, self.width_)

    def _solve_nystrom(self, points: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Return the dual coefficients of Nyström's approximation, and its training errors."""
        centre_kernel = self._compute_kernel(self.centres_) + 1e-5 * np.eye(len(self.centres_))
        # The variance that the centres do not explain is added to the ridge.
        residual_variance = np.mean(1 / np.diag(geometry.invert_with_ridge(centre_kernel, 0)))
        gram = (self.ridge_ + residual_variance) * centre_kernel
        moments = np.zeros((len(gram), targets.shape[1]))
        batches = list(gen_batches(len(points), BATCH_ROWS))
        for batch in batches:
            kernel = self._compute_kernel(points[batch])
            gram += kernel.T @ kernel
            moments += kernel.T @ targets[batch]
        dual = np.linalg.solve(gram + 1e-13 * np.trace(gram) * np.eye(len(gram)), moments)
        outputs = [self._compute_kernel(points[batch]) @ dual for batch in batches]
        return dual, targets - np.concatenate(outputs)

    def _compute_outputs(self, X: Floats) -> Floats:
        """Return the (n, K) regression outputs."""
        kernel = self._compute_kernel(self.metric_.transform(X))
        return np.asarray(kernel @ self.dual_coef_ + self.class_prior_)

    def _fit_link(self, held_out: Floats, codes: Ints) -> None:
        """Fit the map from regression outputs to logits, on the `held_out` outputs."""
        # A true probability is never negative, so the negative outputs measure the noise.
        self.noise_ = max(float(np.sqrt(np.mean(np.minimum(held_out, 0) ** 2))), 1e-3)

    def _compute_logits(self, X: Floats) -> Floats:
        # asinh(f/s) is, up to a constant, the log of the smooth positive part f + √(f² + s²).
        log_outputs = np.arcsinh(self._compute_outputs(X) / self.noise_)
        return LOGIT_SCALE * log_outputs + self.log_class_weights_


class KernelDiscriminant(KernelRidge):
    """Classify by the whole vector of kernel ridge's K outputs, rather than by its maximum.

    A class's leave-one-out outputs show which other classes it is confused with. A new row's
    outputs are compared with them as `LocalHull` compares rows.

    Parameters
    ----------
    metric : Metric, default=None
        The distance. None scales the columns.
    n_centres : int, default=None
        As for `KernelRidge`.
    random_state : int, default=None
        Seeds the subsampling.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [7], [8], [9]], list("aaabbb")
    >>> KernelDiscriminant().fit(X, y).predict([[1.5], [7.5]]).tolist()
    ['a', 'b']
    """

    relative_cost = 0.2
    map_: Floats
    class_outputs_: list[Floats]

    def _fit_link(self, held_out: Floats, codes: Ints) -> None:
        scatter = geometry.compute_within_scatter(held_out, codes)
        whitening = geometry.compute_whitening(scatter, shrinkage=0.1)
        self.map_ = geometry.normalize_map(whitening, scatter)
        self.class_outputs_ = geometry.split_by_class(held_out @ self.map_, codes)

    def _compute_logits(self, X: Floats) -> Floats:
        points = self._compute_outputs(X) @ self.map_
        return compute_hull_logits(points, self.class_outputs_) + self.log_class_weights_


def solve_leave_one_out(K: Floats, Y: Floats, ridge: float | Floats) -> tuple[Floats, Floats]:
    """Return the dual coefficients and the leave-one-out errors, for kernel `K` and targets `Y`."""
    inverse = geometry.invert_with_ridge(K, ridge)
    dual = inverse @ Y
    return dual, dual / np.diag(inverse)[:, None]


def _apply_kernel(sq_distances: Floats, power: int, width: float) -> Floats:
    scaled = sq_distances / width**2
    if power == 1:
        scaled += 1e-10  # Near zero, the square root would amplify rounding errors.
        np.sqrt(scaled, out=scaled)
    return np.exp(np.negative(scaled, out=scaled), out=scaled)


def _tune_kernel(points: Floats, targets: Floats) -> tuple[int, float, float]:
    """Return the (power, width, ridge) in `RIDGE_GRID` with the least leave-one-out error."""
    # Single precision halves the time, and is enough to rank the candidates.
    sq_distances = compute_sq_distances(points, points).astype(np.float32)
    targets, losses = targets.astype(np.float32), {}
    for (power, width), ridges in RIDGE_GRID.items():
        kernel = _apply_kernel(sq_distances, power, width)
        for ridge in ridges:
            _, errors = solve_leave_one_out(kernel, targets, ridge)
            losses[power, width, ridge] = float(np.vdot(errors, errors))
    return min(losses, key=losses.__getitem__)
