r_signature <- function() formals(randomForest:::randomForest.default)
r_class <- "randomForest"
per_row_fields <- c("y", "predicted", "votes", "oob.times")

r_fit <- function(x, y, weights = NULL, ...) {
  randomForest::randomForest(split_large_factors(x), y, weights = weights, ...)
}

r_predict <- function(model, x) predict(model, split_large_factors(x), type = "prob")

r_held_out <- function(model) model$votes / rowSums(model$votes)

# randomForest accepts at most 53 levels, so a larger factor is split into several columns.
split_large_factors <- function(x) {
  if (!is.data.frame(x)) {
    return(x)
  }
  for (name in names(x)[vapply(x, nlevels, 0) > 53]) {
    codes <- as.integer(x[[name]])
    level_indices <- seq_along(levels(x[[name]]))
    x[[name]] <- NULL
    for (group in split(level_indices, (level_indices - 1) %/% 52)) {
      x[[paste0(name, ":", group[1])]] <- factor(match(codes, group, nomatch = 0), 0:length(group))
    }
  }
  x
}
