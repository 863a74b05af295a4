# Evaluated before each adapter's script, which may override these definitions. A saved file may be
# untrusted, so a fitted model is plain data: `r_predict` uses no class, call or function name that
# is stored in it.

# Call `fit` on standardised columns, and store their centres and scales with the model.
fit_standardized <- function(x, fit) {
  x <- scale(x)
  structure(fit(x), centres = attr(x, "scaled:center"), scales = attr(x, "scaled:scale"))
}

standardize_columns <- function(x, model) scale(x, attr(model, "centres"), attr(model, "scales"))

# The fields with one value per training row that prediction does not need.
per_row_fields <- character()

# Remove code and per-row fields before the model is serialised.
r_store <- function(model) {
  model[intersect(c("call", "terms", per_row_fields), names(model))] <- NULL
  model
}

# Rebuild the package's object from the result of `r_store`.
r_restore <- function(model) structure(model, class = r_class)
