"""P-values, and their adjustment for multiple tests."""

from typing import Any

import numpy as np
from scipy import special

from betasets._base.arrays import Floats


def compute_t_p_value(mean: Any, variance: Any, df: Any) -> Any:
    """Return the two-sided p-value of a t-test that the true mean is zero."""
    return 2 * special.stdtr(df, -np.abs(mean) / np.sqrt(variance))


def adjust_holm(p_values: Floats) -> Floats:
    """Apply Holm's adjustment. A NaN stays NaN, and does not count as a test.

    >>> adjust_holm(np.array([0.01, np.nan, 0.04])).tolist()
    [0.02, nan, 0.04]
    """
    from statsmodels.stats.multitest import multipletests

    adjusted, is_defined = p_values.copy(), ~np.isnan(p_values)
    adjusted[is_defined] = multipletests(p_values[is_defined], method="holm")[1]
    return adjusted
