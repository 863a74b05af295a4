"""The classifier that joins an estimator's scores to a rule that turns them into sets."""

import os
from collections.abc import Hashable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, vstack
from sklearn.exceptions import NotFittedError
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from betasets._base import hooks
from betasets._base.arrays import Array, Bools, Floats, Ints, validate_weights
from betasets._base.formatting import format_values
from betasets.calibration.inputs import find_new_subjects, get_source_prior
from betasets.calibration.settings import build_model_rule, get_default_size
from betasets.data import labels
from betasets.data.alignment import AnyRows, align_columns, match_column_names
from betasets.data.duplicates import SampleFingerprint
from betasets.data.labels import ByClass, get_class_codes
from betasets.data.schema import FileStyle, Schema
from betasets.data.table import Rows, get_row_index
from betasets.data.training import TrainingData, describe_rows
from betasets.ensemble import SuperLearner
from betasets.ensemble.scoring import ScoredRows, compute_scores, iter_chunks
from betasets.errors import LeakWarning, NotCalibratedError, emit_warning
from betasets.learners import RModel, base
from betasets.learners.base import Estimator, Seed, TableClassifier, resolve_seed, seed_estimator
from betasets.learners.estimators import fit_estimator
from betasets.sets import Rule
from betasets.sets.priors import compute_class_costs
from betasets.sets.rules import compute_coverage_at_size


