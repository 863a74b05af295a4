"""Importing models that were fitted in R, exporting learners to R, and the R frameworks."""

import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from betasets import BetaSetClassifier, SuperLearner, load, read_table
from betasets.errors import LearnerSetupError
from betasets.io import ModelFileError
from betasets.learners import Caret, Mlr3, RLearner, RModel, Tidymodels
from betasets.learners.r.adapters import ADAPTERS
from betasets.rbridge.client import R_WORKERS
from betasets.rbridge.installation import r_home

pytestmark = pytest.mark.filterwarnings(
    "ignore::betasets.errors.RWarning", "ignore:.*holds training rows"
)

TYPES_WITH_LEVELS = [
    *("caret", "caret_xy", "workflow", "workflow_formula", "parsnip", "parsnip_matrix", "mlr3"),
    *("forest_xy", "ranger", "svm", "bayes", "two_classes", "polr", "lda", "lda_matrix", "rpart"),
    "multinom",
]
# These do not record the levels of at least one column.
TYPES_WITHOUT_LEVELS = ["forest", "ksvm", "xgboost", "booster"]
LEVELS = {
    "grade": ["low", "mid", "high"],
    "site": ["west", "Été", "north"],
    "ward": ["01", "02", "10"],
}


def run_rscript(directory, *arguments):
    command = [r_home() / "bin" / "Rscript", "--vanilla", *arguments]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """The models of fit_models.R, each with its expected scores."""
    directory = tmp_path_factory.mktemp("r_models")
    run_rscript(directory, Path(__file__).with_name("fit_models.R"))
    return directory


def read_expected_scores(model_directory, model_type, model):
    """Return R's probabilities, clipped to [0, 1] and renormalised."""
    frame = pd.read_csv(model_directory / f"{model_type}.csv")
    scores = frame[list(model.classes_)].to_numpy().clip(0, 1)
    return scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("model_type", TYPES_WITH_LEVELS + TYPES_WITHOUT_LEVELS)
def test_rmodel_matches_r_on_csv_rows(model_type, model_directory):
    template = model_directory / "train.rds" if model_type in TYPES_WITHOUT_LEVELS else None
    model = RModel(model_directory / f"{model_type}.rds", template=template)
    expected = read_expected_scores(model_directory, model_type, model)
    text_rows = read_table(model_directory / "test.csv", categorical=["ward"])
    # pandas parses `ward` as numbers, and leaves `day` as text.
    pandas_rows = pd.read_csv(model_directory / "test.csv").iloc[:, ::-1].assign(note="unused")
    for rows in [text_rows] if model_type == "multinom" else [text_rows, pandas_rows]:
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)
    for index in range(3):
        np.testing.assert_allclose(
            model.predict_proba(text_rows[index:][:1])[0], expected[index], atol=1e-6
        )


@pytest.mark.parametrize("model_type", TYPES_WITHOUT_LEVELS)
def test_unrecorded_levels_require_levels_or_template(model_type, model_directory):
    rows = read_table(model_directory / "test.csv", categorical=["ward"])
    path = model_directory / f"{model_type}.rds"
    for unordered in (rows, rows.astype(dict.fromkeys(LEVELS, "category"))):
        with pytest.raises(ValueError, match=r"does not record the levels of column.*template="):
            RModel(path).predict_proba(unordered)
    template = rows.astype({name: pd.CategoricalDtype(LEVELS[name]) for name in ("grade", "site")})
    template["grade"] = template["grade"].cat.as_ordered()
    for model in (RModel(path, levels=LEVELS), RModel(path, template=template)):
        expected = read_expected_scores(model_directory, model_type, model)
        np.testing.assert_allclose(model.predict_proba(rows), expected, atol=1e-6)


def test_text_template_does_not_define_level_order(model_directory):
    rows = read_table(model_directory / "test.csv", categorical=["ward"])
    with pytest.raises(ValueError, match="levels of column 'grade'"):
        RModel(model_directory / "forest.rds", template=rows).predict_proba(rows)
    levels = {"grade": LEVELS["grade"]}
    with pytest.raises(ValueError, match=r"levels of column 'site'.*locale"):
        RModel(model_directory / "booster.rds", template=rows, levels=levels).predict(rows)


def test_unnamed_matrix_model_reads_by_position(model_directory):
    rows = pd.read_csv(model_directory / "test.csv")[["visits", "size"]]
    model = RModel(model_directory / "unnamed.rds")
    assert not hasattr(model, "feature_names_in_")
    for X in (rows, rows.to_numpy()):
        np.testing.assert_allclose(
            model.predict_proba(X), read_expected_scores(model_directory, "unnamed", model)
        )


