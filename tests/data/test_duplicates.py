import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from betasets import BetaSetClassifier, SuperLearner, evaluate
from betasets.data.alignment import ValidatedRows
from betasets.data.duplicates import SampleFingerprint, detect_subjects
from betasets.errors import CopiedRowsWarning, LeakWarning
from betasets.evaluation import size_interval
from betasets.learners import RandomForest


def make_discrete_data(dataset_name, n_rows, rng):
    """Return independent rows that repeat by chance, with their labels."""
    y = rng.integers(0, 6, n_rows)
    if dataset_name == "survey":
        modes = (y[:, None] + np.arange(6)) % 4
        return np.where(rng.random((n_rows, 6)) < 0.5, modes, rng.integers(0, 4, (n_rows, 6))), y
    if dataset_name == "symptoms":
        prototypes = np.random.default_rng(0).random((6, 40)) < 0.3
        return prototypes[y] ^ (rng.random((n_rows, 40)) < 0.03), y
    if dataset_name == "counts":
        return sparse.csr_array(rng.poisson(np.linspace(0.01, 0.2, 30), (n_rows, 30))), y
    site = rng.integers(0, 400, n_rows)
    if dataset_name == "postcode":
        return pd.DataFrame({"code": site.astype(str), "region": site % 5}), site % 6
    return np.random.default_rng(0).normal(size=(400, 4))[site], y


def find_subjects(table, labels=None, groups=None):
    return detect_subjects(ValidatedRows(table), labels, groups)


def count_shared_rows(fingerprint, table):
    return fingerprint.count_shared_rows(ValidatedRows(table))


DATASET_NAMES = ["survey", "symptoms", "counts", "postcode", "site measurements"]


@pytest.mark.parametrize("dataset_name", DATASET_NAMES)
def test_chance_repeats_are_not_duplicates_or_overlap(dataset_name):
    rng = np.random.default_rng(0)
    for n_rows, n_new in [(100, 300), (600, 200), (3000, 100), (1000, 1000)] * 3:
        table, y = make_discrete_data(dataset_name, n_rows, rng)
        assert find_subjects(table, y).n_duplicates <= 0.02 * n_rows
        fingerprint = SampleFingerprint.from_rows(ValidatedRows(table), y)
        assert count_shared_rows(fingerprint, make_discrete_data(dataset_name, n_new, rng)[0]) == 0


@pytest.mark.parametrize("dataset_name", DATASET_NAMES[:2])
def test_deduplicated_training_rows_give_no_false_overlap(dataset_name):
    rng = np.random.default_rng(1)
    for n_rows, n_new in [(5000, 1000), (2000, 300), (600, 600)] * 3:
        distinct = pd.DataFrame(make_discrete_data(dataset_name, n_rows, rng)[0]).drop_duplicates()
        fingerprint = SampleFingerprint.from_rows(ValidatedRows(distinct))
        assert count_shared_rows(fingerprint, make_discrete_data(dataset_name, n_new, rng)[0]) == 0
        assert count_shared_rows(fingerprint, distinct[::2]) == len(distinct[::2])


@given(st.integers(0, 2**32), st.integers(100, 500), st.integers(3, 30), st.floats(0.05, 2))
def test_duplicates_share_subject_code(seed, n_rows, n_columns, fraction):
    rng = np.random.default_rng(seed)
    original_indices = rng.permutation(
        np.r_[np.arange(n_rows), rng.integers(n_rows, size=int(fraction * n_rows))]
    )
    table = rng.normal(size=(n_rows, n_columns)).round(4)[original_indices]
    subjects = find_subjects(table, original_indices % 5)
    assert subjects.n_duplicates == len(original_indices) - n_rows
    assert len(set(zip(subjects.codes, original_indices, strict=True))) == n_rows


@pytest.mark.parametrize("multiplicity", [2, 3])
def test_tiled_discrete_table_is_detected(multiplicity):
    table, y = make_discrete_data("survey", 800, np.random.default_rng(0))
    subjects = find_subjects(np.tile(table, (multiplicity, 1)), np.tile(y, multiplicity))
    assert subjects.n_duplicates == (multiplicity - 1) * 800


