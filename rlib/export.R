# Export a fitted learner as an object that predicts in plain R, from the user's columns. These
# functions are serialised with it, so they use only base R and stats.

# `readRDS` cannot register an S3 method, so the object inherits three from stats: predict.nls calls
# `m$predict`, summary.nls first calls `m$resid`, and print.htest shows `method` and `data.name`.
# Other functions, such as varImpPlot, find the class and fields of the underlying model.
build_export <- function(model, spec) {
  is_list <- is.list(model) && !isS4(model) && !is.data.frame(model)
  object <- if (is_list) unclass(model) else list()
  object[c("model", "m", "method", "data.name", "dataClasses")] <- list(
    model,
    c(spec, predict = predict_export, resid = summarize_export, getAllPars = get_coefficients),
    paste0(
      spec$title, ". predict(object, newdata) gives the probabilities of the classes; ",
      "object$model is R's own model, which takes encoded columns."
    ),
    toString(names(spec$columns), width = 200),
    NULL
  )
  class(object) <- c("betasets_export", "htest", "nls", if (is_list) oldClass(model))
  object
}

# Called by predict.nls, from whose frame it reads `object` and `...`.
predict_export <- function(newdata) {
  object <- parent.frame()$object
  dots <- eval(quote(list(...)), parent.frame())
  spec <- object$m
  for (package in spec$packages) loadNamespace(package)
  for (package in setdiff(spec$attached, .packages())) attachNamespace(package)
  x <- encode_newdata(spec, newdata)
  scores <- as_score_matrix(spec$r_predict(object$model, x), nrow(x))[, spec$levels, drop = FALSE]
  if (spec$logits) {
    scores <- exp(scores - apply(scores, 1, max))
    scores <- scores / rowSums(scores)
  }
  classes <- levels(spec$classes)
  probabilities <- matrix(0, nrow(x), length(classes), dimnames = list(rownames(newdata), classes))
  probabilities[, spec$labels] <- pmax(scores, 0)
  if (identical(dots$type, "class")) {
    return(factor(classes[max.col(probabilities, "first")], classes))
  }
  probabilities
}

# Called by summary.nls, which it forces to return the summary of the underlying model.
summarize_export <- function() {
  do.call(return, list(summary(get_underlying_model(parent.frame()))), envir = parent.frame())
}

get_coefficients <- function() coef(get_underlying_model(parent.frame()))

get_underlying_model <- function(caller_frame) {
  for (package in caller_frame$object$m$packages) loadNamespace(package)
  caller_frame$object$model
}

# Compute every feature of each column, then select those that the prototype `spec$x` names.
encode_newdata <- function(spec, newdata) {
  input_columns <- select_columns(spec, newdata)
  features <- do.call(c, unname(Map(compute_features, spec$columns, input_columns, spec$raw)))
  if (is.matrix(spec$x)) {
    names <- colnames(spec$x)
    return(matrix(unlist(features[names]), ncol = length(names), dimnames = list(NULL, names)))
  }
  list2DF(Map(cast_to_prototype, spec$x, features[names(spec$x)], spec$columns[spec$sources]))
}

select_columns <- function(spec, newdata) {
  expected_names <- names(spec$columns)
  if (is.null(spec$inputs) || is.null(colnames(newdata))) {
    if (NCOL(newdata) != length(expected_names)) {
      stop("newdata has ", NCOL(newdata), " columns: expected ", length(expected_names))
    }
    return(as.data.frame(newdata))
  }
  indices <- match(expected_names, colnames(newdata))
  # read.csv changes names that are not syntactic.
  syntactic_indices <- match(make.names(expected_names, unique = TRUE), colnames(newdata))
  indices[is.na(indices)] <- syntactic_indices[is.na(indices)]
  if (anyNA(indices)) {
    stop("newdata is missing the columns ", toString(expected_names[is.na(indices)], width = 200))
  }
  as.list(as.data.frame(newdata))[indices]
}

