"""RLearner: user-defined R functions, their arguments and their errors."""

import logging
import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from betasets import BetaSetClassifier, RError, SuperLearner
from betasets.data.training import TrainingData
from betasets.errors import LearnerSetupError, RWarning
from betasets.learners import LDA, SVM, Glmnet, Multinom, RandomForest, Ranger, RLearner, RModel
from betasets.rbridge.client import R_WORKERS

LDA_FIT = "function(x, y) MASS::lda(x, y)"
LDA_PREDICT = "function(model, x) predict(model, x)$posterior"
GLMNET_FIT = 'function(x, y) glmnet::glmnet(x, y, family = "multinomial")'


def make_asserting_learner(condition, arguments="", **options):
    """Return an LDA learner whose r_fit first asserts the R expression `condition`."""
    fit = f"function(x, y{arguments}) {{ stopifnot({condition}); MASS::lda(data.matrix(x), y) }}"
    return RLearner(fit, "function(model, x) predict(model, data.matrix(x))$posterior", **options)


def test_score_columns_are_matched_by_name(blobs):
    X, y = blobs()
    learner = RLearner(
        LDA_FIT, "function(model, x) as.data.frame(predict(model, x)$posterior[, c(2:4, 1)])"
    )
    assert np.allclose(learner.fit(X, y).predict_proba(X), LDA().fit(X, y).predict_proba(X))


def test_r_file_defines_both_functions_and_is_read_once(blobs, tmp_path):
    X, y = blobs()
    script = tmp_path / "my learner (2).R"
    script.write_text(
        f"library(MASS)\r\nr_fit <- function(x, y) lda(x, y)\r\nr_predict <- {LDA_PREDICT}"
    )
    learners = [RLearner(script).fit(X, y), RLearner(str(script), LDA_PREDICT).fit(X, y)]
    script.unlink()
    for learner in learners:
        assert np.allclose(learner.predict_proba(X), LDA().fit(X, y).predict_proba(X))
    with pytest.raises(LearnerSetupError, match="cannot read the R file"):
        RLearner("absent.R").fit(X, y)


def test_link_values_require_logits(blobs):
    X, y = blobs()
    link_learner = RLearner(GLMNET_FIT, "function(model, x) predict(model, x, s = 0.01)").fit(X, y)
    with pytest.raises(ValueError, match=r"not probabilities.*logits=True"):
        link_learner.predict_proba(X)
    response_learner = RLearner(
        GLMNET_FIT, 'function(model, x) predict(model, x, s = 0.01, type = "response")'
    )
    expected = response_learner.fit(X, y).predict_proba(X)
    assert np.allclose(link_learner.set_params(logits=True).predict_proba(X), expected)


@pytest.mark.parametrize(
    ("r_predict", "error", "message"),
    [
        ("function(model, x) predict(model, x)$class", LearnerSetupError, "returned a factor"),
        (
            "function(model, x) unname(predict(model, x)$posterior)",
            LearnerSetupError,
            "no column names",
        ),
        ("function(model, x) predict(model, x)$posterior[-1, ]", RError, "119 rows for 120"),
        ("function(model, x) predict(model, x)$posterior * NaN", RError, "NaN"),
        ("function(model, x", LearnerSetupError, "not valid R"),
        ("42", LearnerSetupError, "must be an R function"),
        (None, LearnerSetupError, "r_predict must be"),
    ],
)
def test_invalid_r_predict_raises_with_hint(r_predict, error, message, blobs):
    X, y = blobs()
    with pytest.raises(error, match=message):
        RLearner(LDA_FIT, r_predict).fit(X, y).predict_proba(X)


