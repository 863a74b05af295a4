import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from betasets.evaluation.comparison.paired_tests import run_corrected_test, run_paired_tests
from betasets.evaluation.comparison.repeated_splits import summarize_runs
from betasets.evaluation.statistics.p_values import adjust_holm


def make_runs(**risks):
    return pd.DataFrame(
        {
            "repetition": repetition,
            "size": 2.0,
            "method": method,
            "risk": risk,
            "mean_size": 2.0,
            "single_label_error": 0.5,
        }
        for method, values in risks.items()
        for repetition, risk in enumerate(values)
    )


@pytest.mark.parametrize(
    ("counts", "overlap"), [((200, 100, 223), 223 / 300), ((320, 40, 40), 1.6 * 40 / 360)]
)
def test_corrected_test_rescales_t_statistic(counts, overlap):
    differences = np.random.default_rng(0).normal(0.01, 0.02, 25)
    uncorrected = stats.ttest_1samp(differences, 0)
    inflation = np.sqrt(1 + 25 * overlap)
    mean, low, high, p = run_corrected_test(differences, counts)
    assert p == pytest.approx(2 * stats.t.sf(abs(uncorrected.statistic) / inflation, 24))
    assert high - mean == pytest.approx((uncorrected.confidence_interval().high - mean) * inflation)
    assert mean - low == pytest.approx(high - mean)


def test_constant_differences_use_binomial_variance():
    assert run_corrected_test(np.array([0.03 - 0.02, 0.08 - 0.07]), (100, 50, 100))[3] > 0.3
    assert run_corrected_test(np.zeros(5), (100, 50, 100)) == (0, 0, 0, 1)


@settings(max_examples=8, deadline=None)  # statsmodels collects garbage on every call
@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_matches_definition_and_skips_nan(p_values):
    adjusted = adjust_holm(np.array([np.nan, *p_values]))
    assert np.isnan(adjusted[0])
    steps = [(p, (len(p_values) - rank) * p) for rank, p in enumerate(sorted(p_values))]
    expected = [min(1, max(scaled for p, scaled in steps if p <= limit)) for limit in p_values]
    np.testing.assert_allclose(adjusted[1:], expected)


def test_holm_accepts_only_nan():
    assert np.isnan(adjust_holm(np.full(2, np.nan))).all()


def test_failed_repetition_is_excluded_pairwise():
    runs = make_runs(a=[0.1, 0.2, 0.4], b=[0.2, np.nan, 0.45], c=[np.nan] * 3)
    summary = summarize_runs(runs).set_index("method")
    assert summary["failures"].tolist() == [0, 1, 3]
    assert summary.loc["b", "risk"] == pytest.approx(0.325)
    tests = run_paired_tests(runs, [("a", "b"), ("a", "c")], (100, 50, 50))
    assert tests["repetitions"].tolist() == [2, 0]
    assert tests.loc[0, ["wins", "losses"]].tolist() == [2, 0]
    assert tests.loc[0, "difference"] == pytest.approx(-0.075)
    assert tests.loc[0, "p_holm"] == tests.loc[0, "p_value"]
    assert np.isnan(tests.loc[1, "p_holm"])
