"""Class weights, a changed class prior and intervals, against oracles."""

from itertools import combinations

import ml_dtypes
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.frozen import FrozenEstimator
from sklearn.isotonic import isotonic_regression
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from betasets import (
    BetaSetClassifier,
    CostRule,
    CoverageCalibrator,
    IntervalCalibrator,
    SizeCalibrator,
    SuperLearner,
    TopRule,
    evaluate,
    load,
)
from betasets.errors import CalibrationWarning, NotCalibratedError
from betasets.evaluation import size_interval
from betasets.sets.isotonic import fit_unimodal

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")

CENTERS = np.random.default_rng(7).normal(size=(6, 4))
OLD_PRIOR = np.array([0.4, 0.3, 0.15, 0.1, 0.03, 0.02])
NEW_PRIOR = OLD_PRIOR[::-1]


def draw_rows(n_rows, shares, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(6, n_rows, p=shares)
    return CENTERS[y] + rng.normal(size=(n_rows, 4)), y


def compute_posterior(X, shares):
    return softmax(np.log(shares) - ((X[:, None] - CENTERS) ** 2).sum(axis=2) / 2, axis=1)


def are_contiguous(sets):
    return (np.diff(sets.astype(int), axis=1, prepend=0) == 1).sum(axis=1).max() <= 1


@given(st.integers(0, 2**32), st.sampled_from(["balanced", "sqrt", "custom"]), st.integers(2, 8))
def test_weighted_sets_match_brute_force(seed, weighting, n_labels):
    rng = np.random.default_rng(seed)
    proba, shares, custom = rng.dirichlet(np.ones(3), 4), rng.dirichlet(np.ones(3)), rng.random(3)
    costs = {"balanced": 1 / shares, "sqrt": shares**-0.5, "custom": custom}[weighting]
    calibrator = SizeCalibrator(
        n_labels / 4, class_weight=custom if weighting == "custom" else weighting
    )
    sets = calibrator.fit(proba, old_shares=shares).predict_set(proba)
    best = max(
        combinations(range(12), n_labels), key=lambda cells: (proba * costs).ravel()[[*cells]].sum()
    )
    assert tuple(np.flatnonzero(sets)) == best


def test_partial_fit_accepts_only_explicit_class_weights():
    proba, costs = compute_posterior(draw_rows(600, OLD_PRIOR, 0)[0], OLD_PRIOR), {5: 20}
    streamed = SizeCalibrator(class_weight=costs).partial_fit(proba[:200]).partial_fit(proba[200:])
    assert streamed.threshold_ == SizeCalibrator().fit(proba * [1, 1, 1, 1, 1, 20]).threshold_
    with pytest.raises(ValueError, match="all rows at once"):
        SizeCalibrator(class_weight="sqrt").partial_fit(proba)


@pytest.mark.parametrize("logits", [False, True])
def test_known_prior_matches_shifted_posterior(logits):
    X = draw_rows(1000, NEW_PRIOR, 0)[0]
    scores = (
        np.log(compute_posterior(X, OLD_PRIOR)) + X[:, :1]
        if logits
        else compute_posterior(X, OLD_PRIOR)
    )
    calibrator = SizeCalibrator(1.5, logits=logits).fit(
        scores, class_shares=NEW_PRIOR, old_shares=OLD_PRIOR
    )
    true_posterior = compute_posterior(X, NEW_PRIOR)
    assert (
        calibrator.predict_set(scores)
        == SizeCalibrator(1.5).fit(true_posterior).predict_set(true_posterior)
    ).all()


@pytest.mark.parametrize("has_old_scores", [False, True])
def test_prior_estimate_detects_only_true_shift(has_old_scores):
    def fit_estimate(shares, seed):
        old = (
            compute_posterior(draw_rows(1500, OLD_PRIOR, seed + 100)[0], OLD_PRIOR)
            if has_old_scores
            else None
        )
        scores = compute_posterior(draw_rows(1500, shares, seed)[0], OLD_PRIOR)
        return SizeCalibrator().fit(
            scores, class_shares="estimate", old_shares=OLD_PRIOR, old_scores=old
        )

    assert sum((fit_estimate(OLD_PRIOR, seed).class_ratios_ == 1).all() for seed in range(30)) >= 28
    mean_shares = np.mean(
        [fit_estimate(NEW_PRIOR, seed).class_shares_ for seed in range(5)], axis=0
    )
    np.testing.assert_allclose(mean_shares, NEW_PRIOR, atol=0.04)


@pytest.mark.parametrize("prior_source", ["ensemble", "plain", "old rows", "old shares"])
def test_prior_correction_lowers_risk_and_round_trips(prior_source, tmp_path):
    (X, y), X_unlabeled, test = (
        draw_rows(1500, OLD_PRIOR, 0),
        draw_rows(2000, NEW_PRIOR, 1)[0],
        draw_rows(4000, NEW_PRIOR, 2),
    )
    estimator, prior_options = LogisticRegression(), {}
    if prior_source == "ensemble":
        estimator = SuperLearner([estimator], "softmax")
    if prior_source.startswith("old"):
        estimator = FrozenEstimator(estimator.fit(X, y))
        prior_options = (
            {"old_rows": draw_rows(1500, OLD_PRIOR, 3)}
            if "rows" in prior_source
            else {"old_shares": dict(enumerate(OLD_PRIOR))}
        )
    model = BetaSetClassifier(estimator, 1.5, random_state=0).fit(X, y)
    uncorrected_risk = evaluate(model.calibrate(X_unlabeled), *test).risk
    result = evaluate(model.calibrate(X_unlabeled, class_shares="estimate", **prior_options), *test)
    assert result.risk < 0.6 * uncorrected_risk
    assert result.mean_size == pytest.approx(1.5, rel=0.03)
    assert result.curve.at(1.5)["risk"].item() == pytest.approx(result.risk)
    for shares in (model.class_shares_, model.predict_proba(X_unlabeled).mean(axis=0)):
        assert np.abs(shares - NEW_PRIOR).sum() < np.abs(OLD_PRIOR - NEW_PRIOR).sum() / 3
    model.save(tmp_path / "m.bsets")
    assert (
        load(tmp_path / "m.bsets")
        .predict_frame(X_unlabeled)
        .equals(model.predict_frame(X_unlabeled))
    )
    assert evaluate(model.calibrate(X_unlabeled), *test).risk == uncorrected_risk


def test_class_weight_combines_with_subgroups_weights_and_bounds():
    (X, y), (X_unlabeled, labels) = draw_rows(1500, OLD_PRIOR, 0), draw_rows(6000, OLD_PRIOR, 1)
    model = BetaSetClassifier(LogisticRegression(), 1.5, min_size=1, max_size=3).fit(X, y)
    by, weights, risks = X_unlabeled[:, 0] > 0, 1 + np.arange(6000) % 3, {}
    for class_weight in (None, "sqrt", "balanced"):
        model.set_params(class_weight=class_weight)
        with pytest.raises(NotCalibratedError):
            model.predict_set(X_unlabeled, by=by)
        sets = model.calibrate(X_unlabeled, by=by, sample_weight=weights).predict_set(
            X_unlabeled, by=by
        )
        n_labels = sets.sum(axis=1)
        assert set(n_labels) == {1, 2, 3}
        assert np.average(n_labels[by], weights=weights[by]) == pytest.approx(1.5, abs=0.002)
        risks[class_weight] = np.mean([1 - sets[labels == k, k].mean() for k in range(6)])
    assert risks["balanced"] < risks["sqrt"] < risks[None]


@pytest.mark.parametrize(
    ("parameters", "options", "message"),
    [
        ({"class_weight": {9: 2}}, {}, "names 9"),
        ({"class_weight": "heavy"}, {}, "balanced"),
        ({"class_weight": {0: -1}}, {}, "non-negative"),
        ({"class_weight": "sqrt", "rule": "top"}, {}, "class_weight='sqrt' needs rule='size'"),
        ({"rule": "top"}, {"class_shares": "estimate"}, "cannot use class_shares"),
        ({}, {"class_shares": {0: 1}}, "each of the 6 classes"),
        ({"rule": "interval", "class_order": [0, 1]}, {}, "lacks 2, 3"),
    ],
)
def test_invalid_options_raise(parameters, options, message):
    with pytest.raises(ValueError, match=message):
        model = BetaSetClassifier(GaussianNB(), **parameters).fit(*draw_rows(500, OLD_PRIOR, 0))
        model.calibrate(draw_rows(300, OLD_PRIOR, 1)[0], **options)


def test_prefitted_estimator_requires_old_shares():
    model = BetaSetClassifier(FrozenEstimator(GaussianNB().fit(*draw_rows(500, OLD_PRIOR, 0))))
    with pytest.raises(ValueError, match="old_shares"):
        model.calibrate(draw_rows(300, OLD_PRIOR, 1)[0], class_shares="estimate")


@given(st.integers(0, 2**32), st.integers(2, 12))
def test_unimodal_fit_matches_isotonic_regression(seed, n_classes):
    proba = np.random.default_rng(seed).dirichlet(np.ones(n_classes), 5)
    for row, fitted in zip(
        proba, fit_unimodal(proba, np.arange(5, dtype=np.uint64))[0], strict=True
    ):
        mode = row.argmax()
        np.testing.assert_allclose(fitted[: mode + 1], isotonic_regression(row[: mode + 1]))
        np.testing.assert_allclose(fitted[mode:], isotonic_regression(row[mode:], increasing=False))


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 3, 10**6]),
    st.sampled_from([{}, {"min_size": 1, "max_size": 5}, {"class_weight": "sqrt"}]),
)
def test_intervals_are_contiguous_nested_and_meet_size(seed, n_votes, options):
    rng = np.random.default_rng(seed)
    proba = rng.multinomial(n_votes, rng.dirichlet(np.ones(7), 400)) / n_votes
    order, keys = rng.permutation(7), np.arange(400)
    calibrator = IntervalCalibrator(class_order=order, **options).fit(
        proba[:300], row_keys=keys[:300]
    )
    entry_sizes, previous_sets = calibrator.entry_size(proba, row_keys=keys), False
    for size in (1, 1.5, 2.7, 4, 5):
        sets = calibrator.predict_set(proba, size, row_keys=keys)
        assert are_contiguous(sets[:, order])
        assert sets[:300].sum() == round(300 * size)
        assert (sets >= previous_sets).all()
        assert (sets == (entry_sizes <= size * (1 + 1e-13))).all()
        previous_sets = sets


