import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.metrics import log_loss

from betasets.ensemble import LOSSES, solve_weights

LOSS = LOSSES["softmax"]


def test_softmax_loss_matches_log_loss_and_gradient():
    scores, codes = np.random.default_rng(0).normal(size=(6, 3)), np.arange(6) % 3
    assert LOSS.mean(scores, codes) == pytest.approx(log_loss(codes, softmax(scores, axis=1)))
    gradient = approx_fprime(scores.ravel(), lambda flat: 6 * LOSS.mean(flat.reshape(6, 3), codes))
    np.testing.assert_allclose(
        LOSS.compute_loss_gradient(scores, codes)[1].ravel(), gradient, atol=1e-5
    )


def test_link_is_finite_and_increasing():
    linked = LOSS.link(np.array([[0, 1e-300, 1e-30, 1e-4, 0.01, 0.99]]))[0]
    assert (np.diff(linked) > 0).all()
    assert linked[0] > -8
    np.testing.assert_allclose(linked[-2:], np.log([0.01, 0.99]))


def test_solve_weights_recovers_known_coefficients():
    rng = np.random.default_rng(0)
    logits = 0.7 * rng.normal(size=(3, 8000, 5))
    codes = (2 * logits[0] + 0.5 * logits[1] + rng.gumbel(size=(8000, 5))).argmax(axis=1)
    coefficients = solve_weights(LOSS.link(softmax(logits, axis=2)), codes, LOSS)
    np.testing.assert_allclose(coefficients, [2, 0.5, 0], atol=0.08)
