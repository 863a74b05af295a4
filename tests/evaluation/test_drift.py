import json

import numpy as np
import pytest
from scipy import stats

from betasets import SizeCalibrator, TopRule
from betasets.evaluation import check_drift, rows_needed, size_interval

pytestmark = pytest.mark.filterwarnings("error", "ignore::betasets.errors.CalibrationWarning")


def make_scores(n_rows, seed, concentration=0.3):
    return np.random.default_rng(seed).dirichlet(np.full(10, concentration), size=n_rows)


CALIBRATOR = SizeCalibrator(2).fit(make_scores(400, 0))


@pytest.mark.parametrize("size", [None, 3.5])
def test_size_interval_matches_formula(size):
    n_labels = CALIBRATOR.predict_set(make_scores(400, 0), size).sum(axis=1)
    margin = stats.t.ppf(0.95, 399) * np.sqrt((n_labels.var(ddof=1) + 2 / 400) / 400)
    expected = (size or 2) - margin, (size or 2) + margin
    assert tuple(size_interval(CALIBRATOR, size, confidence=0.9)) == pytest.approx(expected)


def test_size_interval_is_degenerate_at_size_bound():
    assert tuple(size_interval(SizeCalibrator(1, min_size=1).fit(make_scores(50, 0)))) == (1, 1)
    assert tuple(size_interval(SizeCalibrator(3, max_size=3).fit(make_scores(50, 0)))) == (3, 3)


def test_rows_needed_scales_with_inverse_square_margin():
    margin = size_interval(CALIBRATOR).margin * (1 + 1e-9)
    assert rows_needed(CALIBRATOR, margin) == 400
    assert rows_needed(CALIBRATOR, margin / 2) == pytest.approx(1600, rel=0.03)


def test_rows_needed_scales_with_group_size():
    rows = np.repeat(np.arange(400), 3)
    grouped = SizeCalibrator(2).fit(make_scores(400, 0)[rows], groups=rows)
    assert rows_needed(grouped, 0.03) == pytest.approx(3 * rows_needed(CALIBRATOR, 0.03), rel=0.02)


def test_drift_test_matches_welch():
    batch = make_scores(1500, 1, concentration=0.36)
    sizes = CALIBRATOR.predict_set(batch).sum(axis=1), CALIBRATOR.get_calibration_sizes().n_labels
    welch, drift = stats.ttest_ind(*sizes, equal_var=False), check_drift(CALIBRATOR, batch)
    assert tuple(drift.difference) == pytest.approx(tuple(welch.confidence_interval()), abs=0.002)
    assert drift.p_value == pytest.approx(welch.pvalue, rel=0.15)


def test_subgroup_tests_detect_offsetting_sizes():
    def make_sites(seed):
        parts = [make_scores(600, seed, 0.1), make_scores(600, seed + 1, 1.0)]
        return np.concatenate(parts), np.repeat(["sharp", "flat"], 600)

    (calibration, calibration_by), (batch, by) = make_sites(0), make_sites(2)
    pooled = check_drift(SizeCalibrator(2).fit(calibration), batch, by=by)
    assert not pooled.drifted
    assert pooled.by_subgroup["drifted"].all()
    assert "calibrating by subgroup" in " ".join(str(pooled).split())
    assert json.loads(json.dumps(pooled.to_dict()))["by_subgroup"][0]["subgroup"] == "flat"

    calibrator = SizeCalibrator(2).fit(calibration, by=calibration_by)
    assert not check_drift(calibrator, batch, by=by).by_subgroup["drifted"].any()
    assert check_drift(calibrator, batch[:600], by=["flat"] * 600).drifted
    expected = size_interval(SizeCalibrator(2).fit(calibration[600:]))
    assert size_interval(calibrator, subgroup="flat") == expected


def test_single_row_is_not_significant():
    drift = check_drift(CALIBRATOR, np.full((1, 10), 0.9))
    assert (drift.mean_size, drift.p_value) == (10, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: check_drift(TopRule(2), make_scores(5, 0)), 'rule="size"'),
        (lambda: check_drift(CALIBRATOR, make_scores(0, 0)), "no rows"),
        (lambda: size_interval(CALIBRATOR, subgroup="north"), "subgroup='north' is not a subgroup"),
        (lambda: size_interval(CALIBRATOR, size=11), r"size=11 .* n_classes \(10\)"),
        (lambda: rows_needed(CALIBRATOR, 0), "positive"),
        (lambda: rows_needed(CALIBRATOR, 1e-12), "too small"),
        (lambda: rows_needed(SizeCalibrator(2).fit(make_scores(1, 0)), 0.1), "one row or group"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