@pytest.mark.parametrize("source", ["categorical", "numbers", "option"])
def test_interval_order_and_bounds(source, tmp_path):
    (X, y), X_unlabeled = (
        draw_rows(600, np.full(6, 1 / 6), 0),
        draw_rows(500, np.full(6, 1 / 6), 1)[0],
    )
    names = [10, 20, 30, 100, 200, 300] if source == "numbers" else list("zaybxc")
    labels = pd.Series(pd.Categorical.from_codes(y, names, ordered=source == "categorical"))
    model = BetaSetClassifier(GaussianNB(), 2.5, rule="interval")
    if source == "option":
        with pytest.raises(ValueError, match="needs labels in an order"):
            model.fit(X, labels)
        model.set_params(class_order=names)
    model.fit(X, labels).calibrate(X_unlabeled).save(tmp_path / "m.bsets")
    assert model.class_order_.tolist() == names
    frame = load(tmp_path / "m.bsets").predict_frame(X_unlabeled)
    assert frame["n_labels"].mean() == 2.5
    for set_labels, low, high in frame[["labels", "low", "high"]].dropna().to_numpy():
        assert set(set_labels) == set(names[names.index(low) : names.index(high) + 1])


def test_class_coverage_drops_unseen_labels():
    (X, y), (X_unlabeled, labels) = draw_rows(900, OLD_PRIOR, 0), draw_rows(2000, OLD_PRIOR, 1)
    model = BetaSetClassifier(GaussianNB(), rule="class_coverage").fit(X[y < 5], y[y < 5])
    expected = model.calibrate(X_unlabeled[labels < 5], labels[labels < 5]).calibrator_.threshold_
    with pytest.warns(CalibrationWarning, match="not in training, whose rows are dropped: 5"):
        np.testing.assert_array_equal(
            model.calibrate(X_unlabeled, labels).calibrator_.threshold_, expected
        )


