import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier

from betasets import BetaSetClassifier, SuperLearner, TopRule, evaluate
from betasets.evaluation import explain, feature_importance

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")

RNG = np.random.default_rng(0)
Y = RNG.choice(5, size=900, p=[0.4, 0.3, 0.15, 0.1, 0.05])
X = pd.DataFrame(RNG.normal(size=(900, 3)), columns=["strong", "weak", "noise"])
X += np.outer(np.array([2, 0, 4, 1, 3])[Y], [1, 0.4, 0])
SITE = np.resize(["north", "south"], 900)
TEST_ROWS = slice(700, None)
SHARES = dict(enumerate([0.1, 0.1, 0.2, 0.3, 0.3]))
INCLUSION_REASONS = {"above the threshold", "among the row's best", "tied, and drawn"}
EXCLUSION_REASONS = {"below the threshold", "not among the row's best", "tied, and not drawn"}


def fit_model(estimator=None, size=2, shares=None, by=None, **options):
    model = BetaSetClassifier(estimator or GaussianNB(), size, random_state=0, **options)
    by = None if by is None else by[300:700]
    return model.fit(X[:300], Y[:300]).calibrate(X[300:700], Y[300:700], by=by, class_shares=shares)


def unstack_column(frame, column):
    return frame[column].unstack().to_numpy()


def make_ensemble(loss):
    learners = [("bayes", GaussianNB()), ("lda", LinearDiscriminantAnalysis())]
    return SuperLearner(learners, loss=loss, n_jobs=1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_weight": "balanced", "shares": SHARES, "by": SITE, "min_size": 1, "max_size": 3},
        {"class_weight": {0: 0.2, 4: 5}, "size": 1.2, "min_size": 1},
        {"rule": "interval", "class_weight": "sqrt", "shares": SHARES, "max_size": 3},
        {"rule": "top", "size": 1.5},
        {"rule": "cost", "cost": 0.2},
        {"rule": "class_coverage"},
        {"rule": "coverage", "estimator": make_ensemble("softmax")},
        {"estimator": make_ensemble("boosting"), "min_size": 1, "max_size": 3},
        {"estimator": make_ensemble("boosting"), "class_weight": "sqrt"},
        {"estimator": make_ensemble("softmax"), "size": 5},
        {"estimator": KNeighborsClassifier(), "max_size": 3},
    ],
)
def test_in_set_matches_cutoff_comparison(options):
    model, by = fit_model(**options), SITE[TEST_ROWS] if "by" in options else None
    explanation = explain(model, X[TEST_ROWS], by=by)
    sets = model.predict_set(X[TEST_ROWS], by=by)
    np.testing.assert_array_equal(unstack_column(explanation, "in_set"), sets)
    np.testing.assert_allclose(
        unstack_column(explanation, "probability"), model.predict_proba(X[TEST_ROWS])
    )
    probability, is_tied = (
        explanation.get("smoothed", explanation["probability"]),
        explanation["reason"].str.startswith("tied"),
    )
    assert ((probability > explanation["to_beat"]) == explanation["in_set"])[~is_tied].all()
    np.testing.assert_allclose(probability[is_tied], explanation["to_beat"][is_tied])
    assert set(explanation["reason"][explanation["in_set"]]) <= INCLUSION_REASONS
    assert set(explanation["reason"][~explanation["in_set"]]) <= EXCLUSION_REASONS
    if model.calibrator_.resolve_size() is None:
        assert explanation["entry_size"].isna().all()
    else:
        np.testing.assert_array_equal(
            unstack_column(explanation, "entry_size") <= 1.7,
            model.predict_set(X[TEST_ROWS], 1.7, by=by),
        )


def test_cutoff_is_calibration_quantile_over_cost():
    costs, model = np.array([1, 1, 2, 1, 4]), fit_model(class_weight={2: 2, 4: 4}, shares=SHARES)
    corrected = model.estimator_.predict_proba(X[300:700]) * list(SHARES.values())
    corrected /= np.bincount(Y[:300])
    ranked = np.sort(corrected / corrected.sum(axis=1, keepdims=True) * costs, axis=None)[::-1]
    cutoffs = unstack_column(explain(model, X[TEST_ROWS], size=3), "to_beat") * costs
    assert ranked[1200] * (1 - 1e-9) <= cutoffs.min() <= cutoffs.max() <= ranked[1199] * (1 + 1e-9)


def test_cutoff_under_size_bound_is_competing_label():
    explanation = explain(fit_model(size=2, min_size=2, max_size=2), X, rows=[800]).loc[800]
    explanation = explanation.sort_values("probability", ascending=False)
    second, third = explanation["probability"].iloc[1:3]
    assert explanation["to_beat"].tolist() == [third, third, second, second, second]


def test_importance_matches_manual_permutation():
    model = fit_model(by=SITE)
    importance = feature_importance(
        model, X[TEST_ROWS].assign(extra=1), Y[TEST_ROWS], by=SITE[TEST_ROWS], n_repeats=20
    )

    def compute_metrics(rows):
        sets = model.predict_set(rows, by=SITE[TEST_ROWS])
        return np.array([1 - sets[np.arange(200), Y[TEST_ROWS]].mean(), sets.sum() / 200])

    rng = np.random.default_rng(1)
    assert importance.index[0] == "strong"
    for name in X:
        shuffled = [
            X[TEST_ROWS].assign(**{name: rng.permutation(X[TEST_ROWS][name])}) for _ in range(20)
        ]
        increases = np.array([compute_metrics(rows) for rows in shuffled]) - compute_metrics(
            X[TEST_ROWS]
        )
        error = importance.loc[name, ["risk_increase", "size_increase"]] - increases.mean(axis=0)
        assert (error.abs() < 4 * increases.std(axis=0) * np.sqrt(2 / 20)).all()


def test_report_includes_importance_and_explanation_on_request():
    model = fit_model()
    assert not {"importance", "explanation"} & set(
        evaluate(model, X[TEST_ROWS], Y[TEST_ROWS]).report().tables
    )
    result = evaluate(model, X[TEST_ROWS], Y[TEST_ROWS], size=1.5, importance=True, explain=[3, 5])
    expected = explain(model, X.loc[[703, 705]], size=1.5)
    pd.testing.assert_frame_equal(result.to_frame("explanation").drop(columns="is_true"), expected)
    assert result.explanation.query("is_true").index.tolist() == [(703, Y[703]), (705, Y[705])]
    assert f"| 703 | {Y[703]} (true) |" in result.to_markdown()
    expected = feature_importance(model, X[TEST_ROWS], Y[TEST_ROWS], size=1.5)
    pd.testing.assert_frame_equal(result.to_frame("importance"), expected)
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["explanation"][0]["row"] == 703


def test_explain_and_importance_reject_invalid_input():
    with pytest.raises(TypeError, match="requires a BetaSetClassifier"):
        evaluate(TopRule(1), np.eye(2), [0, 1], explain=[0])
    for rows in ([200], [-1], ["a"], True):
        with pytest.raises(ValueError, match="row indices, 0 to 199"):
            evaluate(fit_model(), X[TEST_ROWS], Y[TEST_ROWS], explain=rows)
    with pytest.raises(ValueError, match="training sample"):
        feature_importance(fit_model(), X[:300], Y[:300])
    rows = sparse.csr_array(X.to_numpy())
    model = BetaSetClassifier(LogisticRegression(), rule="top").fit(rows[:300], Y[:300])
    with pytest.raises(ValueError, match="dense table"):
        feature_importance(model, rows[TEST_ROWS], Y[TEST_ROWS])
