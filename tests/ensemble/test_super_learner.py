import os
import time
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from betasets import RError, SuperLearner
from betasets.data.training import TrainingData
from betasets.ensemble import LOSSES, LinearMinimizer
from betasets.ensemble.folds import make_folds, subsample_folds
from betasets.errors import LearnerSetupError, LearnerWarning, NoLearnerError
from betasets.learners import KKNN, LDA, Encoded, RandomForest, RLearner

POSTERIOR = "function(model, x) predict(model, x)$posterior"
SEGFAULT = "tools::pskill(Sys.getpid(), 11); Sys.sleep(5)"

# The values of `shortcuts_` for a learner that is fitted on the folds, and not scored out of bag.
FOLD_SHORTCUTS = None, "weight 0, so no model is kept", "stopped as clearly hopeless after 2 folds"


def make_python_library():
    return [("lda", LinearDiscriminantAnalysis()), ("bayes", GaussianNB())]


def make_faulty_learner(fault, condition="TRUE", **options):
    fit = f"function(x, y) {{ if ({condition}) {{ {fault} }}; MASS::lda(x, y) }}"
    return RLearner(fit, POSTERIOR, **options)


@pytest.mark.parametrize("loss", ["boosting", "logistic", "squared"])
def test_strict_fit_matches_equations_12_and_13(loss, blobs):
    X, y = blobs(103)
    folds, phi, link = KFold(4), LOSSES[loss].phi, LOSSES[loss].link
    model = SuperLearner(make_python_library(), loss, cv=folds, strict=True).fit(X, y)
    first, second = (
        link(cross_val_predict(learner, X, y, cv=folds, method="predict_proba"))
        for _, learner in make_python_library()
    )

    def compute_cv_loss(weight):
        losses = phi((2 * np.eye(4)[y] - 1) * (weight * first + (1 - weight) * second)).sum(axis=1)
        return np.mean([losses[held_out].mean() for _, held_out in folds.split(X)])

    best = min(np.linspace(0, 1, 1001), key=compute_cv_loss)
    assert model.weights_["lda"] == pytest.approx(best, abs=1e-3)
    assert model.cv_loss_.tolist() == pytest.approx(list(map(compute_cv_loss, (1, 0, best))))
    refits = [link(learner.fit(X, y).predict_proba(X)) for _, learner in make_python_library()]
    assert np.allclose(model.class_scores(X), np.tensordot(model.weights_, refits, 1))
    assert np.array_equal(model.combine(model.learner_proba(X)), model.class_scores(X))
    assert not model.shortcuts_


