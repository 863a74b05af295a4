# Many R functions ignore a misspelt argument in `...`, so the names are validated before the call.
check_argument_names <- function(learner, argument_names) {
  if (length(argument_names) == 0) {
    return(invisible())
  }
  valid_names <- if (is.null(learner$r_signature)) {
    find_accepted_arguments(learner$r_fit)
  } else {
    setdiff(c(names(formals(learner$r_fit)), names(learner$r_signature())), "...")
  }
  valid_names <- setdiff(valid_names, c("x", "y"))
  unknown_names <- setdiff(argument_names, valid_names)
  if (length(unknown_names) && !"..." %in% valid_names) {
    distances <- utils::adist(unknown_names[1], valid_names, ignore.case = TRUE)
    suggestion <- valid_names[which.min(distances)]
    raise_setup_error(
      "params is invalid: the R function has no argument named '", unknown_names[1], "'.",
      if (length(suggestion)) paste0(" Did you mean '", suggestion, "'?")
    )
  }
}

# The argument names of `fun`, and of the functions to which it forwards `...`. The result includes
# "..." if any name may be accepted.
find_accepted_arguments <- function(fun, max_depth = 4) {
  if (is.primitive(fun) || max_depth == 0) {
    return(if (max_depth >= 3) "...")
  }
  formal_names <- names(formals(fun))
  if (!"..." %in% formal_names) {
    return(formal_names)
  }
  callees <- find_dots_callees(body(fun), environment(fun))
  forwarded_names <- lapply(callees, find_accepted_arguments, max_depth - 1)
  unique(c(setdiff(formal_names, "..."), unlist(forwarded_names)))
}

# The functions to which `code` forwards `...`, including S3 methods.
find_dots_callees <- function(code, scope) {
  if (!is.call(code)) {
    return(list())
  }
  elements <- as.list(code)
  callees <- if (identical(elements[[1]], quote(UseMethod)) && is.character(elements[[2]])) {
    s3_classes <- c("default", "formula", "matrix", "data.frame")
    lapply(s3_classes, utils::getS3method, f = elements[[2]], optional = TRUE, envir = scope)
  } else if (any(vapply(elements, identical, NA, quote(...)))) {
    # A function that cannot be resolved yet may accept any argument, as `list` does.
    list(tryCatch(eval(elements[[1]], scope), error = function(condition) list))
  }
  nested_callees <- lapply(Filter(is.call, elements), find_dots_callees, scope)
  c(Filter(is.function, callees), unlist(nested_callees))
}
