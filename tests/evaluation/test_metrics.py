import json
import pickle
from collections import Counter
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from scipy.special import softmax
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB
from statsmodels.stats.contingency_tables import mcnemar

from betasets import BetaSetClassifier, CostRule, SizeCalibrator, TopRule, evaluate
from betasets.errors import BetasetsWarning, NotCalibratedError

pytestmark = pytest.mark.filterwarnings("error", "ignore::betasets.errors.CalibrationWarning")

SETS = [["cat"], ["cat", "dog"], ["fox"], [], ["dog", "fox", "cat"]]
LABELS = ["cat", "dog", "dog", "fox", "fox"]
CLASSES = ["cat", "dog", "fox"]
MASK = np.array([[name in labels for name in CLASSES] for labels in SETS])


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    X_train, X, y_train, y = train_test_split(X, y, train_size=300, random_state=0)
    return (X_train, y_train), (X[:700], y[:700]), (X[700:], y[700:])


def fit_model(digits, **options):
    model = BetaSetClassifier(GaussianNB(var_smoothing=0.01), random_state=0, **options)
    return model.fit(*digits[0]).calibrate(*digits[1])


def test_metrics_match_manual_counts():
    result = evaluate(SETS, LABELS, by=pd.Series(list("aabbb"), name="site"))
    assert (result.risk, result.mean_size, result.empty_share) == (0.4, 1.4, 0.2)
    assert result.sizes["rows"].to_dict() == {0: 1, 1: 2, 2: 1, 3: 1}
    assert result.by_class["risk"].to_dict() == {"cat": 0, "dog": 0.5, "fox": 0.5}
    assert result.by_subgroup["mean_size"].to_dict() == pytest.approx({"a": 1.5, "b": 4 / 3})
    assert result.by_subgroup.index.name == "site"
    assert result.pairs.iloc[0].tolist() == ["cat", "dog", 2, 0.4, pytest.approx(2 / 3)]
    wilson = stats.binomtest(2, 5).proportion_ci(method="wilson")
    assert tuple(result.risk_interval) == pytest.approx(tuple(wilson))


@pytest.mark.parametrize(
    ("sets", "classes"),
    [
        (MASK, CLASSES),
        (MASK.astype(int).tolist(), CLASSES),
        (MASK[:, :, None], CLASSES),
        (sparse.csr_array(MASK), CLASSES),
        (pd.DataFrame(MASK, columns=CLASSES), None),
        (pd.DataFrame(MASK, columns=CLASSES).convert_dtypes(), None),
        (pd.DataFrame({"labels": SETS, "n_labels": MASK.sum(axis=1)}), None),
        (pd.Series([set(labels) for labels in SETS], index=[5, 4, 3, 2, 1]), None),
        (SETS, CLASSES),
    ],
)
def test_set_formats_are_equivalent(sets, classes):
    assert evaluate(sets, LABELS, classes=classes).to_dict() == evaluate(SETS, LABELS).to_dict()


def test_subgroups_keep_order_and_dtype_with_missing_last():
    months = pd.Categorical(["Feb", "Jan", None, "Feb", "Jan"], categories=["Jan", "Feb", "Mar"])
    row_counts = evaluate(SETS, LABELS, by=months).by_subgroup["rows"]
    assert list(row_counts.items()) == [("Jan", 2), ("Feb", 2), ("(missing)", 1)]
    years = pd.Series([2024, 2025, None, 2024, 2024], dtype="Int64")
    assert "| 2024 | 3 |" in evaluate(SETS, LABELS, by=years).to_markdown()


def test_tuple_labels_groups_and_subgroups():
    a, b = ("oak", 1), ("oak", 2)
    result = evaluate([{a}, {a, b}, {a}], [a, b, b], groups=[a, a, b], by=[b, a, a])
    assert (result.by_class["misses"].to_dict(), result.n_groups) == ({a: 0, b: 1}, 2)
    assert result.by_subgroup["rows"].to_dict() == {a: 2, b: 1}
    assert "('oak', 2)" in str(result)


