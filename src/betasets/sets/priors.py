"""Class priors, given or estimated, and the cost of missing each class.

Under label shift, the new probabilities are proportional to the old ones times r, the ratios of
the new class prior to the old. The standard EM estimate of r mistakes miscalibration for a shift.
Here log r has a normal prior whose scale, possibly zero, maximises the marginal likelihood.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats

MAX_ESTIMATED_CLASSES = 2000
_PRIOR_SCALES = (0.1, 0.25, 0.5, 1, 2, 4)
# In favour of no shift: a wrong correction costs more than a small shift left uncorrected.
_NULL_LOG_ODDS = 2.0
_COST_EXPONENTS = {"balanced": 1.0, "sqrt": 0.5}
_EPSILON = 1e-300
# Maps log r and an intercept to the log-likelihood, its gradient and the Fisher information.
type _Likelihood = Callable[[Floats], tuple[float, Floats, Floats]]


@dataclass(frozen=True)
class ClassFactors:
    """What a rule knows and applies per class.

    Attributes
    ----------
    shares : ndarray of shape (K,) or None
        The class prior that the sets are calibrated for.
    ratios : ndarray of shape (K,) or None
        The ratios of `shares` to the source prior, by which probabilities are corrected.
    costs : ndarray of shape (K,) or None
        The cost of missing each class, by which the corrected probabilities are multiplied.
    """

    shares: Floats | None = None
    ratios: Floats | None = None
    costs: Floats | None = None

    @property
    def is_corrected(self) -> bool:
        """Whether the calibration was given `class_shares`."""
        return self.ratios is not None

    @property
    def has_shift(self) -> bool:
        """Whether `class_shares` differs from the source prior."""
        return self.ratios is not None and bool((self.ratios != 1).any())


@dataclass(frozen=True)
class SourcePrior:
    """The class prior that a model's probabilities were learned under.

    Attributes
    ----------
    shares : ndarray of shape (K,)
        The prior, which sums to 1.
    n_rows : int or None
        The number of rows that `shares` was counted on, if known.
    probabilities : ndarray of shape (n, K) or None
        The model's probabilities for held-out rows of that population, which show its
        miscalibration in the absence of a shift.
    """

    shares: Floats
    n_rows: int | None = None
    probabilities: Floats | None = None

    @classmethod
    def from_shares(cls, shares: ArrayLike | None, held_out: Floats | None, n_classes: int) -> Self:
        """Validate and normalise `shares`, which default to the mean `held_out` probabilities."""
        if held_out is not None and held_out.shape[1] != n_classes:
            raise ValueError(f"old_scores has {held_out.shape[1]} columns; expected {n_classes}.")
        if shares is None and held_out is not None:
            shares = held_out.mean(axis=0)
        validated = _validate_class_values("old_shares", shares, n_classes)
        return cls(validated / validated.sum(), None, held_out)


def compute_class_costs(
    class_weight: ArrayLike | None, shares: Floats | None, n_classes: int
) -> Floats | None:
    """Resolve `class_weight`. Thresholding cost·probability minimises the mean cost of misses."""
    if class_weight is None:
        return None
    if not isinstance(class_weight, str):
        return _validate_class_values("class_weight", class_weight, n_classes)
    if class_weight not in _COST_EXPONENTS:
        raise ValueError(f"{class_weight=} is invalid: expected 'balanced', 'sqrt' or class costs.")
    if shares is None:
        raise ValueError(f"{class_weight=} needs a class prior: calibrate on all rows at once.")
    return np.where(shares > 0, n_classes * shares, np.inf) ** -_COST_EXPONENTS[class_weight]


def resolve_prior(
    class_shares: Any, probabilities: Floats, source: SourcePrior | None, weights: Floats | None
) -> tuple[Floats, Floats | None]:
    """Return the class prior of the rows of `probabilities`, and its ratios to `source`."""
    if class_shares is None:
        return np.average(probabilities, axis=0, weights=weights), None
    if source is None:
        raise ValueError(
            "class_shares needs the training class prior. Pass old_shares, old_rows or old_scores."
        )
    if not isinstance(class_shares, str):
        shares = _validate_class_values("class_shares", class_shares, len(source.shares))
        shares = shares / shares.sum()
        return shares, shares / np.where(source.shares > 0, source.shares, np.inf)
    if class_shares != "estimate":
        raise ValueError(f"{class_shares=} is invalid: expected 'estimate' or one share per class.")
    ratios = estimate_prior_ratios(probabilities, source, weights)
    return source.shares * ratios, ratios


def _validate_class_values(name: str, values: ArrayLike | None, n_classes: int) -> Floats:
    """Convert a sequence, or a mapping by column index, to (K,) non-negative floats."""
    if isinstance(values, Mapping):
        if not set(values) <= set(range(n_classes)):
            raise ValueError(f"{name} has keys {list(values)}; expected 0 to {n_classes - 1}.")
        default = 1.0 if name == "class_weight" else np.nan
        values = [values.get(column, default) for column in range(n_classes)]
    array = np.asarray(values, dtype=np.float64)
    if array.shape != (n_classes,) or not (array >= 0).all() or not 0 < array.sum() < np.inf:
        raise ValueError(
            f"{name}={array} is invalid: expected a finite, non-negative number for each of the "
            f"{n_classes} classes, and a positive sum."
        )
    return array


def apply_prior_ratios(probabilities: Floats, ratios: Floats) -> Floats:
    """Return the (n, K) probabilities after the class prior is multiplied by (K,) `ratios`."""
    corrected = probabilities * ratios
    corrected /= np.maximum(corrected.sum(axis=1, keepdims=True), _EPSILON)
    return corrected


def estimate_prior_ratios(
    probabilities: Floats, source: SourcePrior, weights: Floats | None = None
) -> Floats:
    """Estimate the (K,) ratios of the class prior of (N, K) `probabilities` to that of `source`.

    Every ratio is exactly 1 if the rows show no shift.

    >>> rng = np.random.default_rng(0)
    >>> def draw_probabilities(share):
    ...     x = rng.normal(size=3000) + 2 * (rng.random(3000) < share) - 1
    ...     return np.column_stack([np.exp(-x), np.exp(x)]) / (2 * np.cosh(x))[:, None]
    >>> source = SourcePrior(np.array([0.5, 0.5]), probabilities=draw_probabilities(0.5))
    >>> estimate_prior_ratios(draw_probabilities(0.5), source)
    array([1., 1.])
    >>> estimate_prior_ratios(draw_probabilities(0.75), source).round(1)
    array([0.5, 1.5])
    """
    n_rows, n_classes = probabilities.shape
    if n_classes > MAX_ESTIMATED_CLASSES:
        raise ValueError(
            f"class_shares='estimate' needs {n_classes=} <= {MAX_ESTIMATED_CLASSES}. Pass shares."
        )
    # Weights are scaled to sum to Kish's effective sample size.
    counts = np.ones(n_rows) if weights is None else weights * weights.sum() / (weights @ weights)
    if source.probabilities is None:
        likelihood = _build_one_sample_likelihood(probabilities, counts, source)
    else:
        likelihood = _build_two_sample_likelihood(probabilities, counts, source.probabilities)
    point = best_point = np.zeros(n_classes + 1)
    value, _, information = likelihood(point)
    best_evidence = value - np.log(information[-1, -1]) / 2 + _NULL_LOG_ODDS
    for scale in _PRIOR_SCALES:
        precision = np.r_[np.full(n_classes, 1 / scale**2), 0]
        point, value, information = _find_posterior_mode(likelihood, precision, point)
        # Laplace's approximation of the log marginal likelihood.
        evidence = value - n_classes * np.log(scale) - np.linalg.slogdet(information)[1] / 2
        if evidence > best_evidence:
            best_evidence, best_point = evidence, point
    ratios: Floats = np.exp(best_point[:-1])
    return ratios / (source.shares @ ratios) if best_point.any() else ratios


def _build_two_sample_likelihood(new: Floats, counts: Floats, old: Floats) -> _Likelihood:
    """Model each row's sample as logit P(new | x) = c + log Σ_k p_k(x)·r_k."""
    pooled = np.concatenate([new, old], dtype=np.float64)
    is_new, counts = np.arange(len(pooled)) < len(new), np.r_[counts, np.ones(len(old))]
    log_odds = np.log(counts[is_new].sum() / len(old))

    def compute_likelihood(point: Floats) -> tuple[float, Floats, Floats]:
        ratios = np.exp(point[:-1])
        logits = log_odds + point[-1] + np.log(np.maximum(pooled @ ratios, _EPSILON))
        jacobian = np.column_stack([apply_prior_ratios(pooled, ratios), np.ones(len(pooled))])
        log_p_new = -np.logaddexp(0, -logits)
        p_new = np.exp(log_p_new)
        value = float(counts @ np.where(is_new, log_p_new, log_p_new - logits))
        gradient = (counts * (is_new - p_new)) @ jacobian
        return value, gradient, (jacobian.T * (counts * p_new * (1 - p_new))) @ jacobian

    return compute_likelihood


