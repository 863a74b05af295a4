r_fit <- function(x, y, weights = NULL, learner, settings) {
  learner <- build_learner(learner, settings)
  x <- cbind(as_syntactic_frame(x), .outcome = factor(y, ordered = FALSE))
  x$.weights <- weights
  task <- mlr3::as_task_classif(x, target = ".outcome", id = "betasets")
  if (!is.null(weights)) task$set_col_roles(".weights", "weights_learner")
  learner$train(task)
}

r_predict <- function(model, x) model$predict_newdata(as_syntactic_frame(x))$prob

r_takes_weights <- function(learner, settings) {
  "weights" %in% build_learner(learner, settings)$properties
}

# `source` is a key such as "classif.rpart", or anything that `load_object` accepts.
build_learner <- function(source, settings) {
  is_key <- is.character(source) && grepl("^classif[.][[:alnum:]_.]+$", source) &&
    !file.exists(source)
  if (is_key && !source %in% mlr3::mlr_learners$keys()) {
    loadNamespace("mlr3learners")
    requireNamespace("mlr3extralearners", quietly = TRUE)
  }
  learner <- if (is_key) mlr3::lrn(source) else mlr3::as_learner(load_object(source), clone = TRUE)
  learner$predict_type <- "prob"
  learner$param_set$set_values(.values = settings)
  learner
}
