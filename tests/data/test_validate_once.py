"""A public method aligns, describes and hashes its table once, whatever it calls."""

import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.naive_bayes import GaussianNB

from betasets import BetaSetClassifier, SuperLearner, evaluate, load
from betasets.cli import main
from betasets.data import alignment, duplicates, labels, row_hashing
from betasets.data.schema import Schema
from betasets.ensemble import LinearMinimizer
from betasets.learners import LDA, Encoded, RandomForest
from betasets.learners.strong.gaussian import LinearDiscriminant

COLUMNS = list("abcde")
ESTIMATORS = {
    "third party": GaussianNB(),
    "encoded": Encoded(GaussianNB()),
    "r": LDA(),
    "linear": LinearMinimizer(),
    "super learner": SuperLearner([GaussianNB(), LDA(), LinearDiscriminant()], cv=2, strict=True),
}


@pytest.fixture
def samples(blobs):
    """Training, calibration and test rows, each as (X, y)."""
    parts = blobs(120), blobs(300, seed=1), blobs(200, seed=2)
    return [(pd.DataFrame(X, columns=COLUMNS), y) for X, y in parts]


@pytest.fixture
def count_calls(monkeypatch):
    """Return a function that runs its argument, and counts the validation steps by name."""
    counts = Counter()

    def make_spy(name, function, is_counted=lambda *args: True):
        def count_call(*args, **kwargs):
            counts[name] += is_counted(*args)
            return function(*args, **kwargs)

        return count_call

    def patch_function(name, function, *predicate):
        spy = make_spy(name, function, *predicate)
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith("betasets") and function.__name__ in vars(module):
                monkeypatch.setattr(module, function.__name__, spy)

    def is_full_table(table):
        # The fingerprint of a sample also hashes a quantized array of a few columns.
        return isinstance(table, pd.DataFrame) and list(table.columns) == COLUMNS

    patch_function("align", alignment.align_columns)
    patch_function("hash", row_hashing.hash_rows, is_full_table)
    patch_function("detect duplicates", duplicates._detect_duplicates)
    patch_function("encode labels", labels.encode_labels)
    monkeypatch.setattr(Schema, "from_table", make_spy("describe", Schema.from_table))
    # Calls in a worker process would not be counted.
    monkeypatch.setattr("betasets.ensemble.members.run_in_worker", lambda task, timeout: task())

    def run_counted(function, *args):
        counts.clear()
        function(*args)
        return dict(+counts)

    return run_counted


@pytest.mark.parametrize("name", ESTIMATORS)
def test_public_methods_validate_once(name, samples, count_calls):
    training, (unlabeled, _), test = samples
    model = BetaSetClassifier(ESTIMATORS[name], random_state=0)
    on_fit = {"describe": 1, "encode labels": 1, "hash": 1, "detect duplicates": 1}
    on_new_rows = {"align": 1, "hash": 1}
    assert count_calls(model.fit, *training) == on_fit
    assert count_calls(model.calibrate, unlabeled) == on_new_rows | {"detect duplicates": 1}
    assert count_calls(model.predict_set, test[0]) == on_new_rows
    assert count_calls(model.predict_frame, test[0]) == on_new_rows
    assert count_calls(evaluate, model, *test) == on_new_rows | {"detect duplicates": 1}


def test_fit_with_zero_weights_validates_once(samples, count_calls):
    model = BetaSetClassifier(SuperLearner([GaussianNB(), LinearDiscriminant()], cv=2))
    counts = count_calls(model.fit, *samples[0], np.arange(120) % 5)
    assert counts == {"describe": 1, "encode labels": 1, "hash": 1, "detect duplicates": 1}


def test_member_with_own_schema_describes_each_fold_once(samples, count_calls):
    model = BetaSetClassifier(SuperLearner([LinearMinimizer()], cv=2, strict=True))
    counts = count_calls(model.fit, *samples[0])
    # The whole table, then two folds and the refit.
    assert (counts["describe"], counts["hash"]) == (1 + 3, 1)


def test_out_of_bag_fit_reuses_schema(samples, count_calls):
    model = BetaSetClassifier(SuperLearner([RandomForest(ntree=300)]), random_state=0)
    counts = count_calls(model.fit, *samples[0])
    assert list(model.estimator_.shortcuts_) == ["randomforest"]
    assert (counts["describe"], counts["hash"]) == (1, 1)


def test_predict_command_validates_once(samples, count_calls, tmp_path):
    training, (unlabeled, _), (test, _) = samples
    model_path, input_path, output_path = (tmp_path / f for f in ("m.bsets", "in.csv", "out.csv"))
    learners = [LDA(), LinearMinimizer(), LinearDiscriminant()]
    model = BetaSetClassifier(SuperLearner(learners, cv=2), random_state=0)
    model.fit(*training).calibrate(unlabeled).save(model_path)
    test.to_csv(input_path, index=False)
    # Loading scores the model's probe rows, which are another table.
    on_load = Counter(count_calls(load, model_path))
    arguments = ["predict", str(model_path), str(input_path), "-o", str(output_path)]

    def run_predict():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(arguments)

    assert Counter(count_calls(run_predict)) - on_load == {"align": 1, "hash": 1}
    assert len(pd.read_csv(output_path)) == len(test)


def test_subclass_gets_plain_rows(samples):
    input_types = []

    class Recording(LinearMinimizer):
        def fit(self, X, y):
            input_types.append(type(X))
            return super().fit(X, y)

        def predict_proba(self, X):
            input_types.append(type(X))
            return super().predict_proba(X)

    BetaSetClassifier(Recording()).fit(*samples[0]).calibrate(samples[1][0])
    assert input_types == [pd.DataFrame, pd.DataFrame]


def test_listed_folds_index_rows_of_weight_zero(samples):
    X, y = samples[0]
    weights, indices = np.arange(120) % 5, np.arange(120)
    is_kept = weights > 0

    def fit_losses(X, y, weights, is_first_half):
        rows = np.arange(len(y))
        folds = [(rows[half], rows[~half]) for half in (is_first_half, ~is_first_half)]
        model = BetaSetClassifier(SuperLearner([GaussianNB()], cv=folds, n_jobs=1))
        return model.fit(X, y, weights).estimator_.cv_loss_

    expected = fit_losses(X[is_kept], y[is_kept], weights[is_kept], (indices < 60)[is_kept])
    assert fit_losses(X, y, weights, indices < 60).equals(expected)
