"""The risk as a function of the target size β, and the choice of β from it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from betasets._base import hooks
from betasets._base.arrays import Floats, validate_fraction
from betasets._base.weighted_sums import WeightedSums
from betasets.evaluation.statistics import intervals
from betasets.evaluation.statistics.intervals import Bounds, Interval, compute_rate_bounds
from betasets.evaluation.statistics.sampling_design import SamplingDesign

# β must be positive.
_MIN_SIZE = 0.01
# Less than the step by which an entry size can exceed min_size.
_TOLERANCE = 1e-14


@dataclass(frozen=True)
class Choice:
    """The smallest β that meets a target risk on the evaluated rows.

    Attributes
    ----------
    target_risk : float
        The target.
    size : float or None
        The smallest β whose measured risk is at most `target_risk`. On new rows, its risk is
        about as likely to be above the target as below.
    risk_interval : Interval or None
        The risk at `size`, adjusted for the selection of `size`.
    safe_size : float or None
        The smallest β whose true risk is at most `target_risk` with one-sided `confidence`.
        None if the rows cannot establish that for any β.
    confidence : float
        The level of `risk_interval` and of `safe_size`.
    n_rows : int
        The number of evaluated rows.
    largest_size : float
        The largest β that was considered.
    """

    target_risk: float
    size: float | None
    risk_interval: Interval | None
    safe_size: float | None
    confidence: float
    n_rows: int
    largest_size: float

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON-serializable values."""
        return asdict(self)

    def __str__(self) -> str:
        return str(hooks.build_page(self).findings[0])


@dataclass(frozen=True, eq=False)
class RiskCurve:
    """The risk at every β, as a step function.

    Attributes
    ----------
    sizes : ndarray of shape (n_steps,)
        The values of β at which the risk decreases, in ascending order.
    largest_size : float
        The end of the curve: K, `max_size`, or the largest size that the calibration retained.
    confidence : float
        The level of the intervals and of the band.
    kind : {"size", "top", "preview"}
        "size" for the model's β-sets, and "top" for top-β. "preview" is for a rule without β: the
        β-sets of its scores, calibrated on the evaluated rows.
    top : RiskCurve or None
        The curve of top-β on the same rows; None if `kind` is "top".

    Examples
    --------
    >>> from betasets import SizeCalibrator, evaluate
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(5), size=1000)
    >>> curve = evaluate(SizeCalibrator(size=2).fit(scores[:500]), scores[500:], [0] * 500).curve
    >>> curve.at([1, 2, 4])["risk"].round(1).tolist()
    [0.8, 0.6, 0.2]
    """

    sizes: Floats = field(repr=False)
    misses: WeightedSums = field(repr=False)
    largest_size: float
    confidence: float
    kind: Literal["size", "top", "preview"]
    top: RiskCurve | None = field(default=None, repr=False)

    @property
    def risks(self) -> Floats:
        """The risk from each of `sizes` up to the next."""
        return np.asarray(self.misses.mean)

    def at(self, sizes: ArrayLike) -> pd.DataFrame:
        """Tabulate the risk at the given sizes.

        Parameters
        ----------
        sizes : float or array-like of float
            Values of β within the range of the curve.

        Returns
        -------
        DataFrame
            By size: `risk`, and top-β's `top_risk`. `low` and `high` are pointwise bounds, for a
            β fixed in advance. `band_low` and `band_high` are simultaneous bounds, so they also
            hold for a β chosen from the curve.

        Raises
        ------
        ValueError
            If a size is outside the range of the curve.
        """
        sizes = np.atleast_1d(np.asarray(sizes, dtype=float))
        misses = self._get_misses(sizes)
        columns = {"risk": misses.mean}
        columns["low"], columns["high"] = compute_rate_bounds(misses, self.confidence)
        # Exact intervals at one stricter level. The divisor is a heuristic that tests simulate.
        alpha = (1 - self.confidence) / (2 + np.log(self.misses.kish_n_rows[0]) ** 2)
        columns["band_low"], columns["band_high"] = compute_rate_bounds(misses, 1 - alpha, "beta")
        if self.top is not None:
            columns["top_risk"] = self.top._get_misses(sizes).mean
        return pd.DataFrame(columns, index=pd.Index(sizes, name="size"))

    def to_frame(self) -> pd.DataFrame:
        """Return the table of `at` for every step of the curve."""
        return self.at(self.sizes)

    def round_sizes(self, also: float | None = None) -> list[float]:
        """List round values of β, up to the first beyond which the risk is constant.

        Parameters
        ----------
        also : float, default=None
            A further β to include, if it is within the range of the curve.

        Returns
        -------
        list of float
            The sizes, in ascending order.
        """
        decades = 10.0 ** np.arange(np.log10(self.largest_size) + 1)
        sizes = np.r_[1.5, 3, np.outer(decades, [1, 2, 5]).ravel(), self.largest_size]
        sizes = np.unique(sizes[self._is_in_range(sizes)])
        selected = sizes[: np.searchsorted(sizes, max(self.sizes[-1], 2)) + 1].tolist()
        if also is not None and self._is_in_range(also):
            selected.append(also)
        return sorted(set(selected))

    def smallest_size(self, target_risk: float) -> Choice:
        """Choose the smallest β whose risk on the evaluated rows is at most `target_risk`.

        Parameters
        ----------
        target_risk : float
            The largest acceptable risk, between 0 and 1.

        Returns
        -------
        Choice
            The chosen β, with the interval of its risk.

        Raises
        ------
        ValueError
            If the rule has no β.
        """
        target = validate_fraction("target_risk", target_risk)
        if self.kind == "preview":
            raise ValueError(f'target_risk={target} requires a rule with a size, such as "size".')
        steps = np.flatnonzero(self.risks <= target + _TOLERANCE)
        size = interval = safe_size = None
        if len(steps):
            size = float(self.sizes[steps[0]])
            interval = _compute_selection_interval(self.misses[steps[0]], target, self.confidence)
            # A fixed-sequence test, from the largest β down, needs no multiplicity adjustment.
            two_sided_level = max(2 * self.confidence - 1, 0)
            upper = compute_rate_bounds(self.misses[steps], two_sided_level, "beta")[1]
            safe_steps = steps[np.maximum.accumulate(upper[::-1])[::-1] <= target]
            safe_size = float(self.sizes[safe_steps[0]]) if len(safe_steps) else None
        n_rows = int(self.misses.row_count[0])
        return Choice(target, size, interval, safe_size, self.confidence, n_rows, self.largest_size)

    def _is_in_range(self, sizes: Floats | float) -> Any:
        return (sizes >= self.sizes[0]) & (sizes <= self.largest_size)

    def _get_misses(self, sizes: Floats) -> WeightedSums:
        if len(invalid := sizes[~self._is_in_range(sizes)]):
            expected = f"{self.sizes[0]:g} <= size <= {self.largest_size:g}"
            raise ValueError(f"size={invalid[0]:g} is outside the curve: expected {expected}.")
        return self.misses[np.searchsorted(self.sizes, sizes * (1 + _TOLERANCE), side="right") - 1]


