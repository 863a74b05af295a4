"""Metric learning by gradient descent on a Gaussian process's negative log marginal likelihood.

The process has the kernel exp(−distance), and one output per class indicator. A few steps improve
the metric; running to convergence overfits.
"""

import numpy as np

from betasets._base.arrays import Floats, Ints
from betasets.learners.strong.geometry import MIN_VARIANCE, compute_sq_distances, invert_with_ridge

NOISE_VARIANCE = 0.03
MOMENTUM = 0.7


def fit_relevance(X: Floats, codes: Ints, batches: list[Ints]) -> Floats:
    """Return a positive factor (p,) per column, after one step per batch of row indices."""
    factors, velocity = np.ones(X.shape[1]), np.zeros(X.shape[1])
    for rows in batches:
        points, point_gradients = compute_point_gradients(X[rows] * factors, codes[rows])
        gradient = np.vecdot(points, point_gradients, axis=0)
        velocity = MOMENTUM * velocity + gradient / max(np.abs(gradient).max(), 1e-6)
        factors *= np.exp(-0.15 * velocity)
    return factors


def fit_linear_map(X: Floats, codes: Ints, batches: list[Ints]) -> Floats:
    """Return an invertible (p, p) map, applied as `X @ linear_map`, after one step per batch."""
    linear_map = np.eye(X.shape[1])
    velocity = np.zeros_like(linear_map)
    for rows in batches:
        points, point_gradients = compute_point_gradients(X[rows] @ linear_map, codes[rows])
        gradient = points.T @ point_gradients
        spectral_norm = np.abs(np.linalg.eigvalsh(gradient)).max()
        velocity = MOMENTUM * velocity + gradient / max(spectral_norm, 1e-6)
        eigenvalues, eigenvectors = np.linalg.eigh(velocity)
        linear_map = linear_map @ (eigenvectors * np.exp(-0.1 * eigenvalues)) @ eigenvectors.T
    return linear_map


def compute_point_gradients(points: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """Scale `points` (n, p) to a mean squared distance of 1; return them and the loss's gradient.

    With C the kernel matrix plus noise and Y the centred indicators, the loss is
    log det(C) / n + log tr(Y'C⁻¹Y): the signal variance is profiled out.
    """
    points = points - points.mean(axis=0)
    mean_sq_distance = 2 * np.square(points).sum(axis=1).mean()
    if mean_sq_distance < MIN_VARIANCE or np.ptp(codes) == 0:
        return points, np.zeros_like(points)
    points /= np.sqrt(mean_sq_distance)
    # Single precision halves the time, and is enough for a descent direction.
    points32 = points.astype(np.float32)
    distances = compute_sq_distances(points32, points32)
    np.fill_diagonal(distances, 0)
    np.sqrt(distances, out=distances)
    kernel = np.exp(-distances)
    # The gradient is a weighted sum of pairwise differences. Its weights are built in place.
    pair_weights = invert_with_ridge(kernel, NOISE_VARIANCE)
    targets = (codes[:, None] == np.unique(codes)).astype(np.float32)
    targets -= targets.mean(axis=0)
    dual = pair_weights @ targets
    pair_weights *= -2 / len(points)
    pair_weights += (dual * (2 / np.vdot(dual, targets))) @ dual.T
    distances[distances <= 1e-3] = np.inf
    kernel /= distances
    pair_weights *= kernel
    gradients = pair_weights.sum(axis=1, dtype=float)[:, None] * points - pair_weights @ points32
    # The scale is fixed, so project out the component that only rescales all points.
    return points, gradients - points * (np.vdot(points, gradients) / np.vdot(points, points))