def test_params_are_passed_as_values(blobs):
    text = '"); quit("no"); ("'
    params = {"a": text, "b": [1, 2.5], "d": {"on": True}, "e": None, "f": pd.Series({"u": 3})}
    condition = (
        f"nchar(a) == {len(text)}, identical(b, c(1, 2.5)), identical(d, list(on = TRUE)),"
        "is.null(e), identical(f, c(u = 3)), is.factor(y)"
    )
    assert make_asserting_learner(condition, ", a, b, d, e, f", params=params).fit(*blobs()).model_
    with pytest.raises(LearnerSetupError, match="cannot be converted to R"):
        make_asserting_learner("TRUE", ", a", params={"a": object()}).fit(*blobs())


def test_params_are_searchable_and_validated_through_dots(blobs):
    learner = RLearner(
        "function(x, y, ...) e1071::svm(x, y, probability = TRUE, ...)",
        'function(model, x) attr(predict(model, x, probability = TRUE), "probabilities")',
        random_state=0,
    )
    search = GridSearchCV(learner, {"params__gamma": [1000, 0.1]}, cv=2).fit(*blobs())
    assert search.best_estimator_.params == {"gamma": 0.1}
    assert learner.params is None
    with pytest.raises(LearnerSetupError, match="Did you mean 'gamma'"):
        learner.set_params(params__gama=1).fit(*blobs())


