"""The libraries "auto" and "strong", through `SuperLearner`."""

import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression

from betasets import BetaSetClassifier, SuperLearner, load
from betasets.data.splits import ThreeWaySplitter
from betasets.learners import Encoded
from betasets.learners.strong import LinearDiscriminant
from betasets.learners.strong.library import DataShape, select_strong_members
from betasets.paper import load_plant


def select_members(*shape):
    return select_strong_members(DataShape(*shape)).members


def make_ensemble(**options):
    return SuperLearner("strong", on_error="raise", random_state=0, **options)


def make_mixed_table(n_rows, seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(3, size=n_rows)
    table = pd.DataFrame(
        {
            "length": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(2.0 * codes)),
            "colour": np.array(["red", "green", "blue"])[(codes + rng.poisson(0.2, n_rows)) % 3],
            "income": rng.lognormal(10 + codes, 2),
            "constant": 1,
        }
    )
    return table, np.array(["ash", "elm", "oak"], dtype=object)[codes]


def test_kernel_ridge_switches_to_nystrom():
    small, large = (select_members(n_rows, 50, 30) for n_rows in (4000, 4001))
    assert small["kernel_ridge"].n_centres is None
    assert large["kernel_ridge"].n_centres == 2000
    assert set(small) - set(large) == {"kernel_discriminant"}


@pytest.mark.parametrize(
    ("shape", "is_selected"),
    [
        ((500, 40, 10), True),
        ((500, 41, 10), False),
        ((2000, 500, 10), True),
        ((499, 5, 2), False),
        ((1000, 5, 21), False),
        ((50_000, 5, 51), False),
        ((50_000, 501, 20), False),
    ],
)
def test_boosted_trees_selection_by_shape(shape, is_selected):
    assert ("boosted_trees" in select_members(*shape)) is is_selected


def test_members_fit_and_reload_on_weighted_mixed_table(tmp_path):
    (X, y), (unlabeled, _), (X_test, y_test) = (make_mixed_table(500, seed) for seed in range(3))
    y[0] = "yew"
    model = BetaSetClassifier(make_ensemble(cv=2, strict=True), size=1.3, random_state=0)
    model.fit(X, y, sample_weight=1 + np.arange(500) % 2).calibrate(unlabeled)
    assert len(model.estimator_.learners_) == 14
    assert (
        model.predict_set(X_test)[np.arange(500), model.classes_.searchsorted(y_test)].mean() > 0.93
    )

    with pytest.warns(UserWarning, match="holds training rows"):
        model.save(tmp_path / "model.bsets")
    loaded = load(tmp_path / "model.bsets")
    np.testing.assert_array_equal(loaded.predict_set(X_test), model.predict_set(X_test))
    reloaded = loaded.estimator_.learner_proba(X_test)
    for name, expected in model.estimator_.learner_proba(X_test).items():
        np.testing.assert_allclose(reloaded[name], expected, atol=1e-12)


def test_scores_are_independent_of_n_jobs():
    X, y = make_blobs(130, 4, centers=4, cluster_std=5, random_state=0)
    serial, parallel = (
        make_ensemble(cv=2, n_jobs=n_jobs).fit(X[:110], y[:110]) for n_jobs in (1, 2)
    )
    np.testing.assert_array_equal(serial.class_scores(X[110:]), parallel.class_scores(X[110:]))


@pytest.mark.filterwarnings("error")
def test_auto_library_includes_r_learners_without_warnings():
    X, y = make_blobs(90, 3, centers=3, cluster_std=4, random_state=0)
    model = SuperLearner(cv=2, random_state=0).fit(X, y)
    assert {"rforest", "svm", "kknn", "softmax", "kernel_ridge"} <= set(model.weights_.index)
    assert set(model.left_out_) == {"boosted_trees", "network"}
    assert model.weights_[model.weights_ > 0].min() > 0.015
    model.fit(X, y, sample_weight=1 + y)
    assert model.left_out_["svm"] == "it cannot use sample_weight"
    assert "svm" not in model.weights_
    assert not model.failures_


def make_postcode_table(n_rows, n_levels, seed):
    """The postcode determines a pair of classes, and the sign of a·b one of the pair."""
    rng = np.random.default_rng(seed)
    postcodes, (a, b) = rng.integers(n_levels, size=n_rows), rng.normal(size=(2, n_rows))
    table = pd.DataFrame({"postcode": postcodes.astype(str), "a": a, "b": b})
    return table, 2 * (postcodes % 2) + (a * b > 0)


def test_wide_table_learns_levels_and_interaction():
    model = SuperLearner(cv=3, on_error="raise", random_state=0).fit(
        *make_postcode_table(4500, 600, 0)
    )
    assert all(member.is_wide_ for member in model.learners_.values())
    assert model.score(*make_postcode_table(1000, 600, 1)) > 0.93


@pytest.mark.parametrize("member", [LinearDiscriminant(), LogisticRegression()])
def test_wide_table_stays_sparse(member):
    X, y = make_postcode_table(40_000, 10_000, 0)
    tracemalloc.start()
    probabilities = Encoded(member).fit(X, y).predict_proba(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert probabilities.shape == (40_000, 4)
    assert peak_bytes < 50e6  # The dense matrix would take 3e9 bytes.


def test_sparse_text_learns_rare_words(tmp_path):
    rng, y = np.random.default_rng(0), np.arange(900) % 3
    words = 3 * rng.integers(2000, size=(900, 60)) + y[:, None]
    X = sparse.csr_array((np.ones(words.size), (np.repeat(range(900), 60), words.ravel())))
    model = BetaSetClassifier(size=1.1, random_state=0).fit(X[:300], y[:300]).calibrate(X[300:600])
    assert model.score(X[600:], y[600:]) > 0.97
    assert model.estimator_.left_out_.keys() >= {"rforest", "svm"}
    with warnings.catch_warnings(action="ignore"):
        model.save(tmp_path / "model.bsets")
    np.testing.assert_array_equal(
        load(tmp_path / "model.bsets").predict_set(X[600:]), model.predict_set(X[600:])
    )


def test_plant_risk_and_calibration(data_dir):
    X, y = load_plant(data_dir=data_dir)
    codes = np.unique(y, return_inverse=True)[1]
    split = ThreeWaySplitter(codes, (1000, 200, 400), seed=0, balanced=True).draw_split(0)
    model = BetaSetClassifier(size=2, random_state=0)
    model.fit(X.iloc[split.train], codes[split.train]).calibrate(X.iloc[split.unlabeled])
    X_test, y_test = X.iloc[split.test], codes[split.test]
    # The risk of the paper's library is about 0.21.
    assert 1 - model.predict_set(X_test)[np.arange(400), y_test].mean() < 0.11
    probabilities = model.predict_proba(X_test)
    accuracy = np.mean(probabilities.argmax(axis=1) == y_test)
    assert probabilities.max(axis=1).mean() == pytest.approx(accuracy, abs=0.06)
