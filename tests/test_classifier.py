import datetime as dt
import pickle

import dask
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from betasets import BetaSetClassifier, SizeCalibrator, SuperLearner
from betasets.data.duplicates import count_overlap
from betasets.data.row_hashing import hash_rows
from betasets.errors import CalibrationWarning, LearnerWarning, NotCalibratedError
from betasets.learners import KKNN, LDA, Caret, Mlr3, Tidymodels
from betasets.paper import load_plant


def compute_mean_size(sets):
    return sets.sum() / sets.shape[0]


@pytest.fixture
def samples(blobs):
    """Labeled rows, unlabeled rows and test rows."""
    return blobs(200, 6), blobs(2000, 6, seed=1)[0], blobs(2000, 6, seed=2)


@pytest.fixture
def tree_model(samples):
    model = BetaSetClassifier(DecisionTreeClassifier(), size=1.5, random_state=0)
    return model.fit(*samples[0]).calibrate(samples[1])


def test_tied_scores_reach_fractional_size(tree_model, samples):
    assert tree_model.expected_size_ == 1.5
    assert compute_mean_size(tree_model.predict_set(samples[2][0])) == pytest.approx(1.5, abs=0.04)


def test_kknn_reaches_size_above_neighbor_count(data_dir):
    X, y = load_plant(data_dir=data_dir)
    train, unlabeled, test = np.split(np.random.default_rng(0).permutation(1600), [1000, 1300])
    model = BetaSetClassifier(KKNN(), size=10).fit(X.iloc[train], y.iloc[train])
    assert (model.predict_proba(X.iloc[test]) > 0).sum(axis=1).mean() < 7
    assert compute_mean_size(
        model.calibrate(X.iloc[unlabeled]).predict_set(X.iloc[test])
    ) == pytest.approx(10, rel=0.03)


def test_sets_are_independent_of_batch(tree_model, samples, monkeypatch):
    X = samples[2][0][:300]
    sets = tree_model.predict_set(X)
    assert np.array_equal(
        np.vstack([tree_model.predict_set(row[None]) for row in X[:30]]), sets[:30]
    )
    assert np.array_equal(tree_model.predict_set(X[::-1].astype(np.float32))[::-1], sets)
    assert np.array_equal(pickle.loads(pickle.dumps(tree_model)).predict_set(X.tolist()), sets)
    assert (tree_model.predict_set(X, size=2.2) >= sets).all()
    assert np.array_equal(tree_model.entry_size(X) <= 1.5, sets)
    monkeypatch.setattr("betasets.ensemble.scoring._CHUNK_CELLS", 100)
    assert np.array_equal(tree_model.predict_set(X, sparse=True).toarray(), sets)


def test_pipeline_thresholds_super_learner_scores(samples):
    (X, y), unlabeled, (test, _) = samples
    pipeline = make_pipeline(StandardScaler(), SuperLearner([LDA(), KKNN()]))
    model = BetaSetClassifier(pipeline, random_state=0).fit(X, y).calibrate(unlabeled)
    scaler, ensemble = model.estimator_
    calibrator = SizeCalibrator(2).fit(ensemble.class_scores(scaler.transform(unlabeled)))
    expected = calibrator.predict_set(ensemble.class_scores(scaler.transform(test)))
    assert np.array_equal(model.predict_set(test), expected)


def test_estimator_seed_makes_sets_reproducible(samples):
    (X, y), unlabeled, _ = samples
    ensemble = SuperLearner([DecisionTreeClassifier(max_features=1)], random_state=1)
    runs = [
        BetaSetClassifier(ensemble).fit(X, y).calibrate(unlabeled).predict_set(X) for _ in range(2)
    ]
    assert np.array_equal(*runs)


def test_predict_set_rejects_stale_calibration(tree_model, samples):
    (X, y), unlabeled, _ = samples
    assert (
        compute_mean_size(tree_model.set_params(size=3).predict_set(unlabeled))
        == tree_model.expected_size_
        == 3
    )
    with pytest.raises(NotCalibratedError, match="these settings"):
        tree_model.set_params(min_size=1).predict_set(unlabeled)
    with pytest.raises(NotCalibratedError, match=r"calibrate\(X_unlabeled\)"):
        tree_model.fit(X, y).predict_set(unlabeled)
    with pytest.raises(ValueError, match="fit"):
        BetaSetClassifier().calibrate(unlabeled)


def test_rejected_training_rows_keep_calibration(tree_model, samples):
    (X, _), unlabeled, _ = samples
    for rows in (X, X[::-1].astype(np.float32), X[:40], np.vstack([unlabeled, X])):
        with pytest.raises(ValueError, match="training sample"):
            tree_model.calibrate(rows)
    assert tree_model.calibrator_.n_rows_ == 2000


@given(st.integers(0, 2**32), st.integers(2, 20_000), st.integers(20, 1000), st.integers(20, 1000))
def test_count_overlap_ignores_chance_repeats(seed, n_values, n, n_new):
    rng = np.random.default_rng(seed)
    training, new = (hash_rows(rng.zipf(1.3, (rows, 1)) % n_values) for rows in (n, n_new + 1000))
    assert count_overlap(training, new) == 0
    assert count_overlap(training, rng.permutation(training)) == n


