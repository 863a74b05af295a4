r_signature <- function() formals(e1071:::svm.default)
r_class <- "svm"

# As in svm's formula call, a factor's indicator columns are not scaled.
# The fitted values are unused, and take nearly half of the fitting time.
r_fit <- function(x, y, indicators, scale = TRUE, probability = TRUE, fitted = FALSE, ...) {
  e1071::svm(x, y, scale = scale & !indicators, probability = probability, fitted = fitted, ...)
}

r_predict <- function(model, x) attr(predict(model, x, probability = TRUE), "probabilities")
