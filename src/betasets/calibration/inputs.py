"""Checks of new rows against what a fitted BetaSetClassifier, `model`, knows of its training."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betasets._base.nested_estimators import unwrap_estimator
from betasets.data.alignment import ValidatedRows
from betasets.data.duplicates import Subjects, detect_subjects
from betasets.data.labels import ByClass, get_class_codes, map_to_class_indices, validate_nonmissing
from betasets.data.table import Rows
from betasets.sets.priors import SourcePrior
from betasets.sets.rules import get_rule


def check_evaluation_overlap(model: Any, rows: ValidatedRows) -> None:
    """Reject the training rows, and the rows whose labels set the threshold."""
    if model.training_fingerprint_ is not None:
        model.training_fingerprint_.check_overlap(rows, "training", "evaluate")
    if model.calibration_fingerprint_ is not None and get_rule(model.rule).needs_labels:
        model.calibration_fingerprint_.check_overlap(rows, "calibration", "evaluate")


def find_new_subjects(model: Any, rows: ValidatedRows, groups: ArrayLike | None) -> Subjects:
    """Find the subjects of new rows, from their `groups` and their duplicates."""
    groups = None if groups is None else validate_nonmissing("groups", groups, len(rows))
    fingerprint = model.training_fingerprint_
    return detect_subjects(rows, None, groups, fingerprint is not None and fingerprint.is_discrete)


def get_source_prior(
    model: Any, old_shares: ByClass | None = None, old_rows: tuple[Rows, ArrayLike] | None = None
) -> SourcePrior | None:
    """Return the class prior that the estimator's probabilities assume: given, or from `fit`."""
    n_classes, probabilities = len(model.classes_), None
    shares = map_to_class_indices("old_shares", old_shares, model.classes_)
    if old_rows is not None:
        probabilities = model.score_rows(old_rows[0]).uncorrected.probabilities
        labels = validate_nonmissing("y", old_rows[1], len(probabilities))
        codes = get_class_codes(labels, model.classes_)
        # A pseudocount of 0.5 keeps a class that the sample lacks possible.
        shares = shares or (np.bincount(codes[codes >= 0], minlength=n_classes) + 0.5).tolist()
    if shares is not None:
        return SourcePrior.from_shares(shares, probabilities, n_classes)
    if model.training_shares_ is None:
        return None
    held_out = getattr(unwrap_estimator(model.estimator_), "held_out_probabilities_", None)
    return SourcePrior(model.training_shares_, model.n_training_rows_, held_out)
