"""Distances, scatter matrices and whitening, on plain arrays."""

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.sparse import csr_array

from betasets._base.arrays import Floats, Ints

# Below this, a variance of standardised data is rounding error.
MIN_VARIANCE = 1e-12


def compute_sq_distances(X: Floats, Y: Floats) -> Floats:
    """Return the (..., n, m) squared distances between X (..., n, p) and Y (..., m, p)."""
    distances: Floats = (-2 * X) @ np.swapaxes(Y, -1, -2)
    distances += np.vecdot(X, X)[..., :, None]
    distances += np.vecdot(Y, Y)[..., None, :]
    return np.maximum(distances, 0, out=distances)


def find_neighbours(X: Floats, Y: Floats, k: int) -> Ints:
    """Return the indices (n, min(k, m)) of the rows of Y (m, p) nearest to each row of X."""
    if k >= len(Y):
        return np.broadcast_to(np.arange(len(Y)), (len(X), len(Y)))
    # Break ties by index, since rounding errors depend on the batch.
    offsets = np.vecdot(Y, Y) + np.linspace(0, 1e-7, len(Y))
    sort_keys = (-2 * X) @ Y.T
    sort_keys += offsets
    return np.argpartition(sort_keys, k - 1, axis=1)[:, :k]


def compute_class_means(X: Floats, codes: Ints, weights: Floats | None = None) -> Floats:
    """Return the (K, p) weighted means; zero for a class without rows."""
    weights = np.ones(len(X)) if weights is None else weights
    totals = np.bincount(codes, weights)
    sums = csr_array((weights, (codes, np.arange(len(X))))) @ X
    return np.asarray(sums / np.where(totals > 0, totals, 1)[:, None])


def compute_within_scatter(X: Floats, codes: Ints) -> Floats:
    """Return the (p, p) pooled within-class covariance."""
    residuals = X - compute_class_means(X, codes)[codes]
    return np.asarray(residuals.T @ residuals / len(X))


def compute_whitening(scatter: Floats, shrinkage: float) -> Floats:
    """Return the (p, p) map that whitens `scatter` plus `shrinkage` times its mean variance."""
    variances, axes = np.linalg.eigh(scatter)
    relative_variances = np.maximum(variances, 0) / max(variances.mean(), MIN_VARIANCE)
    return np.asarray(axes / np.sqrt(relative_variances + shrinkage))


def split_by_class(points: Floats, codes: Ints) -> list[Floats]:
    """Return the rows of each class, in the order of the codes."""
    return np.split(points[np.argsort(codes, kind="stable")], np.cumsum(np.bincount(codes))[:-1])


def normalize_map(linear_map: Floats, scatter: Floats) -> Floats:
    """Rescale `linear_map` so that it maps `scatter` to a total variance of 1."""
    return np.asarray(linear_map / np.sqrt(max(np.vdot(linear_map, scatter @ linear_map), 1e-4)))


def invert_with_ridge(kernel: Floats, ridge: float | Floats) -> Floats:
    """Return (kernel + ridge·I)⁻¹ by Cholesky, in a third of the time of a general inverse."""
    potrf, potri = get_lapack_funcs(("potrf", "potri"), (kernel,))
    matrix = kernel.copy()
    matrix.flat[:: len(matrix) + 1] += ridge
    factor, info = potrf(matrix.T, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError(f"The kernel matrix is not positive definite (potrf {info=}).")
    upper, _ = potri(factor, overwrite_c=True)
    inverse: Floats = upper + upper.T
    inverse.flat[:: len(inverse) + 1] /= 2
    return inverse


def sample_indices(n_rows: int, max_rows: int, rng: np.random.RandomState) -> Ints:
    """Return all row indices, or `max_rows` random ones if there are more."""
    return np.arange(n_rows) if n_rows <= max_rows else rng.permutation(n_rows)[:max_rows]