def test_r_fit_receives_weights_and_groups(blobs):
    X, y = blobs()
    learner = make_asserting_learner(
        "all(weights == 2), nlevels(groups) <= 12", ", weights, groups"
    )
    ensemble = SuperLearner([learner], on_error="raise")
    ensemble.fit(X, y, sample_weight=np.full(120, 2), groups=np.arange(120) // 10)
    assert not ensemble.failures_


def test_frame_has_user_names_and_factors(blobs):
    X, y = blobs()
    frame = pd.DataFrame({"leaf length": X[:, 0], "site": np.where(X[:, 1] > 0, "north", "south")})
    frame["dose"] = pd.Categorical.from_codes(np.arange(120) % 2, ["low", "high"], ordered=True)
    condition = (
        'is.numeric(x$`leaf length`), identical(levels(x$site), c("north", "south")),'
        'is.ordered(x$dose), levels(x$dose)[1] == "low"'
    )
    learner = make_asserting_learner(condition, frame=True).fit(frame, y)
    assert learner.predict(frame.assign(site="east")).size


def test_warnings_are_deduplicated_and_output_is_logged(blobs, caplog, capfd):
    verbose_learner = make_asserting_learner(
        '{ warning("example"); print("stdout text"); message("stderr text"); TRUE }'
    )
    with (
        caplog.at_level(logging.INFO, "betasets.r"),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        SuperLearner([verbose_learner]).fit(*blobs())
    assert [(w.category, str(w.message)) for w in caught] == [(RWarning, "RLearner: example")]
    assert "stdout text" in caplog.text
    assert "stderr text" in caplog.text
    assert capfd.readouterr() == ("", "")


def test_r_state_is_reset_between_calls(blobs):
    X, y = blobs()
    expected = RandomForest(ntree=20, random_state=1).fit(X, y).predict_proba(X)
    for side_effects in (
        '{ RNGkind("Wichmann-Hill"); options(digits = 3); leaked <<- 1; TRUE }',
        '{ options(custom = 1); .hidden <<- 1; requireNamespace("data.table") }',
    ):
        make_asserting_learner(side_effects).fit(X, y)
    make_asserting_learner(
        'getOption("digits") == 7, !exists("leaked"), is.null(getOption("custom")),'
        '!exists(".hidden"), !is.null(getOption("datatable.verbose"))'
    ).fit(X, y)
    assert np.array_equal(
        RandomForest(ntree=20, random_state=1).fit(X, y).predict_proba(X), expected
    )


def test_save_rds_supports_package_functions(blobs, rscript, tmp_path):
    X, y = blobs()
    forest = RandomForest(ntree=20).fit(pd.DataFrame(X, columns=list("abcde")), y)
    forest.save_rds(tmp_path / "forest.rds")
    tree_count = rscript(
        'model <- readRDS("forest.rds"); library(randomForest); varImpPlot(model); print(model);'
        'stopifnot(rownames(importance(model))[1] == "a"); model$ntree'
    )
    assert tree_count.item() == 20


@pytest.mark.parametrize(
    ("fit", "predict"),
    [
        ("randomForest::randomForest(train[-1], train$y)", 'predict(model, x, type = "prob")'),
        ("nnet::multinom(y ~ log(size) + site, train)", 'predict(model, x, type = "probs")'),
        ("ranger::ranger(y ~ ., train, probability = TRUE)", "predict(model, x)$predictions"),
    ],
)
def test_rmodel_calibrates_without_refit(fit, predict, blobs, rscript, tmp_path):
    X, y = blobs(900, 3)
    site = (y + (X[:, 1] > 0)) % 3
    expected = rscript(
        'levels <- c("west", "east", "north");'
        "rows <- data.frame(y = factor(letters[y + 1]), size = exp(x[, 1]),"
        "site = factor(levels[site + 1], levels)); train <- rows[1:200, ];"
        f'model <- {fit}; saveRDS(model, "model.rds"); x <- rows[-(1:200), -1]; {predict}',
        x=X,
        y=y,
        site=site,
    )
    frame = pd.DataFrame(
        {"site": np.array(["west", "east", "north"])[site], "size": np.exp(X[:, 0])}
    )
    r_model = RModel(tmp_path / "model.rds", f"function(model, x) {predict}")
    model = BetaSetClassifier(r_model, size=1.5).calibrate(frame[200:])
    assert list(model.classes_) == ["a", "b", "c"]
    assert np.allclose(model.predict_proba(frame[200:]), expected)
    assert np.allclose(model.predict_proba(frame[200:201]), expected[:1])
    assert model.predict_set(frame[200:]).sum() == 1050
    with pytest.raises(ValueError, match="'south', which the model never saw"):
        model.predict_set(frame[:1].assign(site="south"))


def test_rpy2_session_objects_round_trip():
    program = """
import os, pickle
from betasets.rbridge.installation import r_home
os.environ["R_HOME"] = str(r_home())
import numpy as np
from rpy2.robjects import r
from sklearn.datasets import load_iris
from betasets import SuperLearner
from betasets.learners import LDA, RLearner, RModel

X, y = load_iris(return_X_y=True)
r("library(MASS); estimator <- 'moment'; fit_lda <- function(x, y) lda(x, y, method = estimator)")
posterior = r("function(model, x) predict(model, x)$posterior")
learner = pickle.loads(pickle.dumps(RLearner(r("function(x, y) fit_lda(x, y)"), posterior)))
fitted = SuperLearner([learner], on_error="raise").fit(X, y).learners_["rlearner"]
assert np.allclose(fitted.predict_proba(X), LDA().fit(X, y).predict_proba(X))
r_model = RModel(r("lda(iris[1:4], iris[[5]])"), posterior)
assert np.allclose(r_model.predict_proba(X), fitted.predict_proba(X))
print(list(fitted.to_r().rx2("counts")))
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.stdout.strip() == "[50, 50, 50]", process.stderr


@pytest.mark.parametrize("frame", [False, True])
def test_missing_indicator_and_class_order_reach_r(frame):
    codes = np.arange(90) % 3
    y = pd.Series(pd.Categorical.from_codes(codes, ["none", "mild", "fatal"], ordered=True))
    X = pd.DataFrame({"test": np.where(codes == 2, np.nan, 1.0), "dose": np.arange(90.0)})
    indicator_learner = RLearner(
        "function(x, y) { stopifnot(is.ordered(y)); levels(y) }",
        'function(model, x) { is_missing <- x[, "test..missing"];'
        "structure(cbind(1 - is_missing, 0, is_missing), dimnames = list(NULL, model)) }",
        frame=frame,
    )
    model = BetaSetClassifier(SuperLearner([indicator_learner], cv=2, on_error="raise")).fit(X, y)
    assert model.predict(X[:3]).tolist() == ["none", "none", "fatal"]


@pytest.mark.parametrize("labels", [[-1, 1, 2], ["zèbre", "âne", "chat"]])
def test_class_keyed_arguments_match_levels(labels, blobs, rscript):
    X, codes = blobs(90, 3, spread=0.5)
    X, codes = X[np.argsort(codes, kind="stable")], np.sort(codes)
    y, weights = np.array(labels)[codes], {labels[1]: 9, labels[2]: 1, labels[0]: 1}
    expected = rscript(
        "set.seed(0);"
        'model <- e1071::svm(x, factor(y), probability = TRUE, class.weights = c("1" = 9));'
        'attr(predict(model, x, probability = TRUE), "probabilities")',
        x=X,
        y=codes,
    )
    svm = SVM(params={"class.weights": weights}, random_state=0).fit(X, y)
    assert np.allclose(svm.predict_proba(X)[:, np.argsort(np.argsort(labels))], expected)
    # A fold may lack one of the named classes.
    fold = TrainingData.from_rows(X, y).select_rows(np.flatnonzero(codes > 0))
    assert svm.predict_fold_proba(fold, X).any(axis=0).sum() == 2
    # Some functions, such as ranger, read them by position.
    condition = "identical(names(class_weights), levels(y)), class_weights[[label]] == 9"
    params = {"class_weights": pd.Series(weights), "label": str(labels[1])}
    learner = make_asserting_learner(condition, ", class_weights, label", params=params)
    assert learner.fit(X, y).model_


def test_attached_package_is_restored_in_new_worker(blobs):
    X, y = blobs()
    fit = "function(x, y) { library(splines); MASS::lda(y ~ ns(x1, 3), x) }"
    learner = RLearner(fit, LDA_PREDICT, frame=True).fit(X, y)
    expected = learner.predict_proba(X)
    R_WORKERS.kill_idle_workers()
    assert np.array_equal(learner.predict_proba(X), expected)


def test_fit_rejects_required_external_pointer(blobs):
    fit = "function(x, y) list(fit = MASS::lda(x, y), table = data.table::data.table(a = 1))"
    posterior = "predict(model$fit, x)$posterior"
    assert RLearner(fit, f"function(model, x) {posterior}").fit(*blobs()).model_
    condition = "data.table::truelength(model$table) > 0"
    pointer_predict = f"function(model, x) {{ stopifnot({condition}); {posterior} }}"
    with pytest.raises(LearnerSetupError, match="external pointer"):
        RLearner(fit, pointer_predict).fit(*blobs())


def test_out_of_range_scores_are_clipped_or_rejected(blobs):
    X, y = blobs(30, 3)

    def predict_out_of_range(excess):
        scores = f"cbind(`0` = -{excess} * (seq_len(nrow(x)) == 3), `1` = 0.5, `2` = 0.5)"
        r_predict = f"""function(model, x) {{
            scores <- {scores}; scores[, 2] <- scores[, 2] - scores[, 1]; scores
        }}"""
        return RLearner("function(x, y) 0", r_predict).fit(X, y).predict_proba(X)

    assert predict_out_of_range(0.007)[2] == pytest.approx(np.array([0, 0.507, 0.5]) / 1.007)
    with pytest.raises(ValueError, match=r"row 2 has min=-0\.3, max=0\.8"):
        predict_out_of_range(0.3)


def test_glmnet_does_not_overflow_on_outlier(blobs):
    X, y = blobs()
    glmnet = Glmnet().fit(X, y)
    scores = glmnet.predict_proba(np.r_[X[:5], X[:1] * 1e6])
    assert np.allclose(scores[:5], glmnet.predict_proba(X[:5]))
    assert sorted(scores[5]) == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "learner",
    [Multinom(), RandomForest(ntree=2, params={"maxnodes": 2}), Ranger(2, params={"max.depth": 1})],
    ids=lambda learner: type(learner).__name__,
)
def test_model_excludes_per_row_fields(learner, blobs):
    assert len(learner.fit(*blobs(8000, 3, 2)).model_) < 8000
