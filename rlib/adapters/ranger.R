r_signature <- function() formals(ranger::ranger)
r_class <- "ranger"
per_row_fields <- "predictions"

r_fit <- function(x, y, weights = NULL, num.threads = 1, ...) { # nolint: object_name_linter.
  ranger::ranger(
    x = x, y = y, case.weights = weights, probability = TRUE, num.threads = num.threads, ...
  )
}

r_restore <- function(model) {
  class(model$forest) <- "ranger.forest"
  structure(model, class = r_class)
}

r_predict <- function(model, x) predict(model, x, num.threads = 1)$predictions
