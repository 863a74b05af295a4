"""The precision of a calibrated mean size, and the sample size for a given precision."""

from bisect import bisect_left
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np

from betasets._base.arrays import validate_fraction
from betasets._base.weighted_sums import WeightedSums
from betasets.evaluation.inspection import SetModel, get_calibrated_rule
from betasets.evaluation.statistics import sampling_design
from betasets.evaluation.statistics.intervals import Interval, compute_t_quantile
from betasets.evaluation.statistics.sampling_design import SamplingDesign, encode_subgroups
from betasets.sets import Rule

_MAX_ROWS = 10**15


@dataclass(frozen=True)
class CalibratedSize:
    """The sums of the set sizes of a rule's calibration rows, at β = `size`.

    `limits` bound a set's size at this β, and `widest_limits` at any β.
    """

    size: float
    design: SamplingDesign
    overall: WeightedSums
    by_subgroup: sampling_design.SubgroupSums | None
    limits: tuple[int, int]
    widest_limits: tuple[int, int]

    @classmethod
    def from_rule(cls, rule: Rule, size: float | None) -> Self | None:
        """Return None for a rule that calibrates no mean size."""
        rows, n_classes = rule.get_calibration_sizes(size), rule.n_classes
        if rows is None or n_classes is None or (size := rule.resolve_size(size)) is None:
            return None
        subgroups = None if rows.by is None else encode_subgroups(rows.by, len(rows.by))
        design = SamplingDesign(len(rows.n_labels), rows.weights, rows.groups, subgroups)
        sums = design.sum_values(rows.n_labels), design.sum_by_subgroup(rows.n_labels)
        limits = rule.get_size_limits(n_classes, size)
        return cls(size, design, *sums, limits, rule.get_size_limits(n_classes))

    def get_sums(self, subgroup: Hashable) -> WeightedSums:
        """Return the sums of one subgroup, or of all rows if `subgroup` is None."""
        if subgroup is None:
            return self.overall
        if self.by_subgroup is None or subgroup not in self.by_subgroup[1]:
            raise ValueError(f"subgroup={subgroup!r} is not a subgroup of the calibration.")
        sums, names = self.by_subgroup
        return sums[names.get_loc(subgroup)]


def require_calibrated_size(model: SetModel, size: float | None, caller: str) -> CalibratedSize:
    """Return the model's `CalibratedSize`, or raise a ValueError that names `caller`."""
    rule = get_calibrated_rule(model)
    if calibrated := CalibratedSize.from_rule(rule, size):
        return calibrated
    raise ValueError(
        f"{caller} requires a calibrated mean size, but rule={rule.name!r} has none. "
        'Use rule="size" or rule="interval".'
    )


def size_interval(
    model: SetModel,
    size: float | None = None,
    *,
    subgroup: Hashable = None,
    confidence: float = 0.95,
) -> Interval:
    """Estimate the mean size on new rows from the distribution of the calibration rows.

    It uses the calibration alone, and needs no further data.

    Parameters
    ----------
    model : BetaSetClassifier or SizeCalibrator
        A calibrated model.
    size : float, default=None
        The target mean size β. None means the model's.
    subgroup : hashable, default=None
        A subgroup of a calibration by subgroup. None means all calibration rows.
    confidence : float, default=0.95
        The level of the interval.

    Returns
    -------
    Interval
        The mean size, with its confidence interval.

    Raises
    ------
    ValueError
        If the rule calibrates no mean size, or the calibration lacks `subgroup`.

    Examples
    --------
    >>> from betasets import SizeCalibrator
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(10), size=400)
    >>> interval = size_interval(SizeCalibrator(size=2).fit(scores))
    >>> interval.estimate, round(interval.margin, 2)
    (2.0, 0.07)
    """
    calibrated = require_calibrated_size(model, size, "size_interval")
    validate_fraction("confidence", confidence)
    return Interval.from_mean(calibrated.get_sums(subgroup), confidence, calibrated.limits)


def rows_needed(
    model: SetModel,
    margin: float,
    size: float | None = None,
    *,
    subgroup: Hashable = None,
    confidence: float = 0.95,
) -> int:
    """Compute the number of calibration rows that holds the mean size within ±`margin`.

    The current calibration is the pilot study: new rows are assumed to have its variance, and
    similar weights and groups.

    Parameters
    ----------
    model : BetaSetClassifier or SizeCalibrator
        A calibrated model.
    margin : float
        The half-width of the interval, in labels.
    size : float, default=None
        The target mean size β. None means the model's.
    subgroup : hashable, default=None
        A subgroup of a calibration by subgroup. None means all calibration rows.
    confidence : float, default=0.95
        The level of the interval.

    Returns
    -------
    int
        The total number of unlabeled rows, those of the current calibration included.

    Raises
    ------
    ValueError
        If the rule calibrates no mean size, the calibration has a single row or group, or
        `margin` is not positive or is unattainably small.

    Examples
    --------
    >>> from betasets import SizeCalibrator
    >>> scores = np.random.default_rng(0).dirichlet(np.ones(10), size=400)
    >>> 4000 < rows_needed(SizeCalibrator(size=2).fit(scores), margin=0.02) < 6000
    True
    """
    if not 0 < margin < np.inf:
        raise ValueError(f"margin={margin!r} is invalid: expected a positive number of labels.")
    validate_fraction("confidence", confidence)
    sums = require_calibrated_size(model, size, "rows_needed").get_sums(subgroup)
    if not np.isfinite(sums.variance):
        raise ValueError("model was calibrated on one row or group: expected at least 2.")

    def meets_margin(n_rows: int) -> bool:
        ratio = n_rows / sums.row_count
        variance = sums.variance / ratio + (sums.padded_variance - sums.variance) / ratio**2
        df = sums.kish_n_units * ratio - 1
        return bool(df >= 1 and compute_t_quantile(df, confidence) * np.sqrt(variance) <= margin)

    if not meets_margin(_MAX_ROWS):
        raise ValueError(f"margin={margin:g} is too small: it needs over {_MAX_ROWS:.0e} rows.")
    return bisect_left(range(_MAX_ROWS), True, lo=2, key=meets_margin)
