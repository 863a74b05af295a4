"""Detection and false alarm rates of the drift checks, on tables that scikit-learn bundles.

Run with `-s` to see the figures that docs/drift.md states.
"""

from collections import Counter, defaultdict

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from betasets import BetaSetClassifier
from betasets.evaluation import Batch

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning"),
]

N_SPLITS = 20
CORRUPTIONS = {
    "×100": lambda values: values * 100,
    "×10": lambda values: values * 10,
    "×2.54": lambda values: values * 2.54,
    "÷2.54": lambda values: values / 2.54,
    "÷10": lambda values: values / 10,
    "÷100": lambda values: values / 100,
    "all −999": lambda values: np.full_like(values, -999),
    "a fifth −999": lambda values: np.where(np.arange(len(values)) % 5, values, -999),
}


@pytest.fixture(scope="module")
def splits():
    """For each table and seed: a model from 40% + 20% of the rows, and the other 40% as (X, y)."""
    results = []
    for load_table in (load_breast_cancer, load_digits, load_wine):
        X, y = load_table(return_X_y=True)
        for seed in range(N_SPLITS):
            order = np.random.default_rng(seed).permutation(len(y))
            train, calibration, new = np.split(order, [int(0.4 * len(y)), int(0.6 * len(y))])
            estimator = make_pipeline(StandardScaler(), LogisticRegression())
            model = BetaSetClassifier(estimator).fit(X[train], y[train]).calibrate(X[calibration])
            results.append((model, X[new], y[new]))
    return results


def build_batch(model, X):
    batch, rows = Batch(model), model.score_rows(X)
    batch.add(model.sets_for(rows), rows=rows)
    return batch


def test_unchanged_rows_raise_no_alarm(splits):
    alarms = [build_batch(model, X[:n]).alarms() for model, X, _ in splits for n in (1, 30, None)]
    print(f"\nAlarms in {sum(map(bool, alarms))} of {len(alarms)} unchanged samples")
    assert not any(alarms)


def test_corrupted_column_detection_rate(splits):
    rates = defaultdict(list)
    for model, X, _ in splits[:: N_SPLITS // 2]:
        is_continuous = np.array([len(np.unique(values)) > 10 for values in X.T])
        for name, corrupt_values in CORRUPTIONS.items():
            # Columns are tested independently, so one batch corrupts all of them.
            corrupted = np.where(is_continuous, np.apply_along_axis(corrupt_values, 0, X), X)
            moved_columns = build_batch(model, corrupted).moved_columns
            rates[name].append(len(moved_columns) / is_continuous.sum())
    means = {name: np.mean(values) for name, values in rates.items()}
    print("\nColumns detected: " + "; ".join(f"{name} {mean:.0%}" for name, mean in means.items()))
    assert min(means["×100"], means["all −999"]) >= 0.8


def test_diagnosis_accuracy(splits):
    rng, diagnoses = np.random.default_rng(0), defaultdict(Counter)
    for model, X, y in splits:
        ratios = rng.dirichlet(np.ones(y.max() + 1)) / np.bincount(y)
        column = X[:, rng.choice(np.flatnonzero((np.median(X, axis=0) < X).mean(axis=0) > 0.4))]
        samples = {
            "unchanged": X,
            "new prior": X[rng.random(len(y)) < ratios[y] / ratios.max()],
            "selected": X[column > np.median(column)],
            "noisy": rng.normal(X, 0.7 * X.std(axis=0)),
        }
        for name, rows in samples.items():
            diagnoses[name][build_batch(model, rows).drift().change] += 1
    for name, counts in diagnoses.items():
        print(f"\n{name}: no change {counts[None]}, mix {counts['mix']}, rows {counts['rows']}")
    assert diagnoses["unchanged"][None] >= 0.9 * len(splits)
    assert diagnoses["new prior"]["rows"] <= 0.1 * len(splits)
