import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

from betasets import SuperLearner
from betasets.ensemble import LOSSES
from betasets.ensemble.linear import LinearMinimizer
from betasets.paper import GaussianMixture

X, y = GaussianMixture.draw(4, 3, variance=2, random_state=0).sample(300, random_state=1)
SIGNS = np.where(y[:, None] == np.arange(4), 1, -1)


def test_squared_loss_matches_least_squares():
    model = LinearMinimizer("squared", penalty=0).fit(X, y)
    reference = LinearRegression().fit(X, SIGNS)
    np.testing.assert_allclose(model.coef_, reference.coef_, atol=1e-6)
    np.testing.assert_allclose(model.intercept_, reference.intercept_, atol=1e-6)


def test_logistic_loss_matches_one_vs_rest_ridge():
    scores = LinearMinimizer("logistic").fit(X, y).class_scores(X)
    for k in range(4):
        reference = LogisticRegression(tol=1e-10).fit(scale(X), y == k)
        np.testing.assert_allclose(scores[:, k], reference.decision_function(scale(X)), atol=1e-4)


@settings(max_examples=20)
@given(st.sampled_from(["boosting", "logistic", "squared"]), st.integers(0, 1000))
def test_solution_minimizes_empirical_risk(name, seed):
    scores = LinearMinimizer(name, penalty=0).fit(X, y).class_scores(X)
    perturbation = np.c_[X, np.ones(len(X))] @ np.random.default_rng(seed).normal(0, 1e-3, (4, 4))
    phi = LOSSES[name].phi
    assert phi(SIGNS * scores).sum() < phi(SIGNS * (scores + perturbation)).sum()


def test_scores_are_invariant_to_scale_and_redundancy():
    ill_conditioned = np.c_[X * [1e-6, 1, 1e6] + [0, 1e4, 0], X[:, 0], np.ones(len(X))]
    expected, actual = (
        LinearMinimizer(penalty=0).fit(Z, y).class_scores(Z) for Z in (X, ill_conditioned)
    )
    np.testing.assert_allclose(expected, actual, atol=1e-4)


@pytest.mark.parametrize("name", ["boosting", "logistic", "squared"])
def test_separable_wide_data_converges(name):
    wide = np.random.default_rng(0).normal(size=(40, 2000))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert LinearMinimizer(name).fit(wide, y[:40]).score(wide, y[:40]) == 1


def test_uninformative_table_gives_class_prior():
    identifiers = pd.DataFrame({"id": [f"row {row}" for row in range(len(y))]})
    probabilities = LinearMinimizer().fit(identifiers, y).predict_proba(identifiers.head(1))
    np.testing.assert_allclose(probabilities[0], np.bincount(y) / len(y), atol=1e-5)


def test_linear_minimizer_gets_ensemble_weight():
    library = [("linear", LinearMinimizer()), ("shrunk", LinearMinimizer(penalty=1e6))]
    assert SuperLearner(library, random_state=0).fit(X, y).weights_["linear"] > 0.8


@pytest.mark.parametrize("options", [{"penalty": -1}, {"penalty": "1"}, {"loss": "hinge"}])
def test_fit_rejects_invalid_parameters(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        LinearMinimizer(**options).fit(X, y)
