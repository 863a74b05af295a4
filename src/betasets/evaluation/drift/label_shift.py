"""The class prior of new rows, and whether it explains how they differ from the training rows.

Under label shift, reweighting the rows to the source prior restores each column's mean and standard
deviation. A column that still differs shows that the class-conditional distribution has changed.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Floats, Ints
from betasets.calibration.inputs import get_source_prior
from betasets.data.table import AnyTable, take_rows
from betasets.evaluation.drift.columns import ColumnDriftMonitor
from betasets.evaluation.inspection import Scored, SetModel, is_set_classifier
from betasets.sets.priors import apply_prior_ratios, estimate_prior_ratios

_MAX_ROWS, _MAX_COLUMNS, _MAX_CLASSES, _MAX_IMPORTANCE_WEIGHT = 2000, 200, 300, 10
# The total variation distance above which the prior has changed.
_MIN_PRIOR_DISTANCE = 0.1
# For z-scores under the training distribution: where they are clipped, and the limits that their
# mean and their mean square must exceed by three standard errors.
_MAX_Z_SCORE, _MAX_MEAN, _MAX_MEAN_SQUARE = 4, 0.2, 1.2


@dataclass(frozen=True, eq=False)
class ClassMix:
    """The class prior of new rows, estimated without labels.

    Attributes
    ----------
    shares : DataFrame
        By class: the `training` prior, the `estimated` prior, and the one `in_use` for the sets.
    unexplained : list
        The columns whose difference from training no class prior explains.
    """

    shares: pd.DataFrame
    unexplained: list[Any]

    @property
    def has_changed(self) -> bool:
        """Whether the estimated prior is over 0.1 from the one in use, in total variation."""
        distance = (self.shares["estimated"] - self.shares["in_use"]).abs().sum() / 2
        return bool(distance > _MIN_PRIOR_DISTANCE)


class LabelShiftMonitor:
    """Estimates the class prior from a reservoir sample of rows that arrive in chunks."""

    def __init__(self, model: SetModel, column_monitor: ColumnDriftMonitor) -> None:
        self.model = None
        if is_set_classifier(model) and len(model.classes_) <= _MAX_CLASSES:
            self.model = model
        self.columns, self.n_summarized = column_monitor.columns, column_monitor.n_summarized
        is_testable = [column.type.is_numeric and column.spread > 0 for column in self.columns]
        indices = np.flatnonzero(is_testable)
        self.column_indices = indices[:: len(indices) // (_MAX_COLUMNS + 1) + 1]
        self.rng = np.random.default_rng(0)
        # The sampled rows' random priorities, probabilities, z-scores, weights and subjects.
        self.reservoir: list[Array] = []

    def add_rows(self, rows: Scored, weights: Array | None, subjects: Array | None) -> None:
        if self.model is None:
            return
        priorities = self.rng.random(len(rows))
        sampled = np.argsort(priorities)[:_MAX_ROWS]
        arrays = [
            priorities[sampled],
            rows.uncorrected.probabilities[sampled],
            self._compute_z_scores(rows.table, sampled),
            np.ones(len(sampled)) if weights is None else weights[sampled],
            (priorities if subjects is None else subjects)[sampled].astype(object),
        ]
        if self.reservoir:
            arrays = [np.concatenate(pair) for pair in zip(self.reservoir, arrays, strict=True)]
        retained = np.argsort(arrays[0])[:_MAX_ROWS]
        self.reservoir = [array[retained] for array in arrays]

    def estimate_prior(self) -> ClassMix | None:
        """Return None without weighted rows, or if the model's training prior is unknown."""
        if self.model is None or not self.reservoir:
            return None
        _, probabilities, z_scores, weights, subjects = self.reservoir
        if not weights.any() or (source := get_source_prior(self.model)) is None:
            return None
        # One row represents each subject, since its other rows are not independent evidence.
        codes = pd.factorize(subjects)[0]
        first = np.unique(codes, return_index=True)[1]
        probabilities, weights = probabilities[first], np.bincount(codes, weights / weights.max())
        ratios = estimate_prior_ratios(probabilities, source, weights)
        if (ratios != 1).any():
            posteriors = apply_prior_ratios(probabilities, ratios)
            new_prior = np.maximum(np.average(posteriors, axis=0, weights=weights), 1e-12)
            weights *= np.minimum(posteriors @ (source.shares / new_prior), _MAX_IMPORTANCE_WEIGHT)
        shares = pd.DataFrame({"in_use": self.model.class_shares_})
        shares = shares.assign(training=source.shares, estimated=source.shares * ratios)
        return ClassMix(shares, self._find_unexplained(z_scores[first], weights))

    def _compute_z_scores(self, table: AnyTable, rows: Ints) -> Floats:
        """Standardize the monitored columns of `rows`. A column that does not parse is NaN."""
        z_scores = np.full((len(rows), len(self.column_indices)), np.nan)
        if len(self.column_indices) and not hasattr(table, "tocsr"):
            frame = pd.DataFrame(take_rows(table, rows))
            for output_index, index in enumerate(self.column_indices):
                column = self.columns[index]
                with suppress(ValueError):
                    numbers = column.type.to_numbers(frame.iloc[:, index])
                    z_scores[:, output_index] = (numbers - column.center) / column.spread
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)

    def _find_unexplained(self, z_scores: Floats, weights: Floats) -> list[Any]:
        """Name the columns whose weighted mean or mean square differs from training's."""
        shares = weights[:, None] * ~np.isnan(z_scores)
        shares /= np.maximum(shares.sum(axis=0), 1e-300)
        mean, square, fourth = (np.nansum(shares * z_scores**power, axis=0) for power in (1, 2, 4))
        n_training = np.maximum(self.n_summarized[self.column_indices], 1)
        inverse_n = (shares**2).sum(axis=0) + 1 / n_training
        mean_limit = _MAX_MEAN + 3 * np.sqrt(inverse_n * np.maximum(square - mean**2, 1))
        square_limit = _MAX_MEAN_SQUARE + 3 * np.sqrt(inverse_n * np.maximum(fourth - square**2, 2))
        differs = (np.abs(mean) > mean_limit) | (square > square_limit)
        return [self.columns[index].name for index in self.column_indices[differs]]
