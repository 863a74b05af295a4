import json
import os
import signal
import warnings

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from betasets import BetaSetClassifier, SuperLearner, compare
from betasets.data.holdout import hold_out
from betasets.data.splits import ThreeWaySplitter
from betasets.errors import BetasetsWarning, CopiedRowsWarning, LearnerSetupError, LearnerWarning
from betasets.learners import KKNN, SVM
from betasets.paper import GaussianMixture

X, y = GaussianMixture.draw(6, 4, variance=1.5, random_state=0).sample(400, random_state=1)
LDA = LinearDiscriminantAnalysis()


def make_failing_estimator(condition):
    # A local class is pickled by value, so the workers need not import this module.
    class FailingClassifier(GaussianNB):
        def fit(self, X, y):
            if condition(X):
                raise ArithmeticError("injected failure")
            return super().fit(X, y)

    return FailingClassifier()


def test_runs_match_manual_protocol():
    result = compare({"lda": LDA}, X, y, sizes=[2.5, 1], repetitions=3, random_state=7)
    splitter = ThreeWaySplitter(y, (200, 80, 120), seed=7)
    assert len(result.runs) == 6
    for run in result.runs.itertuples():
        split = splitter.draw_split(run.repetition)
        model = LinearDiscriminantAnalysis().fit(X[split.train], y[split.train])
        unlabeled, test = (model.predict_proba(X[part]) for part in (split.unlabeled, split.test))
        sets = (unlabeled.ravel() >= test[..., None]).sum(axis=2) / 80 <= run.size  # Eq. 10
        assert run.risk == pytest.approx(1 - sets[np.arange(120), y[split.test]].mean())
        assert run.mean_size == pytest.approx(sets.sum(axis=1).mean())
        assert run.single_label_error == pytest.approx(
            1 - model.score(X[split.test], y[split.test])
        )


def test_dummy_classifier_is_significantly_worse():
    result = compare([LDA, DummyClassifier()], X, y, repetitions=10)
    table = result.table.set_index("method")
    np.testing.assert_allclose(table["mean_size"], 2, atol=0.1)
    assert table.loc["dummyclassifier", "risk"] > 0.55
    assert result.tests.loc[0, "high"] < 0
    assert result.tests.loc[0, "p_holm"] < 0.001
    assert "significantly below “dummyclassifier”" in result.report().findings[0]


def test_super_learner_is_compared_with_its_learners():
    library = [("lda", LDA), ("dummy", DummyClassifier()), ("kknn", KKNN())]
    result = compare(SuperLearner(library, cv=3), X, y, repetitions=2)
    assert list(result.table["method"]) == ["lda", "dummy", "kknn", "ensemble"]
    np.testing.assert_allclose(result.runs.groupby("repetition")["weight"].sum(), 1)
    assert "kknn" in result.versions
    separate = {"lda": LDA, "ensemble": SuperLearner(library, cv=3, strict=True)}
    runs = compare(separate, X, y, repetitions=2).runs
    from_ensemble = result.runs[result.runs["method"].isin(separate)]
    np.testing.assert_array_equal(runs[["risk", "mean_size"]], from_ensemble[["risk", "mean_size"]])


def test_results_are_independent_of_backend():
    from distributed import Client

    learners = {"tree": DecisionTreeClassifier(max_features=1), "svm": SVM()}
    serial, parallel = (
        compare(learners, X, y, repetitions=3, n_jobs=n_jobs).runs for n_jobs in (1, 2)
    )
    cluster = {"n_workers": 1, "threads_per_worker": 2, "processes": False}
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(**cluster, **loopback), parallel_config(backend="dask"):
        on_dask = compare(learners, X, y, repetitions=3).runs
    pd.testing.assert_frame_equal(serial, parallel, check_exact=True)
    pd.testing.assert_frame_equal(serial, on_dask, check_exact=True)
    assert not serial.equals(compare(learners, X, y, repetitions=3, random_state=1).runs)


def test_groups_prevent_subject_leakage():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(80), 6)
    features = rng.normal(size=(80, 5))[subjects] + rng.normal(0, 0.01, (480, 5))
    labels = rng.integers(4, size=80)[subjects]
    options = {"sizes": 1, "repetitions": 6}
    ungrouped = compare(KNeighborsClassifier(1), features, labels, **options)
    grouped = compare(KNeighborsClassifier(1), features, labels, groups=subjects, **options)
    assert ungrouped.table["risk"][0] < 0.1
    assert grouped.table["risk"][0] > 0.6
    assert "80 subjects" in str(grouped)


