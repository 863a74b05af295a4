"""Invariants of every member, on ordinary and on degenerate data."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from sklearn.base import clone

from betasets.learners.strong import (
    BoostedTrees,
    Forest,
    KernelDiscriminant,
    KernelRidge,
    LinearDiscriminant,
    LocalHull,
    Logistic,
    Metric,
    NaiveBayes,
    Network,
    QuadraticDiscriminant,
)

FULL_METRIC = Metric(ranks=True, relevance_steps=3, shrinkage=2, stretch_steps=2)
GENERAL_MEMBERS = {
    "lda": LinearDiscriminant(),
    "screened lda": LinearDiscriminant(ranks=True, screen=True),
    "qda": QuadraticDiscriminant(Metric(shrinkage=0.001), random_state=0),
    "hull": LocalHull(random_state=0),
    "regional hull": LocalHull(FULL_METRIC, regional=True, random_state=0),
    "kernel ridge": KernelRidge(FULL_METRIC, random_state=0),
    "nystrom": KernelRidge(n_centres=30, random_state=0),
    "kernel discriminant": KernelDiscriminant(Metric(shrinkage=0.003), random_state=0),
    "extra trees": Forest("random", 10, random_state=0),
    "random forest": Forest("best", 10, random_state=0),
}
parametrize_general_members = pytest.mark.parametrize(
    "member", GENERAL_MEMBERS.values(), ids=GENERAL_MEMBERS
)
# These need counts or many rows to learn well, but must accept any data.
SPECIALIZED_MEMBERS = {
    "naive bayes": NaiveBayes(),
    "logistic": Logistic(),
    "boosted trees": BoostedTrees(2, random_state=0),
    "network": Network(random_state=0),
}
parametrize_all_members = pytest.mark.parametrize(
    "member",
    (GENERAL_MEMBERS | SPECIALIZED_MEMBERS).values(),
    ids=GENERAL_MEMBERS | SPECIALIZED_MEMBERS,
)


@pytest.fixture(autouse=True, scope="module")
def reduced_epochs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("betasets.learners.strong.network.MAX_EPOCHS", 8)
        yield


def make_blobs(n_rows, n_features, n_classes, spread=3.0):
    rng = np.random.default_rng(0)
    y = np.arange(n_rows) % n_classes
    centres = spread * rng.normal(size=(n_classes, n_features))
    return centres[y] + rng.normal(size=(n_rows, n_features)), y


def assert_probabilities(probabilities, shape):
    assert probabilities.shape == shape
    assert probabilities.min() >= 0
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@parametrize_all_members
@pytest.mark.parametrize(
    "shape", [(2, 1, 2), (5, 3, 5), (60, 1, 3), (30, 400, 3), (330, 4, 300)], ids=str
)
@pytest.mark.filterwarnings("error")
def test_extreme_shapes_give_valid_probabilities(member, shape):
    X, y = make_blobs(*shape)
    assert_probabilities(
        clone(member).fit(X, y).predict_proba(X[:20] + 0.1), (len(X[:20]), shape[2])
    )


@parametrize_all_members
@pytest.mark.filterwarnings("error")
@settings(max_examples=25)
@given(data=st.data())
def test_degenerate_values_give_valid_probabilities(member, data):
    n_rows, n_features = data.draw(st.integers(2, 40)), data.draw(st.integers(1, 4))
    values = st.sampled_from([0.0, 1.0, -1.0, 1e-200, 1e200, 1.7e9, 1.7e9 + 1])
    X = data.draw(arrays(float, (n_rows, n_features), elements=values))
    y = data.draw(arrays(int, n_rows, elements=st.integers(0, 3)))
    X_test = data.draw(arrays(float, (3, n_features), elements=values))
    assert_probabilities(clone(member).fit(X, y).predict_proba(X_test), (3, len(set(y))))


@parametrize_general_members
def test_accuracy_is_scale_invariant(member):
    X, y = make_blobs(400, 6, 5)
    X = np.column_stack([X * [1e-9, 1, 1e9, 1, 1, 1] + [0, 1.7e9, 0, 0, 0, 0], np.ones(400)])
    assert clone(member).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.93


@parametrize_general_members
def test_tied_scores_are_batch_invariant(member):
    rng = np.random.default_rng(0)
    X, y = rng.integers(2, size=(300, 7)).astype(float), rng.integers(3, size=300)
    model = clone(member).fit(X, y)
    row_by_row = np.concatenate([model.predict_proba(row[None]) for row in X[:40]])
    np.testing.assert_allclose(row_by_row, model.predict_proba(X)[:40], atol=1e-7)


@parametrize_all_members
def test_zero_weight_rows_are_ignored(member):
    X, y = make_blobs(90, 3, 3)
    weighted = clone(member).fit(X, y, sample_weight=y != 1).predict_proba(X)
    subset = clone(member).fit(X[y != 1], y[y != 1]).predict_proba(X)
    np.testing.assert_allclose(weighted[:, [0, 2]], subset)
    assert not weighted[:, 1].any()


@parametrize_general_members
def test_class_weight_raises_probability(member):
    X, y = make_blobs(300, 2, 2, spread=0)
    X = X.round()
    unweighted = clone(member).fit(X, y).predict_proba(X)
    weighted = clone(member).fit(X, y, sample_weight=1 + 4 * y).predict_proba(X)
    assert weighted[:, 1].mean() > unweighted[:, 1].mean() + 0.1


@parametrize_general_members
def test_model_size_with_100_classes(member):
    X, y = make_blobs(500, 10, 100)
    assert len(pickle.dumps(clone(member).fit(X, y))) < 1_200_000


def test_fit_rejects_negative_weights():
    with pytest.raises(ValueError, match=r"sample_weight.*negative"):
        LinearDiscriminant().fit([[0], [1]], [0, 1], sample_weight=[1, -1])
