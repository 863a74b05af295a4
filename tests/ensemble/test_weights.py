import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp, softmax

from betasets.ensemble import LOSSES, Loss, solve_weights
from betasets.ensemble.links import compressed_logit, inverse_compressed_logit

PHI = {
    "boosting": lambda x: np.exp(-x),
    "logistic": lambda x: np.log(1 + np.exp(-x)),
    "squared": lambda x: (1 - x) ** 2,
    "custom": lambda x: np.maximum(1 - x, 0) ** 2,
}
ALL_LOSSES = LOSSES | {"custom": Loss(PHI["custom"], link=lambda p: 2 * p - 1)}


def compute_reference_loss(name, scores, y):
    if name == "softmax":
        return np.mean(logsumexp(scores, axis=1) - scores[np.arange(len(y)), y])
    return PHI[name]((2 * np.eye(scores.shape[1])[y] - 1) * scores).sum(axis=1).mean()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ALL_LOSSES)
@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([2, 5, 100]))
def test_weights_satisfy_kkt_conditions(name, seed, n_classes):
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(300, n_classes))
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    noisy = [softmax(logits + rng.normal(scale=s, size=logits.shape), axis=1) for s in (1, 1.5)]
    uninformative = [np.full(logits.shape, 1 / n_classes), np.eye(n_classes)[rng.permutation(y)]]
    scores = np.array([ALL_LOSSES[name].link(p) for p in [*noisy, noisy[0], *uninformative]])
    weights = solve_weights(scores, y, ALL_LOSSES[name])

    def compute_loss(w):
        return compute_reference_loss(name, np.tensordot(w, scores, 1), y)

    gradient = np.array(
        [compute_loss(weights + step) - compute_loss(weights - step) for step in 1e-6 * np.eye(5)]
    )
    gradient /= 2e-6 * compute_loss(weights)
    multiplier = 0 if name == "softmax" else gradient @ weights
    assert (weights >= 0).all()
    assert name == "softmax" or weights.sum() == pytest.approx(1)
    assert (gradient > multiplier - 1e-4).all()
    assert np.allclose(gradient[weights > 1e-6], multiplier, atol=1e-4)


@pytest.mark.parametrize("name", PHI)
@pytest.mark.parametrize("p", [0.01, 0.3, 0.8])
def test_link_minimizes_loss(name, p):
    best = minimize_scalar(lambda f: p * PHI[name](f) + (1 - p) * PHI[name](-f)).x
    probabilities = np.array([[p, 1 - p]])
    scores = ALL_LOSSES[name].link(probabilities)
    assert scores[0, 0] == pytest.approx(best, abs=1e-5)
    assert np.allclose(ALL_LOSSES[name].to_probabilities(scores), probabilities, atol=1e-5)


def test_compressed_logit_preserves_order():
    p = np.array([0, 1e-300, 1e-100, 1e-20, 1e-4, 0.5, 1 - 1e-12, 1])
    scores = compressed_logit(p)
    assert (np.diff(scores) > 0).all()
    assert np.abs(scores).max() < 7
    assert np.allclose(inverse_compressed_logit(scores)[1:], p[1:], rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("phi", "link", "message"),
    [
        (lambda x: np.maximum(1 - x, 0), lambda p: 2 * p - 1, "Proposition 9"),
        (PHI["squared"], lambda p: np.sign(2 * p - 1), "strictly increasing"),
        (PHI["boosting"], lambda p: np.log(p / (1 - p)), "finite"),
        (lambda x: 1 - np.tanh(x), lambda p: 2 * p - 1, "convex"),
    ],
)
def test_loss_rejects_invalid_functions(phi, link, message):
    with pytest.raises(ValueError, match=message):
        Loss(phi, link)
