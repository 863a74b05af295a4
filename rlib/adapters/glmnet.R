r_signature <- function() formals(glmnet::glmnet)
r_class <- c("multnet", "glmnet")

# glmnet accepts a class with one row only if the response is an indicator matrix.
r_fit <- function(x, y, weights = NULL, s, ...) {
  response <- outer(y, setNames(nm = levels(y)), "==") + 0
  model <- glmnet::glmnet(pad_columns(x), response, family = "multinomial", weights = weights, ...)
  structure(model, s = s)
}

# glmnet's softmax overflows on an extreme outlier.
r_predict <- function(model, x) {
  link <- predict(model, pad_columns(x), s = attr(model, "s"), type = "link")
  odds <- exp(link - apply(link, 1, max))
  odds / rowSums(odds)
}

r_store <- function(model) {
  model[c("call", "relaxed")] <- NULL
  model$beta <- lapply(model$beta, Matrix::as.matrix)
  model
}

# glmnet requires at least two columns.
pad_columns <- function(x) if (ncol(x) == 1) cbind(x, 0) else x
