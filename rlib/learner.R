# The request handlers that fit a learner, predict with it and export it.

handle_fit <- function(request) {
  learner <- load_learner(request)
  check_argument_names(learner, names(request$params))
  model <- call_r_fit(learner, request)
  held_out_response <- if (isTRUE(request$return_held_out)) {
    describe_scores(as_score_matrix(learner$r_held_out(model), nrow(request$x)))
  }
  stored_model <- if (request$is_adapter) learner$r_store(model) else model
  if (request$is_adapter) model <- learner$r_restore(stored_model)
  if (!is.null(request$new_x)) {
    return(predict_scores(learner, model, request$new_x, request))
  }
  # Version 2 writes every vector in full, with no ALTREP class to look up.
  bytes <- serialize(stored_model, NULL, xdr = FALSE, version = if (request$is_adapter) 2)
  if (!request$is_adapter) check_serializable(learner, model, request)
  c(describe_model(model, learner$packages, bytes), held_out_response)
}

# `r_fit` receives those of `request$optional_data` that its signature names.
call_r_fit <- function(learner, request) {
  available_data <- Filter(Negate(is.null), request$optional_data)
  accepted_data <- available_data[intersect(names(available_data), names(formals(learner$r_fit)))]
  if (!is.null(available_data$weights) && is.null(accepted_data$weights)) {
    raise_setup_error("sample_weight was passed, but r_fit has no argument named weights.")
  }
  if (!is.null(available_data$weights) && !accepts_weights(learner, request$params)) {
    raise_setup_error("sample_weight was passed, but this model does not support weights.")
  }
  # The call contains symbols, so that a model which stores its call does not store the data.
  symbols <- c(alist(x, y), sapply(names(accepted_data), as.name, simplify = FALSE))
  fit_call <- as.call(c(quote(r_fit), symbols, request$params))
  set_seed(request$seed)
  eval(fit_call, c(request[c("x", "y")], accepted_data, r_fit = learner$r_fit), baseenv())
}

# An external pointer is not serialised, so a model that needs one would fail in any other worker.
check_serializable <- function(learner, model, request) {
  has_pointer <- FALSE
  bytes <- serialize(model, NULL, refhook = function(reference) {
    if (typeof(reference) == "externalptr") has_pointer <<- TRUE
    NULL
  })
  if (!has_pointer) {
    return(invisible())
  }
  sample_rows <- request$x[seq_len(min(nrow(request$x), 20)), , drop = FALSE]
  expected <- predict_scores(learner, model, sample_rows, request)
  actual <- try(predict_scores(learner, unserialize(bytes), sample_rows, request), silent = TRUE)
  if (!isTRUE(all.equal(expected, actual))) {
    raise_setup_error(
      "r_fit returned a model with an external pointer, whose predictions change after ",
      "serialisation. Return serialisable data such as raw bytes, and rebuild the pointer in ",
      "r_predict."
    )
  }
}

handle_predict <- function(request) {
  learner <- load_learner(request)
  model <- load_model(request, learner)
  c(predict_scores(learner, model, request$x, request), list(cached_model = list(model)))
}

handle_check_weights <- function(request) {
  list(accepts_weights = accepts_weights(load_learner(request), request$params))
}

accepts_weights <- function(learner, params) {
  if (is.null(learner$r_takes_weights)) {
    return("weights" %in% names(formals(learner$r_fit)))
  }
  do.call(learner$r_takes_weights, params)
}

handle_export <- function(request) {
  learner <- load_learner(request)
  model <- load_model(request, learner)
  # This environment is serialised with the export, so it must not refer to the worker's.
  scope <- new.env(parent = asNamespace("stats"))
  eval(str2expression(request$script), scope)
  scope$as_score_matrix <- `environment<-`(as_score_matrix, scope)
  scope$raise_setup_error <- stop
  spec <- c(request$spec, request["packages"], learner[c("r_predict", "attached")])
  list(export = serialize(scope$build_export(model, spec), NULL))
}

# The response for a new model. `cached_model` stays in the worker.
describe_model <- function(model, packages, bytes = serialize(model, NULL, xdr = FALSE)) {
  list(
    model = bytes,
    cached_model = list(model),
    versions = get_versions(find_required_packages(model, packages))
  )
}

set_seed <- function(seed) {
  set.seed(seed, kind = "Mersenne-Twister", normal.kind = "Inversion", sample.kind = "Rejection")
}

