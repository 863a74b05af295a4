r_signature <- function() formals(MASS:::lda.default)
r_class <- "lda"

# LDA is scale-invariant, but MASS treats a feature with a very small variance as constant.
r_fit <- function(x, y, indicators, ...) {
  withCallingHandlers(
    fit_standardized(x, function(x) MASS::lda(x, y, ...)),
    # A factor's indicators sum to one by construction, which lda handles.
    warning = function(condition) {
      if (any(indicators) && grepl("collinear", conditionMessage(condition))) {
        invokeRestart("muffleWarning")
      }
    }
  )
}

r_predict <- function(model, x) predict(model, standardize_columns(x, model))$posterior