def test_duplicates_stay_in_one_part_and_warn_once():
    duplicated, random_labels = (
        np.r_[X, X],
        np.tile(np.random.default_rng(0).integers(4, size=400), 2),
    )
    learners = {"nearest": KNeighborsClassifier(1), "library": SuperLearner([LDA], cv=2)}
    with pytest.warns(CopiedRowsWarning, match="400 duplicate") as caught:
        result = compare(learners, duplicated, random_labels, sizes=1, repetitions=3)
    assert len(caught) == 1
    assert result.table["risk"].min() > 0.65
    assert "400 copies" in str(result)
    with pytest.warns(CopiedRowsWarning, match="400 duplicate"):
        train, held_out = hold_out(random_labels, X=duplicated)
    assert len(held_out) == 160
    assert not set(train % 400) & set(held_out % 400)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [X, X > 2], ids=["distinct", "equal by chance"])
def test_hold_out_is_unchanged_without_duplicates(rows):
    np.testing.assert_array_equal(hold_out(y, X=rows)[1], hold_out(y)[1])


@pytest.mark.parametrize("in_library", [False, True])
def test_worker_crash_is_recorded_as_failure(in_library):
    learners = [
        ("lda", LDA),
        ("crash", make_failing_estimator(lambda X: os.kill(os.getpid(), signal.SIGKILL))),
    ]
    with pytest.warns(LearnerWarning) as caught:
        result = compare(
            SuperLearner(learners, cv=2) if in_library else learners, X, y, repetitions=2
        )
    assert result.failures.set_index("method")["failures"].to_dict() == {"crash": 2}
    assert result.table.set_index("method").loc["lda", "repetitions"] == 2
    assert any("crash, in 2 of 2 splits" in str(warning.message) for warning in caught)


def test_class_weight_lowers_balanced_risk():
    rng = np.random.default_rng(0)
    labels = rng.choice(4, 1500, p=[0.6, 0.3, 0.06, 0.04])
    rows = rng.normal(np.eye(4)[labels])
    models = {
        "plain": LDA,
        "balanced": BetaSetClassifier(LDA, class_weight="balanced"),
        "top": BetaSetClassifier(LDA, rule="top"),
    }
    result = compare(models, rows, labels, sizes=[1, 2], repetitions=8)
    pair = "size == 2 and first == 'plain' and second == 'balanced'"
    assert (
        result.tests.query(pair)["high"].item()
        < 0
        < result.balanced_tests.query(pair)["low"].item()
    )
    assert result.table.eval("balanced_risk_low < balanced_risk < balanced_risk_high").all()
    assert "“balanced” has the lowest mean balanced risk" in " ".join(result.report().findings)
    split = ThreeWaySplitter(labels, (750, 300, 450), seed=0).draw_split(0)
    predicted = (
        LinearDiscriminantAnalysis().fit(rows[split.train], labels[split.train]).predict(rows)
    )
    first_risk = result.runs.query("method == 'top' and size == 1")["balanced_risk"].iloc[0]
    assert first_risk == pytest.approx(
        1 - balanced_accuracy_score(labels[split.test], predicted[split.test])
    )


def test_class_weight_allows_class_absent_from_split():
    model = BetaSetClassifier(LDA, class_weight={9: 5, 0: 2})
    with pytest.warns(BetasetsWarning, match="training part lacks"):
        assert compare(model, X, np.r_[9, y[1:]], repetitions=8).failures.empty
    with pytest.raises(ValueError, match="class_weight names 9"):
        compare(model, X, y, repetitions=2)


def test_splits_preserve_class_order():
    grades = pd.Categorical.from_codes(y, ["none", "mild", "fair", "severe", "dire", "end"], True)
    model = BetaSetClassifier(LDA, rule="interval")
    explicit = BetaSetClassifier(LDA, rule="interval", class_order=list(grades.categories))
    runs = compare(model, X, grades, repetitions=2).runs
    pd.testing.assert_frame_equal(
        runs, compare(explicit, X, np.asarray(grades), repetitions=2).runs
    )
    alphabetical = grades.reorder_categories(sorted(grades.categories))
    assert not runs.equals(compare(model, X, alphabetical, repetitions=2).runs)


def test_zero_risk_has_positive_upper_bound():
    table = compare(LDA, X + 100 * y[:, None], y, repetitions=2).table
    assert table["risk"][0] == 0 < 0.005 < table["risk_high"][0] < 0.02


