"""Standardisation of columns, optionally through their normal scores."""

from typing import Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import BaseEstimator

from betasets._base.arrays import Floats

MAX_KNOTS = 1000
# Scaled values are clipped to this, so that an outlier's square cannot overflow.
MAX_DEVIATIONS = 100.0


class Scaler(BaseEstimator):  # type: ignore[misc]
    """Centre and scale each column; with `ranks`, replace values by their normal scores first.

    The scale is the larger of the standard deviation and a quarter of the range. Otherwise the
    indicator of a rare category would dominate every distance.
    """

    mean_: Floats
    scale_: Floats
    knots_: Floats

    def __init__(self, ranks: bool = False) -> None:
        self.ranks = ranks

    def fit(self, X: Floats) -> Self:
        if self.ranks:
            indices = np.linspace(0, len(X) - 1, min(len(X), MAX_KNOTS)).round().astype(int)
            self.knots_ = np.ascontiguousarray(np.sort(X, axis=0)[indices].T)
            X = self._compute_normal_scores(X)
        ranges = np.ptp(X, axis=0)
        self.mean_ = X.mean(axis=0)
        relative_sd = ((X - self.mean_) / np.where(ranges > 0, ranges, 1)).std(axis=0)
        # An infinite scale maps a constant column to zero, whatever its later values.
        self.scale_ = np.where(ranges > 0, ranges * np.maximum(relative_sd, 0.25), np.inf)
        return self

    def transform(self, X: Floats) -> Floats:
        if self.ranks:
            X = self._compute_normal_scores(X)
        with np.errstate(over="ignore"):
            scaled: Floats = (X - self.mean_) / self.scale_
        return np.clip(scaled, -MAX_DEVIATIONS, MAX_DEVIATIONS, out=scaled)

    def _compute_normal_scores(self, X: Floats) -> Floats:
        # Mid-ranks: scikit-learn's QuantileTransformer maps tied extremes to ±5.2.
        doubled_ranks = [
            knots.searchsorted(column, "left") + knots.searchsorted(column, "right")
            for knots, column in zip(self.knots_, np.ascontiguousarray(X.T), strict=True)
        ]
        n_steps = 2 * self.knots_.shape[1] + 2
        return np.asarray(ndtri(np.arange(1, n_steps) / n_steps).take(np.array(doubled_ranks).T))
