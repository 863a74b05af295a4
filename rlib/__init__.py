"""The R code: the request handlers of the workers, and the scripts of the learners."""
