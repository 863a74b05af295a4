# Evaluated before the script of caret, tidymodels or mlr3.

as_syntactic_frame <- function(x) setNames(as.data.frame(x), make.names(colnames(x), unique = TRUE))

# `source` is an object, the path of an .rds file, or R source.
load_object <- function(source) {
  if (!is.character(source)) {
    return(source)
  }
  is_path <- grepl("[.]rds$", source, ignore.case = TRUE)
  if (is_path) readRDS(source) else eval(str2expression(source), globalenv())
}