# Evaluate `request$code`, and return its definitions with the packages that it names and attaches.
# An element is a function, or source that defines the function of its name or evaluates to one.
load_learner <- function(request) {
  # The user's definitions and attached packages must not mask a function that an adapter calls.
  scope <- new.env(parent = if (request$is_adapter) asNamespace("stats") else globalenv())
  packages <- character()
  attached <- request$attached
  function_names <- names(request$code)
  for (name in function_names) {
    code <- request$code[[name]]
    if (is.character(code)) {
      code <- tryCatch(str2expression(code), error = function(condition) {
        raise_setup_error(name, " is not valid R: ", conditionMessage(condition))
      })
    }
    packages <- c(packages, find_package_names(code, c("::", ":::", "library", "require")))
    library_packages <- find_package_names(code, c("library", "require"))
    attached <- c(attached, attr(code, "attached"), library_packages)
    previous_definition <- scope[[name]]
    last_value <- if (is.function(code)) code else eval(code, scope)
    if (identical(scope[[name]], previous_definition)) scope[[name]] <- last_value
  }
  # r_predict may run in a different worker from the r_fit that called library().
  for (package in setdiff(attached, .packages())) try(attachNamespace(package), silent = TRUE)
  if (length(function_names) == 0) scope$r_predict <- predict_by_model_type
  for (name in union(function_names, "r_predict")) {
    if (!is.function(scope[[name]])) {
      raise_setup_error(name, " must be an R function, or a file that defines one.")
    }
  }
  c(as.list(scope), list(packages = packages, attached = intersect(attached, .packages())))
}

load_model <- function(request, learner) {
  for (package in request$packages) loadNamespace(package)
  if (!is.null(request[["cached_model"]])) {
    return(request$cached_model[[1]])
  }
  model <- unserialize(request[["model"]])
  if (request$is_adapter) learner$r_restore(model) else model
}

# The first argument of each call in `code` to one of `loaders`.
find_package_names <- function(code, loaders) {
  symbols <- all.names(if (is.function(code)) body(code) else code)
  symbols[which(symbols %in% loaders) + 1]
}

# The packages that another worker must load for `predict` to find the model's method.
find_required_packages <- function(model, named_packages) {
  type_package <- get_model_type(model)$package
  for (package in type_package) loadNamespace(package)
  methods <- lapply(oldClass(model), utils::getS3method, f = "predict", optional = TRUE)
  get_package <- function(method) environmentName(environment(method))
  method_packages <- vapply(Filter(is.function, methods), get_package, "")
  packages <- intersect(c(named_packages, type_package, method_packages), loadedNamespaces())
  setdiff(packages, c("base", "stats", "utils"))
}

predict_scores <- function(learner, model, x, request) {
  set_seed(request$seed)
  # In chunks, since svm allocates K * (K - 1) / 2 numbers for each row.
  chunk_scores <- lapply(seq(1, nrow(x), by = request$chunk_size), function(start) {
    row_indices <- start:min(start + request$chunk_size - 1, nrow(x))
    chunk <- if (length(row_indices) == nrow(x)) x else x[row_indices, , drop = FALSE]
    as_score_matrix(learner$r_predict(model, chunk), length(row_indices))
  })
  describe_scores(do.call(rbind, chunk_scores))
}

# Validate the result of `r_predict`, and convert it to a plain matrix.
as_score_matrix <- function(scores, n_rows) {
  if (is.data.frame(scores)) scores <- as.matrix(scores)
  if (length(dim(scores)) == 3 && dim(scores)[3] == 1) {
    scores <- array(scores, dim(scores)[1:2], dimnames(scores)[1:2])
  }
  # R drops the dimensions of a single row.
  if (n_rows == 1 && is.numeric(scores) && is.null(dim(scores))) scores <- t(scores)
  if (!is.matrix(scores) || !(is.numeric(scores) || all(is.na(scores)))) {
    raise_setup_error(
      "r_predict returned a ", class(scores)[1], ": expected a numeric matrix of probabilities, ",
      "with one named column per class. Call predict() with the type that returns probabilities."
    )
  }
  if (nrow(scores) != n_rows) {
    stop(
      "r_predict returned ", nrow(scores), " rows for ", n_rows, " input rows. ",
      "Check whether it drops rows with missing values."
    )
  }
  unclass(scores)
}

describe_scores <- function(scores) {
  list(
    scores = matrix(as.double(scores), nrow(scores)),
    column_names = as.character(colnames(scores))
  )
}