def test_top_rule_has_exact_size():
    rules = {"size": LDA, "top": BetaSetClassifier(LDA, rule="top")}
    runs = compare(rules, X, y, sizes=[1, 2], repetitions=2).runs.query("method == 'top'")
    np.testing.assert_array_equal(runs["mean_size"], runs["size"])
    np.testing.assert_array_equal(*runs.query("size == 1")[["risk", "single_label_error"]].T.values)


def test_mixed_tables_and_texts_are_accepted():
    frame = pd.DataFrame(
        {"hint": [f"level {code % 3}" for code in y], "x": X[:, 0]}, index=[0] * 400
    )
    frame.iloc[::7, 1] = np.nan
    labels = pd.Series(y).map("class {}".format)
    assert compare(GaussianNB(), frame, labels, repetitions=2).table["risk"][0] < 0.25
    texts = [f"word{code} number{row}" for row, code in enumerate(y)]
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    assert compare(pipeline, texts, list(labels), repetitions=2).table["risk"][0] == 0


def test_unseen_class_is_miss_in_full_sets():
    labels = y.copy()
    labels[:8] = np.arange(10, 18)
    with pytest.warns(BetasetsWarning, match="label that their training part lacks"):
        result = compare(LDA, X, labels, sizes=14, repetitions=5)
    assert result.table["failures"][0] == 0
    assert result.table["risk"][0] == pytest.approx(result.unseen_share)


def test_partial_failures_are_counted_and_reported():
    learners = {
        "lda": LDA,
        "intermittent": make_failing_estimator(lambda X: X[0, 0] > 2),
        "broken": make_failing_estimator(lambda X: True),
    }
    with pytest.warns(
        LearnerWarning, match="broken, in 8 of 8 splits: ArithmeticError: injected failure"
    ):
        result = compare(learners, X, y, repetitions=8)
    failures = result.table.set_index("method")["failures"]
    assert failures["lda"] == 0 < failures["intermittent"] < failures["broken"] == 8
    assert result.tests["repetitions"].tolist() == [8 - failures["intermittent"]]
    assert f"“intermittent” failed in {failures['intermittent']} of 8 splits" in str(result)
    assert "injected failure" in result.to_html()
    json.dumps(result.to_dict(), allow_nan=False)


def test_total_failure_and_setup_error_raise():
    with pytest.raises(ValueError, match=r"(?s)Every estimator failed.*injected failure"):
        compare(make_failing_estimator(lambda X: True), X, y, repetitions=2)
    with pytest.raises(LearnerSetupError, match="costt"):
        compare([LDA, SVM(params={"costt": 2})], X, y, repetitions=2)


def test_calibration_warnings_are_suppressed():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = compare(LDA, X, y, split=(200, 10, 100), repetitions=3)
    assert result.counts == (200, 10, 100)


def test_method_names_are_escaped(tmp_path):
    result = compare({"<b>": LDA, "a_b & 5% $x$": GaussianNB()}, X, y, repetitions=2)
    result.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert r"a\_b \& 5\% \$x\$" in result.to_latex()
    assert r"\<b\>" in result.to_markdown()
    pd.testing.assert_frame_equal(result.to_frame(), result.table)
    pd.testing.assert_frame_equal(result.to_frame("tests"), result.tests)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"estimators": []}, "a dict or a list"),
        ({"estimators": [GaussianNB]}, "not a classifier instance"),
        ({"estimators": [("a", LDA), ("a", LDA)]}, "duplicate name 'a'"),
        ({"estimators": BetaSetClassifier(LDA, rule="coverage")}, "no target size"),
        ({"estimators": BetaSetClassifier(LDA, max_size=1)}, "max_size=1"),
        ({"X": "rows.csv"}, "X is a str"),
        ({"y": y[1:]}, "399 values for 400 rows"),
        ({"y": np.zeros(400)}, "only one class"),
        ({"y": np.where(y, y, np.nan)}, "y is missing in 60 of 400 rows"),
        ({"sizes": [2, 7]}, r"size=7 .* n_classes \(6\)"),
        ({"sizes": []}, "sizes is empty"),
        ({"repetitions": 1}, "from 2 to 10,000"),
        ({"repetitions": 10**6}, "from 2 to 10,000"),
        ({"groups": np.arange(399)}, "399 values for 400 rows"),
    ],
)
def test_compare_rejects_invalid_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare(**{"estimators": LDA, "X": X, "y": y, **arguments})
