"""Sufficient statistics for a weighted mean and its cluster-robust variance.

A sampling unit is drawn independently: a row, or a group of rows. The sums of disjoint units are
additive, so the same code handles one sample, a thousand classes at once, and a stream of chunks.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from betasets._base.arrays import Array, Floats, Ints

_MIN_UNITS = 1.5


@dataclass(frozen=True)
class WeightedSums:
    """Sums of weights w and values v. Each sum has one entry for each cell, such as a class.

    Attributes
    ----------
    row_count, weight_sum, value_sum, squared_value_sum, squared_weight_sum : ndarray or scalar
        Σ1, Σw, Σwv, Σwv² and Σw² over the rows.
    unit_weight_squares, unit_cross_products, unit_value_squares : ndarray or scalar
        ΣW², ΣWV and ΣV² over the sampling units, where W and V are a unit's own Σw and Σwv.
    intraclass_correlation : float, default=1.0
        The correlation between the rows of a unit, assumed for cells whose values are constant.

    Examples
    --------
    >>> sums = WeightedSums.from_values(np.array([1, 2, 3, 6]))[0]
    >>> float(sums.mean), float(sums.variance.round(3))
    (3.0, 1.167)
    """

    row_count: Any
    weight_sum: Any
    value_sum: Any
    squared_value_sum: Any
    squared_weight_sum: Any
    unit_weight_squares: Any
    unit_cross_products: Any
    unit_value_squares: Any
    intraclass_correlation: Any = 1.0

    @classmethod
    def from_values(
        cls,
        values: Array,
        weights: Floats | None = None,
        groups: Ints | None = None,
        cells: Ints | None = None,
        n_cells: int = 1,
    ) -> Self:
        """Sum (n,) `values` within each cell. `groups` and `cells` are zero-based codes."""
        w = np.ones(len(values)) if weights is None else weights
        cells = np.zeros(len(values), dtype=np.intp) if cells is None else cells
        wv = w * values
        unit_w, unit_wv, unit_cells = w, wv, cells
        if groups is not None:
            pairs, units = np.unique(groups.astype(np.int64) * n_cells + cells, return_inverse=True)
            unit_w, unit_wv = np.bincount(units, w), np.bincount(units, wv)
            unit_cells = pairs % n_cells
        by_row = (np.bincount(cells, terms, n_cells) for terms in (None, w, wv, wv * values, w * w))
        products = (unit_w * unit_w, unit_w * unit_wv, unit_wv * unit_wv)
        return cls(*by_row, *(np.bincount(unit_cells, terms, n_cells) for terms in products))

    def __getitem__(self, cells: Any) -> Self:
        return type(self)(*[*(total[cells] for total in self.totals), self.intraclass_correlation])

    @property
    def totals(self) -> list[Any]:
        """The eight additive fields, in order."""
        return [value for name, value in vars(self).items() if name != "intraclass_correlation"]

    @property
    def mean(self) -> Any:
        return _divide_or_nan(self.value_sum, self.weight_sum)

    @property
    def row_variance(self) -> Any:
        """The variance of the rows' values."""
        return np.maximum(_divide_or_nan(self.squared_value_sum, self.weight_sum) - self.mean**2, 0)

    @property
    def kish_n_rows(self) -> Any:
        """Kish's effective number of rows."""
        return _divide_or_nan(self.weight_sum**2, self.squared_weight_sum)

    @property
    def kish_n_units(self) -> Any:
        """Kish's effective number of sampling units."""
        return _divide_or_nan(self.weight_sum**2, self.unit_weight_squares)

    @property
    def degrees_of_freedom(self) -> Any:
        return np.maximum(self.kish_n_units, _MIN_UNITS) - 1

    @property
    def variance(self) -> Any:
        """The sandwich variance of the mean; infinite if one unit has nearly all the weight."""
        corrected = self._plug_in_variance * self.kish_n_units / self.degrees_of_freedom
        return np.where(self.kish_n_units < _MIN_UNITS, np.inf, corrected)

    @property
    def n_effective(self) -> Any:
        """The number of independent rows that would give the same precision."""
        row_variance, n_units = self.row_variance, self.kish_n_units
        measured = np.fmin(_divide_or_nan(row_variance, self._plug_in_variance), self.kish_n_rows)
        is_measurable = (row_variance > 1e-12 * self.mean**2) & (n_units >= _MIN_UNITS)
        assumed = np.where(row_variance > 1e-12, n_units, self.n_effective_assumed)
        return np.where(is_measurable, measured, assumed)

    @property
    def n_effective_assumed(self) -> Any:
        """The effective number of rows that `intraclass_correlation` implies."""
        rho = self.intraclass_correlation
        squares = rho * self.unit_weight_squares + (1 - rho) * self.squared_weight_sum
        return _divide_or_nan(self.weight_sum**2, squares)

    @property
    def padded_variance(self) -> Any:
        """The variance of the mean with two pseudo-observations at distance 1: (s² + 2/n)/n.

        The sample variance of nearly constant counts is often far too small, or zero.
        """
        return self.variance + _divide_or_nan(2, self.n_effective**2)

    @property
    def _plug_in_variance(self) -> Any:
        squares = self.unit_value_squares - 2 * self.mean * self.unit_cross_products
        squares = squares + self.mean**2 * self.unit_weight_squares
        return _divide_or_nan(np.maximum(squares, 0), self.weight_sum**2)


def _divide_or_nan(numerator: Any, denominator: Any) -> Any:
    """Divide, and give NaN without a warning for an empty cell."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
