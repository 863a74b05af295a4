"""scikit-learn's estimator checks, on the default library's members and the other estimators."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import estimator_checks_generator
from threadpoolctl import threadpool_limits

from betasets import BetaSetClassifier, SuperLearner
from betasets.ensemble import LinearMinimizer
from betasets.learners import (
    LDA,
    Encoded,
    Glmnet,
    Multinom,
    Polyclass,
    RandomForest,
    Ranger,
    RLearner,
)
from betasets.learners.libraries import LIBRARIES
from betasets.learners.strong import KernelRidge

# The checks fit each estimator about 80 times, on as few as 10 rows.
SMALL_PARAMETERS = {"n_trees": 10, "n_rounds": 10, "ntree": 30, "k": 3}
# Each member of "auto" is selected for at least one of these (n_rows, n_features, n_classes).
DATA_SHAPES = [(100, 5, 3), (2000, 5, 3), (2000, 200, 3)]
MIN_POLYCLASS_ROWS = 25


class RepeatingPolyclass(Polyclass):
    """Repeats a small training set, after validation, up to the 25 rows that R requires."""

    def fit_validated(self, training):
        n_rows = len(training.codes)
        n_repeats = math.ceil(MIN_POLYCLASS_ROWS / n_rows)
        return super().fit_validated(training.select_rows(np.tile(np.arange(n_rows), n_repeats)))


def build_default_members():
    members = {}
    for shape in DATA_SHAPES:
        members |= LIBRARIES["auto"].list_members(*shape)
    for member in members.values():
        names = member.get_params().keys() & SMALL_PARAMETERS.keys()
        member.set_params(**{name: SMALL_PARAMETERS[name] for name in names})
    return members | {"softmax": RepeatingPolyclass(**members["softmax"].get_params())}


DEFAULT_MEMBERS = build_default_members()
ESTIMATORS = DEFAULT_MEMBERS | {
    "nystrom": KernelRidge(n_centres=30),
    "glmnet": Glmnet(),
    "ranger": Ranger(num_trees=30),
    "multinom": Multinom(decay=0.01),
    "r_lda": LDA(),
    "r_learner": RLearner(
        "function(x, y, weights = NULL) ranger::ranger(x = x, y = y, case.weights = weights,"
        "probability = TRUE, num.trees = 30, num.threads = 1)",
        "function(model, x) predict(model, x, num.threads = 1)$predictions",
    ),
    "encoded": Encoded(GaussianNB()),
    "linear_minimizer": LinearMinimizer(),
    "super_learner": SuperLearner(
        [("rf", RandomForest(ntree=30)), ("lda", LinearDiscriminantAnalysis())], cv=2
    ),
    "beta_set_classifier": BetaSetClassifier(LogisticRegression(), size=1),
}

# Why integer weights are not equivalent to repeated rows. No other check may fail.
BOOTSTRAP = "A weighted bootstrap sample is not the bootstrap sample of the repeated rows."
UNWEIGHTED_SCALING = "The columns are scaled without the weights."
CLASS_WEIGHTS = "The weights enter only through each class's mean weight."
NORMALIZED_WEIGHTS = "The weights are scaled to mean 1, so regularisation depends on the row count."
WEIGHT_EQUIVALENCE_FAILURES = {
    **dict.fromkeys(["extra_trees", "random_forest", "rforest", "ranger", "r_learner"], BOOTSTRAP),
    **dict.fromkeys(["multinom", "network"], UNWEIGHTED_SCALING),
    **dict.fromkeys(["hull", "relevant_hull", "regional_hull"], CLASS_WEIGHTS),
    **dict.fromkeys(["kernel_ridge", "kernel_discriminant", "nystrom"], CLASS_WEIGHTS),
    **dict.fromkeys(["lda", "rank_lda", "qda", "logistic", "boosted_trees"], NORMALIZED_WEIGHTS),
    "softmax": "The check has under 25 weighted rows, and repeating them changes the total weight.",
    "super_learner": "The check's folds train only on duplicates of held-out rows, so fit raises.",
}


def iter_checks():
    for name, estimator in ESTIMATORS.items():
        for instance, check in estimator_checks_generator(estimator):
            check_name, marks = check.func.__name__, []
            if "array_api" in check_name and os.environ.get("SCIPY_ARRAY_API") != "1":
                continue  # test_checks_pass_with_dispatch_enabled runs it.
            if "sample_weight_equivalence" in check_name and name in WEIGHT_EQUIVALENCE_FAILURES:
                reason = WEIGHT_EQUIVALENCE_FAILURES[name]
                error_type = ValueError if name == "super_learner" else AssertionError
                marks.append(pytest.mark.xfail(reason=reason, raises=error_type))
            yield pytest.param(instance, check, id=f"{name}-{check_name}", marks=marks)


@pytest.fixture(autouse=True, scope="module")
def fast_fits():
    with threadpool_limits(1), pytest.MonkeyPatch.context() as patch:
        patch.setattr("betasets.learners.strong.network.MAX_EPOCHS", 8)
        yield


def test_data_shapes_select_every_default_member():
    python_members = LIBRARIES["strong"].list_members(2000, 5, 3)
    assert len(python_members) == 15
    assert DEFAULT_MEMBERS.keys() == {*dict(python_members), "rforest", "softmax", "svm", "kknn"}


@pytest.mark.filterwarnings("ignore::betasets.errors.BetasetsWarning")
@pytest.mark.parametrize(("estimator", "check"), list(iter_checks()))
def test_estimator_check(estimator, check):
    check(estimator)


def test_checks_pass_with_dispatch_enabled():
    """Run the array API checks in a subprocess, since SciPy reads SCIPY_ARRAY_API on import."""
    options = ["-q", "-p", "no:cacheprovider", "-k", "check_array_api"]
    process = subprocess.run(
        [sys.executable, "-m", "pytest", *options, __file__],
        env=os.environ | {"SCIPY_ARRAY_API": "1", "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    # A skipped check also exits with status 0.
    assert f"\n{len(ESTIMATORS)} passed" in process.stdout, process.stdout
