import numpy as np
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st

from betasets._base.weighted_sums import WeightedSums

rng = np.random.default_rng(0)
VALUES, WEIGHTS, ONES = rng.poisson(3, 120), rng.uniform(0.2, 3, 120), np.ones(120)


def test_variance_matches_statsmodels():
    groups = np.arange(120) // 4
    ols = sm.OLS(VALUES, ONES).fit()
    clustered = sm.OLS(VALUES, ONES).fit(cov_type="cluster", cov_kwds={"groups": groups})
    assert WeightedSums.from_values(VALUES)[0].variance == pytest.approx(ols.bse[0] ** 2)
    grouped = WeightedSums.from_values(VALUES, groups=groups)[0]
    assert grouped.variance == pytest.approx(clustered.bse[0] ** 2)


def test_weighted_variance_matches_corrected_sandwich():
    groups = rng.integers(25, size=120)
    options = {"groups": groups, "use_correction": False}
    fit = sm.WLS(VALUES, ONES, WEIGHTS).fit(cov_type="cluster", cov_kwds=options)
    n_groups = WEIGHTS.sum() ** 2 / (np.bincount(groups, WEIGHTS) ** 2).sum()
    sums = WeightedSums.from_values(VALUES, WEIGHTS, groups)[0]
    assert sums.mean == pytest.approx(fit.params[0])
    assert sums.variance == pytest.approx(fit.bse[0] ** 2 * n_groups / (n_groups - 1))


def test_duplicates_within_group_preserve_variance():
    duplicated = WeightedSums.from_values(np.repeat(VALUES, 5), groups=np.arange(600) // 5)[0]
    expected = WeightedSums.from_values(VALUES)[0]
    assert duplicated.padded_variance == pytest.approx(expected.padded_variance)


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 4), min_size=1, max_size=30))
def test_cells_are_summed_independently(rows):
    values, weights, groups, cells = np.array(rows).T
    by_cell = WeightedSums.from_values(values, weights * 0.5, groups, cells, n_cells=4)
    for cell in set(cells):
        in_cell = cells == cell
        expected = WeightedSums.from_values(
            values[in_cell], weights[in_cell] * 0.5, groups[in_cell]
        )[0]
        assert vars(by_cell[cell]) == pytest.approx(vars(expected))