# A named list: the value and the missing indicator, or the code, the rank and the level indicators.
compute_features <- function(column, values, is_raw) {
  if (is.null(column$levels)) {
    numbers <- parse_numbers(values, column)
    is_missing <- is.na(numbers)
    if (!is_raw) numbers <- ifelse(is_missing | !column$varies, column$median, numbers)
    return(setNames(list(numbers, is_missing + 0), paste0(column$name, c("", "..missing"))))
  }
  strings <- match_levels(values, union(column$levels, names(column$ranks)), column$missing)
  codes <- match(strings, column$levels, nomatch = length(column$levels) + 1)
  ranks <- if (length(column$ranks)) column$ranks[match(strings, names(column$ranks))]
  ranks[is.na(ranks)] <- column$ranks[column$missing]
  indicators <- lapply(seq_along(column$levels), function(level) (codes == level) + 0)
  if (is_raw) codes <- ifelse(strings == column$missing, NA, codes)
  suffixes <- c("", "..rank", sprintf("..%d", seq_along(indicators)))
  setNames(c(list(codes, unname(ranks)), indicators), paste0(column$name, suffixes))
}

cast_to_prototype <- function(prototype, feature, column) {
  if (is.factor(prototype)) {
    codes <- column$codes[feature]
    return(structure(as.integer(codes), levels = levels(prototype), class = class(prototype)))
  }
  # A factor with one level is encoded as a constant number.
  if (identical(feature, as.integer(feature)) && !is.null(column$levels)) {
    return(rep(column$median, length(feature)))
  }
  if (inherits(prototype, "POSIXct")) feature <- feature * 86400
  if (is.logical(prototype)) as.logical(feature) else `attributes<-`(feature, attributes(prototype))
}

# Dates and durations are converted to days.
parse_numbers <- function(values, column) {
  if (is.factor(values)) values <- as.character(values)
  if (is.character(values)) values[trimws(values) == ""] <- NA
  numbers <- if (inherits(values, "difftime")) {
    as.double(values, units = "days")
  } else if (column$kind == "date" && !is.numeric(values) && !is.logical(values)) {
    as.double(if (is.character(values)) parse_datetimes(values) else as.POSIXct(values)) / 86400
  } else if (column$kind != "date" || is.logical(values)) {
    is_boolean_text <- is.character(values) && column$kind == "boolean"
    suppressWarnings(as.double(if (is_boolean_text) as.logical(values) else values))
  } else {
    rep(NA, length(values))
  }
  invalid_values <- values[!is.finite(numbers) & !is.na(values)]
  if (length(invalid_values)) {
    stop("column ", column$name, " contains '", invalid_values[1], "': expected a ", column$kind)
  }
  numbers
}

# ISO 8601, in UTC unless the string has an offset.
parse_datetimes <- function(strings) {
  strings <- sub("([+-][0-9]{2}):([0-9]{2})$", "\\1\\2", sub("Z$", "", sub("T", " ", strings)))
  datetimes <- as.POSIXct(rep(NA, length(strings)))
  for (format in paste0("%Y-%m-%d", c(" %H:%M:%OS%z", " %H:%M:%OS", " %H:%M", ""))) {
    is_unparsed <- is.na(datetimes) & grepl("^[0-9]{4}-", strings)
    datetimes[is_unparsed] <- as.POSIXct(strings[is_unparsed], "UTC", format = format)
  }
  datetimes
}

# read.csv converts levels such as "01" to numbers, and reads an empty cell as "".
match_levels <- function(values, levels, missing_level) {
  strings <- as.character(values)
  if (is.numeric(values) || is.logical(values)) {
    parse_levels <- if (is.logical(values)) as.logical else as.double
    parsed_levels <- suppressWarnings(parse_levels(levels))
    ambiguous_values <- intersect(values, na.omit(parsed_levels[duplicated(parsed_levels)]))
    if (length(ambiguous_values)) {
      stop("the value ", ambiguous_values[1], " matches several levels: read its column as text")
    }
    indices <- match(values, parsed_levels, incomparables = NA)
    strings[!is.na(indices)] <- levels[na.omit(indices)]
  }
  replace(strings, is.na(values) | (strings %in% "" & !"" %in% levels), missing_level)
}
