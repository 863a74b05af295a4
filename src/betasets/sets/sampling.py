"""The sampling design of the calibration rows, and the precision that it gives the mean size."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.arrays import Floats, Ints, validate_row_values
from betasets._base.weighted_sums import WeightedSums
from betasets.errors import CalibrationWarning, emit_warning

_MAX_RELATIVE_MARGIN = 0.1


def split_rows(by: ArrayLike | None, n_rows: int, name: str = "by") -> dict[Any, Ints | slice]:
    """Map each value of the parameter `name` to its row indices. None gives one subgroup."""
    if by is None:
        return {None: slice(None)}
    rows_by_value: dict[Any, list[int]] = {}
    for row, value in enumerate(validate_row_values(name, by, n_rows).tolist()):
        rows_by_value.setdefault(value, []).append(row)
    for value, rows in rows_by_value.items():
        # Neither NaN nor pandas.NA equals itself.
        if value is None or (value == value) is not True:
            raise ValueError(f"{name} is missing in row {rows[0]}.")
    return {value: np.array(rows) for value, rows in rows_by_value.items()}


def select_weights(weights: Floats | None, rows: Ints | slice, subgroup: object) -> Floats | None:
    """Return the weights of a subgroup's `rows`, of which one must be positive."""
    if weights is not None and not weights[rows].any():
        raise ValueError(f"Every sample_weight in subgroup {subgroup!r} is zero.")
    return None if weights is None else weights[rows]


def encode_groups(groups: ArrayLike, n_rows: int) -> Ints:
    """Number the groups from 0, in order of first appearance."""
    codes = np.empty(n_rows, dtype=np.intp)
    for code, rows in enumerate(split_rows(groups, n_rows, "groups").values()):
        codes[rows] = code
    return codes


def warn_if_imprecise(
    size: float, n_labels: Ints, weights: Floats, groups: Ints | None, subgroup: object
) -> None:
    """Warn if the calibration rows' mean size misses `size`, or has a wide 95% interval."""
    rows = "calibration rows" if subgroup is None else f"calibration rows in subgroup {subgroup!r}"
    mean_size = float(np.average(n_labels, weights=weights))
    granularity = float(weights.max() / weights.sum())
    if abs(mean_size - size) > max(granularity * (1 + 1e-9), 0.01 * size):
        emit_warning(
            f"The {rows} repeat so often that {size=:g} is unattainable; expected_size_ is "
            f"{mean_size:.3g}. If rows with equal scores differ, pass SizeCalibrator row_keys=.",
            CalibrationWarning,
        )
    sums = WeightedSums.from_values(n_labels, weights, groups)[0]
    standard_error, max_margin = np.sqrt(sums.padded_variance), _MAX_RELATIVE_MARGIN * size
    # From 30 degrees of freedom on, the quantile is below 2.05: a precise size needs no SciPy.
    if sums.degrees_of_freedom >= 30 and 2.05 * standard_error <= max_margin:
        return
    from scipy.special import stdtrit

    if (margin := stdtrit(sums.degrees_of_freedom, 0.975) * standard_error) > max_margin:
        detail = f": the 95% margin of error is ±{margin:.2g}" if np.isfinite(margin) else ""
        emit_warning(
            f"{len(n_labels)} {rows} are too few to keep the mean size within 10% of "
            f"{size=:g}{detail}. Calibrate on more unlabeled rows.",
            CalibrationWarning,
        )
