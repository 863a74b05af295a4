"""The sampling design of some rows: their weights, repeated subjects and subgroups."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from betasets._base.arrays import Array, Floats, Ints, validate_weights
from betasets._base.weighted_sums import WeightedSums
from betasets.data.labels import to_label_array, validate_nonmissing
from betasets.evaluation.statistics.intervals import balance_weights

MISSING_SUBGROUP = "(missing)"
_NEAR_MISS_SHARE, _MIN_NEAR_MISSES = 0.1, 20

# The sums within each subgroup, and the subgroups' names.
type SubgroupSums = tuple[WeightedSums, pd.Index]


@dataclass(frozen=True)
class SamplingDesign:
    """The (n,) weights, subject codes and subgroups of some rows. It sums their (n,) values."""

    n_rows: int
    weights: Floats | None = None
    groups: Ints | None = None
    # As `encode_subgroups` returns them.
    subgroups: tuple[Ints, pd.Index] | None = None
    intraclass_correlation: float = 1.0

    @classmethod
    def from_inputs(cls, n_rows: int, sample_weight: Any, groups: Any, by: Any) -> Self:
        """Validate and encode a public function's arguments, each of which may be None."""
        if groups is not None:
            groups = pd.factorize(validate_nonmissing("groups", groups, n_rows))[0]
        weights = validate_weights(sample_weight, n_rows)
        return cls(n_rows, weights, groups, None if by is None else encode_subgroups(by, n_rows))

    @property
    def n_groups(self) -> int | None:
        return None if self.groups is None else int(self.groups.max()) + 1

    def estimate_correlation(self, entry_sizes: Array) -> float:
        """Estimate the intraclass correlation of misses, for rates with too few misses to show it.

        It uses the rows with the largest (n,) `entry_sizes`, which smaller sets would miss first.
        """
        if self.groups is None:
            return self.intraclass_correlation
        count = min(max(int(_NEAR_MISS_SHARE * self.n_rows), _MIN_NEAR_MISSES), self.n_rows // 2)
        cutoff = np.sort(entry_sizes)[-count - 1]
        is_near_miss = entry_sizes > cutoff if entry_sizes.max() > cutoff else entry_sizes == cutoff
        sums = WeightedSums.from_values(is_near_miss, self.weights, self.groups)[0]
        excess = sums.kish_n_rows / sums.n_effective - 1
        max_excess = sums.kish_n_rows / sums.kish_n_units - 1
        return float(excess / max_excess) if excess < max_excess else 1.0

    def sum_values(self, values: Array) -> WeightedSums:
        return self.sum_by_cell(values, None, 1)[0]

    def sum_balanced(self, values: Array, class_codes: Ints) -> WeightedSums:
        """Sum with equal total weight for each class, so that a rare class widens the interval.

        >>> codes = np.array([0, 0, 0, 1])
        >>> float(SamplingDesign(4).sum_balanced(codes == 1, codes).mean)
        0.5
        """
        return replace(self, weights=balance_weights(class_codes, self.weights)).sum_values(values)

    def sum_by_cell(self, values: Array, cells: Ints | None, n_cells: int) -> WeightedSums:
        sums = WeightedSums.from_values(values, self.weights, self.groups, cells, n_cells)
        return replace(sums, intraclass_correlation=self.intraclass_correlation)

    def sum_by_subgroup(self, values: Array) -> SubgroupSums | None:
        if self.subgroups is None:
            return None
        codes, names = self.subgroups
        return self.sum_by_cell(values, codes, len(names)), names


def encode_subgroups(by: Any, n_rows: int) -> tuple[Ints, pd.Index]:
    """Return each row's code, and the sorted subgroups as an index named after `by`."""
    values = to_label_array("by", by, n_rows)
    if isinstance(getattr(by, "dtype", None), pd.api.extensions.ExtensionDtype):
        values = pd.array(by)  # Keeps the order of categories, and nullable integers as integers.
    codes, distinct = pd.factorize(values, sort=True)
    names = list(pd.Index(distinct, tupleize_cols=False))
    if (codes < 0).any():
        if MISSING_SUBGROUP not in names:
            names.append(MISSING_SUBGROUP)
        codes = np.where(codes < 0, names.index(MISSING_SUBGROUP), codes)
    column_name = str(getattr(by, "name", None) or "subgroup")
    return codes, pd.Index(names, name=column_name, tupleize_cols=False)