@pytest.mark.parametrize("strict", [False, True])
def test_overfit_learner_gets_no_weight(strict, blobs):
    class Memoriser(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.classes_, self.labels_ = np.unique(y), dict(zip(X[:, 0], y, strict=True))
            return self

        def predict_proba(self, X):
            return np.eye(4)[[self.labels_.get(value, 0) for value in X[:, 0]]]

    X, y = blobs(400, spread=0.7)
    assert (Memoriser().fit(X, y).predict_proba(X).argmax(axis=1) == y).all()
    model = SuperLearner([Memoriser(), LinearDiscriminantAnalysis()], strict=strict, random_state=0)
    assert model.fit(X, y).weights_["memoriser"] < 0.03


@pytest.mark.parametrize("strict", [False, True])
def test_results_are_independent_of_n_jobs(strict, blobs):
    (X, y), (new, _) = blobs(), blobs(3000, seed=1)
    serial, parallel = (
        SuperLearner("paper", strict=strict, n_jobs=n, random_state=3).fit(X, y) for n in (1, 2)
    )
    assert serial.weights_.equals(parallel.weights_)
    assert np.array_equal(serial.class_scores(new), parallel.class_scores(new))


def test_folds_are_balanced_and_stratified():
    y = np.repeat(np.arange(6), [1, 2, 3, 11, 20, 36])
    folds = make_folds(5, TrainingData.from_rows(np.zeros((73, 1)), y), None, seed=0)
    counts = np.array([np.bincount(y[held_out], minlength=6) for _, held_out in folds])
    assert sorted(np.concatenate([held_out for _, held_out in folds])) == list(range(73))
    assert np.ptp(counts, axis=0).max() == np.ptp(counts.sum(axis=1)) == 1


@pytest.mark.parametrize(
    ("n_rows", "sizes"),
    [(2000, [(1600, 400)] * 5), (5000, [(4000, 1000)] * 2), (90_000, [(24_000, 4000)])],
)
def test_large_folds_are_subsampled(n_rows, sizes):
    folds = make_folds(
        5, TrainingData.from_rows(np.zeros((n_rows, 1)), np.arange(n_rows) % 4), None, 0
    )
    subsampled = subsample_folds(folds, 4, seed=0)
    assert [(len(train), len(held_out)) for train, held_out in subsampled] == sizes
    for subsampled_fold, fold in zip(subsampled, folds, strict=False):
        assert all(
            np.isin(sample, rows).all() for sample, rows in zip(subsampled_fold, fold, strict=True)
        )


@pytest.mark.parametrize("cv", [5, GroupKFold(3)])
def test_groups_prevent_leakage_between_folds(cv, blobs):
    X, y = blobs(100, spread=0.7)
    X, y, groups = np.tile(X, (4, 1)), np.tile(y, 4), np.tile(np.arange(100), 4)
    # Exact duplicates would be detected without groups.
    X += np.random.default_rng(0).normal(scale=0.01, size=X.shape)
    library = [
        ("nearest", KNeighborsClassifier(1)),
        ("rf", RandomForest(ntree=300)),
        ("lda", LDA()),
    ]
    assert SuperLearner(library, random_state=0).fit(X, y).weights_["lda"] < 0.05
    grouped = SuperLearner(library, cv=cv, random_state=0).fit(X, y, groups=groups)
    assert grouped.weights_["lda"] > 0.4
    assert grouped.shortcuts_.get("rf") in FOLD_SHORTCUTS


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_splitter_that_divides_group_is_rejected(blobs):
    with pytest.raises(ValueError, match="both sides"):
        SuperLearner(make_python_library(), cv=KFold(3)).fit(*blobs(), groups=np.arange(120) % 7)


def test_unseeded_splitter_is_seeded(blobs):
    model = SuperLearner(make_python_library(), cv=ShuffleSplit(3), random_state=0)
    assert model.fit(*blobs()).cv_loss_.equals(model.fit(*blobs()).cv_loss_.copy())


def test_shortcuts_skip_redundant_fits(blobs):
    X, y = blobs(400, spread=1)
    library = [
        ("rf", RandomForest()),
        ("lda", LDA()),
        ("wrong", DummyClassifier(strategy="stratified")),
    ]
    default = SuperLearner(library, random_state=0).fit(X, y)
    strict = SuperLearner(library, random_state=0, strict=True).fit(X, y)
    assert "out-of-bag" in default.shortcuts_["rf"]
    assert "wrong" not in default.learners_
    assert "hopeless" in default.shortcuts_["wrong"]
    assert list(strict.learners_) == ["rf", "lda", "wrong"]
    assert default.cv_loss_["ensemble"] == pytest.approx(strict.cv_loss_["ensemble"], rel=0.03)


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        (make_faulty_learner('stop("no good")'), "fold 1: RLearner: no good"),
        (make_faulty_learner(SEGFAULT), "crashed"),
        (make_faulty_learner('quit("no", 3)'), "with status 3"),
        (make_faulty_learner("repeat {}", timeout=0.5), "timeout of 0.5 s"),
        (
            make_faulty_learner('stop("late")', condition="nrow(x) == 120"),
            "all rows: RLearner: late",
        ),
        (RLearner("function(x, y) MASS::lda(x, y)", POSTERIOR + " * NaN"), "NaN"),
        (KKNN(k=100), "left out"),
        (KNeighborsClassifier(500), "ValueError"),
    ],
    ids=["error", "crash", "quit", "hang", "refit", "nan", "skipped", "python"],
)
def test_failed_learner_is_dropped(learner, reason, blobs):
    X, y = blobs()
    other_learners = [("kknn", KKNN()), ("bayes", GaussianNB())]
    with pytest.warns(LearnerWarning, match=reason) as caught:
        model = SuperLearner([("bad", learner), *other_learners], random_state=0).fit(X, y)
    assert len(caught) == 1
    assert list(model.failures_) == ["bad"]
    assert model.weights_["bad"] == 0
    expected = SuperLearner(other_learners, random_state=0).fit(X, y).class_scores(X)
    assert np.allclose(model.class_scores(X), expected, atol=1e-5)


def test_pruned_learner_resumes_after_failure(blobs):
    library = [
        make_faulty_learner('stop("late")', "nrow(x) == 400"),
        DummyClassifier(strategy="stratified"),
    ]
    with pytest.warns(LearnerWarning):
        model = SuperLearner(library, random_state=0).fit(*blobs(400))
    assert model.weights_.tolist() == [0, 1]
    assert not model.shortcuts_


@pytest.mark.parametrize(
    ("fault", "reason"), [(os.abort, "crashed"), (lambda: time.sleep(99), "timeout")]
)
def test_python_learner_crash_and_timeout_are_isolated(fault, reason, blobs):
    class Faulty(GaussianNB):
        def fit(self, X, y):
            fault()

    with pytest.warns(LearnerWarning, match=reason):
        model = SuperLearner([Faulty(), LDA()], timeout=2, n_jobs=1).fit(*blobs())
    assert model.weights_.tolist() == [0, 1]


def test_learner_errors_are_raised(blobs):
    bad = ("bad", make_faulty_learner('stop("no good")'))
    with pytest.raises(RError, match=r"'bad' failed in fold \d: RLearner: no good"):
        SuperLearner([bad, ("lda", LDA())], on_error="raise").fit(*blobs())
    with pytest.raises(
        NoLearnerError, match=r"(?s)bad: .*no good.*kknn: left out|kknn: left out.*bad: "
    ):
        SuperLearner([bad, ("kknn", KKNN(k=500))]).fit(*blobs())
    with pytest.raises(LearnerSetupError, match="Did you mean 'ntree'"):
        SuperLearner([RandomForest(params={"ntrees": 5}), LDA()]).fit(*blobs())


