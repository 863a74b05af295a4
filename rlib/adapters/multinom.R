r_signature <- function() c(formals(nnet::multinom), formals(nnet:::nnet.default))
r_class <- c("multinom", "nnet")
per_row_fields <- c("fitted.values", "residuals", "weights", "model")

# nnet's optimiser expects features of about unit scale.
r_fit <- function(x, y, weights = rep(1, nrow(x)), trace = FALSE, ...) {
  fit_standardized(x, function(x) nnet::multinom(y ~ x, weights = weights, trace = trace, ...))
}

# predict.multinom needs the formula, so its network is rebuilt here. It connects a bias, an
# intercept and each feature to each output. Two classes have a single output.
r_predict <- function(model, x) {
  n_inputs <- ncol(x) + 1
  n_outputs <- if (length(model$lev) == 2) 1 else length(model$lev)
  stopifnot(length(model$wts) == (n_inputs + 1) * n_outputs)
  network <- list(
    n = c(n_inputs, 0, n_outputs), wts = model$wts, softmax = n_outputs > 1, censored = FALSE,
    conn = rep(0:n_inputs, n_outputs),
    nconn = c(rep(0, n_inputs + 2), seq_len(n_outputs) * (n_inputs + 1)),
    nsunits = n_inputs + 1 + (n_outputs == 1)
  )
  scores <- predict(structure(network, class = "nnet"), cbind(1, standardize_columns(x, model)))
  if (n_outputs == 1) scores <- cbind(1 - scores, scores)
  structure(scores, dimnames = list(NULL, model$lev))
}