def _build_one_sample_likelihood(new: Floats, counts: Floats, source: SourcePrior) -> _Likelihood:
    """Take the two-sample model's limit for infinitely many old rows with mean `source.shares`."""
    if source.n_rows is not None:
        # Allow for the sampling error of the source prior.
        counts = counts * source.n_rows / (source.n_rows + counts.sum())

    def compute_likelihood(point: Floats) -> tuple[float, Floats, Floats]:
        ratios = np.exp(point[:-1])
        ratios /= source.shares @ ratios
        jacobian = apply_prior_ratios(new, ratios) - source.shares * ratios
        information = np.eye(len(point))  # The intercept is unused.
        information[:-1, :-1] = (jacobian.T * counts) @ jacobian
        value = counts @ np.log(np.maximum(new @ ratios, _EPSILON))
        return float(value), np.r_[counts @ jacobian, 0], information

    return compute_likelihood


def _find_posterior_mode(
    likelihood: _Likelihood, precision: Floats, point: Floats
) -> tuple[Floats, float, Floats]:
    """Return the mode, its log posterior and its information, by Fisher scoring from `point`."""

    def compute_posterior(x: Floats) -> tuple[float, Floats, Floats]:
        value, gradient, information = likelihood(x)
        penalty = precision * x
        return value - float(penalty @ x) / 2, gradient - penalty, information + np.diag(precision)

    value, gradient, information = compute_posterior(point)
    for _ in range(100):
        step = np.linalg.solve(information, gradient)
        step /= max(np.abs(step).max() / 2, 1)
        while gradient @ step > 1e-4 and (trial := compute_posterior(point + step))[0] < value:
            step /= 2
        if gradient @ step <= 1e-4:
            break
        point, (value, gradient, information) = point + step, trial
    return point, value, information
