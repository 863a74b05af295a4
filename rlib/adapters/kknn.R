r_signature <- function() formals(kknn::kknn)
r_class <- NULL

# kknn has no fitted model: it searches the training rows at each prediction.
r_fit <- function(x, y, ...) {
  loadNamespace("kknn")
  scales <- if (ncol(x) > 1000) vapply(as.data.frame(x), compute_scale, 0)
  list(
    train = cbind(group_columns(x, scales), y = y),
    scales = scales,
    arguments = sanitize_arguments(list(...))
  )
}

r_predict <- function(model, x) {
  # kknn looks up its contrasts on the search path.
  if (!"package:kknn" %in% search()) attachNamespace("kknn")
  train <- list2DF(lapply(unclass(model$train), function(column) seq_len(NROW(column))))
  for (name in names(train)) train[[name]] <- strip_attributes(model$train[[name]])
  call_kknn <- function(...) kknn::kknn(y ~ ., train, group_columns(x, model$scales), ...)
  do.call(call_kknn, sanitize_arguments(model$arguments))$prob
}

# R would call the function that a factor's `contrasts` attribute names.
strip_attributes <- function(column) {
  if (is.null(levels(column))) {
    return(drop(matrix(as.double(column), NROW(column))))
  }
  factor(as.integer(column), seq_along(levels(column)), as.character(levels(column)))
}

# Keep only kknn's arguments, and reject a contrast that could name any other function.
sanitize_arguments <- function(arguments) {
  allowed_contrasts <- paste0(
    "contr.", c("dummy", "ordinal", "metric", "treatment", "sum", "helmert", "poly", "SAS")
  )
  if (!all(unlist(arguments[names(arguments) == "contrasts"]) %in% allowed_contrasts)) {
    stop("contrasts must be among those of kknn and stats: ", toString(allowed_contrasts))
  }
  allowed_names <- c("k", "distance", "kernel", "ykernel", "scale", "contrasts")
  lapply(arguments[intersect(allowed_names, names(arguments))], unlist)
}

compute_scale <- function(column) if (is.factor(column)) NA_real_ else sd(column)

# Thousands of terms overflow a formula, so wide data is scaled here and grouped into matrix terms.
group_columns <- function(x, scales) {
  x <- as.data.frame(x)
  varying_indices <- which(scales > 0)
  if (length(varying_indices) == 0) {
    return(x)
  }
  scaled <- sweep(as.matrix(x[varying_indices]), 2, scales[varying_indices], "/")
  groups <- split(seq_along(varying_indices), seq_along(varying_indices) %% 200)
  terms <- x[is.na(scales)]
  for (group in groups) terms[[paste0(".x", group[1])]] <- scaled[, group, drop = FALSE]
  terms
}
