"""The convex combination that minimises the cross-validated loss (Eq. 13)."""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from betasets._base.arrays import Floats, Ints
from betasets.ensemble.losses import Objective
from betasets.workers import relay_warning

_BLOCK_CELLS = 2**15
_GAP_TOLERANCE = 1e-4
_MIN_COEFFICIENT = 1e-8
# Rows that are all classified correctly would drive the temperature to zero.
_MAX_COEFFICIENT = 20.0


def solve_weights(
    scores: Floats,
    class_codes: Ints,
    loss: Objective,
    row_weights: Floats | None = None,
    ridge: float = 0.0,
) -> Floats:
    """Find the combination of M learners that minimises the mean loss, by SLSQP.

    Parameters
    ----------
    scores : ndarray of shape (M, n, K)
        The learners' probabilities after the loss's link.
    class_codes : ndarray of shape (n,)
        Each row's true column.
    loss : Loss
        The loss, such as an item of `LOSSES`.
    row_weights : ndarray of shape (n,), default=None
        The weights of the mean.
    ridge : float, default=0
        The penalty on the sum of the squared coefficients.

    Returns
    -------
    ndarray of shape (M,)
        Non-negative coefficients, which sum to one unless the loss has a temperature.
    """
    n_learners = len(scores)
    weights = np.ones(len(class_codes)) if row_weights is None else row_weights
    weights = weights / weights.sum()

    def compute_objective(coefficients: Floats, scale: float = 1.0) -> tuple[float, Floats]:
        value, gradient = ridge * float(coefficients @ coefficients), 2 * ridge * coefficients
        for rows, losses, row_gradients in _iter_blocks(scores, class_codes, loss, coefficients):
            value += weights[rows] @ losses
            row_gradients *= weights[rows, None]
            gradient += scores[:, rows].reshape(n_learners, -1) @ row_gradients.ravel()
        return value / scale, gradient / scale

    sum_to_one = {"type": "eq", "fun": lambda w: w.sum() - 1, "jac": np.ones_like}
    upper, constraints = (_MAX_COEFFICIENT, []) if loss.has_temperature else (1.0, [sum_to_one])
    solver = {"method": "SLSQP", "options": {"ftol": 1e-13, "maxiter": 300}}
    domain = {"bounds": [(0, upper)] * n_learners, "constraints": constraints}
    coefficients = np.full(n_learners, 1 / n_learners)
    scale = max(abs(compute_objective(coefficients)[0]), 1e-3)
    # A restart discards SLSQP's curvature estimate, which is what makes it stall.
    for _ in range(4):
        result = minimize(compute_objective, coefficients, (scale,), jac=True, **solver, **domain)
        coefficients = np.where(result.x > _MIN_COEFFICIENT, result.x, 0)
        if not loss.has_temperature:
            coefficients /= coefficients.sum()
        gap = _compute_kkt_gap(coefficients, compute_objective(coefficients, scale)[1], loss, upper)
        if gap <= _GAP_TOLERANCE:
            break
    else:
        message = f"The weights did not converge ({result.message}; relative gap {gap:.1g})."
        relay_warning(message, ConvergenceWarning)
    # With no useful learner, every score ties, but the weights must still be defined.
    return coefficients if coefficients.any() else np.full(n_learners, _MIN_COEFFICIENT)


def compute_row_losses(scores: Floats, codes: Ints, loss: Objective, weights: Floats) -> Floats:
    """Return the (n,) losses of the combination of (M, n, K) scores with (M,) `weights`."""
    return np.concatenate([losses for _, losses, _ in _iter_blocks(scores, codes, loss, weights)])


def _iter_blocks(
    scores: Floats, class_codes: Ints, loss: Objective, coefficients: Floats
) -> Iterator[tuple[slice, Floats, Floats]]:
    """Yield the combination's losses and gradient by block of rows, to bound the memory."""
    n_learners, n_rows, n_classes = scores.shape
    step = max(_BLOCK_CELLS // n_classes, 1)
    for start in range(0, n_rows, step):
        rows = slice(start, start + step)
        combined = coefficients @ scores[:, rows].reshape(n_learners, -1)
        yield rows, *loss.compute_loss_gradient(combined.reshape(-1, n_classes), class_codes[rows])


def _compute_kkt_gap(weights: Floats, gradient: Floats, loss: Objective, upper: float) -> float:
    """Return the optimality gap: zero exactly where the Karush-Kuhn-Tucker conditions hold."""
    if loss.has_temperature:
        return float(np.abs(weights - np.clip(weights - gradient, 0, upper)).max())
    return float(gradient @ weights - gradient.min())