@pytest.mark.parametrize("logits", [False, True])
def test_masked_labels_are_excluded(logits):
    rng = np.random.default_rng(0)
    proba, mask = rng.dirichlet(np.ones(6), 500), rng.random((500, 6)) < 0.4
    mask[0] = True
    scores = np.where(mask, -np.inf, np.log(proba)) if logits else np.ma.masked_array(proba, mask)
    calibrator = SizeCalibrator(2, logits=logits).fit(scores)
    assert calibrator.predict_set(scores).sum() == 1000
    rules = [
        calibrator,
        SizeCalibrator(3, min_size=3, logits=logits).fit(scores),
        CostRule(0.01, logits=logits),
        CoverageCalibrator(0.9, logits=logits).fit(scores, rng.integers(6, size=500)),
    ]
    for rule in rules if logits else [*rules, TopRule(5)]:
        assert not (rule.predict_set(scores) & mask).any()
    assert np.isinf(calibrator.entry_size(scores)[mask]).all()


def test_bfloat16_matches_float64():
    logits = np.random.default_rng(0).normal(size=(300, 6)).astype(ml_dtypes.bfloat16)
    narrow, wide = (SizeCalibrator(logits=True).fit(s) for s in (logits, logits.astype(float)))
    assert narrow.threshold_ == wide.threshold_


@pytest.mark.parametrize("scale", [1e-200, 1e200, 1e307])
def test_results_are_invariant_to_weight_scale(scale):
    (X, y), weights = draw_rows(400, OLD_PRIOR, 0), np.random.default_rng(0).uniform(0.5, 2, 400)
    proba = compute_posterior(X, OLD_PRIOR)
    unscaled = SizeCalibrator().fit(proba, sample_weight=weights)
    streamed = SizeCalibrator().partial_fit(proba[:3], sample_weight=weights[:3] * scale)
    streamed.partial_fit(proba[3:], sample_weight=weights[3:] * scale)
    for scaled in (SizeCalibrator().fit(proba, sample_weight=weights * scale), streamed):
        assert scaled.threshold_ == unscaled.threshold_
        assert tuple(size_interval(scaled)) == pytest.approx(tuple(size_interval(unscaled)))
    intervals = [
        tuple(evaluate(unscaled, proba, y, sample_weight=row_weights).risk_interval)
        for row_weights in (weights, weights * scale)
    ]
    assert intervals[1] == pytest.approx(intervals[0])
