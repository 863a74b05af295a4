import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import get_scorer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.naive_bayes import GaussianNB

from betasets import BetaSetClassifier
from betasets.evaluation import coverage_scorer

X, Y = load_digits(return_X_y=True)


def test_score_matches_global_threshold_coverage():
    model = GaussianNB(var_smoothing=0.1).fit(X[:500], Y[:500])
    scores, weights = model.predict_proba(X[500:]), np.arange(1297) < 600
    for n_rows, options in ((1297, {}), (600, {"sample_weight": weights})):
        threshold = np.sort(scores[:n_rows], axis=None)[-2 * n_rows]
        expected = np.mean(scores[np.arange(n_rows), Y[500 : 500 + n_rows]] >= threshold)
        assert coverage_scorer(2)(model, X[500:], Y[500:], **options) == pytest.approx(expected)


def test_tied_scores_give_chance_coverage():
    scorer = pickle.loads(pickle.dumps(coverage_scorer(2.5)))
    scores = cross_val_score(DummyClassifier(strategy="most_frequent"), X, Y, scoring=scorer, cv=3)
    assert scores.mean() == pytest.approx(0.25, abs=0.04)


def test_decision_function_and_wrapper_score_equally():
    unwrapped, wrapped = (
        cross_val_score(model, X, Y, scoring=coverage_scorer(2), cv=2, error_score="raise")
        for model in (RidgeClassifier(), BetaSetClassifier(RidgeClassifier()))
    )
    assert unwrapped.tolist() == wrapped.tolist()
    assert unwrapped.min() > 0.9


def test_unseen_class_counts_as_miss():
    model = GaussianNB().fit(X[Y < 9], Y[Y < 9])
    assert coverage_scorer(9)(model, X, Y) == pytest.approx(np.mean(Y < 9))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_multimetric", [False, True])
@pytest.mark.parametrize("routing", ["off", "on", "declined"])
def test_search_routes_sample_weight(is_multimetric, routing):
    weights, train, test = 1.0 + 9 * (Y == 8), np.arange(900), np.arange(900, len(Y))
    fitted_model = GaussianNB().fit(X[train], Y[train], weights[train])
    unweighted, weighted = (
        coverage_scorer(2)(fitted_model, X[test], Y[test], test_weights)
        for test_weights in (None, weights[test])
    )
    with config_context(enable_metadata_routing=routing != "off"):
        model, scorer, accuracy = GaussianNB(), coverage_scorer(2), get_scorer("accuracy")
        if routing != "off":
            model.set_fit_request(sample_weight=True)
            accuracy.set_score_request(sample_weight=True)
        if routing == "declined":
            scorer.set_score_request(sample_weight=False)
        scoring = {"score": scorer, "accuracy": accuracy} if is_multimetric else scorer
        search = GridSearchCV(model, {}, scoring=scoring, cv=[(train, test)], refit=False)
        score = search.fit(X, Y, sample_weight=weights).cv_results_["mean_test_score"][0]
    assert unweighted != weighted
    assert score == (unweighted if routing == "declined" else weighted)
