# The only entry point from Python. It calls `handle_<operation>(request)` and returns a named list.
# Errors and warnings are returned in that list, and are never signalled.
dispatch_request <- function(operation, request) {
  # One learner's options and global variables must not leak into the next request.
  saved_options <- options()
  n_namespaces <- length(loadedNamespaces())
  on.exit({
    restore_options(saved_options, request$code, length(loadedNamespaces()) > n_namespaces)
    rm(list = ls(globalenv(), all.names = TRUE), envir = globalenv())
  })
  messages <- character()
  response <- withCallingHandlers(
    tryCatch(get(paste0("handle_", operation))(request), error = describe_error),
    warning = function(condition) {
      if (length(messages) < 50) messages <<- union(messages, conditionMessage(condition))
      tryInvokeRestart("muffleWarning")
    }
  )
  c(response, list(warnings = as_utf8(messages)))
}

# A package sets its options once, on loading. So if one was loaded, only those new options that
# the learner's `code` names are removed.
restore_options <- function(saved_options, code, has_loaded_package) {
  new_names <- setdiff(names(options()), names(saved_options))
  if (has_loaded_package) {
    source_lines <- unlist(lapply(code, deparse))
    new_names <- Filter(function(name) any(grepl(name, source_lines, fixed = TRUE)), new_names)
  }
  options(c(saved_options, setNames(vector("list", length(new_names)), new_names)))
}

describe_error <- function(condition) {
  list(
    error = as_utf8(paste(conditionMessage(condition), collapse = "\n")),
    is_setup_error = inherits(condition, "setup_error"),
    missing_package = if (inherits(condition, "packageNotFoundError")) condition$package
  )
}

as_utf8 <- function(strings) iconv(enc2utf8(strings), "UTF-8", "UTF-8", sub = "byte")

# Python raises LearnerSetupError for this condition, and RError for any other.
raise_setup_error <- function(...) stop(errorCondition(paste0(...), class = "setup_error"))

# A list of c(name, version) pairs, starting with R's.
get_versions <- function(packages) {
  pairs <- lapply(packages, function(name) c(name, getNamespaceVersion(name)))
  c(list(c("R", as.character(getRversion()))), pairs)
}

handle_get_versions <- function(request) {
  is_installed <- function(name) requireNamespace(name, quietly = TRUE)
  list(versions = get_versions(Filter(is_installed, request$packages)))
}
