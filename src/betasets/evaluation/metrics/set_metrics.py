"""The metrics that need only the sets and the true labels."""

import numpy as np
import pandas as pd
from scipy import sparse

from betasets._base.arrays import Array, Bools, Floats, Ints
from betasets.data.labels import get_class_codes
from betasets.evaluation.inputs import count_unseen_labels
from betasets.evaluation.metrics.result import Evaluation, argsort_labels
from betasets.evaluation.statistics import intervals
from betasets.evaluation.statistics.intervals import Bounds, Interval, compute_risk_columns
from betasets.evaluation.statistics.sampling_design import SamplingDesign
from betasets.sets.rules import find_misses

_MAX_PAIRS, _BLOCK_CELLS = 100, 2**22
# The approximate cost of a sparse multiplication, in dense multiplications.
_SPARSE_COST = 100


def evaluate_sets(
    sets: Bools,
    labels: Array,
    classes: pd.Index,
    order: pd.Index | None,
    design: SamplingDesign,
    confidence: float,
    limits: Bounds,
) -> Evaluation:
    """Evaluate (n, K) sets, whose sizes lie within `limits`, against (n,) true labels.

    `order` lists the labels from lowest to highest, if they are ordered.
    """
    codes = get_class_codes(labels, classes)
    unseen = count_unseen_labels(labels, codes, classes)
    n_labels, missed = sets.sum(axis=1), find_misses(sets, codes)

    def summarize_cells(cells: Ints, names: pd.Index) -> pd.DataFrame:
        """Tabulate the risk and the mean size within each class or subgroup."""
        misses = design.sum_by_cell(missed, cells, len(names))
        sizes = design.sum_by_cell(n_labels, cells, len(names))
        bonferroni_level = 1 - (1 - confidence) / np.count_nonzero(misses.weight_sum)
        # Exact bounds: at such a level, Wilson's are anticonservative for small cells.
        lower_bounds = intervals.compute_rate_bounds(misses, bonferroni_level, "beta")[0]
        columns = {
            "rows": misses.row_count,
            "misses": np.bincount(cells[missed], minlength=len(names)),
            **compute_risk_columns(misses, confidence),
            **intervals.compute_size_columns(sizes, confidence, limits),
            "high_risk": lower_bounds > misses.value_sum.sum() / misses.weight_sum.sum(),
        }
        return pd.DataFrame(columns, names)

    true_classes = classes.append(unseen.index) if len(unseen) else classes
    true_classes = true_classes[argsort_labels(true_classes, order)]
    true_codes = get_class_codes(labels, true_classes)
    weights = np.ones(len(sets)) if design.weights is None else design.weights
    column_order = argsort_labels(classes, order)
    sets, names = sets[:, column_order], classes[column_order]
    returned = _count_returned(sets, weights, get_class_codes(labels, names), missed)
    by_class = summarize_cells(true_codes, true_classes)
    by_class[returned.columns] = returned.set_axis(names).reindex(true_classes, fill_value=0)
    by_class["precision"] = by_class["precision"].where(by_class["returned_share"] > 0)
    empty_interval = Interval.from_rate(design.sum_values(n_labels == 0), confidence)
    balanced_misses = design.sum_balanced(missed, true_codes)
    return Evaluation(
        n_rows=design.n_rows,
        n_groups=design.n_groups,
        is_weighted=design.weights is not None,
        confidence=confidence,
        classes=classes,
        risk_interval=Interval.from_rate(design.sum_values(missed), confidence),
        balanced_risk_interval=Interval.from_rate(balanced_misses, confidence),
        size_interval=Interval.from_mean(design.sum_values(n_labels), confidence, limits),
        empty_interval=Interval(empty_interval.estimate, 0.0, 0.0) if limits[0] else empty_interval,
        sizes=_summarize_sizes(design, n_labels, missed, confidence),
        by_class=by_class,
        by_subgroup=design.subgroups and summarize_cells(*design.subgroups),
        pairs=_count_pairs(sets, names, weights),
        mistaken=_count_confusions(sets, names, true_codes, true_classes, weights * missed),
        unseen=unseen,
        is_ordered=order is not None,
    )


