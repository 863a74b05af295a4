"""Deterministic tie-breaking among equal scores.

A row's m tied labels get the keys (r + u) / m, where r = 0..m-1 is a label's hashed rank and u is
a uniform hash of the row. A cutoff selects the keys below its `tie_fraction`. No score is
perturbed, and a row's result depends only on that row.
"""

import numpy as np

from betasets._base.arrays import Array, Bools, Floats, Ints, Keys
from betasets._base.hashing import get_column_salts, mix_bits

# The minimum distance from a tie fraction to a key, so that rounding cannot decide.
_KEY_MARGIN = 1e-14


def to_uniforms(hashes: Keys) -> Floats:
    """Return each row's u in (0, 1). It has 25 bits, so that r + u is exact."""
    return ((hashes >> np.uint64(40)) + 0.5) / 2**24


def compute_priorities(hashes: Keys, n_classes: int) -> Array:
    """Return (n, K) integers, in practice distinct within a row. The lowest wins a tie."""
    row_bits = mix_bits(hashes)
    factors = (row_bits >> np.uint64(32)).astype(np.uint32) | np.uint32(1)
    columns = (get_column_salts(n_classes) >> np.uint64(32)).astype(np.uint32)
    priorities = np.multiply.outer(factors, columns)
    priorities += row_bits.astype(np.uint32)[:, None]
    return priorities


def count_by_row(mask: Bools) -> Ints:
    # A narrow accumulator is several times faster than `mask.sum(axis=1)`.
    dtype = np.uint16 if mask.shape[1] < 2**16 else np.uint32
    return mask.view(np.uint8).sum(axis=1, dtype=dtype).astype(np.int32)


def sum_weighted(weights: Floats, counts: Ints) -> float:
    # Not `@`: idle BLAS threads would spin on the cores that `map_blocks` needs.
    return float((weights * counts).sum())


def _concatenate_ranges(lengths: Ints) -> Ints:
    """Return 0..length-1 for each length, concatenated."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))


def count_selected(fraction: float, n_tied: Ints, hashes: Keys) -> Ints:
    """Count each row's keys below `fraction`."""
    return np.clip(np.ceil(fraction * n_tied - to_uniforms(hashes)), 0, n_tied).astype(np.int32)


def add_tied_labels(sets: Bools, is_tied: Bools, n_tied: Ints, counts: Ints, hashes: Keys) -> None:
    """Add the first `counts[i]` tied labels of each row i to `sets`, in place."""
    takes_all = (counts >= n_tied) & (counts > 0)
    sets[takes_all] |= is_tied[takes_all]
    rows = np.flatnonzero((counts > 0) & ~takes_all)
    # Sorting every tied label is slow, so search the lowest priorities first, and then widen.
    quantiles = (counts + 2 * np.sqrt(counts) + 3) / np.maximum(n_tied, 1)
    while len(rows):
        priorities = compute_priorities(hashes[rows], sets.shape[1])
        limits = (np.minimum(quantiles[rows], 1) * (2**32 - 1)).astype(np.uint32)
        cells = np.flatnonzero((priorities <= limits[:, None]) & is_tied[rows])
        cell_rows = cells // sets.shape[1]
        cells = cells[np.argsort((cell_rows << 32) | priorities.ravel()[cells], kind="stable")]
        n_found = np.bincount(cell_rows, minlength=len(rows))
        is_selected = _concatenate_ranges(n_found) < counts[rows][cell_rows]
        sets[rows[cell_rows[is_selected]], cells[is_selected] % sets.shape[1]] = True
        rows = rows[n_found < counts[rows]]
        quantiles = quantiles * 4


def select_top_labels(scores: Floats, counts: Ints, hashes: Keys) -> Bools:
    """Select the `counts[i]` highest-scoring labels of each row i."""
    kth = scores.shape[1] - np.maximum(counts, 1)
    kth_scores = np.partition(scores, np.unique(kth), axis=1)[np.arange(len(scores)), kth, None]
    sets: Bools = scores > kth_scores
    is_tied = scores == kth_scores
    add_tied_labels(sets, is_tied, count_by_row(is_tied), counts - count_by_row(sets), hashes)
    return sets


def sort_columns(scores: Floats, hashes: Keys) -> Ints:
    """Return each row's column indices, by descending score and then by priority."""
    return np.lexsort((compute_priorities(hashes, scores.shape[1]), -scores), axis=1)


def compute_run_keys(values: Array, is_new_row: Bools, uniforms: Floats) -> Floats:
    """Return the key of each entry within its run of equal `values` in one row."""
    is_new_run = is_new_row.copy()
    is_new_run[1:] |= values[1:] != values[:-1]
    lengths = np.diff(np.flatnonzero(is_new_run), append=len(values))
    return np.asarray((_concatenate_ranges(lengths) + uniforms) / np.repeat(lengths, lengths))


def compute_label_keys(scores: Floats, hashes: Keys, ranks: Ints | None = None) -> Floats:
    """Return the (n, K) keys of all labels. `ranks`, if given, replace the hashed ranks."""
    n_classes = scores.shape[1]
    order = sort_columns(scores, hashes) if ranks is None else np.argsort(ranks, axis=1)
    sorted_scores = np.take_along_axis(scores, order, axis=1).ravel()
    is_new_row = np.arange(scores.size) % n_classes == 0
    run_keys = compute_run_keys(sorted_scores, is_new_row, to_uniforms(hashes).repeat(n_classes))
    keys = np.empty(scores.shape)
    np.put_along_axis(keys, order, run_keys.reshape(scores.shape), axis=1)
    return keys


def find_fraction(budget: float, n_tied: Ints, hashes: Keys, weights: Floats) -> float:
    """Return the tie fraction whose selected labels have the total weight nearest to `budget`."""
    if budget <= 0:
        return 0.0
    total = sum_weighted(weights, n_tied)
    unbiased = budget / total
    # A row selects fraction * m labels to within one, so only a few keys a row are candidates.
    slack = float(weights.sum()) / total
    low = np.maximum(count_selected(unbiased - slack, n_tied, hashes) - 2, 0)
    high = np.minimum(count_selected(unbiased + slack, n_tied, hashes) + 2, n_tied)
    rows = np.repeat(np.arange(len(n_tied)), high - low)
    ranks = low[rows] + _concatenate_ranges(high - low)
    keys, codes = np.unique((ranks + to_uniforms(hashes)[rows]) / n_tied[rows], return_inverse=True)
    cumulative = sum_weighted(weights, low) + np.cumsum(np.r_[0, np.bincount(codes, weights[rows])])
    nearest = int(np.argmin(np.abs(cumulative - budget)))
    # All fractions between two keys are equivalent on these rows; `unbiased` is best on new rows.
    edges = np.r_[0.0, keys, 1.0]
    return float(np.clip(unbiased, edges[nearest] + _KEY_MARGIN, edges[nearest + 1] - _KEY_MARGIN))
