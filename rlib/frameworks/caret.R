# caret requires syntactic names, for columns and for classes.
r_fit <- function(x, y, weights = NULL, groups = NULL, method, tune_grid, cv, settings) {
  # train() looks up some functions of caret by name, on the search path.
  suppressPackageStartupMessages(library(caret))
  labels <- levels(y)
  levels(y) <- paste0("class", seq_along(labels))
  grid <- if (!is.null(tune_grid)) expand.grid(tune_grid, stringsAsFactors = FALSE)
  control <- caret::trainControl(
    method = if (NROW(grid) == 1) "none" else "cv", number = cv, classProbs = TRUE,
    index = if (!is.null(groups) && NROW(grid) != 1) {
      caret::groupKFold(groups, min(cv, nlevels(groups)))
    },
    summaryFunction = caret::mnLogLoss, returnData = FALSE, allowParallel = FALSE
  )
  call_train <- function(...) {
    caret::train(
      as_syntactic_frame(x), y, method,
      weights = weights, tuneGrid = grid, trControl = control, metric = "logLoss", ...
    )
  }
  structure(do.call(call_train, settings), labels = labels)
}

r_predict <- function(model, x) {
  scores <- predict(model, as_syntactic_frame(x), type = "prob", na.action = na.pass)
  setNames(scores, attr(model, "labels"))
}

r_takes_weights <- function(method, ...) {
  "Accepts Case Weights" %in% caret::getModelInfo(method, regex = FALSE)[[1]]$tags
}
