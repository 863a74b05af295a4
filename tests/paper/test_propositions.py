"""The paper's exact statements, checked on a population small enough to enumerate."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize_scalar

from betasets import CostRule, SizeCalibrator, TopRule
from betasets.ensemble import LOSSES
from betasets.paper import GaussianMixture
from betasets.paper.simulations import compute_expected_risk

N_ROWS = 1000
MIXTURE = GaussianMixture.draw(5, 3, variance=2, random_state=0)
POSTERIOR = MIXTURE.probabilities(MIXTURE.sample(N_ROWS, random_state=1)[0])

sizes = st.integers(500, 3000).map(lambda n_labels: n_labels / N_ROWS)
parametrize_losses = pytest.mark.parametrize(
    "loss", [LOSSES[n] for n in ("boosting", "logistic", "squared")]
)


def fit_oracle(size):
    calibrator = SizeCalibrator(size).fit(POSTERIOR)
    return calibrator.predict_set(POSTERIOR), calibrator.threshold_


@given(sizes, st.floats(0.01, 3), st.integers(0, 1000))
def test_proposition_4_excess_risk_formula(size, noise, seed):
    oracle, threshold = fit_oracle(size)
    scores = np.log(POSTERIOR) + np.random.default_rng(seed).normal(0, noise, POSTERIOR.shape)
    sets = SizeCalibrator(size).fit(scores).predict_set(scores)
    excess = compute_expected_risk(sets, POSTERIOR) - compute_expected_risk(oracle, POSTERIOR)
    assert excess == pytest.approx(np.abs(POSTERIOR - threshold)[oracle ^ sets].sum() / N_ROWS)


def test_proposition_4_oracle_minimises_risk():
    ones = np.ones((1, POSTERIOR.size))
    best = linprog(-POSTERIOR.ravel() / N_ROWS, A_eq=ones, b_eq=[2 * N_ROWS], bounds=(0, 1))
    risk = compute_expected_risk(fit_oracle(2)[0], POSTERIOR)
    assert risk == pytest.approx(1 + best.fun)
    assert risk < compute_expected_risk(TopRule(2).predict_set(POSTERIOR), POSTERIOR)


@given(sizes)
def test_proposition_7_oracle_equals_cost_rule(size):
    oracle, threshold = fit_oracle(size)
    np.testing.assert_array_equal(
        CostRule(np.nextafter(threshold, 1)).predict_set(POSTERIOR), oracle
    )


@parametrize_losses
@pytest.mark.parametrize("size", [0.5, 1, 2, 3])
def test_proposition_9_threshold_relation(loss, size):
    oracle, threshold = fit_oracle(size)
    calibrator = SizeCalibrator(size).fit(loss.link(POSTERIOR))
    np.testing.assert_array_equal(calibrator.predict_set(loss.link(POSTERIOR)), oracle)
    delta = -calibrator.threshold_
    slope, opposite_slope = loss.derivative(np.array([delta, -delta]))
    assert max(slope, opposite_slope) < 0
    assert slope / (slope + opposite_slope) == pytest.approx(threshold)


@parametrize_losses
@given(st.floats(0.002, 0.998))
def test_proposition_9_link_minimises_conditional_risk(loss, p):
    best = minimize_scalar(lambda f: p * loss.phi(f) + (1 - p) * loss.phi(-f))
    assert loss.link(np.array([p, 1 - p]))[0] == pytest.approx(best.x, abs=1e-5)
