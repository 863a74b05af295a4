# The equivalent scripts in plain R. Prints the elapsed seconds, excluding the time to start R,
# load packages and read files.
#   Rscript rivals.R DIRECTORY (split CORES | learner NAME | row)
suppressMessages({
  library(randomForest)
  library(polspline)
  library(e1071)
  library(kknn)
})
arguments <- commandArgs(trailingOnly = TRUE)
read_matrix <- function(name) as.matrix(read.csv(file.path(arguments[1], name), header = FALSE))
x <- read_matrix("x.csv")
y <- factor(read_matrix("y.csv"))
new <- read_matrix("new.csv")

# Each fits, and returns a function that predicts. The slowest come first.
learners <- list(
  rforest = function(x, y) {
    model <- randomForest(x, y)
    function(new) predict(model, new, type = "prob")
  },
  svm = function(x, y) {
    model <- svm(x, y, probability = TRUE)
    function(new) attr(predict(model, new, probability = TRUE), "probabilities")
  },
  softmax = function(x, y) {
    x <- scale(x)
    model <- polyclass(as.integer(y), x)
    centers <- attr(x, "scaled:center")
    scales <- attr(x, "scaled:scale")
    function(new) ppolyclass(cov = scale(new, centers, scales), fit = model)
  },
  kknn = function(x, y) {
    train <- data.frame(x, y)
    function(new) kknn(y ~ ., train, data.frame(new), k = 11)$prob
  }
)

time_expression <- function(expression) {
  start <- Sys.time()
  force(expression)
  as.double(Sys.time() - start, units = "secs")
}

run_paper_fits <- function(n_cores) {
  fold <- integer(nrow(x))
  fold[order(y, runif(nrow(x)))] <- rep_len(1:5, nrow(x))
  jobs <- expand.grid(fold = 0:5, learner = names(learners), stringsAsFactors = FALSE)
  scores <- parallel::mclapply(seq_len(nrow(jobs)), function(job) {
    is_held_out <- fold == jobs$fold[job]
    score <- learners[[jobs$learner[job]]](x[!is_held_out, ], y[!is_held_out])
    try(score(if (any(is_held_out)) x[is_held_out, ] else new))
  }, mc.cores = n_cores)
  stopifnot(mean(vapply(scores, is.matrix, NA)) > 0.5)
}

time_single_rows <- function() {
  scorers <- lapply(learners, function(learner) learner(x, y))
  time_row <- function(row) {
    time_expression(lapply(scorers, function(score) score(new[row, , drop = FALSE])))
  }
  median(vapply(1:50, time_row, 0))
}

set.seed(0)
cat("\n", switch(arguments[2],
  split = time_expression(run_paper_fits(as.integer(arguments[3]))),
  learner = time_expression(learners[[arguments[3]]](x, y)(new)),
  row = time_single_rows()
), "\n")
