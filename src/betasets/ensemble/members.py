"""One learner of a library, and its two tasks: a fold, and the fit on all rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone

from betasets._base.arrays import Floats
from betasets._base.hashing import hash_texts
from betasets.data.alignment import ValidatedRows
from betasets.data.labels import align_class_columns, to_sklearn_labels
from betasets.data.training import TrainingData
from betasets.ensemble.folds import Fold
from betasets.learners import Encoded, RLearner, estimators
from betasets.learners.base import Estimator, clone_with_seed, resolve_seed
from betasets.learners.encoded import SharedEncoding
from betasets.learners.estimators import fit_estimator, predict_class_probabilities
from betasets.learners.r.fitted import RClassifier
from betasets.learners.strong.base import MatrixClassifier
from betasets.learners.strong.library import clone_low_cost
from betasets.workers import run_in_worker

type Learners = Mapping[str, Estimator] | Sequence[Estimator | tuple[str, Estimator]]
ENSEMBLE_NAME = "ensemble"
_PROBE_ROWS = 8


def normalize_learners(learners: object) -> dict[str, Estimator]:
    """Convert a dict, (name, estimator) pairs or bare estimators to a dict by name."""
    if not isinstance(learners, dict | list | tuple) or not learners:
        raise ValueError(f"learners must be a library's name or a list; got {learners!r}.")
    by_name: dict[str, Any] = {}
    for index, item in enumerate(learners.items() if isinstance(learners, dict) else learners):
        if isinstance(item, tuple | list) and len(item) == 2:
            name, estimator = item
        else:
            name, estimator = type(item).__name__.lower(), item
            if name in by_name:
                name += f"-{index + 1}"
        if not isinstance(name, str) or name in (*by_name, ENSEMBLE_NAME) or "__" in name:
            expected = f"distinct strings, without '__' and other than {ENSEMBLE_NAME!r}"
            raise ValueError(f"The names in learners must be {expected}; got {name!r}.")
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise ValueError(f"The learner {name!r} is not a classifier instance: {estimator!r}.")
        by_name[name] = estimator
    return by_name


class Member:
    """A learner, prepared for the training data of one fit.

    Attributes
    ----------
    estimator : estimator
        A seeded, unfitted clone, wrapped in `Encoded` if it needs that.
    learner : estimator
        `estimator` without `Encoded`. It may declare a cost, limits or held-out scores.
    training : TrainingData
        The data in the form that `estimator` takes.
    wrapper : Encoded or None
        If `training` is already encoded, this encodes new rows for the fitted estimator.
    """

    def __init__(
        self,
        name: str,
        estimator: Estimator,
        seed: int,
        training: TrainingData,
        timeout: float | None,
        encoding: SharedEncoding | None,
    ) -> None:
        # Seeded by name, so that a learner's result does not depend on the other members.
        estimator = clone_with_seed(estimator, resolve_seed(seed + int(hash_texts([name])[0])))
        self.name, self.timeout, self.wrapper = name, timeout, None
        self.learner = estimator.estimator if isinstance(estimator, Encoded) else estimator
        self.relative_cost: float = getattr(self.learner, "relative_cost", 1.0)
        if encoding is not None and isinstance(estimator, MatrixClassifier):
            self.wrapper = Encoded(estimator)
            rows = ValidatedRows(encoding.configure_wrapper(self.wrapper))
            training = replace(training, rows=rows, class_ranks=None)
        elif not estimators.accepts_raw_rows(estimator):
            estimator = Encoded(estimator)
        if isinstance(estimator, Encoded | RLearner):
            training = replace(training, rows=replace(training.rows, original=None))
        else:
            # It infers its own schema, from each fold's training rows.
            training = replace(training, rows=replace(training.rows, schema=None))
        is_weighted = training.weights is not None
        if is_weighted and not estimators.find_fit_keyword(estimator, "sample_weight"):
            training = replace(training, weights=None)
        self.estimator, self.training = estimator, training

    def get_skip_reason(self, n_rows: int, n_features: int, n_classes: int) -> str | None:
        get_reason = getattr(self.learner, "get_skip_reason", None)
        return None if get_reason is None else get_reason(n_rows, n_features, n_classes)

    def score_fold(self, fold: Fold, low_cost: bool) -> Floats:
        """Return the held-out rows' probabilities. `low_cost` fits a strong member more cheaply."""
        training = self.training.select_rows(fold[0])
        if len(training.present_codes) < 2:
            return np.tile(training.class_prior, (len(fold[1]), 1))
        make_clone: Any = clone_low_cost if low_cost and self.wrapper is not None else clone
        held_out = self.training.rows.select_rows(fold[1])
        return self._run_task(_score_fold, make_clone(self.estimator), training, held_out)

    def fit_all_rows(self, with_held_out: bool) -> tuple[Any, Floats | None]:
        """Return the learner fitted on all rows and, if requested, its own held-out scores."""
        task = _fit_held_out if with_held_out else _fit_and_probe
        model, scores = self._run_task(task, clone(self.estimator), self.training)
        if model is not None and self.wrapper is not None:
            model = self.wrapper.attach_estimator(model, self.training.to_learner_input())
        if isinstance(model, RClassifier):
            model.timeout = self.estimator.timeout
        if isinstance(model, Encoded | RLearner):
            model.schema_ = self.training.schema  # Shared, so that it is saved once.
        return model, scores

    def _run_task[T](self, task: Callable[..., T], estimator: Any, *arguments: Any) -> T:
        if not isinstance(estimator, RClassifier):
            return run_in_worker(partial(task, estimator, *arguments), self.timeout)
        if estimator.timeout is None:
            estimator.timeout = self.timeout
        return task(estimator, *arguments)


def _fit_member(estimator: Estimator, training: TrainingData) -> Estimator:
    if isinstance(estimator, Encoded | RLearner):
        # A subclass too gets the whole table's schema, so that all folds agree on column types.
        return estimator.fit_validated(training.to_learner_input())
    return fit_estimator(estimator, training)


def _score_fold(estimator: Estimator, training: TrainingData, held_out: ValidatedRows) -> Floats:
    if isinstance(estimator, RLearner):
        return estimator.predict_fold_proba(training, held_out.table)
    model = _fit_member(estimator, training)
    return validate_probabilities(predict_class_probabilities(model, held_out, training.classes))


def _fit_and_probe(estimator: Estimator, training: TrainingData) -> tuple[Any, Floats | None]:
    """Fit, and predict a few rows, so that a model that cannot predict fails while droppable."""
    model, probe = _fit_member(estimator, training), training.rows.select_rows(slice(_PROBE_ROWS))
    validate_probabilities(predict_class_probabilities(model, probe, training.classes))
    return model, None


def _fit_held_out(estimator: Estimator, training: TrainingData) -> tuple[Any, Floats | None]:
    X = training.rows if estimators.accepts_validated_rows(estimator) else training.table
    if (scores := estimator.fit_held_out(X, training.ordered_labels, training.weights)) is None:
        return None, None
    scores = align_class_columns(scores, estimator.classes_, to_sklearn_labels(training.classes))
    return estimator, validate_probabilities(scores)


def validate_probabilities(probabilities: Floats) -> Floats:
    """Reject a learner's invalid output. The message completes a sentence that names it."""
    if not np.isfinite(probabilities).all():
        raise ValueError("it returned NaN or infinite probabilities")
    if probabilities.size and (probabilities.min() < -1e-9 or probabilities.max() > 1 + 1e-6):
        raise ValueError("it returned probabilities outside [0, 1]")
    return probabilities
