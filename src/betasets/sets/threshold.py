"""The threshold of Eq. 10, an order statistic of the pooled scores, and its inverse Ĝ."""

from dataclasses import dataclass

import numpy as np

from betasets._base.arrays import Bools, Floats, Ints
from betasets.sets import ties
from betasets.sets.scores import Block
from betasets.sets.tail import Tail, find_floor

# 2.3 * 100 is 229.99999999999997.
TOLERANCE = 1 + 1e-12


@dataclass(frozen=True)
class Cutoff:
    """Selects the scores above `score`, and a `tie_fraction` of those equal to it."""

    score: float
    tie_fraction: float

    def select_labels(self, block: Block) -> Bools:
        sets: Bools = block.values > self.score
        if self.tie_fraction > 0 and (is_tied := block.values == self.score).any():
            n_tied = ties.count_by_row(is_tied)
            n_selected = ties.count_selected(self.tie_fraction, n_tied, block.hashes)
            ties.add_tied_labels(sets, is_tied, n_tied, n_selected, block.hashes)
        return sets if block.ranks is None else block.ranks < ties.count_by_row(sets)[:, None]


def find_threshold(scores: Floats, budget: float, weights: Floats | None = None) -> float | None:
    """Return the highest score whose cumulative weight exceeds `budget`, or None if none does."""
    if weights is None:
        return find_floor(scores, budget) if int(budget) < len(scores) else None
    order = np.argsort(-scores)
    index = int(np.searchsorted(np.cumsum(weights[order]), budget * TOLERANCE, side="right"))
    return float(scores[order[index]]) if index < len(scores) else None


def compute_cutoff(tail: Tail, size: float) -> tuple[Cutoff, Ints]:
    """Return the cutoff for β = `size`, and the set size that it gives each calibration row."""
    scores, rows = tail.get_entries()
    n_at_floor, hashes, weights = tail.get_row_data()
    budget = size * float(weights.sum())
    if _are_integers(weights):
        budget = np.floor(budget * TOLERANCE)
    score = find_threshold(scores, budget, None if (weights == 1).all() else weights[rows])
    if score is None:
        score, n_tied = tail.floor, n_at_floor
    else:
        n_tied = np.bincount(rows[scores == score], minlength=len(weights))
    n_above = np.bincount(rows[scores > score], minlength=len(weights))
    fraction = 0.0
    has_tie = (n_tied > 0) & (weights > 0)
    if score > -np.inf and has_tie.any():
        remainder = budget - ties.sum_weighted(weights, n_above)
        fraction = ties.find_fraction(remainder, n_tied[has_tie], hashes[has_tie], weights[has_tie])
    return Cutoff(score, fraction), n_above + ties.count_selected(fraction, n_tied, hashes)


def _are_integers(weights: Floats) -> bool:
    return bool((weights == np.round(weights)).all())


class EntrySizeIndex:
    """A lookup table for Ĝ of Eq. 10: the size at which `compute_cutoff` first selects a label.

    Ĝ is a step function of a label's score and its tie key.

    Attributes
    ----------
    levels : ndarray
        The distinct calibration scores, negated and ascending.
    tie_keys : ndarray
        The distinct tie keys, ascending.
    steps : ndarray
        The distinct (level, tie key) pairs, ascending, each encoded as one integer:
        ``level_index * len(tie_keys) + key_index``.
    cumulative : ndarray
        At index i, the total weight of the first i steps.
    level_starts : ndarray
        The index of each level's first step, followed by the number of steps.
    """

    def __init__(self, tail: Tail) -> None:
        n_at_floor, hashes, weights = tail.get_row_data()
        scores, rows = tail.get_entries()
        if tail.floor > -np.inf:
            scores = np.r_[scores, np.full(n_at_floor.sum(), tail.floor)]
            rows = np.r_[rows, np.repeat(np.arange(len(weights)), n_at_floor)]
        has_weight = weights[rows] > 0
        scores, rows = scores[has_weight].astype(np.float64), rows[has_weight]
        order = np.argsort(-scores)
        scores, rows = scores[order], rows[order]
        self.floor, self.total_weight = tail.floor, weights.sum()
        self.has_integer_weights = _are_integers(weights)

        is_new_level = np.r_[True, scores[1:] != scores[:-1]]
        self.levels, level = -scores[is_new_level], np.cumsum(is_new_level) - 1
        rows = rows[np.argsort(level * len(weights) + rows, kind="stable")]
        is_new_row = np.r_[True, rows[1:] != rows[:-1]]
        keys = ties.compute_run_keys(level, is_new_row, ties.to_uniforms(hashes)[rows])
        self.tie_keys, key_indices = np.unique(keys, return_inverse=True)
        steps = level * len(self.tie_keys) + key_indices
        order = np.argsort(steps, kind="stable")
        steps = steps[order]
        is_last = np.r_[steps[1:] != steps[:-1], True]
        self.steps = steps[is_last]
        self.cumulative = np.r_[0, np.cumsum(weights[rows[order]])[is_last]]
        self.level_starts = np.searchsorted(level[is_last], np.arange(len(self.levels) + 1))

    def find_sizes(self, block: Block, columns: Ints | None) -> Floats:
        """Return Ĝ for every label of `block`, or for each row's `columns`."""
        values = block.take_columns(block.values, columns)
        queries = -values.ravel().astype(np.float64)
        # Sorted lookups have better cache locality.
        order = np.argsort(queries)
        level = np.empty(len(queries), dtype=np.intp)
        level[order] = np.searchsorted(self.levels, queries[order])
        budgets = self.cumulative[self.level_starts[level]]
        tied = np.flatnonzero(self.levels[np.minimum(level, len(self.levels) - 1)] == queries)
        if len(tied):
            keys = ties.compute_label_keys(block.values, block.hashes, block.ranks)
            keys = block.take_columns(keys, columns).ravel()[tied]
            budgets[tied] = self._find_tied_budgets(level[tied], keys)
        sizes: Floats = budgets.reshape(values.shape) / self.total_weight
        if min_size := block.source.min_size:
            sizes = np.where(values == np.inf, 0, np.maximum(sizes, min_size * TOLERANCE))
        sizes[(values < self.floor) | (values == -np.inf)] = np.inf
        return sizes

    def _find_tied_budgets(self, level: Ints, keys: Floats) -> Floats:
        """Invert `ties.find_fraction`: return the budget at which each key is first selected."""
        start, end = self.level_starts[level], self.level_starts[level + 1]
        key_indices = np.searchsorted(self.tie_keys, keys, side="right") - 1
        queries = level * len(self.tie_keys) + key_indices
        n_passed = np.searchsorted(self.steps, queries, side="right")
        is_step = (self.steps[n_passed - 1] == queries) & (self.tie_keys[key_indices] == keys)
        cumulative, current = self.cumulative, self.cumulative[n_passed]
        lower = (cumulative[np.maximum(n_passed - 1, start)] + current) / 2
        upper = (cumulative[np.minimum(n_passed + 1, end)] + current) / 2
        interpolated = cumulative[start] + keys * (cumulative[end] - cumulative[start])
        budgets: Floats = np.where(is_step, lower, np.clip(interpolated, lower, upper))
        if self.has_integer_weights:
            budgets = np.minimum(np.floor(budgets) + 1, cumulative[end])
        return budgets
