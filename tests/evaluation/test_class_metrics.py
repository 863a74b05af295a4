"""The per-class, miss and reliability tables, against brute-force references."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.calibration import calibration_curve
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB

from betasets import BetaSetClassifier, SizeCalibrator, TopRule, evaluate, report
from betasets.errors import BetasetsWarning, CopiedRowsWarning
from betasets.sets.rules import IntervalCalibrator

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")

RNG = np.random.default_rng(0)
SCORES = RNG.dirichlet([2, 1, 1, 0.5, 0.5], size=600)
CODES = (SCORES.cumsum(axis=1) < RNG.random((600, 1))).sum(axis=1)
WEIGHTS = RNG.integers(4, size=600).astype(float)
GRADES = ["none", "mild", "bad", "severe"]


def make_ordinal_data(n_rows, seed, n_grades=4):
    rng = np.random.default_rng(seed)
    codes = rng.integers(n_grades, size=n_rows)
    return codes[:, None] + rng.normal(size=(n_rows, 4)) * 2, codes


@pytest.mark.parametrize("weights", [None, WEIGHTS])
def test_balanced_risk_matches_sklearn(weights):
    result = evaluate(TopRule(1), SCORES, CODES, sample_weight=weights)
    expected = 1 - balanced_accuracy_score(CODES, SCORES.argmax(axis=1), sample_weight=weights)
    assert result.balanced_risk == pytest.approx(expected)
    assert result.balanced_risk_interval.low < expected < result.balanced_risk_interval.high
    assert result.baselines.loc["single label", "balanced_risk"] == pytest.approx(expected)


def test_returned_and_mistaken_match_brute_force():
    sets, names = (SCORES > 0.45) & [True, True, True, True, False], np.array(list("abcde"))
    result = evaluate(sets, names[CODES], classes=names, sample_weight=WEIGHTS)
    returned, correct, missed, confusions = Counter(), Counter(), Counter(), Counter()
    for row, true, weight in zip(sets, names[CODES], WEIGHTS, strict=True):
        for label in names[row]:
            returned[label] += weight
            correct[label] += weight * (label == true)
        if true not in names[row] and weight:
            missed[true] += weight
            for label in names[row].tolist() or [None]:
                confusions[true, label] += weight
    by_class = result.by_class
    assert by_class["returned"].tolist() == sets.sum(axis=0).tolist()
    assert by_class["returned_share"].tolist() == pytest.approx(
        [returned[name] / WEIGHTS.sum() for name in names]
    )
    assert by_class["precision"].dropna().to_dict() == pytest.approx(
        {name: correct[name] / returned[name] for name in returned}
    )
    assert {
        (row.true, row.returned): row.share for row in result.mistaken.itertuples()
    } == pytest.approx({pair: weight / missed[pair[0]] for pair, weight in confusions.items()})
    assert result.never_returned == ["e"]
    assert "empty set (" in result.to_markdown(table="mistaken")
    json.dumps(result.to_dict(), allow_nan=False)


def test_most_frequent_baseline_uses_training_prior():
    X, y = make_ordinal_data(900, 0)
    train_rows = np.flatnonzero(np.arange(300) % 4 >= y[:300])
    model = (
        BetaSetClassifier(GaussianNB(), 1.25)
        .fit(X[train_rows], y[train_rows])
        .calibrate(X[300:600])
    )
    (first, _), (second, _) = Counter(y[train_rows]).most_common(2)
    size = model.predict_set(X[600:]).sum() / 300
    expected = 1 - np.mean(y[600:] == first) - (size - 1) * np.mean(y[600:] == second)
    baseline = evaluate(model, X[600:], y[600:]).baselines.loc["commonest classes"]
    assert (baseline["risk"], baseline["mean_size"]) == pytest.approx((expected, size))


@pytest.mark.parametrize("min_size", [0, 1])
def test_single_label_test_requires_empty_sets(min_size):
    result = evaluate(SizeCalibrator(1.1, min_size=min_size).fit(SCORES), SCORES, CODES)
    assert (result.empty_share == 0) == bool(min_size)
    line = next(line for line in str(result).splitlines() if line.startswith("Single best"))
    assert line.endswith("–") == bool(min_size)
    assert ("- The single best label misses" in str(result)) != bool(min_size)


@pytest.mark.parametrize("logits", [False, True])
def test_reliability_matches_sklearn(logits):
    rule = TopRule(1) if not logits else SizeCalibrator(logits=True).fit(np.log(SCORES))
    result = evaluate(rule, np.log(SCORES) + 3 if logits else SCORES, CODES)
    is_true = CODES[:, None] == np.arange(5)
    for low, bin_row in result.reliability.iterrows():
        in_bin = (low <= SCORES) & (bin_row["to"] > SCORES)
        (observed,), (mean,) = calibration_curve(
            is_true[in_bin], SCORES[in_bin], n_bins=1, strategy="uniform"
        )
        assert bin_row[["labels", "probability", "observed"]].tolist() == pytest.approx(
            [in_bin.sum(), mean, observed]
        )
    assert result.reliability["labels"].sum() == (SCORES >= 0.01).sum()
    plotted = report.plot_reliability(result, Figure().subplots()).lines[1].get_ydata()
    assert list(plotted) == result.reliability["observed"].tolist()


def test_reliability_is_none_without_probabilities():
    assert evaluate(TopRule(1), SCORES / 2, CODES).reliability is None


@pytest.mark.parametrize("logits", [False, True])
def test_masked_label_is_never_returned(logits):
    mask = np.broadcast_to(np.arange(5) == 0, SCORES.shape)
    scores = np.where(mask, -np.inf, np.log(SCORES)) if logits else np.ma.masked_array(SCORES, mask)
    result = evaluate(SizeCalibrator(2, logits=logits).fit(scores), scores, CODES)
    assert result.never_returned == [0]
    best = 1 + SCORES[:, 1:].argmax(axis=1)
    assert result.baselines.set_index("size").loc[[1], "risk"].tolist() == [np.mean(best != CODES)]


def test_miss_distances_match_brute_force():
    order = [3, 0, 4, 1, 2]
    rule = IntervalCalibrator(1.1, class_order=order).fit(SCORES)
    steps, weights = Counter(), Counter()
    for row, true, weight in zip(rule.predict_set(SCORES), CODES, WEIGHTS, strict=True):
        if row.any() and not row[true] and weight:
            offsets = [order.index(true) - order.index(label) for label in np.flatnonzero(row)]
            steps[min(offsets, key=abs)] += 1
            weights[min(map(abs, offsets))] += weight
    result = evaluate(rule, SCORES, CODES, sample_weight=WEIGHTS)
    assert result.empty_share > 0
    assert result.distances[["below", "above"]].to_numpy().tolist() == [
        [steps[-distance], steps[distance]] for distance in (1, 2, 3, 4)
    ]
    shares = {distance: weight / weights.total() for distance, weight in weights.items()}
    assert result.distances["share"].to_dict() == pytest.approx(shares)
    assert result.by_class.index.tolist() == order
    assert "the farthest was 4 steps" in " ".join(str(result).split())
    assert evaluate(TopRule(1), SCORES, CODES).distances is None


@pytest.mark.parametrize("order_source", ["training", "option", "evaluation"])
def test_tables_follow_class_order(order_source):
    X, codes = make_ordinal_data(900, 1)
    ordered, unordered = pd.Categorical.from_codes(codes, GRADES, True), np.array(GRADES)[codes]
    options = {"rule": "interval", "class_order": GRADES} if order_source == "option" else {}
    model = BetaSetClassifier(GaussianNB(), 1.5, **options)
    model.fit(X[:300], (ordered if order_source == "training" else unordered)[:300]).calibrate(
        X[300:600]
    )
    y = (ordered if order_source == "evaluation" else unordered)[600:]
    result = evaluate(model, X[600:], y, explain=[0])
    for name in ("classes", "returned", "mistaken", "training"):
        assert result.report().tables[name].columns[0].cells == GRADES
    assert result.explanation.loc[0].index.tolist() == GRADES
    assert all(
        GRADES.index(pair.first) < GRADES.index(pair.second) for pair in result.pairs.itertuples()
    )
    ticks = report.plot_class_risk(result, Figure().subplots()).get_yticklabels()
    assert [tick.get_text() for tick in ticks] == GRADES
    sets = pd.DataFrame(model.predict_set(X[600:]), columns=model.classes_)
    assert result.by_class["returned"].to_dict() == sets.sum().to_dict()
    assert result.to_frame("training")["rows"].to_dict() == Counter(unordered[:300])


def test_unseen_numeric_label_is_sorted_in_order():
    X, y = make_ordinal_data(1500, 2, n_grades=30)
    is_seen = y[:600] != 7
    model = BetaSetClassifier(GaussianNB(), 3).fit(X[:600][is_seen], y[:600][is_seen])
    with pytest.warns(BetasetsWarning, match="unseen in training"):
        result = evaluate(model.calibrate(X[600:900]), X[900:], y[900:])
    assert result.by_class.index.tolist() == list(range(30))
    displayed = list(map(int, result.report().tables["classes"].columns[0].cells))
    assert displayed == sorted(displayed)
    plotted = report.plot_class_risk(result, Figure().subplots()).patches[1].get_data().values
    assert plotted.tolist() == result.by_class["risk"].tolist()


def test_duplicate_rows_count_as_one_subject():
    X, y = make_ordinal_data(800, 3)
    model = BetaSetClassifier(GaussianNB(), 2).fit(X[:300], y[:300]).calibrate(X[300:600])
    original, rows = evaluate(model, X[600:], y[600:]), np.tile(np.arange(600, 800), 4)
    with pytest.warns(CopiedRowsWarning, match="600 duplicate"):
        duplicated = evaluate(model, X[rows], y[rows])
    assert (original.n_copies, duplicated.n_copies, duplicated.n_groups) == (0, 600, 200)
    assert list(duplicated.risk_interval) == pytest.approx(list(original.risk_interval), abs=0.002)
    assert list(duplicated.size_interval) == pytest.approx(list(original.size_interval))
    assert "600 copies" in str(duplicated)


def test_zero_risk_interval_uses_estimated_correlation():
    rule = SizeCalibrator(5).fit(SCORES)
    ungrouped, grouped = (
        evaluate(rule, SCORES, CODES, groups=groups) for groups in (None, np.arange(600) % 30)
    )
    assert grouped.risk == 0
    # With a correlation of 1, the rows would count as 30 trials, and the bound would be 11%.
    assert (
        ungrouped.risk_interval.high
        <= grouped.risk_interval.high
        < 3 * ungrouped.risk_interval.high
    )
