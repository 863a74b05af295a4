from itertools import product

import numpy as np
import pytest
from mapie.classification import SplitConformalClassifier
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression

from betasets import CostRule, CoverageCalibrator, TopRule
from betasets.errors import CalibrationWarning
from betasets.sets import RULES, get_rule
from betasets.sets.rules import build_curve_rule, build_rule, build_top_baseline


def test_top_rule_selects_highest_scores():
    scores = np.random.default_rng(0).normal(size=(200, 9))
    ranks = (-scores).argsort(axis=1).argsort(axis=1)
    assert np.array_equal(TopRule(3).predict_set(scores), ranks < 3)


@pytest.mark.parametrize("size", [0.5, 2, 2.3, 6])
def test_top_rule_meets_size_with_ties(size):
    scores = np.random.default_rng(0).integers(0, 3, (5000, 6))
    keys = np.arange(5000)
    sets = TopRule(size).predict_set(scores, row_keys=keys)
    assert set(sets.sum(axis=1)) == {np.floor(size), np.ceil(size)}
    assert sets.sum(axis=1).mean() == pytest.approx(size, abs=0.02)
    entry_sizes = TopRule(size).entry_size(scores, row_keys=keys)
    assert np.array_equal(sets, entry_sizes <= size)
    label_entry_sizes = TopRule(size).entry_size(scores, row_keys=keys, labels=keys % 6)
    assert np.array_equal(label_entry_sizes, entry_sizes[keys, keys % 6])


def test_cost_rule_matches_brute_force():
    probabilities = np.random.default_rng(0).dirichlet(np.ones(5), 50)
    candidates = np.array(list(product([False, True], repeat=5)))
    best = candidates[(1 - probabilities @ candidates.T + 0.15 * candidates.sum(1)).argmin(1)]
    assert np.array_equal(CostRule(0.15).predict_set(probabilities), best)
    assert np.array_equal(CostRule(0.15, logits=True).predict_set(np.log(probabilities) + 9), best)
    with pytest.raises(ValueError, match="must be probabilities"):
        CostRule(0.15).predict_set(np.log(probabilities))


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_coverage_sets_match_mapie_lac(coverage):
    X, y = make_classification(1500, n_informative=8, n_classes=6, random_state=0)
    model = LogisticRegression().fit(X[:500], y[:500])
    mapie = SplitConformalClassifier(model, coverage, conformity_score="lac", prefit=True)
    expected = mapie.conformalize(X[500:1000], y[500:1000]).predict_set(X[1000:])[1][..., 0]
    rule = CoverageCalibrator(coverage).fit(model.predict_proba(X[500:1000]), y[500:1000])
    assert np.array_equal(rule.predict_set(model.predict_proba(X[1000:])), expected)


def test_class_coverage_matches_leave_one_out_bound():
    rng = np.random.default_rng(0)
    scores, codes = rng.random((50, 2)), np.repeat([0, 1], [20, 30])
    covered = np.zeros(50, dtype=bool)
    for row in range(50):
        is_calibration = np.arange(50) != row
        rule = CoverageCalibrator(0.9, per_class=True).fit(
            scores[is_calibration], codes[is_calibration]
        )
        covered[row] = rule.predict_set(scores[[row]])[0, codes[row]]
    assert (covered[:20].sum(), covered[20:].sum()) == (18, 27)


def test_undersized_class_is_in_every_set():
    scores = np.random.default_rng(0).random((40, 3))
    with pytest.warns(CalibrationWarning, match="needs 9 labeled rows"):
        rule = CoverageCalibrator(0.9, per_class=True).fit(scores, np.arange(40) % 2)
    assert rule.predict_set(scores)[:, 2].all()


@pytest.fixture(params=RULES)
def fitted_rule(request):
    """Each registered rule, fitted on the scores that are returned with it."""
    rng = np.random.default_rng(0)
    scores = rng.dirichlet(np.ones(5), 1000)
    rule = build_rule(request.param, {}, 5, class_order=list(range(5)))
    return rule.fit(scores, rng.integers(5, size=1000)), scores


def test_sparse_sets_match_dense_sets(fitted_rule):
    rule, scores = fitted_rule
    assert np.array_equal(rule.predict_set(scores, sparse=True).toarray(), rule.predict_set(scores))


def test_sparse_sets_exclude_masked_labels():
    scores = np.ma.masked_array([[0.5, 0.3, 0.2]], [[False, True, False]])
    assert TopRule(3).predict_set(scores, sparse=True).toarray().tolist() == [[True, False, True]]


def test_explained_cutoffs_separate_sets(fitted_rule):
    rule, scores = fitted_rule
    sets = rule.predict_set(scores)
    values, cutoffs, _ = rule.explain_selection(scores, sets, None, row_keys=None, by=None)
    assert (values >= cutoffs)[sets].all()
    assert (values <= cutoffs)[~sets].all()


def test_calibration_properties(fitted_rule):
    rule, _ = fitted_rule
    expected = (5, 1000) if rule.needs_calibration else (None, 0)
    assert (rule.n_classes, rule.n_calibration_rows) == expected
    assert bool(rule.get_thresholds()) == rule.calibrates_size
    assert get_rule(rule.name).n_classes is None


def test_curve_rule_has_entry_sizes(fitted_rule):
    rule, scores = fitted_rule
    curve_type, curve_rule = build_curve_rule(rule, scores, rule.predict_set(scores), None, None)
    assert curve_rule.entry_size(scores).shape == scores.shape
    assert (curve_rule is rule) == rule.has_size
    assert (build_top_baseline(rule) is rule) == (curve_type == "top")


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("best", {}, "rule='best' is invalid"),
        (["top"], {}, "expected one of"),
        ("top", {"min_size": 1}, "min_size=1 needs rule='size'"),
        ("size", {"cost": 0}, "cost=0 needs rule='cost'"),
        ("interval", {"class_order": None}, "needs labels in an order"),
        ("interval", {"class_order": [0, 0, 1]}, "not a permutation of 0 to 2"),
    ],
)
def test_build_rule_rejects_invalid_parameters(name, parameters, message):
    with pytest.raises(ValueError, match=message):
        build_rule(name, parameters, 3)
