"""A methods paragraph for a manuscript, with its references."""

from collections.abc import Iterator
from typing import Any

from betasets._base.formatting import format_confidence, format_count
from betasets.document.blocks import Section
from betasets.evaluation import inspection
from betasets.evaluation.metrics.result import Evaluation
from betasets.report.formatting import join_words

_METHOD_REFERENCE = (
    "Denis C, Hebiri M (2017). Confidence Sets with Expected Sizes for Multiclass Classification. "
    "Journal of Machine Learning Research, 18(102), 1–28."
)
_SUPER_LEARNER_REFERENCE = (
    "van der Laan MJ, Polley EC, Hubbard AE (2007). Super Learner. Statistical Applications in "
    "Genetics and Molecular Biology, 6, article 25."
)
_SKLEARN_REFERENCE = (
    "Pedregosa F, et al. (2011). Scikit-learn: Machine Learning in Python. Journal of Machine "
    "Learning Research, 12, 2825–2830."
)
_MASS_REFERENCE = (
    "Venables WN, Ripley BD (2002). Modern Applied Statistics with S. Fourth edition. Springer, "
    "New York."
)
_JSS = "Journal of Statistical Software"
# As given by R's citation(). For a manual, {} takes the version, and there is no year.
R_REFERENCES = {
    "R": "R Core Team. R: A Language and Environment for Statistical Computing. Version {}. "
    "R Foundation for Statistical Computing, Vienna, Austria.",
    "MASS": _MASS_REFERENCE,
    "nnet": _MASS_REFERENCE,
    "randomForest": "Liaw A, Wiener M (2002). Classification and Regression by randomForest. "
    "R News, 2(3), 18–22.",
    "kknn": "Schliep K, Hechenbichler K. kknn: Weighted k-Nearest Neighbors. R package version {}.",
    "ranger": "Wright MN, Ziegler A (2017). ranger: A Fast Implementation of Random Forests for "
    f"High Dimensional Data in C++ and R. {_JSS}, 77(1), 1–17.",
    "glmnet": "Friedman J, Hastie T, Tibshirani R (2010). Regularization Paths for Generalized "
    f"Linear Models via Coordinate Descent. {_JSS}, 33(1), 1–22.",
    "e1071": "Meyer D, Dimitriadou E, Hornik K, Weingessel A, Leisch F. e1071: Misc Functions of "
    "the Department of Statistics, Probability Theory Group (Formerly: E1071), TU Wien. "
    "R package version {}.",
    "kernlab": "Karatzoglou A, Smola A, Hornik K, Zeileis A (2004). kernlab - An S4 Package for "
    f"Kernel Methods in R. {_JSS}, 11(9), 1–20.",
    "rpart": "Therneau T, Atkinson B. rpart: Recursive Partitioning and Regression Trees. "
    "R package version {}.",
    "caret": "Kuhn, Max (2008). Building Predictive Models in R Using the caret Package. "
    f"{_JSS}, 28(5), 1–26.",
    "parsnip": "Kuhn M, Vaughan D. parsnip: A Common API to Modeling and Analysis Functions. "
    "R package version {}.",
    "mlr3": "Lang M, Binder M, Richter J, Schratz P, Pfisterer F, Coors S, Au Q, Casalicchio G, "
    "Kotthoff L, Bischl B (2019). mlr3: A modern object-oriented machine learning framework in R. "
    "Journal of Open Source Software. doi:10.21105/joss.01903.",
}


class _Bibliography(list[str]):
    """References, in the order of their first citation."""

    def cite_reference(self, reference: str) -> str:
        """Add `reference` if it is new, and return its marker, such as "[2]"."""
        if reference not in self:
            self.append(reference)
        return f"[{self.index(reference) + 1}]"


def build_manuscript_section(result: Evaluation) -> Section:
    bibliography = _Bibliography()
    blocks = [" ".join(_describe_analysis(result, bibliography))]
    blocks += (f"[{number}] {reference}" for number, reference in enumerate(bibliography, 1))
    packages = inspection.get_r_versions(result.model)
    if uncited := join_words((name for name in packages if name not in R_REFERENCES), None):
        blocks.append(f"R's citation() gives the full reference of {uncited}.")
    return Section("A methods paragraph for a manuscript", blocks, detail=True)


def _describe_analysis(result: Evaluation, bibliography: _Bibliography) -> Iterator[str]:
    model, versions = result.model, inspection.get_model_versions()
    yield (
        f"For each observation we predicted a set of labels from {len(result.classes):,} classes, "
        f"with betasets {versions['betasets']}, a package based on the work of Denis and "
        f"Hebiri {bibliography.cite_reference(_METHOD_REFERENCE)}."
    )
    software = []
    if inspection.is_set_classifier(model):
        yield _describe_training(model, bibliography)
        citation = bibliography.cite_reference(_SKLEARN_REFERENCE)
        software.append(f"scikit-learn {versions['scikit-learn']} {citation}")
    rule_description = inspection.get_calibrated_rule(model).describe_sets(result.size)
    yield rule_description.replace(" (Denis and Hebiri, JMLR 2017)", "")
    groups = f" from {format_count(result.n_groups, 'subject')}" if result.n_groups else ""
    design = ["sampling weights"] if result.is_weighted else []
    design += ["clustering by subject"] if result.n_groups else []
    adjustment = f", allowing for {join_words(design)}" if design else ""
    yield (
        f"On {format_count(result.n_rows, 'held-out labeled observation')}{groups} we measured the "
        "risk (the share of sets that lack the true label), its mean over the classes, and the "
        f"mean set size. We give {format_confidence(result.confidence)} Wilson intervals for risks "
        f"and Student intervals for sizes{adjustment}."
    )
    for name, version in inspection.get_r_versions(model).items():
        reference = R_REFERENCES.get(name, f"{name}. R package version {{}}.").format(version)
        software.append(f"{name} {version} {bibliography.cite_reference(reference)}")
    if software:
        yield f"The analysis used {join_words(software, max_items=None)}."


def _describe_training(model: Any, bibliography: _Bibliography) -> str:
    source = type(model.estimator_).__name__
    if (ensemble := inspection.find_ensemble(model)) is not None:
        learners = join_words(map(str, ensemble.weights_.index), max_items=None)
        source = (
            f"a super learner {bibliography.cite_reference(_SUPER_LEARNER_REFERENCE)} that weighs "
            f"{learners} by cross-validation under the {ensemble.loss_.name} loss"
        )
    if model.n_training_rows_ is None:
        return f"The scores came from {source if ensemble else 'a model'}, trained beforehand."
    sample = format_count(model.n_training_rows_, "observation")
    if model.schema_.is_table:
        sample += f" of {format_count(model.n_features_in_, 'feature')}"
    return f"The scores came from {source}, trained on {sample}."
