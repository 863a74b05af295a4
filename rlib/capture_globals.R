# Runs in the user's R session. `serialize` omits the global environment and the search path, so
# this returns `fun` with a copy of the globals that it uses, and the names of the attached packages
# that it uses.
function(fun) {
  if (!is.function(fun)) stop("r_fit and r_predict must be R functions; got a ", class(fun)[1])
  captured <- new.env(parent = globalenv())
  attached <- character()
  capture_globals <- function(closure) {
    if (is.primitive(closure) || !identical(topenv(environment(closure)), globalenv())) {
      return(closure)
    }
    symbols <- all.names(as.call(c(quote(list), body(closure), unname(formals(closure)))))
    for (name in setdiff(symbols, c(names(formals(closure)), ls(captured, all.names = TRUE)))) {
      if (!nzchar(name) || !exists(name, environment(closure))) next
      scope <- environment(closure)
      while (!exists(name, scope, inherits = FALSE)) scope <- parent.env(scope)
      if (startsWith(environmentName(scope), "package:")) {
        attached <<- union(attached, sub("package:", "", environmentName(scope)))
      } else if (identical(scope, globalenv()) || !nzchar(environmentName(scope))) {
        value <- get(name, scope)
        # Assigned first, so that a recursive function is captured only once.
        assign(name, value, captured)
        if (is.function(value)) assign(name, capture_globals(value), captured)
      }
    }
    environment(closure) <- captured
    closure
  }
  fun <- capture_globals(fun)
  structure(fun, attached = attached)
}
