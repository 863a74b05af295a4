"""The adapters agree with direct calls to their R functions in Rscript."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

from betasets.learners import KKNN, LDA, SVM, Glmnet, Multinom, Polyclass, RandomForest, Ranger

SCALE_CODE = """scaled <- scale(x)
    scaled_test <- scale(x_test, attr(scaled, "scaled:center"), attr(scaled, "scaled:scale"));"""
FOREST_CALL = 'predict(randomForest::randomForest(x, y), x_test, type = "prob")'
KKNN_CALL = "kknn::kknn(y ~ ., data.frame(x, y), data.frame(x_test), k = 11)$prob"
DIRECT_CALLS = [
    (RandomForest(), FOREST_CALL),
    (
        RandomForest(ntree=40, mtry=1, params={"sampsize": 50, "replace": False}),
        "predict(randomForest::randomForest(x, y, ntree = 40, mtry = 1, sampsize = 50,"
        'replace = FALSE), x_test, type = "prob")',
    ),
    (
        Polyclass(),
        SCALE_CODE + "model <- polspline::polyclass(as.integer(y), scaled);"
        "polspline::ppolyclass(cov = scaled_test, fit = model)",
    ),
    (
        SVM(),
        "model <- e1071::svm(x, y, probability = TRUE);"
        'attr(predict(model, x_test, probability = TRUE), "probabilities")[, levels(y)]',
    ),
    (KKNN(), KKNN_CALL),
    (Ranger(), "predict(ranger::ranger(x = x, y = y, probability = TRUE), x_test)$predictions"),
]


@pytest.mark.parametrize(("learner", "call"), DIRECT_CALLS, ids=lambda value: str(value)[:12])
def test_learner_equals_rscript_bitwise(learner, call, blobs, rscript):
    (X, y), (X_test, _) = blobs(), blobs(30, seed=1)
    expected = rscript(f"y <- factor(y); set.seed(7); {call}", x=X, y=y, x_test=X_test)
    learner.set_params(random_state=7).fit(X, y)
    assert np.array_equal(learner.predict_proba(X_test), expected)


@pytest.mark.parametrize(("learner", "call"), [(RandomForest(), FOREST_CALL), (KKNN(), KKNN_CALL)])
def test_constant_columns_equal_rscript_bitwise(learner, call, rscript):
    X, y = load_digits(return_X_y=True)
    expected = rscript(f"y <- factor(y); set.seed(7); {call}", x=X[:80], y=y[:80], x_test=X[80:99])
    learner.set_params(random_state=7).fit(X[:80], y[:80])
    assert np.array_equal(learner.predict_proba(X[80:99]), expected)


@pytest.mark.parametrize(
    ("learner", "call"),
    [
        (LDA(), "predict(MASS::lda(x, y), x_test)$posterior"),
        (
            Glmnet(alpha=0.5),
            'predict(glmnet::glmnet(x, y, "multinomial", alpha = 0.5), x_test, s = 0.01,'
            'type = "response")',
        ),
        (
            Multinom(decay=0.1),
            SCALE_CODE
            + "model <- nnet::multinom(y ~ ., data.frame(scaled, y), decay = 0.1);"
            + 'predict(model, data.frame(scaled_test), type = "probs")',
        ),
    ],
    ids=["lda", "glmnet", "multinom"],
)
def test_adapter_is_close_to_rscript(learner, call, blobs, rscript):
    (X, y), (X_test, _) = blobs(), blobs(30, seed=1)
    expected = rscript(f"y <- factor(y); {call}", x=X, y=y, x_test=X_test)
    assert np.allclose(learner.fit(X, y).predict_proba(X_test), expected, atol=1e-8)


def test_held_out_scores_equal_out_of_bag_votes(blobs, rscript):
    X, y = blobs()
    expected = rscript("set.seed(3); randomForest::randomForest(x, factor(y))$votes", x=X, y=y)
    assert np.allclose(RandomForest(random_state=3).fit_held_out(X, y), expected)


@pytest.mark.parametrize(
    ("learner", "call"),
    [
        (
            RandomForest(150),
            'predict(randomForest::randomForest(y ~ ., train, ntree = 150), test, "prob")',
        ),
        (
            SVM(),
            "model <- e1071::svm(y ~ ., train, probability = TRUE);"
            'attr(predict(model, test, probability = TRUE), "probabilities")[, levels(train$y)]',
        ),
        (KKNN(), "library(kknn); kknn(y ~ ., train, test, k = 11)$prob"),
    ],
    ids=["rforest", "svm", "kknn"],
)
def test_many_level_factor_matches_formula_accuracy(learner, call, blobs, rscript):
    X, y = blobs(1000, 6, 4)
    rng = np.random.default_rng(0)
    level = np.where(
        rng.random(1000) < 0.3, 5 * y + rng.integers(0, 5, 1000), rng.integers(0, 30, 1000)
    )
    formula_scores = rscript(
        "rows <- data.frame(x, site = factor(level), y = factor(y)); set.seed(0);"
        f"train <- rows[1:400, ]; test <- rows[-(1:400), ]; {call}",
        x=X,
        y=y,
        level=level,
    )
    frame = pd.DataFrame(X).assign(site=[f"site {number:02}" for number in level])
    scores = learner.set_params(random_state=0).fit(frame[:400], y[:400]).predict_proba(frame[400:])
    one_hot = np.eye(6)[y[400:]]
    assert ((scores - one_hot) ** 2).mean() <= 1.02 * ((formula_scores - one_hot) ** 2).mean()
