"""Paired tests for repeated splits, which share rows and so are not independent."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats

from betasets._base.arrays import Floats
from betasets.evaluation.statistics.p_values import adjust_holm, compute_t_p_value

SIGNIFICANCE_LEVEL = 0.05


def run_paired_tests(
    runs: pd.DataFrame, pairs: Sequence[tuple[str, str]], counts: Sequence[float]
) -> pd.DataFrame:
    """Test the first method's risk minus the second's, for each pair at each size.

    `counts` are the numbers of training, unlabeled and test rows in a split. `wins` and `losses`
    count the repetitions in which the first risk is lower and higher. The 95% intervals are
    unadjusted; `p_holm` is adjusted over all rows of the result.
    """
    risks = runs.pivot(index=["size", "repetition"], columns="method", values="risk")
    rows = []
    for size, size_risks in risks.groupby("size"):
        for first, second in pairs:
            differences = (size_risks[first] - size_risks[second]).dropna().to_numpy()
            outcomes = len(differences), (differences < 0).sum(), (differences > 0).sum()
            rows.append((size, first, second, *outcomes, *run_corrected_test(differences, counts)))
    columns = ["size", "first", "second", "repetitions", "wins", "losses"]
    tests = pd.DataFrame(rows, columns=[*columns, "difference", "low", "high", "p_value"])
    return tests.assign(p_holm=adjust_holm(tests["p_value"].to_numpy(dtype=float)))


def run_corrected_test(differences: Floats, counts: Sequence[float]) -> tuple[float, ...]:
    """Return the mean of paired differences, its 95% bounds and its two-sided p-value.

    This is Nadeau and Bengio's (2003) corrected t-test, which suits a stable learner. For an
    unstable one, a row contributes both as a test row and as a training row, so the correction
    grows toward double as the training part exceeds half of the rows.

    >>> mean, low, high, p = run_corrected_test(np.array([0.02, 0.04, 0.03]), (100, 20, 30))
    >>> print(f"{mean:.3f} ({low:.3f} to {high:.3f}), p = {p:.2f}")
    0.030 (-0.005 to 0.065), p = 0.07
    """
    repetitions = len(differences)
    mean = float(differences.mean()) if repetitions else np.nan
    if repetitions < 2:
        return mean, np.nan, np.nan, np.nan
    n_train, n_unlabeled, n_test = counts
    variance = float(differences.var(ddof=1))
    if np.ptp(differences) < 1e-12:
        # Risks are discrete, so a few repetitions can agree by chance. Use the smallest binomial
        # variance that such a difference can have.
        variance = abs(mean) * (1 - abs(mean)) / n_test
    overlap = n_test / (n_train + n_unlabeled) * max(1, 2 * n_train / sum(counts))
    variance *= 1 / repetitions + overlap
    if variance == 0:
        return mean, mean, mean, float(mean == 0)
    margin = stats.t.isf(SIGNIFICANCE_LEVEL / 2, repetitions - 1) * np.sqrt(variance)
    return mean, mean - margin, mean + margin, compute_t_p_value(mean, variance, repetitions - 1)
