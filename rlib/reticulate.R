# Runs after model_types.R in the user's R session, if that embeds Python through reticulate.

# reticulate cannot convert parts of some models, such as rpart's frame, and would abort the call.
for (class_name in names(model_types)) {
  if (is.null(utils::getS3method("r_to_py", class_name, TRUE, asNamespace("reticulate")))) {
    registerS3method("r_to_py", class_name, function(x, convert) {
      tryCatch(NextMethod(), error = function(condition) reticulate::r_to_py(list2env(list(x = x))))
    }, envir = asNamespace("reticulate"))
  }
}

# reticulate drops the class of a list and wraps a function. This serialises the unconverted
# argument `name` of the current call to Python, after applying the function in `transform_source`.
function(name, transform_source) {
  frames <- Filter(function(frame) exists("call_args", frame, inherits = FALSE), sys.frames())
  args <- if (length(frames)) frames[[length(frames)]]$call_args
  position <- if (name == "r_predict") 2 else 1
  value <- if (name %in% names(args$named)) args$named[[name]] else args$unnamed[position][[1]]
  if (!is.null(value)) serialize(eval(str2expression(transform_source), baseenv())(value), NULL)
}
