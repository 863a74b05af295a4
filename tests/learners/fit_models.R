# Fits one model of each supported type, and writes it with R's probabilities for the test rows.
suppressPackageStartupMessages({
  library(parsnip)
  library(splines)
})
set.seed(1)
codes <- sample(3, 240, TRUE)
sample_correlated <- function(levels) levels[ifelse(runif(240) < 0.6, codes, sample(3, 240, TRUE))]
rows <- data.frame(
  grade = ordered(sample_correlated(c("low", "mid", "high")), c("low", "mid", "high")),
  site = factor(sample_correlated(c("west", "Été", "north")), c("west", "Été", "north")),
  ward = sample_correlated(c("10", "01", "02")),
  day = as.Date("2020-01-01") + round(rnorm(240, 100 * codes, 100)),
  smoker = runif(240) < codes / 4,
  visits = rpois(240, codes),
  size = rnorm(240, codes),
  y = ordered(c("none", "mild", "fatal")[codes], c("none", "mild", "fatal"))
)
rows$size <- round(rows$size, 6)
train <- rows[1:200, ]
test <- rows[-(1:200), -8]
saveRDS(train, "train.rds")
write.csv(test, "test.csv", row.names = FALSE)

save_case <- function(name, model, predict_scores) {
  saveRDS(model, paste0(name, ".rds"), compress = FALSE)
  scores <- as.matrix(predict_scores(model))
  colnames(scores) <- sub(".pred_", "", colnames(scores), fixed = TRUE)
  write.csv(unclass(scores), paste0(name, ".csv"), row.names = FALSE)
}
predict_prob <- function(model) predict(model, test, type = "prob")
predict_probs <- function(model) predict(model, test, type = "probs")
no_tuning <- caret::trainControl("none")
tree_spec <- decision_tree(mode = "classification")
date_recipe <- recipes::step_date(recipes::recipe(y ~ ., train), day, features = "doy")
numeric_names <- c("visits", "size")
as_unnamed_matrix <- function(frame) unname(as.matrix(frame[numeric_names]))

save_case("caret", caret::train(y ~ ., train, "lda", trControl = no_tuning), predict_prob)
save_case(
  "caret_xy",
  caret::train(
    train[-8], train$y, "ranger",
    trControl = caret::trainControl("none", classProbs = TRUE), num.trees = 20
  ),
  predict_prob
)
save_case("workflow", fit(workflows::workflow(date_recipe, tree_spec), train), predict_prob)
save_case("workflow_formula", fit(workflows::workflow(y ~ ., multinom_reg()), train), predict_prob)
save_case("parsnip", fit(tree_spec, y ~ ., train), predict_prob)
save_case(
  "parsnip_matrix", fit(boost_tree("classification", trees = 3), y ~ ., train), predict_prob
)
save_case("forest", randomForest::randomForest(y ~ ., train, ntree = 20), predict_prob)
save_case(
  "forest_xy", randomForest::randomForest(train[-(3:4)][-6], train$y, ntree = 20), predict_prob
)
save_case(
  "ranger",
  ranger::ranger(y ~ ., train, probability = TRUE, num.trees = 20),
  function(model) predict(model, test)$predictions
)
save_case("svm", e1071::svm(y ~ ., train, probability = TRUE), function(model) {
  attr(predict(model, test, probability = TRUE), "probabilities")
})
save_case("bayes", e1071::naiveBayes(y ~ ., train, laplace = 1), function(model) {
  predict(model, test, type = "raw")
})
save_case(
  "multinom",
  nnet::multinom(y ~ ns(size, 2) + factor(ward) + grade + site + day, train, trace = FALSE),
  predict_probs
)
save_case(
  "two_classes",
  nnet::multinom(y == "none" ~ size + site, train, trace = FALSE),
  function(model) cbind(`FALSE` = 1 - predict_probs(model), `TRUE` = predict_probs(model))
)
save_case("polr", MASS::polr(y ~ ., train, start = c(rep(0, 10), -1, 1)), predict_probs)
save_case("lda", MASS::lda(y ~ ., train), function(model) predict(model, test)$posterior)
save_case("lda_matrix", MASS::lda(train[numeric_names], train$y), function(model) {
  predict(model, test[numeric_names])$posterior
})
save_case("unnamed", MASS::qda(as_unnamed_matrix(train), train$y), function(model) {
  predict(model, as_unnamed_matrix(test))$posterior
})
save_case("rpart", rpart::rpart(y ~ ., train), predict_prob)
save_case("ksvm", kernlab::ksvm(y ~ ., train, prob.model = TRUE), function(model) {
  kernlab::predict(model, test, type = "probabilities")
})
save_case(
  "xgboost",
  xgboost::xgboost(train[-c(3, 4, 8)], train$y, nrounds = 3, nthreads = 1),
  function(model) predict(model, test[-(3:4)])
)
dmatrix <- xgboost::xgb.DMatrix(
  data.matrix(train[-8]),
  label = as.integer(train$y) - 1, nthread = 1
)
booster_params <- list(objective = "multi:softprob", num_class = 3, nthread = 1)
save_case("booster", xgboost::xgb.train(booster_params, dmatrix, 3), function(model) {
  `colnames<-`(predict(model, data.matrix(test)), 0:2)
})
learner <- mlr3::lrn("classif.rpart", predict_type = "prob")
learner$train(mlr3::as_task_classif(transform(train[-4], ward = factor(ward)), target = "y"))
save_case("mlr3", learner, function(model) model$predict_newdata(test[-4])$prob)

timestamps <- as.POSIXct("2020-06-01", "Asia/Tokyo") + 3600 * round(train$size * 4)
datetime_rows <- data.frame(timestamp = timestamps, y = train$y)
saveRDS(datetime_rows, "datetime_train.rds")
write.csv(datetime_rows[1], "datetime_test.csv", row.names = FALSE)
save_case("datetime", rpart::rpart(y ~ timestamp, datetime_rows), function(model) {
  predict(model, datetime_rows)
})
impute_recipe <- recipes::step_impute_median(date_recipe, size)
saveRDS(workflows::workflow(impute_recipe, tree_spec), "unfitted.rds")
