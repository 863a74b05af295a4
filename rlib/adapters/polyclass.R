r_signature <- function() formals(polspline::polyclass)
r_class <- "polyclass"

# polyclass trains in single precision, which loses the variation of features with a large offset.
r_fit <- function(x, y, weights = rep(1, nrow(x)), ...) {
  model <- fit_standardized(x, function(x) polspline::polyclass(as.integer(y), x, weights, ...))
  structure(model, labels = levels(y))
}

r_predict <- function(model, x) {
  probabilities <- polspline::ppolyclass(cov = standardize_columns(x, model), fit = model)
  structure(probabilities, dimnames = list(NULL, attr(model, "labels")))
}
