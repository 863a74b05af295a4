r_fit <- function(x, y, weights = NULL, workflow, settings) {
  workflow <- build_workflow(workflow, settings)
  x <- as.data.frame(x)
  x[[get_outcome_name(workflow)]] <- y
  x <- cast_to_recipe_types(x, workflow)
  preprocessor <- workflows::extract_preprocessor(workflow)
  if (inherits(preprocessor, "recipe")) {
    # A recipe also requires the levels of its prototype, some of which a fold may lack.
    shared_names <- intersect(names(preprocessor$ptype), names(x))
    preprocessor$ptype[shared_names] <- x[0, shared_names]
    blueprint <- workflow$pre$actions$recipe$blueprint
    workflow <- workflows::update_recipe(workflow, preprocessor, blueprint = blueprint)
  }
  if (!is.null(weights)) {
    x$.weights <- hardhat::importance_weights(weights)
    workflow <- workflows::add_case_weights(workflow, .weights)
  }
  parsnip::fit(workflow, x)
}

r_predict <- function(model, x) {
  scores <- predict(model, cast_to_recipe_types(as.data.frame(x), model), type = "prob")
  setNames(scores, sub("^[.]pred_", "", names(scores)))
}

# A weight column cannot be added to a recipe that was defined without one.
r_takes_weights <- function(workflow, settings) {
  workflow <- build_workflow(workflow, settings)
  !inherits(workflows::extract_preprocessor(workflow), "recipe") &&
    parsnip::case_weights_allowed(workflows::extract_spec_parsnip(workflow))
}

build_workflow <- function(source, settings) {
  # Engines look up parsnip's contrasts on the search path.
  suppressPackageStartupMessages(library(parsnip))
  workflow <- load_object(source)
  if (inherits(workflow, "model_fit")) workflow <- workflow$spec
  if (inherits(workflow, "model_spec")) {
    workflow <- workflows::workflow(.outcome ~ ., parsnip::set_mode(workflow, "classification"))
  }
  if (!inherits(workflow, "workflow")) {
    stop("workflow is a ", class(workflow)[1], ": expected a workflow or a parsnip model")
  }
  spec <- workflows::extract_spec_parsnip(workflow)
  if (length(settings)) spec <- do.call(parsnip::set_args, c(list(spec), settings))
  workflows::update_model(workflow, spec, formula = workflow$fit$actions$model$formula)
}

# A recipe requires the column types of the data.frame on which it was defined.
cast_to_recipe_types <- function(x, workflow) {
  preprocessor <- workflows::extract_preprocessor(workflow)
  prototypes <- if (inherits(preprocessor, "recipe")) preprocessor$ptype
  for (name in intersect(names(prototypes), names(x))) {
    prototype <- prototypes[[name]]
    x[[name]] <- if (is.factor(prototype)) {
      actual_levels <- levels(as.factor(x[[name]]))
      sorted_levels <- union(intersect(levels(prototype), actual_levels), actual_levels)
      factor(x[[name]], sorted_levels, ordered = is.ordered(prototype))
    } else {
      vctrs::vec_cast(x[[name]], prototype, x_arg = name)
    }
  }
  x
}

get_outcome_name <- function(workflow) {
  preprocessor <- workflows::extract_preprocessor(workflow)
  outcome_names <- if (inherits(preprocessor, "recipe")) {
    preprocessor$var_info$variable[preprocessor$var_info$role %in% "outcome"]
  } else if (inherits(preprocessor, "formula")) {
    all.vars(preprocessor[[2]])
  } else {
    as.character(rlang::quo_get_expr(preprocessor$outcomes))
  }
  if (length(outcome_names) != 1) {
    stop("workflow has ", length(outcome_names), " outcomes: expected exactly one")
  }
  outcome_names
}