def test_duplicates_merge_groups():
    table = np.random.default_rng(0).normal(size=(60, 4))
    table[[10, 11, 12]] = table[[0, 1, 2]]
    subjects = find_subjects(table, groups=np.arange(60) // 10)
    assert len(set(subjects.codes[:20])) == 1
    assert len(set(subjects.codes)) == 5


@pytest.mark.parametrize("cv", [5, KFold(5, shuffle=True)])
def test_duplicates_give_no_weight_to_overfit_learner(blobs, cv):
    X, y = blobs(300, spread=0.7)
    library = [("tree", DecisionTreeClassifier()), ("rf", RandomForest()), ("nb", GaussianNB())]
    with pytest.warns(CopiedRowsWarning, match="300 duplicates"):
        model = SuperLearner(library, cv=cv, random_state=0).fit(np.r_[X, X], np.r_[y, y])
    assert model.weights_.idxmax() == "nb"
    # Out-of-bag scoring would have its own entry.
    unused, pruned = "weight 0, so no model is kept", "stopped as clearly hopeless after 2 folds"
    assert model.shortcuts_.get("rf") in (None, unused, pruned)


def test_size_interval_counts_duplicates_once(blobs):
    model, unlabeled = BetaSetClassifier(GaussianNB()).fit(*blobs()), blobs(500, seed=1)[0]
    margin = size_interval(model.calibrate(unlabeled)).margin
    with pytest.warns(CopiedRowsWarning, match="1,000 duplicates"):
        model.calibrate(np.tile(unlabeled, (3, 1)))
    assert size_interval(model).margin == pytest.approx(margin, rel=0.02)
    with pytest.warns(UserWarning) as caught:
        model.calibrate(np.r_[unlabeled, unlabeled[[0] * 500]])
    assert "500 duplicates" in str(caught[0].message)
    mean_size = model.predict_set(blobs(5000, seed=2)[0]).sum(axis=1).mean()
    assert mean_size in size_interval(model)


@pytest.mark.parametrize("decimals", [2, 3, 6])
@pytest.mark.parametrize("n_columns", [2, 6, 200])
def test_calibrate_rejects_duplicated_or_rounded_training_rows(blobs, decimals, n_columns):
    X, y = blobs(400, n_features=n_columns)
    for train, unlabeled in [
        (X, X.round(decimals)),
        (np.r_[X, X], X),
        (X, np.r_[X, X].round(decimals)),
    ]:
        model = BetaSetClassifier(GaussianNB()).fit(train, np.resize(y, len(train)))
        with pytest.raises(ValueError, match="training sample"):
            model.calibrate(unlabeled)
    new_rows = blobs(400, n_features=n_columns, seed=1)[0].round(decimals)
    assert model.calibrate(new_rows).expected_size_ == 2


def test_evaluate_rejects_labeled_calibration_rows(blobs):
    model = BetaSetClassifier(GaussianNB(), rule="coverage").fit(*blobs())
    model.calibrate(*blobs(300, seed=1))
    with pytest.raises(ValueError, match="calibration sample"):
        evaluate(model, *blobs(300, seed=1))
    assert 0.05 < evaluate(model, *blobs(1000, seed=2)).risk < 0.16


@pytest.mark.parametrize("recode", [lambda y: 10 - y, lambda y: np.array(list("wxyz"))[y]])
def test_fit_warns_of_recoded_label(blobs, recode, recwarn):
    X, y = blobs()
    table = pd.DataFrame(X).add_prefix("x").assign(half=y // 2)
    BetaSetClassifier(LogisticRegression()).fit(table, y)
    assert not [warning for warning in recwarn if warning.category is LeakWarning]
    with pytest.warns(LeakWarning, match="^The column 'code' seems"):
        BetaSetClassifier(RandomForest(ntree=5)).fit(table.assign(code=recode(y)), y)


def test_random_split_with_duplicates_warns(blobs):
    X, y = blobs(2000)
    rows = np.random.default_rng(0).permutation(np.r_[np.arange(2000), np.arange(400)])
    model = BetaSetClassifier(GaussianNB()).fit(X[rows[:1000]], y[rows[:1000]])
    with pytest.warns(CopiedRowsWarning) as caught:
        model.calibrate(X[rows[1000:]])
    n_shared = np.isin(rows[1000:], rows[:1000]).sum()
    expected = f"{n_shared} of the 1400 rows of X are duplicates of training rows"
    assert expected in str(caught[0].message)
    with pytest.raises(ValueError, match="training sample"):
        model.calibrate(X[rows[700:]])
