"""What works in scikit-learn's StackingClassifier works plain, frozen and in a library."""

import os
from threading import get_ident

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from catboost import CatBoostClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampler_pipeline
from lightgbm import LGBMClassifier
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

from betasets import BetaSetClassifier, SuperLearner, load
from betasets.errors import LearnerSetupError
from betasets.workers import run_in_worker, run_tasks

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")

RNG = np.random.default_rng(0)
CODES = np.arange(300) % 3
Y = np.array(["ash", "elm", "oak"])[CODES]
NUMBERS = pd.DataFrame(RNG.normal(size=(300, 2)) + CODES[:, None], columns=["leaf mass", "age"])
MIXED = NUMBERS.assign(site=pd.Categorical(RNG.choice(["north", "south"], 300)))
TOKENS = [[f"w{k + j}" for j in RNG.integers(0, 4, RNG.integers(2, 7))] for k in CODES]
WEIGHTS = np.linspace(0.5, 2, 300)
LEARNERS = [("lr", LogisticRegression()), ("nb", GaussianNB())]
SITE_ENCODER = make_column_transformer((OneHotEncoder(), ["site"]), remainder="passthrough")
CATBOOST_PARAMS = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}

MODELS = {
    "xgboost": (XGBClassifier(n_estimators=5, n_jobs=1), NUMBERS),
    "xgboost in a pipeline": (
        make_pipeline(SITE_ENCODER, XGBClassifier(n_estimators=5, n_jobs=1)),
        MIXED,
    ),
    "lightgbm": (LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1), NUMBERS),
    "catboost": (
        CatBoostClassifier(cat_features=("site",), random_state=0, **CATBOOST_PARAMS),
        MIXED,
    ),
    "named categories": (
        HistGradientBoostingClassifier(max_iter=5, categorical_features=["site"]),
        MIXED,
    ),
    "sampler": (make_sampler_pipeline(SMOTE(random_state=0), LogisticRegression()), NUMBERS),
    "stateless step": (make_pipeline(FunctionTransformer(np.tanh), GaussianNB()), NUMBERS),
    "voting": (
        VotingClassifier([("a", make_pipeline(SITE_ENCODER, GaussianNB()))], voting="soft"),
        MIXED,
    ),
    "texts": (make_pipeline(CountVectorizer(), MultinomialNB()), list(map(" ".join, TOKENS))),
    "tokens": (make_pipeline(CountVectorizer(analyzer=list), MultinomialNB()), TOKENS),
}


@pytest.mark.parametrize("name", MODELS)
def test_probabilities_match_plain_frozen_and_in_library(name):
    estimator, X = MODELS[name]
    reference = clone(estimator).fit(X[:150], CODES[:150])
    expected = reference.predict_proba(X[150:])
    plain = BetaSetClassifier(estimator, 1.5).fit(X[:150], Y[:150]).calibrate(X[150:])
    frozen = BetaSetClassifier(FrozenEstimator(reference), 1.5).calibrate(X[150:])
    for model in (plain, frozen):
        np.testing.assert_allclose(model.predict_proba(X[150:]), expected, atol=1e-6)
        assert (model.predict_set(X[200:201]) == model.predict_set(X[150:])[50]).all()
    library = SuperLearner([("learner", estimator)], cv=2, n_jobs=1, on_error="raise")
    model = BetaSetClassifier(library, 1.5).fit(X[:150], Y[:150]).calibrate(X[150:])
    np.testing.assert_allclose(
        model.estimator_.learner_proba(X[150:])["learner"], expected, atol=1e-6
    )


def test_xgboost_handles_absent_class_and_saving(tmp_path):
    y = np.r_[1, np.where(CODES[1:] > 0, 2, 0)]
    library = SuperLearner([MODELS["xgboost"][0]], cv=2, n_jobs=1, on_error="raise")
    assert library.fit(NUMBERS, y).predict_proba(NUMBERS).shape == (300, 3)
    model = BetaSetClassifier(MODELS["xgboost"][0], rule="top").fit(NUMBERS, Y)
    model.save(tmp_path / "m.bsets")
    assert (load(tmp_path / "m.bsets", trust=True).predict(NUMBERS) == model.predict(NUMBERS)).all()


def test_sampler_is_skipped_at_prediction():
    pipeline = make_sampler_pipeline(
        StandardScaler(), SMOTE(random_state=0), SuperLearner(LEARNERS, n_jobs=1)
    )
    model = BetaSetClassifier(pipeline, random_state=0).fit(NUMBERS, Y)
    np.testing.assert_allclose(
        model.predict_proba(NUMBERS), model.estimator_.predict_proba(NUMBERS)
    )


