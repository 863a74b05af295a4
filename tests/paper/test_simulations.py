import numpy as np
import pandas as pd
import pytest
from scipy import stats

from betasets import SizeCalibrator
from betasets.ensemble import LOSSES
from betasets.paper import GaussianMixture, log_log_slopes, simulate_oracle_risk
from betasets.paper.simulations import (
    compute_excess_risks,
    compute_expected_loss,
    compute_expected_risk,
    compute_oracle_gap,
    sample_size_errors,
)

MIXTURE = GaussianMixture.draw(5, 3, variance=2, random_state=0)
X, y = MIXTURE.sample(40_000, random_state=1)
POSTERIOR = MIXTURE.probabilities(X)


def test_probabilities_follow_bayes_rule():
    densities = np.array([stats.multivariate_normal(mean, 2).pdf(X[:50]) for mean in MIXTURE.means])
    np.testing.assert_allclose(POSTERIOR[:50], (densities / densities.sum(axis=0)).T)


def test_binary_oracle_risk_matches_closed_form():
    mixture = GaussianMixture([[0], [2]])
    rows = mixture.sample(100_000, random_state=1)[0]
    # Both labels are returned within w of the midpoint, so β = 1 + P(|X − 1| < w).
    w = 0.5
    sets = mixture.oracle_set(rows, size=1 + stats.norm.cdf(1 + w) - stats.norm.cdf(1 - w))
    risk = compute_expected_risk(sets, mixture.probabilities(rows))
    assert risk == pytest.approx(stats.norm.sf(1 + w), abs=0.002)


def test_expected_risk_and_loss_match_sampled_labels():
    sets, loss = MIXTURE.oracle_set(X, size=2), LOSSES["logistic"]
    empirical_risk = 1 - sets[np.arange(len(y)), y].mean()
    assert compute_expected_risk(sets, POSTERIOR) == pytest.approx(empirical_risk, abs=0.005)
    scores = loss.link(POSTERIOR) / 2
    assert compute_expected_loss(scores, POSTERIOR) == pytest.approx(loss.mean(scores, y), rel=0.01)


def test_mixture_rejects_invalid_parameters():
    with pytest.raises(ValueError, match=r"means has shape \(3,\).*n_classes >= 2"):
        GaussianMixture(np.zeros(3))
    with pytest.raises(ValueError, match="variance=0 is invalid"):
        GaussianMixture.draw(variance=0)


def test_remark_5_requires_larger_variance():
    risks = simulate_oracle_risk(draws=40).set_index("setting")[["oracle", "top"]]
    assert risks.loc["as printed"].max() < 0.025
    np.testing.assert_allclose(risks.loc["covariance 2·I"], [0.05, 0.09], atol=0.015)


def test_size_errors_match_calibrator():
    errors, _ = sample_size_errors(POSTERIOR, 2, 300, draws=3, rng=np.random.default_rng(0))
    rng = np.random.default_rng(0)
    for error in errors:
        calibrator = SizeCalibrator(2).fit(POSTERIOR[rng.integers(len(POSTERIOR), size=300)])
        assert error == pytest.approx(
            calibrator.predict_set(POSTERIOR).sum(axis=1).mean() - 2, abs=1e-4
        )


def test_control_variate_reduces_variance_without_bias():
    errors, control_variates = sample_size_errors(
        POSTERIOR, 2, 50, draws=10_000, rng=np.random.default_rng(0)
    )
    assert abs(control_variates.mean()) < 3 * stats.sem(control_variates)
    assert (errors + control_variates).std() < errors.std() / 2
    assert (errors + control_variates).mean() == pytest.approx(1 / 50, rel=0.5)


def test_excess_risks_of_oracle_scaled_and_permuted_scores():
    oracle_scores = LOSSES["logistic"].link(POSTERIOR)
    assert compute_excess_risks(oracle_scores, POSTERIOR) == (0, 0)
    excess_loss, excess_risk = compute_excess_risks(oracle_scores / 2, POSTERIOR)
    assert (excess_loss > 0.01, excess_risk) == (True, 0)
    assert min(compute_excess_risks(np.roll(oracle_scores, 1, axis=1), POSTERIOR)) > 0.1


def test_oracle_gap_matches_grid_search():
    loss = LOSSES["logistic"]
    noise = np.random.default_rng(0).normal(0, 1.5, (2, 2050, 5))
    scores, labels = loss.link(POSTERIOR[:2050]) + noise, y[:2050]

    def compute_grid_losses(rows):
        combinations = (
            w * scores[0, rows] + (1 - w) * scores[1, rows] for w in np.linspace(0, 1, 1001)
        )
        return np.array([loss.mean(combined, labels[rows]) for combined in combinations])

    cv_losses, test_losses = compute_grid_losses(slice(50)), compute_grid_losses(slice(50, None))
    gap = compute_oracle_gap(scores[:, :50], labels[:50], scores[:, 50:], labels[50:])
    assert gap == pytest.approx(test_losses[cv_losses.argmin()] - test_losses.min(), rel=0.1)


def test_log_log_slopes_match_linregress():
    points = pd.DataFrame({"n": [10, 20, 40, 80], "a": [1, 0.6, 0.5, 0.3], "b": [1, 1, 0, 1]})
    a, b = log_log_slopes(points, "n", ["a", "b"]).itertuples()
    reference = stats.linregress(np.log(points["n"]), np.log(points["a"]))
    assert a.slope == pytest.approx(reference.slope)
    assert a.high - a.slope == pytest.approx(reference.stderr * stats.t.isf(0.025, 2))
    assert np.isnan(b.slope)