@base.generate_init
class BetaSetClassifier(TableClassifier):
    """Predict sets of labels whose mean size is `size`.

    Call `fit` on labeled rows, `calibrate` on other rows, which need no labels, then `predict_set`.

    Parameters
    ----------
    estimator : classifier, default=None
        Any classifier; None means `SuperLearner()`. A fitted one can go straight to `calibrate`,
        provided that it was not trained on those rows.
    size : float, default=None
        The target mean size β, in (0, K]. None means 2, or 1.25 for two classes.
    rule : {"size", "interval", "top", "cost", "coverage", "class_coverage"}, default="size"
        "size" is the paper's method, and "interval" the same with contiguous sets, for ordered
        labels. "top" takes each row's `size` best labels, and "cost" the labels at least as
        probable as `cost`; neither needs calibration. "coverage" and "class_coverage" reach
        `coverage` instead of a size, and calibrate on labeled rows.
    min_size : int, default=0
        The lower bound on every set, for "size" and "interval". The mean is still `size`.
    max_size : int, default=None
        The upper bound on every set, likewise.
    cost : float, default=None
        The probability threshold of `rule="cost"`.
    coverage : float, default=0.9
        The target of the coverage rules.
    class_weight : {"balanced", "sqrt"} or mapping, default=None
        The cost of missing each class: 1/share, its square root, or a mapping in which other
        classes cost 1. It changes the sets and not the fit, so calibrate again after a change.
    class_order : sequence, default=None
        The labels from lowest to highest, if they are neither numbers nor an ordered Categorical.
    max_kept_size : float, default=None
        The largest size that a very large calibration supports; see `SizeCalibrator`.
    random_state : int, RandomState or Generator, default=None
        Seeds the order among tied labels, and an estimator that has no seed.

    Attributes
    ----------
    classes_ : ndarray of shape (K,)
        The sorted labels, which the columns of every result follow.
    estimator_ : classifier
        The fitted estimator.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from sklearn.naive_bayes import GaussianNB
    >>> X, y = load_digits(return_X_y=True)
    >>> model = BetaSetClassifier(GaussianNB(), size=2).fit(X[:300], y[:300]).calibrate(X[300:1500])
    >>> model.expected_size_
    2.0
    >>> model.predict_set(X[1500:]).shape
    (297, 10)
    """

    estimator: Estimator | None = None
    size: float | None = None
    _: KW_ONLY
    rule: str = "size"
    min_size: int = 0
    max_size: int | None = None
    cost: float | None = None
    coverage: float = 0.9
    class_weight: str | ByClass | None = None
    class_order: Sequence[Hashable] | None = None
    max_kept_size: float | None = None
    random_state: Seed = None

    estimator_: Estimator = field(init=False)
    seed_: int = field(init=False)
    calibration_: Rule | None = field(init=False)
    # None if the estimator was fitted elsewhere, or if an older file does not record them.
    training_fingerprint_: SampleFingerprint | None = field(init=False)
    training_shares_: Floats | None = field(init=False, default=None)
    training_counts_: Ints | None = field(init=False, default=None)
    class_ranks_: Ints | None = field(init=False, default=None)
    # Set only if the calibration used the labels of its rows.
    calibration_fingerprint_: SampleFingerprint | None = field(init=False, default=None)

    def fit(
        self,
        X: Rows,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        file_style: FileStyle | None = None,
    ) -> Self:
        """Fit the estimator on labeled rows, and discard any earlier calibration.

        Parameters
        ----------
        X : array-like of n rows
            A table, or texts or images for an estimator that takes them.
        y : array-like of shape (n,)
            The labels.
        sample_weight : array-like of shape (n,), default=None
            Row weights. Rows of weight zero are ignored.
        groups : array-like of shape (n,), default=None
            Subjects, whose rows stay on one side of every fold.
        file_style : FileStyle, default=None
            The format of the file that these rows came from, for reading later files.

        Returns
        -------
        self

        Warns
        -----
        LeakWarning
            If a column of X maps one to one to the labels.
        """
        training = TrainingData.from_rows(X, y, groups=groups, allow_non_tabular=True)
        training = replace(training, weights=validate_weights(sample_weight, len(training.codes)))
        if isinstance(self.estimator, FrozenEstimator | RModel):
            return self._adopt_fitted_estimator(X, training.schema)
        classes, ranks = training.classes, training.class_ranks
        build_model_rule(self, classes, ranks)  # Rejects invalid parameters before the slow fit.
        if leaks := training.find_leaking_columns():
            problem = f"The column {format_values(leaks)} seems to be a recoding of the label y."
            emit_warning(f"{problem} If new rows will not have it, drop it from X.", LeakWarning)
        estimator = SuperLearner() if self.estimator is None else self.estimator
        estimator, seed = seed_estimator(estimator, self.random_state)
        schema = replace(training.schema, file=file_style or FileStyle())
        self._reset_state(fit_estimator(estimator, training), seed, schema)
        if labels.to_sklearn_labels(classes) is not classes:
            self.classes_ = classes[self.estimator_.classes_]
        columns, subset = get_class_codes(self.classes_, classes), training.nonzero_subset
        self.training_shares_ = training.class_prior[columns]
        self.class_ranks_ = None if ranks is None else ranks[columns]
        self.training_fingerprint_ = SampleFingerprint.from_rows(subset.rows, subset.codes)
        self.n_training_rows_ = len(subset.codes)
        self.training_counts_ = np.bincount(subset.codes, minlength=len(classes))[columns]
        return self

    def calibrate(
        self,
        X: Rows | ScoredRows,
        y: ArrayLike | None = None,
        *,
        sample_weight: ArrayLike | None = None,
        by: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        class_shares: str | ByClass | None = None,
        old_shares: ByClass | None = None,
        old_rows: tuple[Rows, ArrayLike] | None = None,
    ) -> Self:
        """Set the threshold on rows outside the training sample, distributed like future rows.

        Parameters
        ----------
        X : array-like of N rows, or the result of `score_rows`
            The calibration rows.
        y : array-like of shape (N,), default=None
            Their labels, which only the coverage rules use.
        sample_weight : array-like of shape (N,), default=None
            Row weights, which make the size a weighted mean.
        by : array-like of shape (N,), default=None
            Subgroups, each of which gets its own threshold. The command line looks for a column
            with the name of a Series.
        groups : array-like of shape (N,), default=None
            Repeated subjects, so that the precision of the size is not overstated.
        class_shares : mapping or "estimate", default=None
            The class prior of these rows, for which the probabilities are corrected. This assumes
            that only the prior has changed since training, and is harmful otherwise.
        old_shares : mapping, default=None
            For a model fitted elsewhere, the class prior of its training data.
        old_rows : tuple (X, y), default=None
            For a model fitted elsewhere, held-out labeled rows distributed like its training
            data. They give better estimates than `old_shares`.

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If X overlaps the training rows.
        """
        if not self.is_fitted:
            self._adopt_fitted_estimator(X)
        rule = self._build_rule()
        rule.validate_options(sample_weight, by, class_shares)
        if not rule.needs_calibration:
            return self
        rows = X.validated if isinstance(X, ScoredRows) else self._validate_rows(X)
        if self.training_fingerprint_ is not None:
            self.training_fingerprint_.check_overlap(rows, "training", "calibrate")
        scored = self._score_uncorrected(X if isinstance(X, ScoredRows) else rows)
        if rule.needs_labels:
            if y is None:
                raise ValueError(f"rule={self.rule!r} needs labeled rows: call calibrate(X, y).")
            y = labels.validate_nonmissing("y", y, len(rows))
            codes = get_class_codes(y, self.classes_)
            if unseen := pd.unique(y[codes < 0]).tolist():
                rule.check_unseen_labels(unseen)
            self.calibration_ = rule.fit(scored.scores[codes >= 0], codes[codes >= 0])
            self.calibration_fingerprint_ = SampleFingerprint.from_rows(rows)
        else:
            subjects = find_new_subjects(self, rows, groups)
            subjects.warn_duplicates("calibration")
            shares = labels.map_to_class_indices("class_shares", class_shares, self.classes_)
            self.calibration_ = rule.fit(
                rule.select_scores(scored.scores, scored.probabilities, class_shares),
                row_keys=scored.keys,
                sample_weight=sample_weight,
                by=by,
                groups=subjects.codes,
                class_shares=shares,
                old_shares=get_source_prior(self, old_shares, old_rows),
            )
            self.calibration_fingerprint_ = None
        if by is None or isinstance(getattr(by, "name", None), str):
            self.schema_ = self.schema_.with_role("by", getattr(by, "name", None))
        return self

    @property
    def calibrator_(self) -> Rule:
        """The calibrated rule, such as a `SizeCalibrator`. Raises if there is none."""
        if not self.is_fitted:
            hint = "Call fit(X, y) unless the estimator is fitted, then calibrate(X_unlabeled)."
            raise NotFittedError(f"This BetaSetClassifier is not fitted. {hint}")
        rule, calibration = self._build_rule(), self.calibration_
        if not rule.needs_calibration:
            return rule
        if calibration is None or not calibration.matches_parameters(rule):
            arguments = "X_labeled, y" if rule.needs_labels else "X_unlabeled"
            scope = "" if calibration is None else " for these settings"
            hint = f"Call calibrate({arguments}) with rows that the estimator was not trained on."
            raise NotCalibratedError(f"The sets are not calibrated{scope}. {hint}")
        return calibration.with_size(self.size_)

    @property
    def size_(self) -> float:
        """The target mean size: `size`, or its default."""
        return get_default_size(len(self.classes_)) if self.size is None else self.size

    @property
    def class_shares_(self) -> pd.Series | None:
        """The class prior that the sets assume: as given or estimated, or else training's."""
        shares = None if self.calibration_ is None else self.calibration_.class_factors.shares
        shares = self.training_shares_ if shares is None else shares
        index = pd.Index(self.classes_, name="class", tupleize_cols=False)
        return None if shares is None else pd.Series(shares, index, name="share")

    @property
    def class_order_(self) -> Array | None:
        """`classes_` from lowest to highest, or None if they have no order."""
        order = labels.resolve_class_order(self.classes_, self.class_ranks_, self.class_order)
        return None if order is None else self.classes_[order]

    @property
    def expected_size_(self) -> float:
        """The mean size on the calibration rows."""
        return self.calibrator_.get_expected_size()

    def predict_set(
        self,
        X: Rows,
        size: float | None = None,
        *,
        by: ArrayLike | None = None,
        sparse: bool = False,
    ) -> Bools | csr_array:
        """Predict each row's set of labels.

        Parameters
        ----------
        X : array-like of n rows
            The rows.
        size : float, default=None
            A target β other than the model's. It needs no new calibration.
        by : array-like of shape (n,), default=None
            Subgroups, if the calibration was by subgroup.
        sparse : bool, default=False
            Whether to return a CSR array.

        Returns
        -------
        ndarray or csr_array of bool, shape (n, K)
            The sets, whose columns follow `classes_`.
        """
        chunks = (sets for _, sets in self._iter_set_chunks(X, size, by))
        if sparse:
            return vstack(list(map(csr_array, chunks)), format="csr")
        return np.concatenate(list(chunks))

    def predict_frame(
        self, X: Rows, size: float | None = None, *, by: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Predict each row's set as a list of labels, best first.

        Parameters
        ----------
        X, size, by
            As for `predict_set`.

        Returns
        -------
        DataFrame
            On X's index: `labels`, their `probabilities`, and `n_labels`. Under
            `rule="interval"`, also `low` and `high`, each set's bounds.
        """
        order = self.calibrator_.get_interval_order(len(self.classes_))
        classes = pd.Index(self.classes_, tupleize_cols=False)
        chunks = self._iter_set_chunks(X, size, by)
        frame = pd.concat([rows.build_frame(sets, classes, order) for rows, sets in chunks])
        return frame.set_axis(get_row_index(X, len(frame)))

    def entry_size(self, X: Rows, *, by: ArrayLike | None = None) -> Floats:
        """Compute Ĝ: the size at which each label enters its row's set.

        Parameters
        ----------
        X, by
            As for `predict_set`.

        Returns
        -------
        ndarray of shape (n, K)
            The sizes, whose columns follow `classes_`.
        """
        rule, rows = self.calibrator_, self.score_rows(X)
        return rule.entry_size(rows.scores, row_keys=rows.keys, by=by)

    def predict_proba(self, X: Rows) -> Floats:
        """Predict the probability of each class.

        Parameters
        ----------
        X : array-like of n rows
            The rows.

        Returns
        -------
        ndarray of shape (n, K)
            The estimator's probabilities, corrected for any `class_shares`.
        """
        return self.score_rows(X).probabilities

    def predict(self, X: Rows) -> Array:
        """Predict one label for each row.

        Parameters
        ----------
        X : array-like of n rows
            The rows.

        Returns
        -------
        ndarray of shape (n,)
            The most probable labels, or with `class_weight` those that would cost most to miss.
        """
        probabilities = self.predict_proba(X)
        weight = labels.map_to_class_indices("class_weight", self.class_weight, self.classes_)
        prior = self.class_shares_ if isinstance(weight, str) else None
        shares = None if prior is None else prior.to_numpy()
        if (costs := compute_class_costs(weight, shares, len(self.classes_))) is not None:
            probabilities = probabilities * costs
        return np.asarray(self.classes_[probabilities.argmax(axis=1)])

    def score(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Compute the coverage when these rows' sets have mean size `size`, without calibration.

        Parameters
        ----------
        X : array-like of n rows
            The rows.
        y : array-like of shape (n,)
            Their labels.
        sample_weight : array-like of shape (n,), default=None
            Row weights.

        Returns
        -------
        float
            The fraction of the rows whose set contains their label.
        """
        rows = self._score_uncorrected(X)
        codes = get_class_codes(labels.validate_nonmissing("y", y, len(rows)), self.classes_)
        options: dict[str, Any] = {"min_size": self.min_size, "max_size": self.max_size}
        options |= {"row_keys": rows.keys, "sample_weight": sample_weight}
        return compute_coverage_at_size(rows.scores, codes, self.size_, **options)

    def score_rows(self, X: AnyRows | ScoredRows) -> ScoredRows:
        """Run the estimator once, for any number of calls to `sets_for` or `calibrate`.

        Parameters
        ----------
        X : array-like of n rows
            The rows.

        Returns
        -------
        ScoredRows
            The (n, K) `scores` and `probabilities`. Any method that takes rows takes this too.
        """
        rows, rule = self._score_uncorrected(X), self.calibration_
        if rule is None:
            return rows
        scores = rule.select_scores(rows.scores, rows.probabilities)
        probabilities = rule.correct_probabilities(rows.probabilities)
        is_unchanged = scores is rows.scores and probabilities is rows.probabilities
        if is_unchanged or not rule.matches_parameters(self._build_rule()):
            return rows
        return replace(rows, scores=scores, probabilities=probabilities, source=rows)

    def sets_for(
        self, rows: ScoredRows, size: float | None = None, *, by: ArrayLike | None = None
    ) -> Bools:
        """Predict the sets of rows that are already scored.

        Parameters
        ----------
        rows : ScoredRows
            The result of `score_rows`.
        size, by
            As for `predict_set`.

        Returns
        -------
        ndarray of bool, shape (n, K)
            The sets, whose columns follow `classes_`.
        """
        rule, rows = self.calibrator_, self._score_uncorrected(rows)
        scores = rule.select_scores(rows.scores, rows.probabilities)
        return np.asarray(rule.predict_set(scores, size, row_keys=rows.keys, by=by))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that `betasets.load` opens, in this release and every later one.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        hooks.save_model(self, path)

    def _build_rule(self) -> Rule:
        return build_model_rule(self, self.classes_, self.class_ranks_, self.seed_)

    def _score_uncorrected(self, X: AnyRows | ScoredRows) -> ScoredRows:
        if isinstance(X, ScoredRows):
            return X.uncorrected
        rows = self._validate_rows(X)
        empty = (np.empty((0, len(self.classes_))),) * 2
        scores, probabilities = compute_scores(self.estimator_, rows) if len(rows) else empty
        return ScoredRows(scores, probabilities, rows.hashes, rows)

    def _iter_set_chunks(
        self, X: Rows | ScoredRows, size: float | None, by: ArrayLike | None
    ) -> Iterator[tuple[ScoredRows, Bools]]:
        self.calibrator_  # noqa: B018  Raises before the slow scoring.
        chunks: Iterable[tuple[Any, Any]] = [(X, by)]
        if not isinstance(X, ScoredRows):
            chunks = iter_chunks(self._validate_rows(X), by, len(self.classes_))
        for chunk, chunk_by in chunks:
            rows = self.score_rows(chunk)
            yield rows, self.sets_for(rows, size, by=chunk_by)

    def _adopt_fitted_estimator(self, X: Any, schema: Schema | None = None) -> Self:
        """Use an estimator that was fitted elsewhere. `schema` describes X, if it is known."""
        estimator: Any = self.estimator
        if not hasattr(estimator, "classes_"):
            raise NotFittedError("The estimator is not fitted. Call fit(X, y) before calibrate.")
        ranks = getattr(estimator, "class_ranks_", None)
        build_model_rule(self, np.asarray(estimator.classes_), ranks)  # Rejects invalid parameters.
        if (names := getattr(estimator, "feature_names_in_", None)) is not None:
            names = match_column_names(X, list(names))
            table = align_columns(X, names, len(names), type(self).__name__)
            schema = replace(Schema.from_table(table), names=names)
        schema = schema or describe_rows(X, allow_non_tabular=True)[1]
        # A copy, since refitting the caller's estimator would invalidate the calibration.
        estimator = estimator if isinstance(estimator, RModel) else deepcopy(estimator)
        seed = 0 if self.random_state is None else resolve_seed(self.random_state)
        self._reset_state(estimator, seed, schema)
        self.training_fingerprint_ = self.training_shares_ = self.n_training_rows_ = None
        self.class_ranks_, self.training_counts_ = ranks, None
        return self

    def _reset_state(self, estimator: Estimator, seed: int, schema: Schema) -> None:
        self.estimator_, self.seed_, self.schema_ = estimator, seed, schema
        self.calibration_ = self.calibration_fingerprint_ = None
        self.classes_ = np.asarray(estimator.classes_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self.estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self.estimator).input_tags
        return tags