def compute_steps(
    entry_sizes: Floats, design: SamplingDesign, limits: Bounds
) -> tuple[Floats, WeightedSums, float]:
    """Return a curve's `sizes`, `misses` and `largest_size`, from the true labels' entry sizes."""
    smallest, largest = max(limits[0], _MIN_SIZE), float(limits[1])
    is_step = (entry_sizes > smallest) & (entry_sizes <= largest)
    sizes = np.unique(np.r_[smallest, entry_sizes[is_step]])
    # As β decreases, rows become misses one at a time, so each sum is a prefix sum.
    order = np.argsort(-entry_sizes, kind="stable")
    n_missed = np.searchsorted(-entry_sizes[order], -sizes, side="left")
    n_rows = np.full(len(sizes), len(order))
    weights = np.ones(len(order)) if design.weights is None else design.weights[order]
    unit_weights = unit_misses = weights
    if design.groups is not None:
        by_unit = pd.Series(weights).groupby(design.groups[order])
        unit_weights, unit_misses = by_unit.transform("sum").to_numpy(), by_unit.cumsum().to_numpy()

    def sum_prefixes(terms: Floats, lengths: Any) -> Any:
        return np.cumulative_sum(terms, include_initial=True)[lengths]

    misses = WeightedSums(
        row_count=n_rows,
        weight_sum=sum_prefixes(weights, n_rows),
        value_sum=sum_prefixes(weights, n_missed),
        squared_value_sum=sum_prefixes(weights, n_missed),
        squared_weight_sum=sum_prefixes(weights * weights, n_rows),
        unit_weight_squares=sum_prefixes(weights * unit_weights, n_rows),
        unit_cross_products=sum_prefixes(weights * unit_weights, n_missed),
        unit_value_squares=sum_prefixes(weights * (2 * unit_misses - weights), n_missed),
        intraclass_correlation=design.estimate_correlation(entry_sizes),
    )
    return sizes, misses, largest


def _compute_selection_interval(misses: WeightedSums, target: float, confidence: float) -> Interval:
    """Bound the risk at the chosen β, an order statistic whose true risk is beta-distributed."""
    n_trials = intervals.count_effective_trials(misses, confidence)
    # Ties can leave fewer misses than the target allows; the upper bound counts those allowed.
    allowed_rate = np.maximum(np.floor(target * n_trials + 1e-6) / n_trials, misses.mean)
    low = intervals.compute_binomial_bounds(misses.mean, n_trials, confidence, "beta")[0]
    high = intervals.compute_binomial_bounds(allowed_rate, n_trials, confidence, "beta")[1]
    return Interval.from_bounds(misses.mean, (low, high))