def test_datetimes_require_training_time_zone(model_directory):
    rows = pd.read_csv(model_directory / "datetime_test.csv")
    with pytest.raises(ValueError, match="Date or POSIXct"):
        RModel(model_directory / "datetime.rds").predict_proba(rows)
    model = RModel(
        model_directory / "datetime.rds", template=model_directory / "datetime_train.rds"
    )
    np.testing.assert_allclose(
        model.predict_proba(rows), read_expected_scores(model_directory, "datetime", model)
    )


def test_rmodel_exposes_columns_classes_and_order(model_directory):
    model = RModel(model_directory / "polr.rds")
    assert list(model.feature_names_in_) == list(pd.read_csv(model_directory / "test.csv"))
    assert model.text_columns == list(LEVELS)
    classifier = BetaSetClassifier(model, 1.5, rule="top").calibrate(
        pd.read_csv(model_directory / "test.csv")
    )
    assert list(classifier.class_order_) == ["none", "mild", "fatal"]
    with pytest.raises(LearnerSetupError, match="classes are"):
        RModel(model_directory / "polr.rds", classes=["a", "b", "c"])


def test_booster_codes_map_to_classes_in_order(model_directory):
    rows = pd.read_csv(model_directory / "test.csv")
    options = {"template": model_directory / "train.rds"}
    codes = RModel(model_directory / "booster.rds", **options).predict(rows).astype(int)
    labels = np.array(["none", "mild", "fatal"])
    model = RModel(model_directory / "booster.rds", classes=labels, **options)
    assert (model.predict(rows) == labels[codes]).all()


@pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")
def test_saved_rmodel_excludes_paths_and_template_rows(model_directory, tmp_path):
    rows = read_table(model_directory / "test.csv", categorical=["ward"])
    template = rows.assign(secret="Ada Lovelace")
    r_model = RModel(
        model_directory / "forest.rds", template=template, levels={"grade": LEVELS["grade"]}
    )
    model = BetaSetClassifier(r_model, 1.5).calibrate(rows)
    model.save(tmp_path / "m.bsets")
    with zipfile.ZipFile(tmp_path / "m.bsets") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert model_directory.name.encode() not in content
    assert b"Lovelace" not in content
    loaded = load(tmp_path / "m.bsets", trust=True)
    assert np.array_equal(loaded.predict_set(rows), model.predict_set(rows))


@pytest.fixture(scope="module")
def mixed_data():
    """Training rows, their labels, and test rows with missing values and unseen levels."""
    rng = np.random.default_rng(0)
    codes = np.arange(190) % 3

    def sample_correlated(*levels):
        return np.array(levels)[np.where(rng.random(190) < 0.6, codes, rng.integers(0, 3, 190))]

    X = pd.DataFrame(
        {
            "size": np.where(rng.random(190) < codes / 8, np.nan, rng.normal(codes).round(5)),
            "grade": pd.Categorical(
                sample_correlated(*LEVELS["grade"]), LEVELS["grade"], ordered=True
            ),
            "site": sample_correlated(*LEVELS["site"]),
            "ward": sample_correlated(*LEVELS["ward"]),
            "day": pd.Timestamp("2020")
            + pd.to_timedelta(rng.integers(0, 99, 190) + 30 * codes, "D"),
            "smoker": rng.random(190) < (codes + 1) / 4,
            "constant": 1.0,
            "single": "one",
        }
    )
    X.loc[[0, 1, 150], "site"] = ["singleton 1", "singleton 2", "unseen"]
    X.loc[[2, 3, 4, 151], "site"] = X.loc[152, "grade"] = X.loc[153, "day"] = None
    X.loc[154, ["ward", "constant", "single"]] = ["77", 5.0, "two"]
    return X[:150], np.array([-1, 2, 1])[codes[:150]], X[150:]


def make_rpart_learner(**options):
    fit = "function(x, y) rpart::rpart(y ~ ., cbind(x, y), cp = 0, minsplit = 5)"
    return RLearner(fit, "function(model, x) predict(model, x)", **options)


