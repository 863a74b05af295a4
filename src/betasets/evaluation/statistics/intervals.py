"""Confidence intervals for rates and means, computed from their weighted sums."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from betasets._base.arrays import Floats, Ints
from betasets._base.weighted_sums import WeightedSums

# A lower and an upper bound, as scalars or as arrays.
type Bounds = tuple[Any, Any]

_MIN_UNITS_WITH_MISSES = 10


@dataclass(frozen=True)
class Interval:
    """An estimate with its confidence interval. It unpacks as `(low, high)`.

    Attributes
    ----------
    estimate : float
        The point estimate.
    low, high : float
        The bounds of the interval.

    Examples
    --------
    >>> interval = Interval(2.0, 1.75, 2.25)
    >>> low, high = interval
    >>> low, interval.margin, 2.1 in interval
    (1.75, 0.25, True)
    """

    estimate: float
    low: float
    high: float

    @classmethod
    def from_bounds(cls, estimate: Any, bounds: Bounds) -> Self:
        value, low, high = map(float, (estimate, *bounds))
        # Rounding can put a weighted mean just outside its bounds.
        clipped = min(max(value, low), high)
        return cls(clipped if math.isclose(value, clipped) else value, low, high)

    @classmethod
    def from_mean(cls, sums: WeightedSums, confidence: float, limits: Bounds) -> Self:
        return cls.from_bounds(sums.mean, compute_mean_bounds(sums, confidence, limits))

    @classmethod
    def from_rate(cls, sums: WeightedSums, confidence: float) -> Self:
        return cls.from_bounds(sums.mean, compute_rate_bounds(sums, confidence))

    @property
    def margin(self) -> float:
        """The distance from the estimate to the farther bound."""
        return max(self.high - self.estimate, self.estimate - self.low)

    def to_dict(self) -> dict[str, float]:
        """Return the estimate and the bounds by name."""
        return asdict(self)

    def __iter__(self) -> Iterator[float]:
        return iter((self.low, self.high))

    def __getitem__(self, index: int) -> float:
        return (self.low, self.high)[index]

    def __len__(self) -> int:
        return 2

    def __contains__(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)


def compute_t_quantile(df: Any, confidence: float) -> Any:
    """Return the critical value of a two-sided t interval."""
    # scipy.stats is too slow to import for `betasets predict`.
    return special.stdtrit(df, (1 + confidence) / 2)


def compute_t_bounds(mean: Any, variance: Any, df: Any, level: float, limits: Bounds) -> Bounds:
    """Return Student's interval at the confidence `level`, clipped to `limits`."""
    margin = compute_t_quantile(df, level) * np.sqrt(variance)
    return np.clip(mean - margin, *limits), np.clip(mean + margin, *limits)


def compute_mean_bounds(sums: WeightedSums, confidence: float, limits: Bounds) -> Bounds:
    """Return Student's interval for a mean of counts, clipped to `limits`."""
    df = sums.degrees_of_freedom
    return compute_t_bounds(sums.mean, sums.padded_variance, df, confidence, limits)


def compute_rate_bounds(sums: WeightedSums, confidence: float, method: str = "wilson") -> Bounds:
    """Return a binomial interval for a rate, on the effective number of trials."""
    n_trials = count_effective_trials(sums, confidence)
    return compute_binomial_bounds(sums.mean, n_trials, confidence, method)


def compute_binomial_bounds(rate: Any, n_trials: Any, confidence: float, method: str) -> Bounds:
    """Return Wilson's interval for `method="wilson"`, or Clopper and Pearson's for "beta"."""
    from statsmodels.stats.proportion import proportion_confint

    rate = np.clip(rate, 0, 1)
    low, high = proportion_confint(rate * n_trials, n_trials, alpha=1 - confidence, method=method)
    return np.where(rate == 0, 0.0, low), np.where(rate == 1, 1.0, high)


def count_effective_trials(sums: WeightedSums, confidence: float) -> Any:
    """Return the effective sample size, reduced if there are few groups (Korn and Graubard)."""
    if np.array_equal(sums.unit_weight_squares, sums.squared_weight_sum):
        return sums.n_effective
    unit_df = sums.degrees_of_freedom
    row_df = np.maximum(sums.kish_n_rows - 1, unit_df)
    t_ratio = compute_t_quantile(row_df, confidence) / compute_t_quantile(unit_df, confidence)
    bias = unit_df / (unit_df + 1) * (row_df + 1) / row_df
    # Misses in few units estimate the design effect poorly, so a measured correlation caps it.
    has_few_units = sums.value_sum**2 < _MIN_UNITS_WITH_MISSES * sums.unit_value_squares
    is_capped = has_few_units & (sums.intraclass_correlation < 1)
    cap = np.where(is_capped, sums.n_effective_assumed, np.inf)
    n_trials = np.minimum(sums.n_effective, cap) * bias * t_ratio**2
    # With constant values, the worst case is one trial per unit.
    return np.where(sums.row_variance > 1e-12, n_trials, np.maximum(n_trials, sums.kish_n_units))


def balance_weights(class_codes: Ints, weights: Floats | None = None) -> Floats:
    """Return (n,) weights that sum to 1 within each class."""
    weights = np.ones(len(class_codes)) if weights is None else weights
    codes = np.unique_inverse(class_codes).inverse_indices
    return weights / np.where(weights > 0, np.bincount(codes, weights)[codes], 1)


def compute_risk_columns(misses: WeightedSums, confidence: float) -> dict[str, Any]:
    low, high = compute_rate_bounds(misses, confidence)
    return {"risk": misses.mean, "risk_low": low, "risk_high": high}


def compute_size_columns(sizes: WeightedSums, confidence: float, limits: Bounds) -> dict[str, Any]:
    low, high = compute_mean_bounds(sizes, confidence, limits)
    return {"mean_size": sizes.mean, "size_low": low, "size_high": high}
