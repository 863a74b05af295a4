"""The contract of every R learner, and the edge cases of each."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from betasets import RError, SuperLearner, learners
from betasets.data.training import TrainingData
from betasets.errors import LearnerSetupError, LearnerWarning
from betasets.learners import KKNN, LDA, SVM, Polyclass, RandomForest, RLearner
from betasets.learners.r.adapters import ADAPTERS
from betasets.rbridge.client import R_WORKERS
from betasets.saved import registry

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.RWarning")

FAST_PARAMS = {"rforest": {"ntree": 60}, "ranger": {"num_trees": 60}}
LEARNERS = [
    *(adapter(**FAST_PARAMS.get(name, {})) for name, adapter in ADAPTERS.items()),
    RLearner("function(x, y) MASS::lda(x, y)", "function(model, x) predict(model, x)$posterior"),
]


@pytest.fixture(params=LEARNERS, ids=lambda learner: type(learner).__name__)
def learner(request):
    return clone(request.param).set_params(random_state=0)


@pytest.mark.parametrize("adapter", ADAPTERS.values())
def test_adapter_is_exported_and_uses_declared_package(adapter, blobs):
    assert getattr(learners, adapter.__name__) is adapter
    assert adapter.__name__ in learners.__all__
    assert registry.find_entry(adapter()).name == adapter.__name__
    assert adapter.package in adapter().fit(*blobs()).r_versions_


def test_user_subclass_keeps_constructor_and_is_unregistered():
    class CustomLDA(LDA):
        short_name = "custom"

        def __init__(self, nu=5):
            super().__init__("t")
            self.nu = nu

    assert clone(CustomLDA(nu=7)).get_params() == {"nu": 7}
    assert CustomLDA not in ADAPTERS.values()
    assert registry.find_entry(CustomLDA()) is None


@pytest.mark.parametrize(("n_classes", "n_features"), [(4, 5), (2, 1)])
def test_probabilities_follow_sorted_classes(learner, blobs, n_classes, n_features):
    X, codes = blobs(120, n_classes, n_features)
    X[:, 0] += 8 * codes
    # Integer labels that first occur out of order, and that sort differently as strings.
    y = np.array([100, 9, -3, 20])[codes]
    probabilities = learner.fit(X, y).predict_proba(X)
    assert list(learner.classes_) == sorted(set(y))
    assert np.allclose(probabilities.sum(axis=1), 1)
    assert (learner.predict(X) == y).mean() > 0.85
    assert np.allclose(learner.predict_proba(X[3:4]), probabilities[3:4])
    assert learner.predict_proba(X[:0]).shape == (0, n_classes)


def test_unsafe_names_and_labels_do_not_change_scores(learner, blobs):
    X, y = blobs()
    expected = clone(learner).fit(X, y).predict_proba(X)
    frame = pd.DataFrame(X, columns=["y", "a b", "a b", "", "`);q()#é"])
    labels = np.array(["", '"); q("no', "NA", "ü"])[y]
    assert np.array_equal(learner.fit(frame, labels).predict_proba(frame), expected)


def test_column_and_level_order_is_ignored(learner, blobs):
    X, y = blobs()
    frame = pd.DataFrame(X).assign(
        site=pd.Categorical(np.array(list("abc"))[(y + (X[:, 0] > 0)) % 3])
    )
    expected = learner.fit(frame, y).predict_proba(frame)
    rotated = frame[np.roll(frame.columns, 2)].assign(extra=1)
    rotated["site"] = rotated["site"].cat.reorder_categories(list("bca"))
    assert np.array_equal(learner.predict_proba(rotated), expected)
    with pytest.raises(ValueError, match=r"lacks columns.*'site'"):
        learner.predict_proba(frame.drop(columns="site"))


def test_missing_values_and_unseen_levels_keep_all_rows(learner, blobs):
    X, y = blobs(240, spread=3)
    X[::7, 1] = np.nan
    frame = pd.DataFrame(X).assign(many_levels=[f"w{i % 60}" for i in range(240)], one_level="one")
    test_frame = frame.assign(one_level="two")
    test_frame.loc[::2, "many_levels"] = "unseen"
    assert (learner.fit(frame, y).predict(test_frame) == y).mean() > 0.8


def test_constant_columns_do_not_reduce_accuracy(learner, blobs):
    (X, y), (X_test, y_test) = blobs(spread=2), blobs(200, spread=2, seed=1)

    def add_constant_columns(rows):
        near_constant = 0.3 + np.random.default_rng(0).integers(0, 2, (len(rows), 2)) * 2.0**-54
        return np.column_stack([rows * [1, 1, 1, 1, 1000], near_constant, np.ones(len(rows))])

    baseline = clone(learner).fit(X, y).score(X_test, y_test)
    assert (
        learner.fit(add_constant_columns(X), y).score(add_constant_columns(X_test), y_test)
        > baseline - 0.04
    )


def test_constant_features_predict_class_prior(learner):
    learner.fit(np.ones((40, 3)), [0] * 30 + [1] * 10)
    assert learner.predict_proba(np.zeros((1, 3))).tolist() == [[0.75, 0.25]]


def test_class_absent_from_fold_scores_zero(learner, blobs):
    X, y = blobs(spread=3)
    fold = TrainingData.from_rows(X, y).select_rows(np.flatnonzero(y != 0))
    scores = learner.predict_fold_proba(fold, X)
    assert not scores[:, 0].any()
    assert np.array_equal(scores[:, 1:], learner.fit(X[y != 0], y[y != 0]).predict_proba(X))


def test_unpickled_learner_predicts_in_new_worker(blobs):
    X, y = blobs()
    fitted = [clone(learner).fit(X, y) for learner in LEARNERS]
    expected = [learner.predict_proba(X) for learner in fitted]
    R_WORKERS.kill_idle_workers()
    for learner, probabilities in zip(pickle.loads(pickle.dumps(fitted)), expected, strict=True):
        assert np.array_equal(learner.predict_proba(X), probabilities)


def test_fit_rejects_unknown_argument(learner, blobs):
    with pytest.raises(LearnerSetupError, match="no argument named 'ntrees'"):
        learner.set_params(params__ntrees=5).fit(*blobs())


def test_sample_weight_is_used_or_rejected(learner, blobs):
    X, y = blobs(200, 2, spread=0.3)
    weights = np.where(y == 1, 8.0, 1.0)
    if learner.takes_weights():
        baseline = clone(learner).fit(X, y).predict_proba(X)[:, 1].mean()
        assert (
            learner.fit(X, y, sample_weight=weights).predict_proba(X)[:, 1].mean() > baseline + 0.1
        )
    else:
        with pytest.raises(ValueError, match="sample_weight"):
            learner.fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("learner", [RandomForest(ntree=100), SVM(), KKNN()], ids=str)
def test_fit_supports_20000_features(learner, blobs):
    X, y = blobs(40, 2, 20_000, spread=0.5)
    learner.set_params(random_state=0).fit(X[:30], y[:30])
    assert learner.score(X[30:], y[30:]) >= 0.8


@pytest.mark.parametrize(
    ("learner", "shape", "reason"),
    [
        (Polyclass(), (1200, 300, 2), "at most 125 classes"),
        (Polyclass(), (150, 100, 2), "needs 396 rows"),
        (Polyclass(), (40, 2, 600), "memory"),
        (KKNN(), (11, 2, 2), "more than 11 rows"),
        (SVM(), (20, 20, 2), "one row"),
    ],
)
def test_fit_rejects_unsupported_shape(learner, shape, reason, blobs):
    with pytest.raises(ValueError, match=reason):
        learner.fit(*blobs(*shape))


def test_polyclass_is_silent_and_offset_invariant(blobs, capfd):
    X, y = blobs()
    expected = Polyclass().fit(X, y).predict_proba(X)
    assert np.allclose(Polyclass().fit(X + 1e6, y).predict_proba(X + 1e6), expected, atol=1e-3)
    assert capfd.readouterr() == ("", "")


def test_svm_omits_pairwise_values_and_predicts_in_chunks(blobs, monkeypatch):
    X, y = blobs(400, 80, 2)
    svm = SVM(random_state=0).fit(X, y)
    assert len(svm.model_) < 400 * 80 * 79 // 2
    expected = svm.predict_proba(X)
    monkeypatch.setattr("betasets.learners.r.fitted._MAX_CHUNK_VALUES", 1)
    assert np.array_equal(svm.predict_proba(X), expected)


def test_kknn_ignores_response_order(blobs):
    X, y = blobs()
    ordered = pd.Categorical(y, ordered=True)
    assert np.array_equal(
        KKNN().fit(X, ordered).predict_proba(X), KKNN().fit(X, y).predict_proba(X)
    )


@pytest.mark.parametrize("seed", [2**31, np.int64(5), np.random.RandomState(0)], ids=type)
def test_random_state_accepts_all_seed_types(seed, blobs):
    X, y = blobs()
    forest = RandomForest(ntree=20, random_state=seed)
    assert np.array_equal(*(clone(forest).fit(X, y).predict_proba(X) for _ in range(2)))


def test_model_excludes_training_data(blobs):
    X, y = blobs(5000, 2, 20)
    assert len(LDA().fit(X, y).model_) < X.nbytes / 50


def test_super_learner_drops_failed_polyclass(blobs):
    invalid_polyclass = Polyclass(params={"include": "invalid"})
    with pytest.raises(RError, match="Polyclass"):
        invalid_polyclass.fit(*blobs())
    with pytest.warns(LearnerWarning, match="Polyclass"):
        assert SuperLearner([invalid_polyclass, LDA()]).fit(*blobs()).weights_.tolist() == [0, 1]
