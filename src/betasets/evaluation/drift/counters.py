"""Running totals of a stream of sets, for `Batch`."""

from typing import Any

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Bools, Floats, Ints
from betasets._base.weighted_sums import WeightedSums

MAX_DISTINCT_SETS = 10_000
# The power of the weights in each of `WeightedSums.totals`.
_WEIGHT_POWERS = np.array([0, 1, 1, 1, 2, 2, 2, 2])


class SizeCounter:
    """The weighted sums of set sizes within cells. A subject's rows may span many chunks."""

    def __init__(self) -> None:
        self.totals = np.zeros((len(_WEIGHT_POWERS), 1))
        # By cell and subject: the sum of the weights, and the weighted sum of the sizes.
        self.units: dict[tuple[int, Any], list[float]] = {}

    def add_sizes(self, sizes: Ints, weights: Floats, subjects: Array | None, cells: Ints) -> None:
        n_cells = max(self.totals.shape[1], int(cells.max()) + 1)
        self.totals = np.pad(self.totals, ((0, 0), (0, n_cells - self.totals.shape[1])))
        self.totals += WeightedSums.from_values(sizes, weights, None, cells, n_cells).totals
        if subjects is not None:
            units = zip(cells.tolist(), subjects.tolist(), strict=True)
            for unit, weight, size in zip(units, weights.tolist(), sizes.tolist(), strict=True):
                unit_sums = self.units.setdefault(unit, [0.0, 0.0])
                unit_sums[0] += weight
                unit_sums[1] += weight * size

    def rescale_weights(self, factor: float) -> None:
        self.totals *= factor ** _WEIGHT_POWERS[:, None]
        self.units = {unit: [total * factor for total in sums] for unit, sums in self.units.items()}

    def compute_sums(self) -> WeightedSums:
        row_counts, *totals = self.totals
        if self.units:
            # The last three totals are sums over units, which are complete only now.
            cells = [cell for cell, _ in self.units]
            weights, sizes = np.array(list(self.units.values())).T
            products = weights * weights, weights * sizes, sizes * sizes
            totals[-3:] = [np.bincount(cells, terms, len(row_counts)) for terms in products]
        return WeightedSums(row_counts.astype(np.int64), *totals)


class SetCounter:
    """The row count and the weight of each set size, each class and each distinct set.

    Beyond `MAX_DISTINCT_SETS` it is a Misra–Gries summary: rare sets are dropped, and the weights
    of the others decremented. A set's weight is then too low by at most `undercount`, which is
    below `total_weight / MAX_DISTINCT_SETS`.
    """

    def __init__(self, n_classes: int) -> None:
        self.total_weight = self.undercount = 0.0
        # Row counts in row 0, and weights in row 1.
        self.sizes, self.classes = np.zeros((2, n_classes + 1)), np.zeros((2, n_classes))
        # By the set's packed bits.
        self.sets: dict[bytes, tuple[int, float]] = {}

    def add_sets(self, sets: Bools, weights: Floats) -> None:
        n_labels, n_sizes = sets.sum(axis=1), self.sizes.shape[1]
        self.total_weight += float(weights.sum())
        self.sizes += np.bincount(n_labels, None, n_sizes), np.bincount(n_labels, weights, n_sizes)
        self.classes += sets.sum(axis=0), np.einsum("i,ij->j", weights, sets)

        packed = np.ascontiguousarray(np.packbits(sets, axis=1))
        keys, codes = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
        totals = np.bincount(codes).tolist(), np.bincount(codes, weights).tolist()
        for key, count, weight in zip(keys.tolist(), *totals, strict=True):
            previous_count, previous_weight = self.sets.get(key, (0, 0.0))
            self.sets[key] = previous_count + count, previous_weight + weight
        if len(self.sets) > MAX_DISTINCT_SETS:
            cutoff = sorted(weight for _, weight in self.sets.values())[-MAX_DISTINCT_SETS - 1]
            items = self.sets.items()
            self.sets = {key: (n, weight - cutoff) for key, (n, weight) in items if weight > cutoff}
            self.undercount += cutoff

    def rescale_weights(self, factor: float) -> None:
        self.total_weight, self.undercount = self.total_weight * factor, self.undercount * factor
        self.sizes[1] *= factor
        self.classes[1] *= factor
        self.sets = {key: (count, weight * factor) for key, (count, weight) in self.sets.items()}

    def tabulate_totals(self, totals: Floats) -> pd.DataFrame:
        """Convert (2, m) row counts and weights to the columns `rows` and `share`."""
        shares = totals[1] / (self.total_weight or 1)
        return pd.DataFrame({"rows": totals[0].astype(np.int64), "share": shares})

    def tabulate_top_sets(self, classes: pd.Index, max_sets: int) -> pd.DataFrame:
        keys = sorted(self.sets, key=lambda key: (self.sets[key][1], key), reverse=True)[:max_sets]
        table = self.tabulate_totals(np.reshape([self.sets[key] for key in keys], (-1, 2)).T)
        columns = (np.flatnonzero(np.unpackbits(np.frombuffer(key, np.uint8))) for key in keys)
        labels = pd.Series([classes[indices].tolist() for indices in columns], dtype=object)
        table.insert(0, "labels", labels)
        return table
