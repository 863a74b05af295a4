"""The cross-validated convex combination of a library of learners (section 4 of the paper)."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import field
from functools import partial
from itertools import pairwise
from numbers import Integral
from types import MappingProxyType
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import BaseCrossValidator

from betasets._base.arrays import Floats
from betasets._base.nested_estimators import list_parameter_estimators
from betasets.data.alignment import ValidatedRows
from betasets.data.duplicates import detect_subjects
from betasets.data.encoder import TableEncoder
from betasets.data.table import Rows
from betasets.data.training import TrainingData
from betasets.ensemble.folds import Fold, make_folds, subsample_folds
from betasets.ensemble.losses import Objective, resolve_loss
from betasets.ensemble.members import Learners, Member, normalize_learners, validate_probabilities
from betasets.ensemble.stacking import Stacking, format_failures
from betasets.errors import LearnerSetupError, LearnerWarning, RSetupError
from betasets.learners import Encoded, RLearner, RModel
from betasets.learners.base import Estimator, Seed, TableClassifier, generate_init, resolve_seed
from betasets.learners.encoded import SharedEncoding
from betasets.learners.estimators import accepts_raw_rows, predict_class_probabilities
from betasets.learners.libraries import LIBRARIES, Library
from betasets.learners.strong.base import MatrixClassifier
from betasets.learners.strong.library import DataShape, LearnerRegistry
from betasets.workers import deduplicate_warnings, relay_warning, run_tasks

# Below this many scores, starting threads costs more than it saves.
_MIN_PARALLEL_CELLS = 10_000
_CELLS_PER_TASK = 500_000


@generate_init
class SuperLearner(TableClassifier):
    """Combine learners with the convex weights that minimise their cross-validated loss.

    Parameters
    ----------
    learners : {"auto", "strong", "paper"} or list of (name, classifier), default="auto"
        A named library, of which "strong" needs no R, or your own learners, whose parameters are
        then reachable as `name__parameter`.
    loss : {"auto", "boosting", "logistic", "squared", "softmax"} or Loss, default="auto"
        "auto" is the named library's own loss, and "boosting" for a list.
    cv : int, splitter or iterable of (train, held-out) indices, default=5
        An integer is a number of stratified folds.
    strict : bool, default=False
        Whether to take no shortcuts, and fit every learner on every fold and on all rows.
    n_jobs : int, default=-1
        The number of concurrent fits; -1 means all cores.
    random_state : int, RandomState or Generator, default=None
        Fixes the folds, and seeds the learners that have no seed.
    timeout : float, default=None
        The seconds that one learner's fit may take.
    on_error : {"drop", "raise"}, default="drop"
        What to do when a learner fails.
    allow_fitted : bool, default=False
        Whether to accept fitted learners. They must not have been trained on the rows of `fit`.

    Attributes
    ----------
    weights_ : Series
        The weight of each learner.
    cv_loss_ : Series
        The cross-validated loss of each learner, then of the "ensemble".
    temperature_ : float
        1, unless the loss is "softmax".
    learners_ : dict
        The fitted learners by name: those with weight, or with `strict` all.
    failures_ : dict
        By learner, why it was dropped.
    shortcuts_ : dict
        By learner, what work was saved.
    left_out_ : dict
        The members of "auto" or "strong" that do not suit the data, each with the reason.

    Notes
    -----
    `fit` cross-validates the learners, solves their weights, and refits them on all rows. It raises
    `NoLearnerError` if every learner fails or is skipped.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> list(SuperLearner("paper", random_state=0).fit(X, y).weights_.index)
    ['rforest', 'softmax', 'svm', 'kknn']
    """

    learners: str | Learners = "auto"
    loss: str | Objective = "auto"
    cv: int | BaseCrossValidator | Iterable[Fold] = 5
    strict: bool = False
    n_jobs: int | None = -1
    random_state: Seed = None
    timeout: float | None = None
    on_error: str = "drop"
    allow_fitted: bool = False

    weights_: pd.Series = field(init=False)
    cv_loss_: pd.Series = field(init=False)
    temperature_: float = field(init=False)
    learners_: dict[str, Estimator] = field(init=False)
    failures_: dict[str, str] = field(init=False)
    shortcuts_: dict[str, str] = field(init=False)
    # Format 1 does not store it.
    left_out_: Mapping[str, str] = field(init=False, default=MappingProxyType({}))
    loss_: Objective = field(init=False)
    seed_: int = field(init=False)
    # A sample of cross-validated probabilities, for estimating a shift of the class prior.
    held_out_probabilities_: Floats | None = field(init=False, default=None)

    seeds_members = True

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params: dict[str, Any] = super().get_params(deep=False)
        for name, learner in self._get_listed_learners().items() if deep else ():
            params.setdefault(name, learner)
            params |= {f"{name}__{key}": value for key, value in learner.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        self.learners = params.pop("learners", self.learners)
        listed = self._get_listed_learners()
        if replaced := (set(params) & set(listed)) - set(self.get_params(deep=False)):
            self.learners = list((listed | {name: params.pop(name) for name in replaced}).items())
        super().set_params(**params)
        return self

    @property
    def accepts_non_tabular(self) -> bool:  # type: ignore[override]
        # Only if every learner does its own preprocessing, as a Pipeline does.
        listed = self._get_listed_learners().values()
        needs_table = any(isinstance(learner, RLearner | Encoded) for learner in listed)
        return bool(listed) and not needs_table and all(map(accepts_raw_rows, listed))

    def fit_validated(self, training: TrainingData) -> Self:
        library, seed = self._resolve_library(), resolve_seed(self.random_state)
        loss = resolve_loss(library.loss if self.loss == "auto" else self.loss)
        subjects = detect_subjects(training.rows, training.codes, training.groups)
        subjects.warn_duplicates("training", relay_warning)
        folds = make_folds(self.cv, training, subjects.codes, seed)
        members, failures, left_out = self._build_members(library, training, folds, seed)
        low_cost = library.is_adaptive and not self.strict
        if low_cost and isinstance(self.cv, Integral):
            folds = subsample_folds(folds, len(training.present_codes), seed)
        stacking = Stacking(
            members,
            training,
            folds,
            loss,
            failures,
            strict=self.strict,
            low_cost=low_cost,
            # Out-of-bag scores ignore subjects, and whatever a splitter keeps apart.
            allow_out_of_bag=subjects.codes is None and isinstance(self.cv, Integral),
            raise_errors=self.on_error == "raise",
            n_jobs=self.n_jobs,
        )
        try:
            with deduplicate_warnings():
                coefficients = stacking.fit_members()
        except RSetupError as error:
            if not library.is_adaptive:
                raise
            hint = 'Or use learners="strong" (--learners strong), which needs no R.'
            raise RSetupError(f"{error}\n{hint}") from None

        total = sum(coefficients.tolist())
        self.weights_ = pd.Series(coefficients / total, list(members), name="weight")
        self.temperature_ = 1 / total if loss.has_temperature else 1.0
        self.cv_loss_ = pd.Series(stacking.compute_cv_losses(coefficients), name="cv_loss")
        self.failures_ = {name: failures[name] for name in members if name in failures}
        kept = [name for name in members if name not in failures]
        self.learners_ = {name: stacking.fitted[name] for name in kept if name in stacking.fitted}
        self.shortcuts_ = {n: stacking.shortcuts[n] for n in kept if n in stacking.shortcuts}
        self.held_out_probabilities_ = stacking.sample_probabilities(coefficients, seed)
        self.loss_, self.seed_, self.left_out_ = loss, seed, left_out
        self._store_training_metadata(training)
        if failures:
            message = "The weights were solved without these learners."
            relay_warning(message + format_failures(self.failures_), LearnerWarning)
        unweighted = ", ".join(name for name in kept if members[name].training.weights is None)
        if training.weights is not None and unweighted:
            message = "These learners cannot use sample_weight, and were fitted without it"
            relay_warning(f"{message}: {unweighted}. It does enter their loss.", LearnerWarning)
        return self

    def class_scores(self, X: Rows) -> Floats:
        """Compute the paper's scores f: the weighted sum of the learners' linked probabilities.

        Parameters
        ----------
        X : array-like of n rows
            The rows.

        Returns
        -------
        ndarray of shape (n, K)
            Scores, whose columns follow `classes_`.
        """
        rows = self._validate_rows(X)
        n_cells = len(rows) * len(self.classes_)
        if n_cells < _MIN_PARALLEL_CELLS:
            return self._score_chunk(rows)
        n_tasks = 2 * math.ceil(n_cells / (2 * _CELLS_PER_TASK))
        offsets = np.linspace(0, len(rows), n_tasks + 1).astype(int)
        chunks = [slice(start, stop) for start, stop in pairwise(offsets)]
        tasks = [partial(self._score_chunk, rows.select_rows(chunk)) for chunk in chunks]
        scores = np.empty((len(rows), len(self.classes_)))
        for index, result in run_tasks(tasks, n_jobs=self.n_jobs, label="Scoring", local=True):
            scores[chunks[index]] = result
        return scores

    def predict_proba(self, X: Rows) -> Floats:
        """Predict probabilities: `class_scores` through the inverse link, normalised.

        Parameters
        ----------
        X : array-like of n rows
            The rows.

        Returns
        -------
        ndarray of shape (n, K)
            Probabilities, whose columns follow `classes_`.
        """
        scores = self.class_scores(X)
        return self.loss_.to_probabilities(scores)

    def learner_proba(self, X: Rows) -> dict[str, Floats]:
        """Predict the probabilities of each learner in `learners_`.

        Parameters
        ----------
        X : array-like of n rows
            The rows.

        Returns
        -------
        dict of ndarray of shape (n, K)
            Probabilities by learner name.
        """
        rows = self._validate_rows(X)
        return {name: self._predict_learner(name, rows) for name in self.learners_}

    def combine(self, learner_proba: dict[str, Floats]) -> Floats:
        """Compute `class_scores` from the learners' probabilities.

        Parameters
        ----------
        learner_proba : dict of ndarray of shape (n, K)
            The result of `learner_proba`.

        Returns
        -------
        ndarray of shape (n, K)
            Scores, whose columns follow `classes_`.
        """
        coefficients = self.weights_[self.weights_ > 0] / self.temperature_
        terms = (w * self.loss_.link(learner_proba[name]) for name, w in coefficients.items())
        return self.loss_.normalize_scores(sum(terms, next(terms)))

    def _score_chunk(self, rows: ValidatedRows) -> Floats:
        names = [name for name, weight in self.weights_.items() if weight > 0]
        probabilities = {name: self._predict_learner(name, rows) for name in names}
        return self.combine(probabilities)

    def _predict_learner(self, name: str, rows: ValidatedRows) -> Floats:
        if not len(rows):
            return np.empty((0, len(self.classes_)))
        probabilities = predict_class_probabilities(self.learners_[name], rows, self.classes_)
        try:
            return validate_probabilities(probabilities)
        except ValueError as error:
            raise ValueError(f"The learner {name!r} cannot score these rows: {error}.") from None

    def _get_listed_learners(self) -> dict[str, Any]:
        try:
            return normalize_learners(self.learners)
        except ValueError:
            return {}  # A named library, or an invalid value, which `fit` reports.

    def _resolve_library(self) -> Library:
        """Validate the parameters, and return the named library or one of the listed learners."""
        if self.on_error not in ("drop", "raise"):
            raise ValueError(f"on_error must be 'drop' or 'raise'; got {self.on_error!r}.")
        if self.timeout is not None and not self.timeout > 0:
            raise ValueError(f"timeout must be a positive number of seconds; got {self.timeout!r}.")
        if isinstance(name := self.learners, str):
            if name not in LIBRARIES:
                raise ValueError(f"learners must be one of {[*LIBRARIES]} or a list; got {name!r}.")
            return LIBRARIES[name]
        listed = normalize_learners(self.learners)
        for name, learner in listed.items():
            if not self.allow_fitted and any(map(_is_prefit, list_parameter_estimators(learner))):
                problem = f"The learner {name!r} is already fitted, so its loss may be in-sample."
                hint = "If it was not trained on these rows, pass allow_fitted=True."
                raise LearnerSetupError(f"{problem} {hint}")
        return Library(lambda _: LearnerRegistry(listed), "boosting", is_adaptive=False)

    def _build_members(
        self, library: Library, training: TrainingData, folds: list[Fold], seed: int
    ) -> tuple[dict[str, Member], dict[str, str], dict[str, str]]:
        """Return the members, why some of them cannot run, and why the library excluded others."""
        listed = self._get_listed_learners().values()
        (n_rows, n_features), n_classes = training.table.shape, len(training.present_codes)
        if library.is_adaptive or any(isinstance(learner, MatrixClassifier) for learner in listed):
            encoding = SharedEncoding.from_training(training)
            shape = encoding.get_shape(n_classes)
        else:
            if not (self.accepts_non_tabular or (listed and hasattr(training.table, "tocsr"))):
                # This also rejects an invalid table once, rather than in every learner.
                n_features = TableEncoder.from_table(training.table, training.schema).n_encoded
            encoding, shape = None, DataShape(n_rows, max(n_features, 1), n_classes)
        registry, members, failures = library.select_members(shape), {}, {}
        row_counts = n_rows, min(len(train) for train, _ in folds)
        for name, learner in list(registry.members.items()):
            member = Member(name, learner, seed, training, self.timeout, encoding)
            reasons = [member.get_skip_reason(n, shape.n_features, n_classes) for n in row_counts]
            if library.is_adaptive and member.training.weights is not training.weights:
                reasons.append("it cannot use sample_weight")
            if reason := next(filter(None, reasons), None):
                if library.is_adaptive:
                    registry.exclude_member(name, reason)
                    continue
                failures[name] = f"left out, since {reason}"
            members[name] = member
        return members, failures, registry.left_out


def _is_prefit(estimator: Estimator) -> bool:
    return isinstance(estimator, FrozenEstimator | RModel) and hasattr(estimator, "classes_")
