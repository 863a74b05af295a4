"""The scores that a rule thresholds, for any fitted classifier."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Bools, Floats, Ints, Keys, validate_row_values
from betasets._base.nested_estimators import list_wrapper_chain
from betasets.data.alignment import AnyRows, ValidatedRows
from betasets.data.table import AnyTable, get_row_index
from betasets.ensemble.super_learner import SuperLearner
from betasets.learners.base import Estimator
from betasets.learners.estimators import get_estimator_input, predict_probabilities

_CHUNK_CELLS = 2**23


@dataclass(frozen=True)
class ScoredRows:
    """Rows with their scores. A method that takes rows takes these, and does not score again.

    Attributes
    ----------
    scores, probabilities : ndarray of shape (n, K)
        What the rule thresholds, and the class probabilities.
    keys : ndarray of shape (n,)
        The row hashes, which break ties.
    validated : ValidatedRows
        The rows themselves.
    source : ScoredRows or None
        The estimator's own output, if a calibration has corrected these.
    """

    scores: Floats
    probabilities: Floats
    keys: Keys
    validated: ValidatedRows
    source: ScoredRows | None = None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def table(self) -> AnyTable:
        return self.validated.table

    @property
    def index(self) -> pd.Index:
        return get_row_index(self.validated.estimator_input, len(self))

    @property
    def uncorrected(self) -> ScoredRows:
        return self if self.source is None else self.source

    def rank_labels(self, sets: Bools) -> tuple[Ints, Ints]:
        """Return the row and column indices of the labels in `sets`: by row, best first."""
        cells = rows, columns = np.nonzero(sets)
        return rows, columns[np.lexsort((-self.scores[cells], -self.probabilities[cells], rows))]

    def build_frame(self, sets: Bools, classes: pd.Index, order: Ints | None) -> pd.DataFrame:
        """Build the frame of `predict_frame`. `order` is the class order, if sets are intervals."""
        rows, columns = self.rank_labels(sets)
        bounds = list(pairwise(np.searchsorted(rows, np.arange(len(self) + 1)).tolist()))
        frame = pd.DataFrame(index=range(len(self)))
        flat = {"labels": classes[columns], "probabilities": self.probabilities[rows, columns]}
        for name, array in flat.items():
            values = array.tolist()
            frame[name] = pd.Series([values[start:stop] for start, stop in bounds], dtype=object)
        frame["n_labels"] = sets.sum(axis=1)
        if order is not None:
            ordered = sets[:, order]
            low, high = ordered.argmax(axis=1), len(order) - 1 - ordered[:, ::-1].argmax(axis=1)
            for name, ranks in (("low", low), ("high", high)):
                codes = np.where(ordered.any(axis=1), ranks, -1)
                frame[name] = pd.Categorical.from_codes(codes, classes[order], ordered=True)
        return frame


def compute_scores(estimator: Estimator, X: AnyRows) -> tuple[Floats, Floats]:
    """Return (n, K) scores and probabilities. A super learner's scores are f, however wrapped."""
    *wrappers, inner = list_wrapper_chain(estimator)
    if not isinstance(inner, SuperLearner):
        probabilities = predict_probabilities(estimator, X)
        return probabilities, probabilities
    for wrapper in wrappers:
        for _, step in vars(wrapper).get("steps", [])[:-1]:
            # A sampler acts only in training, and "passthrough" never.
            X = step.transform(get_estimator_input(step, X)) if hasattr(step, "transform") else X
    scores = inner.class_scores(get_estimator_input(inner, X))
    return scores, inner.loss_.to_probabilities(scores)


def iter_chunks(rows: ValidatedRows, by: Any, n_classes: int) -> Iterator[tuple[Any, Any]]:
    """Yield chunks of `rows` and of their subgroups, to bound the memory that the scores take."""
    step = max(_CHUNK_CELLS // n_classes, 1)
    by = None if by is None else validate_row_values("by", by, len(rows))
    for start in range(0, max(len(rows), 1), step):
        chunk = slice(start, start + step)
        yield rows.select_rows(chunk), None if by is None else by[chunk]