def test_frequent_repeats_warn_and_give_nearest_size():
    X, y = np.tile([[0.0], [1.0]], (300, 1)), np.arange(600) % 3
    model = BetaSetClassifier(GaussianNB(), size=1.2).fit(X[:90], y[:90])
    with pytest.warns(CalibrationWarning, match="repeat so often"):
        model.calibrate(X)
    assert model.expected_size_ == compute_mean_size(model.predict_set(X)) == 1


@pytest.mark.parametrize("wrap", [FrozenEstimator, lambda estimator: estimator])
def test_prefit_estimator_is_not_refitted(wrap, samples):
    (X, y), unlabeled, (test, _) = samples
    X, unlabeled, test = (
        pd.DataFrame(rows, columns=list("abcde")) for rows in (X, unlabeled, test)
    )
    fitted = GaussianNB().fit(X, y)
    model = BetaSetClassifier(wrap(fitted)).calibrate(unlabeled[list("bcdea")])
    expected = (
        SizeCalibrator(2)
        .fit(fitted.predict_proba(unlabeled))
        .predict_set(fitted.predict_proba(test))
    )
    fitted.fit(X, y[::-1])
    assert np.array_equal(model.predict_set(test.assign(extra=0)), expected)


@pytest.mark.parametrize(
    "labels",
    [
        list("fedcba"),
        [0.5, 1.5, 2.5, 3.5, 4.5, 5.5],
        [dt.date(2020, 1, day) for day in range(1, 7)],
        [(1, k) for k in range(6)],
    ],
    ids=lambda labels: type(labels[0]).__name__,
)
def test_predict_frame_ranks_labels_of_any_type(labels, samples):
    (X, y), unlabeled, (test, _) = samples
    model = (
        BetaSetClassifier(GaussianNB(), size=1.1)
        .fit(X, [labels[k] for k in y])
        .calibrate(unlabeled)
    )
    frame = model.predict_frame(pd.DataFrame(test[:200], index=range(400, 0, -2)))
    probabilities = GaussianNB().fit(X, y).predict_proba(test[:200])
    assert list(frame.index) == list(range(400, 0, -2))
    assert frame["n_labels"].tolist() == model.predict_set(test[:200]).sum(axis=1).tolist()
    for row, expected in zip(frame.itertuples(), probabilities, strict=True):
        best = np.argsort(-expected)[: row.n_labels]
        assert row.labels == [labels[k] for k in best]
        assert row.probabilities == pytest.approx(expected[best])
    assert model.predict_frame(test[:0]).shape == (0, 3)


def test_grid_search_maximizes_coverage(samples):
    (X, y), _, (test, test_y) = samples
    model = BetaSetClassifier(KNeighborsClassifier(), size=2)
    search = GridSearchCV(model, {"estimator__n_neighbors": [1, 20]}).fit(X, y)
    assert search.best_params_ == {"estimator__n_neighbors": 20}
    best = search.best_estimator_.set_params(estimator=GaussianNB()).fit(X, y).calibrate(test)
    assert best.score(test, test_y) == best.predict_set(test)[np.arange(2000), test_y].mean()


def test_calibrate_accepts_texts_and_margins(samples):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3, 900)
    texts = [" ".join(f"w{word}" for word in rng.integers(0, 30, 6) + 5 * k) for k in y]
    model = BetaSetClassifier(make_pipeline(CountVectorizer(), MultinomialNB()), size=1.5)
    assert (
        model.fit(texts[:300], y[:300]).calibrate(texts[300:]).predict_set(texts[300:]).sum() == 900
    )
    ridge = BetaSetClassifier(RidgeClassifier()).fit(*samples[0]).calibrate(samples[1])
    assert ridge.score(*samples[2]) > 0.85


def test_rule_parameters_select_each_rule(samples):
    (X, y), unlabeled, (test, test_y) = samples
    model = BetaSetClassifier(GaussianNB(), size=2).fit(X, y)
    bounded = model.set_params(min_size=1, max_size=4).calibrate(unlabeled).predict_set(test)
    assert set(bounded.sum(axis=1)) == {1, 2, 3, 4}
    assert compute_mean_size(bounded) == pytest.approx(2, abs=0.06)
    model.set_params(min_size=0, max_size=None)
    site = unlabeled[:, 0] > 0
    assert (
        compute_mean_size(model.calibrate(unlabeled, by=site).predict_set(unlabeled, by=site)[site])
        == 2
    )
    weights = np.where(site, 3.0, 1.0)
    sets = model.calibrate(unlabeled, sample_weight=weights).predict_set(unlabeled)
    assert np.average(sets.sum(axis=1), weights=weights) == pytest.approx(2, abs=1e-3)
    assert (model.set_params(rule="top").predict_set(test).sum(axis=1) == 2).all()
    sets = model.set_params(rule="cost", cost=0.1).predict_set(test)
    assert np.array_equal(sets, model.predict_proba(test) >= 0.1)
    for rule in ("coverage", "class_coverage"):
        model.set_params(rule=rule, cost=None, coverage=0.95).calibrate(test[:1000], test_y[:1000])
        covered = model.predict_set(test[1000:])[np.arange(1000), test_y[1000:]]
        assert covered.mean() == pytest.approx(0.95, abs=0.025)


