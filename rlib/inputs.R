# Reading the columns on which a model was fitted, as a named list of `new_input` results. The type
# strings are those of Python's `RInput`.
new_input <- function(type, levels = NULL) list(type = type, levels = as.character(levels))

make_inputs <- function(names, type = "any") {
  if (length(names)) setNames(lapply(rep_len(type, length(names)), new_input), names)
}

# Some models name the columns of an unnamed matrix "1", "2" and so on.
get_matrix_inputs <- function(names) {
  if (!identical(names, as.character(seq_along(names)))) make_inputs(names)
}

get_frame_inputs <- function(frame) {
  lapply(frame, function(column) {
    switch(class(column)[1],
      factor = ,
      ordered = new_input(class(column)[1], na.omit(levels(column))),
      character = new_input("character", sort(unique(column))),
      logical = new_input("logical"),
      IDate = ,
      Date = new_input("Date"),
      POSIXct = new_input("POSIXct", c(attr(column, "tzone"), "")[1]),
      difftime = new_input("difftime", units(column)),
      new_input(if (is.numeric(column)) "number" else "any")
    )
  })
}

get_recipe_inputs <- function(recipe) {
  outcome_names <- with(recipe$var_info, variable[role %in% "outcome"])
  feature_names <- setdiff(names(recipe$ptype), outcome_names)
  training_levels <- lapply(recipe$orig_lvls, `[[`, "values")
  allow_new_levels(set_input_levels(get_frame_inputs(recipe$ptype[feature_names]), training_levels))
}

get_formula_inputs <- function(model) {
  terms <- find_model_field(model, "terms")
  if (!inherits(terms, "terms")) {
    return(NULL)
  }
  data_classes <- attr(terms, "dataClasses")
  predictor_terms <- attributes(delete.response(terms))
  variables <- all.vars(predictor_terms$predvars %||% predictor_terms$variables)
  is_constant <- variables %in% c("pi", "T", "F") & !variables %in% names(data_classes)
  variables <- variables[!is_constant]
  types <- c(
    numeric = "number", logical = "logical", factor = "factor", ordered = "ordered",
    character = "character", other = "not text"
  )[as.character(data_classes[variables])]
  inputs <- make_inputs(variables, ifelse(is.na(types), "any", types))
  levels <- find_model_field(model, "xlevels")
  # A term such as factor(site) applies the levels itself.
  for (term in setdiff(names(Filter(is.character, levels)), variables)) {
    term_variables <- tryCatch(all.vars(str2lang(term)), error = function(condition) NULL)
    converted_variables <- setdiff(intersect(term_variables, variables), names(data_classes))
    inputs[converted_variables] <- list(new_input("as given"))
  }
  set_input_levels(inputs, levels)
}

set_input_levels <- function(inputs, levels) {
  levels <- Filter(is.character, levels)
  for (name in intersect(names(inputs), names(levels))) {
    type <- inputs[[name]]$type
    if (!type %in% c("ordered", "character")) type <- "factor"
    inputs[[name]] <- new_input(type, na.omit(levels[[name]]))
  }
  inputs
}

# For models that match levels by name, and handle an unseen level themselves.
allow_new_levels <- function(inputs, types = c("factor", "ordered", "character")) {
  lapply(inputs, function(input) {
    if (input$type %in% types) new_input("text", input$levels) else input
  })
}

# One character vector per input: its name, its type, then its levels.
flatten_inputs <- function(inputs) {
  flatten_input <- function(name, input) c(name, input$type, as_utf8(as.character(input$levels)))
  Map(flatten_input, names(inputs), inputs)
}

handle_read_model <- function(request) {
  model <- if (is.raw(request$source)) unserialize(request$source) else readRDS(request$source)
  for (package in c(request$packages, get_model_type(model)$package)) loadNamespace(package)
  classes <- get_model_classes(model)
  c(
    describe_model(model, c(request$packages, load_learner(request)$packages)),
    list(
      inputs = flatten_inputs(get_model_inputs(model)),
      classes = as_utf8(levels(classes)),
      is_ordered = is.ordered(classes)
    )
  )
}

handle_read_template <- function(request) {
  frame <- readRDS(request$source)
  if (!is.data.frame(frame)) {
    raise_setup_error("template contains a ", class(frame)[1], ": expected a data.frame.")
  }
  list(inputs = flatten_inputs(get_frame_inputs(frame)))
}
