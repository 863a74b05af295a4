import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from betasets import BetaSetClassifier, SizeCalibrator
from betasets.data.schema import Schema
from betasets.evaluation import Batch, check_drift
from betasets.evaluation.drift.columns import ColumnDriftMonitor


def make_survey(n_rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "cover": rng.normal(35, 12, n_rows),
            "income": rng.lognormal(0, 2.5, n_rows),
            "noise": rng.standard_cauchy(n_rows),
            "rare": (rng.random(n_rows) < 0.003) * 50.0,
            "incomplete": np.where(rng.random(n_rows) < 0.4, np.nan, rng.normal(size=n_rows)),
            "month": rng.integers(1, 13, n_rows),
            "site": rng.choice(["north", "south"], n_rows),
            "word": rng.zipf(1.7, n_rows).astype(str),
            "day": pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 30, n_rows), "D"),
        }
    )


def find_moved_columns(training, *chunks):
    monitor = ColumnDriftMonitor(Schema.from_table(training), len(training))
    for chunk in chunks:
        monitor.add_rows(chunk)
    return monitor.find_moved_columns()


@pytest.mark.parametrize("n_training", [10, 100, 2000])
def test_unchanged_distribution_moves_no_column(n_training):
    for seed in range(8):
        training, new = make_survey(n_training, seed), make_survey(10_000, 100 + seed)
        for n_rows in (1, 4, 30, 10_000):
            assert find_moved_columns(training, new[:n_rows]) == {}


def test_later_dates_are_not_drift():
    later = make_survey(500, 1).assign(month=1, day=pd.Timestamp("2024"))
    assert find_moved_columns(make_survey(1000, 0), later) == {}


@pytest.mark.parametrize(
    ("name", "change", "phrase"),
    [
        ("cover", lambda values: values * 10, "far outside"),
        ("cover", lambda values: values / 100, "far smaller"),
        ("cover", lambda values: values * 0, "every value is 0"),
        ("cover", lambda values: values * 0 - 999, "every value is -999"),
        ("incomplete", lambda values: values.fillna(-999), "far outside"),
        ("cover", lambda values: values.mask(values.index % 8 == 0, -999), "in 13% of the rows"),
        ("incomplete", lambda values: values * np.nan, "empty in 100%"),
        ("site", lambda values: None, "empty in 100%"),
        ("site", lambda values: values.str.upper(), "never saw"),
        ("day", lambda values: pd.Timestamp("1900"), "earlier"),
    ],
)
def test_moved_column_is_found_for_any_chunking(name, change, phrase):
    training, new = make_survey(1000, 0), make_survey(300, 1)
    new[name] = change(new[name])
    moved = find_moved_columns(training, new)
    assert list(moved) == [name]
    assert phrase in moved[name]
    assert moved == find_moved_columns(training, new[:7], new[7:200], new[200:])


def test_values_are_checked_without_missing_share():
    schema = Schema.from_table(make_survey(1000, 0))
    for column in schema.columns:
        column.missing_share = None
    monitor = ColumnDriftMonitor(schema, 1000)
    monitor.add_rows(make_survey(300, 1).assign(cover=-999))
    assert list(monitor.find_moved_columns()) == ["cover"]


@pytest.mark.parametrize("rule", ["size", "top"])
def test_batch_and_check_drift_name_moved_column(rule):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 4, 1500)
    X = np.column_stack([rng.normal(20 + 10 * y, 6), rng.normal(size=1500)])
    model = BetaSetClassifier(LinearDiscriminantAnalysis(), rule=rule).fit(X[:500], y[:500])
    model.calibrate(X[500:1000])
    for factor, names in ((1, []), (100, [0])):
        rows = model.score_rows(X[1000:] * [factor, 1])
        batch = Batch(model, alarms_only=True)
        batch.add(model.sets_for(rows), rows=rows)
        assert list(batch.moved_columns) == names
        assert batch.alarms()[:1] == list(batch.moved_columns.values())
        if rule == "size":
            assert check_drift(model, rows).moved_columns == batch.moved_columns


@pytest.mark.parametrize(
    ("concentration", "expects_alarm"), [(0.3, False), (0.25, False), (0.1, True)]
)
def test_alarm_needs_substantial_drift(concentration, expects_alarm):
    rng = np.random.default_rng(0)
    calibrator = SizeCalibrator(2).fit(rng.dirichlet(np.full(10, 0.3), 50_000))
    batch = Batch(calibrator)
    batch.add(calibrator.predict_set(rng.dirichlet(np.full(10, concentration), 50_000)))
    assert (batch.drift().p_value < 1e-4) == (concentration != 0.3)
    assert bool(batch.alarms()) == expects_alarm


def test_alarms_import_no_slow_library():
    program = """
import sys, numpy as np
from betasets import SizeCalibrator
from betasets.evaluation import Batch
scores, by = np.random.default_rng(0).dirichlet(np.ones(5), 4000), np.arange(4000) % 2
rule = SizeCalibrator(2).fit(scores, by=by)
batch = Batch(rule)
batch.add(rule.predict_set(scores**3, by=by), by=by)
assert batch.alarms()
assert not {"statsmodels", "scipy.stats", "matplotlib", "jinja2"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)
