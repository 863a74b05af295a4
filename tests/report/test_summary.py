import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import shuffle

from betasets import BetaSetClassifier, SizeCalibrator, SuperLearner
from betasets.errors import LearnerWarning
from betasets.learners import KKNN, LDA, RLearner

pytestmark = pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")

X, Y = shuffle(*load_iris(return_X_y=True), random_state=0)


def get_model_facts(model):
    return model.summary().to_frame()["Value"].to_dict()


@pytest.fixture(scope="module")
def ensemble():
    failing = RLearner("function(x, y) stop('<b>no luck</b>')", "function(model, x) x")
    learners = [("lda", LDA()), ("kknn", KKNN()), ("failing", failing)]
    with pytest.warns(LearnerWarning):
        return SuperLearner(learners, n_jobs=1, random_state=3).fit(X[:90], Y[:90])


def test_ensemble_summary_lists_weights_losses_failures_and_shortcuts(ensemble):
    summary = ensemble.summary()
    learners, text = summary.to_frame("learners"), " ".join(str(summary).split())
    assert learners["weight"].dropna().to_dict() == ensemble.weights_.to_dict()
    assert learners["cv_loss"].dropna().to_dict() == ensemble.cv_loss_.dropna().to_dict()
    assert "<b>no luck</b>" in text
    assert ensemble.shortcuts_
    for name, shortcut in ensemble.shortcuts_.items():
        assert re.search(f"Shortcut for [^:]*{name}[^:]*: {re.escape(shortcut)}", text)
    assert "&lt;b&gt;no luck" in ensemble._repr_html_()
    assert summary.to_html().count("<img") == 1


def test_classifier_summary_lists_samples_threshold_and_ensemble(ensemble):
    model = BetaSetClassifier(FrozenEstimator(ensemble), size=1.5).calibrate(X[90:])
    facts = get_model_facts(model)
    assert (facts["Target size β"], facts["Calibration rows"]) == ("1.5", "60")
    threshold = float(facts["Threshold on the score"])
    assert threshold == pytest.approx(model.calibrator_.threshold_, rel=1e-3)
    assert facts["Training rows"].startswith("unknown")
    assert f"R {ensemble.learners_['lda'].r_versions_['R']}" in facts["Fitted with"]
    assert "learners" in model.summary().tables


def test_summary_lists_r_versions_of_nested_learner():
    learner = LDA().fit(X, Y)
    assert f"MASS {learner.r_versions_['MASS']}" in get_model_facts(learner)["Fitted with"]
    assert (get_model_facts(learner)["Training rows"], get_model_facts(learner)["Features"]) == (
        "150",
        "4",
    )
    pipeline_model = BetaSetClassifier(make_pipeline(StandardScaler(), LDA())).fit(X, Y)
    assert "MASS" in get_model_facts(pipeline_model)["Fitted with"]
    assert "not calibrated" in pipeline_model._repr_html_()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"min_size": 1, "max_size": 2, "size": 1.5}, "at least 1 and at most 2"),
        ({"size": 3}, "3.00 to 3.00"),
        ({"rule": "top"}, "best labels, 2 of them"),
        ({"rule": "cost", "cost": 0.1}, "at least 0.1"),
        ({"rule": "coverage"}, "60 labeled rows"),
        ({"rule": "class_coverage", "coverage": 0.8}, "80% of rows of each class"),
    ],
)
def test_summary_describes_rule(options, expected):
    model = BetaSetClassifier(GaussianNB(), **options).fit(X[:90], Y[:90]).calibrate(X[90:], Y[90:])
    assert expected in model._repr_html_()
    assert expected in model.summary().to_html()


@pytest.mark.parametrize("model", [SizeCalibrator(), SuperLearner(), BetaSetClassifier()])
def test_summary_rejects_unfitted_model(model):
    with pytest.raises(ValueError, match="Call fit"):
        model.summary()


def test_repr_html_avoids_heavy_imports():
    code = (
        "import sys, numpy, betasets\n"
        "betasets.SizeCalibrator().fit(numpy.random.rand(999, 5))._repr_html_()\n"
        "print(*{'matplotlib', 'statsmodels', 'sklearn'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_training_table_lists_class_priors_and_weights():
    model = BetaSetClassifier(GaussianNB(), 1.5, class_weight={2: 3}).fit(X[:90], Y[:90])
    model.calibrate(X[90:], class_shares={0: 0.2, 1: 0.2, 2: 0.6})
    counts = np.bincount(Y[:90])
    assert model.summary().to_frame("training").to_dict("list") == {
        "rows": counts.tolist(),
        "share": pytest.approx(counts / 90),
        "share_used": pytest.approx([0.2, 0.2, 0.6]),
        "weight": [1, 1, 3],
    }
    assert get_model_facts(model)["Class shares"] == "corrected for a change"


def test_features_table_lists_missing_rates_from_training():
    rows = pd.DataFrame(X, columns=list("abcd")).assign(b=np.where(Y == 0, np.nan, range(150)))
    estimator = make_pipeline(SimpleImputer(), GaussianNB())
    model = BetaSetClassifier(estimator).fit(rows[:90], Y[:90])
    missing = model.summary().to_frame("features")["missing"]
    assert missing.to_dict() == pytest.approx(rows[:90].isna().mean().to_dict())
    frozen = BetaSetClassifier(model.estimator_).calibrate(rows[90:]).summary()
    assert frozen.to_frame("features")["missing"].isna().all()
    assert "missing in training is unknown" in str(frozen)
    assert list(frozen.tables) == ["model", "features"]


def test_summary_lists_excluded_learners(ensemble, monkeypatch):
    monkeypatch.setattr(ensemble, "left_out_", dict.fromkeys(["a", "b"], "the rows are many"))
    assert "Left out of the library: a and b, since the rows are many." in str(ensemble.summary())
