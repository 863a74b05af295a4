# The supported types of model that users fit in R, by class. Each field is optional:
#   package      the package that defines its predict method
#   predict      returns its probabilities, with one named column per class
#   get_inputs   returns its columns (see inputs.R); the default reads the formula
#   get_classes  returns its labels, as a factor if they may be ordered
model_types <- list(
  betasets_export = list(
    get_inputs = function(model) model$m$inputs,
    get_classes = function(model) model$m$classes
  ),
  train = list(
    package = "caret",
    get_inputs = function(model) {
      if (!is.null(model$recipe)) {
        return(get_recipe_inputs(model$recipe))
      }
      string_columns <- Filter(is.character, model$trainingData)
      string_levels <- lapply(string_columns, function(column) sort(unique(column)))
      prototype <- model$ptype
      inputs <- if (is.null(prototype)) get_formula_inputs(model) else get_frame_inputs(prototype)
      set_input_levels(inputs, c(model$xlevels, string_levels))
    },
    get_classes = function(model) as_class_factor(model$levels, attr(model$levels, "ordered"))
  ),
  workflow = list(
    package = "workflows",
    predict = function(model, x) predict_tidymodels(model, x),
    get_inputs = function(model) {
      blueprint <- workflows::extract_mold(model)$blueprint
      prototypes <- c(list(blueprint$ptypes$predictors), unname(blueprint$extra_role_ptypes))
      inputs <- do.call(c, lapply(prototypes, get_frame_inputs))
      training_levels <- c(blueprint$levels, lapply(blueprint$recipe$orig_lvls, `[[`, "values"))
      allow_new_levels(set_input_levels(inputs, training_levels))
    },
    get_classes = function(model) get_model_classes(workflows::extract_fit_parsnip(model))
  ),
  model_fit = list(
    package = "parsnip",
    predict = function(model, x) predict_tidymodels(model, x),
    get_inputs = function(model) {
      if (!is.null(model$preproc$terms)) {
        return(get_formula_inputs(model$preproc))
      }
      inputs <- get_model_inputs(model$fit)
      if (length(inputs)) inputs else make_inputs(c(model$preproc$x_var, model$preproc$x_names))
    },
    get_classes = function(model) as_class_factor(model$lvl, model$ordered)
  ),
  Learner = list(
    package = "mlr3",
    predict = function(model, x) {
      model$predict_type <- "prob"
      model$predict_newdata(x)$prob
    },
    get_inputs = function(model) {
      inputs <- get_frame_inputs(model$state$data_prototype)[model$state$train_task$feature_names]
      allow_new_levels(inputs, "character")
    },
    get_classes = function(model) model$state$data_prototype[[model$state$train_task$target_names]]
  ),
  randomForest = list(
    package = "randomForest",
    # It treats a character column or an ordered factor as its integer codes.
    predict = function(model, x) {
      for (name in intersect(names(which(model$forest$ncat == 1)), names(x))) {
        if (is.factor(x[[name]])) class(x[[name]]) <- c("ordered", "factor")
      }
      if (is.null(get_model_inputs(model))) x <- unname(data.matrix(x))
      predict(model, x, type = "prob")
    },
    get_inputs = function(model) {
      inputs <- get_formula_inputs(model) %||% get_matrix_inputs(rownames(model$importance))
      set_input_levels(inputs, model$forest$xlevels)
    },
    get_classes = function(model) as_class_factor(model$classes, is.ordered(model$y))
  ),
  ranger = list(
    package = "ranger",
    predict = function(model, x) {
      if (model$treetype != "Probability estimation") {
        raise_no_probabilities("ranger", "probability = TRUE")
      }
      predict(model, x, num.threads = 1)$predictions
    },
    get_inputs = function(model) {
      inputs <- make_inputs(model$forest$independent.variable.names, "not text")
      set_input_levels(inputs, model$forest$covariate.levels)
    },
    get_classes = function(model) {
      model$forest$levels[sort(model$forest$class.values)] %||% model$forest$class.values
    }
  ),
  svm = list(
    package = "e1071",
    predict = function(model, x) {
      if (!model$compprob) raise_no_probabilities("svm", "probability = TRUE")
      attr(predict(model, prepare_newdata(model, x), probability = TRUE), "probabilities")
    },
    get_inputs = function(model) {
      get_formula_inputs(model) %||% get_matrix_inputs(colnames(model$SV))
    },
    get_classes = function(model) {
      as_class_factor(model$levels[sort(model$labels)], has_ordered_response(model))
    }
  ),
  naiveBayes = list(
    package = "e1071",
    predict = function(model, x) predict(model, x, type = "raw"),
    get_inputs = function(model) {
      levels <- lapply(model$tables, colnames)
      allow_new_levels(set_input_levels(make_inputs(names(levels), "number"), levels))
    }
  ),
  multinom = list(
    package = "nnet",
    predict = function(model, x) expand_binary_scores(predict(model, x, type = "probs"), model$lev)
  ),
  polr = list(
    package = "MASS",
    predict = function(model, x) predict(model, x, type = "probs"),
    get_classes = function(model) as_class_factor(model$lev, ordered = TRUE)
  ),
  lda = list(
    package = "MASS",
    predict = function(model, x) predict(model, prepare_newdata(model, x))$posterior,
    get_inputs = function(model) {
      get_formula_inputs(model) %||% get_matrix_inputs(colnames(model$means))
    },
    get_classes = function(model) as_class_factor(names(model$prior), has_ordered_response(model))
  ),
  rpart = list(package = "rpart"),
  ksvm = list(
    package = "kernlab",
    predict = function(model, x) {
      if (is.null(model@prob.model[[1]])) raise_no_probabilities("ksvm", "prob.model = TRUE")
      kernlab::predict(model, prepare_newdata(model, x), type = "probabilities")
    },
    get_inputs = function(model) {
      get_formula_inputs(model) %||% get_matrix_inputs(colnames(model@xmatrix[[1]]))
    }
  ),
  xgb.Booster = list(
    package = "xgboost",
    predict = function(model, x) {
      has_factors <- "c" %in% xgboost::getinfo(model, "feature_type")
      scores <- predict(model, if (has_factors) x else data.matrix(x))
      expand_binary_scores(scores, levels(get_model_classes(model)))
    },
    get_inputs = function(model) {
      is_factor <- xgboost::getinfo(model, "feature_type") == "c"
      types <- if (length(is_factor)) ifelse(is_factor, "factor", "any") else "any"
      make_inputs(xgboost::getinfo(model, "feature_name"), types)
    },
    get_classes = function(model) {
      config <- xgboost::xgb.config(model)$learner
      if (!config$objective$name %in% c("multi:softprob", "binary:logistic")) {
        raise_no_probabilities("xgboost", 'objective = "multi:softprob" or "binary:logistic"')
      }
      n_classes <- max(as.integer(config$learner_model_param$num_class), 2)
      attr(model, "metadata")$y_levels %||% (seq_len(n_classes) - 1)
    }
  ),
  nnet = list(package = "nnet"),
  glmnet = list(package = "glmnet"),
  cv.glmnet = list(package = "glmnet")
)
model_types$qda <- model_types$lda