def test_ovo_margins_are_converted_to_ovr():
    ovo, ovr = (
        BetaSetClassifier(make_pipeline(SVC(decision_function_shape=shape))).fit(NUMBERS, Y)
        for shape in ("ovo", "ovr")
    )
    np.testing.assert_allclose(ovo.predict_proba(NUMBERS), ovr.predict_proba(NUMBERS))


def test_float32_and_frozen_column_order_are_preserved():
    library = SuperLearner([("knn", KNeighborsClassifier())], cv=2).fit(NUMBERS.astype("f4"), Y)
    assert library.learners_["knn"].estimator_._fit_X.dtype == np.float32
    reference = clone(MODELS["lightgbm"][0]).fit(NUMBERS, Y)
    frozen = BetaSetClassifier(FrozenEstimator(reference)).calibrate(NUMBERS.iloc[:, ::-1])
    np.testing.assert_allclose(frozen.predict_proba(NUMBERS), reference.predict_proba(NUMBERS))


@pytest.mark.parametrize(
    "estimator",
    [
        StackingClassifier(LEARNERS),
        VotingClassifier(LEARNERS, voting="soft"),
        CalibratedClassifierCV(GaussianNB()),
    ],
)
def test_weights_reach_sklearn_ensembles(estimator):
    expected = clone(estimator).fit(NUMBERS, Y, sample_weight=WEIGHTS).predict_proba(NUMBERS)
    model = BetaSetClassifier(estimator).fit(NUMBERS, Y, WEIGHTS)
    np.testing.assert_allclose(model.predict_proba(NUMBERS), expected)


def test_routed_metadata_and_config_reach_workers():
    with sklearn.config_context(enable_metadata_routing=True, transform_output="pandas"):
        final_step = LogisticRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(
            SimpleImputer(),
            make_column_transformer(("passthrough", ["age"])),
            final_step,
        )
        scoring = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        grid = {"logisticregression__fit_intercept": [False, True]}
        search = GridSearchCV(pipeline, grid, scoring=scoring, cv=GroupKFold(3))
        metadata = {"sample_weight": WEIGHTS, "groups": np.arange(300) // 10}
        expected = clone(search).fit(NUMBERS, Y, **metadata).predict_proba(NUMBERS)
        plain = BetaSetClassifier(search).fit(NUMBERS, Y, **metadata)
        library = SuperLearner([("learner", search)], cv=2, on_error="raise").fit(
            NUMBERS, Y, **metadata
        )
        np.testing.assert_allclose(plain.predict_proba(NUMBERS), expected)
        np.testing.assert_allclose(library.learner_proba(NUMBERS)["learner"], expected)


def test_cv_accepts_generator():
    def fit_weights(cv):
        model = BetaSetClassifier(SuperLearner(LEARNERS, cv=cv, n_jobs=1)).fit(NUMBERS, Y)
        return model.estimator_.weights_

    assert fit_weights(TimeSeriesSplit(3).split(NUMBERS)).equals(fit_weights(TimeSeriesSplit(3)))


def test_prefit_learner_requires_allow_fitted():
    library = SuperLearner([FrozenEstimator(GaussianNB().fit(NUMBERS[:150], Y[:150]))], n_jobs=1)
    with pytest.raises(LearnerSetupError, match="allow_fitted=True"):
        library.fit(NUMBERS, Y)
    assert library.set_params(allow_fitted=True).fit(NUMBERS[150:], Y[150:]).weights_.item() == 1


def test_run_tasks_uses_joblib_config():
    with joblib.parallel_config(n_jobs=1):
        assert {thread_id for _, thread_id in run_tasks([get_ident] * 4)} == {get_ident()}
    with joblib.parallel_config(backend="multiprocessing", n_jobs=2):
        assert dict(run_tasks([lambda: 7] * 3)) == {0: 7, 1: 7, 2: 7}


def test_missing_fork_error_suggests_wsl(monkeypatch):
    monkeypatch.delattr(os, "register_at_fork")
    with pytest.raises(RuntimeError, match="use WSL"):
        run_in_worker(os.getpid)
    assert BetaSetClassifier(GaussianNB()).fit(NUMBERS[:99], Y[:99]).calibrate(NUMBERS[99:])


def test_run_tasks_respects_cpu_limit(monkeypatch):
    # joblib reads this where it reads a container's limit.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert {thread_id for _, thread_id in run_tasks([get_ident] * 4)} == {get_ident()}


def test_frozen_model_accepts_multiindex_columns():
    X = NUMBERS.set_axis(pd.MultiIndex.from_tuples([("leaf", "mass"), ("tree", "age")]), axis=1)
    reference = clone(MODELS["xgboost"][0]).fit(X, CODES)
    frozen = BetaSetClassifier(FrozenEstimator(reference)).calibrate(X.iloc[:, ::-1])
    np.testing.assert_allclose(frozen.predict_proba(X), reference.predict_proba(X))
