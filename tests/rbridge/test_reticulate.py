"""The examples of docs/from-r.md, run in R through reticulate."""

import os
import re
import subprocess
import sys
from pathlib import Path

from betasets.rbridge.installation import r_home

PAGE_PATH = Path(__file__).parents[2] / "docs" / "from-r.md"
R_ASSERTIONS = """
width_column <- model$schema_$columns[[4]]
true_indices <- cbind(seq_len(30), match(splits$test$Species, colnames(sets)))
stopifnot(
  identical(colnames(sets), levels(iris$Species)), all(rowSums(sets) >= 1),
  setequal(unlist(labels[[7]]), names(which(sets[7, ]))),
  all.equal(result$risk, 1 - mean(sets[true_indices])), file.exists("report.html"),
  identical(loaded$predict_set(splits$test), unname(sets)),
  anyNA(splits$train), width_column$missing_share > 0, width_column$center > 0,
  all.equal(tree_sets$predict_proba(splits$test), unname(predict(tree, splits$test))),
  custom$score(splits$test[1:4], splits$test$Species) > 0.8
)
parsnip_fit <- parsnip::fit(parsnip::decision_tree("classification"), Species ~ ., iris)
stopifnot(learners$RModel(parsnip_fit)$score(iris, iris$Species) > 0.9)
# An S4 object, and an environment, by position and by name.
ksvm_fit <- kernlab::ksvm(Species ~ ., iris, prob.model = TRUE)
stopifnot(learners$RModel(model = ksvm_fit)$score(iris, iris$Species) > 0.9)
learner <- learners$Mlr3(mlr3::lrn("classif.rpart", maxdepth = 1))
stopifnot(all.equal(learner$fit(iris[1:4], iris$Species)$score(iris, iris$Species), 2 / 3))
"""


def test_from_r_page_runs(tmp_path):
    blocks = re.findall(r"```r\n(.*?)```", PAGE_PATH.read_text(), re.DOTALL)
    (tmp_path / "page.R").write_text("\n".join([*blocks, R_ASSERTIONS]))
    process = subprocess.run(
        [r_home() / "bin" / "Rscript", "--vanilla", "page.R"],
        cwd=tmp_path,
        env=os.environ | {"RETICULATE_PYTHON": sys.executable},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
