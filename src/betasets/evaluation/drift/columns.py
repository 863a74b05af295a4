"""Detects the columns of new rows whose values are outliers under the training distribution.

A mean and a standard deviation bound the share of values that can lie far from them, whatever the
distribution (Chebyshev, Cantelli). So heavy tails raise no alarm, and only counts need be kept.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc, betaincinv

from betasets._base.arrays import Floats
from betasets._base.formatting import format_count, format_level, format_value, format_values
from betasets.data.column_types import NUMBER, factorize_values, is_numpy_number
from betasets.data.schema import Schema, get_summary_size
from betasets.data.table import AnyTable
from betasets.evaluation.inspection import SetModel, is_set_classifier

FALSE_ALARM_RATE = 1e-4
# In standard deviations of training.
_OUTLIER_SDS, _EXTREME_SDS = 4, 20
# For each anomaly, the share of the remaining values that must show it as well. Without this, a
# trivial change would raise an alarm in a huge file.
_MARGINS = {"missing": 0.25, "unseen": 0.25, "outlier": 0.25, "extreme": 0.02, "small": 0.5}
_CHUNK_CELLS, _MAX_LISTED = 2**20, 5
# Assumed where a model does not record how many rows described its columns.
_DEFAULT_ROW_COUNT = 50


class ColumnDriftMonitor:
    """Counts, chunk by chunk, the values that are unlike those of `n_training` rows.

    >>> lengths = pd.DataFrame({"length": np.linspace(20, 50, 200)})
    >>> monitor = ColumnDriftMonitor(Schema.from_table(lengths), 200)
    >>> monitor.add_rows(lengths * 10)
    >>> list(monitor.find_moved_columns())
    ['length']
    """

    def __init__(self, schema: Schema, n_training: int) -> None:
        has_summaries = schema.form != "sparse" and len(schema.columns) == schema.n_columns
        self.columns = schema.columns if schema.is_table and has_summaries else []
        self.n_training, self.n_rows = n_training, 0
        present_shares = np.array([1 - (column.missing_share or 0) for column in self.columns])
        n_sampled = min(n_training, get_summary_size(max(schema.n_columns, 1)))
        self.n_summarized = n_sampled * present_shares
        self.centers = np.array([column.center for column in self.columns])
        # A constant column still differs from itself by rounding.
        self.spreads = 1e-6 * abs(self.centers) + [column.spread for column in self.columns]
        self.counts = {anomaly: np.zeros(len(self.columns), np.int64) for anomaly in _MARGINS}
        self.minima, self.maxima = np.full((2, len(self.columns)), np.nan)

    @classmethod
    def from_model(cls, model: SetModel) -> ColumnDriftMonitor:
        """A bare rule has no columns. A model fitted elsewhere has those of its calibration."""
        if not is_set_classifier(model):
            return cls(Schema("array", 0, None, []), 0)
        calibration = model.calibrator_.get_calibration_sizes(None)
        n_calibration = _DEFAULT_ROW_COUNT if calibration is None else len(calibration.n_labels)
        return cls(model.schema_, model.n_training_rows_ or n_calibration)

    def add_rows(self, table: AnyTable) -> None:
        """Count rows that have the training columns, in their order."""
        if not self.columns or hasattr(table, "tocsr"):
            return
        frame, numeric = pd.DataFrame(table, copy=False), []
        for index, (column, dtype) in enumerate(zip(self.columns, frame.dtypes, strict=True)):
            if column.type is NUMBER and is_numpy_number(dtype):
                numeric.append(index)
            else:
                self._add_column(index, frame.iloc[:, index])
        step = max(_CHUNK_CELLS // max(len(numeric), 1), 1)
        for start in range(0, len(frame), step):
            numbers = frame.iloc[start : start + step, numeric].to_numpy(np.float64)
            self.counts["missing"][numeric] += np.isnan(numbers).sum(axis=0)
            self._add_numbers(numeric, numbers)
        self.n_rows += len(frame)

    def find_moved_columns(self) -> dict[Any, str]:
        """Return the name of each column that has moved, with a sentence that says how."""
        if not self.n_rows:
            return {}
        alpha, sentences = FALSE_ALARM_RATE / len(self.columns), dict[int, str]()
        for anomaly, (share, n_base) in self._bound_training_shares().items():
            # Training was itself a sample, so its population may hold more such values.
            upper_bound = betaincinv(share * n_base + 1, (1 - share) * n_base + 1e-9, 1 - alpha)
            limit = upper_bound + _MARGINS[anomaly] * (1 - upper_bound)
            n_new = self.n_rows - (0 if anomaly == "missing" else self.counts["missing"])
            p_values = bdtrc(self.counts[anomaly] - 1, n_new, limit)
            for index in np.flatnonzero(p_values < alpha).tolist():
                sentences.setdefault(index, self._describe_anomaly(index, anomaly))
        return {self.columns[index].name: sentences[index] for index in sorted(sentences)}

    def _add_column(self, index: int, values: pd.Series) -> None:
        column = self.columns[index]
        self.counts["missing"][index] += values.isna().sum()
        if not column.type.is_nominal:
            # Whether values of another type are valid is for the estimator to say.
            with suppress(ValueError):
                if (numbers := column.type.get_drift_numbers(values, column)) is not None:
                    self._add_numbers([index], numbers[:, None])
        elif known := set(map(format_level, column.levels)):
            codes, distinct = factorize_values(values)
            is_unseen = np.array([*(format_level(value) not in known for value in distinct), False])
            self.counts["unseen"][index] += is_unseen[codes].sum()

    def _add_numbers(self, indices: list[int], numbers: Floats) -> None:
        centers, spreads = self.centers[indices], self.spreads[indices]
        distances = np.abs(numbers - centers)
        self.counts["outlier"][indices] += (distances > _OUTLIER_SDS * spreads).sum(axis=0)
        self.counts["extreme"][indices] += (distances > _EXTREME_SDS * spreads).sum(axis=0)
        self.counts["small"][indices] += (np.abs(numbers) < np.abs(centers) / 2).sum(axis=0)
        for bounds, ufunc in ((self.minima, np.fmin), (self.maxima, np.fmax)):
            bounds[indices] = ufunc(bounds[indices], ufunc.reduce(numbers, initial=np.nan))

    def _bound_training_shares(self) -> dict[str, tuple[Any, Any]]:
        """Return each anomaly's upper bound on its share in training, and the sample size."""
        missing = np.array([column.missing_share for column in self.columns], dtype=float)
        n_present = self.n_training * (1 - np.nan_to_num(missing))
        # At worst each level was seen once, and then new ones are as common (Good and Turing).
        n_levels = np.array([len(column.levels) for column in self.columns])
        small = (self.spreads / np.maximum(np.hypot(self.spreads, self.centers / 2), 1e-300)) ** 2
        # One month's file has one month, and one site's has zeros for the other sites.
        is_subset = (self.minima == self.maxima) & ((self.minima != 0) | (abs(self.centers) <= 1))
        return {
            "missing": (np.nan_to_num(missing, nan=1), self.n_training),
            "unseen": (np.minimum(n_levels / np.maximum(n_present, 1), 1), n_present),
            "outlier": (_OUTLIER_SDS**-2, self.n_summarized),
            "extreme": (_EXTREME_SDS**-2, self.n_summarized),
            "small": (np.where(is_subset, 1, small), self.n_summarized),
        }

    def _describe_anomaly(self, index: int, anomaly: str) -> str:
        column, low, high = self.columns[index], self.minima[index], self.maxima[index]
        name = f"Column {format_value(column.name)}"
        rows = f"in {self.counts[anomaly][index] / self.n_rows:.0%} of the rows"
        if anomaly == "missing":
            return f"{name} is empty {rows}, against {column.missing_share:.0%} in training."
        if anomaly == "unseen":
            return f"{name} holds a category that training never saw {rows}."
        if column.type.drift_phrase:
            return f"{name} {column.type.drift_phrase} {rows}."
        span = f"it runs from {low:.4g} to {high:.4g}"
        if low == high:
            span = f"every value is {low:.4g}"
        change = "smaller than in training" if anomaly == "small" else "outside what training saw"
        return (
            f"{name} is far {change} {rows}: {span}, where training had a mean of "
            f"{column.center:.4g} and a standard deviation of {column.spread:.2g}."
        )


def summarize_moved_columns(moved: dict[Any, str]) -> list[str]:
    """Return the sentences of the first few columns, and one for all the others."""
    sentences = list(moved.values())[:_MAX_LISTED]
    if others := list(moved)[_MAX_LISTED:]:
        count = format_count(len(others), "other column")
        sentences.append(f"The same goes for {count}: {format_values(others)}.")
    return sentences
