# Configuration that a worker applies once, after starting R.

# In a non-UTF-8 locale R escapes a non-ASCII name as <U+00E9>, which then fails to match.
set_utf8_locale <- function() {
  for (locale in c("C.UTF-8", "en_US.UTF-8")) {
    if (!l10n_info()[["UTF-8"]]) suppressWarnings(Sys.setlocale("LC_CTYPE", locale))
  }
}

# Add the libraries that the user's .Renviron names, and discard its other variables.
set_library_paths <- function(is_conda) {
  saved_variables <- Sys.getenv()
  renviron_path <- path.expand(Sys.getenv("BETASETS_RENVIRON"))
  if (file.exists(renviron_path)) readRenviron(renviron_path)
  user_paths <- unlist(strsplit(Sys.getenv(c("R_LIBS", "R_LIBS_USER")), .Platform$path.sep))
  Sys.unsetenv(setdiff(names(Sys.getenv()), names(saved_variables)))
  do.call(Sys.setenv, as.list(saved_variables))
  # Under conda, the user's library may contain builds for another version of R.
  .libPaths(c(if (is_conda) .Library, base:::.expand_R_libs_env_var(user_paths), .libPaths()))
}