# The entry of `model_types` for the model's first supported class, or NULL.
get_model_type <- function(model) model_types[intersect(class(model), names(model_types))[1]][[1]]

get_model_inputs <- function(model) {
  get_inputs <- get_model_type(model)$get_inputs %||% get_formula_inputs
  get_inputs(model)
}

# A factor whose levels are the model's labels.
get_model_classes <- function(model) {
  get_classes <- get_model_type(model)$get_classes
  field_names <- c("classes", "lev", "levels", "classnames", "ylevels")
  classes <- if (is.null(get_classes)) find_model_field(model, field_names) else get_classes(model)
  if (is.factor(classes)) classes else as_class_factor(classes, has_ordered_response(model))
}

predict_by_model_type <- function(model, x) {
  predict_fun <- get_model_type(model)$predict
  if (is.null(predict_fun)) predict(model, x, type = "prob") else predict_fun(model, x)
}

raise_no_probabilities <- function(type_name, required_argument) {
  raise_setup_error(
    "the ", type_name, " model does not predict probabilities. Fit it with ", required_argument, "."
  )
}

as_class_factor <- function(labels, ordered) {
  factor(character(), unique(as.character(labels)), ordered = isTRUE(ordered))
}

has_ordered_response <- function(model) {
  terms <- find_model_field(model, "terms")
  identical(attr(terms, "response"), 1L) && attr(terms, "dataClasses")[1] %in% "ordered"
}

# A model that was fitted without a formula expects a matrix.
prepare_newdata <- function(model, x) {
  if (is.null(find_model_field(model, "terms"))) data.matrix(x) else x
}

predict_tidymodels <- function(model, x) {
  # Engines look up parsnip's contrasts on the search path.
  library(parsnip)
  scores <- predict(model, x, type = "prob")
  setNames(scores, sub("^[.]pred_", "", names(scores)))
}

# For two classes, many models return only the probability of the second.
expand_binary_scores <- function(scores, classes) {
  if (length(classes) == 2 && NCOL(scores) == 1) scores <- cbind(1 - scores, scores)
  matrix(scores, ncol = length(classes), dimnames = list(NULL, classes))
}

# The first of `field_names` that is set in the model, in its `forest` or in its attributes.
find_model_field <- function(model, field_names) {
  fields <- if (is.list(model)) unclass(model)
  candidates <- c(fields, if (is.list(fields[["forest"]])) fields[["forest"]], attributes(model))
  Find(Negate(is.null), candidates[intersect(field_names, names(candidates))])
}
