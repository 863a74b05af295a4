import json

import numpy as np
import pandas as pd
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from betasets import BetaSetClassifier, evaluate
from betasets.evaluation import Batch, check_drift

pytestmark = pytest.mark.filterwarnings("error")

SOURCE_PRIOR, TARGET_PRIOR = [0.45, 0.3, 0.2, 0.05], [0.1, 0.2, 0.2, 0.5]
CLASSES = np.array(["ash", "birch", "cedar", "oak"])


def make_data(n_rows, seed, shares=SOURCE_PRIOR):
    rng = np.random.default_rng(seed)
    codes = rng.choice(4, n_rows, p=shares)
    return pd.DataFrame(rng.normal(1.5 * np.eye(4)[codes]), columns=list("abcd")), CLASSES[codes]


def fit_model(shares=SOURCE_PRIOR, **options):
    model = BetaSetClassifier(LinearDiscriminantAnalysis(), size=1.5).fit(*make_data(2000, 0))
    return model.calibrate(make_data(2000, 1, shares)[0], **options)


def join_findings(result):
    return " ".join(result.report().findings)


def test_no_change_without_shift():
    model = fit_model()
    for seed, n_rows in enumerate([1, 2, 10, 50, 300, 3000] * 3, 10):
        assert check_drift(model, make_data(n_rows, seed)[0]).change is None


def test_prior_shift_is_estimated_and_correction_lowers_risk():
    model, (X, y) = fit_model(), make_data(3000, 2, TARGET_PRIOR)
    drift = check_drift(model, X)
    assert (drift.change, drift.drifted) == ("mix", True)
    np.testing.assert_allclose(drift.class_mix.shares["estimated"], TARGET_PRIOR, atol=0.06)
    np.testing.assert_allclose(drift.class_mix.shares["training"], SOURCE_PRIOR, atol=0.03)
    assert "“oak” makes up" in join_findings(drift)
    _size, _diagnosis, action = drift.report().findings
    assert 'class_shares="estimate"' in action
    assert "Estimated now" in str(drift)
    assert json.loads(json.dumps(drift.to_dict(), allow_nan=False))["change"] == "mix"
    corrected = fit_model(TARGET_PRIOR, class_shares="estimate")
    assert evaluate(corrected, X, y).risk < 0.7 * evaluate(fit_model(TARGET_PRIOR), X, y).risk
    assert check_drift(corrected, X).change is None
    assert check_drift(corrected, make_data(3000, 3)[0]).change == "mix"


@pytest.mark.parametrize(
    "change",
    [lambda X: X[X["d"] > 0.3], lambda X: X.assign(d=2 * X["d"])],
    ids=["selected", "scaled"],
)
def test_covariate_shift_is_diagnosed_as_rows(change):
    drift = check_drift(fit_model(), change(make_data(3000, 2)[0]))
    assert (drift.change, drift.class_mix.unexplained) == ("rows", ["d"])
    _size, diagnosis = drift.report().findings
    assert diagnosis.startswith("The rows themselves have changed")
    assert diagnosis.endswith("is likely to do harm here.")


def test_grouped_rows_count_once():
    subjects = np.repeat(np.arange(5), 200)
    X = make_data(5, 4)[0].iloc[subjects] + np.random.default_rng(0).normal(0, 0.01, (1000, 4))
    assert check_drift(fit_model(), X).change is not None
    assert check_drift(fit_model(), X, groups=subjects).change is None


def test_weighted_prior_is_independent_of_chunking():
    model, (X, y) = fit_model(), make_data(5000, 2)
    weights = 1e200 * np.divide(TARGET_PRIOR, SOURCE_PRIOR)[np.searchsorted(CLASSES, y)]
    batch = Batch(model)
    for chunk in np.array_split(np.arange(5000), 3):
        rows = model.score_rows(X.iloc[chunk])
        batch.add(model.sets_for(rows), rows=rows, sample_weight=weights[chunk])
    shares = batch.drift().class_mix.shares
    pd.testing.assert_frame_equal(
        shares, check_drift(model, X, sample_weight=weights).class_mix.shares
    )
    np.testing.assert_allclose(shares["estimated"], TARGET_PRIOR, atol=0.1)
    assert "Class mix" in batch.to_html()


def test_prefitted_model_has_no_prior_estimate():
    estimator = LinearDiscriminantAnalysis().fit(*make_data(2000, 0))
    model = BetaSetClassifier(estimator, size=1.5).calibrate(make_data(2000, 1)[0])
    drift = check_drift(model, make_data(3000, 2, TARGET_PRIOR)[0])
    assert drift.class_mix is None
    assert "give class_shares as well" in join_findings(drift)