def test_sample_weight_reaches_loss_and_learners(blobs):
    X, y = blobs()
    weights = np.random.default_rng(0).integers(1, 9, 120)
    library = [
        ("bayes", GaussianNB()),
        ("pipe", make_pipeline(LogisticRegression())),
        ("lda", LDA()),
    ]
    with pytest.warns(LearnerWarning, match=r"without it: lda\."):
        model = SuperLearner(library, "squared", KFold(3), strict=True).fit(X, y, weights)
    for name, learner in (("bayes", GaussianNB()), ("pipe", LogisticRegression())):
        assert np.allclose(
            model.learner_proba(X)[name], learner.fit(X, y, weights).predict_proba(X)
        )
    held_out = cross_val_predict(LDA(), X, y, cv=KFold(3), method="predict_proba")
    expected = np.average(4 * ((held_out - np.eye(4)[y]) ** 2).sum(axis=1), weights=weights)
    assert model.cv_loss_["lda"] == pytest.approx(expected)


def test_pipeline_gets_unencoded_frame(blobs):
    X, y = blobs()
    frame = pd.DataFrame({"site": np.array(list("abcd"))[y], 7: X[:, 0], "missing": np.nan})
    frame.columns = frame.columns.astype(str)
    pipeline = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["site"])), LogisticRegression()
    )
    model = SuperLearner([pipeline, LogisticRegression()], strict=True, on_error="raise")
    for probabilities in model.fit(frame, y).learner_proba(frame).values():
        assert (probabilities.argmax(axis=1) == y).all()


def test_encoded_subclass_gets_column_types_of_whole_table(blobs):
    class CustomEncoded(Encoded):
        pass

    X, y = blobs()
    frame = pd.DataFrame({"length": X[:, 0], "code": ["?", *y[1:].tolist()]})
    expected, actual = (
        SuperLearner([wrapper(GaussianNB())], cv=KFold(3), on_error="raise").fit(frame, y).cv_loss_
        for wrapper in (Encoded, CustomEncoded)
    )
    assert actual.tolist() == expected.tolist()


def test_r_learner_subclass_accepts_object_array(blobs):
    class CustomLearner(RLearner):
        pass

    X, y = blobs()
    learner = CustomLearner("function(x, y) MASS::lda(y ~ ., x)", POSTERIOR, frame=True)
    model = SuperLearner([learner], cv=2, on_error="raise").fit(X.astype(object), y)
    assert np.allclose(model.predict_proba(X), LDA().fit(X, y).predict_proba(X), atol=0.01)


def test_table_classifier_infers_column_types_in_each_fold(blobs):
    X, y = blobs()
    frame = pd.DataFrame({"length": X[:, 0], "code": ["?", *y[1:].tolist()]})
    with pytest.raises(NoLearnerError, match="fold 1: ValueError: Column 'code'"):
        SuperLearner([LinearMinimizer()], cv=KFold(3)).fit(frame, y)


def test_sparse_input_matches_dense(blobs):
    X, y = blobs()
    X[X < 0] = 0
    model = SuperLearner([LogisticRegression(tol=1e-9), LDA()], random_state=0, on_error="raise")
    dense = model.fit(X, y).predict_proba(X)
    assert np.allclose(model.fit(sparse.coo_array(X), y).predict_proba(X), dense, atol=1e-4)


def test_single_class_folds_are_supported():
    with warnings.catch_warnings(action="ignore", category=LearnerWarning):
        model = SuperLearner("paper", random_state=0).fit(np.arange(8.0)[:, None], [0] * 7 + [1])
    assert model.predict([[0.0]]).tolist() == [0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("n_rows", "exception_class"), [(20_001, LearnerWarning), (100_001, ValueError)]
)
def test_paper_library_suggests_strong_for_large_data(n_rows, exception_class, blobs):
    with pytest.raises(exception_class, match="strong"):
        SuperLearner("paper", timeout=1e-3).fit(*blobs(n_rows))


def test_set_params_reaches_learners():
    model = SuperLearner([("rf", RandomForest()), ("lda", LDA())])
    model.set_params(rf__ntree=7, rf__params__maxnodes=4, lda=GaussianNB(), cv=3)
    assert model.get_params()["rf__params__maxnodes"] == 4
    assert [type(learner) for _, learner in model.learners] == [RandomForest, GaussianNB]
    assert (model.learners[0][1].ntree, model.cv) == (7, 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learners": "papers"}, "learners must be"),
        ({"learners": []}, "learners must be"),
        ({"learners": [("a", LDA()), ("a", LDA())]}, "distinct"),
        ({"learners": [("lda", LDA)]}, "not a classifier instance"),
        ({"loss": "hinge"}, "Proposition 9"),
        ({"cv": 1}, "at least 2"),
        ({"on_error": "ignore"}, "on_error"),
        ({"timeout": 0}, "timeout"),
    ],
)
def test_fit_rejects_invalid_parameters(options, message, blobs):
    with pytest.raises(ValueError, match=message):
        SuperLearner(**options).fit(*blobs())
