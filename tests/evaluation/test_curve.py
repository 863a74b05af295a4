from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from betasets import SizeCalibrator, TopRule, evaluate
from betasets.evaluation.statistics.intervals import Interval, compute_rate_bounds
from betasets.evaluation.statistics.sampling_design import SamplingDesign
from betasets.report.formatting import format_rounded_up

rng = np.random.default_rng(0)
LOGITS = 2 * rng.normal(size=(1000, 8))
SCORES, Y = softmax(LOGITS, axis=1), (LOGITS + rng.gumbel(size=LOGITS.shape)).argmax(axis=1)[500:]
KEYS = np.arange(1000)
DESIGN = {"sample_weight": rng.uniform(0.1, 2, 500), "groups": rng.integers(90, size=500)}


@pytest.mark.parametrize("scores", [SCORES, SCORES.round(1)], ids=["distinct", "tied"])
@pytest.mark.parametrize("bounds", [{}, {"min_size": 1, "max_size": 4}])
@pytest.mark.parametrize("design", [{}, DESIGN], ids=["independent", "weighted groups"])
def test_curve_matches_evaluate_at_each_size(scores, bounds, design):
    calibrator = SizeCalibrator(2, **bounds).fit(scores[:500], row_keys=KEYS[:500])

    def evaluate_rule(rule, size):
        return evaluate(rule, scores[500:], Y, size=size, row_keys=KEYS[500:], **design)

    curve = evaluate_rule(calibrator, 2).curve
    for size in [1, 1.37, curve.sizes[-20], 4]:
        point, direct = curve.at(size).iloc[0], evaluate_rule(calibrator, size)
        assert point[["risk", "low", "high"]].tolist() == pytest.approx(
            [direct.risk, *direct.risk_interval]
        )
        assert point["top_risk"] == pytest.approx(evaluate_rule(TopRule(), size).risk)
        assert point["band_low"] <= point["low"] <= point["high"] <= point["band_high"]


@pytest.mark.parametrize("rule", [SizeCalibrator(2).fit(SCORES[:500]), TopRule(2)])
def test_choice_is_smallest_size_meeting_target(rule):
    choice = evaluate(rule, SCORES[500:], Y, target_risk=0.1).choice

    def count_misses(size):
        return round(500 * evaluate(rule, SCORES[500:], Y, size=size).risk)

    assert count_misses(float(format_rounded_up(choice.size))) <= count_misses(choice.size) <= 50
    assert count_misses(choice.size - 1e-6) > 50
    safe_misses, unsafe_misses = (count_misses(choice.safe_size - step) for step in (0, 1e-6))
    assert stats.binom.cdf(safe_misses, 500, 0.1) <= 0.05 < stats.binom.cdf(unsafe_misses, 500, 0.1)
    assert choice.risk_interval.high == pytest.approx(stats.beta.ppf(0.975, 51, 450))
    assert "These same 500 rows chose it" in str(choice)


def test_unattainable_target_gives_no_size():
    bounded = SizeCalibrator(1.5, max_size=2).fit(SCORES[:500])
    choice = evaluate(bounded, SCORES[500:], Y, target_risk=0.01).choice
    assert (choice.size, choice.safe_size) == (None, None)
    assert str(choice).startswith("No size up to 2 ")
    small_sample = evaluate(TopRule(2), SCORES[500:520], Y[:20], target_risk=0.01).choice
    assert small_sample.size is not None
    assert small_sample.safe_size is None
    assert "too few" in str(small_sample)


def test_curve_ends_at_retained_size():
    scores = np.random.default_rng(1).random((4500, 1000), dtype=np.float32)
    calibrator, y = SizeCalibrator(5).fit(scores[:4200]), np.zeros(300, dtype=int)
    curve = evaluate(calibrator, scores[4200:], y).curve
    assert 20 <= curve.largest_size < 100
    at_largest_size = evaluate(calibrator, scores[4200:], y, size=curve.largest_size)
    assert curve.risks[-1] == at_largest_size.risk
    with pytest.raises(ValueError, match="size=500 is outside the curve"):
        curve.at(500)


@pytest.mark.parametrize("has_duplicates", [False, True])
def test_zero_risk_interval_uses_near_miss_correlation(has_duplicates):
    rng = np.random.default_rng(1)
    scores = rng.dirichlet(np.full(10, 0.1), 4000)
    labels = (scores.cumsum(axis=1) < rng.random((4000, 1))).sum(axis=1)
    groups = np.arange(4000) % 50
    rows = groups if has_duplicates else np.arange(4000)
    curve = evaluate(SizeCalibrator(2).fit(scores), scores[rows], labels[rows], groups=groups).curve
    risk, high = curve.at(10)[["risk", "high"]].iloc[0]
    assert risk == 0
    assert (
        high == pytest.approx(3.84 / 53.84, rel=0.01) if has_duplicates else high < 2 * 3.84 / 4000
    )


@pytest.mark.parametrize("correlation", [0, 0.3, 0.9])
def test_rate_interval_covers_with_clustered_misses(correlation):
    rng, groups, n_covered = np.random.default_rng(2), np.arange(2000) % 20, 0
    for _ in range(200):
        group_effect, row_effect = rng.normal(size=20)[groups], rng.normal(size=2000)
        difficulty = np.sqrt(correlation) * group_effect + np.sqrt(1 - correlation) * row_effect
        design = SamplingDesign(2000, groups=groups)
        design = replace(design, intraclass_correlation=design.estimate_correlation(difficulty))
        low, high = compute_rate_bounds(design.sum_values(difficulty > 2.326), 0.95)
        n_covered += low <= 0.01 <= high
    assert n_covered >= 184


def test_balanced_interval_covers_with_rare_classes():
    rng, n_covered = np.random.default_rng(3), 0
    shares, risks = 1 / np.arange(1, 31) ** 2, np.linspace(0.02, 0.9, 30)
    for _ in range(300):
        classes = rng.choice(30, 400, p=shares / shares.sum())
        missed = rng.random(400) < risks[classes]
        interval = Interval.from_rate(SamplingDesign(400).sum_balanced(missed, classes), 0.95)
        assert interval.estimate == pytest.approx(pd.Series(missed).groupby(classes).mean().mean())
        n_covered += risks[np.unique(classes)].mean() in interval
    assert n_covered >= 276