def test_integer_matrix_is_parsed_as_labels():
    assert evaluate(np.array([[0, 2], [1, 2], [2, 0]]), [2, 0, 0]).risk == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((MASK, LABELS), {}, "Pass classes="),
        ((MASK, [1, 2, 3, 1, 2]), {}, "not column indices"),
        ((MASK, LABELS), {"classes": ["cat", "dog"]}, "classes has 2 entries: expected 3"),
        ((MASK, LABELS), {"classes": ["cat", "dog", "cat"]}, "duplicate 'cat'"),
        ((MASK, ["0", "1", "1", "2", "2"]), {"classes": [0, 1, 2]}, "type and format"),
        (([[1], [2, 3]], ["1", "2"]), {}, "type and format"),
        ((MASK * 0.3, LABELS), {}, "non-integer values. For scores"),
        (([[0, 1], [1, 0]], [0, 1]), {}, "a mask or the labels"),
        ((["cat", "dog"], ["cat", "dog"]), {}, r"sets\[0\] is 'cat'"),
        ((SETS, LABELS), {"classes": ["cat", "dog"]}, "'fox', which classes lacks"),
        ((SETS, LABELS[:4]), {}, "4 values for 5 rows"),
        ((SETS, ["cat", np.nan, "dog", "fox", "fox"]), {}, "y is missing in 1 of 5 rows"),
        (([], []), {}, "no rows"),
        ((SETS, LABELS), {"groups": [1, 1, None, 2, 2]}, "groups is missing"),
        ((SETS, LABELS), {"by": "site"}, "not a name"),
        ((SETS, LABELS), {"sample_weight": [1, 1, -1, 1, 1]}, "not negative"),
        ((SETS, LABELS), {"confidence": 95}, "between 0 and 1"),
        ((SETS, LABELS), {"size": 2}, "not precomputed sets"),
        ((CostRule(0.2), MASK * 0.3, [0] * 5), {"size": 2}, "rule='cost' has no size"),
        ((CostRule(0.2), MASK * 0.3, [0] * 5), {"target_risk": 0.1}, "requires a rule with a size"),
    ],
)
def test_evaluate_rejects_invalid_input(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(*arguments, **options)


def test_evaluate_rejects_invalid_model_or_rows(digits):
    train, _, test = digits
    with pytest.raises(NotCalibratedError, match="calibrate"):
        evaluate(BetaSetClassifier(GaussianNB()).fit(*train), *test)
    with pytest.raises(NotCalibratedError, match="Call fit"):
        evaluate(SizeCalibrator(), MASK, [0] * 5)
    with pytest.raises(TypeError, match="FrozenEstimator"):
        evaluate(GaussianNB().fit(*train), *test)
    with pytest.raises(TypeError, match="check_drift"):
        evaluate(fit_model(digits), test[0])
    with pytest.raises(ValueError, match="training sample"):
        evaluate(fit_model(digits), *train)


def test_unseen_labels_count_as_misses_and_warn(digits):
    X, y = digits[2]
    y = np.r_[[77] * 3, 88, y[4:]]
    with pytest.warns(BetasetsWarning, match=r"4 of 797 rows: 77 \(3\), 88 \(1\)") as caught:
        result = evaluate(fit_model(digits), X, y, size=10)
    assert caught[0].filename == __file__
    assert result.risk == result.curve.risks[-1] == 4 / 797
    assert result.by_class.loc[77, ["rows", "risk"]].tolist() == [3, 1]
    assert "“77” (3)" in str(result)


@pytest.mark.parametrize(
    "options",
    [
        {"size": 1.3},
        {"size": 2, "min_size": 1, "max_size": 4},
        {"size": 1, "min_size": 1},
        {"size": 0.5},
        {"size": 10},
        {"rule": "top", "size": 2},
        {"rule": "top", "size": 1.5},
        {"rule": "cost", "cost": 0.01},
        {"rule": "coverage"},
        {"rule": "class_coverage"},
    ],
)
def test_metrics_match_predict_set_for_each_rule(digits, options):
    model, (X, y) = fit_model(digits, **options), digits[2]
    weights, groups = np.random.default_rng(0).uniform(0, 2, len(y)), np.arange(len(y)) // 3
    result = evaluate(model, X, y, sample_weight=weights, groups=groups, by=groups % 2)
    sets = model.predict_set(X)
    assert result.risk == pytest.approx(np.average(~sets[np.arange(len(y)), y], weights=weights))
    assert result.mean_size == pytest.approx(np.average(sets.sum(axis=1), weights=weights))
    assert result.risk in result.risk_interval
    assert result.mean_size in result.size_interval
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["n_groups"] == 266
    assert "cluster-robust" in result.to_html()


def test_paired_test_matches_mcnemar(digits):
    model, (X, y) = fit_model(digits, size=1.2), digits[2]
    result, rows = evaluate(model, X, y), model.score_rows(X)
    model_covered = model.predict_set(X)[np.arange(len(y)), y]
    top_covered = TopRule(1.2).predict_set(rows.scores, row_keys=rows.keys)[np.arange(len(y)), y]
    baseline = result.baselines.loc["top-β"]
    assert baseline["difference"] == pytest.approx(top_covered.mean() - model_covered.mean())
    exact_p_value = mcnemar(pd.crosstab(model_covered, top_covered)).pvalue
    assert np.log(baseline["p_value"]) == pytest.approx(np.log(exact_p_value), rel=0.15)
    assert result.baselines.loc["single label", "risk"] == np.mean(model.predict(X) != y)


def test_evaluate_uses_subgroup_thresholds(digits):
    model, (X, y) = BetaSetClassifier(GaussianNB(var_smoothing=0.01)).fit(*digits[0]), digits[2]
    model.calibrate(digits[1][0], by=digits[1][0][:, 20] > 8)
    by = X[:, 20] > 8
    result = evaluate(model, X, y, by=by)
    assert result.mean_size == model.predict_set(X, by=by).sum(axis=1).mean()
    assert result.curve.at(2)["risk"].item() == result.risk
    assert result.to_frame("thresholds")["threshold"].to_dict() == model.calibrator_.threshold_
    with pytest.raises(ValueError, match="by="):
        evaluate(model, X, y)


def test_intervals_ignore_weight_scale_and_zero_weights():
    rng = np.random.default_rng(0)
    sets, y, weights = rng.random((200, 4)) < 0.6, rng.integers(4, size=200), rng.random(200)
    weights[150:] = 0
    scaled = evaluate(sets, y, sample_weight=1e6 * weights, by=np.arange(200) // 50)
    subset = evaluate(sets[:150], y[:150], sample_weight=weights[:150])
    assert tuple(scaled.risk_interval) == pytest.approx(tuple(subset.risk_interval))
    assert tuple(scaled.size_interval) == pytest.approx(tuple(subset.size_interval))
    assert scaled.to_dict()["by_subgroup"][3]["risk"] is None
    assert "nan" not in scaled.to_markdown() + str(scaled)


def test_grouped_duplicates_do_not_narrow_intervals():
    rng = np.random.default_rng(0)
    sets, y = rng.random((200, 4)) < 0.8, rng.integers(4, size=200)
    rows = np.repeat(np.arange(200), 10)
    deduplicated, grouped = evaluate(sets, y), evaluate(sets[rows], y[rows], groups=rows)
    assert tuple(grouped.risk_interval) == pytest.approx(
        tuple(deduplicated.risk_interval), abs=1e-3
    )
    assert tuple(grouped.size_interval) == pytest.approx(tuple(deduplicated.size_interval))
    assert (
        evaluate(sets[rows], y[rows]).risk_interval.margin < deduplicated.risk_interval.margin / 3
    )


def test_high_risk_adjusts_for_multiplicity():
    rng = np.random.default_rng(0)
    y = np.arange(8000) % 200
    sets = np.zeros((8000, 200), dtype=bool)
    sets[np.arange(8000), y] = rng.random(8000) > np.where(y == 7, 0.6, 0.1)
    result = evaluate(sets, y)
    assert result.by_class.query("high_risk").index.tolist() == [7]
    assert (result.by_class["risk_low"] > result.risk).sum() > 1


@pytest.mark.parametrize(("n_classes", "density"), [(6, 0.5), (300, 0.01)])
def test_pairs_match_brute_force(n_classes, density):
    rng = np.random.default_rng(0)
    sets, weights = rng.random((400, n_classes)) < density, rng.random(400)
    expected = Counter()
    for row, weight in zip(sets, weights / weights.sum(), strict=True):
        expected.update(dict.fromkeys(combinations(np.flatnonzero(row), 2), weight))
    pairs = evaluate(sets, np.zeros(400, dtype=int), sample_weight=weights).pairs
    assert pairs["share"].tolist() == pytest.approx(
        [share for _, share in expected.most_common(100)]
    )
    for pair in pairs.itertuples():
        assert expected[pair.first, pair.second] == pytest.approx(pair.share)


def test_result_is_unchanged_by_recalibration_and_pickling(digits):
    model = fit_model(digits)
    result = evaluate(model, *digits[2])
    before = result.to_markdown()
    model.set_params(size=3).calibrate(digits[1][0][:300])
    assert result.to_markdown() == pickle.loads(pickle.dumps(result)).to_markdown() == before


def test_logits_and_probabilities_give_same_curve():
    rng = np.random.default_rng(0)
    logits, y = rng.normal(size=(300, 5)) + 9 * rng.normal(size=(300, 1)), rng.integers(5, size=300)
    from_logits, from_probabilities = (
        evaluate(CostRule(0.2, logits=is_logit), scores, y, row_keys=np.arange(300))
        for is_logit, scores in ((True, logits), (False, softmax(logits, axis=1)))
    )
    pd.testing.assert_frame_equal(from_logits.curve.to_frame(), from_probabilities.curve.to_frame())


ROW_STRATEGY = st.tuples(
    st.lists(st.integers(0, 2), min_size=3, max_size=3),
    st.integers(0, 2),
    st.sampled_from([0, 0.5, 1, 40]),
    st.integers(0, 3),
    st.sampled_from(["a", "b", None]),
)


@given(
    st.lists(ROW_STRATEGY, min_size=1, max_size=8), st.sampled_from([0.5, 1, 2, 3]), st.booleans()
)
def test_small_tied_samples_give_valid_intervals(rows, size, is_simple_sample):
    scores, y, weights, groups, by = map(list, zip(*rows, strict=True))
    weights[0] = 1
    options = {} if is_simple_sample else {"sample_weight": weights, "groups": groups}
    calibrator = SizeCalibrator(size).fit(scores, **options)
    result = evaluate(calibrator, scores, y, by=by, target_risk=0.3, **options)
    assert 0 <= result.risk_interval.low <= result.risk <= result.risk_interval.high <= 1
    assert 0 <= result.size_interval.low <= result.size_interval.high <= 3
    json.dumps(result.to_dict(), allow_nan=False)
    assert "nan" not in str(result) + result.to_markdown()
