"""Unimodal smoothing of ordered classes' scores, so that every threshold gives an interval."""

import numpy as np

from betasets._base.arrays import Floats, Ints, Keys
from betasets.sets.ties import compute_priorities, select_top_labels


def fit_unimodal(probabilities: Floats, hashes: Keys) -> tuple[Floats, Ints]:
    """Return the isotonic fits on both sides of each row's mode, and each label's rank.

    Among equal scores, the label nearer the mode ranks first, so ties keep a set contiguous.
    """
    n_classes = probabilities.shape[1]
    modes = select_top_labels(probabilities, np.ones(len(hashes), np.intp), hashes).argmax(axis=1)
    offsets = np.arange(n_classes) - modes[:, None]
    above = _fit_decreasing(probabilities, modes)
    below = _fit_decreasing(probabilities[:, ::-1], n_classes - 1 - modes)[:, ::-1]
    scores = np.where(offsets > 0, above, below)
    scores[offsets == 0] = np.maximum(above, below)[offsets == 0]
    order = np.lexsort((compute_priorities(hashes, n_classes), np.abs(offsets), -scores), axis=1)
    return scores, np.argsort(order, axis=1)


def _fit_decreasing(values: Floats, starts: Ints) -> Floats:
    """Fit each row from its start on: at j, min over a ≤ j of max over b ≥ j of mean(a..b)."""
    fitted = np.full(values.shape, np.inf)
    for first in range(values.shape[1]):
        rows = starts <= first
        means = values[rows, first:].cumsum(axis=1) / np.arange(1, values.shape[1] - first + 1)
        max_means = np.maximum.accumulate(means[:, ::-1], axis=1)[:, ::-1]
        fitted[rows, first:] = np.minimum(fitted[rows, first:], max_means)
    return fitted
