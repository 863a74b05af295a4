"""`compare`: estimators compared over repeated three-way splits, as in the paper's Table 1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.utils import get_tags

from betasets._base.versions import get_versions
from betasets.classifier import BetaSetClassifier
from betasets.data.column_types import is_numpy_number
from betasets.data.holdout import find_subjects
from betasets.data.labels import encode_labels, get_declared_ranks
from betasets.data.splits import ThreeWaySplitter, resolve_split_counts
from betasets.data.table import AnyTable, Rows, as_table, is_table
from betasets.document.display import ReportMixin
from betasets.ensemble import SuperLearner
from betasets.ensemble.members import ENSEMBLE_NAME, normalize_learners
from betasets.errors import LearnerWarning, NoLearnerError, emit_warning
from betasets.evaluation.comparison import paired_tests, repeated_splits
from betasets.evaluation.serialization import serialize_attributes
from betasets.evaluation.statistics.intervals import compute_binomial_bounds
from betasets.learners import Encoded
from betasets.learners.base import Estimator, Seed, resolve_seed
from betasets.learners.estimators import accepts_raw_rows
from betasets.sets import get_rule
from betasets.sets.base import validate_size


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(ReportMixin):
    """The result of `compare`. It prints as its findings, and `to_html` writes the report.

    Attributes
    ----------
    runs : DataFrame
        One row per repetition, size and method.
    counts : tuple of float
        The mean numbers of training, unlabeled and test rows.
    class_counts : tuple of int
        The number of rows of each class.
    n_groups : int or None
        The number of subjects, if there are `groups` or duplicate rows.
    n_copies : int
        The number of duplicate rows.
    unseen_share : float
        The share of test rows whose label is absent from their training part.
    seed : int
        The seed of the splits.
    versions : dict
        The versions of the Python libraries and R packages.
    """

    runs: pd.DataFrame
    counts: tuple[float, ...]
    class_counts: tuple[int, ...]
    n_groups: int | None
    n_copies: int
    unseen_share: float
    seed: int
    versions: dict[str, str]

    @property
    def n_rows(self) -> int:
        """The number of rows of X."""
        return sum(self.class_counts)

    @property
    def n_classes(self) -> int:
        """The number of classes of y."""
        return len(self.class_counts)

    @property
    def repetitions(self) -> int:
        """The number of splits."""
        return int(self.runs["repetition"].nunique())

    @cached_property
    def table(self) -> pd.DataFrame:
        """The means and standard deviations over the repetitions, by size and method.

        It has 95% intervals for the risk and for the balanced risk, the mean of per-class risks.
        """
        table = repeated_splits.summarize_runs(self.runs)
        by_cell = self.runs.groupby(["size", "method"])
        cells = list(map(by_cell.get_group, zip(table["size"], table["method"], strict=True)))
        n_balanced = self.n_classes**2 / sum(1 / count for count in self.class_counts)
        confidence = 1 - paired_tests.SIGNIFICANCE_LEVEL
        for metric, n_rows in (("risk", self.n_rows), ("balanced_risk", n_balanced)):
            samples = (runs[metric].dropna().to_numpy() for runs in cells)
            tests = [paired_tests.run_corrected_test(sample, self.counts) for sample in samples]
            table[metric], low, high, _ = np.array(tests).T
            # Splits can agree, as on a rare class, but carry no more information than the rows.
            wilson = compute_binomial_bounds(table[metric].to_numpy(), n_rows, confidence, "wilson")
            table[f"{metric}_low"] = np.minimum(low, wilson[0]).clip(0, 1)
            table[f"{metric}_high"] = np.maximum(high, wilson[1]).clip(0, 1)
        return table

    @cached_property
    def tests(self) -> pd.DataFrame:
        """The paired tests of the risk, by size and pair of methods.

        It has the `difference` (first minus second) with its 95% interval, the p-value before and
        after Holm's adjustment, and the first method's `wins` and `losses`.
        """
        return self._test_pairs("risk")

    @cached_property
    def balanced_tests(self) -> pd.DataFrame:
        """The paired tests of the balanced risk, with the columns of `tests`."""
        return self._test_pairs("balanced_risk")

    @cached_property
    def failures(self) -> pd.DataFrame:
        """Each failed method, its number of failed repetitions, and the first reason."""
        return repeated_splits.count_failures(self.runs)

    def to_dict(self) -> dict[str, Any]:
        """Return the results as JSON-serializable values."""
        names = ["repetitions", "n_rows", "n_classes", "n_groups", "n_copies", "unseen_share"]
        record = serialize_attributes(self, [*names, "seed"])
        record["split"] = dict(zip(("train", "unlabeled", "test"), self.counts, strict=True))
        names = ["table", "tests", "balanced_tests", "failures", "versions"]
        return record | serialize_attributes(self, names)

    def _test_pairs(self, metric: str) -> pd.DataFrame:
        pairs = list(combinations(self.runs.dropna(subset="risk")["method"].unique(), 2))
        runs = self.runs.assign(risk=self.runs[metric])
        return paired_tests.run_paired_tests(runs, pairs, self.counts)


def compare(
    estimators: Estimator | dict[str, Estimator] | Sequence[Estimator | tuple[str, Estimator]],
    X: Rows,
    y: ArrayLike,
    *,
    sizes: float | Iterable[float] = (2,),
    repetitions: int = 30,
    split: Sequence[float] = (0.5, 0.2, 0.3),
    groups: ArrayLike | None = None,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
) -> Comparison:
    """Compare classifiers by the risk of their sets, over repeated random splits of (X, y).

    Each split fits every estimator on its training part, calibrates on its unlabeled part, and
    measures risk and size on its test part.

    Parameters
    ----------
    estimators : classifier, dict or list
        A dict by name, or a list of classifiers or of `(name, classifier)`. Pass a
        BetaSetClassifier for bounded sets, class weights, intervals or the top-β rule. A single
        SuperLearner, not in a list, is compared with its own learners.
    X : array-like or DataFrame of shape (n_rows, n_features)
        The rows.
    y : array-like of shape (n_rows,)
        The labels.
    sizes : float or iterable of float, default=(2,)
        The target mean sizes β. One fit serves all of them.
    repetitions : int, default=30
        The number of random splits, from 2 to 10,000.
    split : sequence of 3 numbers, default=(0.5, 0.2, 0.3)
        The training, unlabeled and test parts, as shares or as row counts.
    groups : array-like of shape (n_rows,), default=None
        Each row's subject. A subject's rows stay in one part, as do a row and its duplicates.
    random_state : int, RandomState or None, default=0
        The seed of the splits, and of the estimators that have none.
    n_jobs : int or None, default=-1
        The number of splits that run in parallel. -1 means all cores.

    Returns
    -------
    Comparison
        The metrics and the paired tests, which print as a report.

    Raises
    ------
    NoLearnerError
        If every estimator fails in every split.
    ValueError
        If an estimator's rule has no target size.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> learners = {"lda": LinearDiscriminantAnalysis(), "tree": DecisionTreeClassifier()}
    >>> result = compare(learners, *load_digits(return_X_y=True), repetitions=5)
    >>> result.table.set_index("method")["risk"].idxmin(), bool(result.tests["p_holm"][0] < 0.05)
    ('lda', True)
    """
    repeated_splits.validate_repetitions(repetitions, minimum=2)
    rows = _to_indexable(X)
    classes, codes = encode_labels(y, rows.shape[0])
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}: expected at least 2.")
    sizes = _validate_sizes(sizes, len(classes))
    models = _build_models(estimators, rows, sizes, len(classes))
    part_sizes, seed = resolve_split_counts(split, len(codes)), resolve_seed(random_state)
    subjects = find_subjects(rows, codes, groups)
    splitter = ThreeWaySplitter(codes, part_sizes, seed, group_codes=subjects.codes)
    labels = classes[codes]
    if (ranks := get_declared_ranks(y, classes)) is not None:
        labels = pd.Categorical(labels, classes[np.argsort(ranks)], ordered=True)

    protocol = repeated_splits.RepeatedSplits(models, rows, labels, sizes, splitter)
    results_by_number = dict(protocol.run_repetitions(range(repetitions), n_jobs))
    results = [results_by_number[number] for number in range(repetitions)]
    r_versions = dict(item for result in results for item in result.r_versions.items())
    *counts, n_unseen = _compute_mean_counts(splitter, repetitions)
    comparison = Comparison(
        runs=repeated_splits.build_runs_frame(results),
        counts=tuple(counts),
        class_counts=tuple(np.bincount(codes).tolist()),
        n_groups=None if subjects.codes is None else int(subjects.codes.max()) + 1,
        n_copies=subjects.n_duplicates,
        unseen_share=n_unseen / counts[2],
        seed=seed,
        versions=get_versions() | r_versions,
    )
    _report_failures(comparison)
    if n_unseen:
        emit_warning(
            f"{comparison.unseen_share:.2%} of the test rows have a label that their training part "
            "lacks. They count as misses for every estimator."
        )
    return comparison


def _to_indexable(X: Rows) -> AnyTable:
    """Convert X to a type that supports row indexing. Texts and images keep their shape."""
    if isinstance(X, str) or not (hasattr(X, "shape") or isinstance(X, Sequence)):
        raise ValueError(f"X is a {type(X).__name__}: expected a table or a list of rows.")
    if is_table(X):
        return as_table(X)
    return np.asarray(X, dtype=None if hasattr(X, "shape") else object)


def _validate_sizes(sizes: object, n_classes: int) -> list[float]:
    values = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    if not values:
        raise ValueError("sizes is empty: expected at least one target mean size.")
    return sorted({validate_size(size, n_classes) for size in values})


def _build_models(estimators: Any, rows: Any, sizes: list[float], n_classes: int) -> dict[str, Any]:
    """Return the models to compare, by name: one SuperLearner, or BetaSetClassifiers."""
    if isinstance(estimators, SuperLearner):
        # Only a strict fit retains the learners with zero weight.
        return {ENSEMBLE_NAME: clone(estimators).set_params(strict=True)}
    models = _name_estimators(estimators)
    for name, model in models.items():
        if not isinstance(model, BetaSetClassifier):
            estimator = Encoded(model) if _needs_encoding(model, rows) else model
            models[name] = model = BetaSetClassifier(estimator)
        if not get_rule(model.rule).has_size:
            raise ValueError(
                f"Estimator {name!r} has rule={model.rule!r}, which has no target size. Risks are "
                "comparable only at equal sizes."
            )
        for size in sizes:
            validate_size(size, n_classes, model.min_size, model.max_size)
    return models


def _name_estimators(estimators: Any) -> dict[str, Any]:
    items = [estimators] if hasattr(estimators, "fit") else estimators
    if not isinstance(items, dict | list | tuple) or not items:
        raise ValueError(f"estimators={items!r} must be a dict or a list of classifiers.")
    items = items.items() if isinstance(items, dict) else items
    pairs = [item if isinstance(item, tuple | list) else (None, item) for item in items]
    # The given names bypass `normalize_learners`, which reserves "ensemble".
    defaults = normalize_learners([pair[-1] for pair in pairs])
    named = {}
    for pair, (default_name, estimator) in zip(pairs, defaults.items(), strict=True):
        if (name := default_name if pair[0] is None else str(pair[0])) in named:
            raise ValueError(f"estimators has the duplicate name {name!r}: expected unique names.")
        named[name] = estimator
    return named


def _needs_encoding(estimator: Estimator, rows: Any) -> bool:
    """Test for non-numeric columns or missing values that the estimator does not accept."""
    if accepts_raw_rows(estimator) or len(rows.shape) != 2 or hasattr(rows, "tocsr"):
        return False
    if isinstance(rows, pd.DataFrame) and not all(map(is_numpy_number, rows.dtypes)):
        return True
    return bool(pd.isna(rows).any(axis=None)) and not get_tags(estimator).input_tags.allow_nan


def _compute_mean_counts(splitter: ThreeWaySplitter, repetitions: int) -> list[float]:
    """Average the row counts of the three parts, and of the test rows with an unseen class."""
    counts, codes = [], splitter.class_codes
    for split in map(splitter.draw_split, range(repetitions)):
        n_unseen = np.isin(codes[split.test], codes[split.train], invert=True).sum()
        counts.append([len(split.train), len(split.unlabeled), len(split.test), n_unseen])
    return [float(mean) for mean in np.array(counts).mean(axis=0)]


def _report_failures(result: Comparison) -> None:
    """Warn if some runs failed, and raise if all did."""
    reasons = "".join(
        f"\n- {method}, in {count} of {result.repetitions} splits: {reason}"
        for method, count, reason in result.failures.itertuples(index=False)
    )
    if result.runs["risk"].isna().all():
        raise NoLearnerError(f"Every estimator failed in every split.{reasons}")
    if reasons:
        message = f"Some estimators failed; their metrics exclude the failed splits.{reasons}"
        emit_warning(message, LearnerWarning)