def count_miss_distances(sets: Bools, ranks: Ints, weights: Floats | None) -> pd.DataFrame:
    """Count the true labels below and above their interval, by `steps` from its nearer bound.

    The columns of the (n, K) `sets` are in class order, and the (n,) `ranks` are the true labels'
    columns. An empty set or an unseen label has no distance, and does not count toward `share`.
    """
    lowest, highest = sets.argmax(axis=1), sets.shape[1] - 1 - sets[:, ::-1].argmax(axis=1)
    steps = ranks - ranks.clip(lowest, highest)
    weights = np.ones(len(sets)) if weights is None else weights
    has_distance = sets.any(axis=1) & (ranks >= 0) & (steps != 0) & (weights > 0)
    rows = pd.DataFrame({"below": steps < 0, "above": steps > 0, "rows": 1, "share": weights})
    counts = rows[has_distance].groupby(pd.Index(np.abs(steps[has_distance]), name="steps")).sum()
    return counts.assign(share=counts["share"] / weights[has_distance].sum())


def _count_returned(sets: Bools, weights: Floats, codes: Ints, missed: Bools) -> pd.DataFrame:
    """Count the sets that hold each class, and compute its precision."""
    returned = np.einsum("i,ij->j", weights, sets)
    correct = np.bincount(codes[~missed], weights[~missed], sets.shape[1])
    columns = {"returned": sets.sum(axis=0), "returned_share": returned / weights.sum()}
    return pd.DataFrame(columns | {"precision": correct / np.where(returned > 0, returned, 1)})


def _summarize_sizes(
    design: SamplingDesign, n_labels: Ints, missed: Bools, confidence: float
) -> pd.DataFrame:
    sizes, codes = np.unique_inverse(n_labels)
    misses = design.sum_by_cell(missed, codes, len(sizes))
    columns = {"rows": misses.row_count, "share": misses.weight_sum / misses.weight_sum.sum()}
    columns |= compute_risk_columns(misses, confidence)
    return pd.DataFrame(columns, pd.Index(sizes, name="n_labels"))


def _count_confusions(
    sets: Bools, classes: pd.Index, codes: Ints, true_classes: pd.Index, miss_weights: Floats
) -> pd.DataFrame:
    """Count the labels returned in place of each true class. `codes` index `true_classes`.

    `share` is of that class's misses, and `returned` is None for an empty set.
    """
    missed = miss_weights > 0
    sets, codes, weights = sets[missed], codes[missed], miss_weights[missed]
    indicators = sparse.csr_array(np.c_[sets, ~sets.any(axis=1)])
    shape, rows = (len(true_classes), len(codes)), np.arange(len(codes))
    counts = (sparse.csr_array((np.ones_like(rows), (codes, rows)), shape) @ indicators).tocoo()
    totals = sparse.csr_array((weights, (codes, rows)), shape) @ indicators
    true, returned = counts.coords
    shares = totals[true, returned] if counts.nnz else np.empty(0)
    shares = shares / np.bincount(codes, weights, len(true_classes))[true]
    names = pd.Series([*classes, None], dtype=object).iloc[returned].reset_index(drop=True)
    columns = {"true": true_classes[true], "returned": names, "rows": counts.data, "share": shares}
    return pd.DataFrame(columns).iloc[np.lexsort((returned, -shares, true))].reset_index(drop=True)


def _count_pairs(sets: Bools, classes: pd.Index, weights: Floats) -> pd.DataFrame:
    """Tabulate the most frequent pairs of classes. `overlap` is their Jaccard index."""
    if (sets.sum(axis=1, dtype=float) ** 2).sum() * _SPARSE_COST < sets.size * len(classes):
        rows = sparse.csr_array(sets)
        cooccurrences = rows.T @ (rows * weights[:, None])
    else:
        step = max(_BLOCK_CELLS // max(len(classes), 1), 1)
        slices = (slice(start, start + step) for start in range(0, len(sets), step))
        blocks = (sets[rows] * np.sqrt(weights[rows, None]) for rows in slices)
        cooccurrences = sum(block.T @ block for block in blocks)
    totals = cooccurrences.diagonal()
    pairs = sparse.triu(sparse.coo_array(cooccurrences), k=1, format="coo")
    pairs.eliminate_zeros()
    top = np.lexsort((pairs.col, pairs.row, -pairs.data))[:_MAX_PAIRS]
    first, second, joint = pairs.row[top], pairs.col[top], pairs.data[top]
    return pd.DataFrame({"first": classes[first], "second": classes[second]}).assign(
        rows=np.count_nonzero(sets[:, first] & sets[:, second], axis=0),
        share=joint / weights.sum(),
        overlap=joint / (totals[first] + totals[second] - joint),
    )