def test_exports_predict_equally_in_plain_r(mixed_data, tmp_path):
    X, y, X_test = mixed_data
    settings = {"rforest": {"ntree": 20}, "ranger": {"num_trees": 20}}
    settings["multinom"] = {"params": {"Hess": True}}  # summary() requires it.
    learners = {name: adapter(**settings.get(name, {})) for name, adapter in ADAPTERS.items()}
    learners |= {"frame": make_rpart_learner(frame=True), "raw": make_rpart_learner(frame="raw")}
    X, X_test = (rows.rename(columns={"size": "leaf size"}) for rows in (X, X_test))
    for name, learner in learners.items():
        learner.fit(X, y).save_rds(tmp_path / f"{name}.rds")
    X_test.iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False)
    code = """
        X_test <- read.csv("test.csv")
        for (file in Sys.glob("*.rds")) {
          export <- readRDS(file); scores <- predict(export, X_test); print(export)
          stopifnot(all.equal(
            predict(export, X_test[5, ], type = "prob"), scores[5, , drop = FALSE]
          ))
          stopifnot(identical(summary(export), summary(export$model)))
          write.csv(scores, paste0(file, ".csv"), row.names = FALSE)
        }
        stopifnot(levels(predict(export, X_test, type = "class")) == c("-1", "1", "2"))
        randomForest::varImpPlot(readRDS("rforest.rds"))"""
    run_rscript(tmp_path, "-e", code)
    for name, learner in learners.items():
        expected = learner.predict_proba(X_test)
        actual = pd.read_csv(tmp_path / f"{name}.rds.csv")[["-1", "1", "2"]]
        np.testing.assert_allclose(actual, expected, atol=1e-9, err_msg=name)
        reimported = RModel(tmp_path / f"{name}.rds", classes=[-1, 1, 2])
        np.testing.assert_allclose(
            reimported.predict_proba(X_test), expected, atol=1e-9, err_msg=name
        )


def test_raw_frame_keeps_missing_values_and_types(mixed_data):
    X, y, X_test = mixed_data
    checks = f"""sum(is.na(x$size)) == {X["size"].isna().sum()}, sum(is.na(x$site)) == 3,
        inherits(x$day, "Date"), is.logical(x$smoker), ncol(x) == 8"""
    learner = make_rpart_learner(frame="raw")
    learner.r_fit = f"function(x, y) {{ stopifnot({checks}); ({learner.r_fit})(x, y) }}"
    assert learner.fit(X, y).predict_proba(X_test).shape == (40, 3)


FRAMEWORK_TREES = [
    Caret("rpart", {"cp": 0.02}),
    Tidymodels("decision_tree()", params={"cost_complexity": 0.02, "min_n": 20}),
    Mlr3("classif.rpart", params={"cp": 0.02}),
]


@pytest.mark.parametrize("learner", FRAMEWORK_TREES, ids=lambda learner: type(learner).__name__)
def test_framework_tree_equals_rpart(learner, blobs, rscript):
    X, codes = blobs()
    y, weights = np.array(["-1", "a b", "c", "é"])[codes], 1.0 + np.arange(120) % 3
    fit = "predict(rpart::rpart(factor(y) ~ ., data.frame(x), {}cp = 0.02))"
    expected = rscript(f"cbind({fit.format('')}, {fit.format('c(w), ')})", x=X, y=codes, w=weights)
    np.testing.assert_allclose(learner.fit(X, y).predict_proba(X), expected[:, :4])
    np.testing.assert_allclose(learner.fit(X, y, weights).predict_proba(X), expected[:, 4:])


@pytest.mark.filterwarnings("ignore::betasets.errors.CalibrationWarning")
def test_frameworks_work_in_super_learner_and_require_trust(mixed_data, model_directory, tmp_path):
    X, y, X_test = mixed_data
    X, X_test = (rows.drop(columns=["constant", "single"]).assign(visits=1) for rows in (X, X_test))
    library = [
        Caret("rpart", cv=2),
        Tidymodels(model_directory / "unfitted.rds"),
        Mlr3("classif.lda"),
    ]
    ensemble = SuperLearner(library, cv=2, on_error="raise")
    model = BetaSetClassifier(ensemble, 1.5, random_state=0).fit(X, y).calibrate(X_test)
    expected = model.estimator_.learner_proba(X_test)
    model.save(tmp_path / "m.bsets")
    with pytest.raises(ModelFileError, match="trust"):
        load(tmp_path / "m.bsets")
    R_WORKERS.kill_idle_workers()
    loaded = load(tmp_path / "m.bsets", trust=True)
    for name, actual in loaded.estimator_.learner_proba(X_test).items():
        np.testing.assert_array_equal(actual, expected[name])
    assert not Mlr3("classif.lda").takes_weights()
