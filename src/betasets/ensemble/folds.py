"""The partition of the training rows for cross-validation."""

from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from betasets._base.arrays import Ints
from betasets.data.training import TrainingData

type Fold = tuple[Ints, Ints]
_SUFFICIENT_HELD_OUT_ROWS, _SUFFICIENT_TRAINING_ROWS = 2000, 15_000


def make_folds(cv: Any, training: TrainingData, subjects: Ints | None, seed: int) -> list[Fold]:
    """Return each fold's training and held-out rows. No subject is on both sides of a fold."""
    rows = np.arange(len(training.codes))
    subjects = rows if subjects is None else subjects
    if isinstance(cv, Integral):
        fold_ids = _assign_folds(int(cv), training.codes, subjects, seed)
        return [(rows[fold_ids != fold], rows[fold_ids == fold]) for fold in np.unique(fold_ids)]
    mask = training.retained_mask
    if mask is not None and cv is not None and not hasattr(cv, "split"):
        # Listed folds index the caller's rows, those of weight zero included.
        new_indices = np.cumsum(mask) - 1
        cv = [tuple(new_indices[part][mask[part]] for part in fold) for fold in cv]
    splitter = copy(check_cv(cv, training.codes, classifier=True))
    if getattr(splitter, "random_state", 0) is None:
        splitter.random_state = seed
    splits = splitter.split(training.table, training.codes, training.groups)
    folds = [(rows[train], rows[test]) for train, test in splits]
    groups = rows if training.groups is None else pd.factorize(training.groups)[0]
    if any(np.intersect1d(groups[train], groups[test]).size for train, test in folds):
        hint = "With groups, pass a number of folds or a splitter such as GroupKFold."
        raise ValueError(f"cv puts a row or a group on both sides of a fold. {hint}")
    # A splitter does not know which rows are duplicates.
    folds = [(train[~np.isin(subjects[train], subjects[test])], test) for train, test in folds]
    if not folds or any(len(part) == 0 for fold in folds for part in fold):
        raise ValueError("cv must give at least one fold, each with training and held-out rows.")
    return folds


def subsample_folds(folds: list[Fold], n_classes: int, seed: int) -> list[Fold]:
    """Keep the folds and rows that suffice to estimate a few weights: all, unless n is large."""
    rng = np.random.default_rng(seed)

    def sample_rows(rows: Ints, limit: int) -> Ints:
        return rows if len(rows) <= limit else np.sort(rng.choice(rows, limit, replace=False))

    n_test = max(_SUFFICIENT_HELD_OUT_ROWS, 10 * n_classes)
    n_train = max(_SUFFICIENT_TRAINING_ROWS, 50 * n_classes, len(folds[0][0]) // 3)
    folds = folds[: np.searchsorted(np.cumsum([len(test) for _, test in folds]), n_test) + 1]
    return [(sample_rows(train, n_train), sample_rows(test, 2 * n_test)) for train, test in folds]


def _assign_folds(n_folds: int, codes: Ints, subjects: Ints, seed: int) -> Ints:
    """Assign shuffled subjects round-robin, by class. StratifiedKFold rejects small classes."""
    if n_folds < 2:
        raise ValueError(f"cv must be at least 2; got {n_folds}.")
    _, first_rows = np.unique(subjects, return_index=True)
    if len(first_rows) < 2:
        raise ValueError(f"cv={n_folds} needs at least two groups; got 1.")
    shuffle = np.random.default_rng(seed).permutation(len(first_rows))
    return np.argsort(np.lexsort((shuffle, codes[first_rows])))[subjects] % n_folds