def test_default_accepts_mixed_column_types(blobs):
    X, y = blobs(2300, 5)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "y": X[:, 0],
            "count": pd.array((3 * X[:, 1]).round(), dtype="Int64"),
            "site": pd.array(np.array(list("abcdef"))[y + (X[:, 2] > 0)], dtype="string[pyarrow]"),
            "grade": pd.Categorical(np.where(X[:, 3] > 0, "p", "q")),
            "flag": pd.array(X[:, 4] > 0, dtype="boolean"),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 99, 2300), "D"),
            "id": [f"row {i}" for i in range(2300)],
            "constant": 1,
        }
    )
    frame = frame.mask(rng.random(frame.shape) < 0.2).set_axis(rng.integers(0, 9, 2300))
    model = BetaSetClassifier(random_state=0).fit(frame[:300], y[:300]).calibrate(frame[300:1300])
    sets = model.predict_set(frame[1300:])
    assert not model.estimator_.failures_
    assert compute_mean_size(sets) == pytest.approx(2, rel=0.05)
    assert sets[np.arange(1000), y[1300:]].mean() > 0.93
    assert np.array_equal(model.predict_set(pl.from_pandas(frame[1300:])), sets)


@pytest.mark.parametrize(
    "counts", [[3] * 300, [1, 1, 2, 2, 3, 5, 10, 30, 200]], ids=["many", "rare"]
)
def test_default_accepts_many_or_rare_classes(counts, recwarn):
    rng = np.random.default_rng(0)
    centers, y = rng.normal(scale=1.5, size=(len(counts), 4)), np.repeat(range(len(counts)), counts)
    X, unlabeled, test = (
        centers[k] + rng.normal(size=(len(k), 4)) for k in (y, *rng.choice(y, (2, 700)))
    )
    model = BetaSetClassifier(size=3, random_state=0).fit(X, y).calibrate(unlabeled)
    assert compute_mean_size(model.predict_set(test)) == pytest.approx(3, rel=0.07)
    assert not model.estimator_.failures_
    assert not [warning for warning in recwarn if warning.category is LearnerWarning]


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 0], {"size": 3.5}, r"size <= n_classes \(3\)"),
        ([1, 1, 1, 1], {}, "only one class"),
        ([0, 1, 0], {}, "3 values for 4 rows"),
        (["a", "b", None, "a"], {}, r"calibrate\(\)"),
        (["a", 1, "a", 1], {}, "one type"),
        ([0, 1, 2, 0], {"rule": "best"}, "rule='best' is invalid"),
        ([0, 1, 2, 0], {"cost": 0.1}, "rule='cost'"),
    ],
)
def test_fit_rejects_invalid_input(y, options, message):
    with pytest.raises(ValueError, match=message):
        BetaSetClassifier(**options).fit(np.eye(4), y)


def test_default_size_for_two_classes(blobs):
    model = BetaSetClassifier(GaussianNB()).fit(*blobs(n_classes=2))
    assert model.calibrate(blobs(400, 2, seed=1)[0]).expected_size_ == model.size_ == 1.25


@pytest.mark.parametrize(
    "estimator", [BetaSetClassifier(), SuperLearner(), Caret("a"), Tidymodels("a"), Mlr3("a")]
)
def test_dask_does_not_rebuild_estimator(estimator):
    assert dask.compute(estimator, dask.delayed(1))[0] is estimator


def test_dask_token_includes_subclass_parameters():
    class CustomClassifier(BetaSetClassifier):
        def __init__(self, margin):
            super().__init__()
            self.margin = margin

    assert dask.base.tokenize(CustomClassifier(1)) != dask.base.tokenize(CustomClassifier(2))


def test_set_params_does_not_mutate_calibrator(blobs):
    model = BetaSetClassifier(GaussianNB()).fit(*blobs()).calibrate(blobs(400, seed=1)[0])
    previous = model.calibrator_
    assert (model.set_params(size=3).calibrator_.expected_size_, previous.expected_size_) == (3, 2)


def test_calibrate_accepts_scored_rows(blobs):
    model, unlabeled = BetaSetClassifier(GaussianNB()).fit(*blobs()), blobs(400, seed=1)[0]
    expected = model.calibrate(unlabeled, class_shares={0: 4, 1: 3, 2: 2, 3: 1}).predict_set(
        unlabeled
    )
    rows, model.estimator_ = model.score_rows(unlabeled), GaussianNB()
    model.calibrate(rows, class_shares={0: 4, 1: 3, 2: 2, 3: 1})
    np.testing.assert_array_equal(model.sets_for(rows), expected)
